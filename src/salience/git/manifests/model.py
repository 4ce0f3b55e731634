"""What a manifest declares."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from salience.git.manifests.versions import find_lowest_version

DependencyScope = Literal["runtime", "development", "unspecified", "untracked"]


class Dependency(NamedTuple):
    """One dependency declaration.

    Attributes:
        name: The normalized name, which is compared between commits.
        scope: "unspecified" if the manifest does not say what the dependency is for, and
            "untracked" if adding or removing it is never reported.
        version_spec: The version constraint, if any.
        declared_name: The name as written, if the format normalizes names.
        section: The manifest table that declares it, such as "devDependencies".
        group: The name of the Python extra or dependency group that contains it.
        is_direct_reference: Whether it points to a path or URL instead of a registry.
    """

    name: str
    scope: DependencyScope
    version_spec: str = ""
    declared_name: str = ""
    section: str = ""
    group: str = ""
    is_direct_reference: bool = False


class Manifest(NamedTuple):
    """The declarations of one manifest file.

    Attributes:
        dependencies: All declarations, in order.
        version_specs: Maps a platform, such as "Python", to its declared version constraint.
        fallback_version_specs: Constraints from legacy fields, used if `version_specs` has none.
        configured_tools: The tools that have a section in the manifest itself.
        package_name: The name of the package that the manifest describes.
        document: The decoded TOML or JSON, for format-specific options. Read it with `get_value`.
        is_comparable: False if `dependencies` may differ from the direct dependencies, because
            a table has the wrong type or the file is compiled. Diffing it would give false changes.
    """

    dependencies: tuple[Dependency, ...] = ()
    version_specs: Mapping[str, str] = {}
    fallback_version_specs: Mapping[str, str] = {}
    configured_tools: frozenset[str] = frozenset()
    package_name: str = ""
    document: object = None
    is_comparable: bool = True

    @property
    def minimum_versions(self) -> dict[str, str]:
        """The lowest supported version of each platform."""
        specs = {
            **self.fallback_version_specs,
            **{k: v for k, v in self.version_specs.items() if v},
        }
        versions = {platform: find_lowest_version(spec) for platform, spec in specs.items()}
        return {platform: version for platform, version in versions.items() if version}

    def get_dependencies(self, scope: DependencyScope) -> dict[str, str]:
        """Map the name of each dependency in `scope` to its last declared version constraint."""
        return {item.name: item.version_spec for item in self.dependencies if item.scope == scope}
