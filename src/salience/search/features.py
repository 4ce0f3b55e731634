"""The input of ranking: the features of one query's candidates."""

from dataclasses import dataclass

from salience.search.bm25 import TermWeights
from salience.search.date_ranges import DateRange
from salience.storage.index import Array


@dataclass(frozen=True, slots=True)
class CandidateFeatures:
    """Each array has one element per candidate, unless its docstring says otherwise."""

    memory_count: int
    """The number of memories in the namespace."""
    term_weights: TermWeights
    tf_weights: Array
    """The BM25 term-frequency weight of each query term (row) in each candidate (column)."""
    lengths: Array
    """In terms."""
    cosines: Array | None
    """NaN for a memory without a vector. None if the query or every candidate has no vector."""
    created_at: Array
    """In seconds since the epoch."""
    sessions: Array
    """A number that identifies the session, or 0 for a memory without one."""
    previous_indices: Array
    """The index of the preceding turn among the candidates, or -1 if it is not a candidate."""
    is_first_turn: Array
    by_named_author: Array
    flags: Array
    passes_filter: Array
    """False for a turn that cannot be a hit and only contributes to its adjacent turns' scores."""

    def is_created_in(self, date_range: DateRange) -> Array:
        """Return a mask of the candidates that were created in `date_range`."""
        is_after_start = self.created_at >= date_range.start.timestamp()
        mask: Array = is_after_start & (self.created_at < date_range.end.timestamp())
        return mask
