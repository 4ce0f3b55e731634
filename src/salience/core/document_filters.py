"""Filters on the values of documents, in LangGraph's syntax."""

import operator
from typing import Any

from salience.errors import InvalidInput
from salience.utils.validation import format_value, validate_choice

_ORDER_OPERATORS = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_OPERATOR_NAMES = ("$eq", "$ne", *_ORDER_OPERATORS)
_LOGICAL_OPERATOR_NAMES = ("$and", "$or", "$not", "$nor")


def validate_filter(value_filter: dict[str, Any]) -> None:
    """Raise InvalidInput if a key of `value_filter` is in another syntax, and so cannot match."""
    for name in value_filter:
        if "$." in str(name) or name in (*_OPERATOR_NAMES, *_LOGICAL_OPERATOR_NAMES):
            raise InvalidInput(
                f"Invalid filter key {format_value(name)}. Use a field's name or a dotted path, "
                "such as user.name, rather than a JSONPath or an operator."
            )


def matches_filter(value: dict[str, Any], value_filter: dict[str, Any]) -> bool:
    """Return whether `value` meets every condition of `value_filter`. A missing field is None."""
    return all(
        _matches_condition(_get_field(value, name), condition)
        for name, condition in value_filter.items()
    )


def _get_field(value: dict[str, Any], name: str) -> Any:
    """Return the field `name` or, if there is none, the nested field at that dotted path."""
    if name in value:
        return value[name]
    parent_name, dot, rest = str(name).partition(".")
    parent = value.get(parent_name)
    return _get_field(parent, rest) if dot and isinstance(parent, dict) else None


def _matches_condition(value: Any, condition: Any) -> bool:
    if isinstance(condition, dict):
        if any(name.startswith("$") for name in condition):
            return all(_apply_operator(value, name, operand) for name, operand in condition.items())
        return isinstance(value, dict) and matches_filter(value, condition)
    if isinstance(condition, list | tuple):
        return (
            isinstance(value, list)
            and len(value) == len(condition)
            and all(map(_matches_condition, value, condition, strict=True))
        )
    return bool(value == condition)


def _apply_operator(value: Any, operator_name: str, operand: Any) -> bool:
    validate_choice(operator_name, "A filter operator", _OPERATOR_NAMES)
    compare = _ORDER_OPERATORS.get(operator_name)
    if compare is None:
        return bool(value == operand) == (operator_name == "$eq")
    try:
        return bool(compare(float(value), float(operand)))
    except TypeError, ValueError, OverflowError:
        # Non-numeric strings, such as dates, are compared lexicographically.
        are_strings = isinstance(value, str) and isinstance(operand, str)
        return are_strings and bool(compare(value, operand))
