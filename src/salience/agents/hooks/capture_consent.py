"""Whether the user has turned capture on. Only `salience setup` writes this.

It is not in a client's settings, since a project's settings are committed and would turn capture
on for everyone who clones the repository.
"""

from pathlib import Path

from salience.agents.hooks.error_log import get_state_directory
from salience.git.store_locator import write_private_file
from salience.git.worktree import Worktree, read_small_file


def read_consent(client: str, worktree: Worktree | None) -> bool | None:
    """Return the choice for `client` in the clone of `worktree`, or else the user-level one.

    None means that the user has made no choice, so capture is off.
    """
    text = read_small_file(str(_get_consent_path(client, worktree)))
    if text is None:
        return read_consent(client, None) if worktree else None
    return text == "on"


def write_consent(client: str, worktree: Worktree | None, is_enabled: bool | None) -> None:
    """Save `is_enabled` for `client`, in `worktree` or else at user level. None deletes it."""
    path = _get_consent_path(client, worktree)
    if is_enabled is None:
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private_file(path, "on" if is_enabled else "off")


def _get_consent_path(client: str, worktree: Worktree | None) -> Path:
    directory = Path(worktree.common_dir, "salience") if worktree else get_state_directory()
    return directory / f"capture-{client}"
