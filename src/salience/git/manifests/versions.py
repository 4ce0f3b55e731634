"""Read version constraints in the syntax of any ecosystem."""

import re


def find_lowest_version(spec: str) -> str:
    """Return the lowest version that `spec`, such as `>=3.9,<4` or `^18 || >=20`, allows."""
    lower_bounds = re.sub(r"(<|!)=?\s*\S[^,\s]*", "", spec)
    versions = re.findall(r"(?<![\w.])v?(\d{1,9}(?:\.\d{1,9})*)", lower_bounds)
    lowest: str = min(versions, key=parse_version, default="")
    return re.sub(r"(?<=\d)(\.\d+)\.0$", r"\1", lowest)


def parse_version(version: str) -> tuple[int, ...]:
    """Return `version` as (major, minor, patch), so that 3.10 follows 3.9 and 18 equals 18.0."""
    return (*map(int, version.split(".")), 0, 0, 0)[:3]
