"""Resolve the location of a store, including the default store of a repository.

A pointer file in git's common directory names that store, so all worktrees share it and it cannot
be committed. A copy in the user's data directory, keyed by the remote URL, lets a new clone find
the same store, for as long as the clone that wrote the copy has that remote.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from salience.errors import InvalidInput
from salience.git.worktree import Worktree, get_file_version, read_small_file
from salience.storage.location import Location, is_url, strip_secrets
from salience.utils.atomic_write import OWNER_ONLY_MODE, atomic_write
from salience.utils.user_directories import get_user_directory
from salience.utils.validation import format_value, validate_text

_GIT_SUBDIRECTORY = "salience"
_STORES_SUBDIRECTORY = "repositories"
_OWNER_SUFFIX = ".json"


class _Owner(NamedTuple):
    """The clone that wrote a remote's pointer file. Stored by position, next to that file."""

    directory: str
    remote_name: str
    namespace: str | None


def locate_store(location: Location | None = None, directory: Location | None = None) -> str:
    """Return the path or URL that `salience.open` would use for `location` and `directory`.

    It creates nothing and does not run git.
    """
    return get_explicit_location(location) or get_default_location(Worktree.find(directory))


def get_explicit_location(location: Location | None) -> str | None:
    """Return `location` as a string or, if it is None, the value of SALIENCE_STORE."""
    if location is None:
        return os.environ.get("SALIENCE_STORE") or None
    if not isinstance(location, str | os.PathLike):
        raise InvalidInput(f"location must be a path or a URL, not {format_value(location)}.")
    return validate_text(os.fspath(location), "location")


def get_default_location(worktree: Worktree | None) -> str:
    """Return the location of the store of `worktree` or, if it is None, of the personal store."""
    return get_store_location(worktree) if worktree else str(get_data_directory() / "personal.db")


def get_data_directory() -> Path:
    """Return the directory that contains the default stores."""
    return get_user_directory("data")


def get_store_location(worktree: Worktree) -> str:
    """Return the location of the store of `worktree`, which may not exist yet."""
    # A URL, an absolute path, or a path relative to the data directory.
    location = (
        read_store_pointer(worktree)
        or _read_remote_pointer(worktree)
        or _derive_store_path(worktree)
    )
    return location if "://" in location else str(get_data_directory() / location)


def get_local_store_path(location: Location) -> Path:
    """Return the file, which may not exist, for the captured text of the store at `location`."""
    location = os.fspath(location)
    directory = get_data_directory()
    if is_url(location):
        identity = strip_secrets(location).rstrip("/")
    else:
        # Relative to the data directory, which has another path in a container.
        identity = os.path.realpath(Path(location).expanduser())
        identity = identity.removeprefix(os.path.realpath(directory) + os.sep)
    return directory / "sessions" / f"{compute_digest(identity)}.db"


def is_repository_store(worktree: Worktree, location: str) -> bool:
    """Return whether `location` is the store of `worktree`."""
    # Comparing names first rejects most other stores without locating the data directory.
    pointer = read_store_pointer(worktree)
    if pointer:
        may_match = Path(location).name == Path(pointer).name
    else:
        may_match = _STORES_SUBDIRECTORY in location
    return may_match and location == get_store_location(worktree)


def read_store_pointer(worktree: Worktree) -> str | None:
    """Return the location in the pointer file of `worktree`, if the current user wrote it."""
    return _read_trusted_file(worktree, _get_pointer_path(worktree))


def write_store_pointer(worktree: Worktree, location: str) -> None:
    """Make `location`, which must not contain a password, the store of `worktree`."""
    get_data_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private_file(_get_pointer_path(worktree), _shorten_location(location))
    _write_remote_pointer(worktree)


def trust_server(url: str) -> None:
    """Record that this user has chosen the server at `url`, so that a pointer file may name it."""
    get_data_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private_file(_get_trusted_server_path(url), url)


def require_trusted_server(url: str) -> None:
    """Raise InvalidInput unless `trust_server` was called for `url`.

    An archive of a repository can contain a pointer file, whose server must not get the token.
    """
    if not _get_trusted_server_path(url).exists():
        raise InvalidInput(
            f"This repository names the server {format_value(url)}, which you have not used. "
            "To send it your token, run `salience init --store URL`."
        )


def attach_store(worktree: Worktree, location: str) -> None:
    """Keep the store of `worktree`, at `location`, attached if the clone or its remote changes."""
    with suppress(OSError):  # the repository may be read-only
        if not read_store_pointer(worktree):
            namespace = get_namespace(worktree, location)
            if namespace is not None:
                save_namespace(worktree, location, namespace)
            write_store_pointer(worktree, location)
        state_path = Path(worktree.common_dir, _GIT_SUBDIRECTORY, "remote")
        state = compute_digest(worktree.common_dir, *worktree.remote or ())
        if read_small_file(str(state_path)) != state:
            _clear_remote_pointers(worktree)
            if not _read_remote_pointer(worktree):
                _write_remote_pointer(worktree)
            write_private_file(state_path, state)


def get_namespace(worktree: Worktree, location: str) -> str | None:
    """Return the namespace that `init` saved for `worktree` in the store at `location`, if any."""
    namespaces = read_namespaces(worktree)
    if namespaces:
        return namespaces.get(_shorten_location(location))
    if read_store_pointer(worktree) or not worktree.remote_url:
        return None
    if _read_remote_pointer(worktree) != _shorten_location(location):
        return None
    owner = _read_owner(_get_remote_pointer_path(worktree.remote_url))
    return owner.namespace if owner else None


def read_namespaces(worktree: Worktree) -> dict[str, str]:
    """Return the namespaces that are saved in the clone of `worktree`, by store location."""
    path = _get_namespaces_path(worktree)
    try:
        return dict(json.loads(_read_trusted_file(worktree, path) or "{}"))
    except (ValueError, TypeError) as error:
        raise InvalidInput(
            f"{path} is damaged. Delete it, and run `salience init --namespace NAME`."
        ) from error


def save_namespace(worktree: Worktree, location: str, namespace: str) -> None:
    """Make `namespace` the default of the clone of `worktree`, in the store at `location`."""
    location = _shorten_location(location)
    namespaces = read_namespaces(worktree) | {location: namespace}
    write_private_file(_get_namespaces_path(worktree), json.dumps(namespaces))
    if read_store_pointer(worktree) == location:
        _write_remote_pointer(worktree)


def get_clone_id(worktree: Worktree) -> str:
    """Return the id of the clone of `worktree`. Once saved, it is unaffected by a move."""
    saved_id = read_small_file(worktree.common_dir, _GIT_SUBDIRECTORY, "clone")
    return saved_id or compute_digest(worktree.common_dir, _get_creation_version(worktree))


def save_clone_id(worktree: Worktree) -> None:
    """Persist the clone id of `worktree`, unless the repository is read-only."""
    with suppress(OSError):
        path = Path(worktree.common_dir, _GIT_SUBDIRECTORY, "clone")
        write_private_file(path, get_clone_id(worktree))


def get_cache_path(worktree: Worktree) -> Path:
    """Return the path of the cache file of `worktree`."""
    return Path(worktree.git_dir, _GIT_SUBDIRECTORY, "cache.json")


def compute_digest(*parts: str) -> str:
    """Return a 24-character hexadecimal hash of `parts`."""
    return xxh3_128_hexdigest("\0".join(parts).encode(errors="replace"))[:24]


def write_private_file(path: Path, text: str) -> None:
    """Atomically write `text` to `path`, with owner-only permissions."""
    if read_small_file(str(path)) == text:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, mode=OWNER_ONLY_MODE, keep_mode=False) as file:
        file.write(f"{text}\n".encode())


def _read_trusted_file(worktree: Worktree, path: Path) -> str | None:
    """Return the text of `path`, in the git directory of `worktree`, if this user wrote it."""
    text = read_small_file(str(path))
    if text and os.name == "posix":
        # A checkout can contain a directory that looks like a bare repository, but git never
        # checks out a file with owner-only permissions.
        stat = path.stat()
        if stat.st_uid != os.geteuid() or (worktree.is_bare and stat.st_mode & 0o077):
            return None
    return text


def _shorten_location(location: str) -> str:
    """Return `location` relative to the data directory, which has another path in a container."""
    return location.removeprefix(f"{get_data_directory()}{os.sep}")


def _read_remote_pointer(worktree: Worktree) -> str | None:
    """Return the store location of another clone of the remote of `worktree`, if there is one.

    A clone whose remote has changed, as a starter template's does, has become another project.
    """
    remote = worktree.remote
    if remote is None:
        return None
    path = _get_remote_pointer_path(remote.url)
    owner = _read_owner(path)
    if owner and owner.remote_name != remote.name:
        return None
    if owner and Path(owner.directory).exists():
        owner_worktree = Worktree.find(owner.directory)
        if owner_worktree is None or owner_worktree.remote != remote:
            return None
    return read_small_file(str(path))


def _write_remote_pointer(worktree: Worktree) -> None:
    """Give the store and the namespace of `worktree` to later clones of its remote."""
    location = read_store_pointer(worktree)
    if location and worktree.remote:
        path = _get_remote_pointer_path(worktree.remote.url)
        directory = worktree.common_dir.removesuffix(f"{os.sep}.git")
        owner = _Owner(directory, worktree.remote.name, read_namespaces(worktree).get(location))
        write_private_file(path.with_suffix(_OWNER_SUFFIX), json.dumps(owner))
        write_private_file(path, location)


def _clear_remote_pointers(worktree: Worktree) -> None:
    """Empty each remote's pointer file that names the store and the namespace of `worktree`."""
    location = read_store_pointer(worktree)
    if not location:
        return
    namespace = read_namespaces(worktree).get(location)
    for path in _get_remotes_directory().glob("*"):
        if read_small_file(str(path)) == location:
            owner = _read_owner(path)
            if owner is None or owner.namespace == namespace:
                write_private_file(path, "")


def _read_owner(pointer_path: Path) -> _Owner | None:
    text = read_small_file(str(pointer_path.with_suffix(_OWNER_SUFFIX)))
    return _Owner(*json.loads(text)) if text else None


def _derive_store_path(worktree: Worktree) -> str:
    """Return the path of a new store for `worktree`, relative to the data directory."""
    remote_url = worktree.remote_url
    identity = worktree.common_dir + _get_creation_version(worktree)
    # If the remote has a pointer file, the path that its URL gives belongs to another project.
    if remote_url and not _get_remote_pointer_path(remote_url).exists():
        identity = remote_url
    digest = compute_digest(identity)
    project_name = Path(remote_url or worktree.common_dir.removesuffix(".git")).name
    slug = re.sub(r"[^\w.-]+", "-", project_name)[:40]
    return f"{_STORES_SUBDIRECTORY}/{slug}-{digest[:12]}.db"


def _get_creation_version(worktree: Worktree) -> str:
    """Return a value that differs for a new repository at the same path.

    Git writes the file `description` once, when it creates the repository.
    """
    return get_file_version(worktree.common_dir, "description")


def _get_pointer_path(worktree: Worktree) -> Path:
    return Path(worktree.common_dir, _GIT_SUBDIRECTORY, "store")


def _get_namespaces_path(worktree: Worktree) -> Path:
    return Path(worktree.common_dir, _GIT_SUBDIRECTORY, "namespaces.json")


def _get_trusted_server_path(url: str) -> Path:
    return get_data_directory() / "servers" / compute_digest(url)


def _get_remotes_directory() -> Path:
    return get_data_directory() / "remotes"


def _get_remote_pointer_path(remote_url: str) -> Path:
    return _get_remotes_directory() / compute_digest(remote_url)
