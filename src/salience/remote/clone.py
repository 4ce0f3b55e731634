"""Calls from a clone: each one tells the server what HEAD reaches, and git annotates the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from salience.core.scope import Scope
from salience.git.sync_state import DEFAULT_BRANCH_KEY, get_worktree_key, read_sync_state
from salience.git.tracker import RepositoryTracker
from salience.models.context import Context
from salience.models.memory import Hit, Memory
from salience.remote import protocol
from salience.remote.proxy import Caller


@dataclass(frozen=True, slots=True, kw_only=True)
class CloneCaller(Caller):
    """A `Caller` that syncs `scope`, whose engine is remote, with its worktree at each call."""

    scope: Scope

    def call_operation(
        self, name: str, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if not protocol.OPERATIONS[name].uses_checkout:
            return self.send_call(name, args, kwargs)
        return self._annotate_result(self.send_call(name, args, kwargs, self._describe_checkout()))

    def fetch_context(self, task: str | None, options: Mapping[str, Any]) -> Context:
        """Return the context for `task` and `options`.

        Only git can tell that a note is stale or unmerged. If one is, the context is requested
        again with that information, so `options` must not track usage.
        """
        checkout = self._describe_checkout()
        tracker = self.get_tracker()
        if checkout is None or tracker is None:
            return cast("Context", self.send_call("context", [task], options, checkout))
        assert tracker.worktree is not None
        is_tracked = tracker.is_tracked(read_sync_state(self.scope))
        key = get_worktree_key(tracker.worktree) if is_tracked else DEFAULT_BRANCH_KEY
        annotations: dict[str, Any] = {}
        checkout |= {"worktree_key": key, "annotations": annotations}
        while True:
            context: Context = self.send_call("context", [task], options, checkout)
            served = [memory for memory in context.memories if memory.id not in annotations]
            changes = {
                memory.id: _get_annotation(annotated)
                for memory, annotated in zip(served, tracker.annotate_memories(served), strict=True)
                if _get_annotation(annotated) != _get_annotation(memory)
            }
            if not changes:
                return context
            annotations |= changes

    def get_tracker(self) -> RepositoryTracker | None:
        """Return the tracker of the worktree, or None outside a repository."""
        tracker = self.scope.workspace
        return tracker if isinstance(tracker, RepositoryTracker) and tracker.worktree else None

    def _describe_checkout(self) -> dict[str, Any] | None:
        """Sync with HEAD, and return the `checkout` of a call. None selects the default branch."""
        if self.scope.workspace is None:
            return {}
        tracker = self.get_tracker()
        if tracker is None:
            return None
        checkout = tracker.refresh_checkout(self.scope)
        state = read_sync_state(self.scope)
        return checkout._asdict() | {
            "hidden": " ".join(checkout.hidden),
            "serial": state.serial if state else 0,
        }

    def _annotate_result(self, result: Any) -> Any:
        tracker = self.get_tracker()
        if tracker is None:
            return result
        match result:
            case Memory():
                [annotated] = tracker.annotate_memories([result])
                return annotated
            case [Memory(), *_]:
                return tracker.annotate_memories(result)
            case [Hit(), *_]:
                memories = tracker.annotate_memories([hit.memory for hit in result])
                return [
                    hit if hit.memory is memory else replace(hit, memory=memory)
                    for hit, memory in zip(result, memories, strict=True)
                ]
        return result


def _get_annotation(memory: Memory) -> tuple[object, ...]:
    return memory.stale, memory.unmerged, memory.files
