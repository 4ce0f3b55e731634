"""Store maintenance: backup, restore, verification, compaction, re-embedding and encryption.

Each operation has its own module, so that a command imports only the one that it runs.
"""
