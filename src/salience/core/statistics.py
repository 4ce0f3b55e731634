"""Usage statistics: exact counts of what a store has served, with no extrapolation."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from salience.core.scope import Scope
from salience.models.display import add_display_methods
from salience.models.memory import Memory
from salience.storage.usage import SERVED_RECORD_KIND
from salience.utils import validation

CHANNELS = ("context", "prompt", "recall", "listing")


@dataclass(frozen=True, slots=True)
class ServedTotals:
    """The totals of one channel. A memory counts each time that it is served."""

    calls: int
    """The calls that returned at least one memory."""
    memories: int
    tokens: int
    """The tokens of the text for a model, by `count_tokens` or the caller's counter."""


@add_display_methods
@dataclass(frozen=True, slots=True)
class Stats:
    """A namespace's totals, and the usage of the live memories that one agent sees in it."""

    served: Mapping[str, ServedTotals]
    memories: int
    """The number of live memories, excluding raw types such as commits and turns."""
    never_used: int
    """How many of them no recall or context has returned."""
    oldest_unused: tuple[Memory, ...]

    @property
    def total(self) -> ServedTotals:
        channels = self.served.values()
        return ServedTotals(
            calls=sum(channel.calls for channel in channels),
            memories=sum(channel.memories for channel in channels),
            tokens=sum(channel.tokens for channel in channels),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "served": {channel: asdict(served) for channel, served in self.served.items()},
            "total": asdict(self.total),
            "memories": self.memories,
            "neverUsed": self.never_used,
            "oldestUnused": [memory.to_json() for memory in self.oldest_unused],
        }


def get_stats(scope: Scope, *, unused: int = 5) -> Stats:
    """Return the counts, with up to `unused` of the oldest memories that were never used."""
    validation.validate_int(unused, "unused")
    live, now, _ = scope.get_view(raw=False)
    never_used = live.where("uses", "eq", 0)
    scope.usage.flush()
    with scope.read() as table:
        totals = table.get_records(SERVED_RECORD_KIND)
        counts = table.count(live, now), table.count(never_used, now)
        oldest = table.select(never_used, now, "oldest", unused)
    served = {
        channel: ServedTotals(
            *(totals.get(f"{channel}.{unit}", 0) for unit in ("calls", "memories", "tokens"))
        )
        for channel in CHANNELS
    }
    return Stats(served, *counts, tuple(scope.annotate_memories(oldest)))
