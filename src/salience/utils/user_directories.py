"""The directories in which Salience keeps a user's files. They may not exist yet."""

from pathlib import Path
from typing import Literal


def get_user_directory(kind: Literal["data", "state"]) -> Path:
    """Return the directory for `kind`: "data" for stores, "state" for logs and caches."""
    import platformdirs  # not at module level, because a silent hook must start quickly

    get_path = platformdirs.user_data_path if kind == "data" else platformdirs.user_state_path
    return get_path("salience", appauthor=False)
