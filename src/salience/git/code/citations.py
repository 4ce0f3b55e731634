"""Extract the paths and code symbols that a text appears to cite.

The results are candidates: "and/or" looks like a path and `json.loads` like a symbol. `staleness`
ignores any candidate that the repository never contained.
"""

import re
from typing import Literal, NamedTuple

from salience.git.languages import LANGUAGES
from salience.utils.lazy_regex import compile_lazy

_MAX_CITATIONS = 50

_URL = compile_lazy(r"\b(?:[a-z][a-z0-9+]{1,15}://|www\.|git@)[^\s`<>)\]]+")
_TOKEN = compile_lazy(r"`([^`\n]+)`|([A-Za-z0-9_$.@~/\\](?:::|[^\W\u2e80-\ud7ff]|[$.@/\\-])*)(\()?")
_LINE_SUFFIX = compile_lazy(r"(:\d+(?:[:-]\d+)?|#L\d+(?:-L?\d+)?)$")
_PATH = compile_lazy(r"(?![/~]|\.\./)[\w.@\[(][\w.@ /\[\]()+-]*")
_SOURCE_EXTENSIONS = "|".join(
    re.escape(extension)
    for language in LANGUAGES
    for extension in language.extensions
    if extension not in language.non_citation_extensions
)
_FILE_NAME = compile_lazy(
    rf"(?i).*\.({_SOURCE_EXTENSIONS}|[cm][jt]sx|sql"
    r"|s?css|html|md|rst|txt|toml|ya?ml|json|ini|cfg|lock|mod|proto|xml|tf)$"
    r"|\.[a-z][\w.-]+$|(Make|Docker|Just|Gem|Proc)file$"
)
_SYMBOL = compile_lazy(r"[A-Za-z_$][\w$]*(?:(?:\.|::|#)[A-Za-z_$][\w$]*)*")
_COMPOUND_NAME = compile_lazy(
    r"[A-Za-z0-9]_+[A-Za-z0-9]|^_+[A-Za-z]|[a-z0-9][A-Z][a-z]|[A-Z]{2}[a-z]{3}"
)
_CAMEL_CASE = compile_lazy(r"(?!(mac|ipad|watch)OS)[a-z]{3,}[A-Z]")

# In prose these name a product, even in a project that once had a class or a file of that name.
_PRODUCT_NAME = compile_lazy(
    r"(?i)(git(hub|lab)|bitbucket|(java|type|coffee)script|power(shell|point)|sqlite|sqlalchemy"
    r"|websockets?|oauth2?|openapi|openid|paypal|youtube|linkedin|wordpress|whatsapp|jquery|iphone"
    r"|cloud(flare|front|watch|formation)|bigquery|clickhouse|elasticsearch|opensearch|sendgrid"
    r"|opentelemetry|pagerduty|datadog|hubspot|pytorch|tensorflow|numpy|scipy|langchain|eslint"
    r"|huggingface|deepseek|devops|(node|next|nuxt|vue|react|express|three|d3|chart|nest)\.js)"
)


class Citation(NamedTuple):
    """A path or a symbol, as written in the text."""

    kind: Literal["path", "symbol"]
    name: str


def find_citations(text: str) -> tuple[Citation, ...]:
    """Return the first 50 distinct candidates in `text`, in order."""
    citations: dict[Citation, None] = {}
    for token in _TOKEN.finditer(_URL.sub(" ", text)):
        if token[1]:
            citations.update(dict.fromkeys(_parse_code_span(token[1].strip())))
        elif not _PRODUCT_NAME.fullmatch(word := token[2].rstrip(".-")):
            # "user(s)" is a plural, not a call.
            is_call = bool(token[3]) and not token.string.startswith(("s)", "es)"), token.end())
            citations.update(dict.fromkeys(_parse_word(word, is_code=is_call)))
        if len(citations) >= _MAX_CITATIONS:
            break
    return tuple(citations)[:_MAX_CITATIONS]


def is_compound_identifier(name: str) -> bool:
    """Return whether `name` joins words as only code does, as in snake_case or camelCase."""
    return bool(_COMPOUND_NAME.search(name) or _CAMEL_CASE.match(name))


def _parse_code_span(code: str) -> list[Citation]:
    """Return the citations in a backtick span: the span itself, or else those in its words."""
    if " " in code and _PATH.fullmatch(code) and "/" in code.split()[0] and _FILE_NAME.match(code):
        return [Citation("path", code), *find_citations(code)]
    callee = re.sub(r"^@|\([^/]*\);?$", "", _LINE_SUFFIX.sub("", code))
    citations = [] if " " in callee else _parse_word(callee, is_code=True)
    return citations or list(find_citations(code))


def _parse_word(word: str, *, is_code: bool) -> list[Citation]:
    path, _, symbol = word.replace("\\", "/").removeprefix("./").partition("::")
    if "/" in path or _FILE_NAME.match(path):
        citations = [Citation("path", path)] if _PATH.fullmatch(path) else []
        return citations + (_parse_word(symbol, is_code=True) if symbol else [])
    if _SYMBOL.fullmatch(word) and (is_code or "::" in word or is_compound_identifier(word)):
        return [Citation("symbol", word)]
    return [Citation("symbol", word)] if re.fullmatch(r"[A-Z][a-z]+\.[a-z]{3,}", word) else []
