"""The saved paths of key files, for an MCP server whose client drops SALIENCE_KEY_FILE.

`setup` and the hook do receive the variable. They save the path, never the passphrase.
"""

import os
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from salience.utils.atomic_write import OWNER_ONLY_MODE, atomic_write
from salience.utils.user_directories import get_user_directory


def save_key_file_path(key_file: str, location: str | None) -> None:
    """Save `key_file` for the store at `location` or, if it is None, for every store."""
    entry_path = _get_entry_path(location)
    entry_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic_write(entry_path, mode=OWNER_ONLY_MODE) as file:
        file.write(os.fsencode(Path(key_file).expanduser().absolute()))


def find_key_file_path(location: str) -> str | None:
    """Return the key file that is saved for the store at `location`, or else for every store."""
    for entry_path in _get_entry_path(location), _get_entry_path(None):
        if entry_path.exists():
            return os.fsdecode(entry_path.read_bytes())
    return None


def _get_entry_path(location: str | None) -> Path:
    name = "default" if location is None else xxh3_128_hexdigest(os.fsencode(location))
    return get_user_directory("state") / "key-files" / name
