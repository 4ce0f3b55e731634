"""Binary quantization: the sign bits of stored vectors, which scan 8 times as fast as int8."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numkong
import numpy as np

from salience.storage.index import Array
from salience.storage.sqlite.sketch import Sketch

if TYPE_CHECKING:
    from concurrent.futures import Executor

_Z_SCORE = 2.3  # keeps even the lowest-ranked of the top k with a probability of 0.99
_PAGE_SLOTS = 1 << 14  # the number of slots that are sketched together
_TAIL_SLOTS = 512  # the most slots that are written before the last page is sketched again
_MIN_DIMENSIONS = 128
# Signs represent a vector whose components have similar sizes. The ratio of their mean to their
# root mean square is 0.8 for a normal distribution, and above 0.73 for the built-in models.
_MIN_UNIFORMITY = 0.7
# The kernel is many times faster on full tiles. With AVX-512, a tile is as wide as a register.
_TILE_ROWS = 16
_TILE_BYTES = 64 if numkong.get_capabilities().get("icelake") else 16
_MIN_PARALLEL_SLOTS = 1 << 17


class _Page(NamedTuple):
    """The sketch of the slots from `start` up to `end`, with its signs packed for the kernel."""

    start: int
    end: int
    sketch: Sketch
    packed_signs: Any


class BinaryIndex:
    """Computes a probabilistic upper bound on each slot's score from a Hamming distance.

    A cosine is the product of two projections, plus that of two remainders. Remainders at an angle
    θ differ in about θ/π of their signs, with a binomial error.
    """

    def __init__(self, dimensions: int) -> None:
        self._dimensions = dimensions
        min_distances = np.arange(dimensions + 1) - _Z_SCORE * math.sqrt(dimensions) / 2
        self._cosine_bounds = np.cos(min_distances.clip(0) * math.pi / dimensions, dtype=np.float32)
        self._pages: list[_Page] = []

    @property
    def end(self) -> int:
        """The number of slots, from 0, that have a sketch."""
        return self._pages[-1].end if self._pages else 0

    def append_sketch(self, sketch: Sketch) -> None:
        """Add `sketch`, for the slots from `end` on."""
        self._pages.append(_create_page(self.end, sketch))

    def truncate(self, slot: int) -> None:
        """Discard the sketches from the one that contains `slot`."""
        while self.end > slot:
            self._pages.pop()

    def update(self, size: int, get_vectors: Callable[[int, int], Array]) -> None:
        """Sketch all but the newest of `size` slots, in large pages, which scan faster.

        `get_vectors` returns the unit vectors from one slot up to another.
        """
        end = size - size % _TAIL_SLOTS
        old_pages = {(page.start, page.end): page for page in self._pages}
        self._pages = [
            old_pages.get(bounds)
            or _create_page(bounds[0], Sketch.from_vectors(get_vectors(*bounds)))
            for bounds in pairwise([*range(0, end, _PAGE_SLOTS), end])
        ]

    def compute_upper_bounds(self, query: Array, multipliers: Array, bounds: Array) -> bool:
        """Set `bounds`, up to `end`, to the bounds on the cosines to `query`, times `multipliers`.

        Return False, and set nothing, if the signs of `query` do not represent it.
        """
        if not self._pages or self._dimensions < _MIN_DIMENSIONS:
            return False
        directions = np.array([page.sketch.direction for page in self._pages])
        projections = np.vecdot(directions, query)
        remainders = query - projections[:, None] * directions
        norms = np.sqrt(np.vecdot(remainders, remainders))
        if abs(remainders).sum() < _MIN_UNIFORMITY * math.sqrt(self._dimensions) * norms.sum():
            return False
        signs = _pad_signs(np.packbits(remainders > 0, axis=1))
        remainder_bounds = norms[:, None] * self._cosine_bounds
        pending = enumerate(self._pages)  # the work queue that both threads consume

        def scan_pages() -> None:
            for index, (start, end, sketch, packed_signs) in pending:
                result = numkong.hammings_packed(signs[index : index + 1], packed_signs)
                distances = np.frombuffer(result, "i4", end - start)
                page_bounds = bounds[start:end]
                remainder_bounds[index].take(distances, out=page_bounds, mode="wrap")
                page_bounds *= sketch.remainder_norms
                page_bounds += sketch.projections * projections[index]
                page_bounds *= multipliers[start:end]

        if self.end < _MIN_PARALLEL_SLOTS:
            scan_pages()
        else:
            _run_on_two_threads(scan_pages)
        return True


def _create_page(start: int, sketch: Sketch) -> _Page:
    size = len(sketch.signs)
    signs = _pad_signs(sketch.signs, padding_rows=-size % _TILE_ROWS)
    return _Page(start, start + size, sketch, numkong.hammings_pack(signs, dtype="uint1"))


def _pad_signs(signs: Array, padding_rows: int = 0) -> Array:
    row_count, width = signs.shape
    if not (padding_rows or width % _TILE_BYTES):
        return signs
    padded = np.zeros((row_count + padding_rows, width + -width % _TILE_BYTES), np.uint8)
    padded[:row_count, :width] = signs
    return padded


def _run_on_two_threads(task: Callable[[], None]) -> None:
    """Run `task` here, and on a worker thread if it starts in time. The kernels release the GIL."""
    try:
        future = _get_executor(os.getpid()).submit(task)
    except RuntimeError:  # an executor rejects tasks during interpreter shutdown
        return task()
    try:
        task()
    finally:
        if not future.cancel():
            future.result()


@lru_cache(maxsize=1)
def _get_executor(process_id: int) -> Executor:
    """Return the executor of `process_id`. Threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1, "salience-scan")
