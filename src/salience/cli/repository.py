"""The commands that work on a git repository, such as `init`, `sync` and `share`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from salience.cli.options import (
    EMBED_TIMEOUT_SECS,
    get_explicit_store_options,
    json_option,
    store_options,
    to_repository_path,
)
from salience.cli.output import (
    add_init_hint,
    format_memory,
    pluralize,
    print_json,
    print_memories,
    print_notice,
    print_table,
    print_unembedded_notice,
    show_progress,
)
from salience.cli.store_access import get_store_config, open_store
from salience.core.briefing import summarize_mined
from salience.errors import RepositoryError
from salience.git import store_locator
from salience.git.file_types import SHARED_DIRECTORY
from salience.git.worktree import Worktree
from salience.models.memory import COMMIT_TAG, Memory
from salience.storage.location import is_missing

if TYPE_CHECKING:
    from salience.git.service import SyncReport
    from salience.store import Store

_TARGET_FILE_NAMES = {"agents-md": "AGENTS.md", "claude-md": "CLAUDE.md"}
_TYPE_LABELS = {"decision": "decision", "commit": "other commit", "convention": "convention"}


@click.command("init")
@click.option(
    "--default", "make_default", is_flag=True, help="Make --store this repository's default store."
)
@json_option
@store_options
def init_repository(make_default: bool, as_json: bool) -> None:
    """Mine this repository's decisions, conventions and debt.

    Afterwards, the store syncs with HEAD automatically. No git hook is installed. The namespace
    becomes this clone's default.
    """
    worktree = Worktree.find()
    if worktree is None:
        raise RepositoryError(
            "The working directory is not in a git repository. Change to one, or run `git init`."
        )
    store = open_store(create=True)
    with show_progress("Reading history") as progress:
        report = store.repository.init(progress=progress, embed=False)
    if get_store_config().namespace:
        store_locator.save_namespace(worktree, store.location, store.namespace)
    if make_default or "store" in get_explicit_store_options():
        _set_default_store(worktree, store.location, force=make_default)
    _finish_sync(store, report, as_json, EMBED_TIMEOUT_SECS)
    if not as_json:
        suffix = "" if store.namespace == "default" else f", in the namespace {store.namespace!r}"
        print_notice(
            f"The store is {store.location}{suffix}. Try `salience context`, then `salience setup`."
        )
        if pending_count := store.sessions.count_pending_transcripts():
            print_notice(
                f"Found {pluralize(pending_count, 'past agent session')} of this repository. "
                "To search them too, run `salience sessions import`."
            )


@click.command("sync")
@json_option
@store_options
def sync_repository(as_json: bool) -> None:
    """Sync fully with HEAD, and embed everything. Other commands have a time limit for both."""
    store = open_store()
    with show_progress("Reading history") as progress:
        report = store.repository.sync(progress=progress, embed=False)
    _finish_sync(store, report, as_json, embed_timeout=None)


@click.command("why")
@click.argument("path")
@click.option("--limit", type=click.IntRange(0), default=30, help="Maximum rows; 30 by default.")
@click.option("--all", is_flag=True, help="Include chores, and reversed or superseded memories.")
@json_option
@store_options
def show_path_memories(path: str, limit: int, all: bool, as_json: bool) -> None:
    """Show the notes, decisions and fixes for a file or directory."""
    store = open_store()
    memories = store.repository.find_path_memories(to_repository_path(path), all=all)
    if as_json or not memories:
        empty_message = add_init_hint(store, f"Nothing is known about {path}.")
        print_memories(memories[:limit], as_json, empty_message=empty_message)
    else:
        rows = list(map(_format_path_row, memories[:limit]))
        print_table(("DATE", "ID", "TYPE", "COMMIT", "MEMORY"), rows)
    if len(memories) > limit:
        print_notice(f"{len(memories) - limit:,} more. Raise --limit to see them.")


@click.command("conventions")
@json_option
@store_options
def list_conventions(as_json: bool) -> None:
    """Show the stack, the commands and the coding conventions."""
    store = open_store()
    conventions = store.query(type="convention", sort="importance")
    if as_json or not conventions:
        print_memories(conventions, as_json, empty_message=add_init_hint(store, "No conventions."))
    else:
        rows = [
            (memory.short_id, _format_evidence(memory), format_memory(memory))
            for memory in conventions
        ]
        print_table(("ID", "EVIDENCE", "CONVENTION"), rows)


@click.command("stale")
@json_option
@store_options
def list_stale_memories(as_json: bool) -> None:
    """List the memories that cite a deleted path or symbol."""
    memories = open_store().repository.find_stale_memories()
    print_memories(memories, as_json, empty_message="Nothing is stale.")


@click.command("share")
@click.argument("id")
@json_option
@store_options
def share_memory(id: str, as_json: bool) -> None:
    """Write a memory into the repository, for teammates.

    It becomes a Markdown file in .salience/memories, whose path is printed. Once that is committed,
    every clone reads it, and follows its edits and its removal.
    """
    repository = open_store().repository
    name = repository.share_memory(id)
    if as_json:
        print_json({"file": name})
    else:
        click.echo(os.path.relpath(Path(repository.root or "", name)))
        print_notice("Review and commit this file. Each clone reads it at its next sync.")


@click.command("generate")
@click.argument("target", type=click.Choice(list(_TARGET_FILE_NAMES)))
@click.option("--budget", type=int, metavar="N", help="Maximum tokens in the block.")
@json_option
@store_options
def generate_agents_file(target: str, budget: int | None, as_json: bool) -> None:
    """Update the managed block in AGENTS.md or CLAUDE.md.

    The block contains memories mined from the repository, and those tagged publish:yes.
    """
    file_name = _TARGET_FILE_NAMES[target]
    changed = open_store().repository.update_agents_file(file_name, budget=budget)
    if as_json:
        print_json({"file": file_name, "changed": changed})
    else:
        print_notice(f"Updated {file_name}." if changed else f"{file_name} is up to date.")


def _set_default_store(worktree: Worktree, location: str, *, force: bool) -> None:
    """Make `location` the default store of `worktree`.

    Replacing an existing store requires `force`, because its memories would no longer be served.
    """
    current_location = store_locator.get_store_location(worktree)
    if location == current_location:
        return
    if force or is_missing(current_location):
        store_locator.write_store_pointer(worktree, location)
    else:
        print_notice(f"Without --store, this repository still uses {current_location}.")
        print_notice(
            "To change that, copy it with `salience migrate`, then run this with --default."
        )


def _format_path_row(memory: Memory) -> tuple[object, ...]:
    short_hash = memory.tags.get(COMMIT_TAG, "")[:7]
    if memory.mined and not memory.edited_at:
        memory = replace(memory, content=summarize_mined(memory))
    text = " | ".join(filter(None, format_memory(memory).splitlines()))
    return memory.created_date, memory.short_id, memory.type, short_hash, text


def _format_evidence(memory: Memory) -> str:
    """Return the lowest agreement ratio of the convention `memory`, or else its source."""
    counts = memory.metadata.get("evidence") if memory.anchor else None
    if not counts:
        return ", ".join(memory.files) or ("git log" if memory.mined else "written")
    lowest = min(counts, key=lambda count: count["agreeing"] / count["total"])
    return f"{lowest['agreeing']} of {lowest['total']} files"


def _finish_sync(
    store: Store, report: SyncReport, as_json: bool, embed_timeout: float | None
) -> None:
    """Print `report`, and spend up to `embed_timeout` seconds on the memories without a vector."""
    if not as_json:
        _print_sync_report(report)
    with show_progress("Embedding") as progress:
        embedded_count = store.embed_missing(timeout=embed_timeout, progress=progress)
    unembedded_count = max(report.unembedded - embedded_count, 0)
    if as_json:
        print_json({"store": store.location, **report.to_json(), "unembedded": unembedded_count})
    elif store.embedder is not None:
        print_unembedded_notice(unembedded_count)


def _print_sync_report(report: SyncReport) -> None:
    if report.head is None:
        print_notice("There are no commits yet. They will be read as they come.")
        return
    commits = pluralize(report.commits, "new commit")
    totals = ", ".join(
        pluralize(report.mined.get(memory_type, 0), label)
        for memory_type, label in _TYPE_LABELS.items()
    )
    debt = pluralize(report.mined.get("debt", 0), "debt comment")
    print_notice(f"Read {commits}. Known: {totals} and {debt}.")
    if report.shared:
        print_notice(f"{SHARED_DIRECTORY} has {pluralize(report.shared)}.")
    for warning in report.warnings:
        print_notice(warning)
    if report.shallow:
        print_notice("This clone is shallow. `git fetch --unshallow` fetches the full history.")
