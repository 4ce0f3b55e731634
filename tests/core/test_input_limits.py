"""Redaction and limits from end to end: what reaches the model and the disk."""

import json

import pytest

import salience
from salience import InvalidInput
from salience.utils import validation
from tests.helpers.fakes import embed_bag_of_words
from tests.helpers.storage import read_directory_bytes

TOKEN = "ghp_" + "a1B2c3" * 6
TEXT = f"Deploy with {TOKEN}"
FIELDS = {"module": TEXT, "files": [TEXT], "tags": {"a": TEXT}, "metadata": {TOKEN: [{"b": TEXT}]}}

WRITE_OPERATIONS = {
    "remember": lambda store: store.remember(TEXT, **FIELDS),
    "remember_many": lambda store: store.remember_many([{"content": TEXT, **FIELDS}]),
    "update": lambda store: store.update(store.remember("x").id, content=TEXT, **FIELDS),
    "reverse": lambda store: store.reverse(store.remember("x").id, reason=TEXT),
    "checkpoint": lambda store: store.checkpoint(TEXT, TEXT, [TEXT]),
    "import": lambda store: store.import_from(json.dumps([{"content": TEXT, **FIELDS}]).encode()),
}


@pytest.mark.parametrize("operation", WRITE_OPERATIONS)
def test_secret_reaches_neither_embedder_nor_disk(path, operation):
    embedded_texts = []

    def embed_texts(texts):
        embedded_texts.extend(texts)
        return embed_bag_of_words(texts)

    with salience.open(path, embedder=embed_texts) as store:
        WRITE_OPERATIONS[operation](store)
        store.recall(TEXT)
        store.context(TEXT)
        store.flush_usage()
        data = read_directory_bytes(path)
    assert b"[REDACTED:github-token]" in data
    assert TOKEN.lower().encode() not in data.lower()
    assert embedded_texts
    assert TOKEN not in " ".join(embedded_texts)


def test_remember_command_reports_redactions(path, cli):
    process = cli("remember", f"{TEXT} or salience_{'0f' * 32}", "--tag", f"a:{TOKEN}")
    assert "github-token, salience-token" in process.stderr
    assert TOKEN.encode() not in read_directory_bytes(path)


@pytest.mark.parametrize("name", ["key", "session", "author", "type"])
def test_secret_in_identifier_is_rejected_without_echo(store, name):
    with pytest.raises(InvalidInput) as caught:
        store.remember("x", **{name: TOKEN})
    assert TOKEN not in str(caught.value)
    assert len(store) == 0


def make_nested_dict(depth):
    return {"a": make_nested_dict(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.remember("é" * (validation.MAX_CONTENT_BYTES // 2 + 1)),
        lambda store: store.remember("x", metadata={"a": "b" * validation.MAX_JSON_BYTES}),
        lambda store: store.remember("x", metadata=make_nested_dict(validation.MAX_JSON_DEPTH + 1)),
        lambda store: store.remember("x", key="k" * (validation.MAX_NAME_CHARS + 1)),
        lambda store: store.remember("x", vector=[1] * (validation.MAX_DIMENSIONS + 1)),
        lambda store: store.recall("q" * (validation.MAX_QUERY_CHARS + 1)),
        lambda store: store.recall("q", k=validation.MAX_K + 1),
    ],
)
def test_input_over_limit_raises_error_with_limit(store, call):
    with pytest.raises(InvalidInput, match=r"(limit of|to) \d"):
        call(store)
    assert len(store) == 0
