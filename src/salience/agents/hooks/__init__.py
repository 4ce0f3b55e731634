"""The hook that responds to a coding agent's lifecycle events with memories."""
