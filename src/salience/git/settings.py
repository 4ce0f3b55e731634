"""The optional `.salience.toml` in the root of a repository.

The file is committed, so its author is not trusted. It can only exclude paths and adjust the
budget and the weights, within bounds.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from salience.errors import InvalidInput
from salience.git.worktree import SETTINGS_FILE

_MAX_BYTES = 64 * 1024
_MAX_PATTERNS = 200
_MAX_WILDCARDS = 4  # Each one multiplies the backtracking time of a failed match.
_BUDGET_RANGE = (100, 100_000)
_WEIGHT_RANGES = {
    "beta": (0, 2),
    "gamma": (0, 2),
    "delta": (0, 2),
    "half_life_days": (0.01, 36_500),
}


@dataclass(frozen=True)
class Settings:
    """A repository's settings. None selects the default value."""

    ignore: tuple[str, ...] = ()
    budget: int | None = None
    beta: float | None = None
    gamma: float | None = None
    delta: float | None = None
    half_life_days: float | None = None

    def is_ignored(self, path: str) -> bool:
        """Return whether `path`, relative to the root, matches `ignore` by .gitignore rules."""
        return bool(self.ignore) and _compile_patterns(self.ignore)(path)

    @property
    def weights(self) -> dict[str, float]:
        """The weights that are set, under the field names of `ScoreWeights`."""
        weights = {
            "beta": self.beta,
            "gamma": self.gamma,
            "delta": self.delta,
            "half_life_secs": self.half_life_days and self.half_life_days * 86_400,
        }
        return {name: value for name, value in weights.items() if value is not None}


def load_settings(root: Path) -> Settings:
    """Return the settings of the worktree at `root`, or the defaults if it has no settings file."""
    path = root / SETTINGS_FILE
    if not path.exists():
        return Settings()
    if not path.is_file() or not path.resolve().is_relative_to(root.resolve()):
        raise _create_error(
            f"{path.resolve()} is not a regular file inside the repository. Replace it with one"
        )
    try:
        with path.open("rb") as file:
            return parse_settings(file.read(_MAX_BYTES + 1))
    except OSError as error:
        raise _create_error(
            f"cannot read {path} ({error.strerror}). Check its permissions"
        ) from error


def parse_settings(data: bytes) -> Settings:
    """Parse the TOML in `data`. An unknown key or an invalid value raises `InvalidInput`."""
    import tomllib

    if len(data) > _MAX_BYTES:
        raise _create_error(f"the file is larger than {_MAX_BYTES // 1024} KB. Reduce its size")
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise _create_error(f"{error}. Save the file as valid TOML, in UTF-8") from error

    _validate_keys(table, ("ignore", "budget", "weights"), "")
    weights = table.get("weights", {})
    if not isinstance(weights, dict):
        raise _create_error(
            f"weights must be a table, not {weights!r:.60}. "
            "Write [weights], then lines such as beta = 0.3"
        )
    _validate_keys(weights, _WEIGHT_RANGES, "weights.")
    for name, value in weights.items():
        _validate_number(f"weights.{name}", value, *_WEIGHT_RANGES[name], integer=False)
    if "budget" in table:
        _validate_number("budget", table["budget"], *_BUDGET_RANGE, integer=True)
    return Settings(_parse_patterns(table.get("ignore", [])), table.get("budget"), **weights)


def _validate_keys(table: Mapping[str, object], allowed: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in allowed:
            raise _create_error(
                f"unknown key {prefix + key!r:.60}. Remove it, or use one of: "
                f"{', '.join(allowed)}. This file is committed and untrusted, so it cannot set a "
                "command, an endpoint or a store location"
            )


def _validate_number(
    name: str, value: object, minimum: float, maximum: float, *, integer: bool
) -> None:
    types = (int,) if integer else (int, float)
    if isinstance(value, bool) or not isinstance(value, types) or not minimum <= value <= maximum:
        expected = "an integer" if integer else "a number"
        raise _create_error(
            f"{name} must be {expected} from {minimum} to {maximum}, not {value!r:.60}"
        )


def _parse_patterns(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise _create_error(
            f'ignore must be a list of patterns, such as ["legacy/", "*.sql"], not {value!r:.60}'
        )
    if len(value) > _MAX_PATTERNS:
        raise _create_error(f"ignore has {len(value)} patterns. Use at most {_MAX_PATTERNS}")
    for pattern in value:
        if len(re.findall(r"\*\*/|\*", pattern.removesuffix("/**"))) > _MAX_WILDCARDS:
            raise _create_error(
                f"ignore pattern {pattern!r:.60} has more than {_MAX_WILDCARDS} wildcards. "
                "Simplify it"
            )
    patterns = tuple(
        pattern.removeprefix(".") if pattern.startswith("./") else pattern for pattern in value
    )
    if patterns:
        _compile_patterns(patterns)
    return patterns


@cache
def _compile_patterns(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(patterns).match_file
    except (ValueError, re.error) as error:
        raise _create_error(
            f"ignore has an invalid pattern ({error}). Use .gitignore syntax"
        ) from error


def _create_error(message: str) -> InvalidInput:
    return InvalidInput(f"{SETTINGS_FILE}: {message}.")
