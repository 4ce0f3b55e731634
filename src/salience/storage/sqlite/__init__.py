"""The SQLite backend, which keeps a store in one file."""
