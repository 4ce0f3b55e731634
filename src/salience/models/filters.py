"""The filters that `recall`, `query` and every interface share, and their validation."""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, tzinfo
from typing import Any, NamedTuple, TypedDict

from salience.errors import InvalidInput
from salience.models.memory import ROLES, STATUSES
from salience.utils import validation
from salience.utils.datetimes import DateTimeLike, parse_datetime, to_micros
from salience.utils.validation import format_value

OneOrMany = str | Iterable[str]

SORT_ORDERS = ("quality", "newest", "oldest", "importance", "uses")
SEARCH_MODES = ("hybrid", "vector", "keyword")

LOGICAL_OPERATORS = ("and", "or", "not")
"""`not` holds if none of its operands does."""

_NEGATIONS = {"ne": "eq", "nin": "in"}
_MAX_DEPTH = 8
_OPERATORS = ("eq", "ne", "in", "nin", "contains", "gt", "gte", "lt", "lte", "exists")
_MAX_CONDITIONS = 200


class Filters(TypedDict, total=False):
    """The filter arguments. A memory must match all of them; a list matches any of its items."""

    type: OneOrMany | None
    module: OneOrMany | None
    session: OneOrMany | None
    author: OneOrMany | None
    role: OneOrMany | None
    agent: OneOrMany | None
    key: OneOrMany | None
    status: OneOrMany | None
    files: OneOrMany | None
    tags: Mapping[str, OneOrMany] | None
    metadata: Mapping[str, Any] | None
    pinned: bool | None
    since: DateTimeLike | None
    until: DateTimeLike | None


class Condition(NamedTuple):
    """One predicate on a column or, given `path`, on an entry in a JSON column."""

    column: str
    operator: str
    value: Any
    """Hashable: a tuple for `in`, JSON text with a `path`, conditions for a logical operator."""
    path: tuple[str, ...] | None = None


def parse_filters(
    filters: Mapping[str, Any], time_zone: tzinfo | None = UTC
) -> tuple[Condition, ...]:
    """Validate a caller's `filters`, and return them as hashable conditions.

    A date with no time is a day in `time_zone`.
    """
    parser = _JsonFilterParser()
    conditions: list[Condition] = []
    for name, value in filters.items():
        if name in ("tags", "metadata") and value is not None:
            conditions += parser.parse_mapping(name, value)
        else:
            conditions += _parse_filter(name, value, time_zone)
    return tuple(conditions)


def _parse_filter(name: str, value: Any, time_zone: tzinfo | None) -> Iterable[Condition]:
    if name not in Filters.__annotations__:
        valid_names = ", ".join(Filters.__annotations__)
        raise InvalidInput(
            f"There is no filter {format_value(name)}. The filters are: {valid_names}."
        )
    if value is None:
        return []
    if name == "pinned":
        return [Condition(name, "eq", int(validation.validate_bool(value, name)))]
    if name in ("since", "until"):
        bound = to_micros(parse_datetime(value, name, time_zone, end_of_day=name == "until"))
        return [Condition("created_at", "gte" if name == "since" else "lte", bound)]
    return [Condition(name, "in", _parse_names(name, value))]


def _parse_names(name: str, value: Any) -> tuple[str, ...]:
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    validate = validation.validate_path if name == "files" else validation.validate_name
    names = [validate(item, name) for item in (value if is_collection else [value])]
    if name == "type":
        return tuple(item.lower() for item in names)
    if name in ("role", "status"):
        choices = ROLES if name == "role" else STATUSES
        return tuple(validation.validate_choice(item, name, choices) for item in names)
    return tuple(names)


class _JsonFilterParser:
    """Parses the `tags` and `metadata` filters of one call, within the limits on their size."""

    def __init__(self) -> None:
        self._predicate_count = 0

    def parse_mapping(self, column: str, predicates: Any, depth: int = 0) -> list[Condition]:
        """Return the conditions in `predicates`, which must all hold for `column`."""
        if not isinstance(predicates, Mapping):
            raise InvalidInput(
                f"The {column} filter must be a mapping, not {format_value(predicates)}."
            )
        if depth > _MAX_DEPTH:
            raise InvalidInput(f"The {column} filter exceeds the nesting limit of {_MAX_DEPTH}.")
        conditions = []
        for key, predicate in predicates.items():
            validation.validate_name(key, f"A key of the {column} filter")
            if _is_logical_expression(key, predicate):
                conditions.append(self._parse_logical(column, key, predicate, depth + 1))
            else:
                conditions += self._parse_entry(column, key, predicate)
        return conditions

    def _parse_logical(self, column: str, name: str, operands: Any, depth: int) -> Condition:
        operator = name.lstrip("$").lower()
        if operator not in LOGICAL_OPERATORS:
            raise InvalidInput(
                f"The {column} filter has the unknown logical operator {format_value(name)}. Use "
                'AND, OR or NOT. To compare an entry with objects, use {"in": [...]}.'
            )
        operands = [operands] if isinstance(operands, Mapping) else operands
        branches = [tuple(self.parse_mapping(column, operand, depth)) for operand in operands]
        if not (branches and all(branches)):
            raise InvalidInput(f"{name} in the {column} filter requires non-empty filters.")
        return Condition(column, operator, tuple(Condition(column, "and", b) for b in branches))

    def _parse_entry(self, column: str, key: str, predicate: Any) -> Iterable[Condition]:
        parameter = f"the {column} filter on {format_value(key)}"
        if isinstance(predicate, list | tuple | set):
            predicate = {"in": list(predicate)}
        elif not isinstance(predicate, Mapping):
            predicate = {"eq": predicate}
        elif not predicate:
            raise InvalidInput(f"There is no operator in {parameter}. Use one, such as eq.")
        for name, operand in predicate.items():
            self._predicate_count += 1
            if self._predicate_count > _MAX_CONDITIONS:
                raise InvalidInput(
                    f"The filters are over the limit of {_MAX_CONDITIONS} conditions."
                )
            operator = str(name).lstrip("$")
            if operator not in _OPERATORS:
                raise InvalidInput(
                    f"An operator of {parameter} must be one of {', '.join(_OPERATORS)}, not "
                    f'{format_value(name)}. For a nested entry, use a path such as "a.b".'
                )
            _validate_operand(operator, operand, parameter)
            yield _create_entry_condition(column, key, operator, operand)


def _is_logical_expression(key: str, predicate: Any) -> bool:
    """Tell a logical operator from an entry of the same name, as in {"OR": "Oregon"}."""
    is_operator = key.lstrip("$").lower() in LOGICAL_OPERATORS
    if isinstance(predicate, list | tuple):
        has_mapping = any(isinstance(item, Mapping) for item in predicate)
        return has_mapping or (is_operator and not predicate)
    return (
        is_operator
        and isinstance(predicate, Mapping)
        and not (predicate and all(str(name).lstrip("$") in _OPERATORS for name in predicate))
    )


def _create_entry_condition(column: str, key: str, operator: str, operand: Any) -> Condition:
    is_negated = operator in _NEGATIONS or (operator == "exists" and not operand)
    operator = _NEGATIONS.get(operator, operator)
    condition = Condition(column, operator, json.dumps(operand), (key,))
    path = tuple(key.split("."))
    if 1 < len(path) <= validation.MAX_JSON_DEPTH:  # a dot can also be part of a top-level key
        condition = Condition(column, "or", (condition, condition._replace(path=path)))
    return Condition(column, "not", (condition,)) if is_negated else condition


def _validate_operand(operator: str, operand: Any, parameter: str) -> None:
    validation.validate_json(operand, parameter)
    if operator == "exists":
        validation.validate_bool(operand, f"`exists` in {parameter}")
    elif operator in ("in", "nin") and not isinstance(operand, list | tuple):
        raise InvalidInput(
            f"`{operator}` requires a list in {parameter}, not {format_value(operand)}."
        )
    elif operator in ("gt", "gte", "lt", "lte") and not isinstance(operand, str):
        validation.validate_finite(operand, f"`{operator}` in {parameter}")
