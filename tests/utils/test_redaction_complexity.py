"""The work of redaction is linear in its input. Work is counted, not timed."""

import importlib
import re
import sys
from functools import cache
from re import _parser
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from salience.utils import lazy_regex

PACKAGE = "salience.utils.redaction"
REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT)


def has_unbounded_repeat(node):
    """Return whether the parsed pattern `node` has `*`, `+` or `{n,}`, even in a lookahead."""
    if not isinstance(node, list | tuple | _parser.SubPattern):
        return False
    if len(node) == 2 and any(node[0] is repeat for repeat in REPEATS):
        return node[1][1] is _parser.MAXREPEAT or has_unbounded_repeat(node[1][2])
    return any(map(has_unbounded_repeat, node))


class WorkCounter:
    """Counts executed lines, plus an upper bound on the steps of each regular expression."""

    def __init__(self):
        self.work = 0

    def measure_work(self, function, argument):
        self.work = 0
        previous_tracer = sys.gettrace()
        sys.settrace(self.trace_line)
        try:
            function(argument)
        finally:
            sys.settrace(previous_tracer)
        return self.work

    def trace_line(self, frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith(PACKAGE):
            return None
        self.work += 1
        return self.trace_line


class CountingPattern:
    """A pattern that charges each call to `counter`, up to a factor that is fixed by the pattern.

    A pattern of bounded width, or one repeated class, costs the distance that it scans. Any other
    may backtrack, so it costs the square of its window. Only that growth matters: the divisor keeps
    short windows from hiding the other terms.
    """

    def __init__(self, counter, pattern):
        self.counter = counter
        self.pattern = re.compile(pattern)
        self.is_bounded = not has_unbounded_repeat(_parser.parse(pattern))
        self.is_run = bool(re.fullmatch(r"(\(\?a\))?(\[[^]]+\]|\\w)\*", pattern))

    def __getattr__(self, name):
        def call(text, start=0, end=sys.maxsize):
            result = getattr(self.pattern, name)(text, start, end)
            window = max(min(end, len(text)) - start, 0)
            if not (self.is_bounded or (self.is_run and name == "match")):
                self.counter.work += window + window**2 // 200
            elif isinstance(result, re.Match):
                self.counter.work += result.end() - start
            elif name not in ("match", "fullmatch"):
                self.counter.work += window
            return result

        return call


@cache
def load_instrumented_package():
    """Return a counter, a copy of the package whose patterns report to it, and its modules."""
    counter = WorkCounter()

    def compile_counting(pattern):
        return CountingPattern(counter, pattern)

    with (
        mock.patch.dict(sys.modules),
        mock.patch.object(sys.modules["salience.utils"], "redaction", create=True),
        mock.patch.object(lazy_regex, "compile_lazy", compile_counting),
    ):
        for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
            del sys.modules[name]
        package = importlib.import_module(PACKAGE)
        for name in "data", "scanner":
            importlib.import_module(f"{PACKAGE}.{name}")
        modules = {name: module for name, module in sys.modules.items() if name.startswith(PACKAGE)}
    return counter, package, modules


def measure_growth(function, build_input, size=2500):
    """Return the factor by which the work of `function` grows for four times the input `size`."""
    counter, _, modules = load_instrumented_package()
    with mock.patch.dict(sys.modules, modules):  # for the imports inside functions
        small, large = (counter.measure_work(function, build_input(n)) for n in (size, 4 * size))
    return large / small


FRAGMENTS = [
    *("password", "token", "api_key", "Bearer ", "Authorization: ", "x://a:", "eyJ", "sk-", "AKIA"),
    *("curl -u a", "mysql -p", "-----BEGIN " + "PRIVATE KEY-----", "-----", "[REDACTED:secret]"),
    *("a", "a1", "aB", "q7Zk2Lm9Xw4Rt8Bv", " is ", "value", "**", *" \n=:@\"'.,&(<>|/_-\\"),
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(prefix=texts, unit=texts.filter(bool), suffix=texts)
@example("token = a.", "a1", "(")
@example("", "token**=", "")
@example("", "password=", "")
@example('password="', "a ", '"')
@example("", "eyJaaaaaaaaaaaaaaaaaaaa-", "")
@example("", "-----BEGIN " + "PRIVATE KEY-----", "")
@example("user,password\n", "ann,hunter2\n", "")
@example("", "x://a:", "")
@example("", "a1api_key=password", "")
def test_redact_text_work_is_linear(prefix, unit, suffix):
    _, package, _ = load_instrumented_package()

    def build_text(size):
        return prefix + unit * (size // len(unit)) + suffix

    # A short text may need fewer than the maximum number of passes, which inflates the factor.
    assert any(measure_growth(package.redact_text, build_text, size) < 5 for size in (2500, 7500))


@pytest.mark.parametrize(
    "build_input",
    [
        lambda size: {"a_" * size + "token": "a1" * size},
        lambda size: {"password": {"a" * size: ["a1"] * (size // 10)}},
        lambda size: [{"name": "token", "value": '{"a": "password"}'}] * (size // 50),
    ],
    ids=["long key", "nested", "pairs"],
)
def test_redact_data_work_is_linear(build_input):
    _, package, _ = load_instrumented_package()
    assert measure_growth(package.redact_data, build_input) < 5


def test_work_counter_detects_backtracking_pattern():
    counter, _, _ = load_instrumented_package()
    pattern = CountingPattern(counter, r"\w+\(")
    assert measure_growth(pattern.match, lambda size: "a" * size) > 10
