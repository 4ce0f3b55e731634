"""The `remember` command."""

from typing import Any

import click

from salience.cli.options import (
    file_option,
    json_option,
    metadata_option,
    personal_option,
    read_text_argument,
    store_options,
    tag_option,
)
from salience.cli.output import MAX_EXCERPT_CHARS, print_created_memory, print_notice
from salience.cli.store_access import open_store
from salience.errors import InvalidInput
from salience.models.memory import COMMIT_TAG, ROLES


@click.command("remember")
@click.argument("text", required=False)
@click.option("--type", help="note (the default), decision, convention, debt or your own.")
@click.option("--module", help="The module that the memory is about.")
@file_option("A file that the memory is about.")
@tag_option("A tag. Repeatable.")
@metadata_option("Any JSON object.")
@click.option("--importance", type=float, default=0.5, help="From 0 to 1; 0.5 is neutral.")
@click.option("--key", help="Supersede the memory that has this key.")
@click.option(
    "--supersedes",
    metavar="ID",
    help="Supersede this memory, and inherit its --type, --module, --file and --shared.",
)
@click.option("--commit", metavar="REV", help="Associate it with a commit of this repository.")
@click.option("--pin", "pinned", is_flag=True, help="Put it first in every context.")
@click.option("--ttl", metavar="DURATION", help="The time to live, such as 12h or 7d.")
@click.option("--created-at", metavar="DATE", help="The creation time; now by default.")
@click.option("--session", help="The id of the conversation that it is a turn of.")
@click.option("--author", help="The author's name.")
@click.option("--role", type=click.Choice(ROLES), default="user", help="The writer's role.")
@click.option(
    "--shared", is_flag=True, default=None, help="With --agent, make it visible to other agents."
)
@json_option
@personal_option
@store_options
def add_memory(text: str | None, commit: str | None, as_json: bool, **fields: Any) -> None:
    """Store a memory, and print its id.

    With no TEXT, or with -, the text is read from standard input.
    """
    if commit is not None:
        fields["tags"] = {**(fields["tags"] or {}), COMMIT_TAG: _resolve_commit_hash(commit)}
    content = read_text_argument(text)
    memory = open_store(create=True).remember(content, **fields)
    print_created_memory(memory, as_json)
    for earlier, _, kind in memory.nearest:
        relation = "contradict" if kind == "conflict" else "update"
        excerpt = earlier.content[:MAX_EXCERPT_CHARS]
        print_notice(f"This may {relation} {earlier.short_id}: {excerpt}")
    if memory.nearest:
        print_notice(f"To replace one, run `salience memory supersede ID --by {memory.short_id}`.")


def _resolve_commit_hash(revision: str) -> str:
    from salience.git.command import Git

    commit_hash = Git.discover(".").resolve_commit(revision)
    if commit_hash is None:
        raise InvalidInput(
            f"--commit {revision} does not resolve to a commit in the working directory's "
            "repository."
        )
    return commit_hash
