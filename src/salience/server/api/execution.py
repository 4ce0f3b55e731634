"""Running an authorized request on a worker thread, with its idempotency key and size limit."""

from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.requests import Request

from salience.errors import InvalidInput
from salience.models.token import Token
from salience.remote import codec, protocol
from salience.server.api import limits, requests, routes
from salience.server.api.audit import Auditor
from salience.server.api.calls import bind_call
from salience.store import Store


def execute_request(
    endpoint: routes.Endpoint, token: Token, store: Store, request: Request, body: bytes
) -> bytes:
    """Run `request` and its `body` on `store`, which is scoped to `token`, and return JSON."""
    serialize: Callable[[Any], bytes]
    if isinstance(endpoint, routes.Operation):
        run = endpoint.bind_request(store, token, list(request.path_params.values()), body)
        is_write = endpoint.is_write
        is_keyed = endpoint.is_keyed
        serialize = routes.serialize_result
    else:
        call = requests.Call.parse_json(body, codec.decode_object)
        run = bind_call(store, token, call)
        request.state.operation = call.operation
        access, is_keyed, _ = protocol.OPERATIONS[call.operation]
        is_write = access == "write"
        serialize = codec.encode_json
    if is_write:
        auditor = Auditor(request.state.request_id, token, store)
        run = partial(auditor.run_write, request.state.operation, run)
    key = request.headers.get(protocol.IDEMPOTENCY_HEADER)
    if is_keyed and key is not None:
        request_line = f"{request.method} {request.scope['path']!a}\n".encode()
        result = store.tokens.run_once(token, key, request_line + body, run)
    else:
        result = run()
    response_body = serialize(result)
    # A committed write is always acknowledged, whatever the size of its response.
    if not is_write and len(response_body) > limits.MAX_RESPONSE_BYTES:
        raise InvalidInput(
            f"The response is {len(response_body):,} bytes, over the limit of "
            f"{limits.MAX_RESPONSE_BYTES:,}. Request fewer memories at a time."
        )
    return response_body
