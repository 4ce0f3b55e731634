"""What a value looks like: a reference to a secret, a word, a name, or a possible credential."""

from enum import IntEnum

from salience.utils.lazy_regex import compile_lazy
from salience.utils.redaction.entropy import is_random

MAX_VALUE_CHARS = 200
"""A longer value is classified by its prefix."""


class Shape(IntEnum):
    """The appearance of a value, in ascending order of its likelihood to be a credential."""

    HARMLESS = 0
    """A placeholder, a reference, a description or a technical term."""
    WORDS = 1
    """`swordfish`, `blue_heron`, `color-blue-500`."""
    MIXED = 2
    """`hunter2`, `482913`."""
    NUMBERED = 3
    """`Falcon2024`: the most common form of a password that a person chose."""
    COMPLEX = 4
    """`Tr0ub4dor3x`, `Summer2024!`."""
    RANDOM = 5


_PLACEHOLDER = compile_lazy(
    r"""(?xi) .*\[(?:REDACTED|FILTERED).* | <.*> | <[a-z_-]+ | \[[a-z_ -]+\]
    | [$#%]?\{.*\}.* | [$#%]?\{\{?[\w.:?]*
    | \$\(.* | [$%]\d | (?-i:\$(?:env:)?(?:[A-Z][A-Z\d_]*|[a-z_]+(?:[A-Z][a-z]+)*)) | %\w+%
    | %\(?\w*\)?[sv%] | .*(?:\.\.\.|…|\*\*\*|xxxx|•).* | [\W_x]* | \*+[a-z]+\*+
    | @[\w.]+\(.* | __\w+__ | [a-z]+_
    | (?:.*[_ -])?(?:your|example|insert|replace|dummy|fake|placeholder|sample)[_ -].* | .*[_-]here
    | password\d | change[_-]?me | none | null | nil | true | false | undefined | redacted
    | pass(?:word)? | secret | token"""
)
_REFERENCE = compile_lazy(
    r"""(?x) [A-Z]+\d*(?:_[A-Z]+\d*)+                               # an environment variable
    | (?:~|\.\.?)?(?:/\.?[A-Za-z_][a-z_.-]*+\d{0,5}+(?:[A-Z][a-z]++)*+)++/? | (?:~|\.\.?)/.*
    | [a-z_.-]++(?:/[a-z_.-]++\d*+)++ | [A-Za-z]:\\.* | [a-z][\w+]*://.* | (?:arn|vault|env|file):.*
    | [\w/.-]+\.(?:pem|key|crt|pub|p12|pfx|jks|json|ya?ml|toml|txt|env|md|py|[jt]sx?|go|r[bs]|java
        |html?|com|org|net|io)(?::\d+)*
    | [\w.+-]+@[a-z][a-z\d-]*(?:\.[a-z]{2,})+
    | [@a-z/-]+(?:@|[=>~]=)[v^~]?\d+(?:\.[\w*]+)+
    | .*\*\.[a-z]+ | 0x[\da-fA-F]{40}
    | sha\d+[:-].* | (?:ssh|ecdsa)-[a-z].* | AAAA[BCE][23][NV].* | pk_(?:live|test)_.*"""
)
_TERM = compile_lazy(
    r"""(?xi) (?:sha|md|argon|pbkdf|bcrypt|base|utf|aes|rsa|ed|u?int|[uif]|[hre]s|oauth|tls|ssl|x
        |ipv|http|pkcs|rfc|iso|cve|v|varchar|char|scram-sha|hmac-sha|python|s|ec)
        -?\d++(?:id|[id])?(?:[-.](?:[a-z]++\d*+|\d++))*+
    | \d{1,4}+\+?(?:-?(?:[a-z]{1,3}|(?:bit|byte|char|character|day|digit|hour|minute)s?))?
        (?:-[a-z]++)*+(?<!\d{4})
    | \d{4}-\d\d-\d\d.* | \d+(?:[.,:-]\d+)+ | \#\d+ | (?-i:[A-Z]{2,10}-\d{1,5}) | 1password
    | --?[a-z][a-z-]*"""
)
# Words that describe a password or name its type.
_DESCRIPTION = compile_lazy(
    r"""(?xi) str|string|text|bytes|int|integer|number|bool|boolean|any|unknown|object|varchar
    |user(?:name)?|value|input|field|option|yes|no|on|off|new|old|await|hash|bcrypt|scrypt|empty|unset|set|reset
    |wrong|right|(?:in)?(?:valid|correct|secure)|weak|strong|short|long|blank|(?:un)?safe|sent|kept
    |shown|known|here|there|below|above|fine|good|bad|gone|lost|same|too|not|random|unique|obsolete
    |public|private|plain(?:text)?|cleartext|default|auto|todo|tbd|n/a|include|omit|same-origin
    |stale|simple|complex|twelve|eight|sixteen|enough|elsewhere|mismatch|failure|success|error
    |[a-z-]+(?:ed|ing|ive|[ai]ble|ly|al|[ae]nt|[oa]ry|less|ous|ful|tic|mic|ken|len|den|ten|ven|tion)
    |(?:password|passwd|secret|token|credential)s?"""
)
_LABEL_WORD = compile_lazy(
    r"(?i)pass|pwd|contrase|senha|secret|token|cred|(?:\b|_)(?:keys?|pw)(?:\b|_)"
)
_CODE = compile_lazy(
    r"""(?x) [&*@:!$]?(?: [A-Za-z_]\w*+(?:(?:\??\.|::|->)[A-Za-z_]\w++)++[!?]?(?:[(\[<].*)?
        | (?:[A-Za-z_]{3,}+|[a-z]\d\d)(?:\d{1,3}[a-z_]*+)?[(\[<].*
        | [a-z]++(?:[A-Z][a-z]++)++ | (?:[A-Z][a-z]++\d*+){2,}+(?<!\d) )
    | [A-Z][a-z]++[!?] | [(\[{].* | ![A-Za-z]++
    | [&*:][a-z_-]++ | [a-z_-]++=.*
    | [a-z]++[A-Z][a-z]++= | [a-z]++(?:_[a-z]++)++\d"""
)
_WORDS = compile_lazy(r"[^\W\d_]++(?:\d*+[ _.:/-]++(?:[^\W\d_]++|\d{1,3}+))*+")
_PASSPHRASE = compile_lazy(r"(?i)(?:[a-z]{3,}+[-.]){2,}+\d{2,}|(?:[a-z]{3,}+-){3,}+[a-z]{3,}")
_NUMBERED = compile_lazy(r"(?=.{8})[A-Za-z]{4,}+\d{2,}+")
_COMPLEX = compile_lazy(
    r"(?=.{8})(?!.*/)(?=.*[A-Za-z])(?:(?=.*\d).*[!@#$%^&*].*|(?=.*[A-Z])(?=.*[a-z])(?:\D*+\d++){2}.*)"
)
_SENTENCE = compile_lazy(
    r"(?i)(?:.* )?(?:the|an?|is|are|be|must|your|to|of|in|for|from|not|or|see|enter)"
    r"(?:[ .:?]|$)"
)


def classify_value(value: str, *, is_literal: bool) -> Shape:
    """Return the shape of `value`. Unless it `is_literal`, it may be an expression in code."""
    value = value[:MAX_VALUE_CHARS]
    if is_placeholder(value) or _REFERENCE.fullmatch(value) or _TERM.fullmatch(value):
        return Shape.HARMLESS
    if value.split() != [value]:
        is_sentence = _SENTENCE.match(value) or _LABEL_WORD.search(value) or "\n" in value
        return Shape.HARMLESS if is_sentence else Shape.WORDS
    has_high_entropy = value.isascii() and is_random(value)
    if not is_literal and _CODE.fullmatch(value) and not (has_high_entropy and _has_digits(value)):
        return Shape.HARMLESS
    if has_high_entropy:
        return Shape.RANDOM
    if _WORDS.fullmatch(value):
        return _classify_words(value, is_literal=is_literal)
    if _COMPLEX.fullmatch(value):
        return Shape.COMPLEX
    return Shape.NUMBERED if _NUMBERED.fullmatch(value) else Shape.MIXED


def is_placeholder(value: str) -> bool:
    """Return whether `value` stands for a secret, as `${PASSWORD}` and `<your key>` do."""
    return _PLACEHOLDER.fullmatch(value[:MAX_VALUE_CHARS]) is not None


def _classify_words(value: str, *, is_literal: bool) -> Shape:
    # `db_password` names a secret, but the literal "mysecretpassword" is one.
    is_name = not (is_literal and value.isalpha() and value.islower())
    if _DESCRIPTION.fullmatch(value) or (is_name and _LABEL_WORD.search(value)):
        return Shape.HARMLESS
    return Shape.MIXED if _PASSPHRASE.fullmatch(value) else Shape.WORDS


def _has_digits(value: str) -> bool:
    """Return whether `value` has more digits than an identifier in code usually has."""
    return sum(map(str.isdigit, value)) > 2 and not value.endswith(("(", ")", "]"))
