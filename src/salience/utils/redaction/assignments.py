"""Find the labels in a text, and the values that code, configuration or prose gives them."""

import re
from collections.abc import Iterator
from itertools import chain

from salience.utils.lazy_regex import compile_lazy
from salience.utils.redaction.entropy import is_random
from salience.utils.redaction.labels import Label, classify_label, is_property, is_public_name
from salience.utils.redaction.policy import Link, is_secret
from salience.utils.redaction.spans import MARKER_PREFIX, Span
from salience.utils.redaction.values import MAX_VALUE_CHARS

_MAX_AFFIX_CHARS = 40
_MAX_LINK_CHARS = 120
_MAX_NEARBY_CHARS = 160
_MIN_NEW_CHARS = 16
# These labels are more often verbs, so they need more evidence outside an assignment.
_VERBS = ("pass", "pin")
_LOCATION_WORDS = ("on", "in", "at", "from", "under", "of")

# Matched against the reversed text before a keyword.
_REVERSED_PREFIX = compile_lazy(r"(?a)(?P<name>(?:(?![nt]\\)[\w.-])*+)(?: (?P<word>[A-Za-z]++))?")
_NAME_SUFFIX = compile_lazy(r"(?a)\w*+(?:[.-]\w++)*+")

_QUOTE = r"""\\?["'`]"""
_TYPE = r"(?:: ?&?[A-Za-z][\w.\[\]|? ]{0,24}?| (?:string|text)|\[\d*\])"
# The first pattern that matches after a label gives the start of its value.
_LINKS = (
    # A name/value pair: {"name": "PASSWORD", "value": x}, <add key="Password" value="x"/>.
    rf"""(?P<field>(?:</\w+>)?(?:[\s"',\\]|(?<=\\)n)*+<?(?i:(?:parameter|android:)?value|default|(?<=<)string)"""
    rf"(?:{_QUOTE})? ?[:=>] *+)",
    r"""(?P<element>(?:["']| [\w:]+="[^"]*+")*+>\s*+(?:<!\[CDATA\[)?(?=[^<]++(?:</|\]\]>)))""",
    r"(?P<block>: *+[|>][+-]?\r?\n\s*+)",
    rf"(?P<assignment>(?:{_QUOTE}\]?|\*\*)?(?:{_TYPE}(?= ?= ?[\"'`]))?[ \t]*+"
    r"(?:=>|[:?]=|=(?!=)|:(?!:)(?:\*\*(?= ))?|：|->(?= )|→)[ \t]*+)",
    # A call: setPassword("x"), getenv("PASSWORD", "x").
    rf"(?P<argument>(?:\(|{_QUOTE}(?:, ?|\)? (?:\|\||\?\?|or) )| (?:\|\||\?\?) )(?={_QUOTE}))",
    r"(?P<cell>(?:`|\*\*)?[ ]*+[|\t][ \t]*+)",
    r"(?P<prose>(?:`|\*\*)?(?: \(?[\w.'@/-]++\)?){0,6}?"
    r"(?: (?P<verb>is|was|are|be|to|as|remains|ist|est?)(?: now| still| just)?:?|:) ++"
    r"|[是为は] ?)",
    r"(?P<space>[\"']?[ \t]++)",
)
_LINK = compile_lazy("|".join(_LINKS))
_QUOTED_VALUE = compile_lazy(
    rf"(?:[bfrN@]|\[)?(?P<quote>{_QUOTE})(?P<value>(?:(?!(?P=quote))(?:\\.|.))++)(?P=quote)"
    r"|[“‘«「](?P<typographic>[^”’»」\n]++)[”’»」]"
)
# An unquoted value ends at the next setting, and leaves closing punctuation to the sentence.
_UNQUOTED_VALUE = compile_lazy(
    r"""(?:\\?["'`](?=\S{100}))?(?P<value>(?:[A-Za-z0-9_-]++|[.:](?=\w)"""  # the fast cases
    r"""|(?![&;,][\w .-]{1,40}=|</|\]\]>|\\[n"]|[.,;:)}\]]{1,4}(?:[\s"'`]|$))"""
    r"""[^\s"'`\u3000-\u9fff\uff00-\uffef])++)"""
)
_VALUE_TAIL = compile_lazy(r"[A-Za-z0-9_.~+/=%-]*")
_END_OF_SETTING = compile_lazy(r"\.?[ \t]*+(?:[\r\n#]|\\n|\Z|(?<= )(?:--?[a-z]|\w++=))")
_SENTENCE_END = compile_lazy(r"(?<=\w\w)[.?!] +[A-Z]|\n")
_BLOCK_START = compile_lazy(r"[^\n]*[:{\[(=] *\r?\n|\W*\n")
_CANDIDATE = compile_lazy(
    r"""(?a)(?<![^\s"'`(\[{<>=:,|])"""
    r"""(?=[\w!@#$%^&*/~.?-]*[\d+])(?P<value>[\w!@#$%^&*+/~.?-]{8,}+={0,2}+)(?![(=\w])"""
)
_VARIABLE = compile_lazy(
    r"""(?a)\b[A-Z][A-Z0-9_]{2,60}+(?<!ID)=["']?(?P<value>[\w+/-]{24,200}+={0,2})"""
)
_NUMBERED_NAME = compile_lazy(r"[a-z]++\d++")
# Digests are hexadecimal, and most ids are shorter or have a prefix.
_BASE62_WORD = compile_lazy(
    r"""(?<![^\s"'`])(?=[A-Za-z]{0,63}+[0-9])(?=[a-z0-9]{0,63}+[A-Z])(?=[A-Z0-9]{0,63}+[a-z])"""
    r"""(?P<value>[A-Za-z0-9]{32,64}+)(?![^\s"'`,])"""
)
_SYMBOL_WORD = compile_lazy(
    r"""(?a)(?<![^\s"'`>,])(?![A-Z][A-Za-z]{0,40}+#[a-z0-9_]{1,40}+\b)"""  # not Class#method
    r"""[\w!#%*^&@-]{12,40}+(?![^\s"'`,])"""
)
# A percent-encoded character is not a symbol.
_CHARACTER_CLASSES = tuple(
    map(compile_lazy, ("[a-z]", "[A-Z]", "[0-9]", "[!#*^&@]|%(?![0-9A-F]{2})"))
)
_OWN_NAME = compile_lazy(r"""([\w.-]++)["'`]?(?: is| was)?(?!\()[\s:="'`(]*+\Z""")


def find_labelled_secrets(text: str, keywords: list[tuple[int, int]]) -> Iterator[Span]:
    """Yield the secrets in `text` whose labels contain `keywords`: sorted (start, end) pairs."""
    position = 0
    scanned_ends = dict.fromkeys(Label, 0)  # labels that are close together share one scan
    for keyword_start, keyword_end in keywords:
        if keyword_start < position:
            continue
        before = text[max(0, keyword_start - _MAX_AFFIX_CHARS) : keyword_start]
        prefix = _REVERSED_PREFIX.match(before[::-1])
        suffix = _NAME_SUFFIX.match(text, keyword_end, keyword_end + _MAX_AFFIX_CHARS)
        assert prefix is not None and suffix is not None
        start = keyword_start - len(prefix["name"])
        position = suffix.end()
        name = text[start:position]
        label = classify_label(name, (prefix["word"] or "")[::-1])
        if label is None or text.endswith(MARKER_PREFIX, 0, start):
            continue
        span = _find_linked_value(text, name, label, position)
        if span:
            yield span
            position = span.end
        elif label is not Label.AMBIGUOUS and name.lower() not in _VERBS:
            if position + _MAX_NEARBY_CHARS <= scanned_ends[label] + _MIN_NEW_CHARS:
                continue
            window_start, window_end = _get_nearby_window(text, start, position)
            if (
                window_end > scanned_ends[label] + _MIN_NEW_CHARS
                or window_start >= scanned_ends[label]
            ):
                for span in _find_nearby_values(text, label, window_start, window_end):
                    # Before its label, a value such as "postgres16" is only a name.
                    if not _NUMBERED_NAME.fullmatch(text, span.start, min(span.end, start)):
                        yield span
                scanned_ends[label] = window_end


def find_random_values(text: str) -> Iterator[Span]:
    """Yield the values in `text` that are so random that they need no label, unless public."""
    for match in chain(_VARIABLE.finditer(text), _BASE62_WORD.finditer(text)):
        is_public = _has_public_name(text, match.start("value"))
        if not is_public and is_secret(Label.AMBIGUOUS, Link.LITERAL, match["value"]):
            start, end = match.span("value")
            yield Span(start, _extend_value(text, end, start + MAX_VALUE_CHARS), "secret")


def find_generated_passwords(text: str) -> Iterator[Span]:
    """Yield the random words in `text` that mix digits, symbols and both letter cases."""
    for match in _SYMBOL_WORD.finditer(text):
        if all(kind.search(match[0]) for kind in _CHARACTER_CLASSES) and is_random(match[0]):
            yield Span(*match.span(), "password")


def _find_linked_value(text: str, name: str, label: Label, position: int) -> Span | None:
    """Return the value that is linked to `name`, which ends at `position`, if it is a secret."""
    syntax = _LINK.match(text, position, position + _MAX_LINK_CHARS)
    if syntax is None or (syntax["prose"] and is_property(syntax[0].split()[0].rstrip(":"))):
        return None  # "the key fingerprint is x" assigns nothing to the key
    window = (syntax.end(), syntax.end() + MAX_VALUE_CHARS)
    match = _QUOTED_VALUE.match(text, *window) or _UNQUOTED_VALUE.match(text, *window)
    if match is None:
        return None
    start, end = match.span(match.lastgroup or 0)
    if syntax.lastgroup == "cell":
        end = start + len(text[start:end].partition("|")[0])
    if text.startswith(":-", position):  # the default in ${PASSWORD:-x}
        start += 1
    if not is_secret(label, _classify_link(name, syntax, match), text[start:end]):
        return None
    return Span(start, _extend_value(text, end, window[1]), label.kind)


def _classify_link(name: str, syntax: re.Match[str], value: re.Match[str]) -> Link:
    """Return how strongly `syntax` links the label `name` to `value`."""
    form = syntax.lastgroup
    is_quoted = value.re.groups > 1
    is_final = _END_OF_SETTING.match(value.string, value.end(), value.end() + 40) is not None
    is_option = name.isupper() or name.startswith("-")
    if form in ("field", "element", "block"):
        return Link.LITERAL
    if form == "assignment":
        if name == "PASS" and ":" in syntax[0]:
            return Link.NEARBY  # a test runner's output
        if is_quoted or (is_option and syntax[0] == "=" and "(" not in value[0]):
            return Link.LITERAL
        is_variable = "=" in syntax[0] and name.startswith(("self.", "this."))
        if syntax[0] == ":" or is_variable:
            return Link.STATED if value[0].startswith("-") else Link.NEARBY
        return Link.SETTING if is_final else Link.STATED
    if name.lower() in _VERBS:
        return Link.STATED if value[0].isdigit() and syntax["verb"] == "is" else Link.NEARBY
    if form == "argument":
        is_setter = name.isupper() or (syntax[0] == "(" and not name.startswith("get"))
        is_last = value.string.startswith(")", value.end())
        return Link.LITERAL if is_setter and is_quoted and is_last else Link.STATED
    if form == "space" and is_quoted and (is_option or not value[0].startswith("`")):
        return Link.LITERAL
    name_start = syntax.start() - len(name)
    starts_line = name_start == 0 or syntax.string[name_start - 1] == "\n"
    is_directive = starts_line and name.endswith(("pw", "pass"))
    if form == "space" and (name.startswith("--") or is_directive):
        return Link.SETTING if is_final else Link.STATED
    if form == "prose" and syntax["verb"] and value[0].startswith(("'", '"', "“")):
        return Link.LITERAL
    return Link.SETTING if syntax[0] == " is " and is_final else Link.STATED


def _get_nearby_window(text: str, start: int, end: int) -> tuple[int, int]:
    """Return the bounds of the sentence or block around the label at `text[start:end]`."""
    window_start = max(0, start - _MAX_NEARBY_CHARS // 2)
    for boundary in _SENTENCE_END.finditer(text, window_start, start):
        window_start = boundary.end() - 1
    window_end = end + _MAX_NEARBY_CHARS
    if not _BLOCK_START.match(text, end, window_end):
        sentence_end = _SENTENCE_END.search(text, end, window_end)
        window_end = sentence_end.start() if sentence_end else window_end
    return window_start, window_end


def _find_nearby_values(
    text: str, label: Label, window_start: int, window_end: int
) -> Iterator[Span]:
    """Yield the values in `text[window_start:window_end]` that are secrets next to `label`."""
    for match in _CANDIDATE.finditer(text, window_start, window_end):
        value = match["value"].rstrip(".?")
        value_start = match.start()
        if not is_secret(label, Link.NEARBY, value) or _is_label(value):
            continue
        if not _has_public_name(text, value_start):
            value_end = _extend_value(text, value_start + len(value), window_end)
            yield Span(value_start, value_end, label.kind)


def _has_public_name(text: str, position: int) -> bool:
    """Return whether the word before `position` introduces an id or a location."""
    word = _OWN_NAME.search(text, max(0, position - _MAX_AFFIX_CHARS), position)
    return word is not None and (word[1] in _LOCATION_WORDS or is_public_name(word[1]))


def _is_label(value: str) -> bool:
    """Return whether `value` is itself a name, as `OAuth2Token_v2` is."""
    return value.replace("-", "_").isidentifier() and classify_label(value) is not None


def _extend_value(text: str, end: int, window_end: int) -> int:
    """Return the true `end` of a value, which may continue after `window_end`."""
    tail = _VALUE_TAIL.match(text, end) if end >= window_end - 4 else None
    return tail.end() if tail else end
