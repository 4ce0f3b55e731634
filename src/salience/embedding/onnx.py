"""An embedder that runs a model locally, from a directory or from Hugging Face."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from salience.embedding.background_download import BackgroundDownload
from salience.embedding.model_config import list_extra_modules, read_model_config
from salience.embedding.model_files import (
    ModelFiles,
    find_model_files,
    list_weights_files,
    resolve_model_files,
)
from salience.embedding.model_spec import BUILT_IN_MODELS, ModelSpec, Pooling
from salience.embedding.runtime import ModelRuntime
from salience.embedding.source import format_model_name, format_source
from salience.errors import EmbeddingError, InvalidInput, ModelUnavailable
from salience.utils.fork import ForkSafeLock, fork_guard
from salience.utils.validation import validate_int

HUB_MODEL = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([0-9a-f]{40}))?")
"""A Hugging Face repository id, and optionally a commit hash."""

_MAX_THREADS = 16
_POOLING_FUNCTIONS: dict[Pooling, Callable[[Any], Any]] = {
    "cls": lambda token_vectors: token_vectors[0],
    "lasttoken": lambda token_vectors: token_vectors[-1],
    "max": lambda token_vectors: token_vectors.max(axis=0),
    "mean": lambda token_vectors: token_vectors.mean(axis=0),
}
_load_lock = ForkSafeLock()
_get_shared_runtime = lru_cache(maxsize=2)(ModelRuntime)  # one copy of a model per process


class OnnxEmbedder:
    """A model that runs on ONNX Runtime, with the pooling and prompts that its files state.

    `model` is `"small"`, `"multilingual"`, a directory, or a Hugging Face repository id with an
    optional `@COMMIT`. It is downloaded once, unless `download` is false. After `download_timeout`
    seconds a call raises ModelUnavailable, and the download continues. `query_prefix` and
    `passage_prefix` replace the model's prompts.

    A batch is distributed over the cores, and each text uses `threads` threads. Two threads embed
    a single text faster on an idle machine and return the same vector.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "small",
        *,
        download: bool = True,
        download_timeout: float | None = None,
        query_prefix: str | None = None,
        passage_prefix: str | None = None,
        threads: int = 1,
    ) -> None:
        name = os.fspath(model)
        self._directory = None
        if name in BUILT_IN_MODELS:
            self._base_spec = BUILT_IN_MODELS[name]
        elif name and Path(name).expanduser().is_dir():
            self._directory = Path(name).expanduser().absolute()
            self._base_spec = ModelSpec(str(self._directory))
        elif match := HUB_MODEL.fullmatch(name):
            self._base_spec = ModelSpec(match[1], match[2])
        else:
            raise InvalidInput(
                "embedder must be 'multilingual', 'small', a directory or a model name like "
                f"intfloat/e5-small-v2, not {name!r}."
            )
        prefixes = {"query_prefix": query_prefix, "passage_prefix": passage_prefix}
        self._prefixes: dict[str, Any] = {
            option: prefix for option, prefix in prefixes.items() if prefix is not None
        }
        self.is_built_in = name in BUILT_IN_MODELS
        self._reads_config = not self.is_built_in
        self._allow_download = download
        self._download_timeout = download_timeout
        self._thread_count = min(validate_int(threads, "threads", 1), _count_cores())
        self._runtime: ModelRuntime | None = None

    @cached_property
    def name(self) -> str:
        """The identifier of the model's vectors, which includes any passage prefix."""
        spec = self._spec
        if self._directory is None:
            return format_model_name(self._get_location(), spec.passage_prefix)
        from xxhash import xxh3_64

        # A directory can be moved or overwritten, so its weights identify it.
        files = self._resolve_files()
        digest = xxh3_64()
        for path in list_weights_files(files) if self._reads_config else [files.weights]:
            digest.update(path.read_bytes())
        suffix = "" if spec.pooling == "mean" else f":{spec.pooling}"
        return format_model_name(f"onnx:{digest.hexdigest()}{suffix}", spec.passage_prefix)

    @property
    def source(self) -> str:
        """The value of `embedder` that selects this model again."""
        return format_source(self._get_location(), self._prefixes)

    @property
    def is_downloaded(self) -> bool:
        """Whether the model can be loaded without a download."""
        return find_model_files(self._base_spec, self._directory) is not None

    def preload(self) -> None:
        """Start loading the model in background threads, if it is already downloaded."""
        if self._runtime is None and self.is_downloaded:
            with suppress(ModelUnavailable):  # `embed` raises it again
                self._load_runtime()

    def embed(self, texts: Sequence[str], *, query: bool = False) -> Any:
        """Return a vector for each of `texts`. `query` selects the query prefix.

        A query is truncated to the model's token limit. Any other text is embedded whole.
        """
        runtime = self._load_runtime()
        spec = self._spec
        prefix = spec.query_prefix if query else spec.passage_prefix
        try:
            self._check_modules(runtime)
            tokenizer = runtime.get_tokenizer([prefix + text for text in texts])
            embed_text = partial(self._embed_text, runtime, tokenizer, prefix, query)
            if len(texts) == 1:
                return [embed_text(texts[0])]
            from concurrent.futures import ThreadPoolExecutor

            # One text per call: a quantized model's output depends on the rest of its batch.
            with ThreadPoolExecutor(_count_cores()) as executor:
                return list(executor.map(embed_text, texts))
        except ModelUnavailable:  # the files may be repaired before the next call
            self._runtime = None
            _get_shared_runtime.cache_clear()
            raise

    def match_stored_model(self, stored_name: str) -> OnnxEmbedder:
        """Return the variant of this model that produced vectors named `stored_name`, or itself.

        A variant has an earlier revision, or ignores the model's files as Salience 0.1 did.
        """
        spec = self._base_spec
        if not self._reads_config or spec.revision:
            return self
        variant = OnnxEmbedder(
            spec.name,
            download=self._allow_download,
            download_timeout=self._download_timeout,
            threads=self._thread_count,
            **self._prefixes,
        )
        stored = HUB_MODEL.match(stored_name)
        if stored and stored[1] == spec.name and stored[2]:
            variant._base_spec = spec._replace(revision=stored[2])
            return variant
        variant._reads_config = False
        with suppress(ModelUnavailable):  # `embed` raises it again
            if not (self._directory and self.name == stored_name) and variant.name == stored_name:
                return variant
        return self

    def _embed_text(
        self, runtime: ModelRuntime, tokenizer: Any, prefix: str, is_query: bool, text: str
    ) -> Any:
        with fork_guard:
            token_ids = tokenizer.encode(prefix + text).ids
        if not is_query and len(token_ids) == self._spec.max_tokens and len(text) > 1:
            embed_part = partial(self._embed_text, runtime, tokenizer, prefix, is_query)
            return sum(map(embed_part, _split_in_half(text))) / 2
        output = runtime.run_inference(token_ids)
        return _POOLING_FUNCTIONS[self._spec.pooling](output) if output.ndim == 2 else output

    @cached_property
    def _spec(self) -> ModelSpec:
        spec = self._base_spec
        if self._reads_config:
            directory = self._resolve_files().tokenizer.parent
            spec = read_model_config(spec, directory)
            if self._directory is None:
                spec = spec._replace(revision=directory.name)
        return spec._replace(**self._prefixes)

    def _get_location(self) -> str:
        if not self._reads_config:
            return self._base_spec.name
        spec = self._spec if self.is_downloaded else self._base_spec
        return f"{spec.name}@{spec.revision}" if spec.revision else spec.name

    def _check_modules(self, runtime: ModelRuntime) -> None:
        if self._extra_modules and not runtime.has_pooled_output:
            raise EmbeddingError(
                f"{self._base_spec.name} has a {self._extra_modules[0]} module after pooling, "
                "which requires ONNX weights with a sentence_embedding output."
            )

    @cached_property
    def _extra_modules(self) -> list[str]:
        directory = self._resolve_files().tokenizer.parent
        return list_extra_modules(directory) if self._reads_config else []

    def _load_runtime(self) -> ModelRuntime:
        runtime = self._runtime
        if runtime is None:
            files = self._resolve_files()
            spec = self._spec._replace(query_prefix="", passage_prefix="")
            with _load_lock:
                runtime = self._runtime = _get_shared_runtime(files, spec, self._thread_count)
        return runtime

    def _resolve_files(self) -> ModelFiles:
        if self._download_timeout is not None and not self.is_downloaded:
            self._background_download.wait_for_completion(self._download_timeout)
        return self._fetch_files()

    @cached_property
    def _background_download(self) -> BackgroundDownload:
        return BackgroundDownload(self._base_spec.name, self._fetch_files)

    def _fetch_files(self) -> ModelFiles:
        return resolve_model_files(self._base_spec, self._directory, download=self._allow_download)


def _split_in_half(text: str) -> tuple[str, str]:
    """Split `text` near its middle, before a space if there is one."""
    middle = len(text) // 2
    offset = text.rfind(" ", middle * 3 // 4 + 1, middle + 1)
    offset = middle if offset < 0 else offset
    return text[:offset], text[offset:]


def _count_cores() -> int:
    return min(os.process_cpu_count() or 1, _MAX_THREADS)
