"""The `memory` commands."""

from typing import Any

import click

from salience.cli.options import (
    as_of_option,
    file_option,
    filter_options,
    json_option,
    metadata_option,
    personal_option,
    read_text_argument,
    store_options,
    tag_option,
)
from salience.cli.output import (
    print_json,
    print_memories,
    print_notice,
    print_table,
    print_updated_memory,
)
from salience.cli.store_access import open_store
from salience.models.filters import SORT_ORDERS

_DEFAULT_LIMIT = 50


@click.group("memory")
@personal_option
@store_options
def memory_group() -> None:
    """List, inspect, edit and restore memories."""


@memory_group.command("list")
@click.option(
    "--sort",
    type=click.Choice(SORT_ORDERS),
    default="quality",
    help="The sort order; quality by default.",
)
@click.option("--limit", type=int, metavar="N", help="50 by default; unlimited with --json.")
@click.option("--offset", default=0, metavar="N", help="Skip the first N memories.")
@click.option("--all", is_flag=True, help="Include retired, expired and raw memories.")
@as_of_option
@filter_options
@json_option
@personal_option
@store_options
def list_memories(limit: int | None, as_json: bool, **options: Any) -> None:
    """List memories, sorted before --limit applies."""
    store = open_store()
    if limit is not None or as_json:
        print_memories(store.query(limit=limit, **options), as_json)
        return
    memories = store.query(limit=_DEFAULT_LIMIT + 1, **options)
    print_memories(memories[:_DEFAULT_LIMIT], as_json)
    if len(memories) > _DEFAULT_LIMIT:
        print_notice(f"These are the first {_DEFAULT_LIMIT}. Use --limit for more.")


@memory_group.command("inspect")
@click.argument("id")
@json_option
@personal_option
@store_options
def inspect_memory(id: str, as_json: bool) -> None:
    """Print a memory as JSON, with its quality breakdown and its links."""
    store = open_store()
    memory = store.get(id)
    print_json(memory.to_json() | {"links": store.links(memory.id).to_json()})


@memory_group.command("edit")
@click.argument("id")
@click.argument("text", required=False)
@click.option("--content", metavar="TEXT", help="The new text, the same as TEXT.")
@click.option("--type", help="The new type.")
@click.option("--module", help="The new module.")
@file_option("A file. Replaces all existing files.")
@tag_option("A tag to add or change.")
@metadata_option("Replaces all existing metadata.")
@click.option("--importance", type=float, help="From 0 to 1.")
@click.option("--pin/--unpin", "pinned", default=None, help="Pin or unpin the memory.")
@click.option("--shared/--private", default=None, help="Whether it is visible to other agents.")
@click.option("--ttl", metavar="DURATION", help="The time to live from now, or never.")
@json_option
@personal_option
@store_options
def edit_memory(id: str, text: str | None, as_json: bool, **fields: Any) -> None:
    """Update a memory. Replaced text is kept in its history."""
    store = open_store()
    changes = {name: value for name, value in fields.items() if value is not None}
    if text is not None:
        changes["content"] = read_text_argument(text)
    if not changes:
        raise click.UsageError("No change specified. Pass TEXT, or an option such as --importance.")
    if "tags" in changes:
        changes["tags"] = {**store.get(id).tags, **changes["tags"]}
    if changes.get("ttl") == "never":
        changes["ttl"] = None
    memory = store.update(id, **changes)
    print_updated_memory(memory, "Updated", as_json)
    if memory.status != "active":
        print_notice(
            f"It is {memory.status}, so it is not served. "
            f"`salience memory history {memory.short_id}` lists its versions."
        )


@memory_group.command("history")
@click.argument("id")
@json_option
@personal_option
@store_options
def show_history(id: str, as_json: bool) -> None:
    """Show a memory's versions and their status changes."""
    store = open_store()
    versions = store.history(id)
    if as_json:
        print_memories(versions, as_json)
        return
    rows: list[tuple[str, ...]] = []
    for version in versions:
        written_at = version.to_local_time(version.edited_at or version.created_at)
        rows.append(
            (version.short_id, f"{written_at:%Y-%m-%d %H:%M}", version.status, version.content)
        )
        rows += [
            (
                "",
                f"{version.to_local_time(event.at):%Y-%m-%d %H:%M}",
                f"↳ {event.kind}",
                event.reason or "",
            )
            for event in store.events(version.id)
        ]
    print_table(("ID", "WHEN", "STATUS", "MEMORY"), rows)


@memory_group.command("supersede")
@click.argument("id")
@click.option("--by", metavar="ID", required=True, help="The memory that replaces it.")
@click.option("--reason", help="Why it is replaced.")
@json_option
@personal_option
@store_options
def supersede_memory(id: str, by: str, reason: str | None, as_json: bool) -> None:
    """Mark a memory as replaced by another stored memory."""
    print_updated_memory(open_store().supersede(id, by=by, reason=reason), "Superseded", as_json)


@memory_group.command("restore")
@click.argument("id")
@json_option
@personal_option
@store_options
def restore_memory(id: str, as_json: bool) -> None:
    """Make a reversed, withdrawn or superseded memory active again."""
    print_updated_memory(open_store().restore(id), "Restored", as_json)
