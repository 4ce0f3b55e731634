"""Check the claims of a decision against the files at HEAD."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from posixpath import basename, dirname

from salience.git.code.snapshot import Snapshot
from salience.git.file_types import classify_path, decode_text
from salience.git.history.diff_analysis import is_project_manifest
from salience.git.history.diffs import Diff
from salience.git.history.tools import find_configured_tool
from salience.git.manifests.documents import get_value
from salience.git.manifests.model import Manifest
from salience.git.manifests.registry import is_manifest, parse_manifest
from salience.git.manifests.versions import find_lowest_version, parse_version
from salience.git.review.claims import Claim

_MAX_MANIFESTS = 500
_MAX_FILES_PER_NAME = 5
_MIN_LINE_CHARS = 20  # A shorter line, such as "return None", occurs in any file.
_MIN_SURVIVING_SHARE = 0.25
_PLATFORM_ALIASES = {"node": "node.js", "nodejs": "node.js", "jdk": "java", "golang": "go"}


class HeadIndex:
    """Answers questions about `snapshot`, and reads its files only when an answer needs them.

    `get_path_history` returns the given paths and the previous paths of those files.
    """

    def __init__(
        self, snapshot: Snapshot, get_path_history: Callable[[Iterable[str]], Iterable[str]]
    ) -> None:
        self._snapshot = snapshot
        self._get_path_history = get_path_history
        self._texts: dict[str, str] = {}

    def load_files(self, paths: Iterable[str]) -> None:
        """Read the current versions of the historical `paths`, through one git process."""
        code_paths = filter(_is_code_or_configuration, paths)
        current_paths = {item for path in code_paths for item in self._find_current_paths(path)}
        for path, data in self._snapshot.read_files(current_paths - self._texts.keys()):
            self._texts[path] = _normalize_code(decode_text(data))

    def contradicts_claim(self, claim: Claim, diffs: Mapping[str, Diff]) -> bool:
        """Return whether `claim`, of the commit with `diffs`, is false. False if it is unknown."""
        match claim.kind:
            case "dependency":
                return not self._may_use_dependency(claim.name)
            case "removed dependency":
                return claim.name in self._list_dependencies(claim.directory)
            case "version":
                return self._contradicts_version(claim, diffs)
            case "minimum version":
                versions = self._list_minimum_versions(claim.name, claim.directory)
                return bool(versions) and parse_version(claim.version) not in versions
            case "path":
                return self._lacks_path(claim.name.strip("/"), diffs)
            case "removed path":
                return claim.name in self._snapshot.files
            case "symbol":
                return self._lacks_names(re.findall(r"\w+", claim.name), diffs)
            case "deprecated symbol":
                member = _normalize_code(re.split(r"\W", claim.name)[-1])
                return any(iter_added_source_lines(diffs)) and not self._contains_any(
                    [member], diffs
                )
            case "import":
                return self._lacks_names([claim.name], diffs)
            case "deprecation":
                return self._lacks_deprecation(diffs)
            case "files":
                return self._lacks_changed_files(diffs)

    def retains_change(self, diffs: Mapping[str, Diff]) -> bool:
        """Return whether enough of the code that `diffs` added is unchanged in the same files."""
        outcomes = [
            line in text
            for path, diff in diffs.items()
            if _is_code_or_configuration(path)
            for text in [self._get_text(path)]
            for line in _list_distinctive_lines(diff.added_lines)
        ]
        return sum(outcomes) >= _MIN_SURVIVING_SHARE * len(outcomes)

    def _contradicts_version(self, claim: Claim, diffs: Mapping[str, Diff]) -> bool:
        """Compare major versions, or minor ones where those are the incompatible changes."""
        expected = parse_version(claim.version)
        versions = self._dependency_versions.get(claim.name)
        if versions is None:
            added_text = "\n".join(
                line for path in filter(is_manifest, diffs) for line in diffs[path].added_lines
            )
            declaration = rf"""["']{re.escape(claim.name)}["'<>=~].*{re.escape(claim.version)}"""
            return bool(re.search(declaration, added_text)) and not self._may_use_dependency(
                claim.name
            )
        length = 1 if expected[0] else 2
        return bool(versions) and all(version[:length] > expected[:length] for version in versions)

    def _lacks_path(self, name: str, diffs: Mapping[str, Diff]) -> bool:
        """Return whether `name`, which the commit changed, was deleted rather than renamed."""
        patches = {path: diff for path, diff in diffs.items() if name in path}
        package_names = {item.package_name for item in self._manifests.values() if item}
        if not patches or self._has_path(name) or basename(name) in package_names:
            return False
        return "source" not in map(classify_path, patches) or not self.retains_change(patches)

    def _lacks_changed_files(self, diffs: Mapping[str, Diff]) -> bool:
        """Return whether every file in `diffs` was deleted rather than renamed."""
        paths = [path for path in diffs if classify_path(path) != "changelog"]
        # Source code moves between files, so only its symbols show that it is gone.
        if not paths or "source" in map(classify_path, paths) or any(map(self._has_path, paths)):
            return False
        return self._current_and_previous_paths.isdisjoint(paths)

    def _lacks_names(self, names: Iterable[str], diffs: Mapping[str, Diff]) -> bool:
        """Return whether one of `names` is gone. Only those that the commit wrote are checked."""
        added_text = _normalize_code(" ".join(iter_added_source_lines(diffs)))
        return any(
            phrase in added_text and not self._contains_any([phrase], diffs)
            for phrase in map(_normalize_code, names)
        )

    def _lacks_deprecation(self, diffs: Mapping[str, Diff]) -> bool:
        notices = _list_deprecation_notices(diffs)
        return bool(notices) and not self._contains_any(notices, diffs)

    def _contains_any(self, phrases: Sequence[str], likely_paths: Iterable[str]) -> bool:
        """Search `likely_paths` for `phrases`, and all the source code only if that fails."""
        likely_text = " ".join(map(self._get_text, likely_paths))
        return any(phrase in likely_text for phrase in phrases) or any(
            phrase in self._source_text for phrase in phrases
        )

    def _has_path(self, path: str) -> bool:
        """Return whether a file or directory, anywhere, is named like `path`."""
        return _get_comparable_name(basename(path)) in self._path_components

    def _find_current_paths(self, path: str) -> list[str]:
        if path in self._snapshot.files:
            return [path]
        return self._paths_by_name.get(basename(path), [])[:_MAX_FILES_PER_NAME]

    def _get_text(self, path: str) -> str:
        return " ".join(self._texts.get(current, "") for current in self._find_current_paths(path))

    def _may_use_dependency(self, name: str) -> bool:
        is_unknown = any(not manifest for manifest in self._manifests.values())
        return is_unknown or name.lower() in self._dependency_versions or name in self._tools

    def _list_dependencies(self, directory: str) -> set[str]:
        """Return the dependencies and tools that the manifests in `directory` declare."""
        manifests = self._list_manifests(directory)
        return {
            dependency.name
            for manifest in manifests
            for dependency in manifest.dependencies
            if manifest.is_comparable and dependency.scope == "runtime"
        } | (set() if directory else self._tools)

    def _list_minimum_versions(self, platform: str, directory: str) -> list[tuple[int, ...]]:
        versions = (item.minimum_versions.get(platform) for item in self._list_manifests(directory))
        # Java 1.8 is Java 8.
        return [
            parse_version(prefix + version)
            for version in filter(None, versions)
            for prefix in (("", "1.") if platform == "Java" else ("",))
        ]

    def _list_manifests(self, directory: str) -> list[Manifest]:
        return [
            item for path, item in self._manifests.items() if item and dirname(path) == directory
        ]

    @cached_property
    def _manifests(self) -> dict[str, Manifest | None]:
        """The project's manifests by path. One that cannot be parsed is None."""
        paths = sorted(filter(is_project_manifest, self._snapshot.files), key=len)
        files = self._snapshot.read_files(paths[:_MAX_MANIFESTS])
        return dict.fromkeys(paths) | {path: parse_manifest(path, data) for path, data in files}

    @cached_property
    def _tools(self) -> set[str]:
        """The tools that have a configuration file, or a section in a root manifest."""
        tools = set(filter(None, map(find_configured_tool, self._snapshot.files)))
        return tools.union(*(manifest.configured_tools for manifest in self._list_manifests("")))

    @cached_property
    def _dependency_versions(self) -> dict[str, list[tuple[int, ...]]]:
        """The lowest allowed versions of each dependency, platform and package manager."""
        specs = []
        for manifest in filter(None, self._manifests.values()):
            manager, _, pin = get_value(manifest.document, str, "packageManager").partition("@")
            specs += [(manager, pin), *manifest.minimum_versions.items()]
            specs += [(name, "") for name in manifest.configured_tools]
            for item in manifest.dependencies:
                specs += [(item.name, item.version_spec), (item.declared_name, item.version_spec)]
        versions: dict[str, list[tuple[int, ...]]] = {}
        for name, spec in specs:
            version = find_lowest_version(spec)
            versions.setdefault(name.lower(), []).extend(
                [parse_version(version)] if version else []
            )
        aliases = {
            alias: versions[name] for alias, name in _PLATFORM_ALIASES.items() if name in versions
        }
        return aliases | versions

    @cached_property
    def _paths_by_name(self) -> Mapping[str, list[str]]:
        paths_by_name = defaultdict(list)
        for path in self._snapshot.files:
            paths_by_name[basename(path)].append(path)
        return paths_by_name

    @cached_property
    def _current_and_previous_paths(self) -> set[str]:
        return set(self._get_path_history(self._snapshot.files))

    @cached_property
    def _path_components(self) -> set[str]:
        components = {component for path in self._snapshot.files for component in path.split("/")}
        return set(map(_get_comparable_name, components))

    @cached_property
    def _source_text(self) -> str:
        paths = (path for path in self._snapshot.files if classify_path(path) == "source")
        files = self._snapshot.read_files(paths)
        return " ".join(_normalize_code(decode_text(data)) for _, data in files)


def _list_deprecation_notices(diffs: Mapping[str, Diff]) -> list[str]:
    """Return the normalized source lines that `diffs` add to announce a deprecation."""
    return [
        line
        for line in _list_distinctive_lines(iter_added_source_lines(diffs))
        if re.search(r"(?i)deprecat(?!ionwarning)|\bobsolete\b", line)
    ]


def _is_code_or_configuration(path: str) -> bool:
    return classify_path(path) in ("source", "other")


def _get_comparable_name(file_name: str) -> str:
    """Return `file_name` without the extensions that a conversion of its format changes."""
    return re.sub(r"\.(ya?ml|md|rst|[cm]?[jt]s)$", "", file_name.lower())


def _normalize_code(text: str) -> str:
    """Return the words of `text` between spaces, so that formatting and versions do not matter."""
    return f" {' '.join(re.findall(r'[^\W\d]\w*', text))} "


def iter_added_source_lines(diffs: Mapping[str, Diff]) -> Iterator[str]:
    """Yield the lines that `diffs` add to source files, other than tests and examples."""
    for path, diff in diffs.items():
        if classify_path(path) == "source":
            yield from diff.added_lines


def _list_distinctive_lines(lines: Iterable[str]) -> list[str]:
    return [line for line in map(_normalize_code, lines) if len(line) > _MIN_LINE_CHARS]
