"""The Jinja environment and its filters."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from salience.core.context.rendering import list_warnings
from salience.models.debt import get_severity
from salience.models.memory import Memory
from salience.store import Store
from salience.utils.datetimes import to_time_zone
from salience.utils.escaping import dump_json, escape_control_characters

_UNIT_SECONDS = {
    "year": 365 * 86_400,
    "month": 30 * 86_400,
    "day": 86_400,
    "hour": 3600,
    "minute": 60,
}
_EVIDENCE_TYPES = {"statement": str, "agreeing": int, "total": int}


class Segment(NamedTuple):
    """One segment of a stacked bar. `start` and `width` are percentages of the bar's width."""

    name: str
    value: float
    start: float
    width: float


def create_environment(store: Store) -> Environment:
    """Return the Jinja environment for `store`, which escapes every value, fully compiled."""
    environment = Environment(
        loader=PackageLoader("salience.server.dashboard"),
        autoescape=True,
        finalize=_escape_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        compute_segments=compute_segments,
        format_duration=format_duration,
        format_metadata_value=format_metadata_value,
        format_number="{:,}".format,
        format_relative_time=format_relative_time,
        format_local_time=format_local_time,
        format_store_name=format_store_name,
        get_evidence=get_evidence,
        get_severity=get_severity,
        list_badges=partial(list_badges, store),
        pluralize=pluralize,
    )
    for name in environment.list_templates():
        environment.get_template(name)  # compile now, instead of during the first request
    return environment


def _escape_value(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_control_characters(value)
    return value


def pluralize(count: float, noun: str, plural: str = "") -> str:
    """Return `count` followed by `noun`, or by its `plural`, which defaults to adding an s."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_relative_time(timestamp: datetime, now: datetime) -> str:
    """Return `timestamp` relative to `now`, as in "3 days ago" or "in 1 hour"."""
    elapsed_secs = (now - timestamp).total_seconds()
    for unit, unit_secs in _UNIT_SECONDS.items():
        count = int(abs(elapsed_secs) // unit_secs)
        if count:
            duration = pluralize(count, unit)
            return f"{duration} ago" if elapsed_secs > 0 else f"in {duration}"
    return "just now"


def format_local_time(timestamp: datetime, now: datetime) -> str:
    """Return the date, time and zone of `timestamp`, in the time zone of `now`."""
    local_time = to_time_zone(timestamp, now.tzinfo)
    return f"{local_time.date()} {local_time:%H:%M %Z}"


def list_badges(store: Store, memory: Memory) -> list[str]:
    """Return the warnings about `memory`. Only its events in `store` say if it was resolved."""
    warnings = list_warnings(memory)
    if memory.status == "superseded" and store.events(memory.id)[-1].kind == "resolved":
        warnings[warnings.index("superseded")] = "resolved"
    return warnings


def format_duration(seconds: float) -> str:
    """Return `seconds` in days, hours or minutes, to one decimal place."""
    unit = next((name for name in ("day", "hour") if seconds >= _UNIT_SECONDS[name]), "minute")
    count = round(seconds / _UNIT_SECONDS[unit], 1)
    return pluralize(int(count) if count.is_integer() else count, unit)


def format_store_name(location: str) -> str:
    """Return the file or database name in `location`, without a repository's hash suffix."""
    return re.sub(r"-[0-9a-f]{12}$", "", PurePath(location.partition("?")[0]).stem)


def format_metadata_value(value: object) -> str:
    """Return `value`, or the items of a list, with strings unquoted and other values as JSON."""
    items = value if isinstance(value, list) else [value]
    return ", ".join(item if isinstance(item, str) else dump_json(item) for item in items)


def get_evidence(convention: Memory) -> list[dict[str, Any]]:
    """Return the valid evidence entries of `convention`. Its metadata is untrusted input."""
    entries = convention.metadata.get("evidence")
    return [
        entry
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict)
        and {name: type(value) for name, value in entry.items()} == _EVIDENCE_TYPES
        and 0 <= entry["agreeing"] <= entry["total"]
    ]


def compute_segments(values: Mapping[str, float], maximum: float) -> Iterator[Segment]:
    """Stack the positive `values` from the left, then overlay the negative ones from the right.

    `maximum` is the value that fills the bar.
    """
    end = 0.0
    for name, value in sorted(values.items(), key=lambda item: item[1] < 0):
        start = end
        end = max(0.0, start + 100 * value / (maximum or 1))
        if start != end:
            yield Segment(name, value, round(min(start, end), 2), round(abs(end - start), 2))
