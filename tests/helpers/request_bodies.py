"""Request bodies that are generated from the schemas that the server publishes."""

import re

PROBE_WORD = "plan"


def find_body_schema(document, route):
    """Return the schema of the body of `route`, an operation of the OpenAPI `document`."""
    schema_match = re.search(r"schemas/(\w+)", str(route.get("requestBody")))
    return document["components"]["schemas"][schema_match[1]] if schema_match else {}


def generate_bodies(schema, probes):
    """Return the minimal body for `schema`, and a copy for each probe value in each text field."""
    fields = schema.get("properties", {})
    minimal_body = {
        name: PROBE_WORD for name in fields if name in (*schema.get("required", ()), "query")
    }
    if "id" in minimal_body:
        minimal_body["id"] = probes[0]
    if "records" in minimal_body:
        record = {"content": PROBE_WORD, "createdAt": "2026-01-01T00:00:00Z", "events": []}
        return [{"records": [record | {"id": probes[0], "namespace": probes[-1]}]}]
    if "memories" in minimal_body:
        memory = {"content": PROBE_WORD, "key": PROBE_WORD, "author": PROBE_WORD}
        return [
            {"memories": [memory]},
            *({"memories": [memory | {"supersedes": probe}]} for probe in probes),
        ]
    generated = [
        minimal_body,
        *(minimal_body | {name: probes[-1]} for name in ("namespace", "agent")),
    ]
    for name, field in fields.items():
        json_types = {option.get("type") for option in field.get("anyOf", [field])}
        if "string" in json_types:
            generated += [minimal_body | {name: probe} for probe in probes]
        elif "array" in json_types:
            generated.append(minimal_body | {name: probes})
        elif "boolean" in json_types:
            generated.append(minimal_body | {name: True})
    return generated
