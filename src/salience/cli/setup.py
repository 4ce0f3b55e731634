"""The `setup` command."""

import json
from dataclasses import replace
from pathlib import Path

import click

from salience.agents.clients.registry import CLIENTS
from salience.agents.clients.setup import SetupResult, set_up_client
from salience.agents.hooks.capture_consent import read_consent, write_consent
from salience.cli.options import json_option
from salience.factory import StoreConfig
from salience.git.worktree import Worktree
from salience.utils.key_file_paths import save_key_file_path

_ACTION_LABELS = {"create": "Created", "update": "Updated", "delete": "Deleted"}


@click.command("setup")
@click.argument("client", type=click.Choice(list(CLIENTS), case_sensitive=False), metavar="CLIENT")
@click.option("--project", is_flag=True, help="Edit the repository's shared settings instead.")
@click.option("--dry-run", is_flag=True, help="Show the changes as a diff, and write nothing.")
@click.option("--remove", is_flag=True, help="Remove Salience from the settings.")
@click.option(
    "--capture/--no-capture",
    default=None,
    help="Record prompts and final replies on this machine. [your earlier choice, or --capture]",
)
@json_option
def configure_client(
    client: str, project: bool, dry_run: bool, remove: bool, capture: bool | None, as_json: bool
) -> None:
    """Connect a coding agent to Salience.

    Adds the MCP server, and hooks if the client supports them, to your user settings for CLIENT:
    claude-code, codex, cursor, copilot, vscode, gemini, opencode, continue, claude-desktop or
    aider. All other settings in those files are preserved.
    """
    result = set_up_client(
        client, project=Path.cwd() if project else None, remove=remove, dry_run=dry_run
    )
    if CLIENTS[client].has_capture:
        result = _configure_capture(result, capture, remove=remove, dry_run=dry_run)
    if not (dry_run or remove):
        _save_key_file(project)
    if as_json:
        click.echo(json.dumps(_serialize_result(result, dry_run), indent=2))
        return
    changes = [change for change in result.changes if change.action != "keep"]
    for change in changes:
        click.echo(change.diff if dry_run else f"{_ACTION_LABELS[change.action]} {change.path}")
    for note in result.notes:
        click.echo(note)

    title = CLIENTS[client].title
    if not changes:
        state = "is not" if remove else "is already"
        click.echo(f"Salience {state} in {title}'s {result.scope} settings.", err=True)
    elif dry_run:
        click.echo("Nothing was written.", err=True)
    else:
        click.echo(f"Restart {title} for this to take effect.", err=True)


def _configure_capture(
    result: SetupResult, capture: bool | None, *, remove: bool, dry_run: bool
) -> SetupResult:
    """Save the choice `capture` for the scope of `result`, and return `result` with a note."""
    worktree = Worktree.find() if result.scope == "project" else None
    if capture is None:
        capture = read_consent(result.client, worktree) is not False
    if not dry_run:
        write_consent(result.client, worktree, None if remove else capture)
    if remove:
        return result
    command = f"salience setup {result.client}{' --project' if worktree else ''}"
    state = "would be" if dry_run else "is"
    where = "this clone" if worktree else "each repository that has a store"
    exception = "" if worktree else ", unless `setup --project` turned it on for a clone"
    note = (
        f"Capture {state} on: in {where}, your prompts and the agent's final replies are redacted "
        f"and stored on this machine. To turn it off: `{command} --no-capture`."
        if capture
        else f"Capture {state} off{exception}. To turn it on: `{command} --capture`."
    )
    return replace(result, notes=(*result.notes, note))


def _save_key_file(project: bool) -> None:
    """Save the path in SALIENCE_KEY_FILE for every store or, with `project`, for this one."""
    config = StoreConfig.from_environment()
    location = config.locate() if project else None
    key_file = config.get_key_file()
    if key_file:
        save_key_file_path(key_file, location)
        click.echo(f"The server will encrypt new stores with the key file {key_file}.", err=True)


def _serialize_result(result: SetupResult, dry_run: bool) -> dict[str, object]:
    return {
        "client": result.client,
        "scope": result.scope,
        "dryRun": dry_run,
        "files": [
            {"path": str(change.path), "action": change.action, "diff": change.diff}
            for change in result.changes
        ],
        "notes": result.notes,
    }
