"""Matching paths against the globs of rule files."""

import pytest

from salience.utils.globs import matches_any_glob


@pytest.mark.parametrize(
    ("path", "pattern", "expected"),
    [
        ("src/api/user.ts", "src/**/*.ts", True),
        ("src/user.ts", "src/**/*.ts", True),
        ("lib/src/user.ts", "src/**/*.ts", False),
        ("src/api/user.ts", "src/*.ts", False),
        ("src/api/user.tsx", "*.{ts, tsx}", True),
        ("src/api/user.json", "*.{ts,js}", False),
        ("packages/core/src/index.ts", "packages/*/src", True),
        ("app/[id]/page.tsx", "app/[id]/*.tsx", True),
        ("src/user.ts", "**/*", False),
        ("src/user.ts", "src/user.ts", False),
        ("a/" * 200 + "b", "**/a/" * 50 + "c" + "{x,y}" * 40, False),
    ],
)
def test_glob_matches_as_in_gitignore(path, pattern, expected):
    assert matches_any_glob(path, [pattern]) == expected
