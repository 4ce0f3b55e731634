"""Well-known development tools, with their purposes and configuration files."""

import re
from functools import lru_cache

# Maps a tool to (purpose, configuration file pattern). None: it is configured only in a manifest.
_TOOLS = {
    "appveyor": ("CI service", r"\.?appveyor\.yml"),
    "azure-pipelines": ("CI service", r"\.?azure-pipelines\.yml"),
    "babel": ("", r"\.babelrc.*|babel\.config\.\w+"),
    "bazel": ("build system", r"MODULE\.bazel|WORKSPACE(\.bazel)?"),
    "biome": ("linter and formatter", r"biome\.jsonc?"),
    "black": ("formatter", None),
    "bun": ("package manager", r"bun\.lockb?"),
    "cargo-deny": ("dependency audit", r"deny\.toml"),
    "changesets": ("release tool", r"\.changeset/config\.json"),
    "circleci": ("CI service", r"\.circleci/config\.yml|circle\.yml"),
    "clang-format": ("formatter", r"\.clang-format"),
    "clippy": ("linter", r"\.?clippy\.toml"),
    "cmake": ("build system", r"CMakeLists\.txt"),
    "codecov": ("coverage service", r"(\.github/)?\.?codecov\.ya?ml"),
    "codeql": ("static security analysis", r"\.github/workflows/codeql.*"),
    "codespell": ("spelling checker", r"\.codespellrc"),
    "commitlint": ("commit message linter", r"\.commitlintrc.*|commitlint\.config\.\w+"),
    "cypress": ("browser tests", r"cypress\.(json|config\.\w+)"),
    "dependabot": ("dependency update bot", r"\.github/(.+/)?dependabot\.ya?ml"),
    "docker": ("", r"Dockerfile"),
    "docker-compose": ("", r"(docker-)?compose\.ya?ml"),
    "eslint": ("linter", r"\.eslintrc.*|eslint\.config\.\w+"),
    "flake8": ("linter", r"\.flake8"),
    "flit-core": ("build backend", None),
    "gitlab-ci": ("CI service", r"\.gitlab-ci\.yml"),
    "golangci-lint": ("linter", r"\.golangci\.\w+"),
    "goreleaser": ("release tool", r"\.goreleaser\.ya?ml"),
    "gradle": ("build system", r"settings\.gradle(\.kts)?"),
    "hatchling": ("build backend", None),
    "husky": ("git hooks", r"\.husky/pre-commit|\.huskyrc.*"),
    "isort": ("import sorter", r"\.isort\.cfg"),
    "jenkins": ("CI service", r"Jenkinsfile"),
    "jest": ("test runner", r"jest\.config\.\w+"),
    "just": ("task runner", r"[Jj]ustfile"),
    "lefthook": ("git hooks", r"\.?lefthook\.ya?ml"),
    "lerna": ("monorepo tool", r"lerna\.json"),
    "maven": ("build system", r"pom\.xml"),
    "meson": ("build system", r"meson\.build"),
    "mkdocs": ("documentation builder", r"mkdocs\.ya?ml"),
    "mocha": ("test runner", r"\.mocharc.*"),
    "mypy": ("type checker", r"\.?mypy\.ini"),
    "nix": ("development environment", r"(flake|shell)\.nix"),
    "nox": ("test automation", r"noxfile\.py"),
    "npm": ("package manager", r"package-lock\.json"),
    "nx": ("monorepo tool", r"nx\.json"),
    "oxlint": ("linter", r"\.oxlintrc.*"),
    "pdm": ("package manager", r"pdm\.lock"),
    "phpstan": ("static analysis", r"phpstan\.neon.*"),
    "phpunit": ("test runner", r"phpunit\.xml.*"),
    "pipenv": ("package manager", r"Pipfile"),
    "playwright": ("browser tests", r"playwright\.config\.\w+"),
    "pnpm": ("package manager", r"pnpm-lock\.yaml"),
    "oxfmt": ("formatter", r"\.oxfmtrc.*"),
    "poetry": ("package manager", r"poetry\.lock"),
    "pre-commit": ("git hooks", r"\.pre-commit-config\.yaml"),
    "prettier": ("formatter", r"\.prettierrc.*|prettier\.config\.\w+"),
    "pylint": ("linter", r"\.?pylintrc"),
    "pyright": ("type checker", r"pyrightconfig\.json"),
    "pytest": ("test runner", r"pytest\.ini"),
    "renovate": ("dependency update bot", r"(\.github/)?\.?renovate(rc)?(\.json5?)?"),
    "rollup": ("bundler", r"rollup\.config\.\w+"),
    "rspec": ("test runner", r"\.rspec"),
    "rubocop": ("linter", r"\.rubocop\.yml"),
    "ruff": ("linter and formatter", r"\.?ruff\.toml"),
    "rustfmt": ("formatter", r"\.?rustfmt\.toml"),
    "scorecard": ("supply-chain security checks", r"\.github/workflows/scorecard.*"),
    "semgrep": ("security scanner", r"\.semgrep\.yml|\.github/workflows/semgrep.*"),
    "setuptools": ("build backend", None),
    "stylelint": ("linter", r"\.stylelintrc.*|stylelint\.config\.\w+"),
    "tailwindcss": ("CSS framework", r"tailwind\.config\.\w+"),
    "tox": ("test automation", r"tox\.(ini|toml)"),
    "travis": ("CI service", r"\.travis\.yml"),
    "trivy": ("security scanner", r"trivy\.yaml|\.github/workflows/trivy.*"),
    "tslint": ("linter", r"tslint\.json"),
    "turbo": ("monorepo tool", r"turbo\.json"),
    "typescript": ("", r"tsconfig\.json"),
    "uv": ("package manager", r"uv\.(lock|toml)"),
    "vite": ("bundler", r"vite\.config\.\w+"),
    "vitest": ("test runner", r"vitest\.config\.\w+"),
    "webpack": ("bundler", r"webpack\.config\.\w+"),
    "yarn": ("package manager", r"yarn\.lock"),
    "zizmor": ("security scanner for GitHub Actions", r"(\.github/(workflows/)?)?zizmor\.ya?ml"),
}


@lru_cache(maxsize=1 << 15)
def find_configured_tool(path: str) -> str | None:
    """Return the tool that `path` configures, if it is at the root or under a dot directory."""
    if "/" in path and not path.startswith("."):
        return None
    for tool, (_, pattern) in _TOOLS.items():
        if pattern and _matches_pattern(pattern, path):
            return tool
    return None


def is_tool(name: str) -> bool:
    """Return whether `name` is a well-known tool."""
    return name in _TOOLS


def get_tool_purpose(name: str) -> str:
    """Return the purpose of the tool `name`, or "". It lets a search for "linter" find the tool."""
    return _TOOLS.get(name, ("", None))[0]


def _matches_pattern(pattern: str, path: str) -> bool:
    """Prefilter by the literal words of `pattern`, so that few patterns are ever compiled."""
    words = re.findall(r"[a-zA-Z]{3,}(?!\?)", pattern)
    return any(word in path for word in words) and re.fullmatch(pattern, path) is not None
