"""The dashboard's routes and error pages."""

import hashlib
from collections.abc import Callable
from functools import partial
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from salience.errors import EmbeddingError, InvalidInput, NotFound, SalienceError
from salience.server.dashboard import actions, views
from salience.server.dashboard.middleware import SecurityMiddleware
from salience.server.dashboard.replay import ReplayGuard
from salience.server.dashboard.request_context import RequestContext
from salience.server.dashboard.template_filters import create_environment
from salience.store import Store
from salience.utils.validation import MAX_CONTENT_BYTES

Handler = Callable[..., Response]

_GET_ROUTES: dict[str, Handler] = {
    "/": views.render_overview,
    "/memories": views.render_memories,
    "/memories/{id}": views.render_memory,
    "/recall": views.render_recall,
    "/context": views.render_context,
    "/decisions": views.render_decisions,
    "/debt": views.render_debt,
    "/conventions": views.render_conventions,
    "/sessions": views.render_sessions,
}
_POST_ROUTES: dict[str, Handler] = {
    "/memories/{id}/edit": actions.edit_memory,
    "/memories/{id}/pin": actions.pin_memory,
    "/memories/{id}/unpin": actions.unpin_memory,
    "/memories/{id}/reverse": actions.reverse_memory,
    "/memories/{id}/resolve": actions.resolve_memory,
    "/memories/{id}/restore": actions.restore_memory,
    "/memories/{id}/forget": actions.forget_memory,
    "/memories/{id}/revert": actions.revert_memory,
    "/memories/{id}/noise": actions.mark_as_noise,
    "/memories/{id}/keep": actions.keep_memory,
    "/memories/{id}/supersede": actions.supersede_memory,
    "/memories/{id}/dismiss": actions.dismiss_link,
    "/memories/{id}/promote": actions.promote_turn,
    "/check": actions.check_backlog,
    "/weights": actions.save_weights,
    "/weights/reset": actions.reset_weights,
}
_ERROR_STATUSES = {InvalidInput: 400, NotFound: 404, EmbeddingError: 409, SalienceError: 503}
_MAX_FORM_FIELDS = 50
_MAX_BODY_BYTES = 7 * MAX_CONTENT_BYTES  # form encoding expands a newline to six bytes


def create_app(store: Store, token: str) -> SecurityMiddleware:
    """Return the ASGI application for `store`. The first segment of every path is `token`."""
    environment = create_environment(store)
    replay_guard = ReplayGuard()
    root_path = f"/{token}"

    def create_context(request: Request, fields: dict[str, str]) -> RequestContext:
        relative_path = request.scope["path"][len(root_path) + 1 :]
        return RequestContext(store, environment, root_path, relative_path, fields)

    def create_route(path: str, handler: Handler, method: str) -> Route:
        async def handle_request(request: Request) -> Response:
            context = create_context(request, await _parse_fields(request))
            respond = partial(handler, context, **request.path_params)
            if method == "POST":
                digest = hashlib.sha256(ascii((str(request.url), context.fields)).encode()).digest()
                respond = partial(replay_guard.run_once, digest, respond)
            return await run_in_threadpool(respond)

        return Route(root_path + path, handle_request, methods=[method])

    def render_error(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status = error.status_code
            message = f"{error.detail}."
        else:
            status = next(code for kind, code in _ERROR_STATUSES.items() if isinstance(error, kind))
            message = str(error)
        return create_context(request, {}).render("error", status, status=status, message=message)

    static_files = StaticFiles(packages=[("salience.server.dashboard", "static")])
    app = Starlette(
        routes=[
            *(create_route(path, handler, "GET") for path, handler in _GET_ROUTES.items()),
            *(create_route(path, handler, "POST") for path, handler in _POST_ROUTES.items()),
            Mount(f"{root_path}/static", static_files),
        ],
        exception_handlers={SalienceError: render_error, HTTPException: render_error},
        max_body_size=_MAX_BODY_BYTES,
    )
    return SecurityMiddleware(app, token)


async def _parse_fields(request: Request) -> dict[str, str]:
    try:
        is_post = request.method == "POST"
        encoded = await request.body() if is_post else request.scope["query_string"]
        pairs = parse_qsl(
            encoded.decode(),
            keep_blank_values=True,
            errors="strict",
            max_num_fields=_MAX_FORM_FIELDS,
        )
    except ValueError, ClientDisconnect:
        raise InvalidInput(
            f"The form data must be complete, valid UTF-8, and at most {_MAX_FORM_FIELDS} fields."
        ) from None
    return dict(pairs)
