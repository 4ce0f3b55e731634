"""The file formats of import and export. This package does not access a store."""
