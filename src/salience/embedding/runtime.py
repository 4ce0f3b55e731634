"""Loading a model and its tokenizer with low latency, and running inference."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from salience.embedding.disk_cache import load_cached
from salience.embedding.model_files import ModelFiles
from salience.embedding.model_spec import SAFETENSORS_FILE, ModelSpec
from salience.errors import ModelUnavailable
from salience.utils.fork import ForkSafeLock, call_after_fork, fork_guard

_GRAPH_FILE = "model.onnx"
_WEIGHTS_FILE = "weights"
_POOLED_OUTPUT = "sentence_embedding"
_CONVERTER_VERSION = 1  # increment it when a converted graph or a vocabulary index changes
# A second thread spins between the operators of one inference, and stops when it ends.
_SPIN_CONFIG = {"session.intra_op.spin_duration_us": "50", "session.force_spinning_stop": "1"}

type _TokenizerFactory = Callable[[Sequence[str]], Any]


class ModelRuntime:
    """The model `spec` in memory. It loads `files` in background threads, which methods wait for.

    Each inference uses `thread_count` threads.
    """

    def __init__(self, files: ModelFiles, spec: ModelSpec, thread_count: int = 1) -> None:
        # Imports hold the GIL, so they stay on this thread. The two loads release it, and each
        # starts as soon as its library is imported.
        self._directory = files.tokenizer.parent
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is on by default
        try:
            import tokenizers  # noqa: F401

            if spec.index_vocabulary:
                import salience.embedding.vocabulary_index  # noqa: F401
            self._tokenizer_task = _BackgroundTask(_load_tokenizer, files.tokenizer, spec)
            # onnxruntime imports a NumPy submodule, which can fail while a thread imports NumPy.
            import numpy  # noqa: F401
            import onnxruntime  # noqa: F401
        except (ImportError, OSError) as error:
            raise self._create_load_error(error) from error
        self._session_task = _BackgroundTask(_load_session, files.weights, spec, thread_count)
        if thread_count > 1:
            call_after_fork(self, ModelRuntime._abandon_session)

    def get_tokenizer(self, texts: Sequence[str]) -> Any:
        """Return a compiled tokenizer for `texts`, which truncates to the spec's `max_tokens`."""
        create_tokenizer = self._get_result(self._tokenizer_task)
        with fork_guard:
            return create_tokenizer(texts)

    def run_inference(self, token_ids: Sequence[int], type_ids: Sequence[int] | None = None) -> Any:
        """Return the output for the sequence `token_ids`: a vector, or a matrix of token vectors.

        `type_ids` distinguishes the two texts of a pair.
        """
        import numpy as np

        session = self._get_result(self._session_task)
        ids = np.array([token_ids], np.int64)
        known_inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
            "token_type_ids": np.array([type_ids or [0] * ids.size], np.int64),
        }
        inputs = {
            node.name: known_inputs.get(node.name, np.zeros_like(ids))
            for node in session.get_inputs()
        }
        output_name = _POOLED_OUTPUT if self.has_pooled_output else session.get_outputs()[0].name
        with fork_guard:
            return session.run([output_name], inputs)[0][0]

    @property
    def has_pooled_output(self) -> bool:
        """Whether the graph includes the pooling, and any layers after it."""
        outputs = self._get_result(self._session_task).get_outputs()
        return any(node.name == _POOLED_OUTPUT for node in outputs)

    def _abandon_session(self) -> None:
        """Make a forked child load its own session, and leak the parent's.

        The child has none of that session's threads, so its destructor would hang, even at exit.
        """
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session_task.discard_result()))

    def _get_result(self, task: _BackgroundTask) -> Any:
        try:
            return task.get_result()
        except Exception as error:  # both libraries raise plain Exceptions
            raise self._create_load_error(error) from error

    def _create_load_error(self, error: Exception) -> ModelUnavailable:
        return ModelUnavailable(f"The model in {self._directory} failed to load ({error})")


class _BackgroundTask:
    """Runs a function in a thread. Importing `concurrent.futures` would add 7 ms to start-up."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = partial(function, *arguments)
        self._result: Any = None
        self._lock = ForkSafeLock()
        # Not a daemon: native code must not outlive the interpreter.
        threading.Thread(target=self._compute_result_once, daemon=False).start()

    def get_result(self) -> Any:
        """Wait for the function, and return its result or raise its exception."""
        self._compute_result_once()  # a forked child may have no thread to wait for
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    def discard_result(self) -> Any:
        """Return the current result, and make `get_result` run the function again."""
        result = self._result
        self._result = None
        return result

    def _compute_result_once(self) -> None:
        with self._lock:
            if self._result is None:
                try:
                    self._result = self._call()
                except Exception as error:  # noqa: BLE001
                    self._result = error


def _load_tokenizer(path: Path, spec: ModelSpec) -> _TokenizerFactory:
    import tokenizers

    def compile_tokenizer(definition: Any) -> Any:
        definition.padding = None
        definition.truncation = tokenizers.Truncation(max_length=spec.max_tokens)
        return definition.compile()

    if not spec.index_vocabulary:
        tokenizer = compile_tokenizer(tokenizers.Tokenizer.from_file(path))
        return lambda texts: tokenizer
    from salience.embedding.vocabulary_index import VocabularyIndex, build_vocabulary_index

    build = partial(build_vocabulary_index, path)
    index = load_cached(path, str(_CONVERTER_VERSION), build, VocabularyIndex)
    return lambda texts: compile_tokenizer(
        tokenizers.Tokenizer.from_str(index.create_definition(texts))
    )


def _load_session(weights_path: Path, spec: ModelSpec, thread_count: int) -> Any:
    """Load a model from a converted or optimized copy, whose weights are memory-mapped."""
    import platform

    import onnxruntime

    def convert(directory: Path) -> None:
        from salience.embedding.architectures import convert_checkpoint

        is_cls = spec.pooling == "cls"
        convert_checkpoint(weights_path, directory / _GRAPH_FILE, first_token_only=is_cls)

    def optimize(directory: Path) -> None:
        _create_session(weights_path, 1, output_directory=directory)

    def load(directory: Path) -> Any:
        return _create_session(directory / _GRAPH_FILE, thread_count)

    if weights_path.name == SAFETENSORS_FILE:
        return load_cached(weights_path, f"{_CONVERTER_VERSION} {spec.pooling}", convert, load)
    variant = f"{onnxruntime.__version__} {platform.machine()}"
    return load_cached(weights_path, variant, optimize, load)


def _create_session(
    graph_path: Path,
    thread_count: int,
    output_directory: Path | None = None,
) -> Any:
    """Load `graph_path`. With `output_directory`, optimize it and save the result there."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = (
        levels.ORT_ENABLE_EXTENDED if output_directory else levels.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 4  # errors are raised, so they need not be logged too
    config = dict(_SPIN_CONFIG)
    if output_directory:
        options.optimized_model_filepath = str(output_directory / _GRAPH_FILE)
        config["session.optimized_model_external_initializers_file_name"] = _WEIGHTS_FILE
    for name, value in config.items():
        options.add_session_config_entry(name, value)
    return onnxruntime.InferenceSession(graph_path, options, ["CPUExecutionProvider"])
