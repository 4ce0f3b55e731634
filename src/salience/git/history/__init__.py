"""Mine git history for decisions, reverts and architecture decision records."""
