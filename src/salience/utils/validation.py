"""The documented limits, and validators for single values.

Each validator returns the normalized `value`, or raises InvalidInput that names `parameter`.
"""

import math
import operator
import os
from typing import Any

from salience.errors import InvalidInput

MAX_CONTENT_BYTES = 1 << 20
MAX_JSON_BYTES = 1 << 18
MAX_JSON_DEPTH = 32
MAX_NAME_CHARS = 1024
MAX_QUERY_CHARS = 100_000
MAX_K = 10_000
MAX_BUDGET = 10_000_000
MAX_DIMENSIONS = 16_000

_MAX_INTEGER_BITS = 13_288  # 4,000 digits; Python's JSON codec fails at 4,300


def format_value(value: object) -> str:
    """Return `value` for an error message: escaped, and truncated to 60 characters."""
    try:
        text = repr(value[:80] if isinstance(value, str) else value)
    except ValueError, RecursionError:  # an integer of thousands of digits, or deep nesting
        text = f"an oversized {type(value).__name__}"
    return text if len(text) <= 60 else text[:59] + "…"


def validate_finite(value: Any, parameter: str) -> float:
    """Return a real number that is neither NaN nor infinite."""
    try:
        if math.isfinite(value) and value is not True and value is not False:
            return float(value)
    except TypeError, OverflowError:
        pass
    raise InvalidInput(f"{parameter} must be a finite number, not {format_value(value)}.")


def validate_unit_interval(value: Any, parameter: str) -> float:
    """Return a number from 0 to 1."""
    number = validate_finite(value, parameter)
    if not 0 <= number <= 1:
        raise InvalidInput(f"{parameter} must be from 0 to 1, not {value}.")
    return number


def validate_int(value: Any, parameter: str, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
    """Return an integer from `minimum` to `maximum`."""
    try:
        if minimum <= operator.index(value) <= maximum and not isinstance(value, bool):
            return int(value)
    except TypeError:
        pass
    raise InvalidInput(
        f"{parameter} must be an integer from {minimum} to {maximum:,}, not {format_value(value)}."
    )


def validate_bool(value: Any, parameter: str) -> bool:
    """Return a boolean. Strings are rejected, since "false" would count as true."""
    if value not in (True, False):
        raise InvalidInput(f"{parameter} must be true or false, not {format_value(value)}.")
    return bool(value)


def validate_text(value: Any, parameter: str, max_bytes: int = MAX_CONTENT_BYTES) -> str:
    """Return a string that is not blank and that every backend can store."""
    if not isinstance(value, str):
        raise InvalidInput(f"{parameter} must be a string, not {type(value).__name__}.")
    if not value or value.isspace():
        raise InvalidInput(f"{parameter} is empty. Pass a non-blank string.")
    try:
        is_too_long = len(value) > max_bytes or len(value.encode()) > max_bytes
    except UnicodeEncodeError as error:
        raise InvalidInput(
            f"{parameter} is not valid Unicode at character {error.start + 1}. Convert it to UTF-8."
        ) from None
    if is_too_long:
        raise InvalidInput(
            f"{parameter} is over the limit of {max_bytes:,} bytes. Split or shorten it."
        )
    if "\0" in value:
        raise InvalidInput(f"{parameter} contains a NUL character. Pass text, not binary data.")
    return str.__str__(value)  # a member of an enum would be formatted by its name


def validate_name(value: Any, parameter: str) -> str:
    """Return a short string such as a key, a module or a namespace."""
    if isinstance(value, str) and len(value) > MAX_NAME_CHARS:
        raise InvalidInput(
            f"{parameter} has {len(value):,} characters, over the limit of {MAX_NAME_CHARS:,}."
        )
    return validate_text(value, parameter)


def validate_path(value: Any, parameter: str) -> str:
    """Return a normalized path, so that `./src/` and `src` are equal."""
    path = validate_name(os.fspath(value) if isinstance(value, os.PathLike) else value, parameter)
    return os.path.normpath(path).replace(os.sep, "/")


def validate_choice(value: Any, parameter: str, choices: tuple[str, ...]) -> str:
    """Return the item of `choices` that equals `value`."""
    if value not in choices:
        raise InvalidInput(
            f"{parameter} must be one of {', '.join(choices)}, not {format_value(value)}."
        )
    return choices[choices.index(value)]


def validate_query(value: Any, parameter: str = "query") -> str:
    """Return any string as a query, with lone surrogates replaced."""
    if not isinstance(value, str):
        raise InvalidInput(f"{parameter} must be a string, not {type(value).__name__}.")
    if len(value) > MAX_QUERY_CHARS:
        raise InvalidInput(
            f"{parameter} has {len(value):,} characters, over the limit of {MAX_QUERY_CHARS:,}."
        )
    return value.encode(errors="replace").decode()


def validate_json(value: Any, parameter: str, depth: int = 0) -> None:
    """Reject a value that would not survive a JSON round trip unchanged."""
    if depth > MAX_JSON_DEPTH:
        raise InvalidInput(
            f"{parameter} is nested deeper than the limit of {MAX_JSON_DEPTH} levels."
        )
    if isinstance(value, str):
        if value.strip():
            validate_text(value, f"A string in {parameter}", MAX_JSON_BYTES)
    elif isinstance(value, float):
        validate_finite(value, f"A number in {parameter}")
    elif isinstance(value, dict | list | tuple):
        if len(value) > MAX_JSON_BYTES:
            raise InvalidInput(f"{parameter} is over the limit of {MAX_JSON_BYTES:,} bytes.")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise InvalidInput(f"The keys of {parameter} must be strings.")
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            validate_json(item, parameter, depth + 1)
    elif isinstance(value, int):
        if value.bit_length() > _MAX_INTEGER_BITS:
            raise InvalidInput(f"An integer in {parameter} is over the limit of 4,000 digits.")
    elif value is not None:
        raise InvalidInput(
            f"{parameter} contains a {type(value).__name__}, which is not a JSON type."
        )
