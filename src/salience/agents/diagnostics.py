"""The checks behind `salience doctor`. They open the store as the hook and the MCP server do.

They never create a store, download a model or repair anything. Each problem includes its fix.
"""

import os
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from salience.agents.clients.registry import CLIENTS
from salience.agents.clients.setup import check_clients
from salience.agents.hooks.error_log import get_log_path, read_failures
from salience.embedding.base import DefaultEmbedder, Embedder
from salience.embedding.onnx import OnnxEmbedder
from salience.errors import ModelMismatch, PassphraseError, SalienceError, StoreCorrupt
from salience.factory import StoreConfig
from salience.git.settings import load_settings
from salience.git.worktree import SETTINGS_FILE, Worktree
from salience.storage.location import is_missing, is_server_url, is_url
from salience.store import Store

LOG_WINDOW_DAYS = 7

_MAX_REPORTED_PROBLEMS = 3
_MAX_VERIFIED_SLOTS = 10_000  # a full verification of more would take over half a second
_PROBE_QUERY = "Is the model working?"
_STORE_ERROR_FIXES = {
    PassphraseError: "Agents cannot prompt for it: run `salience keychain`, or set "
    "SALIENCE_KEY_FILE.",
    StoreCorrupt: "Run `salience verify --repair`, or `salience restore` with a backup.",
    Exception: "Fix the cause, or select another store with --store or SALIENCE_STORE.",
}


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one check. A fault prevents a feature from working; a warning may not."""

    area: Literal["store", "model", "repository", "clients", "hook"]
    level: Literal["ok", "warning", "fault"]
    detail: str
    fix: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a JSON object."""
        return asdict(self)


def run_diagnostics(config: StoreConfig, directory: Path) -> list[Finding]:
    """Check the store and model in `config`, the repository and clients of `directory`, and the
    hook's log.
    """
    if _uses_server(config, directory):
        return [
            *_check_server(config, directory),
            *_check_client_settings(directory),
            *_check_hook_log(),
        ]
    embedder, model_finding = _check_model(config, directory)
    store_findings, is_tracked = _check_store(config, directory, embedder)
    return [
        *store_findings,
        model_finding,
        *_check_repository(directory, is_tracked),
        *_check_client_settings(directory),
        *_check_hook_log(),
    ]


def _uses_server(config: StoreConfig, directory: Path) -> bool:
    with suppress(SalienceError, OSError):  # `_check_store` reports it
        return is_server_url(config.locate(directory))
    return False


def _check_server(config: StoreConfig, directory: Path) -> Iterator[Finding]:
    try:
        with config.open(directory) as store:
            detail = f"{store.location} serves {store.namespace!r}. Memories: {len(store):,}."
            yield Finding("store", "ok", detail)
            if warning := store.embedding_warning:
                yield Finding("model", "warning", warning, "See the server's log.")
            yield from _check_repository(directory, store.repository.is_tracked())
    except SalienceError as error:
        yield Finding("store", "fault", str(error), "Check SALIENCE_STORE and SALIENCE_TOKEN.")


def _check_model(config: StoreConfig, directory: Path) -> tuple[Embedder | None, Finding]:
    """Return the model of the store for `directory`, or None if it is unusable, and the finding."""
    try:
        embedder = config.create_embedder(download=False)
        with suppress(SalienceError, OSError):  # `_check_store` reports it
            if not config.is_missing(directory):
                with config.open(directory, embedder=embedder) as store:
                    embedder = store.embedder
        if isinstance(embedder, DefaultEmbedder):
            embedder = embedder.multilingual
        if embedder is None:
            return None, Finding("model", "ok", "No model is configured, so recall is by keyword.")
        is_directory = config.embedder and Path(config.embedder).expanduser().is_dir()
        if isinstance(embedder, OnnxEmbedder) and not embedder.is_downloaded and not is_directory:
            detail = f"{embedder.source} is not downloaded yet, so hooks search by keyword."
            fix = "Run `salience remember` or `salience recall` once while online."
            return None, Finding("model", "warning", detail, fix)
        embedder.embed([_PROBE_QUERY], query=True)
    except SalienceError as error:
        fix = "Correct --embedder or SALIENCE_EMBEDDER, or delete a corrupt download."
        return None, Finding("model", "fault", str(error), fix)
    return embedder, Finding("model", "ok", f"{embedder.name} works.")


def _check_store(
    config: StoreConfig, directory: Path, embedder: Embedder | None
) -> tuple[list[Finding], bool | None]:
    """Return the findings, and whether the store tracks the repository (None if unknown)."""
    try:
        location = config.locate(directory)
        if is_missing(location):
            detail = f"There is no store at {location} yet."
            fix = "Run `salience init` in a repository, or `salience remember TEXT` anywhere."
            return [Finding("store", "warning", detail, fix)], False
        with config.open(directory, embedder=embedder) as store:
            is_tracked = store.repository.is_tracked()
            findings = [
                *_check_integrity(store),
                *_check_vectors(store),
                *_check_permissions(location),
                *_check_transcripts(store),
            ]
            return findings, is_tracked
    except (SalienceError, OSError) as error:
        fix = next(
            fix for error_type, fix in _STORE_ERROR_FIXES.items() if isinstance(error, error_type)
        )
        return [Finding("store", "fault", str(error), fix)], None


def _check_integrity(store: Store) -> Iterator[Finding]:
    result = store.verify(max_slots=_MAX_VERIFIED_SLOTS)
    for problem in result.problems[:_MAX_REPORTED_PROBLEMS]:
        yield Finding("store", "fault", problem, "Run `salience verify --repair`.")
    if not result.ok:
        return
    if result.complete:
        detail = f"{store.location} passed verification. Memories checked: {result.memories:,}."
    else:
        detail = (
            f"{store.location} opens, and its latest {result.memories:,} memories passed "
            "verification. `salience verify` checks all of it."
        )
    yield Finding("store", "ok", detail)


def _check_vectors(store: Store) -> Iterator[Finding]:
    try:
        missing_count = store.count_missing_vectors()
    except ModelMismatch as error:
        fix = "Set SALIENCE_EMBEDDER to the store's model, or run `salience reembed`."
        yield Finding("store", "fault", str(error), fix)
        return
    if missing_count:
        detail = f"Memories with no vector, found by keyword only: {missing_count:,}."
        yield Finding("store", "warning", detail, "Run `salience reembed --missing`.")


def _check_transcripts(store: Store) -> Iterator[Finding]:
    for client, count in store.sessions.count_unknown_records().items():
        detail = (
            f"Records of an unknown shape that were skipped in {client} transcripts: {count:,}."
        )
        yield Finding("clients", "warning", detail, "Upgrade Salience, in case it reads them now.")


def _check_permissions(location: str) -> Iterator[Finding]:
    if is_url(location):
        return
    path = Path(location).expanduser()
    fix = f"Run `chmod 600 {shlex.quote(str(path))}`."
    if not os.access(path, os.W_OK):
        yield Finding("store", "warning", f"{path} is read-only, so writes fail.", fix)
    elif os.name == "posix" and path.stat().st_mode & 0o007:
        detail = f"{path} is accessible to every user of this machine."
        yield Finding("store", "warning", detail, fix)


def _check_repository(directory: Path, is_tracked: bool | None) -> Iterator[Finding]:
    worktree = Worktree.find(directory)
    if worktree is None:
        yield Finding("repository", "ok", f"{directory} is not in a git repository.")
        return
    try:
        is_shallow = worktree.git.run("rev-parse", "--is-shallow-repository") == "true"
    except SalienceError as error:
        yield Finding("repository", "fault", str(error), f"Make `git status` work in {directory}.")
        return
    try:
        load_settings(Path(worktree.root))
    except SalienceError as error:
        yield Finding("repository", "fault", str(error), f"Edit or delete {SETTINGS_FILE}.")
    if is_shallow:
        detail = "The clone is shallow, so older decisions cannot be mined."
        yield Finding("repository", "warning", detail, "Run `git fetch --unshallow`.")
    if is_tracked:
        yield Finding("repository", "ok", f"{worktree.root} is set up.")
    elif is_tracked is not None:
        detail = f"{worktree.root} is not set up, so its history and code are not read."
        yield Finding("repository", "warning", detail, "Run `salience init`.")


def _check_client_settings(directory: Path) -> Iterator[Finding]:
    statuses = [status for status in check_clients(directory) if status.state != "absent"]
    for status in statuses:
        detail = f"{CLIENTS[status.client].title} ({status.scope}): {status.detail}"
        if status.state == "ready":
            yield Finding("clients", "ok", detail)
        elif status.state in ("outdated", "unreadable"):  # the client works, or may be unused
            yield Finding("clients", "warning", detail, status.fix)
        else:
            yield Finding("clients", "fault", detail, status.fix)
    if not statuses:
        fix = f"Run `salience setup CLIENT`, with one of {', '.join(CLIENTS)}."
        yield Finding("clients", "warning", "No coding agent is set up.", fix)


def _check_hook_log() -> Iterator[Finding]:
    fix = f"Fix the cause, then delete {get_log_path()}."
    try:
        failures = read_failures(since=datetime.now(UTC) - timedelta(days=LOG_WINDOW_DAYS))
    except OSError as error:
        yield Finding("hook", "warning", f"The log cannot be read: {error.strerror}.", fix)
        return
    message_counts = Counter(failure.message for failure in failures)
    latest_by_message = {failure.message: failure for failure in failures}
    distinct_failures = sorted(latest_by_message.values(), key=lambda failure: failure.logged_at)
    for failure in distinct_failures[-_MAX_REPORTED_PROBLEMS:]:
        count = message_counts[failure.message]
        frequency = f"{count} times, last at" if count > 1 else "at"
        timestamp = f"{failure.logged_at.astimezone():%Y-%m-%d %H:%M}"
        client = f" under {failure.client}" if failure.client else ""
        detail = f"Failed {frequency} {timestamp}{client}: {failure.message}"
        yield Finding("hook", "warning", detail, fix)
    if not failures:
        yield Finding("hook", "ok", f"No failure was logged in the last {LOG_WINDOW_DAYS} days.")
