"""Static analysis of committed files: debt, conventions, the stack and stale citations."""
