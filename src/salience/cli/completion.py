"""The `completion` command."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_COMPLETER_CLASSES = {shell.name: shell for shell in (BashComplete, FishComplete, ZshComplete)}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(_COMPLETER_CLASSES)))
@click.pass_context
def print_completion_script(ctx: click.Context, shell: str) -> None:
    """Print the tab completion script for a shell.

    In bash or zsh, add `eval "$(salience completion bash)"` to your profile. In fish, add
    `salience completion fish | source`.
    """
    root_command = ctx.find_root().command
    completer = _COMPLETER_CLASSES[shell](root_command, {}, "salience", "_SALIENCE_COMPLETE")
    click.echo(completer.source())
