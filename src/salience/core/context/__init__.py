"""Building a context: retrieval, selection, token counting and rendering."""
