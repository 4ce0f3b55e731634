"""The MCP tools. Their docstrings and annotations are sent to the model, and cost it tokens."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import Field

from salience.errors import InvalidInput, NotFound
from salience.factory import PERSONAL_NAMESPACE, StoreConfig, open_personal, read_personal
from salience.mcp import formatting
from salience.models.filters import Filters
from salience.models.link import POSSIBLE_CONFIDENCE
from salience.models.memory import Hit, LinkedMemory
from salience.store import Store

MAX_CONTENT_CHARS = 8000
MAX_ROWS = 50
MAX_BUDGET = 8000
_MAX_UPDATED_HITS = 5

Text = Annotated[str, Field(max_length=MAX_CONTENT_CHARS)]
RowLimit = Annotated[int, Field(ge=1, le=MAX_ROWS)]
Offset = Annotated[int, Field(ge=0)]
MemoryType = Annotated[str | None, Field(description="decision, convention, debt or note")]
Paths = Annotated[list[str] | None, Field(description="Paths from the repository's root")]


class Tools:
    """Each public method is one tool, and has that tool's name."""

    def __init__(
        self,
        get_read_store: Callable[[], Store],
        get_write_store: Callable[[], Store],
        personal_config: StoreConfig | None = None,
    ) -> None:
        """Tools that only read call `get_read_store`, and the others call `get_write_store`.

        `personal_config` opens the personal memories. A shared server has none.
        """
        self._personal_config = personal_config
        self._get_read_store = get_read_store
        self._get_write_store = get_write_store

    def recall(
        self, query: str, k: RowLimit = 5, type: MemoryType = None, module: str | None = None
    ) -> str:
        """Search memory by meaning and keywords. Ask in plain words; the best match is first."""
        store = self._get_read_store()
        filters: Filters = {"type": type or None, "module": module or None}
        hits = store.recall(query, k=k, **filters)
        with self._read_personal() as personal:
            personal_hits = (
                personal.recall(query, k=k, relevant_only=True, **filters) if personal else []
            )
        result = formatting.format_hits(hits, _find_updates(store, hits), personal_hits)
        if hits:  # `Store.recall` has already counted the call and the memories
            store.record_served("recall", tokens=result.token_count)
        return _append_warning(result.text, store.embedding_warning)

    def context(
        self,
        task: str | None = None,
        files: Paths = None,
        budget: Annotated[int, Field(ge=50, le=MAX_BUDGET, description="Tokens")] | None = None,
    ) -> str:
        """Get a briefing: pinned notes, where work stopped, what bears on the task and files,
        then the project's top decisions, conventions and debt.
        """
        store = self._get_read_store()
        budget = budget or min(store.default_budget, MAX_BUDGET)
        files = _relativize_paths(store, files)
        with self._read_personal() as personal:
            context = store.context(task or None, files=files, budget=budget, personal=personal)
        return _append_warning(context.text or formatting.EMPTY_RESULT, context.warning)

    def list_memories(
        self,
        type: MemoryType = None,
        module: str | None = None,
        files: Paths = None,
        status: Literal["active", "reversed", "superseded"] = "active",
        sort: Literal["quality", "newest"] = "quality",
        limit: RowLimit = 20,
        offset: Offset = 0,
    ) -> str:
        """List memories by filter, such as every decision, or the debt in some files."""
        store = self._get_read_store()
        filters: Filters = {
            "type": type or None,
            "module": module or None,
            "files": _relativize_paths(store, files),
        }
        if status != "active":
            filters["status"] = status
        memories = store.query(sort=sort, limit=limit, offset=offset, **filters)
        total = store.count(**filters) if len(memories) == limit else offset + len(memories)
        result = formatting.format_page(memories, offset, total)
        _record_listing(store, result)
        return result.text

    def read(self, id: str, offset: Offset = 0) -> str:
        """Read one memory in full, with its files, commit, history and updates."""
        with self._select_owner(self._get_read_store(), id) as store:
            memory = store.get(id)
            result = formatting.format_details(
                memory, store.events(memory.id), store.links(memory.id), offset
            )
            _record_listing(store, result)
        return result.text

    def remember(
        self,
        content: Text,
        type: MemoryType = None,
        module: Annotated[str | None, Field(description="The part of the project")] = None,
        files: Paths = None,
        importance: Annotated[float, Field(ge=0, le=1)] = 0.5,
        supersedes: Annotated[str | None, Field(description="Id of a memory to correct")] = None,
        shared: Annotated[bool, Field(description="Show it to other named agents")] = False,
        personal: Annotated[bool, Field(description="A user preference for all projects")] = False,
    ) -> str:
        """Store one lasting fact, with its reason, for later sessions."""
        with self._open_personal() if personal else nullcontext(self._get_write_store()) as store:
            # An empty or false argument counts as omitted, so `supersedes` inherits that field.
            memory = store.remember(
                content,
                role="assistant",
                type=type or None,
                module=module or None,
                files=_relativize_paths(store, files),
                importance=importance,
                supersedes=supersedes or None,
                shared=shared or None,
            )
            return formatting.format_confirmation(memory, "Remembered")

    def withdraw(
        self,
        id: str,
        reason: Text | None = None,
        replaced_by: Annotated[str | None, Field(description="Id of its update")] = None,
    ) -> str:
        """Stop serving a memory that is wrong, a decision that was reversed, or debt that is paid.
        It is kept, and a person can restore it.
        """
        with self._select_owner(self._get_write_store(), id) as store:
            if replaced_by:
                memory = store.supersede(id, by=replaced_by, reason=reason or None)
            else:
                memory = store.withdraw(id, reason=reason or None)
        option = " --personal" if memory.namespace == PERSONAL_NAMESPACE else ""
        command = f"salience memory restore {memory.short_id}{option}"
        return f"Withdrew {memory.short_id}. To undo: `{command}`."

    def mark_noise(self, id: str) -> str:
        """Lower the importance of a memory that is true, but was served and did not help."""
        with self._select_owner(self._get_write_store(), id) as store:
            memory = store.mark_as_noise(id)
        return f"The importance of {memory.short_id} is now {memory.importance:g}."

    def checkpoint(self, goal: Text, state: Text = "", next_steps: list[Text] | None = None) -> str:
        """Save where work stands. It leads the next session's briefing on this branch, in place
        of the last checkpoint.
        """
        memory = self._get_write_store().checkpoint(goal, state, next_steps or ())
        return formatting.format_confirmation(memory, "Saved")

    def _open_personal(self) -> Store:
        config = self._personal_config
        if config is None:
            raise InvalidInput(
                "personal is unavailable on this server, which other people may read. "
                "The user can run `salience remember --personal`."
            )
        return open_personal(config.read_passphrase())

    def _read_personal(self) -> AbstractContextManager[Store | None]:
        config = self._personal_config
        return read_personal(config.read_passphrase()) if config else nullcontext()

    @contextmanager
    def _select_owner(self, store: Store, id: str) -> Iterator[Store]:
        """Yield the personal store if only it has the memory `id`, and otherwise `store`."""
        with self._read_personal() as personal:
            is_personal = personal and _has_memory(personal, id) and not _has_memory(store, id)
            yield personal if personal and is_personal else store


def _has_memory(store: Store, id: str) -> bool:
    try:
        store.get(id)
    except NotFound:
        return False
    return True


def _find_updates(store: Store, hits: Sequence[Hit]) -> dict[str, LinkedMemory]:
    """Return, by id, the likely update of each of the top `hits` that has one."""
    updates = {}
    for hit in hits[:_MAX_UPDATED_HITS]:
        with suppress(NotFound):  # another process has erased it since the search
            links = store.links(hit.memory.id, older=False).newer
            best = max(links, key=lambda linked: linked.confidence, default=None)
            if best and best.confidence >= POSSIBLE_CONFIDENCE:
                updates[hit.memory.id] = best
    return updates


def _append_warning(text: str, warning: str | None) -> str:
    return f"{text}\n({warning})" if warning else text


def _relativize_paths(store: Store, files: list[str] | None) -> list[str] | None:
    """Return `files` with paths inside the repository relative to its root, or None if empty.

    Agents pass absolute paths, which would match nothing in another worktree.
    """
    if not files:
        return None
    root = store.repository.root
    if root is None:
        return files
    return [
        PurePath(file).relative_to(root).as_posix() if PurePath(file).is_relative_to(root) else file
        for file in files
    ]


def _record_listing(store: Store, result: formatting.ToolResult) -> None:
    if result.memory_count:
        store.record_served(
            "listing", calls=1, memories=result.memory_count, tokens=result.token_count
        )
