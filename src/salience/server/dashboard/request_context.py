"""The per-request state that views, actions and templates receive."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment
from starlette.responses import HTMLResponse, RedirectResponse, Response

from salience.errors import InvalidInput
from salience.store import Store
from salience.utils.validation import format_value, validate_finite


@dataclass(frozen=True, slots=True)
class RequestContext:
    """A request's path and fields, with the store and the templates to respond with."""

    store: Store
    environment: Environment
    root_path: str
    path: str
    """Relative to `root_path`, as in `memories/1a2b`."""
    fields: Mapping[str, str]
    """From the query string, or from the body of a POST."""

    def get_text(self, name: str) -> str:
        """Return the field `name` without surrounding whitespace, or "" if it is missing."""
        return self.fields.get(name, "").strip()

    def get_float(self, name: str, default: float) -> float:
        """Return the field `name` as a finite number, or `default` if it is empty."""
        try:
            return validate_finite(float(self.get_text(name) or default), name)
        except ValueError:
            raise self._create_type_error(name, "a number") from None

    def get_int(self, name: str, default: int) -> int:
        """Return the field `name` as an integer, or `default` if it is empty."""
        try:
            return int(self.get_text(name) or default)
        except ValueError:
            raise self._create_type_error(name, "an integer") from None

    def build_url(self, path: str = "", /, **fields: object) -> str:
        """Return the URL of the page at `path`, with the non-empty `fields` as its query string."""
        query = urlencode(
            {name: value for name, value in fields.items() if value is not None and value != ""}
        )
        return f"{self.root_path}/{path}{'?' if query else ''}{query}"

    def build_action_url(self, path: str) -> str:
        """Return the URL to post a form to. Its nonce identifies a repeated submission."""
        return self.build_url(path, nonce=secrets.token_urlsafe(8))

    def build_current_url(self, **changes: object) -> str:
        """Return this page's URL with `changes` to its fields. The page number is reset."""
        return self.build_url(self.path, **{**self.fields, "page": None, "done": None, **changes})

    def render(self, template_name: str, status: int = 200, /, **variables: Any) -> Response:
        """Return a response with `status`, by rendering `template_name` with `variables`."""
        template = self.environment.get_template(f"{template_name}.html")
        html = template.render(variables, request=self, url=self.build_url, now=self.store.now())
        return HTMLResponse(html, status)

    def redirect(self, path: str, /, **fields: object) -> Response:
        """Return a 303 redirect to the page at `path`, with `fields` as its query string."""
        return RedirectResponse(self.build_url(path, **fields), 303)

    def _create_type_error(self, name: str, expected_type: str) -> InvalidInput:
        value = format_value(self.get_text(name))
        return InvalidInput(f"{name} must be {expected_type}, not {value}.")
