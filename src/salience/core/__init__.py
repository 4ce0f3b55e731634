"""The operations on one namespace: writing, reading, sessions, statistics and context."""
