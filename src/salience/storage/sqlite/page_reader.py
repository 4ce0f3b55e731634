"""Reading rows from each page of a SQLite file, without following its b-trees.

SQLite stops at a damaged page, and cannot reach any page below it. The layout is defined in
https://www.sqlite.org/fileformat.html.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from mmap import mmap
from typing import Any, NamedTuple

from salience.storage.sqlite.connection import PAGE_BYTES

_TABLE_LEAF = 0x0D
_INDEX_LEAF = 0x0A
_INDEX_INTERIOR = 0x02
_INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_FLOAT_TYPE = 7
_FIRST_VARIABLE_TYPE = 12


class Cell(NamedTuple):
    """A table's row or an index's entry."""

    rowid: int | None
    """None in an index or a WITHOUT ROWID table."""
    values: list[Any]


def iter_cells(image: bytes | mmap, reserved_bytes: int) -> Iterator[Cell]:
    """Yield each decodable cell of the database `image`, whose pages end in `reserved_bytes`."""
    reader = _PageReader(image, PAGE_BYTES - reserved_bytes)
    for page_number in range(2, len(image) // PAGE_BYTES + 1):  # page 1 holds only the schema
        yield from reader.iter_page_cells(page_number)


class _PageReader:
    def __init__(self, image: bytes | mmap, usable_bytes: int) -> None:
        self._image = image
        self._usable_bytes = usable_bytes

    def iter_page_cells(self, page_number: int) -> Iterator[Cell]:
        page = self._read_page(page_number)
        if page[0] not in (_TABLE_LEAF, _INDEX_LEAF, _INDEX_INTERIOR):
            return
        pointers_start = 12 if page[0] == _INDEX_INTERIOR else 8
        cell_count = min(int.from_bytes(page[3:5]), (len(page) - pointers_start) // 2)
        for offset in struct.unpack_from(f">{cell_count}H", page, pointers_start):
            with suppress(IndexError, ValueError, struct.error):
                yield self._read_cell(page, offset)

    def _read_page(self, page_number: int) -> bytes:
        start = (page_number - 1) * PAGE_BYTES
        return self._image[start : start + self._usable_bytes]

    def _read_cell(self, page: bytes, offset: int) -> Cell:
        if page[0] == _INDEX_INTERIOR:
            offset += 4  # the child's page number
        payload_size, offset = _read_varint(page, offset)
        if payload_size > len(self._image):
            raise ValueError(f"The payload size {payload_size} exceeds the file size.")
        rowid = None
        if page[0] == _TABLE_LEAF:
            rowid, offset = _read_varint(page, offset)
        local_size = self._compute_local_size(payload_size, page[0])
        payload = bytearray(page[offset : offset + local_size])
        next_page = page[offset + local_size : offset + local_size + 4]
        visited_pages = set()
        while len(payload) < payload_size:
            if next_page in visited_pages or int.from_bytes(next_page) < 2:
                raise ValueError(
                    f"Overflow page {int.from_bytes(next_page)} is invalid or forms a cycle."
                )
            visited_pages.add(next_page)
            overflow_page = self._read_page(int.from_bytes(next_page))
            next_page = overflow_page[:4]
            payload += overflow_page[4:]
        return Cell(rowid, _decode_record(bytes(payload[:payload_size])))

    def _compute_local_size(self, payload_size: int, page_type: int) -> int:
        """Return how many of `payload_size` bytes are in the cell, and not in overflow pages."""
        usable = self._usable_bytes
        max_size = usable - 35 if page_type == _TABLE_LEAF else (usable - 12) * 64 // 255 - 23
        if payload_size <= max_size:
            return payload_size
        min_size = (usable - 12) * 32 // 255 - 23
        size = min_size + (payload_size - min_size) % (usable - 4)
        return size if size <= max_size else min_size


def _decode_record(payload: bytes) -> list[Any]:
    """Return the values in `payload`. Raise ValueError if they do not fill it exactly."""
    header_size, header_offset = _read_varint(payload, 0)
    offset = header_size
    values: list[Any] = []
    while header_offset < header_size:
        serial_type, header_offset = _read_varint(payload, header_offset)
        size = 0
        if serial_type in _CONSTANTS:
            values.append(_CONSTANTS[serial_type])
        elif serial_type in _INTEGER_SIZES:
            size = _INTEGER_SIZES[serial_type]
            values.append(int.from_bytes(payload[offset : offset + size], signed=True))
        elif serial_type == _FLOAT_TYPE:
            size = 8
            values += struct.unpack_from(">d", payload, offset)
        elif serial_type >= _FIRST_VARIABLE_TYPE:
            size, is_text = divmod(serial_type - _FIRST_VARIABLE_TYPE, 2)
            data = payload[offset : offset + size]
            values.append(data.decode() if is_text else data)
        else:
            raise ValueError(f"The serial type {serial_type} is reserved.")
        offset += size
    if not values or offset != len(payload):
        raise ValueError(f"The record header describes {offset} bytes, not {len(payload)}.")
    return values


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the integer at `offset` in `data`, and the offset after it."""
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    return value << 8 | data[offset + 8], offset + 9
