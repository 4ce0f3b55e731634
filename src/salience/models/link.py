"""A relation between a memory and a later one."""

from typing import Literal, NamedTuple

LinkKind = Literal["conflict", "update"]
LinkState = Literal["open", "dismissed"]

MIN_CONFIDENCE = 0.05
"""From this confidence up, a later memory is worth reading beside the earlier one."""
POSSIBLE_CONFIDENCE = 0.25
"""From this confidence up, a context labels the earlier memory even beside the later one."""
OUTDATED_CONFIDENCE = 0.8
"""From this confidence up, the earlier memory is probably outdated."""

LINK_SCAN_KIND = "link_scan"
"""The record kind for which memories the dashboard has searched for links."""
KEPT_KIND = "kept"
"""The record kind, by memory id, for the stale citations that it had when a person kept it."""


class Link(NamedTuple):
    """A judgement that the memory `newer_id` contradicts or updates `older_id`."""

    older_id: str
    newer_id: str
    kind: LinkKind
    confidence: float
    """From 0 to 1."""
    state: LinkState = "open"

    @property
    def ids(self) -> frozenset[str]:
        return frozenset((self.older_id, self.newer_id))

    @property
    def is_confident(self) -> bool:
        return self.confidence >= OUTDATED_CONFIDENCE
