"""A session for the OpenAI Agents SDK, whose turns are searchable with `recall`."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, cast
from weakref import WeakValueDictionary

try:
    from agents.items import TResponseInputItem
    from agents.memory.session_settings import (
        SessionSettings,
        coerce_session_settings,
        resolve_session_limit,
    )
except ModuleNotFoundError as error:
    raise ImportError(
        "This adapter requires the OpenAI Agents SDK. Run: pip install 'salience[openai-agents]'"
    ) from error

from salience.adapters.redaction_log import log_redactions
from salience.aio import AsyncStore, in_thread
from salience.errors import InvalidInput, NotFound
from salience.models.document import NewTurn, Turn, normalize_value
from salience.store import Store
from salience.utils.redaction import redact_data
from salience.utils.validation import format_value, validate_choice, validate_name

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_TEXT_FIELDS = ("content", "text", "summary", "refusal", "name", "arguments", "output")
# The provider verifies or decodes these, so changing one character would break the conversation.
_OPAQUE_FIELDS = (
    "id",
    "call_id",
    "encrypted_content",
    "signature",
    "thought_signature",
    "file_data",
)
# Shared, because applications create a new `SalienceSession` for each request.
_WRITE_LOCKS = WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock]()


class SalienceSession:
    """The session `session_id` in `store`. Pass it as `Runner.run(agent, text, session=...)`.

    `session_settings` sets the default limit of `get_items`. `speakers` maps a role to the name
    that is stored as the `author` of its messages, as in `{"user": "Maya"}`.

    Items are returned unchanged, except that secrets are redacted. `redact=False` keeps secrets in
    the transcript only: the text that is indexed and embedded is always redacted.
    """

    def __init__(
        self,
        session_id: str,
        store: Store | AsyncStore,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        speakers: Mapping[str, str] | None = None,
        redact: bool = True,
    ) -> None:
        self.session_id = validate_name(session_id, "session_id")
        self.session_settings: SessionSettings | None = coerce_session_settings(
            {} if session_settings is None else session_settings
        )
        self._store = store.sync if isinstance(store, AsyncStore) else store
        self._documents = self._store.documents
        self._speakers = _validate_speakers(speakers or {})
        self._redact = redact

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return all the items, or the last `limit` of them, oldest first."""
        limit = resolve_session_limit(limit, self.session_settings)
        turns = await in_thread(self._documents.list_turns, self.session_id, limit)
        return [_convert_to_item(turn) for turn in turns]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append `items` in one transaction."""
        if items:
            await self._run_write(self._append_items, items)

    async def pop_item(self) -> TResponseInputItem | None:
        """Delete and return the last item, or return None if there is none."""
        return await self._run_write(self._pop_last_item)

    async def clear_session(self) -> None:
        """Delete every item."""
        await self._run_write(self._documents.clear_session, self.session_id)

    async def _run_write[*Args, R](self, write: Callable[[*Args], R], *args: *Args) -> R:
        """Run `write` with `args` on a worker thread, after this session's earlier writes.

        A thread cannot be interrupted, so cancellation takes effect only when `write` returns.
        Otherwise a cancelled `add_items` could commit after a later `clear_session`.
        """
        lock_key = (asyncio.get_running_loop(), self.session_id)
        lock = _WRITE_LOCKS.setdefault(lock_key, asyncio.Lock())
        async with lock:
            task = asyncio.create_task(in_thread(write, *args))
            try:
                return await asyncio.shield(task)
            finally:
                while not task.done():
                    with suppress(asyncio.CancelledError):  # the first one is still propagating
                        await asyncio.wait([task])

    def _append_items(self, items: list[TResponseInputItem]) -> None:
        turns = [self._build_turn(normalize_value(item)) for item in items]
        self._documents.append_turns(self.session_id, turns)

    def _build_turn(self, item: dict[str, Any]) -> NewTurn:
        redacted, secret_kinds = redact_data(item)
        value = item
        if secret_kinds and self._redact:
            value = _restore_opaque_fields(redacted, item)
            if value != item:
                log_redactions(secret_kinds, f"the session {format_value(self.session_id)}")
        role = _ROLES.get(str(value.get("role")))
        return NewTurn(value, "\n".join(_iter_texts(redacted)), role, self._speakers.get(role))

    def _pop_last_item(self) -> TResponseInputItem | None:
        while turns := self._documents.list_turns(self.session_id, 1):
            with suppress(NotFound):  # another caller popped it first
                self._store.forget(turns[0].memory.id)
                return _convert_to_item(turns[0])
        return None


def _validate_speakers(speakers: Mapping[str, str]) -> dict[str | None, str]:
    if not isinstance(speakers, Mapping):
        raise InvalidInput(f"speakers must map roles to names, not {format_value(speakers)}.")
    roles = tuple(dict.fromkeys(_ROLES.values()))
    return {
        validate_choice(role, "A role in speakers", roles): validate_name(
            name, "A name in speakers"
        )
        for role, name in speakers.items()
    }


def _convert_to_item(turn: Turn) -> TResponseInputItem:
    """Return the item of `turn`. A turn that this adapter did not write becomes a text message."""
    item = turn.value
    if item is None:
        item = {"role": _ROLES.get(turn.memory.role, "assistant"), "content": turn.memory.content}
    return cast(TResponseInputItem, item)


def _iter_texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for child in value if isinstance(value, list) else map(value.get, _TEXT_FIELDS):
            yield from _iter_texts(child)


def _restore_opaque_fields(redacted: Any, original: Any) -> Any:
    """Return `redacted` with the ids, signatures and encoded files of `original`."""
    if isinstance(redacted, list):
        return [_restore_opaque_fields(*pair) for pair in zip(redacted, original, strict=True)]
    if isinstance(redacted, dict):
        restored = {}
        for (name, child), original_child in zip(redacted.items(), original.values(), strict=True):
            if name in _OPAQUE_FIELDS and isinstance(original_child, str):
                restored[name] = original_child
            else:
                restored[name] = _restore_opaque_fields(child, original_child)
        return restored
    is_image = isinstance(original, str) and original.startswith("data:image/")
    return original if is_image and " " not in original else redacted
