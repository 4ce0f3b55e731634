"""The `forget` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from salience.cli.options import filter_options, json_option, personal_option, store_options
from salience.cli.output import format_memory, format_table, pluralize, print_json, print_notice
from salience.cli.store_access import is_interactive, open_store
from salience.errors import InvalidInput
from salience.models.memory import Memory

if TYPE_CHECKING:
    from salience.store import Store


@click.command("forget")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "everything", is_flag=True, help="All of the namespace, or of --agent.")
@click.option("--yes", "-y", is_flag=True, help="Skip the confirmation prompt.")
@click.option("--dry-run", is_flag=True, help="Only list the matching memories.")
@filter_options
@json_option
@personal_option
@store_options
def forget_memories(
    ids: tuple[str, ...], everything: bool, yes: bool, dry_run: bool, as_json: bool, **filters: Any
) -> None:
    """Permanently erase memories and their earlier versions.

    Pass ids, filters or --all. Filters also match retired, expired and raw memories, and with
    --agent only that agent's own. The matches are listed before they are erased.
    """
    has_filters = any(value is not None for value in filters.values())
    if bool(ids) + has_filters + everything != 1:
        raise click.UsageError("Pass exactly one of: ID arguments, filter options or --all.")
    store = open_store(must_exist=True)
    if dry_run:
        _print_preview(store.preview_forget(*ids, everything=everything, **filters), as_json)
        return
    if ids:
        matches = store.preview_forget(*ids)
        if len(matches) > len(set(ids)) and not yes and is_interactive():
            _confirm_deletion(matches, store, everything=False)
        erased_count = store.forget(*ids)
    elif yes:
        erased_count = store.forget_where(everything=everything, **filters)
    else:
        matches = store.preview_forget(everything=everything, **filters)
        erased_count = 0
        if matches:
            _confirm_deletion(matches, store, everything=everything)
            match_ids = {memory.id for memory in matches}
            erased_count = store.forget_where(everything=everything, only_ids=match_ids, **filters)
    if as_json:
        print_json({"forgotten": erased_count})
    else:
        print_notice(f"Forgot {pluralize(erased_count)}.")


def _print_preview(memories: Sequence[Memory], as_json: bool) -> None:
    if as_json:
        print_json([memory.to_json() for memory in memories])
        return
    if memories:
        click.echo(_format_preview(memories))
    print_notice(f"This would erase {pluralize(len(memories))}.")


def _confirm_deletion(memories: Sequence[Memory], store: Store, *, everything: bool) -> None:
    """List `memories` and, with `everything`, the namespace's tokens. Abort unless confirmed."""
    summary = f"{pluralize(len(memories))} in the namespace {store.namespace!r}"
    if not is_interactive():
        raise InvalidInput(
            f"This would erase {summary}. Pass --yes to confirm, or --dry-run to list the matches."
        )
    click.echo(_format_preview(memories), err=True)
    if everything and store.agent is None:
        for token in store.tokens.list_all():
            if token.namespace == store.namespace:
                print_notice(f"The token {token.id} will be revoked.")
    click.confirm(f"Erase {summary} permanently?", abort=True, err=True)


def _format_preview(memories: Sequence[Memory]) -> str:
    rows = list(map(_format_row, memories))
    return "\n".join(format_table(("ID", "TYPE", "STATUS", "DATE", "MEMORY"), rows))


def _format_row(memory: Memory) -> tuple[object, ...]:
    date = memory.created_date
    return memory.short_id, memory.type, memory.status, date, format_memory(memory)
