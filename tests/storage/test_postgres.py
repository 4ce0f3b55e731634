"""PostgreSQL-specific behavior. The tests that use the `store` fixture cover the rest."""

import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import salience
from salience.errors import InvalidInput, PassphraseError, StoreBusy, StoreError
from salience.search.indexing import hash_name
from salience.storage.index import Boost
from salience.utils import validation
from tests.helpers.fakes import NOW, get_contents, time_ago
from tests.helpers.git_repository import Repo
from tests.helpers.postgres import PASSWORD

MEMORY_COUNT = 12_000


@pytest.fixture
def location(postgres_url):
    return postgres_url


@contextmanager
def open_search(store):
    with store._scope.backend.open_search(store.namespace) as (_, create_search):
        yield create_search(store._scope.get_view().filter, Boost(salience.ScoreWeights(), NOW))


def capture_open_error(url, error_type=StoreError, **options):
    """Open `url`, and return the formatted traceback of the `error_type` that it raises."""
    with pytest.raises(error_type) as error_info:
        salience.open(url, embedder=None, **options)
    return "".join(traceback.format_exception(error_info.value))


def test_repr_and_errors_omit_password(postgres, location, store):
    query_password_url = location.replace(f":{PASSWORD}@", "@") + f"?password={PASSWORD}"
    with salience.open(query_password_url, embedder=None) as other_store:
        assert PASSWORD not in repr(other_store) + repr(store)
    for url in location, query_password_url:
        auth_error = capture_open_error(url.replace(PASSWORD, PASSWORD + "0"))
        assert "authentication failed" in auth_error and PASSWORD not in auth_error
    missing_error = capture_open_error(postgres.get_url("nowhere"))
    assert "does not exist" in missing_error and PASSWORD not in missing_error


def test_location_reopens_with_password_from_environment(location, monkeypatch):
    with salience.open(f"{location}?sslmode=disable&sslpassword=other", embedder=None) as store:
        public_url = store.location
    assert public_url == location.replace(f":{PASSWORD}", "") + "?sslmode=disable"
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    salience.open(public_url, embedder=None).close()


@pytest.mark.parametrize("password", ["hun@ter2", "hun/ter2", "12/ter2", "hun%ter2", "hun?ter2"])
def test_invalid_url_error_omits_password(postgres, password):
    from salience.storage.postgres.connection import ConnectionPool

    with pytest.raises(InvalidInput, match="percent-encoded") as error_info:
        ConnectionPool(f"postgresql://ann:{password}@localhost/db", size=1)
    assert "ter2" not in str(error_info.value) and error_info.value.__context__ is None


def test_open_rejects_passphrase(location):
    assert "not a PostgreSQL store" in capture_open_error(
        location, PassphraseError, passphrase="secret"
    )


def test_missing_driver_error_names_extra(location, monkeypatch):
    monkeypatch.setattr("salience.storage.postgres.factory.find_spec", lambda name: None)
    assert "salience[postgres]" in capture_open_error(location)


def test_open_rejects_newer_schema_version(postgres, location):
    postgres.execute_sql("UPDATE salience.format SET version = 99", location)
    assert "Upgrade Salience" in capture_open_error(location)


def test_open_rejects_non_utf8_database(postgres):
    assert "in UTF8" in capture_open_error(
        postgres.create_database("TEMPLATE template0 ENCODING LATIN1")
    )


def test_concurrent_schema_creation_preserves_unrelated_tables(postgres):
    url = postgres.create_database("TEMPLATE template0")
    postgres.execute_sql("CREATE TABLE memories AS SELECT 1 AS unrelated", url)

    def write_note(number):
        with salience.open(url, embedder=None) as store:
            return store.remember(f"Note {number % 3}").id

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(write_note, range(6)))) == 3
    assert postgres.execute_sql("SELECT * FROM public.memories", url) == [(1,)]


def test_acknowledged_writes_survive_server_crash(postgres, location, open_store):
    database = location.rpartition("/")[2]
    postgres.execute_sql(f"ALTER DATABASE {database} SET synchronous_commit = off")
    store = open_store(embedder=None)
    acknowledged = []
    writers_running = threading.Event()

    def write_until_failure(name):
        with pytest.raises(StoreError) as error_info:
            while True:
                acknowledged.append(store.remember(f"{name} {len(acknowledged)}").id)
                if len(acknowledged) > 20:
                    writers_running.set()
        assert PASSWORD not in str(error_info.value)

    with ThreadPoolExecutor(3) as pool:
        writers = pool.map(write_until_failure, "abc")
        assert writers_running.wait(60)
        postgres.stop()
    postgres.start()
    assert len(list(writers)) == 3
    assert set(acknowledged) <= {memory.id for memory in store.query()}
    postgres.restart()  # this time, while the pool's connections are idle
    assert store.verify().ok


def test_read_uses_snapshot_and_does_not_block_on_writer(store):
    backend = store._scope.backend
    memory_filter = store._scope.get_view().filter
    with backend.read("default") as table:
        store.remember("Later")
        assert table.count(memory_filter, NOW) == 0
    with backend.write("default"):
        assert get_contents(store.recall("later", track=False)) == ["Later"]
        store.scope(namespace="other").remember("Another namespace has its own lock")
        with pytest.raises(StoreBusy), backend.write("default", timeout=0):
            pass


def test_forget_deletes_memory_and_index_rows(postgres, location, store):
    store.forget(store.remember("A secret plan", session="s", author="Ann").id)
    for name in "memories", "traits", "postings", "vectors", "sketches":
        assert postgres.execute_sql(f"SELECT count(*) FROM salience.{name}", location) == [(0,)]


def test_has_author_is_exact_beyond_prefetch_limit(store):
    store.remember_many({"content": "Hi", "author": f"a{n}", "vector": [1]} for n in range(250))
    with open_search(store) as search:
        found_numbers = [n for n in range(260) if search.has_author(hash_name(f"a{n}"))]
    assert found_numbers == list(range(250))


@pytest.mark.parametrize("noise_scale", [0.8, 100], ids=["clustered", "unclustered"])
def test_binary_index_search_matches_exact_top_k(open_store, noise_scale):
    rng = np.random.default_rng(0)
    store = open_store(embedder=None)
    centroids = rng.standard_normal((100, 256))
    vectors = centroids[rng.integers(100, size=MEMORY_COUNT + 8)] + noise_scale * rng.normal(
        size=(MEMORY_COUNT + 8, 256)
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    days = rng.uniform(0, 60, MEMORY_COUNT)
    importance = rng.random(MEMORY_COUNT)
    stored = store.remember_many(
        {
            "content": f"{n}",
            "vector": vectors[n],
            "created_at": time_ago(days=days[n]),
            "importance": importance[n],
            "tags": {"half": str(n % 2), "rare": str(n % 500)},
        }
        for n in range(MEMORY_COUNT)
    )
    multipliers = 1 + sum(store.weights.compute_bonuses(days * 86_400, importance, 0, np))
    for tags, step in ({}, 1), ({"half": "0"}, 2), ({"rare": "0"}, 500):
        match_count = 0
        # The server scans the binary index for the first queries; later ones use the cache.
        for query in vectors[MEMORY_COUNT:]:
            cosines = vectors[:MEMORY_COUNT] @ query
            expected = (
                np.argsort(-np.where(cosines > 0, cosines * multipliers, cosines)[::step])[:10]
                * step
            )
            hits = store.recall(vector=query, tags=tags, track=False)
            match_count += len({int(text) for text in get_contents(hits)} & set(expected))
            for hit in hits:
                assert abs(hit.breakdown.similarity - cosines[int(hit.memory.content)]) < 0.002
        assert match_count >= 79

    for age_range in (3, 10), (10, 50), (70, 80):
        in_range = np.flatnonzero((days > age_range[0]) & (days < age_range[1]))
        expected = in_range[np.argsort(-(vectors[in_range] @ query) * multipliers[in_range])[:5]]
        with open_search(store) as search:
            time_range = tuple(time_ago(days=age).timestamp() for age in age_range[::-1])
            assert set(search.find_nearest(query, 5, time_range)[0]) == set(expected)

    other_store = open_store(embedder=None)
    query = vectors[-1]
    new_memory = other_store.remember("New", vector=query)
    assert get_contents(store.recall(vector=query, k=1, track=False)) == ["New"]
    other_store.forget(new_memory.id)
    boosted_memory = stored[np.argsort(-(vectors[:MEMORY_COUNT] @ query))[40]]
    other_store.update(boosted_memory.id, importance=1)
    weights = salience.ScoreWeights(gamma=50)
    assert boosted_memory.content in get_contents(
        store.recall(vector=query, weights=weights, track=False)
    )
    other_store.forget(stored[0].id)
    other_store.compact()  # renumbers every slot
    for _ in range(5):
        assert get_contents(store.recall(vector=vectors[7], k=1, track=False)) == ["7"]


def test_namespaces_accept_different_dimensions_up_to_maximum(store):
    for dimensions in 1, 130, 3072, validation.MAX_DIMENSIONS:
        scope = store.scope(namespace=str(dimensions))
        vectors = np.random.default_rng(0).normal(size=(10, dimensions))
        scope.remember_many({"content": f"{n}", "vector": row} for n, row in enumerate(vectors))
        [hit] = scope.recall(vector=vectors[3], k=1)
        assert hit.breakdown.similarity == pytest.approx(1, abs=0.002)


def test_clones_share_writes_and_hide_unreachable_commits(open_store, tmp_path):
    origin = Repo(tmp_path / "origin")
    origin.commit("Start", {"requirements.txt": "flask\n"})
    origin.commit("Adopt Redis for caching", {"requirements.txt": "flask\nredis\n"})
    clones = [origin.clone(tmp_path / name) for name in ("ann", "bob")]
    ann, bob = (open_store(directory=clone.path) for clone in clones)
    assert ann.repository.init().commits == 2
    assert bob.repository.init().commits == 0

    def find_decisions(store, word):
        return [m for m in store.query(type="decision") if word in m.content]

    [redis] = find_decisions(ann, "Redis")
    assert find_decisions(bob, "Redis") == [redis]
    bob.reverse(redis.id)
    bob.remember("Deploys go out on Monday", type="decision")
    assert find_decisions(ann, "Monday") and not find_decisions(ann, "Redis")

    clones[0].commit("Adopt Kafka for events", {"requirements.txt": "flask\nredis\nkafka\n"})
    [kafka] = find_decisions(ann, "Kafka")
    assert not find_decisions(bob, "Kafka")
    clones[1].run_git("pull", "-q", str(clones[0].path), "main")
    assert [memory.id for memory in find_decisions(bob, "Kafka")] == [kafka.id]


def test_subnormal_importance_does_not_underflow(store):
    memory = store.remember("Barely matters", importance=1e-320)
    store.update(memory.id, importance=5e-324)
    assert store.recall("barely")[0].memory.importance == 5e-324
