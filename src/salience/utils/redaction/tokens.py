"""Find the secrets that identify themselves: vendors' tokens and private keys."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from salience.utils.lazy_regex import compile_lazy
from salience.utils.redaction.entropy import is_random
from salience.utils.redaction.prefilter import LONG_RUN, mask_runs
from salience.utils.redaction.spans import Span


class _TokenFormat(NamedTuple):
    kind: str
    prefixes: str
    """Separated by spaces."""
    body: str = r"[\w-]{20}"
    """The shortest text after a prefix."""
    tail: str = r"[\w-]*"


_ALPHANUMERIC = "[A-Za-z0-9]{30}"
_DOTTED = r"[\w.=-]*"
_FORMATS = (
    _TokenFormat("jwt", "eyJ", r"[\w-]{8,500}+\.[\w-]{0,8}", _DOTTED),
    _TokenFormat("aws-key", "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}\b"),
    _TokenFormat("github-token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{30}", r"\w*"),
    _TokenFormat("gitlab-token", "glpat- glrt- gldt- glptt- glcbt-", tail=_DOTTED),
    _TokenFormat("anthropic-key", "sk-ant-"),
    _TokenFormat("stripe-key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", r"\w{16}"),
    _TokenFormat("slack-token", "xoxa- xoxb- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-", r"[\w-]{15}"),
    _TokenFormat("google-key", "AIza GOCSPX- ya29. 1//0", r"[\w-]{24}"),
    _TokenFormat("salience-token", "salience_", r"[0-9a-f]{64}\b"),
    _TokenFormat("npm-token", "npm_", _ALPHANUMERIC),
    _TokenFormat("pypi-token", "pypi-AgE"),
    _TokenFormat("huggingface-token", "hf_", _ALPHANUMERIC),
    _TokenFormat("sendgrid-key", "SG.", r"[\w-]{20,24}\.[\w-]{30}"),
    _TokenFormat("vault-token", "hvs. hvb."),
    _TokenFormat("private-key", "AGE-SECRET-KEY-1"),
    _TokenFormat("api-key", "sk- tskey- PMAK- NRAK- ATATT3 xkeysib- dp.st. dp.pt. sq0atp- sq0csp-"),
    _TokenFormat(
        "api-key",
        "gsk_ xai- pplx- r8_ dop_v1_ doo_v1_ dor_v1_ shpat_ shpss_ shpca_ lin_api_ ntn_ sbp_ dapi "
        "lsv2_pt_ lsv2_sk_ glsa_ glc_ sntrys_ sntryu_ nvapi- rubygems_ pul- figd_ nfp_",
        _ALPHANUMERIC,
    ),
)
_FORMATS_BY_PREFIX = {
    prefix: token_format for token_format in _FORMATS for prefix in token_format.prefixes.split()
}
_PREFIX = compile_lazy("|".join(map(re.escape, _FORMATS_BY_PREFIX)))
# A token starts a word, or follows an escape as in "\nghp_..." and "%3Dghp_...".
_TOKEN_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%3D)|(?<=%20))"
# Most vendors mark a credential with one of these words, as in "acme_sk_..." and "dckr_pat_...".
_GENERIC_TOKEN = compile_lazy(
    r"(?a)(?<![\w\\-])(?!pk_)(?:[a-z]{2,12}[_-])?(?:sk|pat|api|key|secret|token|live)[_-]"
    r"(?P<body>[A-Za-z0-9][\w-]{23,60})"
)
_TELEGRAM_TOKEN = compile_lazy(rf"(?a){_TOKEN_START}(?:bot)?\d{{8,10}}:AA[\w-]{{30,60}}")
_WORD_TAIL = compile_lazy(r"(?a)[\w-]*")
# A long name with a token's prefix, such as `sk-learn-model-selection`, or a masked token.
_NAME = compile_lazy(
    r"[a-z]++(?:[_-]++(?:[a-z]{1,19}+\d{0,2}+|\d{1,5}+))++|.*(?:[xX]{8}|EXAMPLE).*"
)
_MAX_NAME_CHARS = 100

_KEY_HEADER = compile_lazy(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_KEY_FOOTER = compile_lazy(r"-----END [A-Z0-9 ]{1,40}-----")
_KEY_MATERIAL = compile_lazy(r"[A-Za-z0-9+/]{16}")
_KEY_LINE = compile_lazy(
    r"(?:\s|\\[nr]){0,40}+(?:[A-Za-z0-9+/=]{16,80}+[A-Za-z0-9+/=]{0,15}+(?![A-Za-z0-9+/=])"
    r"|[A-Za-z0-9+/=]{16}|(?:Proc-Type|DEK-Info): [\w,-]{1,80}+)"
)


def find_tokens(text: str) -> Iterator[Span]:
    """Yield the tokens in `text` that have a vendor's prefix."""
    long_runs = " ".join(_iter_long_runs(text))
    if not long_runs:
        return
    if _PREFIX.search(long_runs):
        formats = (item for prefix, item in _FORMATS_BY_PREFIX.items() if prefix in long_runs)
        for token_format in dict.fromkeys(formats):
            yield from _find_format(text, token_format)
    if ":AA" in long_runs:
        for match in _TELEGRAM_TOKEN.finditer(text):
            yield Span(*match.span(), "telegram-token")
    if _GENERIC_TOKEN.search(long_runs):
        for match in _GENERIC_TOKEN.finditer(text):
            if is_random(match["body"]) and match["body"].count("-") < 4:
                yield Span(match.start(), _skip_run(_WORD_TAIL, text, match.end()), "api-key")


def find_private_keys(text: str) -> Iterator[Span]:
    """Yield the PEM and OpenPGP private keys in `text`, including truncated ones."""
    if "PRIVATE KEY" not in text:
        return
    for header in _KEY_HEADER.finditer(text):
        end = header.end()
        delimiter_index = text.find("-----", end)
        footer = _KEY_FOOTER.match(text, max(delimiter_index, end))
        if footer:
            end = footer.end()
        else:
            while line := _KEY_LINE.match(text, end):
                end = line.end()
        if _KEY_MATERIAL.search(text, header.end(), end):
            yield Span(header.start(), end, "private-key")


def _iter_long_runs(text: str) -> Iterator[str]:
    runs = mask_runs(text) + b" "
    start = runs.find(LONG_RUN)
    while start >= 0:
        end = runs.find(b" ", start)
        yield text[start:end]
        start = runs.find(LONG_RUN, end)


def _find_format(text: str, token_format: _TokenFormat) -> Iterator[Span]:
    head, tail = _compile_format(token_format)
    end = 0
    while match := head.search(text, end):
        end = _skip_run(tail, text, match.end())
        token = text[match.start() : end].rstrip(".")
        if not _NAME.fullmatch(token[:_MAX_NAME_CHARS]):
            yield Span(match.start(), match.start() + len(token), token_format.kind)


@cache
def _compile_format(token_format: _TokenFormat) -> tuple[re.Pattern[str], re.Pattern[str]]:
    prefixes = "|".join(map(re.escape, token_format.prefixes.split()))
    # ASCII, so that a token written straight after Chinese text still starts a word.
    head = compile_lazy(f"(?a){_TOKEN_START}(?:{prefixes}){token_format.body}")
    return head, compile_lazy(f"(?a){token_format.tail}")


def _skip_run(run: re.Pattern[str], text: str, position: int) -> int:
    match = run.match(text, position)
    return match.end() if match else position
