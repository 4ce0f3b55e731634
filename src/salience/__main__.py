"""The entry point of the `salience` executable."""

import gc
import os
import sys


def main() -> None:
    """Configure the process for fast start-up and exit, and run the command in `sys.argv`."""
    # No matrix product is large enough to repay the cost of starting a thread pool.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000)
    match sys.argv[1:]:
        case ["hook", "--client", client] if not client.startswith("-"):
            _run_hook_without_parser(client)
        case ["hook"]:
            _run_hook_without_parser(None)
    try:
        if sys.argv[1:] == ["mcp"]:  # without click, since the client waits for the list of tools
            from salience.mcp.stdio import run_stdio_server

            run_stdio_server()
        else:
            from salience.cli import run_cli

            run_cli()
    finally:
        gc.freeze()  # otherwise the collector traverses every object at interpreter shutdown


def _run_hook_without_parser(client: str | None) -> None:
    """Run the hook for `client` without importing click, since it blocks every prompt."""
    from salience.agents.hooks.main import run_hook
    from salience.factory import StoreConfig

    run_hook(StoreConfig.from_environment(), client)


if __name__ == "__main__":
    main()
