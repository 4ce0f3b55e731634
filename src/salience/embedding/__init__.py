"""Embedding models. NumPy and the model runtimes are imported only when first needed."""
