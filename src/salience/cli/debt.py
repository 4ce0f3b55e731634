"""The `debt` commands."""

from typing import Any

import click

from salience.cli.options import (
    combine_options,
    file_option,
    filter_options,
    json_option,
    store_options,
)
from salience.cli.output import (
    add_init_hint,
    format_memory,
    print_created_memory,
    print_fields,
    print_json,
    print_memories,
    print_notice,
    print_table,
    print_updated_memory,
)
from salience.cli.store_access import open_store
from salience.errors import InvalidInput
from salience.models.debt import SEVERITY_IMPORTANCE, get_severity, summarize_debt
from salience.models.memory import Memory

_SEVERITY_CHOICE = click.Choice(list(SEVERITY_IMPORTANCE))

_list_options = combine_options(
    click.option("--severity", type=_SEVERITY_CHOICE, help="Only debt of this severity."),
    click.option("--limit", type=click.IntRange(0), metavar="N", help="Only the first N items."),
    click.option("--all", is_flag=True, help="Include resolved debt."),
    filter_options,
    json_option,
    store_options,
)


@click.group("debt", invoke_without_command=True)
@_list_options
@click.pass_context
def debt_group(ctx: click.Context, /, **options: Any) -> None:
    """List, add and resolve technical debt."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_debt, **options)


@debt_group.command("list")
@_list_options
def list_debt(severity: str | None, limit: int | None, as_json: bool, **options: Any) -> None:
    """List TODO, FIXME, HACK and XXX comments and added debt, by severity and then by age."""
    options["type"] = "debt"
    store = open_store()
    debts = store.query(sort="oldest", **options)
    debts.sort(key=lambda memory: -SEVERITY_IMPORTANCE.get(get_severity(memory), 0))
    debts = [memory for memory in debts if severity in (None, get_severity(memory))][:limit]
    if as_json or not debts:
        print_memories(debts, as_json, empty_message=add_init_hint(store, "No debt."))
    else:
        print_table(("ID", "SEVERITY", "AGE", "PLACE", "DEBT"), list(map(_format_row, debts)))


@debt_group.command("add")
@click.argument("text")
@click.option(
    "--severity", type=_SEVERITY_CHOICE, default="medium", help="The severity; medium by default."
)
@file_option("A file that contains the debt.")
@click.option("--module", help="The module that contains the debt.")
@json_option
@store_options
def add_debt(
    text: str, severity: str, files: list[str] | None, module: str | None, as_json: bool
) -> None:
    """Record debt that has no source comment, and print its id."""
    memory = open_store(create=True).remember(
        text,
        type="debt",
        module=module,
        files=files,
        importance=SEVERITY_IMPORTANCE[severity],
        metadata={"severity": severity},
    )
    print_created_memory(memory, as_json)


@debt_group.command("resolve")
@click.argument("id")
@click.option("--reason", help="How the debt was resolved.")
@click.option("--undo", is_flag=True, help="Reopen the debt.")
@json_option
@store_options
def resolve_debt(id: str, reason: str | None, undo: bool, as_json: bool) -> None:
    """Mark debt as resolved. A comment is resolved automatically when a commit removes it."""
    store = open_store()
    memory = store.get(id)
    if memory.type != "debt":
        raise InvalidInput(
            f"Memory {memory.short_id} is a {memory.type}, not debt. "
            "Run `salience debt list` for the ids of debt."
        )
    if undo:
        print_updated_memory(store.restore(id), "Reopened", as_json)
    else:
        print_updated_memory(store.resolve(id, reason=reason), "Resolved", as_json)


@debt_group.command("report")
@json_option
@store_options
def report_debt(as_json: bool) -> None:
    """Count open debt by severity, module and age."""
    store = open_store()
    debts = store.query(type="debt", sort="oldest")
    summary = summarize_debt(debts)
    if as_json:
        print_json({"open": len(debts), **summary})
        return
    if not debts:
        print_notice(add_init_hint(store, "No debt."))
        return
    fields = {"Open": f"{len(debts):,}"}
    for dimension, counts in summary.items():
        fields[dimension.title()] = ", ".join(f"{key}: {count:,}" for key, count in counts.items())
    print_fields(fields)


def _format_row(memory: Memory) -> tuple[str, ...]:
    return (
        memory.short_id,
        get_severity(memory),
        _format_age(memory),
        _format_location(memory),
        format_memory(memory),
    )


def _format_age(memory: Memory) -> str:
    days = max((memory.read_at - memory.created_at).days, 0)
    return f"{days}d" if days < 365 else f"{days // 365}y"


def _format_location(memory: Memory) -> str:
    line_number = memory.metadata.get("line")
    return ", ".join(memory.files) + (f":{line_number}" if line_number and memory.files else "")
