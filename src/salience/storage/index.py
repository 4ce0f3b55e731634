"""The interface of a backend's search index, which supplies candidates to `salience.search`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from salience.models.memory import Hit, Memory
from salience.models.scoring import ScoreWeights
from salience.storage.namespace import NamespaceState, SlotRange

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = Any  # NumPy is slow to import, so only code that computes with it imports it

MAX_TERM_COUNT = 15
"""The highest count that a posting can hold."""
COUNT_BITS = MAX_TERM_COUNT.bit_length()

ANALYZER_VERSION = 2
"""Version 1 has postings for each memory. Version 2 has them for each passage and for fields, and
labels for the words of errors."""

INDEX_CORRUPT_MESSAGE = "The store's search index is damaged. Run `salience verify --repair`."

BRUTE_FORCE_LIMIT = 4000
"""The number of memories at which scoring all of them takes about as long as an index search."""

TimestampRange = tuple[float, float]
"""A start and an end, in seconds since the epoch."""


def has_outdated_index(state: NamespaceState) -> bool:
    """Return whether an earlier analyzer indexed the namespace of `state`."""
    return state.size > 0 and state.analyzer_version < ANALYZER_VERSION


class RankingFeatures(NamedTuple):
    """The ranking inputs of one memory, other than its terms and vectors."""

    created_at: float
    importance: float
    uses: int
    """The memory's `access_count`."""
    length: int
    """The number of terms."""
    session: int
    """A 32-bit hash, as is `author`; 0 for none."""
    author: int
    previous: int
    """The slot of the session's previous turn, or -1."""
    flags: int


FEATURE_TYPE_CODES = "dfIIIIiI"
"""The type code of each field of `RankingFeatures`, for both `struct` and NumPy."""


class IndexEntry(NamedTuple):
    """The indexed data of one memory."""

    slot_range: SlotRange
    features: RankingFeatures
    passage_terms: Sequence[Mapping[int, int]]
    """For each passage from the first, its term counts by 36-bit term hash."""
    vectors: Array | None
    """One unit vector for each passage."""


class Index(Protocol):
    """The search index of one namespace, within one transaction."""

    def append(self, entries: Sequence[IndexEntry]) -> None:
        """Add `entries`, whose slots directly follow the allocated slots."""

    def put_vectors(self, vectors: Mapping[int, Array]) -> None:
        """Store `vectors`, keyed by first slot, for memories that were added without them."""

    def replace_terms(self, entry: IndexEntry) -> None:
        """Replace the postings at the slots of `entry` with its own."""

    def get_vectors(self, slot_ranges: Collection[SlotRange]) -> dict[int, Array]:
        """Return, by first slot, the vectors of the embedded memories at `slot_ranges`."""

    def delete(self, slot_ranges: Collection[SlotRange]) -> None:
        """Delete the entries at `slot_ranges`."""

    def clear(self) -> None:
        """Delete all entries."""


class Boost(NamedTuple):
    """The weights and the time with which a similarity is converted into a score."""

    weights: ScoreWeights
    now: datetime

    def build_hit(self, memory: Memory, similarity: float, signals: Mapping[str, float]) -> Hit:
        """Return the hit for `memory`, scored from `similarity`, with `signals` attached."""
        age_secs = (self.now - memory.created_at).total_seconds()
        breakdown = self.weights.compute_breakdown(
            similarity, age_secs, memory.importance, memory.access_count
        )
        return Hit(memory, breakdown.total, breakdown, signals, passage=memory.content)

    def compute_multipliers(self, features: Array) -> Array:
        """Return the ratio of score to positive similarity for each record of `features`."""
        import numpy as np

        age_secs = self.now.timestamp() - features["created_at"]
        use_counts = features["uses"].astype(np.float32)  # tanh is much slower on float64
        recency, importance, usage = self.weights.compute_bonuses(
            age_secs, features["importance"], use_counts, np
        )
        multipliers: Array = 1 + recency + importance + usage
        return multipliers


class PassageLayout(NamedTuple):
    """Arrays by slot, valid at least for the passages and memories that have a query term."""

    indices: Array
    """The index of each passage within its memory."""
    counts: Array
    """At a memory's first slot, a number of passages that includes all that have a query term."""

    def get_first_slots(self, slots: Array) -> Array:
        """Return the first slot of the memory that each of `slots` belongs to."""
        first_slots: Array = slots - self.indices[slots]
        return first_slots

    def expand_slots(self, first_slots: Array) -> tuple[Array, Array]:
        """Return the passages' slots for `first_slots`, and where each memory starts in them."""
        import numpy as np

        counts = np.maximum(self.counts[first_slots], 1).astype(np.intp)
        starts = np.cumsum(counts) - counts
        return np.repeat(first_slots - starts, counts) + np.arange(counts.sum()), starts


class Postings:
    """The sorted posting list of each query term, unpacked on demand.

    A posting is one integer. From its high bits to its low bits, it holds the term's item of
    `prefixes`, a passage's slot, and the term's count in that passage.
    """

    def __init__(
        self,
        posting_lists: list[Array],
        prefixes: Array,
        slot_mask: int,
        lengths: Array,
        layout: PassageLayout | None,
    ) -> None:
        self._posting_lists = posting_lists
        self._prefixes = prefixes
        self._slot_mask = slot_mask
        self.document_frequencies = [len(postings) for postings in posting_lists]
        """The number of passages that contain each term."""
        self.lengths = lengths
        """By slot, `compute_passage_length` of each passage that contains any of the terms."""
        self.layout = layout
        """None if every posting is at a memory's first slot."""

    def unpack(self, term_indices: Sequence[int] | None = None) -> tuple[Array, Array]:
        """Return the concatenated slots and frequencies of all terms, or of `term_indices`."""
        import numpy as np

        posting_lists = self._posting_lists
        if term_indices is not None:
            posting_lists = [posting_lists[index] for index in term_indices]
        postings = np.concatenate(posting_lists)
        return postings >> COUNT_BITS & self._slot_mask, postings & MAX_TERM_COUNT

    def get_term_counts(self, slots: Array, term_indices: Sequence[int] | None = None) -> Array:
        """Return a frequency matrix: all terms or `term_indices` as rows, `slots` as columns."""
        if term_indices is None:
            term_indices = range(len(self._posting_lists))
        keys = self._prefixes.take(term_indices)[:, None] | slots << COUNT_BITS
        matches = keys.copy()
        for term_keys, term_matches, index in zip(keys, matches, term_indices, strict=True):
            postings = self._posting_lists[index]
            if len(postings):
                postings.take(postings.searchsorted(term_keys), out=term_matches, mode="clip")
        matches ^= keys  # where a posting has the same key, this leaves only its frequency
        counts: Array = matches * (matches <= MAX_TERM_COUNT)
        return counts


def compute_passage_length(length: Any, passage_count: Any) -> Any:
    """Return the mean of `length` terms over `passage_count` passages, which have similar sizes."""
    return (length + passage_count - 1) // passage_count


class IndexSearch(Protocol):
    """Searches of one namespace's index, with a `MemoryFilter` and a `Boost`.

    A memory is identified by its first slot. Only `find_nearest`, `select_top_k` and
    `get_filtered_slots` apply the filter, and their `time_range` further limits `created_at`.
    """

    @property
    def memory_count(self) -> int:
        """The number of indexed memories."""

    @property
    def passage_count(self) -> int:
        """The number of indexed passages."""

    @property
    def mean_length(self) -> float:
        """The mean number of terms in a passage."""

    def find_nearest(
        self,
        vector: Array,
        limit: int,
        time_range: TimestampRange | None = None,
        *,
        exact_k: int | None = None,
    ) -> tuple[Array, Array]:
        """Return the slots and cosines of the top `limit` memories by boosted cosine to `vector`.

        The best comes first. With `exact_k`, only the top `exact_k` are guaranteed to be included,
        and the order is approximate.
        """

    def select_top_k(
        self, slots: Array, values: Array, limit: int, time_range: TimestampRange | None = None
    ) -> Array:
        """Return the indices in `slots` of the top `limit` memories by boosted value, best first.

        `values` must not be negative.
        """

    def get_filtered_slots(self, time_range: TimestampRange | None = None) -> Array | None:
        """Return the sorted slots that match the filter and `time_range`.

        Return None unless they limit the memories to at most `BRUTE_FORCE_LIMIT`.
        """

    def compute_cosines(self, slots: Array, vector: Array) -> Array:
        """Return for each of `slots` its best passage's cosine to `vector`; NaN if unembedded."""

    def compute_passage_cosines(self, slots: Array, vector: Array) -> dict[int, Array]:
        """Return, by slot, the passages' cosines to `vector` of the embedded ones among `slots`."""

    def get_unit_vectors(self, slots: Array) -> Array:
        """Return the vector of the first passage of each of `slots`; NaN if unembedded."""

    def get_postings(self, terms: Sequence[int]) -> Postings:
        """Return the postings of the term hashes in `terms`."""

    def get_ranking_features(self, slots: Array) -> Array:
        """Return a record for each slot: the fields of `RankingFeatures`, and `passage_count`."""

    def get_adjacent_turns(self, slots: Array) -> Array:
        """Return the slots of the turns directly before and after `slots`, in any order."""

    def has_author(self, author: int) -> bool:
        """Return whether any memory has the author hash `author`."""

    def record_access_counts(self, access_counts: Mapping[int, int], /) -> None:
        """Make later searches use `access_counts`, by slot, which are not yet written."""
