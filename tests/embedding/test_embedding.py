import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import salience
from salience import EmbeddingError, InvalidInput, ModelMismatch, ModelUnavailable
from salience.embedding.base import resolve_embedder, select_embedder
from tests.helpers.fakes import embed_bag_of_words, get_contents

FACTS = ["Internal APIs use tRPC", "The office cat is called Mango", "Invoices are sent monthly"]


class FakeEmbedder:
    def __init__(self, name, salt=""):
        self.name = name
        self.salt = salt
        self.is_available = True

    def embed(self, texts, *, query=False):
        if not self.is_available:
            raise ModelUnavailable("it is offline")
        return embed_bag_of_words(
            [text.replace(" ", self.salt + " ") + self.salt for text in texts]
        )


def test_small_model_recalls_by_semantic_similarity(open_store):
    store = open_store(embedder="small")
    store.remember_many({"content": fact} for fact in FACTS)
    assert get_contents(store.recall("what is our pet's name?", k=1)) == [FACTS[1]]
    assert get_contents(store.recall("billing schedule", k=1, mode="vector")) == [FACTS[2]]


def test_vector_is_independent_of_batch():
    model = salience.OnnxEmbedder()
    assert np.array_equal(model.embed(FACTS)[1], model.embed(FACTS[1:2])[0])


def embed_in_subprocess(texts, **options):
    program = (
        "import sys, numpy, salience\n"
        f"vectors = salience.OnnxEmbedder(**{options!r}).embed({texts!r})\n"
        "sys.stdout.buffer.write(numpy.array(vectors).tobytes())"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert process.stderr == b""
    return process.stdout


def test_vector_is_independent_of_threads_and_model_cache(tmp_path, monkeypatch):
    texts = [*FACTS, " ".join(FACTS * 30)]
    expected = np.array(salience.OnnxEmbedder().embed(texts)).tobytes()
    cache = tmp_path / "cache"
    monkeypatch.setenv("HF_ASSETS_CACHE", str(cache))
    cache.write_text("a file, so that the cache directory cannot be created")
    assert embed_in_subprocess(texts) == expected
    cache.unlink()
    assert embed_in_subprocess(texts, threads=2) == expected
    [weights] = cache.glob("*/*/weights")
    original_bytes = weights.read_bytes()
    weights.write_bytes(original_bytes[:1_000_000])
    weights.parent.with_suffix(".abandoned.partial").mkdir()
    assert embed_in_subprocess(texts) == expected
    assert weights.stat().st_size == len(original_bytes)
    assert list(cache.glob("*/*")) == [weights.parent]


def test_process_exits_cleanly_during_preload():
    salience.OnnxEmbedder().embed(["make sure that it is downloaded"])
    program = "import salience; salience.OnnxEmbedder().preload()"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")


def test_embed_retries_load_after_corrupt_model_is_repaired(tmp_path, monkeypatch):
    salience.OnnxEmbedder().embed(["make sure that it is downloaded"])
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    weights, tokenizer = salience.OnnxEmbedder()._resolve_files()
    shutil.copy(weights, tmp_path)
    (tmp_path / tokenizer.name).write_text("{")
    model = salience.OnnxEmbedder(tmp_path)
    model.preload()
    with pytest.raises(ModelUnavailable, match="failed to load"):
        model.embed(FACTS)
    shutil.copy(tokenizer, tmp_path)
    assert len(model.embed(FACTS)) == len(FACTS)


def test_local_model_is_identified_by_weights(open_store, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    salience.OnnxEmbedder().embed(["make sure that it is downloaded"])
    model_directory = tmp_path / "model"
    model_directory.mkdir()
    for file in salience.OnnxEmbedder()._resolve_files():
        shutil.copy(file, model_directory)
    open_store(embedder=model_directory).remember_many({"content": fact} for fact in FACTS)
    moved_store = open_store(embedder=model_directory.rename(tmp_path / "moved"))
    assert get_contents(moved_store.recall("pet", k=1, mode="vector")) == [FACTS[1]]


@pytest.mark.parametrize(
    ("first_embedder", "second_embedder"),
    [
        (FakeEmbedder("a"), FakeEmbedder("b", "x")),
        (FakeEmbedder("a").embed, FakeEmbedder("b", "x").embed),
        (embed_bag_of_words, FakeEmbedder("b", "x")),
        (FakeEmbedder("a"), lambda texts: embed_bag_of_words(texts, 8)),
    ],
    ids=["named", "functions", "function then named", "different dimensions"],
)
def test_different_model_raises_mismatch_until_reembed(open_store, first_embedder, second_embedder):
    store = open_store(embedder=first_embedder)
    store.remember("old version", key="k")
    store.remember("red fox", key="k")
    store.recall("fox")
    second_store = open_store(embedder=second_embedder)
    for method in second_store.recall, second_store.remember:
        with pytest.raises(ModelMismatch, match="salience reembed"):
            method("blue whale")
    assert (
        get_contents(second_store.query())
        == get_contents(second_store.recall("fox", mode="keyword"))
        == ["red fox"]
    )
    assert second_store.reembed() == 2
    [hit] = second_store.recall("red fox", mode="vector")
    assert hit.breakdown.similarity > 0.99
    assert len(second_store.history(hit.memory.id)) == 2
    with pytest.raises(ModelMismatch):
        store.recall("fox")


def test_caller_vectors_require_model_that_reproduces_them(open_store):
    open_store(embedder=None).remember("red fox", vector=embed_bag_of_words(["red fox"])[0])
    assert open_store(embedder=FakeEmbedder("a")).recall("fox", mode="vector")[0].score > 0.5
    with pytest.raises(ModelMismatch):
        open_store(embedder=FakeEmbedder("b", "x")).recall("fox")


def test_unavailable_model_falls_back_to_keywords_then_backfills(open_store, caplog):
    offline_embedder = FakeEmbedder("a")
    offline_embedder.is_available = False
    store = open_store(embedder=offline_embedder)
    store.remember_many(
        {"content": fact} for fact in [*FACTS, "long " * 400 + "\n\n" + "tail " * 99]
    )
    assert get_contents(store.recall("mango")) == [FACTS[1]]
    assert caplog.messages == [
        "The embedding model is unavailable, so recall is by keyword: it is offline."
    ]
    with pytest.raises(ModelUnavailable):
        store.recall("mango", mode="vector")
    online_store = open_store(embedder=FakeEmbedder("a"))
    assert len(online_store.recall("tail", mode="vector")) == 4
    assert online_store.embed_missing() == 0
    assert store.recall(vector=embed_bag_of_words(["tail"])[0])[0].breakdown.similarity > 0.9


@pytest.mark.parametrize(
    "faulty_embedder",
    [
        lambda texts: [],
        lambda texts: [[float("nan")]] * len(texts),
        lambda texts: [[1.0]] * 5,
        lambda texts: 1 / 0,
    ],
)
def test_faulty_embedder_stores_nothing(open_store, faulty_embedder):
    store = open_store(embedder=faulty_embedder)
    with pytest.raises(EmbeddingError):
        store.remember("x")
    assert len(store) == 0


@pytest.mark.parametrize("embedder", ["no such directory", 7, "http://127.0.0.1/v1"])
def test_invalid_embedder_raises_before_store_is_created(path, embedder):
    with pytest.raises(InvalidInput):
        salience.open(path, embedder=embedder)
    assert not path.exists()


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, request))
            vectors = enumerate(embed_bag_of_words(request["input"]))
            data = [{"index": index, "embedding": vector.tolist()} for index, vector in vectors]
            self.send_response(200 if self.headers["Authorization"] == "Bearer right" else 401)
            self.end_headers()
            self.wfile.write(json.dumps({"data": data[::-1]}).encode())

        def do_HEAD(self):
            requests.append((self.path, None))
            self.send_error(404)

        def log_message(self, *args):
            pass

    requests = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()


def test_download_request_is_sent_with_very_large_hub_timeout(cli, endpoint, tmp_path):
    url, requests = endpoint
    hub_environment = {
        "HF_ENDPOINT": url,
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_ETAG_TIMEOUT": "999999999",
    }
    cli("remember", "red fox", "--embedder", "default", **hub_environment)
    assert any(path.endswith("tokenizer.json") for path, _ in requests)


def test_openai_endpoint_receives_no_secrets(open_store, endpoint, monkeypatch):
    url, requests = endpoint
    secret = "AKIA" + "Q3EGRWN7ZL5TXK2M"
    with pytest.raises(EmbeddingError, match="401"):
        salience.OpenAIEmbedder(url, "small").embed(["x"])
    monkeypatch.setenv("SALIENCE_EMBEDDING_KEY", "right")
    store = open_store(embedder=f"{url}#small")
    store.remember_many({"content": fact} for fact in [*FACTS, secret])
    assert get_contents(store.recall("office cat", k=1, mode="vector")) == [FACTS[1]]
    store.recall(f"whose key is {secret}?")
    assert {(path, request["model"]) for path, request in requests} == {("/v1/embeddings", "small")}
    assert secret not in str(requests)


def test_store_reopens_loopback_endpoint_with_its_prefixes(open_store, endpoint, monkeypatch):
    url, requests = endpoint
    monkeypatch.setenv("SALIENCE_EMBEDDING_KEY", "right")
    open_store(embedder=f"{url}#small?query_prefix=q: &passage_prefix=p: ").remember("red fox")
    open_store(embedder="default").recall("fox", mode="vector")
    assert [request["input"] for _, request in requests] == [["p: red fox"], ["q: fox"]]


def test_store_does_not_select_remote_endpoint():
    embedder = resolve_embedder("default")
    for url in "https://example.com/v1", "http://localhost.example.com/v1":
        assert select_embedder(embedder, "openai:small", f"{url}#small") is embedder.multilingual
