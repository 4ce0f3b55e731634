"""Integration with coding agents: hooks, client configuration and diagnostics."""
