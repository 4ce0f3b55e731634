"""Add Salience to a client's config, remove it, and report the setup status of every client."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from salience.agents.clients.config_entries import ConfigEntry
from salience.agents.clients.config_files import (
    BOM,
    RETRY_HINT,
    Change,
    apply_changes,
    read_config,
    translate_file_errors,
)
from salience.agents.clients.launcher import (
    PORTABLE_LAUNCHER,
    Launcher,
    get_installed_launcher,
    is_program_missing,
)
from salience.agents.clients.registry import CLIENTS, Client, ConfigFile
from salience.errors import InvalidInput, RepositoryError
from salience.git.command import Git

ConfigScope = Literal["user", "project"]
SetupState = Literal["ready", "absent", "incomplete", "outdated", "broken", "unreadable"]


@dataclass(frozen=True)
class SetupResult:
    """The applied or planned change to each of a client's files, and notes for the user."""

    client: str
    scope: ConfigScope
    changes: tuple[Change, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class ClientStatus:
    """The setup state of one client in one scope. "absent" is not an error: it may be unused."""

    client: str
    scope: ConfigScope
    state: SetupState
    detail: str
    fix: str | None


def set_up_client(
    name: str, *, project: Path | None = None, remove: bool = False, dry_run: bool = False
) -> SetupResult:
    """Connect the client `name` to Salience, or disconnect it if `remove` is true.

    This edits the user-level config or, given `project`, the shared config of the repository that
    contains that directory. Nothing is written if `dry_run` is true or any file cannot be edited.
    """
    if name not in CLIENTS:
        raise InvalidInput(f"Unknown client {name!r}. Choose from {', '.join(CLIENTS)}.")
    client = CLIENTS[name]
    root = None
    if project is not None:
        if not client.has_project_settings:
            raise InvalidInput(f"{client.title} has no project settings. Omit --project.")
        root = Git.discover(project).path
    launcher = None
    if not remove:
        launcher = PORTABLE_LAUNCHER if root else get_installed_launcher()
    changes = tuple(
        _plan_change(path, file, launcher) for path, file in _locate_files(client, root)
    )
    if not dry_run:
        apply_changes(changes, private=root is None)
    notes = () if remove else (client.note, client.project_note if root else "")
    return SetupResult(name, "project" if root else "user", changes, tuple(filter(None, notes)))


def check_clients(directory: Path | None = None) -> list[ClientStatus]:
    """Check each client's user config, and its project config if `directory` is in a repository."""
    try:
        root = Git.discover(directory or Path.cwd()).path
    except RepositoryError:
        root = None
    statuses = []
    for name, client in CLIENTS.items():
        statuses.append(_check_client(name, None))
        if root and client.has_project_settings:
            statuses.append(_check_client(name, root))
    return statuses


def _locate_files(client: Client, root: Path | None) -> Iterator[tuple[Path, ConfigFile]]:
    """Yield each file of `client` with its path: under `root` if given, else user-level."""
    for file in client.files:
        path = root / file.project_path if root and file.project_path else file.get_user_path()
        if file.alternate_suffix:
            alternate_path = path.with_suffix(file.alternate_suffix)
            # If both files exist, keep using the one that has Salience's entry.
            if alternate_path.exists() and not any(_find_programs(path, file.entries)):
                path = alternate_path
        # A symlink in a cloned repository must not redirect a write to the user's other files.
        with translate_file_errors(path):
            if root and not path.resolve().is_relative_to(root):
                raise ValueError("the path resolves to a file outside the repository")
        yield path, file


def _plan_change(path: Path, file: ConfigFile, launcher: Launcher | None) -> Change:
    """Return the change that adds the entries of `file`, or removes them if `launcher` is None."""
    with translate_file_errors(path):
        before = read_config(path)
        original = (before or "").removeprefix(BOM)
        text = original
        for entry in *file.entries, *file.optional_entries:
            text = entry.add_to(text, launcher) if launcher else entry.remove_from(text)
    if text == original:
        return Change(path, before, before)
    if not text and not path.is_symlink():
        return Change(path, before, None)
    if not text and path.suffix.startswith(".json"):
        text = "{}\n"
    return Change(path, before, (BOM if (before or "").startswith(BOM) else "") + text)


def _find_programs(path: Path, entries: Iterable[ConfigEntry]) -> list[str | None]:
    with translate_file_errors(path):
        text = (read_config(path) or "").removeprefix(BOM)
        return [program for entry in entries for program in entry.find_programs(text)]


def _check_client(name: str, root: Path | None) -> ClientStatus:
    scope: ConfigScope = "project" if root else "user"
    command = f"salience setup {name}{' --project' if root else ''}"
    fix = f"Run `{command}`."
    try:
        files = list(_locate_files(CLIENTS[name], root))
        programs = [
            (path, program)
            for path, file in files
            for program in _find_programs(path, file.entries)
        ]
        is_outdated = any(None in _find_programs(path, f.optional_entries) for path, f in files)
    except InvalidInput as error:
        detail = str(error).removesuffix(RETRY_HINT)
        return ClientStatus(name, scope, "unreadable", detail, f"Fix it, then run `{command}`.")

    own_programs = [program for path, program in programs if not _is_shared_file(path, root)]
    if all(program is None for program in own_programs):
        return ClientStatus(name, scope, "absent", "Not set up.", fix)
    for path, program in programs:
        if program is None:
            return ClientStatus(name, scope, "incomplete", f"An entry is missing in {path}.", fix)
        if program and is_program_missing(program):
            if root and program in PORTABLE_LAUNCHER:
                fix = "Put `salience` on your PATH."
            detail = f"{path} runs {program}, which cannot be found."
            return ClientStatus(name, scope, "broken", detail, fix)
    if is_outdated:
        detail = (
            "Some hooks are missing, so notes do not follow tool calls or turns are not captured."
        )
        return ClientStatus(name, scope, "outdated", detail, fix)
    paths = " and ".join(dict.fromkeys(str(path) for path, _ in programs))
    return ClientStatus(name, scope, "ready", f"Set up in {paths}.", None)


def _is_shared_file(path: Path, root: Path | None) -> bool:
    """Return whether several clients read `path` in the repository `root`."""
    return root is not None and path == root / ".mcp.json"
