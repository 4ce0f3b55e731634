"""The `Embedder` protocol, and resolution of the `embedder` argument."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

from salience.embedding.onnx import HUB_MODEL, OnnxEmbedder
from salience.embedding.openai import OpenAIEmbedder
from salience.embedding.source import format_model_name, format_source, parse_source
from salience.errors import EmbeddingError, InvalidInput, ModelUnavailable
from salience.utils.validation import format_value

DEFAULT_EMBEDDER = "default"
UNNAMED_MODEL = "a Python function"
"""The model name that is persisted for an embedder given as a function."""

_URL_SCHEMES = ("http://", "https://")
_LOOPBACK_URL = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1])(:\d+)?[/#]")


@runtime_checkable
class Embedder(Protocol):
    """A model that maps texts to vectors."""

    @property
    def name(self) -> str:
        """The model's identifier. Embedders with the same name must return the same vectors."""

    def embed(self, texts: Sequence[str], *, query: bool = False) -> Any:
        """Return a vector for each of `texts`. `query` is true for queries, false for memories."""


EmbedderSpec = Embedder | Callable[[list[str]], Any] | str | os.PathLike[str] | None


class _FunctionEmbedder:
    name = UNNAMED_MODEL

    def __init__(self, function: Callable[[list[str]], Any]) -> None:
        self._function = function

    def embed(self, texts: Sequence[str], *, query: bool = False) -> Any:
        return self._function(list(texts))


class _EndpointEmbedder(OpenAIEmbedder):
    """The endpoint `URL#MODEL` in `location`, whose texts are preceded by `prefixes`."""

    def __init__(self, location: str, prefixes: dict[str, str]) -> None:
        url, _, model = location.partition("#")
        super().__init__(url, model, api_key=os.environ.get("SALIENCE_EMBEDDING_KEY"))
        self.name = format_model_name(self.name, prefixes.get("passage_prefix", ""))
        # A query string may contain a key, which must not be stored.
        self.source = None if "?" in url else format_source(location, prefixes)
        self._prefixes = prefixes

    def embed(self, texts: Sequence[str], *, query: bool = False) -> Any:
        prefix = self._prefixes.get("query_prefix" if query else "passage_prefix", "")
        return super().embed([prefix + text for text in texts], query=query)


class DefaultEmbedder:
    """`embedder="default"`: the multilingual model, except in a namespace that has another.

    `options` are passed to each `OnnxEmbedder`.
    """

    def __init__(self, **options: Any) -> None:
        self._options = options
        self.multilingual = OnnxEmbedder("multilingual", **options)
        self.small = OnnxEmbedder("small", **options)
        self.name = self.multilingual.name

    def embed(self, texts: Sequence[str], *, query: bool = False) -> Any:
        """Return the multilingual model's vector for each of `texts`."""
        return self.multilingual.embed(texts, query=query)

    def open_stored_model(self, stored_name: str, source: str | None) -> Embedder:
        """Return the model that a namespace recorded as `stored_name` and `source`.

        If it cannot be opened, return the multilingual model, which will not match.
        """
        if source is None and HUB_MODEL.fullmatch(stored_name):
            source = stored_name
        if source is None or not _is_trusted_source(source):
            return self.multilingual
        try:
            return _create_embedder(source, self._options) or self.multilingual
        except InvalidInput:  # a directory that no longer exists
            return self.multilingual


def resolve_embedder(spec: EmbedderSpec, **options: Any) -> Embedder | None:
    """Return the embedder for `spec`: an object, function, model name, directory or `URL#MODEL`.

    `options` are passed to any `OnnxEmbedder` that is created.
    """
    if spec == DEFAULT_EMBEDDER:
        return DefaultEmbedder(**options)
    if isinstance(spec, str | os.PathLike):
        return _create_embedder(os.fspath(spec), options)
    if spec is None or isinstance(spec, Embedder):
        return spec
    if callable(spec):
        return _FunctionEmbedder(spec)
    raise InvalidInput(
        f"embedder must be a model name, an Embedder, a function or None, not {format_value(spec)}."
    )


def select_embedder(embedder: Embedder, stored_name: str | None, source: str | None) -> Embedder:
    """Return what `embedder` stands for in a namespace that recorded `stored_name` and `source`."""
    if isinstance(embedder, DefaultEmbedder):
        if stored_name is None:
            return embedder.multilingual
        embedder = embedder.open_stored_model(stored_name, source)
    if stored_name is not None and isinstance(embedder, OnnxEmbedder):
        return embedder.match_stored_model(stored_name)
    return embedder


def supports_model(embedder: Embedder, name: str | None) -> bool:
    """Return whether `embedder` can embed a namespace whose vectors are from the model `name`."""
    if isinstance(embedder, DefaultEmbedder):  # an import must not cause an arbitrary download
        return name in (embedder.multilingual.name, embedder.small.name)
    with suppress(ModelUnavailable):
        return select_embedder(embedder, name, None).name == name
    return False


def compute_vectors(embedder: Embedder, texts: Sequence[str], *, query: bool = False) -> Any:
    """Return `embedder`'s validated unit vectors for `texts`, as a matrix. `query` is passed on."""
    if isinstance(embedder, OnnxEmbedder):
        embedder.preload()  # overlaps with the import of NumPy
    from salience.embedding.vectors import normalize_vectors

    try:
        matrix = normalize_vectors(embedder.embed(texts, query=query), "Each vector")
    except EmbeddingError:
        raise
    except Exception as error:  # the embedder may be the caller's code
        raise EmbeddingError(f"The embedder ({embedder.name}) failed: {error}") from error
    if len(matrix) != len(texts):
        raise EmbeddingError(
            f"The embedder ({embedder.name}) returned {len(matrix)} vectors for {len(texts)} texts."
        )
    return matrix


def get_source(embedder: Embedder) -> str | None:
    """Return the value of `embedder` that opens `embedder` again, if there is one."""
    return embedder.source if isinstance(embedder, OnnxEmbedder | _EndpointEmbedder) else None


def is_remote_endpoint(embedder: Embedder) -> bool:
    """Return whether `embedder` sends its texts to another machine."""
    return isinstance(embedder, OpenAIEmbedder) and not _LOOPBACK_URL.match(embedder.address)


def _create_embedder(source: str, options: dict[str, Any]) -> Embedder | None:
    if source == "none":
        return None
    model, prefixes = parse_source(source)
    if model.startswith(_URL_SCHEMES):
        return _EndpointEmbedder(model, prefixes)
    arguments: dict[str, Any] = options | prefixes
    return OnnxEmbedder(model, **arguments)


def _is_trusted_source(source: str) -> bool:
    """Return false for a remote endpoint: a store must not choose where text and keys are sent."""
    return not source.startswith(_URL_SCHEMES) or bool(_LOOPBACK_URL.match(source))
