"""The `hook` command."""

import click

from salience.agents.hooks.main import log_and_exit, run_hook
from salience.cli.options import store_options
from salience.cli.store_access import get_store_config


class _HookCommand(click.Command):
    """Logs a usage error and exits with 0, because clients reject the user's prompt on status 2."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            log_and_exit(None, error.format_message())


@click.command(
    "hook",
    cls=_HookCommand,
    context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
)
@click.option("--client", metavar="NAME", help="The client, as named in `salience setup`.")
@store_options
def handle_hook_event(client: str | None) -> None:
    """Respond to a coding agent's event with memories.

    The client runs this, with the event as JSON on standard input. `salience setup` configures it.
    It always exits with 0. Failures are written to a log that `salience doctor` shows.
    """
    run_hook(get_store_config(), client)
