"""Building a memory's index entry. Terms are extracted here, identically for every backend."""

from collections import Counter
from functools import lru_cache
from itertools import pairwise

from xxhash import xxh3_64_intdigest, xxh32_intdigest

from salience.embedding.chunking import split_passages
from salience.models.memory import COMMIT_TAG, RAW_TYPES, Memory
from salience.search.analyzer import extract_terms
from salience.search.query_parser import BY_ASSISTANT, IS_RAW, compute_text_flags
from salience.storage.index import (
    ANALYZER_VERSION,
    MAX_TERM_COUNT,
    Array,
    IndexEntry,
    RankingFeatures,
)
from salience.storage.namespace import SlotRange

FIELD_ONLY_COUNT = MAX_TERM_COUNT
"""The count that marks a term which occurs in a memory's fields but not in its first passage."""

_TITLE_KEYS = ("title", "name", "description")
_MAX_FIELD_CHARS = 4000


@lru_cache(maxsize=1 << 16)
def hash_term(term: str) -> int:
    """Return a 36-bit hash of `term`. With a million terms, one lookup in 70,000 collides."""
    return xxh3_64_intdigest(term.encode()) >> 28


def hash_name(name: str | None) -> int:
    """Return a non-zero 32-bit hash of `name`, or 0 for None."""
    return 0 if name is None else xxh32_intdigest(name.encode()) or 1


def get_title(memory: Memory) -> str:
    """Return the string values of the metadata of `memory` that name or describe it."""
    values = map(memory.metadata.get, _TITLE_KEYS)
    return "\n".join(value for value in values if isinstance(value, str))[:_MAX_FIELD_CHARS]


def get_field_text(memory: Memory) -> str:
    """Return the tags, key, module and cited files of `memory` as one text."""
    tag_names = (name for name in memory.tags if name != COMMIT_TAG)
    fields = (memory.key, memory.module, *tag_names, *memory.tags.values(), *memory.files)
    return "\n".join(filter(None, fields))[:_MAX_FIELD_CHARS]


def split_indexed_passages(content: str, passage_count: int) -> list[str]:
    """Return the text of each of the `passage_count` slots of a memory with `content`.

    A caller's own vector has one slot for any length of text, so passages may share a slot.
    """
    if passage_count == 1:
        return [content]
    passages = split_passages(content)
    bounds = [index * len(passages) // passage_count for index in range(passage_count + 1)]
    return [" ".join(passages[start:end]) for start, end in pairwise(bounds)]


def build_index_entry(
    memory: Memory,
    slot_range: SlotRange,
    previous_slot: int | None = None,
    vectors: Array | None = None,
    analyzer_version: int = ANALYZER_VERSION,
) -> IndexEntry:
    """Return the entry for `memory` at `slot_range`, in an index of `analyzer_version`.

    `previous_slot` is that of the preceding turn in its session. `vectors` has a row per passage.
    """
    if analyzer_version == 1:
        terms = extract_terms(memory.content)
        length = len(terms)
        passage_terms = [_count_terms(terms, MAX_TERM_COUNT)]
    else:
        length, passage_terms = _analyze_passages(memory, slot_range.passage_count)
    author = memory.author and memory.author.casefold()
    session_hash = 0
    flags = IS_RAW * (memory.type in RAW_TYPES)
    if memory.session is not None:
        session_hash = hash_name(f"{memory.agent or ''}\0{memory.session}")
        flags |= compute_text_flags(memory.content)
        flags |= BY_ASSISTANT * ("assistant" in (memory.role, author))
    features = RankingFeatures(
        memory.created_at.timestamp(),
        memory.importance,
        memory.access_count,
        length,
        session_hash,
        hash_name(author),
        -1 if previous_slot is None else previous_slot,
        flags,
    )
    return IndexEntry(slot_range, features, passage_terms, vectors)


def _analyze_passages(memory: Memory, passage_count: int) -> tuple[int, list[dict[int, int]]]:
    """Return the number of terms in the content of `memory`, and each passage's term counts.

    The title and the fields belong to the first passage. They add nothing to the length, so that
    they can change without the ranking features.
    """
    term_lists = list(map(extract_terms, split_indexed_passages(memory.content, passage_count)))
    length = sum(map(len, term_lists))
    if memory.metadata:
        term_lists[0] += extract_terms(get_title(memory))
    passage_terms = [_count_terms(terms, FIELD_ONLY_COUNT - 1) for terms in term_lists]
    if memory.key or memory.module or memory.tags or memory.files:
        field_terms = map(hash_term, extract_terms(get_field_text(memory)))
        passage_terms[0] = dict.fromkeys(field_terms, FIELD_ONLY_COUNT) | passage_terms[0]
    return length, passage_terms


def _count_terms(terms: list[str], max_count: int) -> dict[int, int]:
    term_counts = dict.fromkeys(map(hash_term, terms), 1)
    if len(term_counts) == len(terms):
        return term_counts
    return {hash_term(term): min(count, max_count) for term, count in Counter(terms).items()}
