"""Passphrases, key files, the OS keychain, and encrypt, decrypt and rekey."""

import stat
import threading
from pathlib import Path

import keyring
import pytest

import salience
from salience import InvalidInput, PassphraseError, StoreBusy, StoreError
from salience.storage.sqlite import locking, snapshots
from salience.upkeep import backups, encryption
from salience.utils import passphrases
from tests.helpers.fakes import get_contents
from tests.helpers.storage import (
    FileKeychain,
    read_directory_bytes,
    run_in_terminal,
    spawn_store_process,
)


@pytest.fixture(autouse=True)
def keychain(monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "tests.helpers.storage.FileKeychain")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setattr(keyring.core, "_keyring_backend", FileKeychain())


def create_store(path, passphrase=None):
    with salience.open(path, passphrase=passphrase, embedder=None) as store:
        store.remember("the red fox", vector=[1, 2, 3])


def recall_contents(path, passphrase=None):
    with salience.open(path, passphrase=passphrase, embedder=None) as store:
        return get_contents(store.recall("fox"))


@pytest.mark.parametrize(
    ("store_passphrase", "passphrase", "expected_message"),
    [
        ("right", "wrong", "is wrong"),
        ("right", None, "is encrypted"),
        ("right", "", "empty"),
        ("right", "right\0more", "not UTF-8"),
        (None, "unused", "not encrypted"),
    ],
)
def test_open_reports_invalid_passphrase(path, store_passphrase, passphrase, expected_message):
    create_store(path, store_passphrase)
    with pytest.raises(PassphraseError, match=expected_message):
        recall_contents(path, passphrase)
    assert recall_contents(path, store_passphrase) == ["the red fox"]


def test_open_reports_bit_flip_in_plaintext_header(path):
    create_store(path, "one")
    data = path.read_bytes()
    for bit in range(16 * 8, 24 * 8):
        corrupt_data = bytearray(data)
        corrupt_data[bit // 8] ^= 1 << bit % 8
        path.write_bytes(corrupt_data)
        with pytest.raises(StoreError, match=r"corrupt|not a Salience store"):
            recall_contents(path, "one")


def test_passphrase_is_unicode_normalized_and_escaped(path):
    create_store(path, "caf\u00e9'; --\" &?key=")
    assert recall_contents(path, "cafe\u0301'; --\" &?key=") == ["the red fox"]
    with pytest.raises(PassphraseError):
        recall_contents(path, "caf\u00e9")


def test_conversions_preserve_contents_and_wipe_plaintext(path, tmp_path):
    create_store(path)
    with salience.open(path) as store:
        store.backup(tmp_path / "backup")
    restore_copy = backups.restore(path, tmp_path / "backup")
    path.chmod(0o640)
    with path.open("rb") as old_file:
        encryption.encrypt(path, "one")
        assert set(old_file.read()) == {0}
    assert b"red fox" not in read_directory_bytes(path)
    encryption.rekey(path, "one", "two")
    with pytest.raises(PassphraseError):
        recall_contents(path, "one")
    assert recall_contents(path, "two") == recall_contents(restore_copy, "two") == ["the red fox"]
    encryption.decrypt(path, "two")
    assert recall_contents(path) == recall_contents(restore_copy) == ["the red fox"]
    assert set(path.parent.iterdir()) == {path, restore_copy}
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_encrypt_follows_symlink_and_keeps_hard_link_intact(path, tmp_path):
    create_store(path)
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    encryption.encrypt(tmp_path / "soft", "one")
    assert (tmp_path / "soft").is_symlink()
    assert recall_contents(path, "one") == recall_contents(tmp_path / "hard") == ["the red fox"]


@pytest.mark.parametrize(
    ("passphrase", "convert_store"),
    [
        (None, lambda path: encryption.encrypt(path, "new")),
        ("old", lambda path: encryption.rekey(path, "old", "new")),
        ("old", lambda path: encryption.decrypt(path, "old")),
    ],
)
def test_conversion_raises_store_busy_while_store_is_open(
    path, monkeypatch, passphrase, convert_store
):
    monkeypatch.setattr(locking, "_LOCK_TIMEOUT_SECS", 0.05)
    create_store(path, passphrase)
    with spawn_store_process(path, passphrase) as send_request:
        with pytest.raises(StoreBusy, match="open in another process"):
            convert_store(path)
        send_request("remember", "a later fox")
    assert len(recall_contents(path, passphrase)) == 2


def test_open_blocked_by_conversion_uses_new_file(path):
    create_store(path, "same")
    writer_thread = threading.Thread(target=lambda: _remember_text(path, "a late fox"))
    with locking.open_exclusive(path, "same") as connection:
        writer_thread.start()
        writer_thread.join(0.3)
        assert writer_thread.is_alive()
        snapshots.replace_store_file(path, connection, "same", connection.close)
    writer_thread.join()
    assert len(recall_contents(path, "same")) == 2


def _remember_text(path, text):
    with salience.open(path, passphrase="same", embedder=None) as store:
        store.remember(text)


def test_open_removes_staging_file_of_crashed_decryption(path):
    create_store(path, "one")
    create_store(Path(f"{path}.converting"))
    recall_contents(path, "one")
    assert list(path.parent.iterdir()) == [path]


def test_invalid_conversion_raises_without_creating_store(path):
    with pytest.raises(StoreError, match="no store"):
        encryption.encrypt(path, "one")
    assert not path.parent.exists()
    with pytest.raises(InvalidInput, match="PostgreSQL"):
        encryption.encrypt("postgresql:///none", "one")
    create_store(path)
    with pytest.raises(PassphraseError, match="not encrypted"):
        encryption.rekey(path, None, "one")
    encryption.encrypt(path, "one")
    with pytest.raises(PassphraseError, match="already"):
        encryption.encrypt(path, "two")


def test_key_file_ignores_bom_and_trailing_newline(path, tmp_path, cli):
    create_store(path)
    key_file = tmp_path / "key"
    key_file.write_bytes(b"\xef\xbb\xbfone two\r\n")
    assert "SALIENCE_PASSPHRASE" in cli.run_failing("encrypt")
    cli("encrypt", "--key-file", key_file)
    assert recall_contents(path, "one two") == ["the red fox"]
    cli("rekey", SALIENCE_KEY_FILE=str(key_file), SALIENCE_NEW_PASSPHRASE="three")
    assert "is wrong" in cli.run_failing("recall", "fox", "--key-file", key_file)
    cli("decrypt", SALIENCE_PASSPHRASE="three")
    assert recall_contents(path) == ["the red fox"]


@pytest.mark.parametrize(
    ("data", "expected_message"), [(None, "Cannot read"), (b"\n", "empty"), (b"\xff", "UTF-8")]
)
def test_invalid_key_file_raises_passphrase_error(tmp_path, data, expected_message):
    if data is not None:
        (tmp_path / "key").write_bytes(data)
    with pytest.raises(PassphraseError, match=expected_message):
        passphrases.resolve_passphrase(key_file=str(tmp_path / "key"))


def test_open_reads_passphrase_from_environment(path, monkeypatch):
    monkeypatch.setenv("SALIENCE_PASSPHRASE", "one")
    create_store(path)
    assert b"red fox" not in read_directory_bytes(path)
    monkeypatch.setenv("SALIENCE_KEY_FILE", "key")
    with pytest.raises(PassphraseError, match="Both"):
        recall_contents(path)


def test_keychain_entry_unlocks_store_and_tracks_rekey(path, cli):
    create_store(path, "one")
    with pytest.raises(PassphraseError, match="is wrong"):
        encryption.save_passphrase(path, "typo")
    cli("keychain", SALIENCE_PASSPHRASE="one")
    assert recall_contents(path) == ["the red fox"]
    encryption.rekey(path, None, "two")
    assert len(cli.run_json("recall", "fox")) == 1
    cli("keychain", "--remove")
    with pytest.raises(PassphraseError, match="is encrypted"):
        recall_contents(path)
    encryption.save_passphrase(path, "two")
    encryption.decrypt(path)
    assert passphrases.read_from_keychain(path) is None


def test_cli_reports_missing_keychain_backend(path, cli):
    create_store(path, "one")
    no_keychain_env = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
    assert "no OS keychain" in cli.run_failing(
        "keychain", SALIENCE_PASSPHRASE="one", **no_keychain_env
    )
    assert "is encrypted" in cli.run_failing("recall", "fox", **no_keychain_env)


def test_terminal_prompt_does_not_echo_passphrase(path, cli):
    create_store(path)
    output = run_in_terminal(cli, "encrypt", answers=["hunter2", "hunter2"])
    output += run_in_terminal(cli, "recall", "fox", answers=["hunter2"])
    assert "the red fox" in output
    assert "hunter2" not in output
    assert recall_contents(path, "hunter2") == ["the red fox"]


def test_encrypt_fails_without_changes_while_restore_copy_is_corrupt(path, tmp_path):
    with salience.open(path, embedder=None) as store:
        store.remember("in the backup")
        store.backup(tmp_path / "backup.db")
        store.remember_many({"content": f"after the backup {index}"} for index in range(100))
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)
    copy_path = backups.restore(path, tmp_path / "backup.db")
    copy_bytes = copy_path.read_bytes()
    with pytest.raises(salience.StoreCorrupt, match="salvage"):
        encryption.encrypt(path, "correct horse")
    assert copy_path.read_bytes() == copy_bytes
    copy_path.unlink()
    encryption.encrypt(path, "correct horse")
    assert b"in the backup" not in path.read_bytes()
