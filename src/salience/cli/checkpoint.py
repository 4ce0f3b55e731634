"""The `checkpoint` command."""

import click

from salience.cli.options import json_option, store_options
from salience.cli.output import print_created_memory
from salience.cli.store_access import open_store


@click.command("checkpoint")
@click.argument("goal")
@click.option("--state", default="", metavar="TEXT", help="The current state of the work.")
@click.option(
    "--next", "next_steps", multiple=True, metavar="STEP", help="A next step. Repeatable."
)
@json_option
@store_options
def save_checkpoint(goal: str, state: str, next_steps: tuple[str, ...], as_json: bool) -> None:
    """Save the state of unfinished work for the next session.

    The checkpoint is included in the next context on this branch, and supersedes the previous one.
    """
    memory = open_store(create=True).checkpoint(goal, state, next_steps, role="user")
    print_created_memory(memory, as_json)
