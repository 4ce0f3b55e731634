"""Parse the manifests of Maven and Gradle."""

import re

from salience.git.manifests.documents import find_first_group, get_value, load_toml, load_xml
from salience.git.manifests.model import Dependency, DependencyScope, Manifest

# In order of precedence. A plugin's `release` can apply to only one part of a multi-release JAR.
_JAVA_VERSION_TAGS = (
    "maven.compiler.release",
    "maven.compiler.source",
    "java.version",
    "release",
    "source",
)
_GRADLE_DEPENDENCY = r"""(?mx)(?:^|\{)[ \t]*(\w+)[ (]+(?:(?:enforcedP|p)latform\()?
    (?:["'][\w.-]+:([\w.-]+):?([^"'\n]*)["'] | libs\.(?!plugins\.|versions\.)([\w.]+))"""


def parse_maven_pom(text: str) -> Manifest:
    """Parse `text`, a pom.xml."""
    root = load_xml(text)
    values = (element.text or "" for tag in _JAVA_VERSION_TAGS for element in root.iter(tag))
    java_version = next((value for value in values if re.fullmatch(r"[\d.]+", value)), "")
    for element in [*root.iter("plugin"), *root.iter("exclusions")]:
        element.clear()  # these name artifacts that the project does not depend on
    scopes: dict[str, DependencyScope] = {}
    for element in root.iter("dependency"):
        if name := re.match(r"\s*([\w.-]+)", element.findtext("artifactId", "")):
            is_test = element.findtext("scope") == "test"
            scopes[name[1]] = "development" if is_test else "runtime"
    dependencies = tuple(Dependency(name, scope) for name, scope in scopes.items())
    return Manifest(dependencies, {"Java": java_version.removeprefix("1.")})


def parse_gradle_build(text: str) -> Manifest:
    """Parse `text`, a Gradle build script in Groovy or Kotlin."""
    code = re.sub(r"(?m)^[ \t]*(//.*|/\*(?s:.*?)(\*/|\Z))", "", text)
    dependencies = []
    for configuration, artifact, spec, alias in re.findall(_GRADLE_DEPENDENCY, code):
        is_development = re.search(r"^test|Test|^(classpath|kapt|ksp|detekt|lint)", configuration)
        name = artifact or alias.removesuffix(".get").replace(".", "-")
        dependencies.append(Dependency(name, "development" if is_development else "runtime", spec))
    # The toolchain compiles for its own version, unless an older one is set.
    java_version = find_first_group(
        r"(?:sourceCompatibility|options\.release)[^\d\n]*(\d[\d._]*)", code
    ) or find_first_group(r"(?:JavaLanguageVersion\.of|jvmToolchain)\((\d+)", code)
    return Manifest(
        tuple(dependencies), {"Java": java_version.replace("_", ".").removeprefix("1.")}
    )


def parse_gradle_catalog(text: str) -> Manifest:
    """Parse a version catalog. A library is a dependency only once a build script uses it."""
    document = load_toml(text)
    dependencies = []
    for alias, library in get_value(document, dict, "libraries").items():
        module = library if isinstance(library, str) else get_value(library, str, "module")
        artifact = get_value(library, str, "name") or "".join(module.split(":")[1:2])
        dependencies.append(Dependency(re.sub(r"[._]", "-", alias), "untracked", "", artifact))
    return Manifest(tuple(dependencies), document=document)
