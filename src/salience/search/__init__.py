"""Hybrid search: text analysis, candidate retrieval and ranking. `searcher` is the entry point."""
