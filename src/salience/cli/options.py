"""The options and argument parsers that several commands share."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from salience.errors import InvalidInput
from salience.git.worktree import Worktree
from salience.models.filters import SEARCH_MODES
from salience.models.memory import ROLES, STATUSES
from salience.utils.validation import MAX_CONTENT_BYTES, format_value

type Decorator = Callable[[Any], Any]

EMBED_TIMEOUT_SECS = 5.0
"""How long `init` and imports embed before they return. Later commands embed the rest."""

_STORE_OPTIONS_KEY = "salience.store_options"
_PERSONAL_KEY = "salience.personal"
_MAX_STDIN_BYTES = 2 * MAX_CONTENT_BYTES  # CRLF line endings can double the size of valid content


def combine_options[Command: Callable[..., Any]](
    *options: Decorator,
) -> Callable[[Command], Command]:
    """Return one decorator that applies `options`. `--help` lists them in the same order."""

    def apply_options(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def get_explicit_store_options() -> dict[str, str]:
    """Return the `store_options` that are on the command line, by `StoreConfig` field name."""
    values: dict[str, str] = click.get_current_context().meta.get(_STORE_OPTIONS_KEY, {})
    return values


def is_personal_selected() -> bool:
    """Return whether `personal_option` is on the command line."""
    return bool(click.get_current_context().meta.get(_PERSONAL_KEY))


def file_option(help: str) -> Decorator:
    """Return `--file PATH` with the text `help`. It passes repository-relative `files`."""
    return _create_repeatable_option(
        "--file",
        "files",
        parse=lambda paths: list(map(to_repository_path, paths)),
        metavar="PATH",
        help=help,
    )


def tag_option(help: str) -> Decorator:
    """Return `--tag K:V` with the text `help`. It passes a dictionary as `tags`."""
    return _create_repeatable_option("--tag", "tags", parse=_parse_tags, metavar="K:V", help=help)


def metadata_option(help: str) -> Decorator:
    """Return `--metadata JSON` with the text `help`. It passes the parsed value as `metadata`."""
    return click.option(
        "--metadata",
        metavar="JSON",
        help=help,
        callback=lambda ctx, param, text: _parse_metadata(text),
    )


def to_repository_path(path: str) -> str:
    """Return `path` relative to the repository root.

    `path` is absolute, or relative to either the working directory or the repository root.
    """
    # An empty path must stay empty, not resolve to the working directory and match all its files.
    worktree = Worktree.find(None) if path.strip() else None
    if worktree is None:
        return path
    if not os.path.lexists(path) and os.path.lexists(f"{worktree.root}/{path}"):
        return path
    return worktree.get_relative_path(path)


def read_text_argument(text: str | None) -> str:
    """Return `text`, or the contents of standard input if `text` is None or `-`."""
    if text is None and sys.stdin.isatty():
        raise click.UsageError("TEXT is required. Pass it as an argument or on standard input.")
    if text is not None and text != "-":
        return text
    data = sys.stdin.buffer.read(_MAX_STDIN_BYTES)
    if len(data) == _MAX_STDIN_BYTES:
        raise InvalidInput(
            f"Standard input exceeds the content limit of {MAX_CONTENT_BYTES:,} bytes. "
            "Split it into several memories."
        )
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").strip("\n")
    except UnicodeDecodeError as error:
        raise InvalidInput(
            f"Standard input is not UTF-8 at byte {error.start + 1}. Convert it to UTF-8."
        ) from None


def _create_store_option(flag: str, metavar: str, help: str) -> Decorator:
    """Return an option that is accepted before or after the command's name.

    Its value is saved in `Context.meta`, which nested commands share.
    """

    def save_value(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
        if value is not None:
            ctx.meta.setdefault(_STORE_OPTIONS_KEY, {})[param.name] = value

    variable_name = "SALIENCE_" + flag.strip("-").replace("-", "_").upper()
    return click.option(
        flag,
        metavar=metavar,
        help=f"{help} [{variable_name}]",
        expose_value=False,
        callback=save_value,
    )


def _create_repeatable_option(
    *declarations: str, parse: Callable[[Sequence[str]], object] = tuple, **attributes: Any
) -> Decorator:
    """Return an option that passes `parse` of all its values, or None if it is omitted."""
    return click.option(
        *declarations,
        multiple=True,
        callback=lambda ctx, param, values: parse(values) if values else None,
        **attributes,
    )


def _parse_tags(pairs: Sequence[str]) -> dict[str, str]:
    tags = {}
    for pair in pairs:
        key, separator, value = pair.partition(":")
        if not (key and separator):
            raise InvalidInput(f"--tag must have the form KEY:VALUE, not {format_value(pair)}.")
        tags[key] = value
    return tags


def _parse_metadata(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"--metadata is not valid JSON: {error}.") from None


store_options = combine_options(
    _create_store_option("--store", "PATH|URL", "The store to use."),
    _create_store_option("--namespace", "NAME", "The namespace to use."),
    _create_store_option("--agent", "NAME", "Act as this agent."),
    _create_store_option("--embedder", "MODEL", "A model's name or directory, URL#MODEL, or none."),
    _create_store_option("--key-file", "PATH", "A file that contains the passphrase."),
)

personal_option = click.option(
    "--personal",
    is_flag=True,
    help="Use your personal memories, which are served in all your projects.",
    expose_value=False,
    callback=lambda ctx, param, value: value and ctx.meta.setdefault(_PERSONAL_KEY, True),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
as_of_option = click.option("--as-of", metavar="DATE", help="Read the store as it was at DATE.")
track_option = click.option("--track/--no-track", default=True, help="Update usage counters.")
mode_option = click.option(
    "--mode",
    type=click.Choice(SEARCH_MODES),
    default="hybrid",
    help="The search mode; hybrid by default.",
)

# These pass the keyword arguments of `Filters` to a command.
filter_options = combine_options(
    _create_repeatable_option("--type", help="Only this type. Repeat a filter to allow several."),
    _create_repeatable_option("--module", help="Only this module."),
    file_option("Only memories that cite this file or directory."),
    tag_option("Only memories with this tag."),
    metadata_option('Metadata conditions, such as {"n": {"gte": 2}}.'),
    _create_repeatable_option("--key", help="Only this key."),
    _create_repeatable_option("--session", help="Only this session."),
    _create_repeatable_option("--author", help="Only this author."),
    _create_repeatable_option("--role", type=click.Choice(ROLES), help="Only this role."),
    _create_repeatable_option("--status", type=click.Choice(STATUSES), help="Only this status."),
    click.option("--pinned/--unpinned", default=None, help="Only pinned, or only unpinned."),
    click.option("--since", metavar="DATE", help="Only memories created at DATE or later."),
    click.option("--until", metavar="DATE", help="Only memories created at DATE or earlier."),
)
