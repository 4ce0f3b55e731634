"""The `decisions` commands."""

from collections.abc import Sequence
from typing import Any

import click

from salience.cli.options import as_of_option, filter_options, json_option, store_options
from salience.cli.output import (
    add_init_hint,
    format_memory,
    print_memories,
    print_table,
    print_updated_memory,
)
from salience.cli.store_access import open_store
from salience.models.memory import Memory
from salience.store import Store

_MAX_MODULE_CHARS = 24


@click.group("decisions", invoke_without_command=True)
@click.option("--limit", type=int, metavar="N", help="Only the newest N decisions.")
@click.option("--all", is_flag=True, help="Include reversed and superseded decisions.")
@as_of_option
@filter_options
@json_option
@store_options
@click.pass_context
def decisions_group(ctx: click.Context, /, as_json: bool, **options: Any) -> None:
    """Show decisions as a timeline, newest first, or reverse one."""
    if ctx.invoked_subcommand is not None:
        return
    options["type"] = options["type"] or "decision"
    store = open_store()
    decisions = store.query(sort="newest", **options)
    if as_json or not decisions:
        empty_message = _format_empty_message(store, options["module"])
        print_memories(decisions, as_json, empty_message=empty_message)
    else:
        print_table(("DATE", "ID", "MODULE", "DECISION"), list(map(_format_row, decisions)))


@decisions_group.command("reverse")
@click.argument("id")
@click.option("--reason", help="Why the decision no longer applies.")
@click.option("--undo", is_flag=True, help="Make the decision active again.")
@json_option
@store_options
def reverse_decision(id: str, reason: str | None, undo: bool, as_json: bool) -> None:
    """Mark a decision as reversed, so that it is no longer served."""
    if undo:
        print_updated_memory(open_store().restore(id), "Restored", as_json)
    else:
        print_updated_memory(open_store().reverse(id, reason=reason), "Reversed", as_json)


def _format_row(memory: Memory) -> tuple[object, ...]:
    text = format_memory(memory)
    if memory.mined and not memory.edited_at:
        # The first line of a mined decision is its summary. The other lines exist for search.
        text = text.partition("\n")[0]
    module = (memory.module or "")[:_MAX_MODULE_CHARS]
    return memory.created_date, memory.short_id, module, text


def _format_empty_message(store: Store, modules: Sequence[str] | None) -> str:
    """Return the notice for an empty result. If `modules` have no decisions, list those that do."""
    if modules:
        known_modules = {memory.module for memory in store.query(type="decision") if memory.module}
        if known_modules and known_modules.isdisjoint(modules):
            names = ", ".join(sorted(known_modules))
            return f"No decisions in that module. These have some: {names}."
    return add_init_hint(store, "No decisions.")
