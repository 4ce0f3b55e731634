"""`Sketch`: about a bit for each dimension of some vectors, from which their cosines are bounded.

A model's vectors share a direction, which can hold most of their length. That component is kept as
one number, and only the remainder is reduced to signs. Signs of the whole vector would be nearly
the same for all texts.
"""

from typing import NamedTuple, Self

import numpy as np

from salience.storage.index import Array

_MAX_SAMPLE_ROWS = 1024


class Sketch(NamedTuple):
    """Each array but `direction` has a row for each vector, which is zero for a missing one."""

    direction: Array
    """The unit vector along the mean, or zero."""
    projections: Array
    """The component along `direction`."""
    remainder_norms: Array
    """The length of the remainder, which is orthogonal to `direction`."""
    signs: Array
    """The remainder's sign bits, packed."""

    @classmethod
    def from_vectors(cls, vectors: Array) -> Self:
        """Return the sketch of the float32 `vectors`, each of which has length 1 or is zero."""
        total = vectors[:: len(vectors) // _MAX_SAMPLE_ROWS + 1].sum(axis=0)
        direction = total / max(np.sqrt(np.vecdot(total, total)), 1e-30)
        projections = np.vecdot(vectors, direction)  # matmul would start BLAS threads
        remainder_norms = np.sqrt(np.maximum(np.vecdot(vectors, vectors) - projections**2, 0))
        signs = np.packbits(vectors > projections[:, None] * direction, axis=1)
        return cls(direction, projections, remainder_norms, signs)

    @classmethod
    def from_bytes(cls, packed: bytes | memoryview, size: int, dimensions: int) -> Self:
        """Return the sketch of `size` vectors of `dimensions` in `packed`. Empty means all zero."""
        float_count = dimensions + 2 * size
        packed = packed or bytes(4 * float_count + size * -(-dimensions // 8))
        floats = np.frombuffer(packed, "<f4", float_count)
        signs = np.frombuffer(packed, np.uint8, offset=floats.nbytes).reshape(size, -1)
        return cls(floats[:dimensions], floats[dimensions:-size], floats[-size:], signs)

    def to_bytes(self) -> bytes:
        floats = np.concatenate([self.direction, self.projections, self.remainder_norms])
        return floats.astype("<f4").tobytes() + self.signs.tobytes()
