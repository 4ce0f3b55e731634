"""The `mcp` command."""

import click

from salience.cli.options import get_explicit_store_options, store_options
from salience.mcp.stdio import run_stdio_server


@click.command("mcp")
@click.option(
    "--directory", metavar="DIR", help="The project directory. [CLAUDE_PROJECT_DIR, or .]"
)
@click.option("--read-only", is_flag=True, help="Reject calls to the tools that write.")
@store_options
def serve_mcp(directory: str | None, read_only: bool) -> None:
    """Serve MCP tools on standard input and output.

    The client runs this, and `salience setup` configures it. It exits when its input is closed.
    """
    run_stdio_server(directory, read_only=read_only, **get_explicit_store_options())
