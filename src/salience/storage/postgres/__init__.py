"""A store in PostgreSQL with pgvector, shared by any number of machines."""
