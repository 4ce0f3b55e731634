"""Locating a model's files, in a directory or the Hugging Face cache, and downloading them."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from salience.embedding.model_config import CONFIG_FILES
from salience.embedding.model_spec import ModelSpec
from salience.errors import ModelUnavailable

_TOKENIZER_FILE = "tokenizer.json"
_MAX_HUB_TIMEOUT_SECS = 86_400  # an effectively infinite timeout overflows in the hub's HTTP client


class ModelFiles(NamedTuple):
    """The paths of a model's files."""

    weights: Path
    tokenizer: Path


def find_model_files(spec: ModelSpec, directory: Path | None = None) -> ModelFiles | None:
    """Return the files of `spec` in `directory`, or by default in the cache. None if missing."""
    for candidate in [directory] if directory else _list_snapshots(spec):
        tokenizer_path = candidate / _TOKENIZER_FILE
        for weights_file in spec.weights_files:
            if (candidate / weights_file).is_file() and tokenizer_path.is_file():
                return ModelFiles(candidate / weights_file, tokenizer_path)
    return None


def resolve_model_files(
    spec: ModelSpec, directory: Path | None = None, *, download: bool = True
) -> ModelFiles:
    """Return the files of `spec` as `find_model_files` does. `download` fetches missing ones."""
    if find_spec("onnxruntime") is None:  # checked first, to avoid a useless download
        raise ModelUnavailable("onnxruntime is not installed, and may not support this platform")
    files = find_model_files(spec, directory)
    if files is None and directory is None:
        if not download:
            raise ModelUnavailable(f"{spec.name} has not been downloaded yet")
        _download_files(spec)
        files = find_model_files(spec)
    if files is None:
        raise ModelUnavailable(
            f"{spec.name} does not contain both {_TOKENIZER_FILE} and ONNX or safetensors weights"
        )
    return files


def list_weights_files(files: ModelFiles) -> list[Path]:
    """Return `files.weights`, followed by the external data files that are named after it."""
    return sorted(files.weights.parent.glob(f"{files.weights.name}*"))


def _list_snapshots(spec: ModelSpec) -> list[Path]:
    """Return the cached snapshots of `spec`, newest first."""
    # Reads the cache directly: importing the hub client would double a command's start-up time.
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = f"models--{spec.name.replace('/', '--')}"
    snapshots = Path(HF_HUB_CACHE, repository, "snapshots").glob(spec.revision or "*")
    return sorted(snapshots, key=lambda path: path.stat().st_mtime, reverse=True)


def _download_files(spec: ModelSpec) -> None:
    """Download the files of `spec`. The hub client draws a progress bar for each."""
    from huggingface_hub import constants, hf_hub_download, model_info

    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_HUB_TIMEOUT_SECS)
    try:
        revision = spec.revision
        names = [_TOKENIZER_FILE, "config.json", *spec.weights_files]
        if len(spec.weights_files) > 1:
            info = model_info(spec.name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
            revision = info.sha
            names = _select_files(spec, [sibling.rfilename for sibling in info.siblings or ()])
        for name in names:
            hf_hub_download(spec.name, name, revision=revision)
    except Exception as error:  # the client propagates its HTTP library's exceptions
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise ModelUnavailable(f"{spec.name} could not be downloaded ({cause})") from error


def _select_files(spec: ModelSpec, available: list[str]) -> list[str]:
    """Return the files in `available` that `spec` needs.

    The weights come last, so that an interrupted download never looks complete.
    """
    for weights_file in spec.weights_files:
        if weights_file in available:
            metadata = [name for name in (*CONFIG_FILES, _TOKENIZER_FILE) if name in available]
            weights = [name for name in available if name.startswith(weights_file)]
            return metadata + sorted(weights, reverse=True)
    return []
