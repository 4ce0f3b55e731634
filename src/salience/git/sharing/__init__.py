"""Memories that a team keeps as Markdown files in its repository."""
