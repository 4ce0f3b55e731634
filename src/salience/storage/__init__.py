"""All SQL: the backend interface, the queries that backends share, SQLite and PostgreSQL."""
