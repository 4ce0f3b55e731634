"""Embedding for a store, which falls back to keyword search while its model is unavailable."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from salience.embedding.base import DefaultEmbedder, Embedder, compute_vectors, is_remote_endpoint
from salience.embedding.calibration import DEFAULT_CALIBRATION, CosineCalibration
from salience.embedding.chunking import split_passages
from salience.embedding.onnx import OnnxEmbedder
from salience.errors import InvalidInput, ModelUnavailable
from salience.models.memory import ProgressCallback
from salience.search.namespace_models import NamespaceModels, check_dimensions
from salience.storage.backend import Backend
from salience.storage.index import Array
from salience.storage.namespace import NamespaceState
from salience.utils.log import log_warning

_BATCH_SIZE = 256
_RETRY_DELAY_SECS = 300


class Embeddings(NamedTuple):
    """For each of several texts, a matrix with a row per passage, and the model that made them."""

    matrices: list[Array]
    embedder: Embedder


def validate_dimensions(state: NamespaceState, dimensions: int) -> None:
    """Raise InvalidInput if a caller's vector has other `dimensions` than those in `state`."""
    if state.dimensions not in (None, dimensions):
        raise InvalidInput(
            f"The vector has {dimensions} dimensions, but the stored vectors have "
            f"{state.dimensions}."
        )


def embed_passages(
    embedder: Embedder, texts: Sequence[str], progress: ProgressCallback | None = None
) -> list[Array]:
    """Return `embedder`'s passage vectors for each of `texts`. `progress` follows each batch."""
    matrices: list[Array] = []
    for batch_start in range(0, len(texts), _BATCH_SIZE):
        batch = texts[batch_start : batch_start + _BATCH_SIZE]
        passages_by_text = [split_passages(text) for text in batch]
        matrix = compute_vectors(embedder, [each for group in passages_by_text for each in group])
        offsets = accumulate(map(len, passages_by_text), initial=0)
        matrices += [matrix[start:end] for start, end in pairwise(offsets)]
        if progress:
            progress(len(matrices), len(texts))
    return matrices


class Vectorizer:
    """Embeds with each namespace's model. A result of None means that no model is usable now."""

    def __init__(self, backend: Backend, embedder: Embedder | None) -> None:
        self.embedder = embedder
        self.backend = backend
        self._retry_times: dict[str | None, float] = {}  # by model, during its outage
        self._last_query: dict[tuple[str, str], Array] = {}  # by model name and text
        self._query_source: Vectorizer | None = None

    @cached_property
    def models(self) -> NamespaceModels:
        """The model of each namespace. Requires an embedder."""
        assert self.embedder is not None
        return NamespaceModels(self.backend, self.embedder)

    @property
    def is_degraded(self) -> bool:
        """Whether a model was unavailable when it was last called."""
        return bool(self._retry_times)

    def get_embedder(self, namespace: str) -> Embedder | None:
        """Return the model that embeds the text of `namespace`."""
        if not isinstance(self.embedder, DefaultEmbedder | OnnxEmbedder):
            return self.embedder
        return self.models.get_embedder(self._read_state(namespace))

    def get_local_embedder(self, namespace: str) -> Embedder | None:
        """Return the model for the captured text of `namespace`, which stays on this machine."""
        try:
            embedder = self.get_embedder(namespace)
        except ModelUnavailable:  # embedding reports it
            embedder = self.embedder
        return None if embedder is None or is_remote_endpoint(embedder) else embedder

    def share_queries(self, source: Vectorizer) -> None:
        """Reuse the vector of the last query of `source`, which is searched for the same text."""
        self._query_source = source

    def preload(self, namespace: str) -> None:
        """Start loading the model of `namespace`. Call it before loading NumPy or the index."""
        with suppress(ModelUnavailable):  # embedding reports it
            embedder = self.get_embedder(namespace)
            if isinstance(embedder, OnnxEmbedder):
                embedder.preload()

    def load_model(self, namespace: str) -> None:
        """Call the model of `namespace` once. A failure is raised, and sets `is_degraded`."""
        with self._track_outage(self._read_state(namespace), force=True):
            if (embedder := self.get_embedder(namespace)) is not None:
                compute_vectors(embedder, ["warm-up"])

    def check_model(self, namespace: str) -> None:
        """Raise ModelMismatch if another model produced the vectors of `namespace`."""
        with suppress(ModelUnavailable):  # embedding reports it
            self.models.get_compatible_embedder(self._read_state(namespace))

    def embed_texts(
        self, namespace: str, texts: Sequence[str], progress: ProgressCallback | None = None
    ) -> Embeddings | None:
        """Return the passage vectors of each of `texts`, to be stored in `namespace`.

        `progress` is called after each batch.
        """
        if not texts or self.embedder is None:
            return None
        state = self._read_state(namespace)
        with suppress(ModelUnavailable), self._track_outage(state) as is_enabled:
            if is_enabled and (embedder := self.models.get_compatible_embedder(state)):
                return Embeddings(embed_passages(embedder, texts, progress), embedder)
        return None

    def embed_query(self, state: NamespaceState, text: str, *, required: bool) -> Array | None:
        """Return the vector of the query `text`, for the namespace of `state`.

        If `required`, raise instead of returning None.
        """
        try:
            with self._track_outage(state, force=required) as is_enabled:
                if is_enabled and (embedder := self.models.get_compatible_embedder(state)):
                    vector = self._compute_query_vector(embedder, text)
                    check_dimensions(state, embedder, len(vector))
                    if not required:
                        self.get_calibration(state)  # the vector cannot be ranked without it
                    return vector
        except ModelUnavailable:
            if required:
                raise
        if required:
            raise InvalidInput(
                "mode='vector' requires a query vector, or the embedder that produced this "
                "store's vectors."
            )
        return None

    def _compute_query_vector(self, embedder: Embedder, text: str) -> Array:
        key = embedder.name, text
        vector = self._query_source._last_query.get(key) if self._query_source else None
        if vector is None:
            vector = compute_vectors(embedder, [text], query=True)[0]
            self._last_query = {key: vector}
        return vector

    def get_calibration(self, state: NamespaceState) -> CosineCalibration:
        """Return the calibration of the model in `state`. Call it outside a transaction."""
        return DEFAULT_CALIBRATION if self.embedder is None else self.models.get_calibration(state)

    @contextmanager
    def _track_outage(self, state: NamespaceState, *, force: bool = False) -> Iterator[bool]:
        """Yield whether to call the model of `state`, and record whether it was available.

        `force` ignores the delay after a failure.
        """
        # Only the default embedder stands for several models, which can fail separately.
        is_other_model = (
            isinstance(self.embedder, DefaultEmbedder) and state.model != self.embedder.name
        )
        key = state.model if is_other_model else None
        is_due = force or time.monotonic() >= self._retry_times.get(key, 0)
        try:
            yield is_due and self.embedder is not None
        except ModelUnavailable as error:
            if key not in self._retry_times:  # one warning for each outage
                log_warning(
                    f"The embedding model is unavailable, so recall is by keyword: {error}."
                )
            delay = _RETRY_DELAY_SECS if error.retry_after_secs is None else error.retry_after_secs
            self._retry_times[key] = time.monotonic() + delay
            raise
        if is_due:
            self._retry_times.pop(key, None)

    def _read_state(self, namespace: str) -> NamespaceState:
        with self.backend.read(namespace) as table:
            return table.state
