"""Regular expressions that are compiled on first use.

Syncing one commit uses about half of the mining patterns, and compilation is most of their cost.
"""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self._pattern, self._flags), name)
        vars(self)[name] = value  # later look-ups bypass __getattr__
        return value


def compile_lazy[Text: (str, bytes)](pattern: Text, flags: int = 0) -> re.Pattern[Text]:
    """Return a proxy for `re.compile(pattern, flags)` that compiles `pattern` on first use."""
    return cast(re.Pattern[Text], _LazyPattern(pattern, flags))
