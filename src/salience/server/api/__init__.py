"""A stateless HTTP server for a store: a JSON API and MCP, authenticated by bearer tokens."""
