"""Finding the errors in a command's output, and the texts that describe the same error."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from salience.utils.error_words import ERROR_MARKERS, GENERIC_WORDS, STOP_WORDS, WORD_PATTERN

_MAX_OUTPUT_CHARS = 16_000
_MAX_LINE_CHARS = 300
_MAX_SIGNATURES = 3
_MIN_MATCHED_TERMS = 3
_MAX_NEEDED_TERMS = 5
_WINDOW_CHARS = 400  # a long text contains any few words somewhere


class ErrorSignature(NamedTuple):
    """The lower-case words of one error message."""

    terms: frozenset[str]
    """The words that distinguish it from other errors."""
    subjects: frozenset[str]
    """The quoted names among `terms`. A message about another name is another error."""
    generic_words: frozenset[str]

    @property
    def needed_count(self) -> int:
        """How many of `terms` a match must have."""
        return min(-(-len(self.terms) * 2 // 3), _MAX_NEEDED_TERMS)  # ceiling division

    @property
    def anchors(self) -> list[str]:
        """Words of which every match has at least one."""
        if self.subjects:
            return [max(sorted(self.subjects), key=len)]
        return sorted(sorted(self.terms), key=len)[self.needed_count - 1 :]

    def find_match(self, text: str) -> int | None:
        """Return the offset of a passage of `text` that describes this error, if there is one."""
        text = text.lower()
        if sum(term in text for term in self.terms) < self.needed_count:
            return None
        words = self.terms | self.generic_words
        matches = [match for match in re.finditer(WORD_PATTERN, text) if match[0] in words]
        for index, first in enumerate(matches):
            following = matches[index : index + _WINDOW_CHARS // 4]
            found = {match[0] for match in following if match.end() - first.start() < _WINDOW_CHARS}
            if self._is_matched_by(found):
                return first.start()
        return None

    def _is_matched_by(self, words: set[str]) -> bool:
        terms = words & self.terms
        if len(terms) < self.needed_count or not self.subjects <= terms:
            return False
        is_constant = any(term.count("_") > 1 for term in terms)
        return len(words) >= _MIN_MATCHED_TERMS or len(terms) > 1 or is_constant


def extract_signatures(output: str, *, has_failed: bool) -> list[ErrorSignature]:
    """Return the signatures of the first error in `output` and of the last ones.

    If `has_failed` and no line looks like an error, the last line is one.
    """
    if len(output) > _MAX_OUTPUT_CHARS:
        output = f"{output[: _MAX_OUTPUT_CHARS // 2]}\n{output[-_MAX_OUTPUT_CHARS // 2 :]}"
    lines = [line[:_MAX_LINE_CHARS] for line in output.strip().splitlines()]
    error_lines = [line for line in lines if any(map(line.lower().__contains__, ERROR_MARKERS))]
    if not has_failed:
        error_lines = [line for line in error_lines if _is_error_report(line)]
    elif not error_lines:
        error_lines = lines[-1:]
    signatures = list(dict.fromkeys(s for line in error_lines for s in _parse_line(line)))
    return signatures[:1] + signatures[1:][1 - _MAX_SIGNATURES :]


def _is_error_report(line: str) -> bool:
    """Return whether `line` reports an error, unlike "0 failed" or the name of a passing test."""
    return ": " in line or "ERR" in line or "FAIL" in line


def _parse_line(line: str) -> Iterator[ErrorSignature]:
    line = re.sub(r"\x1b\[[\d;]*m", " ", line)
    for constant in re.findall(r"\bERR_[A-Z]+_[A-Z_]+", line):
        yield ErrorSignature(frozenset([constant.lower()]), frozenset(), frozenset())
    line = line.lower()
    quoted_names = re.findall(r"""(?<!\w)['"`‘]([^\s'"`’]+)['"`’]""", line)
    # A path or a hash differs between machines and runs. A quoted path is named by its last part.
    names = (name.rpartition("/")[2] for name in quoted_names)
    subjects = frozenset(re.findall(WORD_PATTERN, " ".join(names))) - GENERIC_WORDS - STOP_WORDS
    message = re.sub(r"\S*[/\\]\S*|\b[\da-f]{7,}\b", " ", line)
    words = frozenset(re.findall(WORD_PATTERN, message)) - STOP_WORDS
    if terms := (words - GENERIC_WORDS) | subjects:
        yield ErrorSignature(terms, subjects, words & GENERIC_WORDS)
