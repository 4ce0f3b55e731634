"""Parse the project files of .NET."""

import re
from typing import TYPE_CHECKING

from salience.git.manifests.documents import load_xml
from salience.git.manifests.model import Dependency, Manifest

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


def parse_dotnet_project(text: str) -> Manifest:
    """Parse `text`, an MSBuild project or properties file."""
    root = load_xml(text)
    frameworks = " ".join(
        element.text or ""
        for element in root.iter()
        if element.tag in ("TargetFramework", "TargetFrameworks")
    )
    dependencies = tuple(
        Dependency(name, "development" if _is_private_asset(element) else "runtime")
        for element in root.iter("PackageReference")
        if (name := element.get("Include"))
    )
    versions = " ".join(re.findall(r"\bnet(\d+\.\d+)", frameworks))
    monikers = dict.fromkeys(re.findall(r"\bnet[a-z]*\d[\d.]*", frameworks))
    return Manifest(dependencies, {".NET": versions}, document={"frameworks": list(monikers)})


def _is_private_asset(reference: Element) -> bool:
    """Return whether the package `reference` is used only by the build, as an analyzer is."""
    return reference.get("PrivateAssets", reference.findtext("PrivateAssets", "")).lower() == "all"
