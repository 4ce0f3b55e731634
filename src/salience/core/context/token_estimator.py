"""Estimate how many tokens a text takes, without a vocabulary.

The text is split as a byte-pair encoding pre-tokenizer splits it, and each piece is given a cost
slightly above the average for such a piece in o200k. Costs are in hundredths of a token.
"""

import re
from bisect import bisect_right
from functools import cache, lru_cache

# English words are mostly whole tokens, and those of other languages are not. A line counts as
# English when enough of its words are among these.
_ENGLISH_STOP_WORDS = frozenset(
    """the The and of to is are were be been has have had it It that this This with for from by at
    not but or which what when you your we We I my they their he she his her its can will would
    should about It's it's I'm That's""".split()  # noqa: SIM905
)

# Each letter, then those that often follow it in English. Other bigrams tend to end a token.
_BIGRAM_TABLE = (
    "abcdfgiklmnprstuvy baeijlorsuy cacehiklorstuy dadeilorsu eabcdefgilmnopqrstuvwxy faefilorstuy "
    "gaehilnorsu haeiortu iabcdefglmnoprstvxz jeou keis ladeilopstuy mabeimopsu nacdefgiklnostuvy "
    "oabcdfgiklmnoprstuvw padehiloprstu qu rabcdegiklmnorstuvy sacehiklopqstuy tacehiloprstuwy "
    "uabcdegilmnprst vaeio waehinor xaeipt yeops ze"
)

# The first code point of each range, and the cost of a character in it. Scripts that are rare in
# the vocabulary cost one token per byte.
_RANGE_STARTS, _RANGE_COSTS = zip(
    (0x0000, 100),  # controls
    (0x0080, 200),
    (0x00A0, 100),  # Latin with accents
    (0x0180, 200),
    (0x0370, 50),  # Greek
    (0x0400, 75),  # Cyrillic capitals
    (0x0430, 36),  # Russian
    (0x0450, 120),  # the letters of other languages in Cyrillic
    (0x0530, 58),  # Armenian, Hebrew, Arabic
    (0x0700, 200),
    (0x0800, 300),
    (0x0900, 50),  # Devanagari, Bengali
    (0x0A00, 70),  # other Indian scripts
    (0x0B00, 130),  # Odia
    (0x0B80, 70),
    (0x0E00, 57),  # Thai
    (0x0E80, 220),  # Lao, Tibetan
    (0x1000, 65),  # Burmese, Georgian
    (0x1100, 300),
    (0x1780, 70),  # Khmer
    (0x1800, 300),
    (0x1E00, 70),  # Vietnamese
    (0x1F00, 300),
    (0x2010, 100),  # dashes and quotes
    (0x2027, 200),  # arrows, mathematics, boxes
    (0x2300, 250),
    (0x3000, 100),  # CJK punctuation
    (0x3040, 82),  # kana
    (0x3100, 300),
    (0x4E00, 112),  # Chinese characters
    (0xA000, 300),
    (0xAC00, 88),  # Hangul
    (0xD7B0, 300),
    (0xFE00, 200),
    (0xFF00, 100),  # full-width punctuation
    (0xFF20, 200),
    (0x10000, 400),
    (0x1F000, 300),  # emoji
    (0x1FB00, 400),
    strict=True,
)

_PRETOKENIZER_PATTERN = (
    r"(?P<id>(?<=\()[a-z0-9]{8}(?=[,)]))"
    r"|(?P<mixed>(?<![A-Za-z0-9])(?=[A-Za-z]*+\d++[A-Za-z])[A-Za-z0-9]++)"
    r"|(?P<word>[A-Z]*+[a-z]++|[A-Z]++)"
    r"|(?P<number>\d++)"
    r"|(?P<suffix>(?<=[A-Za-z])'(?:[stmd]|re|ve|ll)\b)"
    r"|(?P<joint>(?<=[A-Za-z0-9])[._/(-](?=[A-Za-z]))"
    r"|(?P<rule>([-=*#._])\8{3,}+)"
    r"|(?P<marks>[!-/:-@\[-`{-~]++)"
    r"|(?P<other>(?s:.))"
)
_MAX_CACHED_CHARS = 64


def count_tokens(text: str) -> int:
    """Return a slight overestimate of the tokens in `text`. It is additive over lines."""
    return text.count("\n") + sum(map(_count_line_tokens, text.split("\n")))


def _count_line_tokens(line: str) -> int:
    if not line:
        return 0
    chunks = line.split(" ")
    empty_count = chunks.count("")
    is_english = sum(map(_ENGLISH_STOP_WORDS.__contains__, chunks)) * 7 >= len(chunks) - empty_count
    cost = 40  # a margin: a short line has too few pieces for errors to average out
    for chunk in filter(None, chunks):
        cost += (
            _estimate_chunk_cost_cached if len(chunk) <= _MAX_CACHED_CHARS else _estimate_chunk_cost
        )(chunk, is_english)
    if empty_count:  # one space joins the next word; a run of them is a token
        cost += 100 * len(re.findall(r" {2,32}| $", line))
    return -(-cost // 100)


def _estimate_chunk_cost(chunk: str, is_english: bool) -> int:
    """Return the cost of `chunk`, which has no spaces, including the space before it."""
    first = chunk[0]
    cost = 100 if first.isdigit() else 0 if first.isascii() else 30
    for piece in _compile_pretokenizer().finditer(chunk):
        text = piece[0]
        match piece.lastgroup:
            case "word":
                cost += _estimate_word_cost(text, is_english)
            case "id" | "mixed":
                cost += _estimate_random_string_cost(text)
            case "number":
                cost += 100 * -(-len(text) // 3)
            case "suffix" | "joint":
                cost += 50
            case "rule":
                cost += 150 + 7 * len(text)
            case "marks":
                cost += max(100, 70 * len(text) - 20)
            case _:
                cost += _RANGE_COSTS[bisect_right(_RANGE_STARTS, ord(text)) - 1]
    return max(cost, 100)


_estimate_chunk_cost_cached = lru_cache(maxsize=2**14)(_estimate_chunk_cost)


def _estimate_word_cost(word: str, is_english: bool) -> int:
    lowered = word.lower()
    bigrams = _get_common_bigrams()
    rare_count = sum(lowered[i : i + 2] not in bigrams for i in range(len(word) - 1))
    if len(word) > 24 or (rare_count >= 3 and rare_count * 5 >= len(word) * 2):
        return _estimate_random_string_cost(word)
    if word[:2].isupper():
        cost_per_letter = 32
    elif not is_english:
        cost_per_letter = 28
    else:
        cost_per_letter = 9 if word.islower() else 28
    return (
        107
        + cost_per_letter * max(0, len(word) - 4)
        + 40 * rare_count
        + 25 * max(0, len(word) - 13)
    )


def _estimate_random_string_cost(text: str) -> int:
    """Return the cost of a hash, an id or other random letters and digits."""
    return sum(
        100 * -(-len(run) // 3) if run.isdigit() else 45 + 60 * len(run)
        for run in re.findall(r"[0-9]+|[A-Z]*[a-z]+|[A-Z]+", text)
    )


@cache
def _compile_pretokenizer() -> re.Pattern[str]:
    return re.compile(_PRETOKENIZER_PATTERN, re.ASCII)


@cache
def _get_common_bigrams() -> frozenset[str]:
    return frozenset(row[0] + letter for row in _BIGRAM_TABLE.split() for letter in row[1:])
