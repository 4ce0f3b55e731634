"""Conversion between NumPy arrays and PostgreSQL's binary formats, which need no parsing."""

import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from salience.storage.index import Array
from salience.storage.postgres.connection import BinaryParam
from salience.storage.table import Table

SEQ_IN_SQL = "seq = ANY(:seqs::bigint[])"

_INT8_OID = 20
_ARRAY_HEADER = struct.Struct(">5i")  # dimensions, has nulls, item type, length, first index
_DTYPE_BY_SQL_TYPE = {"bigint": ">i8", "integer": ">i4", "float8": ">f8", "real": ">f4"}


def encode_halfvecs(vectors: Array) -> list[BinaryParam]:
    """Return each row of `vectors` as a `halfvec`. 16-bit floats keep a cosine within 0.001."""
    header = struct.pack(">HH", vectors.shape[1], 0)
    return [BinaryParam(header + row.tobytes()) for row in vectors.astype(">f2")]


def decode_halfvecs(halfvecs: list[bytes]) -> Array:
    """Return a matrix with one row for each of `halfvecs`."""
    rows = np.frombuffer(b"".join(halfvecs), ">f2").reshape(len(halfvecs), -1)
    return rows[:, 2:].astype(np.float32)


def encode_signs(vector: Array) -> BinaryParam:
    """Return the sign bits of `vector` as a `bit varying`."""
    return BinaryParam(struct.pack(">i", len(vector)) + np.packbits(vector > 0).tobytes())


def encode_bigints(values: Any) -> BinaryParam:
    """Return `values` as a `bigint[]`."""
    items = np.empty(len(values), _get_item_dtype(">i8"))
    items["size"] = 8
    items["value"] = values
    return BinaryParam(_ARRAY_HEADER.pack(1, 0, _INT8_OID, len(items), 1) + items.tobytes())


def encode_seqs(table: Table, slots: Any) -> BinaryParam:
    """Return the `:seqs` parameter with which `SEQ_IN_SQL` matches `slots` of `table`."""
    return encode_bigints(table.state.base + np.sort(np.asarray(slots).astype(np.int64)))


def fetch_columns(
    table: Table, columns: Mapping[str, str], source_sql: str, **params: Any
) -> list[Array]:
    """Select `columns` from `source_sql`, as one array each.

    `columns` maps SQL expressions, which must not be NULL, to their SQL types.
    """
    arrays_sql = ", ".join(
        f"array_send(array_agg(({expression})::{sql_type}))"
        for expression, sql_type in columns.items()
    )
    [row] = table.execute(f"SELECT {arrays_sql} FROM {source_sql}", **params)
    return [
        _decode_array(data, sql_type) for data, sql_type in zip(row, columns.values(), strict=True)
    ]


def _decode_array(data: bytes | None, sql_type: str) -> Array:
    items = memoryview(data or b"")[_ARRAY_HEADER.size :]
    if sql_type == "varbit":  # each item starts with its size in bytes and in bits; all are equal
        return np.frombuffer(items, np.uint8).reshape(-1, 4 + int.from_bytes(items[:4]))[:, 8:]
    values = np.frombuffer(items, _get_item_dtype(_DTYPE_BY_SQL_TYPE[sql_type]))["value"]
    return values.astype(np.int64 if values.dtype.kind == "i" else np.float64)


@cache
def _get_item_dtype(value_dtype: str) -> np.dtype[Any]:
    return np.dtype([("size", ">i4"), ("value", value_dtype)])
