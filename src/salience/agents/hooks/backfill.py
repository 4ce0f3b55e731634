"""Embedding pending memories after a reply, when the user is reading and not waiting."""

from contextlib import suppress

from salience.agents.hooks.events import HookEvent
from salience.embedding.onnx import OnnxEmbedder
from salience.errors import StoreError
from salience.factory import StoreConfig

_EMBED_TIMEOUT_SECS = 1.0


def embed_pending_memories(event: HookEvent, config: StoreConfig) -> None:
    """Embed some memories that have no vector, in the store that `config` selects for `event`.

    Only a downloaded local model is used, since an endpoint's latency is unpredictable.
    """
    embedder = config.create_embedder(download=False)
    if embedder is None:
        return
    with (
        suppress(StoreError),  # the store is busy or read-only; a later call embeds them
        config.open(event.directory, embedder=embedder, close_timeout=0) as store,
    ):
        if isinstance(store.embedder, OnnxEmbedder) and store.embedder.is_downloaded:
            store.embed_missing(timeout=_EMBED_TIMEOUT_SECS)
