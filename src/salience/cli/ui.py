"""The `ui` command."""

from contextlib import suppress
from threading import Thread

import click

from salience.cli.options import store_options
from salience.cli.output import print_notice
from salience.cli.store_access import open_store


@click.command("ui")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port to listen on; a free port by default.",
)
@click.option("--browser/--no-browser", default=True, help="Open the URL in a browser.")
@store_options
def serve_dashboard(port: int, browser: bool) -> None:
    """Open a local dashboard to browse, search and edit memories."""
    import webbrowser

    from salience.server.dashboard.server import Dashboard

    dashboard = Dashboard(open_store(create=True), port)
    click.echo(dashboard.url)
    print_notice("Keep this URL secret: it gives read and write access. Ctrl+C stops the server.")
    if browser:
        # With a text-mode browser, `webbrowser.open` blocks until the browser exits.
        Thread(target=webbrowser.open, args=[dashboard.create_one_time_url()], daemon=True).start()
    with suppress(KeyboardInterrupt):
        dashboard.run()
