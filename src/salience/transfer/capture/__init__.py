"""Capturing the sessions of coding agents, from their hooks and their transcripts."""
