"""Tokenizing and stemming text into keyword search terms, for any script and for source code.

Each word is stemmed by its own script, independently of its context. Mixed-language text therefore
works, and a word in a query always matches the same word in a memory.
"""

import re
import string
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise

import Stemmer  # type: ignore[import-not-found, unused-ignore]

STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be because been before being both but
    by can could d did didn do does doesn doing don during each for from had has have having he her
    here hers him his how i if in into is isn it its just ll m many me much my myself of on or our
    ours re s she should so some such t than that the their them then there these they this those
    to too us ve very was wasn we were what when where which while who whom whose why will with
    would you your""".split()  # noqa: SIM905
)

# The most frequent words of other languages that use the Latin script.
_NON_ENGLISH_STOP_WORDS = frozenset(
    """apa auf bei bir che chi como con cual cuando czy da das de del della dem den der
    des di die din du een ein eine einem einen einer el em en es est hangi het hur icin
    il ile ist itu jak je jest kac ki la las le les los mit na nao nasil neden nedir nel
    nicht nie och og para por pour qual que quel qui quien se sie sind uma un una und
    une untuk viele von voor wann warum wat welche welchem welchen welcher welches wer
    werden wie wir wo wurde wurden yang zu zum zur""".split()  # noqa: SIM905
)

_ALL_STOP_WORDS = STOP_WORDS | _NON_ENGLISH_STOP_WORDS

# Irregular English forms, which suffix stripping misses: "what did she buy?" must match "bought".
_IRREGULAR_FORMS = {
    form: forms.split("/")[0]
    for forms in """become/became begin/began/begun break/broke/broken bring/brought build/built
    buy/bought catch/caught child/children choose/chose/chosen come/came draw/drew/drawn
    drink/drank drive/drove/driven eat/ate/eaten fall/fell/fallen feel/felt find/found
    fly/flew/flown forget/forgot/forgotten freeze/froze/frozen get/got/gotten give/gave/given
    go/goes/went/gone grow/grew/grown hear/heard hide/hid/hidden hold/held keep/kept
    know/knew/known lead/led lose/lost make/made man/men mean/meant meet/met pay/paid
    rewrite/rewrote/rewritten ride/rode run/ran say/said see/saw/seen sell/sold send/sent
    sing/sang sleep/slept speak/spoke/spoken spend/spent steal/stole/stolen swim/swam
    take/took/taken teach/taught tell/told think/thought throw/threw/thrown wake/woke
    wear/wore/worn win/won woman/women write/wrote/written""".split()  # noqa: SIM905
    for form in forms.split("/")
}

PREFIX_MARKER = "*"
BIGRAM_SEPARATOR = " "
MAX_QUERY_TERMS = 512
_PREFIX_LENGTH = 4
_MAX_TERMS_PER_MARKER = 12  # non-English text has a non-English word or letter this often
_MAX_TERM_LENGTH = 64
_SLICE_LENGTH = 2000
_MAX_CACHED_CHUNKS = 100_000

# Patterns stay strings until first used: compiling wide character classes takes milliseconds.
_HAN = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA = "\u3041-\u3096\u30a1-\u30fa\u30fc"
_HANGUL = "\uac00-\ud7a3"
_THAI_TO_KHMER = "\u0e01-\u0eff\u0f40-\u0fbc\u1000-\u1049\u1780-\u17d3"
_FIRST_UNSPACED = "\u0e01"
_UNSPACED = f"([{_HAN}{_KANA}]+|[{_HANGUL}]+|[{_THAI_TO_KHMER}]+)"
# \w excludes combining marks, which would split an Indic word at every vowel.
_LETTER = "[\\w\u0900-\u0963\u0966-\u0dff]"
_NON_ENGLISH_LETTERS = r"[^\W\x00-\xbf]"
_EMOJI = "[\u2600-\u27bf\U0001f300-\U0001faff]"
_TOKEN_TEMPLATE = r"{0}+(?:(?:[-./\\@]|::?){0}+)*(?:\+\+|#(?!\w))?"
_ASCII_TOKEN = _TOKEN_TEMPLATE.format(r"\w")
_TOKEN = f"{_TOKEN_TEMPLATE.format(_LETTER)}|{_EMOJI}"
_STRIPPED_PUNCTUATION = string.punctuation.replace("+", "").replace("#", "").replace("_", "")
# Marks that writers often omit: accents, Hebrew and Arabic vowels, joiners, soft hyphens.
_OPTIONAL_MARKS = (
    "[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f\u0670\u200c\u200d]"
)
_ASCII_FOLDING = str.maketrans("ıİłŁøØđĐ‘’“”«»–—", "iIlLoOdD" + " " * 8)
_LETTERS_AND_DIGITS = r"([a-z]+)(\d+)|(\d+)([a-z]+)"
_IDENTIFIER_BOUNDARY = (
    r"[-_]+|(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})"
)

_STEMMER_BY_SCRIPT = {
    "LATIN": "english",
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "ARMENIAN": "armenian",
    "TAMIL": "tamil",
}


def extract_terms(text: str) -> list[str]:
    """Return the terms to index for `text`, including repeats."""
    terms = _tokenize_text(text)
    return terms + _build_fallback_terms(terms) if _is_non_english(text, terms) else terms


def extract_query_terms(text: str) -> list[str]:
    """Return the distinct terms of the query `text`, without stop words unless all terms are."""
    return analyze_query(text)[0]


def analyze_query(text: str) -> tuple[list[str], bool]:
    """Return the terms of the query `text`, and whether it may be English, as code may be."""
    terms = _tokenize_text(text)
    is_non_english = _is_non_english(text, terms)
    distinct_terms = dict.fromkeys(terms)
    stop_words = _ALL_STOP_WORDS if is_non_english else STOP_WORDS
    query_terms = [term for term in distinct_terms if term not in stop_words]
    query_terms = query_terms or list(distinct_terms)
    if is_non_english and len(query_terms) < MAX_QUERY_TERMS:
        fallback_terms = list(dict.fromkeys(_build_fallback_terms(terms)))
        query_terms += fallback_terms[: MAX_QUERY_TERMS - len(query_terms)]
    # Keep both ends: the question precedes or follows any pasted text.
    del query_terms[MAX_QUERY_TERMS // 2 : -MAX_QUERY_TERMS // 2]
    return query_terms, not is_non_english


def _tokenize_text(text: str) -> list[str]:
    return list(chain.from_iterable(map(_TERMS_BY_CHUNK.__getitem__, text.split())))


def _build_fallback_terms(terms: list[str]) -> list[str]:
    """Return prefix and bigram terms, for a language that may have no stemmer and no model.

    A prefix matches a word's other inflections, and a bigram matches a phrase.
    """
    words = [word for word in terms if word not in _ALL_STOP_WORDS and word < _FIRST_UNSPACED]
    starts = [word[:_PREFIX_LENGTH] for word in words]
    prefixes = [
        start + PREFIX_MARKER
        for start in starts
        if len(start) == _PREFIX_LENGTH and start.isalpha()
    ]
    return prefixes + list(map(BIGRAM_SEPARATOR.join, pairwise(starts)))


def _is_non_english(text: str, terms: list[str]) -> bool:
    if text.isascii() and _NON_ENGLISH_STOP_WORDS.isdisjoint(terms):
        return False
    marker_count = sum(map(_NON_ENGLISH_STOP_WORDS.__contains__, terms))
    marker_count += len(re.findall(_NON_ENGLISH_LETTERS, text))
    # Two-letter words, and "was", are as common in other languages as in English.
    english_count = sum(term in STOP_WORDS for term in terms if len(term) > 2 and term != "was")
    return marker_count > english_count and marker_count * _MAX_TERMS_PER_MARKER >= len(terms)


class _ChunkCache(dict[str, tuple[str, ...]]):
    """Caches the terms of each whitespace-delimited chunk of text."""

    def __missing__(self, chunk: str) -> tuple[str, ...]:
        if len(chunk) > _MAX_TERM_LENGTH:
            # Sliced, since normalising a long run of combining marks takes quadratic time.
            slices = (
                chunk[start : start + _SLICE_LENGTH]
                for start in range(0, len(chunk), _SLICE_LENGTH)
            )
            return tuple(
                term[:_MAX_TERM_LENGTH] for part in slices for term in _tokenize_chunk(part)
            )
        if len(self) >= _MAX_CACHED_CHUNKS:
            self.clear()
        word = chunk.strip(_STRIPPED_PUNCTUATION)
        if (
            word.isascii() and word.isalpha() and word[1:].islower()
        ):  # fast path for the common case
            terms: tuple[str, ...] = (stem_word(word.lower()),)
        else:
            terms = tuple(_tokenize_chunk(chunk))
        self[chunk] = terms
        return terms


_TERMS_BY_CHUNK = _ChunkCache()


def _tokenize_chunk(chunk: str) -> Iterator[str]:
    if not chunk.isascii():
        chunk = re.sub(_OPTIONAL_MARKS, "", unicodedata.normalize("NFKD", chunk))
        chunk = unicodedata.normalize("NFC", chunk.translate(_ASCII_FOLDING))
    if chunk.isascii():
        for token in re.findall(_ASCII_TOKEN, chunk):
            yield from _expand_token(token)
        return
    for index, run in enumerate(re.split(_UNSPACED, chunk)):
        if index % 2:  # odd items are the captured runs of an unspaced script
            yield from _generate_ngrams(run)
        else:
            for token in re.findall(_TOKEN, run):
                yield from _expand_token(token)


def _generate_ngrams(run: str) -> Iterator[str]:
    """Yield the character n-grams of `run`, which is in a script without word separators."""
    ngram_size = 3 if run[0] < "\u3000" else 2  # alphabets need longer n-grams than syllabaries
    for start in range(max(1, len(run) - ngram_size + 1)):
        yield run[start : start + ngram_size]
    if len(run) > 1:
        # One character is often a word: any in Chinese, or the one before a Korean particle.
        yield from run[0] if "\uac00" <= run[0] <= "\ud7a3" else filter(_is_han, run)


def _is_han(character: str) -> bool:
    """Return whether `character`, of an unspaced script, is Han. Han code points follow kana."""
    return character >= "\u3400" or character == "\u3005"


def _expand_token(token: str) -> Iterator[str]:
    """Yield the term for `token` and, for a path, dotted name or identifier, for its parts."""
    if token.isalpha() and token[1:].islower():
        yield stem_word(token.casefold())
    elif token.isalnum() or token.isidentifier():
        yield from _expand_identifier(token)
    elif version := re.fullmatch(r"[vV]?((\d+\.\d+)(?:\.\d+)*)", token):
        yield from dict.fromkeys(version.groups())
    elif len(parts := _split_path(token)) > 1:
        yield token.casefold().replace("\\", "/")
        for part in parts:
            yield from _expand_token(part)
    else:
        yield from _expand_identifier(token)


def _split_path(token: str) -> list[str]:
    """Split `token` at path separators or, if it has none, at dots."""
    parts = re.split(r"[/\\@:]+", token)
    return parts if len(parts) > 1 else token.split(".")


def _expand_identifier(name: str) -> Iterator[str]:
    """Yield the terms of `name`, which are the same for `getUserName` and `get_user_name`."""
    words = [word.casefold() for word in re.split(_IDENTIFIER_BOUNDARY, name) if word]
    if len(words) > 1:
        yield stem_word("".join(words))
    for word in words:
        yield stem_word(word)
        if not word.isalpha() and (match := re.fullmatch(_LETTERS_AND_DIGITS, word)):
            yield from (part for part in match.groups("") if len(part) > 1 or part.isdigit())


def stem_word(word: str) -> str:
    """Return the stem of the lower-case `word`, using the stemmer for its script."""
    if word in _ALL_STOP_WORDS:
        return word
    script = "LATIN" if "a" <= word[0] <= "z" else unicodedata.name(word[0], "").partition(" ")[0]
    if script not in _STEMMER_BY_SCRIPT or len(word) > _MAX_TERM_LENGTH:
        return word
    stem: str = _get_stemmer(script).stemWord(_IRREGULAR_FORMS.get(word, word))
    return word if not stem or stem in STOP_WORDS else stem


@cache
def _get_stemmer(script: str) -> Stemmer.Stemmer:
    # With its own cache off, a stemmer holds the GIL for a whole call, so threads can share it.
    return Stemmer.Stemmer(_STEMMER_BY_SCRIPT[script], 0)


# Frequent English words. In a small store their IDF can be high, yet a match is weak evidence.
_COMMON_WORDS = frozenset(
    """able actually ahead almost already alright always another anybody anyone anything
    anyway around ask away back bad best better big bit come couple day different done either
    else enough even ever every everything few fine first get give go good great guess happen
    hello help hey hi hmm hope idea instead keep kind know last later least less let like
    little long look lot make may maybe mean might mind more most must need never new next
    nice no not nothing now off ok okay once one only other out over own people please pretty
    probably put quite rather really right same say see seem show simple since small someone
    something somewhere soon sorry sort start still stuff sure take tell thank thing think
    though time today try two under until up use usual want way well whatever whether whole
    within without work wrong yeah yes yet""".split()  # noqa: SIM905
)
COMMON_TERMS = frozenset(map(stem_word, _COMMON_WORDS))
