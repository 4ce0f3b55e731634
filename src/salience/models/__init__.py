"""Values and formulas, with no I/O."""
