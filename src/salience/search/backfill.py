"""Embedding the memories that were stored without a vector, the most useful ones first."""

import math
import time
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress

from salience.embedding.onnx import OnnxEmbedder
from salience.errors import InvalidInput, StoreError
from salience.models.memory import ProgressCallback
from salience.search.vectorizer import Vectorizer
from salience.storage.table import UnembeddedMemory, UnembeddedText
from salience.utils.validation import validate_finite

_INITIAL_BYTES_PER_SEC = 4000.0  # the multilingual model on two slow cores
_MAX_BATCH_SIZE = 512
_TARGET_BATCH_SECS = 1.0
_MAX_COMMIT_CHARS = 100


def backfill_embeddings(
    vectorizer: Vectorizer,
    namespace: str,
    time_limit_secs: float,
    write_timeout: float,
    progress: ProgressCallback | None = None,
    priority_slots: Collection[int] = (),
) -> int:
    """Embed the memories of `namespace` that have no vector, and return how many it stored.

    Those at `priority_slots` come first. Batches are sized to end within `time_limit_secs`, which
    excludes loading the model. Each waits up to `write_timeout` seconds for the write lock, and is
    followed by a call of `progress`.
    """
    if vectorizer.embedder is None or not time_limit_secs:
        return 0
    with vectorizer.backend.read(namespace) as table:
        memories = table.list_unembedded()
    pending = deque(sorted(memories, key=lambda memory: memory.slot not in priority_slots))
    is_local_model = bool(pending) and isinstance(vectorizer.get_embedder(namespace), OnnxEmbedder)
    if is_local_model:
        vectorizer.embed_texts(namespace, ["."])  # downloads and loads the model
    deadline = time.monotonic() + time_limit_secs
    bytes_per_sec = _INITIAL_BYTES_PER_SEC
    stored_count = 0
    while (start_time := time.monotonic()) < deadline:
        remaining_secs = deadline - start_time
        batch = _pop_batch(
            pending,
            target_bytes=bytes_per_sec * min(remaining_secs, _TARGET_BATCH_SECS),
            # An endpoint's time is mostly latency, so it cannot be predicted from a text's size.
            max_memory_bytes=bytes_per_sec * remaining_secs if is_local_model else math.inf,
        )
        if not batch:
            break
        batch_count = _embed_batch(vectorizer, namespace, list(batch), write_timeout)
        if batch_count is None:
            break
        stored_count += batch_count
        bytes_per_sec = sum(batch.values()) / max(time.monotonic() - start_time, 1e-3)
        if progress:
            progress(len(memories) - len(pending), len(memories))
    return stored_count


def parse_time_limit(timeout: float | None, parameter: str) -> float:
    """Validate `timeout`, the seconds in the argument `parameter`. None gives infinity."""
    if timeout is not None and validate_finite(timeout, parameter) < 0:
        raise InvalidInput(f"{parameter} must be 0 or more, not {timeout}.")
    return math.inf if timeout is None else timeout


def try_backfill(
    vectorizer: Vectorizer, namespace: str, time_limit_secs: float, priority_slots: Collection[int]
) -> None:
    """Call `backfill_embeddings` before a read, unless the store is busy or read-only."""
    with suppress(StoreError):
        with vectorizer.backend.write(namespace, timeout=0):
            pass  # detects a busy or read-only store before any text is embedded
        backfill_embeddings(
            vectorizer, namespace, time_limit_secs, write_timeout=0, priority_slots=priority_slots
        )


def _pop_batch(
    pending: deque[UnembeddedMemory], target_bytes: float, max_memory_bytes: float
) -> dict[str, int]:
    """Remove memories from `pending` until they total `target_bytes`. Return their sizes by id.

    A memory of more than `max_memory_bytes` is dropped, and left to a call with more time.
    """
    batch: dict[str, int] = {}
    total_bytes = 0
    while pending and total_bytes < target_bytes and len(batch) < _MAX_BATCH_SIZE:
        memory_id, _, size, is_plain_commit = pending.popleft()
        size = min(size, _MAX_COMMIT_CHARS) if is_plain_commit else size
        if size <= max_memory_bytes:
            batch[memory_id] = size
            total_bytes += size
    return batch


def _embed_batch(
    vectorizer: Vectorizer, namespace: str, memory_ids: Sequence[str], write_timeout: float
) -> int | None:
    """Embed `memory_ids`, and return how many were stored. None if no model is usable."""
    backend = vectorizer.backend
    with backend.read(namespace) as table:
        rows = table.get_unembedded_texts(memory_ids)
    rows.sort(key=lambda row: memory_ids.index(row.id))
    if not rows:
        return 0
    embedder = vectorizer.get_embedder(namespace)
    # Any other model may be identified only by re-embedding a stored text, so it gets full texts.
    may_truncate = isinstance(embedder, OnnxEmbedder) and embedder.is_built_in
    texts = {row: _truncate_commit(row) if may_truncate else row.content for row in rows}
    unique_texts = list(dict.fromkeys(texts.values()))
    embeddings = vectorizer.embed_texts(namespace, unique_texts)
    if embeddings is None:
        return None
    matrices = dict(zip(unique_texts, embeddings.matrices, strict=True))
    with backend.write(namespace, write_timeout) as table:
        dimensions = embeddings.matrices[0].shape[1]
        vectorizer.models.record_model(table.state, embeddings.embedder, dimensions)
        # A memory may have been edited, deleted or embedded concurrently.
        current_rows = [row for row in table.get_unembedded_texts(memory_ids) if row in texts]
        slot_ranges = table.get_slot_ranges([row.id for row in current_rows])
        vectors = {}
        for row in current_rows:
            slot_range = slot_ranges[row.id]
            matrix = matrices[texts[row]]
            vectors[slot_range.slot] = matrix.repeat(
                slot_range.passage_count // len(matrix), axis=0
            )
        if vectors:
            backend.get_index(table).put_vectors(vectors)
            table.mark_embedded(slot_ranges)
    return len(vectors)


def _truncate_commit(row: UnembeddedText) -> str:
    """Return the text to embed for `row`: for a plain commit, only the start of its content.

    A history has thousands of them, and embedding takes time in proportion to a text's length.
    Keyword search still covers the rest of the content.
    """
    if not row.is_plain_commit or len(row.content) <= _MAX_COMMIT_CHARS:
        return row.content
    return row.content[:_MAX_COMMIT_CHARS].rsplit(" ", 1)[0]
