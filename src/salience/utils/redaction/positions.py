"""Find the secrets that a syntax identifies by position: in URLs, headers and command lines."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from salience.utils.lazy_regex import compile_lazy
from salience.utils.redaction.spans import Span
from salience.utils.redaction.values import Shape, classify_value, is_placeholder


class _Syntax(NamedTuple):
    kind: str
    hints: tuple[str, ...]
    """Lower-case substrings, one of which is in every match."""
    pattern: re.Pattern[str]
    """Its last group is the secret."""
    min_shape: Shape = Shape.HARMLESS


def _define_option(programs: tuple[str, ...], option: str, min_shape: Shape) -> _Syntax:
    """Return the syntax of a password that follows `option` in a command of one of `programs`."""
    arguments = r"(?:[^\n|;&]|(?<=\\)\n){0,200}?"
    pattern = rf"\b(?:{'|'.join(programs)}){arguments} {option}{_ARGUMENT}"
    return _Syntax("password", programs, compile_lazy(pattern), min_shape)


_OPTION_PREFIX = " -"
_ARGUMENT = r"""(?:'([^'\n]{1,200}+)'|"([^"\n]{1,200}+)"|(?!-)([^\s"'`]{1,200}+))"""
_CREDENTIALS = r"([\w~+/-]{1,200}+(?:[.:|][\w~+/-]{1,200}+){0,4}+={0,2}+)"
_TAIL = compile_lazy(r"[A-Za-z0-9_~+/=-]*")

_SYNTAXES = (
    # People leave "@" and "/" unescaped in passwords, so the last "@" before the host counts.
    _Syntax(
        "url-password",
        ("://",),
        compile_lazy(
            r"://(?:[^\s:/?#\[]{0,100}+):(?!\d{1,5}+[/?#,\"']|[\w.-]{1,40}+@sha256:)"
            r"(@?(?:(?!://)[^\s\"<>@]){1,2000}+"
            r"(?:@(?:(?!://)[^\s\"'<>@?,:]){0,100}+(?=@)(?<!/)){0,4}+)@"
        ),
    ),
    _Syntax("url-password", ("://",), compile_lazy(r"://([\w-]{20,200}+)@"), Shape.RANDOM),
    _Syntax("url-password", ("@",), compile_lazy(r"\w:([^\s:\"']{1,100})@tcp\(")),
    _Syntax(
        "url-password",
        ("@",),
        compile_lazy(r"(?:jdbc:oracle:\w{3,4}:|sqlplus (?:-\w )?)\w{1,40}/([^\s@]{1,100})@"),
    ),
    _Syntax(
        "password",
        ("432:", ":*:"),
        compile_lazy(r":(?:[56]432|\*):[\w*-]{1,60}:[\w*-]{1,60}:([^\s\"'`]{1,200})"),
    ),
    _Syntax(
        "webhook",
        ("hooks",),
        compile_lazy(r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{30,200})"),
    ),
    _Syntax(
        "bearer-token", ("bearer",), compile_lazy(rf"(?ai)\bbearer {_CREDENTIALS}"), Shape.MIXED
    ),
    _Syntax(
        "authorization",
        ("authorization",),
        compile_lazy(
            rf"(?ai)authorization[\"'\]\\ ]{{0,4}}[:=,][\"'\\ ]{{0,4}}\w{{3,12}} {_CREDENTIALS}"
        ),
        Shape.MIXED,
    ),
    _Syntax(
        "password",
        ("identified ",),
        compile_lazy(r"(?i)identified (?:with \w{1,40} )?by [\"']([^\"'\n]{1,200})[\"']"),
    ),
    # A user name and a password as a pair: auth=("ann", "x"), smtp.login("ann", "x").
    _Syntax(
        "password",
        ("auth", "login(", "cred"),
        compile_lazy(
            r"(?i)(?:auth|login|credentials?) ?=? ?\([\"'][^\"'\n]{1,80}[\"'], ?"
            r"[\"']([^\"'\n]{1,200})[\"']"
        ),
        Shape.WORDS,
    ),
    _Syntax(
        "password",
        ("log in", "sign in"),
        compile_lazy(
            r"(?i)(?:log|sign) in [^\n]{0,60}?(?:with|using) ([^\s\"'`]{8,99}(?<![.,;)]))"
        ),
        Shape.NUMBERED,
    ),
    _Syntax(
        "password",
        (" / ",),
        compile_lazy(
            r"(?i)(?:log ?in|sign in|cred(?:ential)?s|account|pass(?:word)?)[^\n/]{0,60}?"
            r" [\w.@-]{1,60}+ / ([^\s\"'`]{5,100}(?<![.,;)]))"
        ),
        Shape.MIXED,
    ),
    _Syntax(
        "password",
        ("$",),
        compile_lazy(r"(\$(?:2[aby]|argon2i?d?|apr1|[156y])\$[\w$./+=,]{28,200})"),  # a crypt hash
    ),
    # An AWS secret access key has no prefix, but it usually follows its id.
    _Syntax(
        "aws-key",
        ("akia",),
        compile_lazy(r"AKIA[A-Z0-9]{16}\W{1,6}?([A-Za-z0-9+/]{40})(?![\w+/])"),
        Shape.RANDOM,
    ),
    _Syntax(
        "password",
        ("chpasswd",),
        compile_lazy(r"echo [\"']?\w{1,40}:([^\s\"']{1,200})[\"']? ?\| ?(?:sudo )?chpasswd"),
    ),
)
_COMMAND_SYNTAXES = (
    _define_option(("curl",), r"(?:-u|--user)[ =]?[\"']?[\w.@-]{1,80}+:", Shape.HARMLESS),
    _define_option(("mysql", "mariadb"), "-p", Shape.WORDS),
    _define_option(("sshpass",), "-p ?", Shape.WORDS),
    _define_option(("login", "mongo", "7z", "unrar"), "-p ?", Shape.MIXED),
    # In any program, -p after a user name is a password, unless it looks like a port or a path.
    _Syntax(
        "password",
        (" -p",),
        compile_lazy(rf" (?:-[uU]|--user(?:name)?)[ =]\S{{1,80}}+ -[pP] {_ARGUMENT}"),
        Shape.NUMBERED,
    ),
    _define_option(("redis-cli",), "-a ", Shape.WORDS),
    _define_option(("sqlcmd", "zip", "mosquitto", "ipmitool"), "-P ", Shape.WORDS),
    _define_option(("ldap",), "-w ", Shape.WORDS),
    _define_option(("smbclient",), r"-U [\w\\/.]{1,80}+%", Shape.WORDS),
    _define_option(("htpasswd",), r"-\w?b\w? \S{1,80} \S{1,80} ", Shape.MIXED),
)


def find_positional_secrets(text: str, lowered: str) -> Iterator[Span]:
    """Yield the secrets that a syntax identifies in `text`. `lowered` is its lower-case form."""
    for syntax in _SYNTAXES + _COMMAND_SYNTAXES if _OPTION_PREFIX in text else _SYNTAXES:
        for hint in syntax.hints:
            if hint in lowered:
                yield from _find_syntax(text, syntax)
                break


def _find_syntax(text: str, syntax: _Syntax) -> Iterator[Span]:
    end = 0
    while match := syntax.pattern.search(text, end):
        start, end = match.span(match.lastindex or 0)
        value = text[start:end]
        if not is_placeholder(value) and classify_value(value, is_literal=True) >= syntax.min_shape:
            tail = _TAIL.match(text, end)
            end = tail.end() if tail else end
            yield Span(start, end, syntax.kind)
