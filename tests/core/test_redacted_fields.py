"""Every field of a write is redacted, or rejected if it is an identifier."""

import io

import pytest

from salience import InvalidInput

SECRET = "Tr0ub4dor3x"


@pytest.mark.parametrize("field", ["key", "session", "author"])
def test_identifier_with_labelled_secret_is_rejected(store, field):
    with pytest.raises(InvalidInput, match=f"{field} looks like a secret") as error:
        store.remember("x", **{field: f"password={SECRET}"})
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    "key", ["password:policy2", "token:550e8400-e29b-41d4-a716-446655440000", "db.password"]
)
def test_identifier_that_only_mentions_a_label_is_stored(store, key):
    assert store.remember("x", key=key).key == key


def test_import_keeps_identifiers_with_secrets_distinct(store):
    for name in "ab":
        store.remember(name, key=f"old-key-{name}")
    store.export_to(output := io.StringIO())
    target = store.scope(namespace="target")
    report = target.import_from(output.getvalue().replace("old-key", f"pw={SECRET}").encode())
    keys = {memory.key for memory in target.query()}
    assert len(keys) == len(report.secrets) == 2
    assert SECRET not in str(keys)


def test_checkpoint_redacts_each_step(store):
    memory = store.checkpoint("Deploy", "", ["password: sunshine", "restart"])
    assert memory.content == "Goal: Deploy\nNext: password: [REDACTED:password]; restart"
    assert memory.redactions == ("password",)
