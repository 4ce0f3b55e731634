"""JSON and JSON Lines, including mem0's export and the MCP memory server's knowledge graph."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TextIO

from salience.errors import InvalidInput
from salience.transfer.formats.field_mapping import get_field_name
from salience.transfer.formats.parsing import JsonScanner
from salience.transfer.formats.source import SKIP_REASON_OWN_OUTPUT, ExternalId, Row, Source
from salience.utils.datetimes import parse_datetime
from salience.utils.escaping import dump_json
from salience.utils.validation import format_value

_COLLECTION_KEYS = ("results", "memories", "entities", "relations", "records", "items", "data")
_MEM0_KEYS = frozenset({"hash", "user_id", "agent_id", "run_id", "updated_at"})
_MEM0_DEFAULT_LIMIT = 20
_SYNTAX_REMEDY = "Correct the syntax, or pass --format if the file is not JSON."


def read_json_rows(stream: TextIO, source: Source) -> Iterator[Row]:
    """Yield the rows in `stream`, the JSON document or JSON Lines of `source`."""
    scanner = JsonScanner(stream, source.name, _SYNTAX_REMEDY)
    pages = _PageCounter(source)
    while character := scanner.peek():
        line_number = scanner.line_number
        if character == "[":
            yield from _convert_items(scanner.iter_array_items(), source, line_number)
            continue
        match value := scanner.read_value():
            case {"content": _}:
                yield Row(source.locate(line_number), value)
            case {"type": "_aim"}:
                source.skip_line(line_number, "it is a file marker, not a memory")
            case {"text": str(), "tokens": int(), "memories": list()}:
                source.skip_line(line_number, SKIP_REASON_OWN_OUTPUT)
            case dict() if (collection := _unwrap_collection(value)) is not None:
                pages.add_page(value)
                yield from _convert_items(collection, source, line_number)
            case _:
                yield from _convert_item(value, source.locate(line_number))


class _PageCounter:
    """Records in `source` whether its pages of mem0's results are all that there are."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._result_count = 0

    def add_page(self, page: dict[str, Any]) -> None:
        results = page.get("results")
        if not isinstance(results, list):
            return
        self._result_count += len(results)
        if type(page.get("count")) is int:
            self._source.missing_count = max(page["count"] - self._result_count, 0)
            self._source.is_partial = self._source.missing_count > 0
        else:
            self._source.is_partial = bool(page.get("next")) or len(results) == _MEM0_DEFAULT_LIMIT


def write_json_lines(records: Iterable[Mapping[str, Any]], output: TextIO) -> int:
    """Write `records` to `output` as JSON Lines, and return their count."""
    record_count = 0
    for record in records:
        output.write(dump_json(record) + "\n")
        record_count += 1
    return record_count


def write_json_array(records: Iterable[Mapping[str, Any]], output: TextIO) -> int:
    """Write `records` to `output` as a JSON array, one per line, and return their count."""
    record_count = 0
    output.write("[")
    for record in records:
        output.write((",\n" if record_count else "\n") + dump_json(record))
        record_count += 1
    output.write("\n]\n")
    return record_count


def _unwrap_collection(value: dict[str, Any]) -> list[Any] | None:
    """Return the items of a wrapper such as `{"results": [...]}`, or else None."""
    collections = [
        member
        for key, member in value.items()
        if key.lower() in _COLLECTION_KEYS and isinstance(member, list)
    ]
    if not collections or any(get_field_name(key) == "content" for key in value):
        return None
    return [item for collection in collections for item in collection]


def _convert_items(items: Iterable[Any], source: Source, line_number: int) -> Iterator[Row]:
    for number, item in enumerate(items, 1):
        yield from _convert_item(item, f"{source.name}, record {number} from line {line_number}")


def _convert_item(item: Any, location: str) -> Iterator[Row]:
    match item:
        case str():
            yield Row(location, {"content": item})
        case {"memory": dict(memory), "score": _}:  # a hit from `recall --json`
            yield Row(location, memory)
        case {"memory": str(), "id": str(id)} if not _MEM0_KEYS.isdisjoint(item):
            yield Row(location, item, external_id=ExternalId(id, _get_update_time(item)))
        case {"name": str(entity), "entityType": str(entity_type), **rest}:
            facts = rest.pop("observations", None) or []
            if not (isinstance(facts, list) and all(isinstance(fact, str) for fact in facts)):
                raise InvalidInput(
                    f"{location}: observations must be a list of strings, "
                    f"not {format_value(facts)}."
                )
            tags = {"entity": entity, "entityType": entity_type}
            subject = f"{entity} ({entity_type})"
            contents = [f"{subject}: {fact}" for fact in facts if fact.strip()]
            for content in contents or [subject]:
                yield Row(location, _build_graph_row(content, tags, rest))
        case {"from": str(source), "relationType": str(relation), "to": str(target), **rest} | {
            "source": str(source),
            "relationship": str(relation),
            "target": str(target),
            **rest,
        }:
            content = f"{source} {relation.replace('_', ' ')} {target}"
            tags = {"entity": source, "relation": relation, "to": target}
            yield Row(location, _build_graph_row(content, tags, rest))
        case {"entityType": _} | {"relationType": _}:
            raise InvalidInput(
                f"{location} is incomplete. An entity needs name and entityType, and a relation "
                "needs from, to and relationType, each a string."
            )
        case dict():
            yield Row(location, item)
        case _:
            raise InvalidInput(
                f"{location} is not a memory: expected a string or an object such as "
                f'{{"content": "..."}}, not {format_value(item)}.'
            )


def _get_update_time(item: dict[str, Any]) -> str:
    """Return when the mem0 record `item` last changed, as sortable text, or "" if unknown."""
    with suppress(InvalidInput):
        return parse_datetime(item.get("updated_at") or item.get("created_at"), "date").isoformat()
    return ""


def _build_graph_row(
    content: str, tags: dict[str, str], other_fields: dict[Any, Any]
) -> dict[str, Any]:
    # The graph's "type" field only distinguishes entities from relations.
    metadata = {key: value for key, value in other_fields.items() if key != "type"}
    return {
        "content": content,
        "type": "semantic",
        "tags": dict(tags),
        "metadata": metadata or None,
    }
