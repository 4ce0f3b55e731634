"""The labelled cases of the recall benchmarks, and a cache of the models' outputs."""

import csv
import json
import lzma
import random
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
from corpus import CACHE_DIRECTORY
from xxhash import xxh3_128_digest

import salience
from salience.embedding.base import resolve_embedder
from salience.embedding.cross_encoder import CROSS_ENCODER, score_pairs
from salience.evaluation import Question

_MEMORY_FIELDS = ("content", "created_at", "session", "author")
_POOL_SIZE = 25


def _open_cache() -> sqlite3.Connection:
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    path = CACHE_DIRECTORY / "vectors.db"
    connection = sqlite3.connect(path, timeout=60, check_same_thread=False)
    connection.executescript(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
        CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB);
        CREATE TABLE IF NOT EXISTS scores (digest BLOB PRIMARY KEY, score REAL)"""
    )
    return connection


def score_pairs_cached(query: str, passages: Sequence[str]) -> list[float]:
    """Return the cross-encoder's scores of `passages` for `query`, from an on-disk cache."""
    scores = []
    with closing(_open_cache()) as connection:
        for passage in passages:
            digest = xxh3_128_digest(f"{CROSS_ENCODER.name}\0{query}\0{passage}".encode())
            sql = "SELECT score FROM scores WHERE digest = ?"
            [score] = connection.execute(sql, (digest,)).fetchone() or score_pairs(query, [passage])
            with connection:
                connection.execute("INSERT OR IGNORE INTO scores VALUES (?, ?)", (digest, score))
            scores.append(score)
    return scores


class CachedEmbedder:
    """The embedder `model` with an on-disk vector cache."""

    def __init__(self, model: str = "multilingual") -> None:
        self._model = resolve_embedder(model)
        self.name = self._model.name
        self._connection = _open_cache()

    def embed(self, texts: Sequence[str], *, query: bool = False) -> list[np.ndarray]:
        digests = {
            text: xxh3_128_digest(f"{self.name}\0{query}\0{text}".encode()) for text in texts
        }
        missing = [text for text, digest in digests.items() if self._find_row(digest) is None]
        if missing:
            vectors = np.array(self._model.embed(missing, query=query), np.float32)
            rows = zip(map(digests.get, missing), map(np.ndarray.tobytes, vectors), strict=True)
            with self._connection:
                self._connection.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)
        return [np.frombuffer(self._find_row(digests[text])[0], np.float32) for text in texts]

    def _find_row(self, digest: bytes) -> tuple[bytes] | None:
        sql = "SELECT vector FROM vectors WHERE digest = ?"
        return self._connection.execute(sql, (digest,)).fetchone()


class _PooledEmbedder:
    """Embeds queries and `passages` with `embedder`. Any other text gets a meaningless vector."""

    def __init__(self, embedder: CachedEmbedder, passages: list[str]) -> None:
        self.name = embedder.name
        self._embedder = embedder
        self._vectors = dict(zip(passages, embedder.embed(passages), strict=True))
        self._placeholder = np.resize([1.0, -1.0], len(self._vectors[passages[0]]))

    def embed(self, texts: Sequence[str], *, query: bool = False) -> list[np.ndarray]:
        if query:
            return self._embedder.embed(texts, query=True)
        return [self._vectors.get(text, self._placeholder) for text in texts]


def read_cases(path: Path) -> list[dict]:
    """Return the cases in the file at `path`. Each has memories, a time and questions."""
    with lzma.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def read_datasets(
    data_directory: Path, clones_directory: Path | None, selectors: Sequence[str]
) -> dict[str, list[dict]]:
    """Return the cases in `data_directory` by data set. Each of `selectors` is NAME or NAME:CASES.

    "cross-language" asks XQuAD's translated questions of its English paragraphs.
    "longmemeval-pooled" embeds only the passages of the top hits by keyword, 2% of the text.
    "git" needs `clones_directory`, with a clone NAME for each git/NAME.questions.tsv.
    """
    datasets = {}
    for selector in selectors:
        name, _, case_count = selector.partition(":")
        cases = _read_dataset(data_directory, clones_directory, name)
        datasets[name] = cases[: int(case_count or len(cases))]
    return {name: cases for name, cases in datasets.items() if cases}


def _read_dataset(data_directory: Path, clones_directory: Path | None, name: str) -> list[dict]:
    match name:
        case "git":
            paths = sorted(data_directory.glob("git/*.questions.tsv")) if clones_directory else []
            return [read_git_case(path, clones_directory) for path in paths]
        case "cross-language":
            english, *translations = _read_dataset(data_directory, None, "xquad")
            return [case | {"memories": english["memories"]} for case in translations]
        case "longmemeval-pooled":
            cases = _read_dataset(data_directory, None, "longmemeval")
            return [case | {"pool_size": _POOL_SIZE} for case in cases]
    return read_cases(data_directory / "recall" / f"{name}.jsonl.xz")


def read_git_case(questions_path: Path, clones_directory: Path) -> dict:
    name = questions_path.name.partition(".")[0]
    with questions_path.open(encoding="utf-8", newline="") as file:
        questions = [
            {"query": row["question"], "evidence": row["shas"].split(",")}
            for row in csv.DictReader(file, delimiter="\t")
        ]
    return {"case": name, "clone": clones_directory / name, "questions": questions}


def sample_questions(case: dict, limit: int | None) -> dict:
    """Return `case` with a fixed random sample of `limit` questions, in their original order."""
    questions = case["questions"]
    indices = random.Random(0).sample(range(len(questions)), len(questions))[:limit]
    return case | {"questions": [questions[index] for index in sorted(indices)]}


def open_case(case: dict, embedder: CachedEmbedder | None):
    """Return a context with a store for `case` that uses `embedder`, its memories and questions.

    The evidence labels are not stored.
    """
    if embedder and "pool_size" in case:
        with _open_text_case(case, None) as (store, _, questions):
            passages = [
                hit.passage
                for question in questions
                for hit in store.recall(question.query, k=case["pool_size"], track=False)
            ]
        return _open_text_case(case, _PooledEmbedder(embedder, passages))
    return _open_git_case(case, embedder) if "clone" in case else _open_text_case(case, embedder)


@contextmanager
def _open_text_case(case: dict, embedder: CachedEmbedder | None) -> Iterator[tuple]:
    now = datetime.fromisoformat(case["now"])
    with salience.open(":memory:", embedder=embedder, clock=lambda: now) as store:
        memories = store.remember_many(
            {name: record[name] for name in _MEMORY_FIELDS} for record in case["memories"]
        )
        ids = {
            record["ref"]: memory.id
            for record, memory in zip(case["memories"], memories, strict=True)
        }
        questions = [
            Question(question["query"], tuple(frozenset({ids[ref]}) for ref in refs))
            for question in case["questions"]
            if (refs := [ref for ref in dict.fromkeys(question["evidence"]) if ref in ids])
        ]
        yield store, memories, questions


@contextmanager
def _open_git_case(case: dict, embedder: CachedEmbedder | None) -> Iterator[tuple]:
    """Any one of a question's commits answers it, so together they are one item of evidence."""
    with (
        tempfile.TemporaryDirectory() as directory,
        salience.open(
            Path(directory, "git.db"), embedder=embedder, directory=case["clone"]
        ) as store,
    ):
        store.repository.init()
        if embedder:
            store.embed_missing()
        memories = store.query(all=True)
        questions = []
        for question in case["questions"]:
            ids = (m.id for m in memories if m.tags.get("git_commit") in question["evidence"])
            questions.append(Question(question["query"], (frozenset(ids),)))
        yield store, memories, questions
