"""The `stats` command."""

import click

from salience.cli.options import json_option, store_options
from salience.cli.output import pluralize, print_json, print_memories, print_table
from salience.cli.store_access import open_store

_CHANNEL_LABELS = {
    "context": "Contexts",
    "prompt": "Prompts",
    "recall": "Recalls",
    "listing": "MCP lists and reads",
}


@click.command("stats")
@click.option("--unused", default=5, metavar="N", help="The number of unused memories to list.")
@json_option
@store_options
def show_stats(unused: int, as_json: bool) -> None:
    """Show usage totals, and the memories that were never served."""
    stats = open_store().get_stats(unused=unused)
    if as_json:
        print_json(stats.to_json())
        return
    totals_by_label = {_CHANNEL_LABELS[channel]: totals for channel, totals in stats.served.items()}
    totals_by_label["Total"] = stats.total
    rows = [
        (label, f"{totals.calls:,}", f"{totals.memories:,}", f"{totals.tokens:,}")
        for label, totals in totals_by_label.items()
    ]
    print_table(("SERVED AS", "CALLS", "MEMORIES", "TOKENS"), rows)
    click.echo(f"\nNever used: {stats.never_used:,} of {pluralize(stats.memories)}.")
    if stats.oldest_unused:
        print_memories(stats.oldest_unused, as_json=False)
