"""A SQLite VFS for checkpoints, which zeroes the unallocated region of each page that it writes.

When SQLite rebalances a b-tree, it leaves copies of moved rows between a page's cell pointers and
its cells. `PRAGMA secure_delete` zeroes only the row itself. Pages reach the store's file only in
checkpoints, so if each one uses this VFS, the file never contains such a copy.

The file's modification time records whether that holds: it ends in fixed digits, which any other
program's write replaces. The page layout is defined in https://www.sqlite.org/fileformat.html.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import apsw

MAX_PAGE_COUNT = (1 << 25) - 1
"""An overflow or freelist page starts with a page number, which must not look like a page type."""

_VFS_NAME = "salience-scrubbing"
_UNENCRYPTED_VFS_NAME = "win32" if os.name == "nt" else "unix"
_URI_ESCAPES = str.maketrans({"%": "%25", "?": "%3f", "#": "%23"})
_HEADER_BYTES_BY_PAGE_TYPE = {0x02: 12, 0x05: 12, 0x0A: 8, 0x0D: 8}
_POINTER_MAP_ENTRY_BYTES = 5
_MARK_MODULUS_NANOS = 10_000_000
_MARK_NANOS = 7_254_300  # NTFS stores multiples of 100

_attaching_connection: ContextVar[apsw.Connection] = ContextVar("attaching_connection")


def is_scrubbed(path: Path) -> bool:
    """Return whether only this VFS has written to `path` since `mark_scrubbed`."""
    with suppress(OSError):
        return path.stat().st_mtime_ns % _MARK_MODULUS_NANOS == _MARK_NANOS
    return False


def mark_scrubbed(path: Path) -> None:
    """Record that `path` has no residual copies of rows, if its owner and file system allow it."""
    with suppress(OSError):
        status = path.stat()
        modified_at = status.st_mtime_ns // _MARK_MODULUS_NANOS * _MARK_MODULUS_NANOS
        os.utime(path, ns=(status.st_atime_ns, modified_at + _MARK_NANOS))


@contextmanager
def attach_for_checkpoint(connection: apsw.Connection) -> Iterator[str]:
    """Attach the file of `connection` to it again, through this VFS. Yield the schema's name.

    Unlike a second connection, an attachment does not derive the encryption key again.
    """
    # `Path.as_uri` imports `urllib.request`, which would add a quarter to the time of a hook.
    path = Path(connection.filename).as_posix().translate(_URI_ESCAPES)
    uri = f"file:///{path.removeprefix('/')}?vfs={_VFS_NAME}&mode=rw"
    with _attaching_connection.set(connection):
        connection.execute("ATTACH ? AS scrubbing", (uri,))
        try:
            yield "scrubbing"
        finally:
            connection.execute("DETACH scrubbing")


def scrub_page(page: bytes) -> bytes:
    """Return `page` with zeros in its unallocated region, or unchanged if it is not in a b-tree."""
    header_bytes = _HEADER_BYTES_BY_PAGE_TYPE.get(page[0])
    if header_bytes is None:
        return page
    cell_count, cells_start = struct.unpack_from(">HH", page, 3)
    pointers_end = header_bytes + 2 * cell_count
    if not pointers_end < cells_start <= len(page):
        return page
    return page[:pointers_end].ljust(cells_start, b"\0") + page[cells_start:]


class _DatabaseFile(apsw.VFSFile):
    """The store's file, above the cipher, so that `xWrite` receives plaintext."""

    def __init__(self, name: Any, flags: list[int], connection: apsw.Connection) -> None:
        super().__init__("", name, flags)
        self._path = Path(connection.filename)
        self._reserved_bytes = connection.reserve_bytes()
        self._was_scrubbed = False

    def xWrite(self, data: Any, offset: int) -> None:
        # A pointer map page has no header, and its first entry can look like a page type.
        entry_count = (len(data) - self._reserved_bytes) // _POINTER_MAP_ENTRY_BYTES
        is_pointer_map = offset // len(data) % (entry_count + 1) == 1
        super().xWrite(data if is_pointer_map else scrub_page(data), offset)

    # SQLite calls these methods while it holds the checkpoint lock.

    def xFileControl(self, op: int, ptr: int) -> bool:
        if op == apsw.SQLITE_FCNTL_CKPT_START:
            self._was_scrubbed = is_scrubbed(self._path)
        elif op == apsw.SQLITE_FCNTL_CKPT_DONE:
            self._restore_mark()
        return super().xFileControl(op, ptr)

    def xTruncate(self, newsize: int) -> None:
        super().xTruncate(newsize)
        self._restore_mark()

    def _restore_mark(self) -> None:
        if self._was_scrubbed:
            mark_scrubbed(self._path)


class _EncryptedWalFile(apsw.VFSFile):
    """The write-ahead log, which is read through the file handle of `connection`.

    The cipher finds a log's key by the address of its name, which APSW does not pass to a VFS.
    """

    def __init__(self, name: str, flags: list[int], connection: apsw.Connection) -> None:
        import ctypes

        super().__init__(_UNENCRYPTED_VFS_NAME, name, flags)
        # A `sqlite3_file` starts with a pointer to its methods: iVersion, xClose, xRead and so on.
        handle = ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p))()
        connection.file_control("main", apsw.SQLITE_FCNTL_JOURNAL_POINTER, ctypes.addressof(handle))
        read_type = ctypes.CFUNCTYPE(
            ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int64
        )
        self._handle = handle
        self._read = read_type(handle[0][2])
        self._create_buffer = ctypes.create_string_buffer

    def xRead(self, amount: int, offset: int) -> bytes:
        buffer = self._create_buffer(amount)
        if result_code := self._read(self._handle, buffer, amount, offset):
            raise apsw.exception_for(result_code)
        return buffer.raw


class _ScrubbingVfs(apsw.VFS):
    def xOpen(self, name: Any, flags: list[int]) -> apsw.VFSFile:
        connection = _attaching_connection.get()
        if not flags[0] & apsw.SQLITE_OPEN_WAL:
            return _DatabaseFile(name, flags, connection)
        if connection.reserve_bytes():  # for the cipher's nonce and tag
            return _EncryptedWalFile(name, flags, connection)
        return apsw.VFSFile(_UNENCRYPTED_VFS_NAME, name, flags)


_VFS = _ScrubbingVfs(_VFS_NAME, base="")
