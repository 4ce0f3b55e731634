"""Salience and other engines behind one interface, each configured as its documentation advises.

Every search returns the texts of its top ten. Each class imports only its own library, so that
`python engines.py NAME DIRECTORY < vector.json` measures only that engine's start-up.
"""

import json
import os
import sys
import uuid
from contextlib import closing
from itertools import batched
from pathlib import Path

K = 10
DIMENSIONS = 384
MODEL = "Xenova/all-MiniLM-L6-v2"  # the source of the supplied vectors too
BATCH_SIZE = 1000


class Salience:
    def __init__(self, directory):
        import salience

        self.store = salience.open(Path(directory, "memory.db"), embedder=MODEL)

    def load_texts(self, texts, vectors, extra_fields):
        # One text is embedded, so that the store records its model whatever the other vectors are.
        self.store.remember_many([{"content": texts[-1], **extra_fields[-1]}])
        rows = zip(texts[:-1], vectors[:-1], extra_fields[:-1], strict=True)
        self.store.remember_many(
            {"content": text, "vector": vector, **fields} for text, vector, fields in rows
        )

    def search_vector(self, vector):
        return [hit.memory.content for hit in self.store.recall(vector=vector, k=K)]

    def search_hybrid(self, text, vector):
        return [hit.memory.content for hit in self.store.recall(text, vector=vector, k=K)]

    def write_text(self, text, vector):
        self.store.remember(text, vector=vector)

    def embed_and_search(self, text):
        return [hit.memory.content for hit in self.store.recall(text, k=K)]

    def embed_and_write(self, text):
        self.store.remember(text)

    def close(self):
        self.store.close()


class Chroma:
    def __init__(self, directory):
        import chromadb

        settings = chromadb.Settings(anonymized_telemetry=False)
        self.client = chromadb.PersistentClient(directory, settings)
        self.collection = self.client.get_or_create_collection(
            "memories", embedding_function=None, configuration={"hnsw": {"space": "cosine"}}
        )

    def load_texts(self, texts, vectors, extra_fields):
        batch_size = self.client.get_max_batch_size()
        for start in range(0, len(texts), batch_size):
            batch = slice(start, start + batch_size)
            ids = [str(index) for index in range(len(texts))[batch]]
            self.collection.add(ids=ids, documents=texts[batch], embeddings=vectors[batch])

    def search_vector(self, vector):
        return self.collection.query(query_embeddings=[vector], n_results=K)["documents"][0]

    def write_text(self, text, vector):
        self.collection.add(ids=[os.urandom(8).hex()], documents=[text], embeddings=[vector])

    def close(self):
        self.client.close()


class LanceDB:
    def __init__(self, directory):
        import lancedb

        self.database = lancedb.connect(directory)
        exists = Path(directory, "memories.lance").exists()
        self.table = self.database.open_table("memories") if exists else None

    def load_texts(self, texts, vectors, extra_fields):
        import pyarrow
        from lancedb.index import FTS, IvfHnswSq

        column = pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), DIMENSIONS)
        data = pyarrow.table({"text": texts, "vector": column})
        self.table = self.database.create_table("memories", data)
        self.table.create_index("vector", config=IvfHnswSq(distance_type="cosine"))
        self.table.create_index("text", config=FTS())

    def search_vector(self, vector):
        search = self.table.search(vector).distance_type("cosine").select(["text", "_distance"])
        return search.limit(K).to_arrow()["text"].to_pylist()

    def search_hybrid(self, text, vector):
        search = self.table.search(query_type="hybrid").vector(vector).text(text)
        return search.distance_type("cosine").limit(K).to_arrow()["text"].to_pylist()

    def write_text(self, text, vector):
        self.table.add([{"text": text, "vector": vector}])

    def close(self):
        pass


class SqliteVec:
    def __init__(self, directory):
        import apsw
        import sqlite_vec

        self.serialize_vector = sqlite_vec.serialize_float32
        self.database = apsw.Connection(str(Path(directory, "vec.db")))
        self.database.enable_load_extension(True)
        self.database.load_extension(sqlite_vec.loadable_path())
        self.database.pragma("journal_mode", "wal")
        self.database.execute(
            f"""CREATE VIRTUAL TABLE IF NOT EXISTS memories
            USING vec0(vector float[{DIMENSIONS}] distance_metric=cosine, +text text)"""
        )

    def load_texts(self, texts, vectors, extra_fields):
        rows = zip(texts, (vector.tobytes() for vector in vectors), strict=True)
        with self.database:
            self.database.executemany("INSERT INTO memories (text, vector) VALUES (?, ?)", rows)

    def search_vector(self, vector):
        vector_bytes = (
            self.serialize_vector(vector) if isinstance(vector, list) else vector.tobytes()
        )
        sql = f"SELECT text FROM memories WHERE vector MATCH ? AND k = {K}"
        return [text for (text,) in self.database.execute(sql, [vector_bytes])]

    def write_text(self, text, vector):
        self.load_texts([text], [vector], None)

    def close(self):
        self.database.close()


class Mnemo:
    def __init__(self, directory):
        import mnemo

        self.database = mnemo.open(str(Path(directory, "m.mnemo")), "benchmark", DIMENSIONS)

    def load_texts(self, texts, vectors, extra_fields):
        for text, vector in zip(texts, vectors.tolist(), strict=True):
            self.database.remember(text, "semantic", vector)
        self.database.build_index()
        self.database.flush()

    def search_vector(self, vector):
        vector = vector if isinstance(vector, list) else vector.tolist()
        return [hit["content"] for hit in self.database.recall(vector, top_k=K)]

    def write_text(self, text, vector):
        self.database.remember(text, "semantic", vector.tolist())
        self.database.flush()

    def close(self):
        self.database.close()
        del self.database  # close() does not release the file lock


class Zvec:
    def __init__(self, directory):
        import zvec

        self.zvec = zvec
        path = Path(directory, "memories")
        if path.exists():
            self.collection = zvec.open(str(path))
            return
        text_field = zvec.FieldSchema(
            "text", zvec.DataType.STRING, index_param=zvec.FtsIndexParam()
        )
        vector_field = zvec.VectorSchema(
            "vector",
            zvec.DataType.VECTOR_FP32,
            DIMENSIONS,
            index_param=zvec.HnswIndexParam(metric_type=zvec.MetricType.COSINE),
        )
        schema = zvec.CollectionSchema("memories", fields=text_field, vectors=vector_field)
        self.collection = zvec.create_and_open(str(path), schema)

    def load_texts(self, texts, vectors, extra_fields):
        for batch in batched(zip(texts, vectors, strict=True), BATCH_SIZE, strict=False):
            self.collection.insert([self._create_document(*row) for row in batch])
        self.collection.optimize()

    def search_vector(self, vector):
        return self._query(self.zvec.Query("vector", vector=vector))

    def search_hybrid(self, text, vector):
        zvec = self.zvec
        keyword_query = zvec.Query("text", fts=zvec.Fts(match_string=text))
        queries = [zvec.Query("vector", vector=vector), keyword_query]
        return self._query(queries, reranker=zvec.RrfReRanker())

    def write_text(self, text, vector):
        self.collection.insert(self._create_document(text, vector))  # durable, by its docs

    def close(self):
        self.collection.close()

    def _query(self, queries, **options):
        documents = self.collection.query(queries, topk=K, output_fields=["text"], **options)
        return [document.field("text") for document in documents]

    def _create_document(self, text, vector):
        return self.zvec.Doc(uuid.uuid4().hex, vectors={"vector": vector}, fields={"text": text})


class QdrantEdge:
    def __init__(self, directory):
        import qdrant_edge as qdrant

        self.qdrant = qdrant
        self.bm25 = qdrant.Bm25()
        config = qdrant.EdgeConfig(
            vectors={"dense": qdrant.EdgeVectorParams(DIMENSIONS, qdrant.Distance.Cosine)},
            sparse_vectors={"bm25": qdrant.EdgeSparseVectorParams(modifier=qdrant.Modifier.Idf)},
        )
        is_created = any(Path(directory).iterdir())
        open_shard = qdrant.EdgeShard.load if is_created else qdrant.EdgeShard.create
        self.shard = open_shard(str(directory), config)

    def load_texts(self, texts, vectors, extra_fields):
        for batch in batched(zip(texts, vectors, strict=True), BATCH_SIZE, strict=False):
            self._upsert(batch)
        self.shard.optimize()
        self.shard.flush()

    def search_vector(self, vector):
        return self._query(query=self._create_dense_query(vector))

    def search_hybrid(self, text, vector):
        qdrant = self.qdrant
        keyword_query = qdrant.Query.Nearest(self.bm25.embed_query(text), using="bm25")
        queries = self._create_dense_query(vector), keyword_query
        prefetches = [qdrant.Prefetch(limit=2 * K, query=query) for query in queries]
        return self._query(prefetches=prefetches, query=qdrant.Fusion.Rrf(k=2))

    def write_text(self, text, vector):
        self._upsert([(text, vector)])
        self.shard.flush()

    def close(self):
        self.shard.close()

    def _create_dense_query(self, vector):
        vector = vector if isinstance(vector, list) else vector.tolist()
        return self.qdrant.Query.Nearest(vector, using="dense")

    def _query(self, **options):
        request = self.qdrant.QueryRequest(limit=K, with_payload=True, **options)
        return [point.payload["text"] for point in self.shard.query(request)]

    def _upsert(self, rows):
        points = [
            self.qdrant.Point(
                str(uuid.uuid4()),
                {"dense": vector.tolist(), "bm25": self.bm25.embed_document(text)},
                {"text": text},
            )
            for text, vector in rows
        ]
        self.shard.update(self.qdrant.UpdateOperation.upsert_points(points))


class Mem0:
    """It takes only text. With `infer=False` it calls no LLM, but it requires a key for one."""

    def __init__(self, directory):
        os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(directory))
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
        from mem0 import Memory

        if all(model["model"] != MODEL for model in TextEmbedding.list_supported_models()):
            TextEmbedding.add_custom_model(
                MODEL,
                PoolingType.MEAN,
                normalization=True,
                sources=ModelSource(hf=MODEL),
                dim=DIMENSIONS,
                model_file="onnx/model_quantized.onnx",
            )
        store_config = {
            "path": str(Path(directory, "qdrant")),
            "on_disk": True,
            "embedding_model_dims": DIMENSIONS,
        }
        self.memory = Memory.from_config(
            {
                "embedder": {"provider": "fastembed", "config": {"model": MODEL}},
                "vector_store": {"provider": "qdrant", "config": store_config},
                "llm": {"provider": "openai", "config": {"api_key": "unused"}},
                "history_db_path": str(Path(directory, "history.db")),
            }
        )

    def load_texts(self, texts, vectors, extra_fields):
        """Insert into its vector store directly, since `add` would embed each text again."""
        payloads = [{"data": text, "user_id": "user"} for text in texts]
        self.memory.vector_store.insert(
            vectors.tolist(), payloads, [str(uuid.uuid4()) for _ in texts]
        )

    def embed_and_search(self, text):
        results = self.memory.search(text, top_k=K, filters={"user_id": "user"})["results"]
        return [result["memory"] for result in results]

    def embed_and_write(self, text):
        self.memory.add(text, user_id="user", infer=False)

    def close(self):
        self.memory.vector_store.client.close()


ENGINES = {
    "Salience": Salience,
    "Chroma": Chroma,
    "LanceDB": LanceDB,
    "sqlite-vec": SqliteVec,
    "mnemo-engine": Mnemo,
    "zvec": Zvec,
    "qdrant-edge": QdrantEdge,
    "mem0": Mem0,
}

if __name__ == "__main__":
    with closing(ENGINES[sys.argv[1]](sys.argv[2])) as engine:
        print(*engine.search_vector(json.load(sys.stdin)), sep="\n")
