"""Connect coding agents to Salience by editing only Salience's entries in their config files."""
