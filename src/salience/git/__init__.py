"""Git integration: commit history, decisions, debt, conventions and staleness."""
