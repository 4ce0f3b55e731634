"""The `encrypt`, `decrypt`, `rekey` and `keychain` commands. None takes a passphrase argument."""

import click

from salience.cli.options import store_options
from salience.cli.output import print_notice
from salience.cli.store_access import (
    call_with_passphrase,
    get_store_config,
    is_interactive,
    prompt_passphrase,
)
from salience.errors import PassphraseError
from salience.upkeep import encryption
from salience.utils import passphrases


@click.command("encrypt")
@store_options
def encrypt_store() -> None:
    """Encrypt the store.

    The passphrase comes from SALIENCE_PASSPHRASE, --key-file or a prompt. The store cannot be
    recovered without it.
    """
    config = get_store_config()
    path = encryption.validate_store_file(config.locate(), "encrypt")
    passphrase = config.read_passphrase() or _prompt_new_passphrase(
        "SALIENCE_PASSPHRASE", "--key-file"
    )
    encryption.encrypt(path, passphrase)
    print_notice(f"Encrypted {path}. Earlier backups and exports are still plaintext.")


@click.command("decrypt")
@store_options
def decrypt_store() -> None:
    """Convert an encrypted store to plaintext."""
    path = encryption.validate_store_file(get_store_config().locate(), "decrypt")
    call_with_passphrase(lambda passphrase: encryption.decrypt(path, passphrase))
    print_notice(f"Decrypted {path}. Open it with no passphrase from now on.")


@click.command("rekey")
@click.option(
    "--new-key-file",
    metavar="PATH",
    help="A file that contains the new passphrase. [SALIENCE_NEW_KEY_FILE]",
)
@store_options
def rekey_store(new_key_file: str | None) -> None:
    """Change the store's passphrase.

    The new passphrase comes from SALIENCE_NEW_PASSPHRASE, --new-key-file or a prompt.
    """
    path = encryption.validate_store_file(get_store_config().locate(), "rekey")
    old_passphrase = call_with_passphrase(
        lambda passphrase: encryption.resolve_store_passphrase(path, passphrase)
    )
    new_passphrase = passphrases.resolve_passphrase(key_file=new_key_file, prefix="SALIENCE_NEW_")
    if not new_passphrase:
        new_passphrase = _prompt_new_passphrase("SALIENCE_NEW_PASSPHRASE", "--new-key-file")
    encryption.rekey(path, old_passphrase, new_passphrase)
    print_notice(f"Changed the passphrase of {path}. Earlier backups still have the old one.")


@click.command("keychain")
@click.option("--remove", is_flag=True, help="Remove the passphrase from the keychain.")
@store_options
def update_keychain(remove: bool) -> None:
    """Save the store's passphrase in the OS keychain.

    Commands, hooks, the MCP server and `salience.open` then need no secret in their settings.
    """
    config = get_store_config()
    if remove:
        path, was_removed = encryption.remove_passphrase(config.locate())
        outcome = "no longer has a" if was_removed else "had no"
        print_notice(f"The keychain {outcome} passphrase for {path}.")
        return
    path = encryption.validate_store_file(config.locate(), "keychain")
    passphrase = config.read_passphrase()
    if not passphrase and is_interactive():
        passphrase = prompt_passphrase("Passphrase")
    encryption.save_passphrase(path, passphrase)
    print_notice(f"The keychain now has the passphrase for {path}.")


def _prompt_new_passphrase(variable_name: str, option_name: str) -> str:
    if not is_interactive():
        raise PassphraseError(
            f"A new passphrase is required, and stdin is not a terminal. Set {variable_name} or "
            f"pass {option_name}."
        )
    return prompt_passphrase("New passphrase", confirm=True)
