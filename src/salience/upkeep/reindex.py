"""Re-embedding a namespace with a different model."""

from salience.core.local_scope import find_local_scope
from salience.core.reindex import reindex_namespace
from salience.core.scope import Scope
from salience.core.staging import Reembedding
from salience.embedding.base import Embedder, is_remote_endpoint, select_embedder
from salience.errors import InvalidInput
from salience.models.memory import ProgressCallback
from salience.search.vectorizer import embed_passages
from salience.storage.scan import ALL_MEMORIES, list_contents


def reembed_namespace(scope: Scope, progress: ProgressCallback | None = None) -> int:
    """Replace all vectors of `scope`'s namespace with its embedder's. Return the memory count.

    Embedding reports to `progress` and runs outside the write lock. A memory that is written
    concurrently is left without a vector, to be backfilled later.
    """
    if scope.embedder is None:
        raise InvalidInput("reembed requires an embedder. Open the store with the new embedder.")
    embedder = select_embedder(scope.embedder, stored_name=None, source=None)
    memory_count = _replace_vectors(scope, embedder, progress)
    local_scope = find_local_scope(scope)
    if local_scope and not is_remote_endpoint(embedder):
        memory_count += _replace_vectors(local_scope, embedder, progress)
        scope.engine.reset_local_engine(scope.namespace)
    return memory_count


def _replace_vectors(scope: Scope, embedder: Embedder, progress: ProgressCallback | None) -> int:
    with scope.read() as table:
        texts = list(dict.fromkeys(list_contents(table)))
    vectors = dict(zip(texts, embed_passages(embedder, texts, progress), strict=True))
    reindex_namespace(scope.engine, scope.namespace, Reembedding(embedder, vectors))
    with scope.read() as table:
        return table.count(ALL_MEMORIES, scope.now())
