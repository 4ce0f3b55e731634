"""Salience as a Model Context Protocol server."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from salience.mcp.server import build_server

__all__ = ["build_server"]

if not TYPE_CHECKING:  # a type checker would accept any name

    def __getattr__(name):
        """Import the SDK on first use, since `salience mcp` lists its tools without it."""
        if name not in __all__:
            raise AttributeError(f"module 'salience.mcp' has no attribute {name!r}")
        from salience.mcp.server import build_server

        return build_server
