"""Select the parser of a manifest by its path."""

import re
from collections.abc import Callable
from functools import lru_cache

from salience.git.file_types import decode_text
from salience.git.manifests import dotnet, jvm, native, python, scripting
from salience.git.manifests.model import Manifest

# Maps a file name pattern to its parser. The first match applies.
_PARSERS: dict[str, Callable[[str], Manifest]] = {
    r"pyproject\.toml": python.parse_pyproject,
    r"setup\.py": python.parse_setup_py,
    r"setup\.cfg": python.parse_setup_cfg,
    r"requirements(/(base|main|prod\w*))?\.(txt|in)": python.parse_requirements_txt,
    r"([\w-]*requirements[\w-]*|requirements/[\w-]+)\.(txt|in)": python.parse_dev_requirements_txt,
    r"Pipfile": python.parse_pipfile,
    r"package\.json": scripting.parse_package_json,
    r"composer\.json": scripting.parse_composer_json,
    r"Cargo\.toml": native.parse_cargo_toml,
    r"go\.mod": native.parse_go_mod,
    r"Gemfile|[^/]+\.gemspec": scripting.parse_gemfile,
    r"pom\.xml": jvm.parse_maven_pom,
    r"build\.gradle(\.kts)?": jvm.parse_gradle_build,
    r"gradle/[\w-]+\.versions\.toml": jvm.parse_gradle_catalog,
    r"[^/]+\.[cf]sproj|Directory\.Build\.props": dotnet.parse_dotnet_project,
    r"CMakeLists\.txt": native.parse_cmake_lists,
    r"meson\.build": native.parse_meson_build,
    r"\.pre-commit-config\.yaml": python.parse_pre_commit_config,
}


def is_manifest(path: str) -> bool:
    """Return whether `parse_manifest` has a parser for `path`."""
    return _find_parser(path) is not None


def parse_manifest(path: str, content: bytes) -> Manifest | None:
    """Parse `content` in the format that `path` indicates.

    Return None if the format is unknown or `content` has a syntax error, as committed files can.
    """
    parser = _find_parser(path)
    if parser is None:
        return None
    try:
        return parser(decode_text(content).replace("\r\n", "\n"))
    except ValueError, SyntaxError, RecursionError:
        return None


@lru_cache(maxsize=1 << 15)
def _find_parser(path: str) -> Callable[[str], Manifest] | None:
    for pattern, parser in _PARSERS.items():
        if re.search(f"(^|/)({pattern})$", path):
            return parser
    return None
