"""Extract plain prose from commit messages, changelogs and comments."""

import re
from collections.abc import Iterable

from salience.utils.lazy_regex import compile_lazy
from salience.utils.redaction import redact_text

_MAX_INPUT_CHARS = 6_000  # the relevant part of a text comes first
_MAX_WORD_CHARS = 80

_LINK = compile_lazy(r"!?\[([^][\n]*)\](?:\([^()\n]*\)|\[[\w -]+\])")
_MARKUP = compile_lazy(
    r"\(?<?https?://\S+|:(?:issue|pr|ghsa):`[^`]*`|:[a-z]+:(?=`)|`|\*\*(?=\w)|(?<=[\w:])\*\*"
    r"|[\x00-\x08\x0e-\x1f\x7f-\x9f]"
)
_NON_PROSE_BLOCK = compile_lazy(
    r"<!--.*?(-->|\Z)|```.*?(```|\Z)|<details.*?(</details>|\Z)", re.DOTALL
)
_BOILERPLATE_LINE = compile_lazy(
    r"""[\w-]+-(by|id|to|on):\s | (cc|pr-url|refs?|see|link|issue|bug):\s*\S+$
    | ((fix(e[sd])?|close[sd]?|resolve[sd]?|refs?|see|pr):?\ ([\w/.-]*\#\d++|http\S++)[,.\ ]*+)+$
    | [-*]\ \[[\ x]\] | \#+\  | [-=_*.]{3,}$ | \| | \[[^]]+\]:\ http | \(cherry\ picked
    | conflicts: | this\ reverts\ commit | changes\ made\ to\ \w+\.$ | \W*generated\ with
    | [-*]\ (update\ \S+|(fix\ )?(lint\w*|typos?|tests?|format\w*)|wip|apply\ suggestions?.*)$""",
    re.IGNORECASE | re.VERBOSE,
)
_TRAILING_REFERENCES = compile_lazy(r"(\s*\((?:(?:fix|close)\w* )?#\d+[\d#, ]*\))+\s*$")
_COMMENT = compile_lazy(r"\s*(?:#+|//[/!]?|/?\*+) (.+)")


def strip_markup(text: str) -> str:
    """Return `text` as one line, without links, markup or control characters."""
    return " ".join(_MARKUP.sub("", _LINK.sub(r"\1", text[:_MAX_INPUT_CHARS])).split())


def truncate_words(text: str, max_words: int) -> str:
    """Truncate `text` to `max_words` words, at the end of a sentence if one is near.

    An ASCII word is never split, so that redaction can still match a credential.
    """
    kept_words = []
    remaining_chars = max_words * 12  # bounds scripts that are written without spaces
    words = [word for word in text.split() if len(word) <= _MAX_WORD_CHARS or not word.isascii()]
    for word in words[:max_words]:
        if len(word) > remaining_chars:
            kept_words.append("" if word.isascii() else word[:remaining_chars])
            break
        kept_words.append(word)
        remaining_chars -= len(word)
    truncated = " ".join(kept_words).rstrip()
    if kept_words == words or not truncated:
        return truncated
    sentence_end = (truncated + " ").rfind(". ") + 1
    return truncated[:sentence_end] if sentence_end > len(truncated) * 0.6 else f"{truncated}…"


def normalize_subject(subject: str) -> str:
    """Return `subject` without control characters or trailing pull request numbers."""
    subject = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", subject[:1000]).split())
    return _TRAILING_REFERENCES.sub("", subject) or subject


def extract_rationale(subject: str, body: str) -> str:
    """Return `body` without trailers, template text, duplicate lines or repeats of `subject`."""
    if not body:
        return ""
    seen_lines = {normalize_subject(subject).lower()}
    lines: list[str] = []
    for line in _NON_PROSE_BLOCK.sub("", body[:_MAX_INPUT_CHARS]).splitlines():
        line = line.strip()
        text = re.sub(r"^[*-] +", "", line)
        if text and text.lower() not in seen_lines and not _BOILERPLATE_LINE.match(line):
            seen_lines.add(text.lower())
            needs_separator = text != line and lines and lines[-1][-1] not in ".:"
            lines.append(f"; {text}" if needs_separator else text)
    return strip_markup(" ".join(lines)).replace(" ; ", "; ")


def extract_prose(lines: Iterable[str]) -> str:
    """Join those `lines` of a document that are prose, skipping code and separators."""
    document, _ = redact_text("\n".join(line for line in lines if len(line) < 1000))
    texts = (line.strip().lstrip("#*->+ ") for line in document.split("\n"))
    return strip_markup(" ".join(text for text in texts if _is_prose(text)))


def extract_comments(lines: Iterable[str]) -> str:
    """Join the comments in `lines` of code."""
    return extract_prose(match[1] for match in map(_COMMENT.match, lines) if match)


def _is_prose(text: str) -> bool:
    return (text[:1].isalpha() or text[:1] in ("`", "[", ":")) and not re.search(
        r"[{};]$| = |^\S+\(.*\)$|^:\w[\w -]*:( |$)|^\[.*\]:", text
    )
