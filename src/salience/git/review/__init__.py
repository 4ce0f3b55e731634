"""Check mined decisions against HEAD, and select those that an agent should know unprompted."""
