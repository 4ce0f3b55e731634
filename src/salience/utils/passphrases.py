"""Reading a passphrase from an argument, the environment, a key file or the OS keychain."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from salience.errors import PassphraseError

MAX_CHARS = 4096

_KEYCHAIN_SERVICE = "salience"


class PassphraseRequired(PassphraseError):
    """The store is encrypted and no passphrase is available, so a command may prompt for one."""


def validate_passphrase(passphrase: object) -> str:
    """Return `passphrase` in NFC, so that the input method cannot change the key."""
    if not isinstance(passphrase, str):
        raise PassphraseError(f"The passphrase must be a string, not {type(passphrase).__name__}.")
    if not passphrase.strip():
        raise PassphraseError("The passphrase is empty. Pass a non-blank one, or omit it.")
    if len(passphrase) > MAX_CHARS:
        raise PassphraseError(
            f"passphrase has {len(passphrase):,} characters, over the limit of {MAX_CHARS:,}."
        )
    if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in passphrase):
        raise PassphraseError("The passphrase is not UTF-8 text. Encode a binary key as base64.")
    return unicodedata.normalize("NFC", passphrase)


def resolve_passphrase(
    passphrase: str | None = None, key_file: str | None = None, *, prefix: str = "SALIENCE_"
) -> str | None:
    """Return `passphrase`, or read `key_file`, or read PASSPHRASE or KEY_FILE after `prefix`."""
    if passphrase is None and key_file is None:
        passphrase = os.environ.get(f"{prefix}PASSPHRASE")
        key_file = os.environ.get(f"{prefix}KEY_FILE") or None
        if passphrase is not None and key_file is not None:
            raise PassphraseError(
                f"Both {prefix}PASSPHRASE and {prefix}KEY_FILE are set. Unset one."
            )
    if key_file is not None:
        passphrase = _read_key_file(key_file)
    return None if passphrase is None else validate_passphrase(passphrase)


def _read_key_file(key_file: str) -> str:
    try:
        with Path(key_file).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(2 * MAX_CHARS).rstrip("\n")
    except OSError as error:
        raise PassphraseError(f"Cannot read the key file {key_file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise PassphraseError(
            f"The key file {key_file} is not UTF-8 text. Save it as UTF-8, or encode it as base64."
        ) from None
    if not text.strip():
        raise PassphraseError(f"The key file {key_file} is empty. Put the passphrase in it.")
    return text


def read_from_keychain(store_path: Path) -> str | None:
    """Return the OS keychain's passphrase for `store_path`, if there is one."""
    with suppress(PassphraseError), _open_keychain() as keyring:
        passphrase: str | None = keyring.get_password(
            _KEYCHAIN_SERVICE, os.path.realpath(store_path)
        )
        return passphrase
    return None


def save_in_keychain(store_path: Path, passphrase: str) -> None:
    """Save `passphrase` in the OS keychain, under the real path of `store_path`."""
    with _open_keychain() as keyring:
        keyring.set_password(_KEYCHAIN_SERVICE, os.path.realpath(store_path), passphrase)
    if read_from_keychain(store_path) != passphrase:
        raise PassphraseError("The OS keychain did not save the passphrase. Use a key file.")


def remove_from_keychain(store_path: Path) -> bool:
    """Delete the OS keychain's passphrase for `store_path`. Return whether there was one."""
    with _open_keychain() as keyring:
        if keyring.get_password(_KEYCHAIN_SERVICE, os.path.realpath(store_path)) is None:
            return False
        keyring.delete_password(_KEYCHAIN_SERVICE, os.path.realpath(store_path))
    return True


@contextmanager
def _open_keychain() -> Iterator[ModuleType]:
    import keyring
    from keyring.errors import KeyringError, NoKeyringError

    try:
        yield keyring
    except NoKeyringError:
        raise PassphraseError("This system has no OS keychain. Use a key file.") from None
    except KeyringError as error:
        raise PassphraseError(f"The OS keychain denied access ({error}). Unlock it.") from error
