"""Scalar quantization of stored vectors: a scale, and a code for each dimension.

Dense model vectors get 10 bits for each dimension: an int8 code that SIMD kernels scan, and a
2-bit residual that breaks near ties among the top results. Vectors with few dimensions or a large
component are stored as float16.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from salience.errors import StoreCorrupt
from salience.storage.index import Array

# With 10 bits, the error of a cosine is about 0.0006 times the vector's largest component.
_MAX_INT8_COMPONENT = 0.5
_MIN_INT8_DIMENSIONS = 128
# For each byte value, what its four packed residuals add to their codes.
_RESIDUAL_TABLE = ((np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3) / 4 - 0.5).astype(np.float32)


def choose_encoding(sample: Array) -> str:
    """Return the smallest encoding with a cosine error under 0.002 for vectors like `sample`."""
    dimensions = sample.shape[1]
    is_dense = dimensions >= _MIN_INT8_DIMENSIONS and abs(sample).max() <= _MAX_INT8_COMPONENT
    return "int8" if is_dense and dimensions % 4 == 0 else "float16"


class Codec:
    """Converts vectors of `dimensions` to and from `encoding`. A scale of 0 means no vector."""

    def __init__(self, encoding: str, dimensions: int) -> None:
        if encoding not in ("int8", "float16") or not isinstance(dimensions, int):
            raise StoreCorrupt(
                f"The search index is corrupt (encoding={encoding!r}, dimensions={dimensions!r}). "
                "Restore the store from a backup."
            )
        self.dimensions = dimensions
        self.code_dtype = np.dtype(encoding).newbyteorder("<")
        self.is_int8 = self.code_dtype.kind == "i"
        self.record_dtype = np.dtype(
            [
                ("scale", "<f4"),
                ("codes", self.code_dtype, (dimensions,)),
                ("residuals", np.uint8, (dimensions // 4 if self.is_int8 else 0,)),
            ]
        )
        self.stride = self.record_dtype.itemsize

    def create_zero_vectors(self, count: int) -> Array:
        """Return `count` zero vectors, which encode as missing."""
        return np.zeros((count, self.dimensions), np.float32)

    def encode(self, matrices: Sequence[Array]) -> bytes:
        """Return the rows of `matrices` as packed records."""
        vectors = np.concatenate(matrices)
        records = np.empty(len(vectors), self.record_dtype)
        if self.is_int8:
            vectors *= 4 * 127 / np.maximum(abs(vectors).max(axis=1, keepdims=True), 1e-30)
            ten_bit_codes = np.rint(vectors, out=vectors).astype(np.int16) + 2
            records["codes"] = ten_bit_codes >> 2
            # One multiplication moves the low bits of four bytes into the top byte.
            low_bits = (ten_bit_codes & 3).astype(np.uint8).view("<u4")
            records["residuals"] = low_bits * np.uint32(0x01041040) >> 24
        else:
            records["codes"] = vectors
            # Normalizing the rounded vector cancels most of the error of a dominant component.
            vectors = records["codes"].astype(np.float32)
        norms = np.sqrt(np.vecdot(vectors, vectors)) / (4 if self.is_int8 else 1)
        records["scale"] = (norms > 0) / np.maximum(norms, 1e-30)
        return records.tobytes()

    def decode(self, packed: bytes | Array) -> Array:
        """Return the unit vectors of the records in `packed`."""
        records = np.frombuffer(packed, self.record_dtype)
        vectors: Array = self.add_residuals(records) * records["scale"][:, None]
        return vectors

    def add_residuals(self, records: Array) -> Array:
        """Return the codes of `records` as floats, with their residuals added."""
        values: Array = records["codes"].astype(np.float32)
        if self.is_int8:
            values += _RESIDUAL_TABLE.take(records["residuals"], axis=0).reshape(values.shape)
        return values

    def quantize_query(self, vector: Array) -> tuple[Array, float]:
        """Return the codes of `vector`, and their scale."""
        if not self.is_int8:
            return vector.astype(self.code_dtype), 1.0
        scale = float(abs(vector).max()) / 127
        return np.rint(vector / scale).astype(self.code_dtype), scale


get_codec = cache(Codec)
