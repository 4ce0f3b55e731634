"""What a name such as `DB_PASSWORD_PROD` or `nextPageToken` says about its value.

A name is read as a noun phrase. Words before the keyword can make it public (`public_key`), and
words after it can make the name refer to a property of the secret (`password_file`).
"""

from enum import Enum, auto
from functools import lru_cache

from salience.utils.lazy_regex import compile_lazy
from salience.utils.redaction.prefilter import NON_ASCII_KEYWORDS

MAX_LABEL_CHARS = 96


class Label(Enum):
    """The meaning of a name."""

    PASSWORD = auto()
    """Chosen by a person, so the value can be any text."""
    SECRET = auto()
    """Always confidential and usually generated, such as an API key."""
    TOKEN = auto()
    """Confidential if the value is random."""
    AMBIGUOUS = auto()
    """Usually harmless, such as `key`. Only a directly assigned random value is confidential."""

    @property
    def kind(self) -> str:
        """The kind that is reported for a value with this label."""
        return "password" if self is Label.PASSWORD else "secret"


def _parse_words(words: str) -> frozenset[str]:
    return frozenset(words.split())


_PASSWORD_SUFFIXES = (
    *("password", "passwd", "passphrase", "passcode", "pwd", "passwort", "kennwort"),
    *("senha",),
)
_PASSWORD_ABBREVIATION = compile_lazy(
    r"(?!(?:by|com|encom|sur|tres|over|under|multi|sub|render|low|high|band)pass)[a-z]*(?:pass|pw)"
    r"|passe|psk|masterauth"
)
_OTHER_PASS_QUALIFIERS = _parse_words(
    "proxy fastcgi uwsgi grpc one two single multi first second last render compiler tests low high"
)
_COMPOUND_KEY = compile_lazy(r"(?:api|access|secret|private|auth|app|master|license)(?:key|token)")
_AMBIGUOUS_WORDS = _parse_words("key sig signature")
_TOKEN_WORDS = _parse_words("auth authorization cookie login logon")
_CONFIDENTIAL_QUALIFIERS = _parse_words(
    """api access secret private account signing encryption master auth license app application
    subscription client shared preshared admin service deploy bot refresh bearer hmac aes jwt
    webhook write recovery unseal"""
)
_PUBLIC_QUALIFIERS = _parse_words(
    """public pub publishable site page next prev pagination continuation cursor sync resume cache
    idempotency dedup dedupe primary foreign sort partition row shard routing object s3 map lookup
    lock design eos bos pad unk mask sep cancellation host gpg pgp project issue translation i18n
    commit request trace existing"""
)
_PREDICATES = _parse_words(
    "has is use uses require requires needs allow show hide forgot change reset min max no"
)
_PROPERTIES = _parse_words(
    """file filename path dir directory name names id ids arn ref url uri endpoint host port type
    kind format length len size count limit min max policy rule rules regex pattern strength
    field label placeholder prompt hint message error description title text header prefix
    hash hasher digest checksum fingerprint thumbprint algorithm alg encoder method mode provider
    version ttl timeout expiry expires expiration lifetime age at date enabled required reset
    env var command helper manager store class selector user username email address scope region
    commit sha sha1 sha256 revision uuid etag release
    integrity nonce request trace branch tag"""
)
_NEUTRAL_SUFFIXES = _parse_words(
    "value data base b64 string plain raw old new prod production staging dev test local"
)
_WORD = compile_lazy(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*|[^\W_A-Za-z]+")


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `name`, in any naming convention."""
    return [word.lower() for word in _WORD.findall(name[-MAX_LABEL_CHARS:])]


def is_property(word: str) -> bool:
    """Return whether `word` names a property of a secret, as "fingerprint" does."""
    return word.lower() in _PROPERTIES


def is_public_name(name: str) -> bool:
    """Return whether `name` labels something that is not confidential, such as an id or a host."""
    words = split_words(name)
    return bool(words) and (words[-1] in _PROPERTIES or not _PUBLIC_QUALIFIERS.isdisjoint(words))


@lru_cache(maxsize=1024)
def classify_label(name: str, previous_word: str = "") -> Label | None:
    """Return the meaning of `name`, or None if it does not label a secret.

    `previous_word` precedes `name` in a sentence, as "API" does in "the API key".
    """
    if any(keyword in name.lower() for keyword in NON_ASCII_KEYWORDS):
        return Label.PASSWORD
    words = split_words(name)
    for index in reversed(range(len(words))):
        qualifiers = words[:index] or [previous_word.lower()]
        label = _classify_word(words[index].rstrip("0123456789"), qualifiers)
        if label and "1password" not in name.lower():
            is_variable = name.isupper() and len(words) > 1
            if is_variable and label in (Label.TOKEN, Label.AMBIGUOUS):
                label = Label.SECRET if words[index] == "token" else Label.TOKEN
            return _apply_modifiers(label, qualifiers, words[index + 1 :])
    return None


def _classify_word(word: str, qualifiers: list[str]) -> Label | None:
    singular = word if word.endswith("ss") else word.removesuffix("s")
    if singular.endswith(_PASSWORD_SUFFIXES) or word == "pin":
        return Label.PASSWORD
    if _PASSWORD_ABBREVIATION.fullmatch(word):
        return None if qualifiers[-1] in _OTHER_PASS_QUALIFIERS else Label.PASSWORD
    if not _PUBLIC_QUALIFIERS.isdisjoint(qualifiers[-2:]) and qualifiers[-1] not in (
        _CONFIDENTIAL_QUALIFIERS
    ):
        return None
    if singular.endswith(("secret", "credential")) or singular == "cred":
        return Label.SECRET
    if _COMPOUND_KEY.fullmatch(singular):
        return Label.SECRET
    if singular in ("key", "token") and qualifiers[-1] in _CONFIDENTIAL_QUALIFIERS:
        return Label.SECRET
    if word == "key" and qualifiers[-1] in ("this", "my", "our", "new"):
        return Label.TOKEN
    if singular.endswith(("token", "authtok")) or word in _TOKEN_WORDS:
        return Label.TOKEN
    return Label.AMBIGUOUS if word in _AMBIGUOUS_WORDS else None


def _apply_modifiers(label: Label, qualifiers: list[str], suffixes: list[str]) -> Label | None:
    """Return `label` as the words before it (`qualifiers`) and after it (`suffixes`) change it."""
    if suffixes and suffixes[-1] in _PROPERTIES:
        return None
    is_plain = _PREDICATES.isdisjoint(qualifiers) and all(
        word in _NEUTRAL_SUFFIXES or word.isdigit() for word in suffixes
    )
    if is_plain or label is Label.AMBIGUOUS:
        return label
    return Label.TOKEN
