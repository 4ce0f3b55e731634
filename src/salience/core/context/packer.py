"""Packing memories into a token budget, one line each, with their updates."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from salience.core.context import rendering
from salience.core.context.excerpts import Candidate
from salience.core.context.rendering import Line
from salience.models.context import Context, OmittedMemory, TokenCounter
from salience.models.link import POSSIBLE_CONFIDENCE
from salience.models.memory import RAW_TYPES, LinkedMemory, Memory

BUDGET_FULL = "the budget was full"

# Truncating a short memory can invert its meaning, so one within both limits is never truncated.
_SHORT_TEXT_CHARS = 240
_SHORT_TEXT_TOKENS = 80  # in Chinese, 240 characters are several sentences
_MIN_EXCERPT_CHARS = 20
_EXCERPT_STEP_CHARS = 8
_MAX_CHARS_PER_TOKEN = 24
_MIN_LINE_LIMIT = 60  # tokens
_EXCERPT_DIVISOR = 4  # an excerpt takes at most this fraction of the budget
# These two divide the remaining tokens.
_WHOLE_RAW_DIVISOR = 8
_RAW_EXCERPT_DIVISOR = 3
_MAX_CHAIN_LENGTH = 3


class Share(NamedTuple):
    """A part of the budget."""

    token_limit: int
    """The packer's `used_tokens` at which the share is exhausted."""
    reason: str
    """Why a memory that exceeds it is omitted."""


class ContextPacker:
    """Adds lines while they fit in `budget`, and counts the whole text again at the end."""

    def __init__(
        self,
        budget: int,
        count_tokens: TokenCounter,
        get_updates: Callable[[Memory], Sequence[LinkedMemory]],
        excluded_ids: Collection[str],
    ) -> None:
        """`get_updates` returns newest first. The memories in `excluded_ids` are never added."""
        self.budget = budget
        self.used_tokens = 0
        self.items: dict[str, Line] = {}
        self.omitted: dict[str, OmittedMemory] = {}
        self._count_tokens = count_tokens
        self._get_updates = get_updates
        self._excluded_ids = excluded_ids
        self._sections: set[str] = set()
        self._sessions: set[str | None] = set()

    def reserve_footer(self, max_omitted_count: int) -> None:
        """Reserve the tokens of a footer that reports up to `max_omitted_count` memories."""
        self.used_tokens += self._count_tokens(rendering.format_footer(max_omitted_count))

    def create_share(self, token_count: int, owner: str) -> Share:
        """Return a share of the next `token_count` tokens, for the memories that `owner` names."""
        reason = f"it did not fit in the share of the budget for {owner}"
        return Share(self.used_tokens + token_count, reason)

    def add_candidate(self, candidate: Candidate, section: str, share: Share) -> bool:
        """Add `candidate` and its updates to `section`. Return False if it exceeds `share`."""
        return self._add_with_updates(candidate, section, share, (len(self.items),))

    def record_omitted(self, memories: Iterable[Memory]) -> None:
        """Record `memories`, the next candidates when the budget was exhausted, as omitted."""
        for memory in memories:
            if memory.id not in self.items and memory.id not in self.omitted:
                reason = "it ranks below one that did not fit"
                self.omitted[memory.id] = OmittedMemory(memory, reason)

    def build_context(self, eligible_count: int, turn_slots: Mapping[str, int]) -> Context:
        """Return the context. `eligible_count` is how many memories could have been served.

        `turn_slots` orders, by id, the turns that have the same time.
        """
        items = list(self.items.values())
        omitted = list(self.omitted.values())
        eligible_count = max(eligible_count, len(items))
        while True:
            omitted_count = eligible_count - len(items)
            text = rendering.render_context(items, omitted_count, turn_slots)
            tokens = self._count_tokens(text) if text else 0
            if tokens <= self.budget:
                break
            if not items:
                text = ""
                tokens = 0
                break
            # A caller's counter may count more for the whole text than for the sum of its lines.
            omitted.insert(0, OmittedMemory(items.pop().memory, BUDGET_FULL))
        memories = tuple(item.memory for item in items)
        return Context(text, tokens, memories, omitted_count, tuple(omitted))

    def _add_with_updates(
        self, candidate: Candidate, section: str, share: Share, position: tuple[int, ...]
    ) -> bool:
        """`position` sorts the lines of `section`. An update extends that of the older memory."""
        memory = candidate.memory
        if memory.id in self.items:
            return True
        updates = self._get_updates(memory)
        best = max(updates, key=lambda linked: linked.confidence, default=None)

        def add_updates(links: Iterable[LinkedMemory]) -> bool:
            if len(position) > _MAX_CHAIN_LENGTH:
                return False
            added = [
                self._add_with_updates(
                    Candidate(linked.memory), section, share, (*position, updates.index(linked))
                )
                for linked in links
            ]
            return all(added)

        # If only one of the two fits, it should be the one that is probably true.
        if best and best.is_confident:
            add_updates([best])
        if memory.id in self._excluded_ids:
            return add_updates(updates)
        if not self._add_line(candidate, section, share, position, best):
            return False
        if best and add_updates(updates) and best.confidence < POSSIBLE_CONFIDENCE:
            # An unlikely update needs no label once the reader can judge it.
            self.used_tokens -= self._count_line_tokens(self.items[memory.id].text)
            self._add_line(candidate, section, Share(self.budget, BUDGET_FULL), position, None)
        return True

    def _add_line(
        self,
        candidate: Candidate,
        section: str,
        share: Share,
        position: tuple[int, ...],
        update: LinkedMemory | None,
    ) -> bool:
        """Add one line, truncated if necessary, with a label for `update`."""
        memory = candidate.memory
        section = rendering.route_to_section(memory, section)
        is_conversation = section == rendering.CONVERSATIONS
        heading_tokens = 0
        if section not in self._sections:
            heading_tokens = self._count_line_tokens(rendering.format_section(section, memory))
        elif is_conversation and memory.session not in self._sessions:
            heading_tokens = self._count_line_tokens("")
        max_tokens = min(share.token_limit, self.budget) - self.used_tokens - heading_tokens
        text = self._fit_line(
            candidate, update, max_tokens, is_personal=section == rendering.PERSONAL
        )
        if text is None:
            self.omitted[memory.id] = OmittedMemory(memory, self._explain_omission(share))
            return False
        self.omitted.pop(memory.id, None)
        self.items[memory.id] = Line(memory, section, text, position)
        self._sections.add(section)
        if is_conversation:
            self._sessions.add(memory.session)
        self.used_tokens += heading_tokens + self._count_line_tokens(text)
        return True

    def _explain_omission(self, share: Share) -> str:
        if share.token_limit < self.budget:
            return share.reason
        pinned = (item.text for item in self.items.values() if item.section == rendering.PINNED)
        pinned_tokens = sum(map(self._count_line_tokens, pinned))
        if not pinned_tokens:
            return BUDGET_FULL
        return f"{BUDGET_FULL}, and pinned memories took {pinned_tokens:,} tokens of it"

    def _count_line_tokens(self, line: str) -> int:
        return self._count_tokens(line + "\n")

    def _fit_line(
        self,
        candidate: Candidate,
        update: LinkedMemory | None,
        max_tokens: int,
        *,
        is_personal: bool,
    ) -> str | None:
        """Return the line for `candidate` within `max_tokens`, or None if no excerpt fits."""
        memory = candidate.memory
        text = candidate.full_text

        def format_line(body: str) -> str:
            return rendering.format_line(memory, body, update=update, is_personal=is_personal)

        is_short = len(text) <= _SHORT_TEXT_CHARS and self._count_tokens(text) <= _SHORT_TEXT_TOKENS
        whole_limit = max_tokens
        excerpt_limit = self.budget // _EXCERPT_DIVISOR
        if memory.type in RAW_TYPES and not (is_short or memory.pinned):
            # Each long turn or commit gets less than the one before, so that about ten fit.
            whole_limit = min(max(max_tokens // _WHOLE_RAW_DIVISOR, _MIN_LINE_LIMIT), max_tokens)
            excerpt_limit = max_tokens // _RAW_EXCERPT_DIVISOR if candidate.passage else 0
            if candidate.token_limit:
                excerpt_limit = candidate.token_limit
                whole_limit = min(excerpt_limit, max_tokens)
        if is_short or len(text) <= whole_limit * _MAX_CHARS_PER_TOKEN:
            line = format_line(text)
            if self._count_line_tokens(line) <= whole_limit:
                return line
            if is_short:
                return None
        if candidate.token_limit and max_tokens < _MIN_LINE_LIMIT:
            return None  # a few words of a plan or a report say nothing
        max_tokens = min(max_tokens, max(excerpt_limit, _MIN_LINE_LIMIT))
        low = _MIN_EXCERPT_CHARS
        high = min(len(text) + 2 * _EXCERPT_STEP_CHARS, max_tokens * _MAX_CHARS_PER_TOKEN)
        longest_line = None
        while low <= high:
            middle = (low + high) // 2
            line = format_line(candidate.cut_excerpt(middle))
            if self._count_line_tokens(line) <= max_tokens:
                longest_line = line
                low = middle + _EXCERPT_STEP_CHARS
            else:
                high = middle - _EXCERPT_STEP_CHARS
        return longest_line
