"""Adapters for agent frameworks. Each one requires the package extra of the same name."""
