"""After a bit flip in an unencrypted store, every call succeeds or raises SalienceError."""

import io
import random
from contextlib import suppress

import salience
from salience import SalienceError, StoreCorrupt
from tests.helpers.fakes import embed_bag_of_words


def create_sample_store(path):
    with salience.open(path, embedder=embed_bag_of_words) as store:
        fields = {"tags": {"a": "b"}, "metadata": {"n": 1}, "module": "m", "files": ["a.py"]}
        *_, last_memory = store.remember_many(
            {"content": f"red fox {index}", **fields} for index in range(9)
        )
        store.update(last_memory.id, content="blue fox", importance=0.9)
        store.save_weights(store.weights)
        store.context("fox")
    return path.read_bytes()


def test_bit_flip_raises_only_salience_errors(path):
    data = create_sample_store(path)
    rng = random.Random(0)
    error_count = 0
    # A row's record header, which holds the column types, directly precedes its `type` value.
    row_offsets = [offset for offset in range(len(data)) if data.startswith(b"notesystem", offset)]
    header_offsets = [offset - index for offset in row_offsets for index in range(40)]
    weights_start = data.index(b'"beta"')
    weights_offsets = range(weights_start, weights_start + 8)
    for offset in rng.sample(header_offsets, 100) + list(weights_offsets):
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])
        with suppress(StoreCorrupt), salience.open(path, embedder=embed_bag_of_words) as store:
            for call in (
                lambda: store.recall("fox"),
                lambda: store.context("fox"),
                lambda: store.export_to(io.StringIO(), vectors=True),
                lambda: store.analytics.get_overview(),
                store.verify,
            ):
                try:
                    call()
                except SalienceError:
                    error_count += 1
    assert error_count > 50
