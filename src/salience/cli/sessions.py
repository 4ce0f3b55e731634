"""The `sessions` commands: `import`, `list`, `show` and `path`."""

from typing import TYPE_CHECKING

import click

from salience.cli.options import json_option, store_options
from salience.cli.output import (
    MAX_EXCERPT_CHARS,
    pluralize,
    print_fields,
    print_json,
    print_notice,
    print_table,
    show_progress,
)
from salience.cli.store_access import get_store_config, open_store
from salience.git.store_locator import get_local_store_path
from salience.git.worktree import Worktree
from salience.utils.escaping import escape_control_characters

if TYPE_CHECKING:
    from salience.models.capture import CapturedSession


@click.group("sessions")
@store_options
def sessions_group() -> None:
    """Import and browse this repository's agent sessions."""


@sessions_group.command("import")
@json_option
@store_options
def import_sessions(as_json: bool) -> None:
    """Import this repository's past sessions, and Claude Code's notes.

    It reads the transcripts of Claude Code, Codex, Gemini CLI, Copilot and Cursor, and adds only
    what is new. The text is redacted, and stays on this machine.
    """
    store = open_store(create=Worktree.find() is not None)
    with show_progress("Reading sessions", min_total=1) as progress:
        report = store.sessions.import_transcripts(progress=progress)
    if as_json:
        print_json(report.to_json())
    else:
        turns = pluralize(report.turn_count, "turn")
        notes = f", and updated {pluralize(report.note_count, 'note')}" if report.note_count else ""
        click.echo(f"Added {turns} from {pluralize(report.session_count, 'session')}{notes}.")
    if report.unknown_count:
        print_notice(f"Skipped {pluralize(report.unknown_count, 'record')} of an unknown shape.")
    if report.turn_count and store.embedder and not as_json:
        print_notice("They are searchable by keyword now. `salience sync` embeds them.")
    for error in report.errors:
        print_notice(error)
    if report.errors:
        raise click.exceptions.Exit(1)


@sessions_group.command("list")
@click.option("--limit", type=click.IntRange(0), help="Maximum rows.")
@json_option
@store_options
def list_sessions(limit: int | None, as_json: bool) -> None:
    """List the sessions, most recent first."""
    sessions = open_store().sessions.list_sessions()[:limit]
    if as_json:
        print_json([session.to_json() for session in sessions])
    elif sessions:
        header = (
            "ID",
            "CLIENT",
            "DATE",
            "MINUTES",
            "TURNS",
            "FILES",
            "COMPACTIONS",
            "FAILURES",
            "TITLE",
        )
        print_table(header, list(map(_format_row, sessions)))
    else:
        print_notice("No sessions. Run `salience sessions import`.")


@sessions_group.command("show")
@click.argument("id")
@json_option
@store_options
def show_session(id: str, as_json: bool) -> None:
    """Show one session and its turns. A unique prefix of ID is enough."""
    session = open_store().sessions.get_session(id)
    if as_json:
        print_json(session.to_json() | {"turns": [turn.to_json() for turn in session.turns]})
        return
    failures = session.repeated_failures.items()
    length = pluralize(len(session.turns), "turn"), pluralize(session.minutes, "minute")
    fields = {
        "Session": session.id,
        "Client": session.client,
        "Branch": session.branch,
        "Started": f"{session.turns[0].to_local_time(session.started_at):%Y-%m-%d %H:%M}",
        "Length": ", ".join(length),
        "Files": ", ".join(session.files),
        "Modules": ", ".join(session.modules),
        "Compactions": session.compaction_count,
        "Repeated failures": "; ".join(f"{command} ({count} times)" for command, count in failures),
    }
    print_fields({label: value or "none" for label, value in fields.items()})
    for turn in session.turns:
        click.echo(f"\n{click.style(f'{turn.short_id} {turn.role}', bold=True)}")
        click.echo(
            "\n".join(f"  {line}" for line in escape_control_characters(turn.content).split("\n"))
        )


@sessions_group.command("path")
@store_options
def print_path() -> None:
    """Print the path of the file that holds the captured text.

    It is a store of its own: pass it in --store to back it up, verify it or export it.
    """
    click.echo(get_local_store_path(get_store_config().locate()))


def _format_row(session: CapturedSession) -> tuple[object, ...]:
    return (
        session.id,  # in full, since the --session filter matches exactly
        session.client,
        session.turns[-1].created_date,
        session.minutes,
        len(session.turns),
        len(session.files),
        session.compaction_count,
        len(session.repeated_failures),
        session.title[:MAX_EXCERPT_CHARS],
    )
