"""The `backup`, `restore`, `verify` and `compact` commands."""

import click

from salience.cli.options import json_option, store_options
from salience.cli.output import pluralize, print_json, print_notice
from salience.cli.store_access import call_with_passphrase, get_store_config, open_store
from salience.errors import StoreCorrupt
from salience.utils import passphrases
from salience.utils.escaping import to_single_line


@click.command("backup")
@click.argument("file", type=click.Path())
@click.option("--force", is_flag=True, help="Overwrite FILE if it exists.")
@json_option
@store_options
def create_backup(file: str, force: bool, as_json: bool) -> None:
    """Copy the whole store to a file, while it is in use.

    The backup of an encrypted store has the same passphrase.
    """
    memory_count = open_store(must_exist=True, embedder=None).backup(file, overwrite=force)
    if as_json:
        print_json({"path": file, "memories": memory_count})
    else:
        print_notice(f"Backed up {pluralize(memory_count)} to {file}.")


@click.command("restore")
@click.argument("file", type=click.Path())
@click.option(
    "--backup-key-file",
    metavar="PATH",
    help="A file with FILE's passphrase, if it is not the store's. [SALIENCE_BACKUP_KEY_FILE]",
)
@json_option
@store_options
def restore_backup(file: str, backup_key_file: str | None, as_json: bool) -> None:
    """Replace the store's contents with a backup.

    The previous contents are saved in a file in the same directory.
    """
    from salience.upkeep import backups

    location = get_store_config().locate()
    backup_passphrase = passphrases.resolve_passphrase(
        key_file=backup_key_file, prefix="SALIENCE_BACKUP_"
    )
    previous_path = call_with_passphrase(
        lambda passphrase: backups.restore(
            location, file, passphrase=passphrase, source_passphrase=backup_passphrase
        )
    )
    if as_json:
        print_json({"restored": file, "kept": previous_path and str(previous_path)})
    elif previous_path:
        print_notice(f"Restored {file}. What it replaced is kept in {previous_path}.")
    else:
        print_notice(f"Restored {file}.")


@click.command("verify")
@click.option("--repair", is_flag=True, help="Rebuild inconsistent indexes.")
@click.option(
    "--salvage",
    "salvage_path",
    metavar="NEW_FILE",
    type=click.Path(),
    help="Copy every intact memory into a new store, and count the rest.",
)
@json_option
@store_options
def verify_store(repair: bool, salvage_path: str | None, as_json: bool) -> None:
    """Check the store's pages, its rows' checksums, and its indexes against its rows."""
    if salvage_path is not None:
        if repair:
            raise click.UsageError("Pass either --repair or --salvage, not both.")
        _salvage_store(salvage_path, as_json)
        return
    store = open_store(must_exist=True, embedder=None)
    result = store.verify(repair=repair)
    if as_json:
        print_json(result.to_json())
    else:
        for problem in result.repaired:
            click.echo(to_single_line(f"Repaired: {problem}"))
        for problem in result.problems:
            click.echo(to_single_line(problem))
        if result.ok:
            click.echo(f"OK: checked {pluralize(result.memories)}.")
    if result.lost_vectors:
        print_notice(
            f"The vectors of {pluralize(result.lost_vectors)} were lost, and will be recomputed."
        )
    if not result.ok:
        remedy = "Run `salience verify --repair`"
        if repair:
            remedy = "Restore it from a backup, or run `salience verify --salvage NEW_FILE`"
        raise StoreCorrupt(f"The store at {store.location} is corrupt. {remedy}.")


def _salvage_store(destination: str, as_json: bool) -> None:
    from salience.upkeep.salvage import salvage

    location = get_store_config().locate()
    result = call_with_passphrase(
        lambda passphrase: salvage(location, destination, passphrase=passphrase)
    )
    if as_json:
        print_json({"path": destination} | result.to_json())
        return
    summary = (
        f"Copied {pluralize(result.memories)} to {destination}. Lost: {result.lost_memories:,}."
    )
    click.echo(to_single_line(summary))
    if result.lost_events:
        print_notice(
            f"Lost {pluralize(result.lost_events, 'status change')}, "
            "so a reversed or superseded memory may be active again."
        )
    if result.lost_vectors:
        print_notice(f"The vectors of {pluralize(result.lost_vectors)} will be recomputed.")


@click.command("compact")
@json_option
@store_options
def compact_store(as_json: bool) -> None:
    """Delete expired memories and shrink the store."""
    result = open_store(must_exist=True, embedder=None).compact()
    if as_json:
        print_json(result.to_json())
        return
    print_notice(f"Dropped {pluralize(result.expired, 'expired memory')}.")
    if not result.finished:
        print_notice("A reader or a full disk prevents shrinking the file. It will shrink later.")
    elif result.bytes_before is not None:
        print_notice(f"The file went from {result.bytes_before:,} to {result.bytes_after:,} bytes.")
