"""The words with which a text describes an error. A hook looks them up after a failed command."""

import re
from itertools import islice

ERROR_MARKERS = (
    *("error", "exception", "fatal", "panic", "fail", "err!", "cannot", "can't", "could not"),
    *("unable", "not found", "no such", "denied", "refused", "timed out", "undefined"),
)
# These words occur in unrelated errors, so they support a match but cannot establish one.
GENERIC_WORDS = frozenset(
    """bash cannot code command could directory err error errors exception exit expected fail
    failed failure fatal file find found line module named npm panic passed python status such test
    tests unable warning zsh""".split()  # noqa: SIM905
)
STOP_WORDS = frozenset(
    "and are been but can for from has have not that the this was while with".split()  # noqa: SIM905
)
WORD_PATTERN = r"[^\W\d]\w{2,}"

_MENTION_PATTERN = "|".join((*ERROR_MARKERS, "err_", "no module", "fix", "crash"))
_CONTEXT_CHARS = 150  # on each side of a mention
_MAX_MENTIONS = 16


def extract_error_words(text: str) -> set[str]:
    """Return the distinctive lower-case words of `text` that are near a mention of an error.

    The result is stored in the index, so a change requires a new `ANALYZER_VERSION`.
    """
    text = text.lower()
    words: set[str] = set()
    for mention in islice(re.finditer(_MENTION_PATTERN, text), _MAX_MENTIONS):
        start = max(mention.start() - _CONTEXT_CHARS, 0)
        words.update(re.findall(WORD_PATTERN, text[start : mention.end() + _CONTEXT_CHARS]))
    return words - GENERIC_WORDS - STOP_WORDS
