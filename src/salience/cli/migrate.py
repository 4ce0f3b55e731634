"""The `migrate` command."""

import click

from salience.cli.options import json_option, store_options
from salience.cli.output import pluralize, print_json, print_notice, show_progress
from salience.cli.store_access import call_with_passphrase


@click.command("migrate")
@click.argument("source")
@click.argument("target")
@json_option
@store_options
def migrate_store(source: str, target: str, as_json: bool) -> None:
    """Copy a whole store into an empty one, and verify the copy.

    Each of SOURCE and TARGET is a file or a postgresql:// URL. Every namespace is copied, and
    SOURCE is not modified. If the copy is interrupted, run the command again to resume it.
    """
    from salience.migration import migrate

    with show_progress("Copying") as progress:
        result = call_with_passphrase(
            lambda passphrase: migrate(source, target, passphrase=passphrase, progress=progress)
        )
    if as_json:
        print_json(result.to_json())
    else:
        totals = f"{pluralize(result.memories)} in {pluralize(result.namespaces, 'namespace')}"
        print_notice(f"Copied {pluralize(result.copied)}. The target holds {totals}, all verified.")
