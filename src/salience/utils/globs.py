"""Matching a path against the globs that rule files declare, such as `src/**/*.{ts,tsx}`."""

import re
from collections.abc import Iterable
from itertools import islice, product

WILDCARD = "*"

_MAX_EXPANSIONS = 64


def matches_any_glob(path: str, patterns: Iterable[str]) -> bool:
    """Return whether `path` matches one of `patterns`, with the semantics of `.gitignore`.

    A pattern with no `*` is a plain path. One with only wildcards does not distinguish any file.
    """
    globs = [
        glob
        for pattern in patterns
        if WILDCARD in pattern and pattern.strip("*/.")
        for glob in _expand_braces(pattern)
    ]
    return any(_match_components(path.split("/"), glob) for glob in globs)


def _expand_braces(pattern: str) -> Iterable[str]:
    parts = re.split(r"\{([^{}]*)\}", pattern)
    choices = (
        map(str.strip, part.split(",")) if index % 2 else [part] for index, part in enumerate(parts)
    )
    return map("".join, islice(product(*choices), _MAX_EXPANSIONS))


def _match_components(components: list[str], glob: str) -> bool:
    """Return whether `glob` matches the path `components`, or one of its parent directories."""
    from fnmatch import fnmatchcase

    parts = glob.strip("/").split("/") if "/" in glob else ["**", glob]
    # The lengths of the matching prefixes of `components`, so that `**` never backtracks.
    lengths = {0}
    for part in parts:
        if part == "**":
            lengths = set(range(min(lengths), len(components) + 1))
        else:
            lengths = {
                index + 1
                for index, name in enumerate(components)
                # Frameworks name route directories `[id]`, which is also a character class.
                if index in lengths and (name == part or fnmatchcase(name, part))
            }
        if not lengths:
            return False
    return True
