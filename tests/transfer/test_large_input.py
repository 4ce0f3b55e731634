"""Input is read and written in parts, with the same result as if it were processed at once."""

import io
import json
import os
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from salience import InvalidInput, StoreBusy
from salience.core.writer import Writer
from salience.storage import backend as backend_module
from salience.transfer import spool
from salience.transfer.formats import parsing
from salience.transfer.formats.reader import read_sources

HUGE_INTEGER = "9" * 5000


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(spool, "BATCH_SIZE", 2)
    monkeypatch.setattr(spool, "_MAX_BUFFERED_BYTES", 1)


def export_bytes(store):
    output = io.StringIO()
    store.export_to(output)
    return output.getvalue().encode()


@pytest.mark.parametrize("block_size", range(1, 12))
def test_json_is_read_across_block_boundaries(monkeypatch, block_size):
    rows = [{"content": f"é😀 {n}" * n, "pinned": False, "size": -1.5e10} for n in range(1, 9)]
    data = (json.dumps(rows, indent=1) + "\n" + "\n".join(map(json.dumps, rows))).encode()
    expected = list(read_sources(data)[0].records)
    monkeypatch.setattr(parsing, "_BLOCK_SIZE", block_size)
    assert list(read_sources(data)[0].records) == expected
    assert len(expected) == 16


def test_encoding_is_detected_beyond_first_block(monkeypatch):
    monkeypatch.setattr(parsing, "_BLOCK_SIZE", 100)
    data = ("content\n" + "plain\n" * 50 + "Zoë’s café\n").encode("cp1252")
    assert list(read_sources(data)[0].records)[-1].fields == {"content": "Zoë’s café"}


def test_repeated_turns_survive_batch_boundaries(store, small_batches):
    data = b"content,session,date\n" + b"yes,s,2026-01-01\n" * 5
    assert [store.import_from(data).added for _ in range(2)] == [5, 0]


def test_invalid_record_in_last_batch_stores_nothing(store, small_batches):
    with pytest.raises(InvalidInput, match="line 6"):
        store.import_from(b'"a"\n"b"\n"c"\n"d"\n"e"\n3\n', format="jsonl")
    assert store.namespaces() == []


def test_merge_pairs_versions_across_batches(store, open_store, clock, small_batches):
    memories = store.remember_many([{"content": f"Note {n}", "key": f"k{n}"} for n in range(6)])
    copy = open_store(namespace="copy")
    copy.import_from(export_bytes(store))
    for content in "Second", "Third":
        clock.advance(hours=1)
        store.update(memories[0].id, content=content)
    copy.import_from(export_bytes(store))
    assert [m.content for m in copy.history(memories[0].id)] == ["Note 0", "Second", "Third"]
    assert copy.count(all=True) == store.count(all=True)


def test_writer_outwaits_its_timeout_during_bulk_write(store, monkeypatch):
    timeout = 0.01
    backend = store._scope.backend
    has_bulk_write = backend.has_bulk_write
    store.remember("a")
    monkeypatch.setattr(backend_module, "WRITE_TIMEOUT_SECS", timeout)
    with ExitStack() as bulk_write:
        backend.signal_bulk_write(bulk_write.enter_context(backend.write(store.namespace)))
        with pytest.raises(StoreBusy), backend.write(store.namespace, timeout / 2):
            pass

        def check_then_commit(namespace):
            with bulk_write:
                return has_bulk_write(namespace)

        monkeypatch.setattr(backend, "has_bulk_write", check_then_commit)
        with backend.write(store.namespace, timeout) as table:
            assert table.state.size == 1


def test_import_signals_bulk_write(store, monkeypatch):
    backend = store._scope.backend
    store.remember("a")
    if os.path.isfile(wal_path := f"{backend.location}-wal"):  # noqa: PTH113 - it may be a URL
        os.utime(wal_path, (0, 0))
    signals = [backend.has_bulk_write(store.namespace)]

    def record_signal(writer, events):
        signals.append(backend.has_bulk_write(store.namespace))

    monkeypatch.setattr(Writer, "record_events", record_signal)
    store.import_from(b'{"content": "b"}')
    assert signals[:2] == [False, True]


def test_exhausted_memory_is_reported_as_invalid_input(store, monkeypatch):
    def raise_memory_error(scanner):
        raise MemoryError

    monkeypatch.setattr(parsing.JsonScanner, "read_value", raise_memory_error)
    with pytest.raises(InvalidInput, match="does not fit in memory"):
        store.import_from(b'{"content": "a"}')


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"content": "a", "n": #}'),
        ("a.json", '[{"content": #}]'),
        *(("a.csv", f"content,{column}\na,#") for column in ("date", "importance", "ttl")),
        *(("a.csv", f'content,{column}\na,"[#]"') for column in ("tags", "vector", "metadata")),
    ],
)
def test_huge_integer_in_typed_field_is_invalid_input(store, name, text):
    Path(name).write_text(text.replace("#", HUGE_INTEGER))
    with pytest.raises(InvalidInput, match="line") as error:
        store.import_from(name)
    assert len(str(error.value)) < 300


@pytest.mark.parametrize(
    "text", ["content,n\n@,@", "---\ndate: @\n---\n@. a", "# @. A\n## Status\n@\n## Decision\nB"]
)
def test_huge_integer_in_text_is_imported(store, text):
    assert store.import_from(text.replace("@", HUGE_INTEGER).encode()).added == 1


def test_date_is_local_day_and_id_is_independent_of_time_zone(open_store):
    data = b"content,date,expiration_date\nTea,2026-03-04,2026-03-05\n"
    tokyo = ZoneInfo("Asia/Tokyo")
    store = open_store(clock=lambda: datetime(2026, 3, 5, 23, 59, tzinfo=tokyo))
    store.import_from(data)
    [memory] = store.query()
    assert memory.created_at == datetime(2026, 3, 4, tzinfo=tokyo)
    assert memory.expires_at == datetime(2026, 3, 5, 14, 59, 59, 999_999, tzinfo=UTC)
    assert memory.id == "fn8jcf6jsbktk1x9"  # as 0.1.0 derives it


def test_title_column_is_shown_and_does_not_change_id(store):
    store.import_from(b"title,content\nBilling,Port 7001\n")
    [memory] = store.query()
    assert (memory.content, memory.id) == ("Billing: Port 7001", "nkbmbqm8xce0255e")
