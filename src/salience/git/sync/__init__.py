"""Synchronization of a store with the commits and files of a repository."""
