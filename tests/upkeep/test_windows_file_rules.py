"""The code path for Windows, run on Linux with its rule: an open file cannot be unlinked."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import salience
from salience.storage.sqlite import file_operations
from salience.upkeep import backups, encryption, files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/fd")


def is_open(path):
    for descriptor_path in list(Path("/proc/self/fd").iterdir()):
        with suppress(FileNotFoundError):
            if descriptor_path.samefile(path):
                return True
    return False


@pytest.fixture(autouse=True)
def replaced_paths(monkeypatch):
    """Enforces the rule, and lists the targets of `Path.replace`."""
    targets = []
    replace = Path.replace
    unlink = Path.unlink

    def reject_open_files(*paths):
        if any(map(is_open, paths)):
            raise PermissionError(13, "The file is being used by another process")

    def replace_closed_file(source, target):
        reject_open_files(source, target)
        targets.append(target)
        return replace(source, target)

    def unlink_closed_file(path, missing_ok=False):
        reject_open_files(path)
        unlink(path, missing_ok)

    monkeypatch.setattr(file_operations, "CAN_UNLINK_OPEN_FILE", False)
    monkeypatch.setattr(Path, "replace", replace_closed_file)
    monkeypatch.setattr(Path, "unlink", unlink_closed_file)
    return targets


@pytest.fixture
def backup_path(path, tmp_path):
    with salience.open(path, embedder=None) as store:
        store.remember("the office cat")
        store.backup(tmp_path / "backup.db")
    return tmp_path / "backup.db"


def count_memories(path, passphrase=None):
    with salience.open(path, passphrase=passphrase, embedder=None) as store:
        return len(store)


def test_conversions_replace_only_closed_files(path, backup_path, replaced_paths):
    copy_path = backups.restore(path, backup_path)
    encryption.encrypt(path, "first")
    encryption.rekey(path, "first", "second")
    assert count_memories(path, "second") == count_memories(copy_path, "second") == 1
    encryption.decrypt(path, "second")
    assert replaced_paths.count(path) == 3
    assert set(path.parent.iterdir()) == {path, copy_path}
    assert count_memories(path) == 1


def test_encrypt_wipes_plaintext_file(path, backup_path, monkeypatch):
    unlink = Path.unlink
    deleted_contents = []

    def read_and_unlink(deleted_path, missing_ok=False):
        if deleted_path.suffix == ".wiping":
            deleted_contents.append(deleted_path.read_bytes())
        unlink(deleted_path, missing_ok)

    size = path.stat().st_size
    monkeypatch.setattr(Path, "unlink", read_and_unlink)
    encryption.encrypt(path, "first")
    assert deleted_contents == [bytes(size)]


def test_restore_replaces_closed_corrupt_file(path, backup_path, replaced_paths):
    os.truncate(path, 5000)
    backups.restore(path, backup_path)
    assert path in replaced_paths
    assert count_memories(path) == 1


def test_write_between_close_and_replace_aborts_conversion(path, backup_path, monkeypatch):
    replace = Path.replace

    def write_and_replace(source, target):
        with salience.open(path, embedder=None) as store:
            store.remember("a late write")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", write_and_replace)
    with pytest.raises(salience.StoreBusy, match="nothing was changed"):
        encryption.encrypt(path, "first")
    assert count_memories(path) == 2


def test_unused_store_is_closed_before_removal(path):
    count_memories(path)
    files.remove_if_unused(path, None)
    assert not path.exists()
