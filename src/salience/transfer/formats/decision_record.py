"""Read an architecture decision record (ADR) as one dated decision."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from salience.git.history.adr import (
    RETIREMENT_BY_STATUS,
    DecisionRecord,
    Section,
    find_field,
    is_adr_path,
    parse_decision_record,
    split_sections,
    strip_comments,
)
from salience.transfer.formats.dates import find_date
from salience.transfer.formats.source import Retirement, Row

_DECISION_HEADING = re.compile(
    r"(?i)\W*(\d\W*)?((the )?decisions?( outcome)?|outcome|resolution)\W*"
)
_SUPPORTING_HEADING = re.compile(r"(?i)\W*(\d\W*)?(status|context|consequences)\b.*")
_OPTIONS_HEADING = re.compile(r"(?i).*\b(options|alternatives)\b.*|\W*(\d\W*)?option \w\b.*")
# The first line of a top-level list item, or of a paragraph that starts with a bold label.
_OPTION_LINE = re.compile(r"(?m)^(?:(?:[-*+]|\d+[.)]) +|(?=\*\*))(.+)")
_OPTION_LABEL = re.compile(r"(?i)\*\*(?!option \w\W*\*)([^*]+)\*\*")
_MAX_OPTION_CHARS = 80
_FIELD_HEADING = re.compile(r"(?i)(status|date)\W*")
_FIELD_LINE = re.compile(r"(?im)^[ *_|:-]*(status|date)[ *_]*[:|](.*)\n?")


def read_decision_record(text: str, name: str, fields: dict[str, Any]) -> Row | None:
    """Return the row for `text`, the content of the file `name`, or None if it is not an ADR.

    `fields` are those of its front matter. The content only names the options that were considered.
    Their descriptions go into `metadata["options"]`, since an excerpt from one would read as true.
    """
    path = Path(name).absolute()
    is_in_adr_directory = is_adr_path("/".join(path.parts[-3:]))
    sections = split_sections(strip_comments(text))
    titles = [section.title for section in sections]
    decision_titles = list(filter(_DECISION_HEADING.fullmatch, titles))
    # "Decisions" may be one section of a longer document.
    has_decision = any(re.search(r"(?i)decision\b", title) for title in decision_titles)
    has_adr_sections = has_decision and any(map(_SUPPORTING_HEADING.fullmatch, titles))
    if len(decision_titles) > 1 and not is_numbered_name(path.name):
        return None
    if not (has_adr_sections or is_in_adr_directory):
        return None
    # A numbered record may be plain prose, or have its headings in another language.
    record = parse_decision_record(path.name, text, strict=not is_numbered_name(path.name))
    if record is None:
        return None
    if _SUPPORTING_HEADING.fullmatch(record.title) and " " not in record.title:  # it has no title
        record = record._replace(title=re.sub(r"[-_]", " ", path.stem))
    parts = _group_sections(sections, record)
    # "Option 2" means nothing without the list, unless a description follows it.
    if re.search(r"(?i)\b(option|alternative) #?\w\b(?!\W{0,3}[:(–—-] ?\w)", parts["decision"]):
        parts["other"] += "\n" + parts.pop("options")
    elif parts["options"] and (option_names := _list_option_names(sections)):
        parts["other"] += f"\nOptions considered: {'; '.join(option_names)}"
    metadata = {**fields["metadata"], "status": record.status}
    if parts.get("options"):
        metadata["options"] = parts["options"]
    date_texts = [find_field("date", text)]
    date_texts += [section.body for section in sections if _FIELD_HEADING.fullmatch(section.title)]
    date_texts += [
        find_field("status", text),
        re.sub(r"^(\d{4})(\d\d)", r"\1-\2-", path.name),
    ]
    values = {
        **fields,
        "content": format_decision(
            record.title, record.status, [parts["decision"], parts["other"]]
        ),
        "type": "decision",
        "date": next(filter(None, map(find_date, date_texts)), fields["date"]),
        "metadata": metadata,
    }
    return Row(f"{name}, line 1", values, get_retirement(record.status, record.superseded_by))


def is_numbered_name(file_name: str) -> bool:
    """Return whether `file_name`, like "0007-use-redis.md", is that of one record in a series."""
    return bool(re.match(r"(?i)(adr[_-]?)?\d", file_name))


def format_decision(title: str, status: str, parts: Iterable[str]) -> str:
    """Return the content of a decision. Any `status` but "accepted" follows its `title`."""
    label = title if status == "accepted" else f"{title} ({status})".strip()
    body = "\n".join(filter(None, map(str.strip, parts)))
    return f"{label}: {body}" if label and body else label or body


def get_retirement(status: str, superseded_by: str | None = None) -> Retirement | None:
    """Return the event for a decision with `status`, or None if it still holds."""
    kind = RETIREMENT_BY_STATUS.get(status)
    reason = f"superseded by {superseded_by}" if superseded_by else f"its status is {status}"
    return Retirement(kind, reason) if kind else None


def _is_redundant(value: str, record: DecisionRecord) -> bool:
    """Return whether a field's `value` is only the status of `record`, or a date."""
    return value.strip(" *_.|").lower() in (record.status, (find_date(value) or "").lower())


def _list_option_names(sections: Sequence[Section]) -> list[str]:
    """Return the items of the first list of options in `sections`, or else its subheadings."""
    indices = (
        index
        for index, section in enumerate(sections)
        if section.level > 1 and _OPTIONS_HEADING.fullmatch(section.title)
    )
    start = next(indices, None)
    if start is None:
        return []
    level, _, body = sections[start]
    subsections = takewhile(lambda section: section.level > level, sections[start + 1 :])
    titles = [section.title for section in subsections if section.level == level + 1]
    return list(map(_format_option_name, _OPTION_LINE.findall(body) or titles))


def _format_option_name(line: str) -> str:
    """Return the bold label of `line`, or else its start without link targets."""
    label = _OPTION_LABEL.match(line)
    text = re.sub(r"\[([^\[\]]*)\]\([^()]*\)", r"\1", label[1] if label else line)
    return textwrap.shorten(text.replace("**", ""), _MAX_OPTION_CHARS, placeholder="…").rstrip(":.")


def _group_sections(sections: Iterable[Section], record: DecisionRecord) -> dict[str, str]:
    """Return the text of the decision, the options and the other sections, with subsections."""
    groups: dict[str, list[str]] = {"decision": [], "options": [], "other": []}
    group = "other"
    group_level = 0
    for index, (level, title, body) in enumerate(sections):
        label = f"{title.rstrip(':')}:"
        if _DECISION_HEADING.fullmatch(title):
            group = "decision"
            group_level = level
            label = ""
        elif index == 0 or (index == 1 and record.title in title):
            label = ""
            body = _FIELD_LINE.sub(
                lambda line: "" if _is_redundant(line[2], record) else line[0], body
            )
        elif _FIELD_HEADING.fullmatch(title) and _is_redundant(body, record):
            continue
        elif group == "other" or level <= group_level:
            group = "options" if _OPTIONS_HEADING.fullmatch(title) else "other"
            group_level = level
        groups[group].append(f"{label} {body}".strip())
    return {name: "\n".join(filter(None, texts)) for name, texts in groups.items()}
