"""Substring checks that most texts fail, so that they never load or run the scanner."""

from salience.utils.lazy_regex import compile_lazy

WORD_PREFIXES = ("cred", "sig", "pin", "psk", "cookie", "senha", "kennwort")
"""The stems that count only at the start of a word, and not in "design" or "mapping"."""
KEYWORD_STEMS = ("pass", "pw", "secret", "token", "key", "auth", "login", "logon", *WORD_PREFIXES)
"""Every ASCII label contains one of these substrings."""
NON_ASCII_KEYWORDS = ("contraseña", "пароль", "密码", "密碼", "密钥", "パスワード", "비밀번호")

# Every match in `positions` has one of these, a keyword or a long run.
_SYNTAX_HINTS = (" -", "@", " / ", "$", "432:", ":*:", "bearer", "identified ", "log in")
_ASCII_HINTS = KEYWORD_STEMS + _SYNTAX_HINTS

INNER_SYMBOL = compile_lazy(r"[!#%*^&@](?!\d{1,6}\b)[\w!#%*^&@-]")
"""Matches in a generated password, but not in an issue number."""
LONG_RUN = b"x" * 20
_RUN_TRANSLATION = bytes(
    ord("x" if chr(byte).isalnum() or chr(byte) in "_-/.:" else " ") for byte in range(128)
).ljust(256)


def may_contain_secret(text: str) -> bool:
    """Return False if `text` certainly has no secret."""
    lowered = text.lower()
    for hint in _ASCII_HINTS if text.isascii() else _ASCII_HINTS + NON_ASCII_KEYWORDS:
        if hint in lowered:
            return True
    return LONG_RUN in mask_runs(text) or INNER_SYMBOL.search(text) is not None


def mask_runs(text: str) -> bytes:
    """Return `text` with "x" for each character that a token may contain, and " " for the rest."""
    return text.encode("ascii", "replace").translate(_RUN_TRANSLATION)
