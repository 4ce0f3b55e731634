"""Parse the manifests of Cargo, Go modules, CMake and Meson."""

import re

from salience.git.manifests.documents import TypedReader, find_first_group, get_value, load_toml
from salience.git.manifests.model import Dependency, Manifest


def parse_cargo_toml(text: str) -> Manifest:
    """Parse `text`, a Cargo.toml."""
    document = load_toml(text)
    reader = TypedReader()
    workspace = reader.get_value(document, dict, "workspace")
    targets = reader.get_value(document, dict, "target")
    tables = [("", document), ("workspace.", workspace)]
    tables += [("target.", table) for table in targets.values()]
    dependencies = []
    for prefix, table in tables:
        for name, spec in reader.get_value(table, dict, "dependencies").items():
            is_local = bool(get_value(spec, str, "path"))
            version_spec = spec if isinstance(spec, str) else reader.get_value(spec, str, "version")
            dependency = Dependency(
                name=name,
                scope="runtime",
                version_spec="" if is_local else version_spec,
                declared_name=name,
                section=f"{prefix}dependencies",
                is_direct_reference=is_local,
            )
            dependencies.append(dependency)
        for key in ("dev-dependencies", "build-dependencies"):
            names = reader.get_value(table, dict, key)
            dependencies += [Dependency(name, "development") for name in names]
    # A field that is not a string, such as `edition.workspace = true`, inherits from the workspace.
    own_fields = reader.get_value(document, dict, "package")
    package = reader.get_value(workspace, dict, "package") | {
        key: value for key, value in own_fields.items() if isinstance(value, str)
    }
    return Manifest(
        dependencies=tuple(dependencies),
        version_specs={
            "Rust": get_value(package, str, "rust-version"),
            "Rust edition": get_value(package, str, "edition"),
        },
        package_name=get_value(package, str, "name"),
        document=document,
        is_comparable=reader.is_valid,
    )


def parse_go_mod(text: str) -> Manifest:
    """Parse `text`, a go.mod, without its indirect requirements."""
    dependencies = []
    block_directive = ""
    for line in text.splitlines():
        code, _, comment = line.partition("//")
        words = code.replace("(", " ( ").split()
        if words[-1:] == ["("]:
            block_directive = words[0]
        elif words == [")"]:
            block_directive = ""
        elif not re.match(r"\s*indirect\b", comment):
            match [block_directive, *words] if block_directive else words:
                case ["require", module, version]:
                    name = re.sub(r"[/.]v\d+$", "", module.strip('"'))
                    dependencies.append(Dependency(name, "runtime", version, module.strip('"')))
    return Manifest(tuple(dependencies), {"Go": find_first_group(r"^go[ \t]+([\d.]+)", text)})


def parse_cmake_lists(text: str) -> Manifest:
    """Parse `text`, a CMakeLists.txt."""
    code = re.sub(r"#.*", "", text)
    names = dict.fromkeys(re.findall(r"(?i)\bfind_package\s*\(\s*([\w-]+)", code))
    standards = {
        language: " ".join(
            re.findall(rf"\b(?:(?:CMAKE_)?{name.upper()}_STANDARD\s+|{name}_std_)(\d\d)\b", code)
        )
        for language, name in (("C++", "cxx"), ("C", "c"))
    }
    return Manifest(tuple(Dependency(name.lower(), "untracked") for name in names), standards)


def parse_meson_build(text: str) -> Manifest:
    """Parse `text`, a meson.build."""
    code = re.sub(r"#.*", "", text)
    names = dict.fromkeys(re.findall(r"\bdependency\(\s*'([\w.+-]+)'", code))
    standards = {
        language: find_first_group(rf"\b{name}_std\W+[a-z+]+(\d\d)\b", code)
        for language, name in (("C++", "cpp"), ("C", "c"))
    }
    return Manifest(tuple(Dependency(name.lower(), "untracked") for name in names), standards)
