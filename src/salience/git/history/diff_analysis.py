"""Extract evidence of decisions from a commit's diff, independently of its message."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from salience.git.file_types import classify_path, get_package_directory
from salience.git.history.commits import Change
from salience.git.history.diffs import Diff
from salience.git.history.tools import find_configured_tool, is_tool
from salience.git.manifests.model import Manifest
from salience.git.manifests.registry import is_manifest
from salience.git.manifests.versions import find_lowest_version, parse_version
from salience.utils.lazy_regex import compile_lazy

ManifestsByBlob = Mapping[str, Manifest]  # omits manifests that cannot be parsed or compared

_MIN_BROAD_CHANGE_FILES = 5
_MIN_RESTRUCTURE_FILES = 3
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
_IMPORT = compile_lazy(
    r"""^\+[ \t]*(?:from\ (__future__\ import\ \w+) | from\ ([\w.]+)\ import
    | (?:import\ .*from\ |[\w {},]+=\ require\()["']([^"'\n]+)["']
    | import\ (?:static\ |type\ )?+([\w.]*\w)
    | use\ (\w+):: | (?:import\ )?"([\w./-]+)"$)""".replace("\n", ""),
    re.MULTILINE | re.VERBOSE,
)
_DEPRECATION = compile_lazy(
    r"DeprecationWarning|@[Dd]eprecated|#\[deprecated|// Deprecated:|\bdeprecate\(|\[Obsolete"
    r"|\.\. deprecated::"
)


class Fact(NamedTuple):
    """One piece of evidence, formatted as "`verb` `name`".

    `weight` is the probability that it indicates a decision. `topic` is set if it assigns
    something that has one value at a time in `directory`, such as a minimum version.
    """

    trigger: str
    weight: float
    verb: str = ""
    name: str = ""
    topic: str = ""
    directory: str = ""

    @property
    def subject(self) -> str:
        """The `topic`, qualified by `directory`. It is the key that supersession matches on."""
        return f"{self.topic} in {self.directory}" if self.topic and self.directory else self.topic


@dataclass
class _Declarations:
    """The union of one directory's changed manifests and tool files, before or after a commit."""

    runtime: dict[str, str] = field(default_factory=dict)
    unspecified: set[str] = field(default_factory=set)
    development: set[str] = field(default_factory=set)
    configured_tools: set[str] = field(default_factory=set)
    minimum_versions: dict[str, str] = field(default_factory=dict)
    manifest_count: int = 0

    def add_manifest(self, manifest: Manifest) -> None:
        self.runtime |= manifest.get_dependencies("runtime")
        self.unspecified.update(manifest.get_dependencies("unspecified"))
        self.development |= manifest.get_dependencies("development").keys() - {
            manifest.package_name
        }
        self.configured_tools.update(filter(is_tool, manifest.configured_tools))
        self.minimum_versions |= manifest.minimum_versions
        self.manifest_count += 1

    @property
    def names(self) -> set[str]:
        return self.runtime.keys() | self.unspecified | self.development | self.configured_tools


def is_project_manifest(path: str) -> bool:
    """Return whether `path` is a manifest of the project itself, not of an example or a test."""
    return is_manifest(path) and classify_path(path) in ("source", "other")


def extract_diff_facts(
    changes: Sequence[Change],
    diffs: Mapping[str, Diff],
    manifests: ManifestsByBlob,
    sibling_manifests: Sequence[Change],
) -> list[Fact]:
    """Return the facts in one commit's `changes` and `diffs`.

    `manifests` has both versions of each changed manifest. `sibling_manifests` are the unchanged
    ones in the same directories, which may declare the same dependencies.
    """
    source_changes = [change for change in changes if classify_path(change.path) == "source"]
    diffed_changes = [change for change in source_changes if change.path in diffs]
    edits = [diffs[change.path] for change in diffed_changes if change.status != "A"]
    return [
        *_extract_manifest_facts([*sibling_manifests, *changes], manifests),
        *_extract_layout_facts(changes),
        *_extract_import_facts(edits, source_changes),
        *_extract_deprecation_facts([diffs[change.path] for change in diffed_changes]),
        *([Fact("broad", 0.25)] if len(edits) >= _MIN_BROAD_CHANGE_FILES else []),
    ]


def list_sibling_manifest_candidates(changes: Sequence[Change]) -> list[str]:
    """List the unchanged paths that may share a Python package's metadata with one in `changes`."""
    changed_paths = {path for change in changes for path in (change.old_path, change.path)}
    directories = {
        path.removesuffix(name)
        for path in changed_paths
        for name in _PYTHON_MANIFESTS
        if path.endswith(name) and is_project_manifest(path)
    }
    candidates = {directory + name for directory in directories for name in _PYTHON_MANIFESTS}
    return sorted(candidates - changed_paths)


def list_new_package_candidates(changes: Sequence[Change]) -> list[str]:
    """List the top-level source directories in which `changes` only add files."""
    extended_packages = set(map(get_package_directory, _list_source_paths(changes, "A")))
    if not extended_packages:
        return []
    existing_packages = {
        get_package_directory(change.old_path) for change in changes if change.status != "A"
    }
    return sorted(
        package
        for package in extended_packages - existing_packages
        if package and not re.match(r"\.|scripts?$|tools?$", package)
    )


def _list_source_paths(changes: Sequence[Change], status: str) -> list[str]:
    return [
        change.path
        for change in changes
        if change.status == status and classify_path(change.path) == "source"
    ]


def _extract_manifest_facts(
    changes: Sequence[Change], manifests: ManifestsByBlob
) -> Iterator[Fact]:
    for directory, (old, new) in sorted(_collect_declarations(changes, manifests).items()):
        if not directory or (old.manifest_count and new.manifest_count):
            yield from _extract_minimum_version_facts(old, new, directory)
            yield from _extract_dependency_facts(old, new, directory)
        elif old.manifest_count or new.manifest_count:
            # A manifest that is added or deleted without any code is only a change of build tool.
            paths = _list_source_paths(changes, "A" if new.manifest_count else "D")
            if any(path.startswith(f"{directory}/") for path in paths):
                verb = "creates" if new.manifest_count else "deletes"
                yield Fact("package", 0.65, verb, f"the package {directory}")


def _collect_declarations(
    changes: Sequence[Change], manifests: ManifestsByBlob
) -> dict[str, tuple[_Declarations, _Declarations]]:
    """Map each directory to its declarations before and after `changes`.

    Its files are merged, so that a move from setup.py to pyproject.toml is not a change.
    """
    declarations: dict[str, tuple[_Declarations, _Declarations]] = {}
    for change in changes:
        tools = (find_configured_tool(change.old_path), find_configured_tool(change.path))
        if not any(tools) and not is_project_manifest(change.path):
            continue
        directory = (
            "" if any(tools) else re.sub(r"(^|/)(requirements[^/]*/)?[^/]+$", "", change.path)
        )
        sides = declarations.setdefault(directory, (_Declarations(), _Declarations()))
        blobs = (change.old_blob, change.blob)
        is_comparable = is_project_manifest(change.path) and all(
            blob in manifests for blob in blobs if blob
        )
        for side, blob, tool in zip(sides, blobs, tools, strict=True):
            if blob and tool:
                side.configured_tools.add(tool)
            if blob and is_comparable:
                side.add_manifest(manifests[blob])
    return declarations


def _extract_minimum_version_facts(
    old: _Declarations, new: _Declarations, directory: str
) -> Iterator[Fact]:
    for platform, version in new.minimum_versions.items():
        old_version = old.minimum_versions.get(platform)
        if old_version and parse_version(old_version) == parse_version(version):
            continue
        topic = platform if "edition" in platform else f"minimum supported {platform} version"
        name = f"the {topic} to {version}"
        if old_version:
            verb = "raises" if parse_version(version) > parse_version(old_version) else "lowers"
            name += f" (from {old_version})"
        else:
            verb = "sets"
        is_patch_level = (
            old_version and parse_version(old_version)[:2] == parse_version(version)[:2]
        )
        yield Fact("minimum-version", 0.55 if is_patch_level else 0.9, verb, name, topic, directory)


def _extract_dependency_facts(
    old: _Declarations, new: _Declarations, directory: str
) -> Iterator[Fact]:
    for verb, side, other_side in (("removes", old, new), ("adds", new, old)):
        for name in sorted(side.names - other_side.names):
            topic = f"use of {name}"
            # If runtime dependencies are declared, requirements.txt lists development tools.
            if name in (side.runtime or side.unspecified):
                yield Fact("dependency", 0.7, verb, name, topic, directory)
            elif name in side.configured_tools or is_tool(name):
                yield Fact("tool", 0.6, verb, name, topic, directory)
            else:
                yield Fact("dev-dependency", 0.4, verb, name, topic, directory)
    for name in sorted(old.runtime.keys() & new.runtime.keys()):
        if old.runtime[name] == new.runtime[name]:
            continue
        old_version = find_lowest_version(old.runtime[name])
        version = find_lowest_version(new.runtime[name])
        if old_version and version and parse_version(version)[0] > parse_version(old_version)[0]:
            yield Fact("major-upgrade", 0.25, "upgrades", f"{name} to {version}")


def _extract_layout_facts(changes: Sequence[Change]) -> Iterator[Fact]:
    move_counts: Counter[str] = Counter()
    for change in changes:
        role = classify_path(change.path)
        directory, _, file_name = change.path.rpartition("/")
        verb = {"A": "creates", "D": "deletes"}.get(change.status)
        if verb and role == "policy":
            yield Fact("policy", 0.6, verb, change.path)
        elif verb and directory == ".github/workflows":
            workflow = file_name.partition(".")[0]
            yield Fact("workflow", 0.35, verb, f"the GitHub Actions workflow {workflow}")
        elif role == "source" and change.status == "R":
            move_counts[directory] += directory != change.old_path.rpartition("/")[0]
    for directory, count in move_counts.most_common(1):
        if count >= _MIN_RESTRUCTURE_FILES:
            yield Fact("restructure", 0.55, "moves", f"{count} source files to {directory or '.'}/")


def _extract_import_facts(
    edits: Sequence[Diff], source_changes: Sequence[Change]
) -> Iterator[Fact]:
    if len(edits) < _MIN_BROAD_CHANGE_FILES:
        return
    packages = (get_package_directory(change.path) for change in source_changes)
    project_packages = {package.rpartition("/")[2] for package in packages if package}
    import_counts: Counter[str] = Counter()
    for diff in edits:
        removed_text = "\n".join(diff.removed_lines)
        names = dict.fromkeys("".join(groups) for groups in _IMPORT.findall(diff.patch))
        import_counts.update(name for name in names if name not in removed_text)
    for name, count in import_counts.most_common(1):
        # On the JVM, a package such as org.jsoup is a path under the source root.
        package_path = f"/{'/'.join(name.split('.')[:-1][:2])}/"
        is_internal = (
            name.startswith((".", "@/"))
            or name in ("crate", "super", "self", "std")
            or name.partition(".")[0] in project_packages
            or any(package_path in f"/{change.path}" for change in source_changes)
        )
        if count >= _MIN_BROAD_CHANGE_FILES and not is_internal:
            module = name.replace(" import ", ".")
            yield Fact("import", 0.55, "imports", f"{module} in {count} files")


def _extract_deprecation_facts(diffs: Sequence[Diff]) -> Iterator[Fact]:
    net_added_count = 0
    for diff in diffs:
        if "eprecat" in diff.patch or "Obsolete" in diff.patch:
            net_added_count += len(_DEPRECATION.findall("\n".join(diff.added_lines)))
            net_added_count -= len(_DEPRECATION.findall("\n".join(diff.removed_lines)))
    if net_added_count > 0:
        yield Fact("deprecation", 0.6, "marks", "code as deprecated")
    elif net_added_count < 0:
        yield Fact("removal", 0.4)
