"""The string that selects a model in every interface: `MODEL?query_prefix=A&passage_prefix=B`."""

import re

from salience.errors import InvalidInput

_OPTION_NAMES = ("query_prefix", "passage_prefix")
_OPTIONS_START = re.compile(r"\?(?=\w+=[^#]*$)")  # an endpoint's own query precedes its `#MODEL`


def parse_source(source: str) -> tuple[str, dict[str, str]]:
    """Split `source` into the model and its percent-decoded options."""
    model, *query = _OPTIONS_START.split(source, maxsplit=1)
    if not query:
        return model, {}
    from urllib.parse import parse_qsl

    options = dict(parse_qsl(query[0], keep_blank_values=True))
    for name in options.keys() - _OPTION_NAMES:
        raise InvalidInput(
            f"embedder has the unknown option {name!r}. Use {' or '.join(_OPTION_NAMES)}."
        )
    return model, options


def format_source(model: str, options: dict[str, str]) -> str:
    """Return the string that `parse_source` splits into `model` and `options`."""
    if not options:
        return model
    from urllib.parse import urlencode

    return f"{model}?{urlencode(options, safe=':')}"


def format_model_name(model: str, passage_prefix: str) -> str:
    """Return the name that identifies the vectors of `model` with `passage_prefix`."""
    return f"{model} ({passage_prefix.strip()})" if passage_prefix else model
