"""JSON that preserves the types of a store's arguments and results.

A value that JSON has no type for becomes `{"$": TYPE, "value": ...}`. Decoding constructs only the
value types of `_VALUE_MODULES`, and skips fields that it does not know, so that a client and a
server of different versions can interoperate.
"""

import base64
import dataclasses
import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from datetime import date, datetime, timedelta
from functools import cache
from importlib import import_module
from typing import Any

from salience.errors import InvalidInput
from salience.models.memory import Memory
from salience.utils.validation import format_value

_TAG = "$"
_SCALAR_TYPES = (str, type(None), int, float)
_EXACT_SCALAR_TYPES = frozenset((*_SCALAR_TYPES, bool))
_VALUE_MODULES = (
    "salience.models.memory",
    "salience.models.scoring",
    "salience.models.filters",
    "salience.remote.protocol",
    "salience.storage.namespace",
    "salience.storage.query_builder",
    "salience.models.context",
    "salience.models.token",
    "salience.models.document",
    "salience.core.status",
    "salience.core.statistics",
    "salience.transfer.report",
)
_MEMORY_FIELDS = {field.name: field for field in dataclasses.fields(Memory)}
_MEMORY_TIME_FIELDS = [
    name for name, field in _MEMORY_FIELDS.items() if field.type in (datetime, datetime | None)
]
_MEMORY_TUPLE_FIELDS = [
    name for name, field in _MEMORY_FIELDS.items() if field.type == tuple[str, ...]
]
_MEMORY_DEFAULTS = {
    name: field.default
    for name, field in _MEMORY_FIELDS.items()
    if field.default is not dataclasses.MISSING
}
_JSON_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "bytes": base64.b64decode,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "dict": dict,
    "set": set,
    "timedelta": lambda parts: timedelta(*parts),
    "tuple": tuple,
}


def encode_json(value: Any) -> bytes:
    """Return `value` as JSON. Raise InvalidInput if it contains a type that cannot be sent."""
    try:
        return _JSON_ENCODER.encode(_encode_value(value)).encode()
    except RecursionError:
        raise InvalidInput("An argument is nested too deeply, or contains itself.") from None


def decode_object(data: dict[str, Any]) -> Any:
    """Return the value for the JSON object `data`. This is an `object_hook` for `json.loads`."""
    if _TAG not in data:
        return data
    try:
        decoder = _DECODERS.get(data[_TAG])
        return decoder(data["value"]) if decoder else _decode_fields(data[_TAG], data["value"])
    except (AttributeError, KeyError, OverflowError, TypeError) as error:
        raise InvalidInput(f"Cannot decode a value of type {format_value(data[_TAG])}") from error


def _encode_value(value: Any) -> Any:
    if isinstance(value, _SCALAR_TYPES):
        return value
    value_type = type(value)
    if value_type is list:
        return list(map(_encode_value, value))
    if value_type is Memory:
        return {_TAG: "Memory", "value": _encode_memory(value)}
    if value_type.__module__ in _VALUE_MODULES:
        names = _get_field_names(value.__class__)
        fields = dict(zip(names, map(value.__getattribute__, names), strict=True))
        return {_TAG: value_type.__name__, "value": _encode_values(fields)}
    if isinstance(value, (dict, Mapping)):
        if _TAG not in value and set(map(type, value)) <= {str}:
            return _encode_values(value)
        return {_TAG: "dict", "value": _encode_value(list(map(list, value.items())))}
    if tagged := _convert_to_tagged(value):
        return {_TAG: tagged[0], "value": _encode_value(tagged[1])}
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):  # a NumPy array or scalar
        return _encode_value(value.tolist())
    if isinstance(value, Iterable):
        return [_encode_value(item) for item in value]
    raise InvalidInput(f"{format_value(value)} cannot be sent to a remote store. Pass plain data.")


def _encode_values(mapping: Mapping[str, Any]) -> dict[str, Any]:
    if _EXACT_SCALAR_TYPES.issuperset(map(type, mapping.values())):
        return dict(mapping)
    return {
        name: value if type(value) in _EXACT_SCALAR_TYPES else _encode_value(value)
        for name, value in mapping.items()
    }


def _encode_memory(memory: Memory) -> dict[str, Any]:
    """Return the fields of `memory`. Their types are known, and tags would triple the cost."""
    fields = memory.__getstate__()
    for name in _MEMORY_TIME_FIELDS:
        if fields.get(name):
            fields[name] = fields[name].isoformat()
    for name in "tags", "metadata", "nearest":
        fields[name] = fields[name] and _encode_value(fields[name])
    return fields


def _convert_to_tagged(value: Any) -> tuple[str, Any] | None:
    """Return the type name and the contents of `value`, or None if it needs no tag."""
    match value:
        case tuple():
            return "tuple", list(value)
        case datetime():
            return "datetime", value.isoformat()
        case date():
            return "date", value.isoformat()
        case timedelta():
            return "timedelta", [value.days, value.seconds, value.microseconds]
        case bytes():
            return "bytes", base64.b64encode(value).decode()
        case Set():
            return "set", list(value)
    return None


def _decode_fields(type_name: str, fields: dict[str, Any]) -> Any:
    if type_name == "Memory":
        return _decode_memory(fields)
    value_type = _get_value_type(type_name)
    return value_type(**_drop_unknown_fields(fields, _get_field_names(value_type)))


def _drop_unknown_fields(fields: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    for name in fields.keys() - names:
        del fields[name]
    return fields


def _decode_memory(encoded: dict[str, Any]) -> Memory:
    fields = _drop_unknown_fields(_MEMORY_DEFAULTS | encoded, _MEMORY_FIELDS)
    if len(fields) < len(_MEMORY_FIELDS):
        raise TypeError("A required field is missing.")
    for name in _MEMORY_TIME_FIELDS:
        if fields[name] is not None:
            fields[name] = datetime.fromisoformat(fields[name])
    for name in _MEMORY_TUPLE_FIELDS:
        fields[name] = tuple(fields[name])
    memory = Memory.from_fields(fields)
    nearest = encoded.get("nearest")
    return memory.with_nearest(lambda: tuple(nearest)) if nearest else memory


@cache
def _get_value_type(name: str) -> Any:
    for module_name in _VALUE_MODULES:
        candidate = vars(import_module(module_name)).get(name)
        if isinstance(candidate, type) and candidate.__module__ == module_name:
            return candidate
    raise KeyError(name)


@cache
def _get_field_names(value_type: Any) -> tuple[str, ...]:
    if dataclasses.is_dataclass(value_type):
        return tuple(field.name for field in dataclasses.fields(value_type))
    return tuple(value_type._fields)
