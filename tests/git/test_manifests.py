"""Parsing package manifests."""

import pytest

from salience.git.manifests.registry import parse_manifest
from salience.git.manifests.versions import find_lowest_version

MANIFESTS = {
    "pyproject.toml": (
        '[tool.poetry.dependencies]\npython = "^3.10"\nlib = "1"\n'
        '[dependency-groups]\ndev = ["devlib[x]>=1", {include-group = "y"}]',
        {"Python": "3.10"},
    ),
    "setup.py": (
        "requirements = ['Lib>=1']\n"
        "setup(install_requires=requirements, extras_require={'x': ['devlib']}, "
        "python_requires='>=3.8')",
        {"Python": "3.8"},
    ),
    "setup.cfg": (
        "[options]\npython_requires = >=3.7\ninstall_requires =\n  lib; os_name=='nt'\n"
        "[options.extras_require]\nx = devlib",
        {"Python": "3.7"},
    ),
    "Pipfile": ('[packages]\nlib = "*"\n[dev-packages]\ndevlib = "*"', {}),
    "package.json": (
        '{"dependencies": {"lib": "1"}, "devDependencies": {"devlib": "1", "@types/lib": "1"},'
        '"engines": {"node": "^20.19.0 || >=22"}}',
        {"Node.js": "20.19"},
    ),
    "composer.json": (
        '{"require": {"php": ">=8.1", "lib": "1"}, "require-dev": {"devlib": "1"}}',
        {"PHP": "8.1"},
    ),
    "Cargo.toml": (
        '[package]\nrust-version = "1.85"\nedition.workspace = true\n'
        "[target.'cfg(unix)'.dependencies.lib]\nversion = '1'\n[dev-dependencies]\ndevlib = '1'",
        {"Rust": "1.85"},
    ),
    "a.gemspec": (
        "s.required_ruby_version = '>= 3.1'\ns.add_dependency 'lib', '~> 1'\n"
        "s.add_development_dependency('devlib')",
        {"Ruby": "3.1"},
    ),
    "pom.xml": (
        "<java.version>17</java.version><dependency><artifactId>lib</artifactId></dependency>"
        "<dependency><artifactId>devlib</artifactId><scope>test</scope></dependency>",
        {"Java": "17"},
    ),
    "build.gradle.kts": (
        'jvmToolchain(21)\nimplementation("a.b:lib:1")\ntestImplementation("a.b:devlib:1")',
        {"Java": "21"},
    ),
}


@pytest.mark.parametrize("path", MANIFESTS)
def test_parse_manifest_reads_each_format_with_or_without_bom_and_crlf(path):
    text, minimum_versions = MANIFESTS[path]
    for content in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig")):
        manifest = parse_manifest(path, content)
        assert manifest.is_comparable
        assert set(manifest.get_dependencies("runtime")) == {"lib"}
        assert set(manifest.get_dependencies("development")) == {"devlib"}
        assert manifest.minimum_versions == minimum_versions


def test_go_mod_omits_indirect_modules_and_major_version_suffix():
    text = b"go 1.22.0\nrequire a.io/x/y/v2 v2.1.0\nrequire (\n\tb.io/z v1.0.0 // indirect\n)"
    manifest = parse_manifest("go.mod", text)
    assert list(manifest.get_dependencies("runtime")) == ["a.io/x/y"]
    assert manifest.minimum_versions == {"Go": "1.22"}


def test_go_mod_reads_only_require_directives():
    text = (
        "require ( // direct\r\n\ta.io/kept v1.0.0 // pinned\r\n\t// a.io/comment v1.0.0\r\n)\r\n"
        "exclude a.io/excluded v1.0.0\r\nexclude (\r\n\ta.io/other v1.0.0\r\n)\r\n"
    )
    manifest = parse_manifest("go.mod", text.encode())
    assert [dependency.name for dependency in manifest.dependencies] == ["a.io/kept"]


def test_gradle_build_reads_catalog_aliases_and_test_configurations():
    text = b"""
    implementation(libs.ktor.client)
    // implementation("a.b:commented:1")
    androidTestImplementation("a.b:espresso:1")
    integrationTestImplementation(platform(libs.junit.bom))
    alias(libs.plugins.kotlin)"""
    manifest = parse_manifest("build.gradle.kts", text)
    assert set(manifest.get_dependencies("runtime")) == {"ktor-client"}
    assert set(manifest.get_dependencies("development")) == {"espresso", "junit-bom"}


def test_compiled_requirements_are_not_comparable():
    text = b"-r base.txt\n# note\nFlask_Login==1  # why\nhttps://example.com/a.zip\n"
    manifest = parse_manifest("requirements.txt", text)
    assert manifest.is_comparable
    assert set(manifest.get_dependencies("unspecified")) == {"flask-login"}
    assert not parse_manifest("requirements.txt", b"idna==3\n    # via requests\n").is_comparable


@pytest.mark.parametrize(
    ("spec", "expected"),
    [(">=3.9,<4", "3.9"), ("<4, >=3.10", "3.10"), (">=2.7,!=3.0.*", "2.7"), ("*", "")],
)
def test_find_lowest_version_returns_lower_bound(spec, expected):
    assert find_lowest_version(spec) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Lib[extra] >=1.2 ; os_name == 'nt'", {"lib": ">=1.2"}),
        ("lib @ https://example.com/lib.zip", {"lib": ""}),
        ("lib (>=4.2)", {"lib": ">=4.2"}),
        ("lib>dev", {"lib": ">dev"}),
        ("lib==1 --hash=sha256:00", {"lib": "==1 --hash=sha256:00"}),
        ("--index-url=https://example.com", {}),
        (">=1", {}),
    ],
)
def test_requirements_accept_pep_508_and_legacy_constraints(line, expected):
    manifest = parse_manifest("requirements.txt", line.encode())
    assert manifest.get_dependencies("unspecified") == expected


def test_pom_omits_comments_plugins_and_exclusions():
    content = b"""<?xml version="1.0" encoding="ISO-8859-1"?>
    <project xmlns="http://maven.apache.org/POM/4.0.0">
      <name>S&oslash;k</name>
      <!-- <dependency><artifactId>commented</artifactId></dependency> -->
      <dependency>
        <exclusions><exclusion><artifactId>excluded</artifactId></exclusion></exclusions>
        <artifactId>lib</artifactId>
      </dependency>
      <plugin>
        <release>21</release><dependency><artifactId>plugin-lib</artifactId></dependency>
      </plugin>
    </project>"""
    manifest = parse_manifest("pom.xml", content)
    assert [dependency.name for dependency in manifest.dependencies] == ["lib"]
    assert manifest.minimum_versions == {"Java": "21"}


def test_dotnet_project_yields_package_references_and_framework():
    content = b"""<Project><TargetFrameworks>net8.0;net9.0</TargetFrameworks>
    <!-- <PackageReference Include="Commented" /> -->
    <PackageReference Include="Analyzer" PrivateAssets="All" />
    <PackageReference Include="Lib" Version="1" /></Project>"""
    manifest = parse_manifest("a.csproj", content)
    assert list(manifest.get_dependencies("runtime")) == ["Lib"]
    assert manifest.minimum_versions == {".NET": "8.0"}


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("pom.xml", b"<project><dependency></project>"),
        ("pom.xml", b'<!DOCTYPE project [<!ENTITY name "lib">]><project>&name;</project>'),
        ("package.json", b"{"),
        ("setup.cfg", b"no section"),
    ],
)
def test_parse_manifest_returns_none_for_invalid_syntax(path, content):
    assert parse_manifest(path, content) is None


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("package.json", b'{"dependencies": 3}'),
        ("package.json", b"[1]"),
        ("pyproject.toml", b"project = 3"),
        ("Cargo.toml", b"[dependencies]\nlib = 3"),
    ],
)
def test_manifest_with_wrong_value_type_is_not_comparable(path, content):
    assert not parse_manifest(path, content).is_comparable
