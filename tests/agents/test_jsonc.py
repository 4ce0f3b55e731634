"""Editing JSON with comments, tested on generated layouts."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience.agents.clients import jsonc

deterministic = settings(derandomize=True, deadline=None, max_examples=150)
# The whitespace and comments that can appear between tokens.
trivia = st.sampled_from(["", " ", "\n", "\n\t", '/* ,"} */', ' // ,"]\n  '])
strings = st.text('a/*,]}"\\é', max_size=4)
values = st.recursive(
    st.none() | st.integers() | strings,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(strings, inner, max_size=2),
    max_leaves=4,
)
objects = st.dictionaries(strings, values, min_size=1, max_size=3)


def serialize_jsonc(value, draw):
    if isinstance(value, dict):
        brackets = "{}"
        members = [
            f"{json.dumps(key)}{draw(trivia)}:{serialize_jsonc(item, draw)}"
            for key, item in value.items()
        ]
    elif isinstance(value, list):
        brackets = "[]"
        members = [serialize_jsonc(item, draw) for item in value]
    else:
        return json.dumps(value)
    body = ",".join(draw(trivia) + member + draw(trivia) for member in members)
    if members and draw(st.booleans()):
        body += "," + draw(trivia)
    return brackets[0] + body + brackets[1]


@deterministic
@given(objects, st.data())
def test_delete_value_undoes_set_value(original, data):
    text = serialize_jsonc(original, data.draw)
    edited = jsonc.set_value(text, ("new", "list", 0), {"x": 1})
    assert jsonc.parse_object(edited) == {**original, "new": {"list": [{"x": 1}]}}
    assert jsonc.delete_value(edited, ("new", "list", 0)) == text


@deterministic
@given(objects, st.data())
def test_delete_value_removes_any_member(original, data):
    text = serialize_jsonc(original, data.draw)
    key = data.draw(st.sampled_from(list(original)))
    expected = {name: value for name, value in original.items() if name != key}
    assert jsonc.parse_object(jsonc.delete_value(text, (key,))) == expected


@pytest.mark.parametrize("indent", [2, 4, "\t"])
def test_set_value_matches_existing_indentation(indent):
    edited = jsonc.set_value(json.dumps({"a": {"b": 1}}, indent=indent), ("a", "c"), {"d": [2]})
    assert edited == json.dumps({"a": {"b": 1, "c": {"d": [2]}}}, indent=indent)


def test_set_value_rejects_duplicate_key():
    with pytest.raises(ValueError, match='"a" appears twice'):
        jsonc.set_value('{"a": {}, "a": {}}', ("a", "b"), 1)
