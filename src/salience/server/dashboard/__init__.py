"""The dashboard: a local web UI to inspect rankings and to edit memories."""
