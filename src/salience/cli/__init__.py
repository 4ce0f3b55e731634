"""The `salience` command. Each command's module is imported only when it is run."""

import io
import sys
from importlib import import_module

import click

from salience import __version__
from salience.cli.options import store_options
from salience.errors import SalienceError
from salience.utils.escaping import to_single_line

# Maps each `--help` heading to its commands, and each command to the module that defines it.
COMMANDS = {
    "Memories": {
        "remember": "remember",
        "recall": "recall",
        "context": "recall",
        "memory": "memory",
        "decisions": "decisions",
        "forget": "forget",
        "ui": "ui",
        "eval": "evaluate",
    },
    "Repositories": {
        "init": "repository",
        "sync": "repository",
        "why": "repository",
        "conventions": "repository",
        "debt": "debt",
        "stale": "repository",
        "generate": "repository",
    },
    "Agents": {
        "setup": "setup",
        "mcp": "mcp",
        "hook": "hook",
        "sessions": "sessions",
        "checkpoint": "checkpoint",
        "stats": "stats",
        "doctor": "doctor",
    },
    "Upkeep": {
        "status": "status",
        "import": "transfer",
        "export": "transfer",
        "backup": "upkeep",
        "restore": "upkeep",
        "verify": "upkeep",
        "compact": "upkeep",
        "encrypt": "encryption",
        "decrypt": "encryption",
        "rekey": "encryption",
        "keychain": "encryption",
        "reembed": "status",
        "completion": "completion",
    },
    "Teams": {
        "share": "repository",
        "serve": "serve",
        "token": "tokens",
        "migrate": "migrate",
    },
}
_COMMAND_MODULES = {name: module for group in COMMANDS.values() for name, module in group.items()}


class _LazyGroup(click.Group):
    """A group that imports a command's module on first use."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_MODULES:
            return None
        module = import_module(f"salience.cli.{_COMMAND_MODULES[cmd_name]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in COMMANDS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            rows = [(f"{command.name:<10}", command.get_short_help_str(66)) for command in commands]
            with formatter.section(heading):
                formatter.write_dl(rows)


@click.group("salience", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="salience %(version)s")
@store_options
def root_group() -> None:
    """Long-term memory for AI agents."""


def run_cli() -> None:
    """Run the command in `sys.argv`. An expected error prints one line and exits non-zero."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        sys.exit(root_group.main(prog_name="salience", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        if error.ctx and error.ctx.parent is None and "hook" in sys.argv:
            from salience.agents.hooks.main import log_and_exit

            # Exit status 2 would make the client reject the user's prompt.
            log_and_exit(None, error.format_message())
        command = error.ctx.command_path if error.ctx else "salience"
        _exit_with_error(f"{error.format_message()} See `{command} --help`.", error.exit_code)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        _exit_with_error("Aborted.", 130)
    except (SalienceError, OSError) as error:
        _exit_with_error(str(error), 1)


def _exit_with_error(message: str, exit_status: int) -> None:
    click.echo(f"Error: {to_single_line(message)}", err=True)
    sys.exit(exit_status)
