"""Byte searches for forgotten data in files whose b-trees have been rebalanced many times."""

import random
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import apsw
import pytest

import salience
from salience.storage.sqlite import scrubbing_vfs
from salience.storage.sqlite.connection import connect
from salience.storage.sqlite.scrubbing_vfs import scrub_page

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "stores" / "v1"
MEMORY_COUNT = 900


@pytest.fixture
def statements():
    """The SQL that all new connections execute."""
    executed = []

    def trace_connection(connection):
        connection.trace_v2(apsw.SQLITE_TRACE_STMT, lambda event: executed.append(event["sql"]))

    apsw.connection_hooks.append(trace_connection)
    yield executed
    apsw.connection_hooks.remove(trace_connection)


def count_rewrites(statements):
    return sum(sql.strip() == "VACUUM" for sql in statements)


def churn_store(store, rng):
    """Add memories whose every field has a marker, resize their rows, and return them shuffled."""
    memories = store.remember_many(
        {
            "content": f"mark{n}x " + "w " * rng.choice([5, 50, 300, 3000]),
            "key": f"mark{n}x" + "k" * rng.randrange(150),
            "module": f"mark{n}x",
            "tags": {"tag": f"mark{n}x"},
        }
        for n in rng.sample(range(MEMORY_COUNT), MEMORY_COUNT)
    )
    for memory in rng.sample(memories, 150):
        store.update(memory.id, metadata={memory.module: "b" * rng.randrange(900)})
    for memory in rng.sample(memories, 60):
        store.reverse(memory.id, reason=memory.module + "r" * rng.randrange(400))
    return rng.sample(memories, MEMORY_COUNT)


def count_unscrubbed_pages(image):
    """Count the b-tree pages of `image` that have a nonzero byte in their unallocated region."""
    pages = (image[start : start + 4096] for start in range(0, len(image), 4096))
    # A pointer map page starts with a byte below 6, and so can look like an interior page.
    return sum(page[0] > 5 and scrub_page(page) != page for page in pages)


def find_stored_markers(path, passphrase):
    """Return the markers in any byte of any page, used or free. The WAL must have no others."""
    with closing(connect(path, passphrase)) as connection:
        assert Path(f"{path}-wal").stat().st_size < 3 * 4096  # the deletion of the wipe's record
        assert connection.pragma("page_count") * 4096 == path.stat().st_size
        data = connection.serialize("main")
        if passphrase is None:  # in another process, as closing a file releases this one's locks
            data += subprocess.check_output(["cat", path, f"{path}-wal"])
        assert connection.truncate_wal(timeout=30)  # a page is scrubbed when it leaves the WAL
        assert count_unscrubbed_pages(connection.serialize("main")) == 0
    return set(re.findall(r"mark\d+x", data.decode("latin-1")))


def find_residue(store, path, passphrase, memories):
    """Forget most of `memories` in steps, and return the markers that outlived their step."""
    residue = set()
    for end in range(100, MEMORY_COUNT, 100):
        store.forget(*(memory.id for memory in memories[end - 100 : end]))
        stored = find_stored_markers(path, passphrase)
        expected = {memory.module for memory in memories[end:]}
        assert stored >= expected
        residue |= stored - expected
    return residue


@pytest.mark.parametrize(("seed", "passphrase"), [(1, None), (2, "secret")])
def test_forget_leaves_no_byte_and_does_not_rewrite_file(path, statements, seed, passphrase):
    with salience.open(path, passphrase=passphrase, embedder=None) as store:
        memories = churn_store(store, random.Random(seed))
    with salience.open(path, passphrase=passphrase, embedder=None) as store:
        assert not find_residue(store, path, passphrase, memories)
        assert store.verify().ok
    assert count_rewrites(statements) == 0


def test_churn_leaves_stale_bytes_without_scrubbing(path, monkeypatch):
    monkeypatch.setattr(scrubbing_vfs, "scrub_page", lambda page: page)
    with salience.open(path, embedder=None) as store:
        churn_store(store, random.Random(1))
    assert count_unscrubbed_pages(path.read_bytes()) > 0


@pytest.mark.parametrize(("name", "passphrase"), [("plain.db", None), ("encrypted.db", "fixture")])
def test_format_1_file_is_rewritten_once(path, statements, name, passphrase):
    path.parent.mkdir(exist_ok=True)
    shutil.copy(FORMAT_1_DIRECTORY / name, path)
    with salience.open(path, passphrase=passphrase, embedder=None) as store:
        assert not find_residue(store, path, passphrase, churn_store(store, random.Random(3)))
        assert store.verify().ok
    assert count_rewrites(statements) == 1


def test_file_checkpointed_by_another_program_is_rewritten_once(path, statements):
    with salience.open(path, embedder=None) as store:
        memories = churn_store(store, random.Random(1))
        store.remember("This is only in the WAL.")
        with closing(apsw.Connection(str(path))) as other_program:
            other_program.pragma("wal_checkpoint")
        assert not find_residue(store, path, None, memories)
    assert count_rewrites(statements) == 1


def test_exit_without_close_checkpoints_with_scrubbing(path):
    script = "import salience, sys; s = salience.open(sys.argv[1], embedder=None); s.remember('a')"
    subprocess.run([sys.executable, "-c", script, path], check=True)
    assert not Path(f"{path}-wal").exists()
    assert scrubbing_vfs.is_scrubbed(path)


@pytest.mark.parametrize("passphrase", [None, "secret"])
def test_pointer_map_pages_survive_scrubbing(path, passphrase):
    with salience.open(path, passphrase=passphrase, embedder=None) as store:
        with store._scope.backend.write("default") as table:
            table.put_records("filler", {f"{n:05}": "x" * 900 for n in range(12_000)})
        store.forget(store.remember("zebra").id)
        assert store._scope.backend.check_integrity() == []
