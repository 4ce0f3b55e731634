"""`Store.context` on a remote store, with the parts that stay on the client."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from salience.core.context import token_estimator
from salience.errors import StoreError
from salience.models.context import Context, TokenCounter
from salience.models.memory import Memory
from salience.remote.captured import MergingCaller
from salience.store import Store
from salience.utils.validation import validate_int

_EMPTY_NAMESPACE = "salience:empty"
_CAPTURED_SHARE_DIVISOR = 2


def build_remote_context(
    caller: MergingCaller,
    task: str | None,
    *,
    count_tokens: TokenCounter | None = None,
    personal: Store | None = None,
    **options: Any,
) -> Context:
    """Return the context for `task` and `options`, from the server of `caller`.

    The captured text and the memories of `personal` are selected here and never sent. The server
    cannot call `count_tokens`, so its budget is reduced until the text fits.
    """
    local_store = caller.find_local_store()
    if count_tokens is None and not (personal or local_store or caller.get_tracker()):
        return caller.fetch_context(task, options)
    count_tokens = count_tokens or token_estimator.count_tokens
    budget = options.get("budget")
    if budget is None:
        budget = caller.scope.read_defaults().budget
    budget = validate_int(budget, "budget")
    request: dict[str, Any] = options | {"budget": budget, "track": False}
    preferences = Context("", 0, (), 0)
    if personal is not None:
        # This renders only the personal section, within its usual share of the budget.
        preferences = personal.scope(namespace=_EMPTY_NAMESPACE).context(
            task, personal=personal, count_tokens=count_tokens, **request
        )
        request["budget"] -= preferences.tokens
    captured = Context("", 0, (), 0)
    if local_store:
        local_request = request | {"budget": request["budget"] // _CAPTURED_SHARE_DIVISOR}
        if task is not None:  # the server's memories fill the budget better than weak matches
            local_request["relevant_only"] = True
        captured = local_store.context(task, count_tokens=count_tokens, **local_request)
        request["budget"] -= captured.tokens
    while True:
        context = caller.fetch_context(task, request)
        text = "\n\n".join(filter(None, (preferences.text, context.text, captured.text)))
        token_count = validate_int(count_tokens(text), "The result of count_tokens") if text else 0
        if token_count <= budget or not context.text:
            break
        request["budget"] = min(context.tokens, request["budget"]) * budget // token_count
    if options.get("track", True):
        is_prompt = options.get("relevant_only") or options.get("unsolicited")
        record_context(
            caller,
            "prompt" if is_prompt else "context",
            context.memories + captured.memories,
            token_count,
        )
    memories = preferences.memories + context.memories + captured.memories
    return replace(context, text=text, tokens=token_count, memories=memories)


def record_context(
    caller: MergingCaller, channel: str, memories: Sequence[Memory], tokens: int
) -> None:
    """Count a context of `tokens` on `channel`, and a retrieval of each of `memories`."""
    if local_store := caller.find_local_store():
        local_store.record_context(channel, [m for m in memories if m.is_local_only], tokens)
        memories = [memory for memory in memories if not memory.is_local_only]
    ids = [memory.id for memory in memories if memory.namespace == caller.namespace]
    with suppress(StoreError):  # usage counters never fail a read
        caller.call_operation("record_context", [channel, ids, tokens])
