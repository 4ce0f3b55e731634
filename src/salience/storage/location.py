"""Store locations: a file path, a database URL or a server's URL."""

import os
import re
from pathlib import Path

Location = str | os.PathLike[str]

_SECRET_PARAM_PATTERN = r"\w*(password|secret|_key)="


def is_url(location: str) -> bool:
    """Return whether `location` is a URL rather than a file path."""
    return "://" in location


def is_server_url(location: str) -> bool:
    """Return whether `location` is the URL of `salience serve`."""
    return location.lower().startswith(("http://", "https://"))


def strip_secrets(url: str) -> str:
    """Return `url` without passwords and keys. Other settings, such as `sslmode`, are kept."""
    from urllib.parse import unquote  # deferred, because the hook imports this module

    address, _, query = re.sub(r"^(\w+://[^:@/]*):[^@/]*@", r"\1@", url).partition("?")
    public_query = "&".join(
        part for part in query.split("&") if not re.match(_SECRET_PARAM_PATTERN, unquote(part))
    )
    return f"{address}?{public_query}" if public_query else address


def is_missing(location: str) -> bool:
    """Return whether opening `location` would create a file."""
    return not is_url(location) and not Path(location).expanduser().exists()
