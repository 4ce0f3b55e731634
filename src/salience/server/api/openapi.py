"""The OpenAPI document, generated from the route table."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter

from salience import __version__
from salience.remote import protocol
from salience.server.api import responses, routes
from salience.server.api.errors import ERRORS_BY_STATUS

_ID_PARAMETER = {
    "name": "id",
    "in": "path",
    "required": True,
    "description": "An id, or a unique prefix of it.",
    "schema": {"type": "string", "pattern": "^[0-9A-Za-z]+$"},
}
_HEADER_DESCRIPTIONS = {
    protocol.NAMESPACE_HEADER: "The namespace, percent-encoded. A service token requires it.",
    protocol.AGENT_HEADER: "The agent to act as, percent-encoded, if the token has none.",
    protocol.IDEMPOTENCY_HEADER: "A random value. A retry with the same one is applied once.",
}


@cache
def build_openapi_document() -> dict[str, Any]:
    """Return the OpenAPI document for every route."""
    models = {
        responses.ErrorResponse,
        *(endpoint.response_model for endpoint in routes.ENDPOINTS),
        *(endpoint.request_model for endpoint in routes.ENDPOINTS),
    }
    schemas_by_key, definitions = TypeAdapter.json_schemas(
        [(model, "validation", TypeAdapter(model)) for model in models if model is not None],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {model: schema for (model, _), schema in schemas_by_key.items()}
    paths = {
        path: {
            method.lower(): _build_operation(endpoint, schemas)
            for method, endpoint in endpoints.items()
        }
        for path, endpoints in routes.group_endpoints_by_path().items()
    }
    error_content = _build_content(schemas[responses.ErrorResponse])
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Salience",
            "version": __version__,
            "description": "Long-term memory for AI agents. The token sets the namespace.",
        },
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "responses": {
                kind.code: {"description": kind.description, "content": error_content}
                for kind in ERRORS_BY_STATUS.values()
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_operation(endpoint: routes.Endpoint, schemas: dict[Any, Any]) -> dict[str, Any]:
    media_type = "text/plain" if endpoint.response_model is str else "application/json"
    success_response = {
        "description": "Success.",
        "content": _build_content(schemas[endpoint.response_model], media_type),
    }
    error_responses = {
        str(status): {"$ref": f"#/components/responses/{ERRORS_BY_STATUS[status].code}"}
        for status in sorted(_get_error_statuses(endpoint))
    }
    operation: dict[str, Any] = {
        "operationId": endpoint.name,
        "summary": endpoint.summary,
        "security": [{"token": [endpoint.access]}] if endpoint.access else [],
        "parameters": _list_parameters(endpoint),
        "responses": {str(endpoint.status): success_response, **error_responses},
    }
    request_model = endpoint.request_model
    if request_model is not None:
        operation["requestBody"] = {
            "required": any(field.is_required() for field in request_model.model_fields.values()),
            "content": _build_content(schemas[request_model]),
        }
    if endpoint is routes.MCP:
        operation["requestBody"] = {"required": True, "content": _build_content({"type": "object"})}
        operation["responses"]["default"] = {"description": "As the protocol specifies."}
    return operation


def _list_parameters(endpoint: routes.Endpoint) -> list[dict[str, Any]]:
    names = []
    if isinstance(endpoint, routes.Operation) or endpoint in (routes.CALL, routes.MCP):
        names += [protocol.NAMESPACE_HEADER, protocol.AGENT_HEADER]
    if endpoint.is_keyed or endpoint is routes.CALL:
        names.append(protocol.IDEMPOTENCY_HEADER)
    headers = [
        {
            "name": name,
            "in": "header",
            "description": _HEADER_DESCRIPTIONS[name],
            "schema": {"type": "string"},
        }
        for name in names
    ]
    return [_ID_PARAMETER, *headers] if "{id}" in endpoint.path else headers


def _get_error_statuses(endpoint: routes.Endpoint) -> set[int]:
    if isinstance(endpoint, routes.Operation) or endpoint is routes.CALL:
        return set(ERRORS_BY_STATUS) - {405}
    return {403, 500, 503} | ({401, 429} if endpoint.access else set())


def _build_content(schema: Any, media_type: str = "application/json") -> dict[str, Any]:
    return {media_type: {"schema": schema}}
