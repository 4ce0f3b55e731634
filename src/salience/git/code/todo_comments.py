"""Find TODO, FIXME, HACK and XXX comments in files, and match them across commits."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Literal, NamedTuple

from xxhash import xxh3_64_hexdigest

from salience.git.code.parser import iter_comments
from salience.git.code.snapshot import Snapshot
from salience.git.file_types import decode_text, is_handwritten, is_vendored_or_generated
from salience.utils.lazy_regex import compile_lazy
from salience.utils.redaction import redact_text

Severity = Literal["low", "medium", "high"]

_NON_CODE_SUFFIXES = (
    ".md",
    ".mdx",
    ".markdown",
    ".rst",
    ".txt",
    ".json",
    ".csv",
    ".svg",
    ".patch",
    ".po",
)
_MAX_LINES = 20
_MAX_CHARACTERS = 1000
_MARKER_SEVERITIES: dict[str, Severity] = {
    "TODO": "low",
    "HACK": "medium",
    "XXX": "medium",
    "FIXME": "high",
}
_URGENT_KEYWORD = compile_lazy(
    r"(?i)\b(security|insecure|vulnerab\w+|data loss|race condition|urgent)\b"
)

MARKER_PATTERN = "TODO|FIXME|HACK|XXX"
_MARKER_WORD = compile_lazy(MARKER_PATTERN.lower().encode())
# A file is parsed only if it has a possible marker: not "-XXX", "a/TODO" or "context.TODO".
_MARKER_CANDIDATE = compile_lazy(
    rf"""(?<![\w"'.])(?<![^-]-)(?<!\w/)(?:(?:{MARKER_PATTERN})\b|(?<=@)\w|(?i:{MARKER_PATTERN})[:(\[]"""
    r"|(?i:todo|fixme)(?:,? +[\w-]|\s*$|\r?\n))".encode()
)
_OWNER = r"(?:\((?P<owner>[^()]{1,80})\)|\[[^\]]{1,80}\])?"
_TODO_NOUNS = (
    r"(?:list|item|app|application|entry|entrie|model|component|route|service|store|state|api|id"
    r"|object|type|schema|table|title|text|status|data|form|page|view|controller|comment|marker"
    r"|count|action|reducer|endpoint|handler|interface|class|crud|management|operation)s?"
    r"|is|was|has|with|not found|created|updated|deleted"
    r"|el|la|los|las|lo|esto"  # "todo" is Spanish for "all"
)
_MARKER_FORMS = (
    # At the start of a comment, or of a nested one: "TODO handle this", "noqa  # FIXME".
    compile_lazy(
        rf"(?:^(?:- )?|\s(?:#|//) ?)@?(?P<marker>{MARKER_PATTERN}){_OWNER}(?:[:!.,]+|\s|$)"
    ),
    # In another letter case it needs ":" or "@", or must not be part of a noun phrase or of code:
    # "todo: this", "@todo this" and "todo handle this", but not "todo list" or "todo = 1".
    compile_lazy(rf"(?i)^(?P<marker>{MARKER_PATTERN}){_OWNER}:(?!.*[;,{{\]]$)"),
    compile_lazy(rf"(?i)^@(?P<marker>todo|fixme)\b{_OWNER}:?"),
    compile_lazy(
        rf"^(?P<marker>[Tt]o[Dd]o|[Ff]ix[Mm]e){_OWNER}"
        rf"(?:$|,? (?!(?i:{_TODO_NOUNS})\b)(?=-|\w[^=]*$))"
    ),
    # A marker after other words needs ":": "Slow. TODO: cache it".
    compile_lazy(
        rf"(?<=[\s(])(?<!\b[Aa] )(?<!\b[Tt]he )(?P<marker>{MARKER_PATTERN}){_OWNER}:(?=\s)"
    ),
)
_MARKER_MENTION = compile_lazy(
    rf"(?:{MARKER_PATTERN})(?:(?:,| and| or) (?:{MARKER_PATTERN})\b"
    r"| (?:comments|markers?|lists?|items?|notes|tags|entries|app|means)\b| is an?\b| =)"
)
_COMMENT_PREFIX = compile_lazy(
    r"^\s*(?:<!--|\{-|\(\*|\{#|//[/!]*|/\*[*!]*|\*+(?!/)|#+|--+|;+|%+)?\s*"
)
_COMMENT_TERMINATOR = compile_lazy(r"(?:\*/|-->|-\}|\*\)|#\})$")
_NON_PROSE = compile_lazy(
    r"@\w|(?:eslint|prettier|biome)-|(?:noqa|nolint)\b|(?:type|pylint|pyright|go|NOTE|SAFETY):"
    r"|\W*$|.*(?:\);|[{}(]|=>)$|[\w.]+(?: = |\(.*\)$)|import \S+(?:$| from )"
)


class Debt(NamedTuple):
    """One comment that has a debt marker.

    `identity` is a hash of its words alone, so moving or re-wrapping the comment does not change
    it. It is unique within a file; copies in different files share it, and `diff_debt`
    distinguishes them.
    """

    identity: str
    path: str
    line: int
    marker: str
    text: str
    owner: str | None
    severity: Severity
    code: str
    """The line of code that contains or follows the comment."""


class DebtChanges(NamedTuple):
    """The difference between two sets of debt comments. `kept` has (old, new) pairs."""

    kept: tuple[tuple[Debt, Debt], ...]
    added: tuple[Debt, ...]
    resolved: tuple[Debt, ...]


class _CommentLine(NamedTuple):
    number: int
    text: str
    is_standalone: bool  # No code precedes it on its line.
    is_continuation: bool  # It belongs to the same comment as the previous line.


def find_debt(path: str, data: bytes) -> list[Debt]:
    """Return the debt comments in `data`, the content of `path`, in line order."""
    if not _is_scannable(path) or not is_handwritten(data):
        return []
    offsets = (match.start() for match in _MARKER_WORD.finditer(data.lower()))
    marker_offsets = [offset for offset in offsets if _MARKER_CANDIDATE.match(data, offset)]
    if not marker_offsets:
        return []

    data = re.sub(rb"\r(?!\n)", b" ", data)  # git does not count a lone CR as a line break
    source_lines = decode_text(data).split("\n")
    last_line = data.count(b"\n", 0, marker_offsets[-1]) + _MAX_LINES
    lines = list(_iter_comment_lines(path, data, source_lines, last_line))
    standalone_numbers = {line.number for line in lines if line.is_standalone}
    debts = []
    occurrences = Counter[str]()
    for index, line in enumerate(lines):
        match = _match_marker(line.text)
        if not match:
            continue
        marker = match["marker"].upper()
        parts = [
            line.text[match.end() :],
            *_iter_continuation(lines[index + 1 : index + _MAX_LINES]),
        ]
        comment, _ = redact_text("\n".join(parts))  # joining would hide where a value ends
        text = _normalize_whitespace(comment).lstrip(":-– ")[:_MAX_CHARACTERS]
        code = _find_adjacent_code(source_lines, line, standalone_numbers)
        # A marker without text is identified by the adjacent code.
        words = " ".join(re.findall(r"\w+", f"{marker} {text or code}".casefold()))
        occurrences[words] += 1
        identity = xxh3_64_hexdigest(f"{words}#{occurrences[words]}".encode())
        severity = "high" if _URGENT_KEYWORD.search(text) else _MARKER_SEVERITIES[marker]
        owner = _normalize_whitespace(match["owner"] or "") or None
        debts.append(Debt(identity, path, line.number, marker, text, owner, severity, code))
    return debts


def diff_debt(before: Iterable[Debt], after: Iterable[Debt]) -> DebtChanges:
    """Match the comments in `before` with those in `after`, by the most specific key first."""
    key_functions: tuple[Callable[[Debt], Hashable], ...] = (
        lambda debt: (debt.path, debt.marker, debt.text, debt.code),
        lambda debt: (debt.path, debt.identity),
        lambda debt: (debt.marker, debt.text, debt.code),
        lambda debt: debt.identity,
    )
    unmatched_old = list(before)
    unmatched_new = list(after)
    kept = []
    for get_key in key_functions:
        old_by_key = defaultdict(list)
        for debt in unmatched_old:
            old_by_key[get_key(debt)].append(debt)
        remaining = []
        for debt in unmatched_new:
            if candidates := old_by_key.get(get_key(debt)):
                kept.append((candidates.pop(0), debt))
            else:
                remaining.append(debt)
        unmatched_old = [debt for candidates in old_by_key.values() for debt in candidates]
        unmatched_new = remaining
    return DebtChanges(tuple(kept), tuple(unmatched_new), tuple(unmatched_old))


def find_snapshot_debt(snapshot: Snapshot, paths: Iterable[str]) -> list[Debt]:
    """Return the debt comments in `paths` of `snapshot`."""
    files = snapshot.read_files(filter(_is_scannable, paths))
    return [debt for path, data in files for debt in find_debt(path, data)]


def _is_scannable(path: str) -> bool:
    is_prose_or_data = path.endswith(_NON_CODE_SUFFIXES) and not path.endswith("CMakeLists.txt")
    return not (is_prose_or_data or is_vendored_or_generated(path))


def _iter_comment_lines(
    path: str, data: bytes, source_lines: list[str], last_line: int
) -> Iterator[_CommentLine]:
    # Only a line comment can continue, and only in the same column of the next line.
    continuation_position = None
    for start, comment in iter_comments(path, data, last_line):
        rows = comment.strip().split("\n")
        start += comment[: len(comment) - len(comment.lstrip())].count("\n")
        column = source_lines[start - 1].rfind(rows[0].rstrip())
        is_standalone = not source_lines[start - 1][: max(column, 0)].strip()
        is_continuation = is_standalone and continuation_position == (start, column)
        for number, row in enumerate(rows, start):
            text = _COMMENT_TERMINATOR.sub("", row.rstrip())
            text = _COMMENT_PREFIX.sub("", text, count=1).rstrip()
            is_inner = number > start
            yield _CommentLine(number, text, is_standalone or is_inner, is_continuation or is_inner)
        is_line_comment = len(rows) == 1 and not _COMMENT_TERMINATOR.search(rows[0].rstrip())
        continuation_position = (start + 1, column) if is_line_comment else None


def _match_marker(text: str) -> re.Match[str] | None:
    for pattern in _MARKER_FORMS:
        if match := pattern.search(text):
            prefix = text[: match.start("marker")]
            is_quoted = prefix.count("`") % 2 or prefix.count('"') % 2
            if not is_quoted and not _MARKER_MENTION.match(text, len(prefix)):
                return match
    return None


def _iter_continuation(lines: Iterable[_CommentLine]) -> Iterator[str]:
    for line in lines:
        if (
            not line.is_continuation
            or _NON_PROSE.match(line.text[:300])
            or _match_marker(line.text)
        ):
            return
        yield line.text


def _find_adjacent_code(
    source_lines: list[str], line: _CommentLine, standalone_numbers: set[int]
) -> str:
    for number in range(line.number, min(line.number + 2 * _MAX_LINES, len(source_lines) + 1)):
        if number in standalone_numbers:
            continue
        code = _normalize_whitespace(redact_text(source_lines[number - 1][:1000])[0][:300])
        if code:
            return code
    return ""


def _normalize_whitespace(text: str) -> str:
    """Collapse each run of whitespace and control characters in `text` to one space."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())
