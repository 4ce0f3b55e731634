"""Deciding which model embeds a namespace, and enforcing that it has only one."""

import json
from contextlib import suppress
from functools import lru_cache, partial

from salience.embedding.base import (
    UNNAMED_MODEL,
    DefaultEmbedder,
    Embedder,
    compute_vectors,
    get_source,
    select_embedder,
)
from salience.embedding.calibration import (
    DEFAULT_CALIBRATION,
    CosineCalibration,
    measure_calibration,
)
from salience.embedding.chunking import split_passages
from salience.embedding.model_spec import get_model_spec
from salience.errors import EmbeddingError, ModelMismatch, ModelUnavailable, StoreError
from salience.storage.backend import Backend
from salience.storage.namespace import NamespaceState, translate_decode_errors
from salience.utils.log import log_warning

_PROBE_SAMPLE_SIZE = 3
_SAME_MODEL_COSINE = 0.95


def read_calibration(state: NamespaceState) -> CosineCalibration | None:
    """Return the built-in or stored calibration of the model in `state`, without calling it."""
    if state.calibration is None:
        return get_model_spec(state.model or "").calibration
    with translate_decode_errors("calibration", state.name):
        return CosineCalibration(**json.loads(state.calibration))


def check_dimensions(state: NamespaceState, embedder: Embedder, dimensions: int) -> None:
    """Raise ModelMismatch if `embedder`'s `dimensions` differ from those in `state`."""
    if state.dimensions not in (None, dimensions):
        raise _create_mismatch_error(state, embedder)


class NamespaceModels:
    """Maps each namespace of `backend` to the model that `embedder` stands for in it."""

    def __init__(self, backend: Backend, embedder: Embedder) -> None:
        self._backend = backend
        self._embedder = embedder
        self._select_embedder = lru_cache(partial(select_embedder, embedder))
        self._probe_results: dict[tuple[str, int], Embedder | None] = {}  # by name and generation
        self._calibrations: dict[str, CosineCalibration] = {}  # by model name
        self._has_warned = False

    def get_embedder(self, state: NamespaceState) -> Embedder:
        """Return the model for the namespace of `state`, without checking its vectors."""
        return self._select_embedder(state.model, state.model_source)

    def get_compatible_embedder(self, state: NamespaceState) -> Embedder | None:
        """Return the model that produced the vectors of `state`, or raise ModelMismatch.

        If the model names are inconclusive, stored vectors are compared with recomputed ones.
        Return None if callers supplied the vectors and no model was chosen explicitly.
        """
        embedder = self.get_embedder(state)
        _check_model_name(state, embedder)
        if state.dimensions is None or state.model == embedder.name != UNNAMED_MODEL:
            return embedder
        key = state.name, state.generation
        if key not in self._probe_results:
            matches = (each for each in self._list_candidates() if self._can_reproduce(state, each))
            self._probe_results[key] = next(matches, None)
        if self._probe_results[key] is None:
            if state.model is not None or not isinstance(self._embedder, DefaultEmbedder):
                raise _create_mismatch_error(state, embedder)
            if not self._has_warned:
                self._has_warned = True
                log_warning(
                    "This store has caller-supplied vectors, so text is searched by keyword."
                )
        return self._probe_results[key]

    def record_model(self, state: NamespaceState, embedder: Embedder, dimensions: int) -> None:
        """Record `embedder` and its `dimensions` in `state`, within a write transaction."""
        _check_model_name(state, embedder)
        check_dimensions(state, embedder, dimensions)
        if state.dimensions is None:
            self._probe_results[state.name, state.generation] = embedder
        state.model = state.model or embedder.name
        if state.model == embedder.name:
            state.model_source = get_source(embedder) or state.model_source
        state.dimensions = dimensions

    def get_calibration(self, state: NamespaceState) -> CosineCalibration:
        """Return the calibration of the model in `state`. If it has none, measure and store it."""
        if stored := read_calibration(state):
            return stored
        embedder = self.get_compatible_embedder(state)
        if embedder is None:
            return DEFAULT_CALIBRATION
        if embedder.name not in self._calibrations:
            self._calibrations[embedder.name] = _calibrate_embedder(embedder)
        calibration = self._calibrations[embedder.name]
        if state.model == embedder.name != UNNAMED_MODEL and calibration is not DEFAULT_CALIBRATION:
            with suppress(StoreError), self._backend.write(state.name, timeout=0) as table:
                if table.state.model == state.model:
                    table.state.calibration = json.dumps(calibration._asdict())
        return calibration

    def _list_candidates(self) -> list[Embedder]:
        """Return the models that may have produced vectors that have no model name."""
        embedder = self._embedder
        if not isinstance(embedder, DefaultEmbedder):
            return [embedder]
        if embedder.multilingual.is_downloaded:
            return [embedder.multilingual, embedder.small]
        return [embedder.small]

    def _can_reproduce(self, state: NamespaceState, embedder: Embedder) -> bool:
        with self._backend.read(state.name) as table:
            texts = table.sample_embedded_texts(_PROBE_SAMPLE_SIZE)
            slot_ranges = table.get_slot_ranges(texts)
            stored_vectors = self._backend.get_index(table).get_vectors(slot_ranges.values())
        for memory_id, slot_range in slot_ranges.items():
            text = texts[memory_id]
            first_passage = split_passages(text)[0] if slot_range.passage_count > 1 else text
            [vector] = compute_vectors(embedder, [first_passage])
            if (
                len(vector) == state.dimensions
                and vector @ stored_vectors[slot_range.slot][0] > _SAME_MODEL_COSINE
            ):
                return True
        return not slot_ranges


def _calibrate_embedder(embedder: Embedder) -> CosineCalibration:
    try:
        built_in = get_model_spec(embedder.name).calibration
        return built_in or measure_calibration(partial(compute_vectors, embedder))
    except ModelUnavailable:
        raise
    except EmbeddingError:  # such as a lookup table that lacks the probe sentences
        return DEFAULT_CALIBRATION


def _check_model_name(state: NamespaceState, embedder: Embedder) -> None:
    names = {state.model or UNNAMED_MODEL, embedder.name}
    if len(names) == 2 and UNNAMED_MODEL not in names:
        raise _create_mismatch_error(state, embedder)


def _create_mismatch_error(state: NamespaceState, embedder: Embedder) -> ModelMismatch:
    model = state.model or "caller-supplied"
    origin = f" from {state.model_source}" if state.model_source not in (None, state.model) else ""
    return ModelMismatch(
        f"This store's vectors came from another model ({model}{origin}, "
        f"{state.dimensions} dimensions) than this embedder ({embedder.name}). "
        "Use that model, or switch with `salience reembed`."
    )
