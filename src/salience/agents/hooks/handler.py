"""Building the response to an event, without repeating memories within a session."""

from collections.abc import Callable, Collection
from contextlib import ExitStack

from salience.agents.hooks.events import HookEvent
from salience.agents.hooks.session_state import open_session_cache
from salience.core.context.token_estimator import count_tokens
from salience.errors import ModelUnavailable
from salience.factory import StoreConfig, read_personal
from salience.models.context import Context
from salience.models.memory import CAPTURE_TAG
from salience.storage.session_cache import SessionCache
from salience.store import Store

# Claude Code accepts 10,000 characters and Codex about 2,500 tokens. The margin is for PREAMBLE.
MAX_RESPONSE_BYTES = 9800
MAX_START_TOKENS = 2400
MAX_SUBAGENT_TOKENS = 600
MAX_PROMPT_TOKENS = 500

PREAMBLE = "From Salience, this project's memory. Each line is [id date] and a stored note."
SHARED_PREAMBLE = (
    "From Salience, memory that is shared between directories, so a note may be about another "
    "project. Each line is [id date] and a stored note."
)

# A client loads the first of its files that exists. The other clients load AGENTS.md.
_INSTRUCTION_FILES = {
    "claude-code": ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"),
    "gemini": ("GEMINI.md",),
}
_ENDPOINT_TIMEOUT_SECS = 2.0  # leaves time for a keyword search within the timeout of the hook
_HISTORY_BACKFILL_SECS = 1.5
_CLOSE_TIMEOUT_SECS = 0.05  # the user's prompt is blocked while `close` waits for another writer


def handle_event(
    event: HookEvent, config: StoreConfig, location: str, send_response: Callable[[str], None]
) -> None:
    """Call `send_response` with the context for `event`, unless that is empty.

    `config` selects the store, and `location` is its resolved path or URL.
    """
    prompt = event.prompt
    is_start = prompt is None
    if prompt == "":
        return

    def claim_event(cache: SessionCache) -> set[str] | None:
        return cache.claim_event((event.source, prompt), is_continuation=event.is_continuation)

    with ExitStack() as stack:
        cache, served_ids = open_session_cache(stack, event, config, location, claim_event)
        if served_ids is None:
            return  # a duplicate hook is handling this event
        if served_ids and is_start:
            return  # a resumed session already has its context
        embedder = None if is_start else config.create_embedder(download=False)
        store = config.open(
            event.directory,
            embedder=embedder,
            backfill_timeout=0,
            close_timeout=_CLOSE_TIMEOUT_SECS,
        )
        stack.enter_context(store)
        uses_endpoint = not is_start and _prepare_embedder(store)
        if prompt and not uses_endpoint and _needs_backfill(store, prompt):
            store = store.scope(backfill_timeout=_HISTORY_BACKFILL_SECS)
        personal = stack.enter_context(read_personal(config.read_passphrase()))
        context = _build_context(store, personal, event, served_ids)
        if context.memories:
            preamble = PREAMBLE if store.repository.owns_store() else SHARED_PREAMBLE
            text = f"{preamble}\n{context.text}"
            send_response(event.format_response(text))
            channel = "context" if is_start else "prompt"
            store.record_context(channel, context.memories, count_tokens(text))
            cache.add_served_ids(memory.revision_id for memory in context.memories)
        if context.warning and uses_endpoint:
            raise ModelUnavailable(context.warning)  # logged, for `salience doctor`


def _prepare_embedder(store: Store) -> bool:
    """Start loading the model of `store`, or set a deadline. Return whether it is an endpoint."""
    # Deferred because a session start uses no embedder.
    from salience.embedding.onnx import OnnxEmbedder
    from salience.embedding.openai import OpenAIEmbedder

    embedder = store.embedder  # the default depends on the namespace
    if isinstance(embedder, OnnxEmbedder):
        embedder.preload()
    elif isinstance(embedder, OpenAIEmbedder):
        embedder.set_deadline(_ENDPOINT_TIMEOUT_SECS)
    return isinstance(embedder, OpenAIEmbedder)


def _needs_backfill(store: Store, prompt: str) -> bool:
    """Return whether `prompt` asks about history that `store` has not finished embedding.

    Keywords alone rank commits poorly, so such a prompt waits for the vectors of its top matches.
    """
    from salience.search.query_parser import parse_query

    if store.embedder is None or parse_query(prompt, store.now()).intent != "history":
        return False
    return store.get_status().unembedded > 0


def _build_context(
    store: Store, personal: Store | None, event: HookEvent, served_ids: Collection[str]
) -> Context:
    max_tokens = {"start": MAX_START_TOKENS, "subagent": MAX_SUBAGENT_TOKENS}
    budget = min(store.default_budget, max_tokens.get(event.kind, MAX_PROMPT_TOKENS))

    def compute_token_cost(text: str) -> int:
        """Return the token count of `text`, or its share of the byte limit if that is greater."""
        byte_cost = -(-len(text.encode()) * budget // MAX_RESPONSE_BYTES)  # ceiling division
        return max(count_tokens(text), byte_cost)

    if event.kind == "start":
        file_names = _INSTRUCTION_FILES.get(event.client, ("AGENTS.md",))
        served_ids = [memory.id for memory in store.repository.find_stated_memories(*file_names)]
    return store.context(
        event.prompt,
        budget=budget,
        count_tokens=compute_token_cost,
        unsolicited=event.prompt is not None,
        exclude=served_ids,
        # The agent has read its own turns. After a compaction, it needs its own checkpoint.
        exclude_session=None if event.prompt is None else event.session_id,
        personal=personal,
        # A subagent has its own task, and a captured checkpoint would fill its budget.
        tags={CAPTURE_TAG: {"exists": False}} if event.kind == "subagent" else None,
        track=False,  # usage is recorded only after the response is sent
    )
