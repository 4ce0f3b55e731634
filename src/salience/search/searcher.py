"""The search pipeline: parse, embed, retrieve, rank, fetch, rerank, record usage."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from salience.embedding.calibration import DEFAULT_CALIBRATION, CosineCalibration
from salience.embedding.model_spec import get_model_spec
from salience.embedding.ranking_weights import DEFAULT_WEIGHTS, RankingWeights
from salience.embedding.vectors import normalize_vector
from salience.models.memory import Hit, Memory
from salience.models.scoring import ScoreWeights
from salience.search.backfill import try_backfill
from salience.search.calibration import RELEVANCE_FLOOR
from salience.search.candidates import retrieve_candidates
from salience.search.corrections import demote_outdated_hits
from salience.search.echoes import EchoDetector
from salience.search.features import CandidateFeatures
from salience.search.indexing import hash_name, split_indexed_passages
from salience.search.matching import KeywordMatcher
from salience.search.query_parser import ParsedQuery, parse_query
from salience.search.ranking import rank_candidates, score_passages
from salience.search.request import SearchRequest
from salience.search.reranking import RERANK_DEPTH, rerank_hits
from salience.search.vectorizer import Vectorizer, validate_dimensions
from salience.storage.backend import Backend
from salience.storage.index import Array, Boost, IndexSearch
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table
from salience.storage.usage import UsageTracker
from salience.utils.datetimes import to_micros, to_time_zone
from salience.utils.redaction import redact_text
from salience.utils.validation import MAX_K, validate_query

_EXTRA_HITS = 5  # fetched beyond k, because one of them may correct a hit in the top k
_BACKFILL_MATCH_COUNT = 40
_BELOW_ECHO_FACTOR = 0.6  # on relevance, so that a search for a turn's own text ranks it first

type _HitsBySlot = dict[int, Hit]


class Snapshot(NamedTuple):
    """A namespace within one read transaction."""

    table: Table
    index_search: IndexSearch
    boost: Boost


class PreparedQuery(NamedTuple):
    """The input of retrieval. Without `text`, memories are ranked by cosine alone."""

    text: str | None
    vector: Array | None
    parsed: ParsedQuery | None = None
    """None if nothing was embedded. `text` is then parsed in the retrieval transaction."""
    calibration: CosineCalibration = DEFAULT_CALIBRATION
    weights: RankingWeights = DEFAULT_WEIGHTS


class FetchedCandidates(NamedTuple):
    """Parallel sequences."""

    slots: Array
    memories: list[Memory | None]
    """None for one that cannot be served: it is an echo, or fails the filter."""
    features: CandidateFeatures


class _RankedSlots(NamedTuple):
    """The output of ranking: parallel lists, best first."""

    slots: list[int]
    similarities: list[float]
    signals: list[dict[str, float]]


@dataclass(frozen=True, slots=True)
class Searcher:
    """Searches the memories of `namespace` that pass `memory_filter` at time `now`."""

    backend: Backend
    vectorizer: Vectorizer
    usage: UsageTracker
    namespace: str
    memory_filter: MemoryFilter
    now: datetime
    default_weights: ScoreWeights
    """Used if the request has no weights and the namespace has none saved."""
    backfill_timeout: float
    """How many seconds a search may spend embedding memories that have no vector."""

    def search(self, request: SearchRequest) -> list[Hit]:
        """Return the top hits for `request`, best first."""
        query = self.prepare_query(request)
        if query is None:
            return []
        if request.rerank:
            return self._search_and_rerank(query, request)
        with self.open_snapshot(request.weights) as snapshot:
            hits = self._find_hits(snapshot, query, request)
            if request.track and hits:
                self._record_usage(snapshot.index_search, hits)
        return list(hits.values())

    def _search_and_rerank(self, query: PreparedQuery, request: SearchRequest) -> list[Hit]:
        """Search in two transactions, because a reranker may be slow or may use the store."""
        first_stage = replace(request, k=max(request.k, RERANK_DEPTH), min_score=None)
        with self.open_snapshot(request.weights) as snapshot:
            hits = self._find_hits(snapshot, query, first_stage)
            previous_turns = self._fetch_previous_turns(snapshot, list(hits)[:RERANK_DEPTH])
        reranker = request.rerank if callable(request.rerank) else None
        text = _redact_query(request.query)
        hits = rerank_hits(text, hits, previous_turns, reranker, snapshot.boost)
        hits = _select_hits(hits, request)
        if request.track and hits:
            with self.open_snapshot(request.weights) as (table, index, _):
                is_renumbered = table.state.generation != snapshot.table.state.generation
                self._record_usage(None if is_renumbered else index, hits)
        return list(hits.values())

    def _fetch_previous_turns(self, snapshot: Snapshot, slots: list[int]) -> dict[int, str]:
        """Return the content of the turn before each of `slots`, if one passes the filter."""
        stored = snapshot.index_search.get_ranking_features(np.array(slots, np.intp))
        pairs = zip(slots, stored["previous"].tolist(), strict=True)
        previous_slots = {slot: previous for slot, previous in pairs if previous >= 0}
        turns = snapshot.table.get_by_slots(self.memory_filter, self.now, previous_slots.values())
        return {
            slot: turns[previous].content
            for slot, previous in previous_slots.items()
            if previous in turns
        }

    def prepare_query(self, request: SearchRequest) -> PreparedQuery | None:
        """Validate and redact the query, and embed it if needed. None if nothing can match."""
        vector = request.vector
        if vector is not None:
            vector = normalize_vector(vector, "The query vector")
        if request.query is None or (request.mode == "vector" and vector is not None):
            return PreparedQuery(None, vector)
        text = _redact_query(request.query)
        if not text.strip():
            return None
        if request.needs_embedding:
            return self._parse_and_embed(text, vector_only=request.mode == "vector")
        return PreparedQuery(text, None if request.mode == "keyword" else vector)

    def _parse_and_embed(self, text: str, *, vector_only: bool) -> PreparedQuery | None:
        """Parse `text`, then embed it outside the transaction. None if the namespace is empty."""
        with self.open_snapshot(None) as (table, index, _):
            parsed = self.parse_query(index, text)
            state = table.state
            priority_slots = None
            if self.backfill_timeout and table.count_unembedded(limit=1):
                # The vectors of the top keyword matches affect this search the most.
                matcher = KeywordMatcher(index, parsed.terms)
                priority_slots = set(matcher.find_top_slots(_BACKFILL_MATCH_COUNT).tolist())
        if not state.size:
            return None
        embedded_text = text if vector_only else parsed.topic
        vector = self.vectorizer.embed_query(state, embedded_text, required=vector_only)
        if vector is None:
            return PreparedQuery(text, None, parsed)
        if priority_slots is not None:
            try_backfill(self.vectorizer, self.namespace, self.backfill_timeout, priority_slots)
        if vector_only:
            return PreparedQuery(None, vector)
        weights = get_model_spec(state.model or "").ranking_weights
        return PreparedQuery(text, vector, parsed, self.vectorizer.get_calibration(state), weights)

    def parse_query(self, index: IndexSearch, text: str) -> ParsedQuery:
        """Parse `text`, recognizing the authors in `index`."""
        return parse_query(text, self.now, lambda name: index.has_author(hash_name(name)))

    def retrieve_candidates(
        self, snapshot: Snapshot, matcher: KeywordMatcher, query: PreparedQuery, k: int
    ) -> tuple[Array, CandidateFeatures]:
        """Return the slots and features of the candidates for the top `k` of the parsed `query`."""
        table, index, _ = snapshot
        parsed = query.parsed
        assert parsed is not None
        if not (parsed.is_period_only and parsed.date_range):
            return retrieve_candidates(index, matcher, parsed, query.vector, k)
        # The memories of the period may share no word with the query.
        period = self.memory_filter.where("created_at", "gte", to_micros(parsed.date_range.start))
        period = period.where("created_at", "lt", to_micros(parsed.date_range.end))
        slots = np.sort(np.array(table.select_slots_by_creation_time(period, self.now), np.intp))
        if len(slots) > k:
            slots = slots.take(index.select_top_k(slots, np.ones(len(slots)), k))
        return retrieve_candidates(index, matcher, parsed, query.vector, k, slots)

    def retrieve_without_echoes(
        self, snapshot: Snapshot, matcher: KeywordMatcher, query: PreparedQuery, limit: int
    ) -> FetchedCandidates:
        """Return candidates for the top `limit`. An echo gets no match, so it raises no turn."""
        assert query.text is not None
        detector = EchoDetector(query.text)
        depth = limit
        while True:
            slots, features = self.retrieve_candidates(snapshot, matcher, query, depth)
            fetched = snapshot.table.get_by_slots(self.memory_filter, self.now, slots.tolist())
            echo_slots = {slot for slot, memory in fetched.items() if detector.is_echo(memory)}
            if len(echo_slots) <= depth or depth >= MAX_K:
                break
            depth = min(2 * len(echo_slots), MAX_K)
        memories = [None if slot in echo_slots else fetched.get(slot) for slot in slots.tolist()]
        is_echo = np.array([slot in echo_slots for slot in slots.tolist()], np.bool_)
        features = replace(
            features,
            tf_weights=features.tf_weights * ~is_echo,
            cosines=None if features.cosines is None else np.where(is_echo, 0, features.cosines),
            passes_filter=np.array([memory is not None for memory in memories], np.bool_),
        )
        return FetchedCandidates(slots, memories, features)

    def _find_hits(
        self, snapshot: Snapshot, query: PreparedQuery, request: SearchRequest
    ) -> _HitsBySlot:
        """Retrieve, rank and fetch the top `request.k` hits, best first."""
        table, index, boost = snapshot
        if query.vector is not None:
            validate_dimensions(table.state, len(query.vector))
        matcher = None
        if query.text is None:
            assert query.vector is not None
            hits = self._fetch_hits(snapshot, _rank_by_cosine(index, query.vector, request.k))
        else:
            parsed = query.parsed or self.parse_query(index, query.text)
            query = query._replace(parsed=parsed)
            matcher = KeywordMatcher(index, parsed.terms)
            hits = self._find_text_hits(snapshot, matcher, query, request)
            demote_outdated_hits(table, index, boost, hits)
        hits = _select_hits(hits, request)
        if hits and index.passage_count > index.memory_count:
            attach_passages(index, matcher, query, hits)
        if hits and request.score_by_cosine:
            _assign_cosine_scores(index, query.vector, hits)
        return hits

    def _find_text_hits(
        self,
        snapshot: Snapshot,
        matcher: KeywordMatcher,
        query: PreparedQuery,
        request: SearchRequest,
    ) -> _HitsBySlot:
        """Rank by relevance. That decays from the best match, so rank again if it is an echo."""
        assert query.text is not None
        index = snapshot.index_search
        slots, features = self.retrieve_candidates(snapshot, matcher, query, request.k)
        hits = self._fetch_hits(
            snapshot, _rank_by_relevance(index, slots, features, query, request)
        )
        if hits and EchoDetector(query.text).is_echo(next(iter(hits.values())).memory):
            slots, _, features = self.retrieve_without_echoes(snapshot, matcher, query, request.k)
            ranked = _rank_by_relevance(index, slots, features, query, request, _BELOW_ECHO_FACTOR)
            for slot, hit in self._fetch_hits(snapshot, ranked).items():
                hits[slot] = max(hit, hits.get(slot, hit), key=lambda each: each.score)
        return hits

    def _fetch_hits(self, snapshot: Snapshot, ranked: _RankedSlots) -> _HitsBySlot:
        memories = snapshot.table.get_search_results(self.memory_filter, self.now, ranked.slots)
        memories = self.usage.apply_counts(memories)
        build_hit = snapshot.boost.build_hit
        hits = map(build_hit, memories, ranked.similarities, ranked.signals, strict=True)
        return dict(zip(ranked.slots, hits, strict=True))

    def _record_usage(self, index: IndexSearch | None, hits: Mapping[int, Hit]) -> None:
        """Count a use of each of `hits`. `index` is None if their slots are no longer valid."""
        counts = self.usage.record_uses("access_count", [hit.memory for hit in hits.values()])
        self.usage.record_served(self.namespace, "recall", calls=1, memories=len(hits))
        if index is not None:
            index.record_access_counts(dict(zip(hits, counts, strict=True)))

    @contextmanager
    def open_snapshot(self, weights: ScoreWeights | None) -> Iterator[Snapshot]:
        """Open a read transaction that scores with `weights`, or else with the defaults."""
        with self.backend.open_search(self.namespace) as (table, create_search):
            weights = weights or table.state.saved_weights or self.default_weights
            boost = Boost(weights, to_time_zone(self.now, UTC))  # local time is slow to subtract
            yield Snapshot(table, create_search(self.memory_filter, boost), boost)


def _redact_query(query: str | None) -> str:
    """Validate `query` and remove its secrets, since it may be sent to an endpoint."""
    text, _ = redact_text(validate_query(query))
    return text


def _rank_by_cosine(index: IndexSearch, vector: Array, k: int) -> _RankedSlots:
    slots, cosines = index.find_nearest(vector, k)
    similarities = [max(-1.0, min(cosine, 1.0)) for cosine in cosines.tolist()]
    return _RankedSlots(slots.tolist(), similarities, [{} for _ in similarities])


def _rank_by_relevance(
    index: IndexSearch,
    slots: Array,
    features: CandidateFeatures,
    query: PreparedQuery,
    request: SearchRequest,
    factor: float = 1.0,
) -> _RankedSlots:
    assert query.parsed is not None
    ranking = rank_candidates(query.parsed, features, query.calibration, query.weights)
    ranking = replace(ranking, relevance=factor * ranking.relevance)
    relevance = ranking.relevance
    if request.relevant_only:
        relevance = relevance * (relevance >= RELEVANCE_FLOOR)
    top = index.select_top_k(slots, relevance, request.k + _EXTRA_HITS)
    return _RankedSlots(
        slots.take(top).tolist(), relevance.take(top).tolist(), ranking.split_by_signal(top)
    )


def attach_passages(
    index: IndexSearch, matcher: KeywordMatcher | None, query: PreparedQuery, hits: _HitsBySlot
) -> None:
    """Set `passage` on each of `hits` that has several. Without `matcher`, cosines decide."""
    slots = np.array(list(hits))
    passage_counts = index.get_ranking_features(slots)["passage_count"]
    is_split = passage_counts > 1
    cosines = {}
    if query.vector is not None and is_split.any():
        cosines = index.compute_passage_cosines(slots[is_split], query.vector)
    for slot, count in zip(
        slots[is_split].tolist(), passage_counts[is_split].tolist(), strict=True
    ):
        if matcher is None or query.parsed is None:
            scores = cosines[slot]
        else:
            bm25_scores = matcher.score_passages(np.arange(slot, slot + count))
            scores = score_passages(
                query.parsed, bm25_scores, cosines.get(slot), query.calibration, query.weights
            )
        passages = split_indexed_passages(hits[slot].memory.content, count)
        hits[slot] = replace(hits[slot], passage=passages[scores.argmax()])


def _assign_cosine_scores(index: IndexSearch, vector: Array | None, hits: _HitsBySlot) -> None:
    """Score each of `hits` by its best passage's cosine to `vector`, or else by its relevance.

    A score is capped at the preceding one, so that sorting by it preserves the order.
    """
    cosines = {} if vector is None else index.compute_passage_cosines(np.array(list(hits)), vector)
    score = 1.0
    for slot, hit in hits.items():
        similarity = cosines[slot].max() if slot in cosines else hit.breakdown.similarity
        score = min(score, float(similarity))
        hits[slot] = replace(hit, score=score)


def _select_hits(hits: _HitsBySlot, request: SearchRequest) -> _HitsBySlot:
    """Return the top `request.k` of the `hits` that pass its thresholds, by descending score."""
    slots = sorted(hits, key=lambda slot: -hits[slot].score)
    if request.min_score is not None:
        slots = [slot for slot in slots if hits[slot].score >= request.min_score]
    if request.relevant_only:
        slots = [slot for slot in slots if hits[slot].breakdown.similarity >= RELEVANCE_FLOOR]
    return {slot: hits[slot] for slot in slots[: request.k]}
