"""The `serve` command."""

from contextlib import suppress
from pathlib import Path

import click

from salience.cli.options import store_options
from salience.cli.output import print_notice
from salience.cli.store_access import get_store_config, open_store
from salience.errors import EmbeddingError
from salience.server.api.limits import DEFAULT_RATE

DEFAULT_PORT = 7411


@click.command("serve", context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="The address to listen on.")
@click.option(
    "--port", default=DEFAULT_PORT, type=click.IntRange(0, 65535), help="0 selects a free port."
)
@click.option(
    "--rate", default=DEFAULT_RATE, type=click.IntRange(1), help="Requests per second per token."
)
@click.option(
    "--allow-origin", "origins", multiple=True, metavar="URL", help="An allowed CORS origin."
)
@click.option("--access-log", is_flag=True, help="Log a line for each request.")
@click.option("--json-logs", is_flag=True, help="Format each log record as a line of JSON.")
@click.option(
    "--audit-log",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Append a record of each write.",
)
@store_options
def serve_api(
    host: str,
    port: int,
    rate: int,
    origins: tuple[str, ...],
    access_log: bool,
    json_logs: bool,
    audit_log: Path | None,
) -> None:
    """Serve MCP and a JSON API over HTTP, with token authentication."""
    from ipaddress import ip_address

    from salience.server import logs, runner

    config = get_store_config()
    for name, value in ("namespace", config.namespace), ("agent", config.agent):
        if value is not None:
            raise click.UsageError(
                f"--{name} {value} does not apply: a server's {name} comes from each token. Pass "
                f"--{name} or SALIENCE_{name.upper()} to `salience token create` instead."
            )
    logs.configure_logging(access_log=access_log, json_logs=json_logs, audit_path=audit_log)
    with runner.create_listener(host, port) as listener:
        # This import is slow, so it comes after the checks that can fail fast.
        from salience.server.api.app import create_app

        store = open_store(create=True)
        app = create_app(store, rate=rate, origins=origins)
        with suppress(EmbeddingError):  # the first request that needs the model reports this
            store.load_embedder()
        print_notice(f"Serving {store.location} at {runner.format_url(listener)}")
        if not ip_address(listener.getsockname()[0]).is_loopback:
            print_notice("This is plain HTTP. Use a TLS proxy, or tokens are sent in cleartext.")
        if not store.tokens.list_all():
            print_notice("There is no token yet. Create one with `salience token create --write`.")
        runner.run_api_server(app, listener)
