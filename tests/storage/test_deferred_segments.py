"""A new process reads only parts of a large index, and finds the same as one that loads it all."""

import shutil

import numpy as np
import pytest

import salience
from salience import StoreCorrupt
from salience.search.indexing import hash_term
from salience.storage.sqlite import term_buckets
from salience.storage.sqlite.vectors import QuantizedVectors
from tests.helpers.fakes import NOW, get_contents
from tests.helpers.storage import execute_sql, read_directory_bytes

SIZE = 6500
DIMENSIONS = 256


def generate_vectors():
    """Return clustered vectors that share one large component, like those of the default model."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((SIZE + 20, DIMENSIONS), np.float32)
    vectors += vectors[rng.integers(300, size=len(vectors))] * 1.5
    vectors[:, 0] += 45
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


VECTORS = generate_vectors()


def open_store(path):
    return salience.open(path, embedder=None, clock=lambda: NOW)


def get_index(store):
    return store._scope.backend._index_caches["default"]._index


def load_whole_index(store):
    store.recall(vector=VECTORS[0], k=1000, track=False)


@pytest.fixture(scope="module", autouse=True)
def use_short_spans():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(term_buckets, "SPAN_SLOTS", 2048)
        yield


@pytest.fixture(scope="module")
def original_path(tmp_path_factory, use_short_spans):
    """Batches of several sizes give merged segments, small ones, and ones that cross spans."""
    path = tmp_path_factory.mktemp("deferred") / "memory.db"
    with open_store(path) as store:
        for indices in np.split(np.arange(SIZE), [10, 40, 1100, 1200, 1300, 2500, 2505]):
            store.remember_many(
                {"content": f"fox den{n % 50} mark{n}x", "vector": VECTORS[n]} for n in indices
            )
    return path


@pytest.fixture
def large_path(original_path, path):
    path.parent.mkdir()
    return shutil.copy(original_path, path)


def test_new_process_finds_top_ten_from_few_vectors(large_path):
    match_count = 0
    for query in VECTORS[SIZE:]:
        top_indices = np.argsort(-(VECTORS[:SIZE] @ query))[:10]
        with open_store(large_path) as store:
            contents = get_contents(store.recall(vector=query, track=False))
            assert 0 < len(get_index(store).deferred._records) < SIZE // 8
        match_count += sum(f"fox den{n % 50} mark{n}x" in contents for n in top_indices)
    assert match_count >= 0.99 * 200


def test_long_running_process_loads_index_and_scores_few_vectors(large_path, monkeypatch):
    row_counts = []
    estimate_cosines = QuantizedVectors.estimate_cosines

    def record_row_count(self, slots, query):
        row_counts.append(len(slots))
        return estimate_cosines(self, slots, query)

    monkeypatch.setattr(QuantizedVectors, "estimate_cosines", record_row_count)
    with open_store(large_path) as store:
        first, second = (
            [get_contents(store.recall(vector=query, track=False)) for query in VECTORS[SIZE:]]
            for _ in range(2)
        )
        assert get_index(store).deferred is None
    assert first == second
    assert max(row_counts) < SIZE // 8


def test_deferred_postings_equal_loaded_postings(large_path):
    def search(store):
        queries = "fox", "den7 mark7x", "mark2047x mark2048x mark6143x mark6144x", "absent"
        hits = [hit for query in queries for hit in store.recall(query, k=200, track=False)]
        return [(hit.memory.id, hit.score) for hit in hits]

    with open_store(large_path) as store:
        deferred_results = search(store)
        assert get_index(store).deferred
        load_whole_index(store)
        loaded_results = search(store)
        assert get_index(store).deferred is None
    assert deferred_results == loaded_results


def test_changes_to_deferred_segments_reach_every_process(large_path):
    posting = (hash_term("mark100x") << term_buckets.TERM_SHIFT | 100 << 4 | 1).to_bytes(
        8, "little"
    )
    with open_store(large_path) as reader:
        [forgotten, updated] = (reader.recall(f"mark{n}x")[0].memory for n in (100, 3000))
        assert read_directory_bytes(large_path).count(posting) >= 2
        with open_store(large_path) as writer:
            writer.forget(forgotten.id)
            writer.update(updated.id, tags={"animal": "quagga"})
        assert posting not in read_directory_bytes(large_path)
        with open_store(large_path) as new_reader:
            for store in reader, new_reader:
                assert forgotten.content not in get_contents(store.recall("mark100x"))
                assert forgotten.content not in get_contents(store.recall(vector=VECTORS[100]))
                assert get_contents(store.recall("quagga")) == [updated.content]
                assert len(store.recall("den0", k=200)) == SIZE // 50 - 1
        assert reader.verify().ok


def test_keyword_scores_survive_reload_of_old_segment(large_path):
    with open_store(large_path) as store:
        [hit, *_] = store.recall("mark1500x", track=False)
        load_whole_index(store)
        store.recall("fox", track=False)
        store.forget(hit.memory.id)
        scores = {hit.score for hit in store.recall("den7", k=200, track=False)}
    assert len(scores) == 1


@pytest.mark.parametrize(
    "corrupting_sql",
    [
        "UPDATE blocks SET slots = zeroblob(length(slots))",
        "UPDATE blocks SET vectors = zeroblob(length(vectors)) WHERE size = 1024",
        "UPDATE blocks SET vectors = x'00' WHERE size = 1024",
        "UPDATE block_summaries SET sketch = zeroblob(length(sketch))",
        "UPDATE term_buckets SET postings = x''",
        "DELETE FROM term_buckets WHERE seq % 1024 < 256",
    ],
)
def test_damage_to_deferred_data_is_detected(large_path, corrupting_sql):
    execute_sql(large_path, corrupting_sql)
    with open_store(large_path) as store, pytest.raises(StoreCorrupt, match="repair"):
        store.recall("fox", vector=VECTORS[100])


def test_verify_repairs_damaged_bucket(large_path):
    execute_sql(large_path, "UPDATE term_buckets SET checksum = 0 WHERE seq % 1024 = 0")
    with open_store(large_path) as store:
        assert not store.verify().ok
        assert store.verify(repair=True).ok
