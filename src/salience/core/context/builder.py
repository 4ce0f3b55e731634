"""Dividing the budget of a context among its sections, in order of priority."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from salience.core.briefing import summarize_mined
from salience.core.context import rendering
from salience.core.context.excerpts import Candidate
from salience.core.context.packer import BUDGET_FULL, ContextPacker, Share
from salience.core.context.updates import Updates, read_updates
from salience.core.local_scope import SORT_KEYS
from salience.core.scope import ReadView
from salience.models.context import Context, TokenCounter
from salience.models.link import Link
from salience.models.memory import RAW_TYPES, LinkedMemory, Memory
from salience.storage.namespace import SlotRange
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table

_MIN_TOKENS_PER_LINE = 4
_TOKENS_PER_LINE = 18  # few lines are shorter, so one query nearly always fetches enough rows
_MAX_SKIPPED = 20  # how many memories are tried, in a tiny budget, to find one that fits
_RESERVED_SHARE_DIVISOR = 5  # personal memories get a fifth, at most
_CONVENTION_SHARE_DIVISOR = 3


class Selection(NamedTuple):
    """Memories to serve, the most important first, and their updates."""

    candidates: Sequence[Candidate]
    updates: Updates
    excluded_ids: Collection[str] = ()
    """The reader has these already. Their updates are still served."""

    def exclude_ids(self, exclude: Collection[str]) -> Selection:
        """Return a copy that skips each memory whose `id` or `revision_id` is in `exclude`."""
        excluded = (m for m in self.list_memories() if m.id in exclude or m.revision_id in exclude)
        return self._replace(excluded_ids={memory.id for memory in excluded})

    def list_memories(self) -> list[Memory]:
        """Return the candidates and, transitively, their updates, except for `excluded_ids`."""
        memories = {candidate.memory.id: candidate.memory for candidate in self.candidates}
        pending_ids = list(memories)
        while pending_ids:
            for linked in self.updates.get(pending_ids.pop(), ()):
                if linked.memory.id not in memories:
                    memories[linked.memory.id] = linked.memory
                    pending_ids.append(linked.memory.id)
        return [memory for memory in memories.values() if memory.id not in self.excluded_ids]


class LocalMemories(NamedTuple):
    """What the local store adds to a context, besides its relevant memories."""

    slot_ranges: Mapping[str, SlotRange] = {}
    """Of the relevant turns, by id."""
    pinned: Sequence[Memory] = ()
    checkpoints: Sequence[Memory] = ()
    notes: Sequence[Memory] = ()
    """By descending quality."""


@dataclass
class ContextBuilder:
    """Fills `budget` from the live memories of `view`."""

    table: Table
    view: ReadView
    annotate_memories: Callable[[list[Memory]], list[Memory]]
    budget: int
    count_tokens: TokenCounter
    relevant: Selection
    personal: Selection
    unsaved_links: Sequence[Link]
    local: LocalMemories
    briefing: Sequence[Memory]
    """The mined memories that can be served without being relevant, best first."""
    _updates: Updates = field(init=False)

    def __post_init__(self) -> None:
        self._updates = {memory.id: [] for memory in self.personal.list_memories()}
        self._updates |= self.personal.updates
        self._add_updates(self.relevant.updates)
        self._load_updates(self.relevant.list_memories())

    def build_relevant_context(self) -> Context:
        """Return a context of only the relevant memories."""

        def add_memories(packer: ContextPacker) -> None:
            self._add_personal(packer, Share(self.budget, BUDGET_FULL))
            self._add_relevant(packer, Share(self.budget, BUDGET_FULL))

        eligible_count = len(self.relevant.list_memories()) + len(self.personal.list_memories())
        return self._pack_context(add_memories, eligible_count)

    def build_full_context(self) -> Context:
        """Return the pinned memories, the latest checkpoint, the relevant ones, then the rest."""
        live = self.view.filter
        pinned = self.select_memories(live.where("pinned", "eq", 1))
        pinned += self.local.pinned
        checkpoints = self.select_memories(build_checkpoint_filter(self.view), "newest", 1)
        checkpoints += self.local.checkpoints
        checkpoint = heapq.nlargest(1, checkpoints, key=lambda memory: memory.created_at)
        ranked = live.without_types(*RAW_TYPES, "checkpoint")
        ranked_count, mined_count = self.table.count_with_mined(ranked, self.view.now)
        written_count = ranked_count - mined_count
        written = _QualityCursor(self, ranked.where("mined", "eq", 0), written_count)
        written_count += len(self.local.notes)
        briefing = self.annotate_memories(list(self.briefing))
        conventions = [memory for memory in briefing if memory.type == "convention"]
        mined = sorted(briefing, key=lambda memory: -memory.quality_score)
        reserved_tokens = self.budget // _RESERVED_SHARE_DIVISOR
        convention_tokens = self.budget // _CONVENTION_SHARE_DIVISOR
        selected = *pinned, *checkpoint, *self.relevant.list_memories()
        unranked_ids = {memory.id for memory in (*selected, *mined) if _is_unranked(memory)}

        def add_memories(packer: ContextPacker) -> None:
            whole_budget = Share(self.budget, BUDGET_FULL)
            for section, memories in (rendering.PINNED, pinned), (rendering.CHECKPOINT, checkpoint):
                for memory in memories:
                    packer.add_candidate(Candidate(memory), section, whole_budget)
            self._add_personal(packer, packer.create_share(reserved_tokens, "personal memories"))
            share = packer.create_share(convention_tokens, "the repository's conventions")
            for memory in conventions:
                _add_to_section(packer, memory, share)
            if written_count or mined:
                share = packer.create_share(self._get_relevant_tokens(packer), "relevant memories")
                self._add_relevant(packer, share)
                _add_by_quality(packer, _merge_by_quality(written, self.local.notes), mined)
            self._add_relevant(packer, whole_budget)
            packer.record_omitted(_merge_by_quality(written.fetched, self.local.notes, mined))

        eligible_count = written_count + len(unranked_ids) + len(self.personal.list_memories())
        return self._pack_context(add_memories, eligible_count)

    def select_memories(
        self,
        memory_filter: MemoryFilter,
        sort: str = "quality",
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Memory]:
        """Return one page of the annotated memories that match `memory_filter`."""
        memories = self.table.select(memory_filter, self.view.now, sort, limit, offset)
        self._load_updates(memories)
        return self.annotate_memories(memories)

    def _load_updates(self, memories: Iterable[Memory]) -> None:
        """Read the stored updates of those `memories` whose updates are not yet known."""
        unknown = [memory for memory in memories if memory.id not in self._updates]
        if unknown:
            updates = read_updates(self.table, self.view, unknown, self.unsaved_links)
            self._add_updates({memory.id: updates.get(memory.id, []) for memory in unknown})

    def _add_updates(self, updates: Updates) -> None:
        later = list({linked.memory for links in updates.values() for linked in links})
        annotated = {memory.id: memory for memory in self.annotate_memories(later)} if later else {}
        for memory_id, links in updates.items():
            self._updates[memory_id] = [
                linked._replace(memory=annotated[linked.memory.id]) for linked in links
            ]

    def _get_updates(self, memory: Memory) -> list[LinkedMemory]:
        self._load_updates([memory])
        return self._updates[memory.id]

    def _pack_context(
        self, add_memories: Callable[[ContextPacker], None], eligible_count: int
    ) -> Context:
        """Pack a context, reserving tokens for the footer only if a memory is omitted."""
        excluded_ids = {*self.relevant.excluded_ids, *self.personal.excluded_ids}
        can_all_fit = eligible_count * _MIN_TOKENS_PER_LINE <= self.budget
        for has_footer in (False, True) if can_all_fit else (True,):
            packer = ContextPacker(self.budget, self.count_tokens, self._get_updates, excluded_ids)
            if has_footer:
                packer.reserve_footer(eligible_count)
            add_memories(packer)
            if len(packer.items) >= eligible_count:
                break
        turn_ids = [item.memory.id for item in packer.items.values() if item.memory.is_turn]
        slot_ranges = self.table.get_slot_ranges(turn_ids) if turn_ids else {}
        slot_ranges |= self.local.slot_ranges
        turn_slots = {turn_id: slot_range.slot for turn_id, slot_range in slot_ranges.items()}
        return packer.build_context(eligible_count, turn_slots)

    def _get_relevant_tokens(self, packer: ContextPacker) -> int:
        """Return two thirds of the tokens that `packer` has left."""
        return (self.budget - packer.used_tokens) * 2 // 3

    def _add_personal(self, packer: ContextPacker, share: Share) -> None:
        for candidate in self.personal.candidates:
            packer.add_candidate(candidate, rendering.PERSONAL, share)

    def _add_relevant(self, packer: ContextPacker, share: Share) -> None:
        for candidate in self.relevant.candidates:
            packer.add_candidate(candidate, rendering.RELEVANT, share)


def build_checkpoint_filter(view: ReadView) -> MemoryFilter:
    """Return a filter for the checkpoints of `view` that are on its branch."""
    checkpoints = view.filter.where("type", "eq", "checkpoint")
    branch = view.checkout.branch
    return checkpoints.where("branch", "eq", branch) if branch else checkpoints


class _QualityCursor:
    """The memories that match a filter, by descending quality, fetched lazily in pages."""

    def __init__(self, builder: ContextBuilder, memory_filter: MemoryFilter, count: int) -> None:
        self.fetched: list[Memory] = []
        self._builder = builder
        self._filter = memory_filter
        self._count = count

    def __iter__(self) -> Iterator[Memory]:
        for index in range(self._count):
            if index == len(self.fetched):
                limit = max(index, self._builder.budget // _TOKENS_PER_LINE + _MAX_SKIPPED)
                self.fetched += self._builder.select_memories(self._filter, "quality", limit, index)
            if index < len(self.fetched):
                yield self.fetched[index]


def _add_by_quality(
    packer: ContextPacker, written: Iterable[Memory], mined: Iterable[Memory]
) -> None:
    """Fill the remaining tokens. Mined memories get half, and more only if all written ones fit."""
    whole_budget = Share(packer.budget, BUDGET_FULL)
    mined_tokens = (packer.budget - packer.used_tokens) // 2
    is_capped = False

    def iter_mined_until_capped() -> Iterator[Memory]:
        for memory in mined:
            if is_capped:
                return
            yield memory

    for memory in _merge_by_quality(written, iter_mined_until_capped()):
        if memory.mined:
            tokens_before = packer.used_tokens
            share = packer.create_share(mined_tokens, "mined memories")
            is_capped = not _add_to_section(packer, memory, share)
            mined_tokens -= packer.used_tokens - tokens_before
        elif not _add_to_section(packer, memory, whole_budget) and _is_full(packer):
            return
    for memory in mined:
        if not _add_to_section(packer, memory, whole_budget) and _is_full(packer):
            return


def _add_to_section(packer: ContextPacker, memory: Memory, share: Share) -> bool:
    # A mined memory that was not selected by relevance is served as its summary line only.
    text = summarize_mined(memory) if memory.mined else ""
    return packer.add_candidate(Candidate(memory, text), rendering.get_section(memory), share)


def _is_full(packer: ContextPacker) -> bool:
    """Stop at the first memory that does not fit, so that no lower score displaces a higher one."""
    return bool(packer.items) or len(packer.omitted) > _MAX_SKIPPED


def _merge_by_quality(*rankings: Iterable[Memory]) -> Iterable[Memory]:
    return heapq.merge(*rankings, key=SORT_KEYS["quality"], reverse=True)


def _is_unranked(memory: Memory) -> bool:
    """Return whether `memory` is outside the written memories that are selected by quality."""
    return memory.mined or memory.type in RAW_TYPES or memory.type == "checkpoint"
