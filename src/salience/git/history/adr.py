"""Parse architecture decision records (ADRs) in the Nygard, MADR and similar formats."""

import posixpath
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from salience.git.file_types import is_shared_file
from salience.git.history.message_parser import strip_markup, truncate_words
from salience.models.memory import EventKind
from salience.utils.lazy_regex import compile_lazy
from salience.utils.redaction import redact_text

_ADR_PATH = compile_lazy(
    r"(^|/)(adrs?|decisions|(architecture[_-])?decision[_-](records?|log)|architecture-decisions)/"
    r"(.+/)?[^/]+\.(md|markdown|rst|adoc)$|(^|/)adr[_-]?\d+[^/]*\.(md|rst|adoc)$",
    re.IGNORECASE,
)
_NON_ADR_FILE = compile_lazy(r"(^|/)(readme|_?index|([\w-]*[_-])?template)\.\w+$", re.IGNORECASE)
_HEADING = compile_lazy(r"^(?:([#=]{1,4}) +(.+)|(\w.*)\n([=~-])[=~-]{2,})[ \t]*$", re.MULTILINE)
_FENCED_CODE = compile_lazy(r"(?ms)^[ \t]*(`{3,}+)[^`\n]*$.*?(?:^[ \t]*\1|\Z)")
_FRONT_MATTER = compile_lazy(r"(?s)\s*---\n.*?\n---\n")
_STATUS_KEYWORDS = {
    "supersed": "superseded",
    "superced": "superseded",
    "replaced": "superseded",
    "deprecated": "deprecated",
    "obsolete": "deprecated",
    "rejected": "rejected",
    "declined": "rejected",
    "withdrawn": "rejected",
    "reverted": "deprecated",
    "reversed": "deprecated",
    "abandoned": "rejected",
    "not accepted": "rejected",
    "accepted": "accepted",
    "approved": "accepted",
    "adopted": "accepted",
    "implemented": "accepted",
    "proposed": "proposed",
    "draft": "proposed",
    "pending": "proposed",
    "on hold": "proposed",
    "deferred": "proposed",
    "under review": "proposed",
    "in review": "proposed",
}

RETIREMENT_BY_STATUS: Mapping[str, EventKind] = {
    "rejected": "reversed",
    "deprecated": "reversed",
    "superseded": "superseded",
}


class Section(NamedTuple):
    """A heading, and the text up to the next heading of any level. Level 0 has no heading."""

    level: int
    title: str
    body: str


class DecisionRecord(NamedTuple):
    """A parsed ADR. `status` is proposed, accepted, rejected, deprecated or superseded.

    `superseded_by` is the path of the record that replaces it, or its number if there is no link.
    """

    path: str
    title: str
    status: str
    date: datetime | None
    decision: str
    context: str
    superseded_by: str | None

    @property
    def text(self) -> str:
        """The content of the record's memory."""
        title = self.title if self.status == "accepted" else f"{self.title} ({self.status})"
        return "\n".join(filter(None, (title, self.decision, self.context)))


def is_adr_path(path: str) -> bool:
    """Return whether `path` is a conventional location for an ADR."""
    return bool(_ADR_PATH.search(path)) and not (_NON_ADR_FILE.search(path) or is_shared_file(path))


def parse_adr(path: str, text: str) -> DecisionRecord | None:
    """Parse `text`, the content of `path`, or return None if it is not an ADR."""
    return parse_decision_record(path, text) if is_adr_path(path) else None


def parse_decision_record(path: str, text: str, *, strict: bool = True) -> DecisionRecord | None:
    """Parse `text` whatever its `path` is, or return None if it has no title.

    If `strict`, it must also have a status or a decision. A record without a status is "accepted".
    """
    text = strip_comments(text.lstrip("\ufeff").replace("\r\n", "\n"))
    text, _ = redact_text(text)  # before lines are joined and markup is removed
    front_matter = _FRONT_MATTER.match(text)
    sections = split_sections(text)
    title = find_field("title", front_matter[0] if front_matter else "")
    title = title or next((section.title for section in sections if section.level), "")
    if not title:
        return None
    text = _mask_code(text)  # an example may contain "status: rejected"

    def find_section(pattern: str) -> str:
        return next((body for _, name, body in sections if re.fullmatch(pattern, name, re.I)), "")

    status_text = find_section("status:?") or find_field("status", text)
    decision = find_section(r"(the )?decisions?( outcome)?:?|outcome|resolution")
    decision = decision or find_field("decision", text)
    if strict and not status_text and not decision:
        return None
    successor = re.search(r"(?:super[sc]eded|replaced)[ -]by\W*(.+)", status_text, re.IGNORECASE)
    reference = successor[1] if successor else find_field("super[sc]eded[ _-]by", text)
    superseded_by = _parse_reference(path, reference)
    return DecisionRecord(
        path=path,
        title=re.sub(r"(?i)^(adr[ _-]?\d+\W*|\d+\s*[.:–-]\s+)", "", title) or title,
        status="superseded" if superseded_by else parse_status(status_text),
        date=_parse_date(find_field("date", text) or find_section("date:?") or status_text),
        decision=truncate_words(strip_markup(decision), 60),
        context=truncate_words(strip_markup(find_section("context.*|problem.*|background")), 35),
        superseded_by=superseded_by,
    )


def strip_comments(text: str) -> str:
    """Return `text` without HTML comments, in which templates have their instructions."""
    return re.sub(r"(?s)<!--.*?(-->|\Z)", "", text)


def split_sections(text: str) -> list[Section]:
    """Return the sections of `text`, which is Markdown, reStructuredText or AsciiDoc."""
    front_matter = _FRONT_MATTER.match(text)
    start = front_matter.end() if front_matter else 0
    headings = list(_HEADING.finditer(_mask_code(text), start))
    preamble_end, *section_ends = [*(heading.start() for heading in headings), len(text)]
    return [Section(0, "", text[start:preamble_end].strip())] + [
        Section(
            level=len(heading[1]) if heading[1] else "=-~".index(heading[4]) + 1,
            title=strip_markup(heading[2] or heading[3]),
            body=text[heading.end() : end].strip(),
        )
        for heading, end in zip(headings, section_ends, strict=True)
    ]


def _mask_code(text: str) -> str:
    """Replace the fenced code in `text` with spaces, so that offsets are preserved."""
    return _FENCED_CODE.sub(lambda match: " " * len(match[0]), text)


def find_field(name: str, text: str) -> str:
    """Return the value of `name: value` in front matter, a list item, bold text or a table row."""
    match = re.search(rf"(?im)^[ *_|:-]*{name}[ *_]*[:|][ *_]*(.+)", text)
    return match[1].strip(" \"'|") if match else ""


def parse_status(text: str) -> str:
    """Return the status that `text` names, or "accepted" if it names none."""
    # "Supersedes ADR 2" describes the other record, and strikethrough text is a former status.
    text = re.sub(r"~~.*?~~|\[.*?\]\(.*?\)|super[sc]edes.*", "", text.lower())
    return next((status for word, status in _STATUS_KEYWORDS.items() if word in text), "accepted")


def _parse_date(text: str) -> datetime | None:
    match = re.search(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text)
    try:
        return datetime(int(match[1]), int(match[2]), int(match[3]), tzinfo=UTC) if match else None
    except ValueError:
        return None


def _parse_reference(path: str, text: str) -> str | None:
    link = re.search(r"([\w./-]+\.(?:md|markdown|rst|adoc))\b", text)
    if link:
        return posixpath.normpath(posixpath.join(posixpath.dirname(path), link[1])).lstrip("/")
    number = re.search(r"\d+", text)
    return number[0] if number else None
