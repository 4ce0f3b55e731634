"""Rules for merging the local and incoming copies of one memory. These are pure functions."""

import math
from datetime import UTC, datetime
from typing import Any

from salience.models.memory import MUTABLE_FIELDS, Memory
from salience.transfer.records import ChangeTimes

_MIN_DATETIME = datetime.min.replace(tzinfo=UTC)


def is_incoming_content_newer(
    local: Memory, incoming: Memory, *, local_has_incoming: bool, incoming_has_local: bool
) -> bool:
    """Return whether the content of `incoming` should replace that of `local`.

    `local_has_incoming` and `incoming_has_local` say whether that copy's history contains the
    other's content. If only one does, that copy is newer. Otherwise `edited_at` decides.
    """
    if incoming_has_local != local_has_incoming:
        return incoming_has_local
    if incoming.edited_at != local.edited_at:
        return (incoming.edited_at or _MIN_DATETIME) > (local.edited_at or _MIN_DATETIME)
    # Different content with the same `edited_at` most likely means a manual edit of the file.
    return not local_has_incoming or incoming.content > local.content


def reconcile_fields(
    local: Memory, incoming: Memory, local_times: ChangeTimes, incoming_times: ChangeTimes
) -> tuple[Memory, dict[str, int]]:
    """Merge every field of `incoming` but the content into `local`.

    A mutable field takes the value that was changed last according to `local_times` and
    `incoming_times`, and a counter takes the maximum. Returns the memory and its change times.
    """
    # A field that differs although its change times are equal was most likely edited in the file.
    incoming_wins_ties = incoming.id == local.id and (
        (incoming.updated_at or _MIN_DATETIME) >= (local.updated_at or _MIN_DATETIME)
    )
    fields: dict[str, Any] = {}
    change_times = dict(local_times)
    for name in MUTABLE_FIELDS:
        local_time = local_times.get(name, -math.inf)
        incoming_time = incoming_times.get(name, -math.inf)
        if incoming_time > local_time:
            fields[name] = getattr(incoming, name)
            change_times[name] = incoming_times[name]
        elif incoming_wins_ties and incoming_time == local_time:
            fields[name] = getattr(incoming, name)
    if local.agent is None:
        fields["shared"] = True
    if local.content == incoming.content:
        fields["edited_at"] = _get_latest(local.edited_at, incoming.edited_at)
    fields["updated_at"] = _get_latest(local.updated_at, incoming.updated_at)
    fields["access_count"] = max(local.access_count, incoming.access_count)
    fields["retrieve_count"] = max(local.retrieve_count, incoming.retrieve_count)
    return local.with_fields(fields), change_times


def _get_latest(first: datetime | None, second: datetime | None) -> datetime | None:
    return max(first, second) if first and second else first or second
