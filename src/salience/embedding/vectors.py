"""Validating and normalizing vectors from embedders and from callers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from salience.errors import InvalidInput
from salience.utils.validation import MAX_DIMENSIONS


def normalize_vectors(vectors: Any, label: str) -> NDArray[np.float32]:
    """Validate `vectors` and return them as a matrix of unit rows. `label` starts any error."""
    try:
        matrix = np.asarray(vectors)
    except ValueError:
        raise InvalidInput(
            f"{label} must be a list of numbers, all with the same dimensions."
        ) from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiu" or not matrix.size:
        raise InvalidInput(f"{label} must be a flat list of numbers.")
    if matrix.shape[1] > MAX_DIMENSIONS:
        raise InvalidInput(
            f"{label} has {matrix.shape[1]:,} dimensions, over the limit of {MAX_DIMENSIONS:,}."
        )
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64))
    norm_values = norms.tolist()
    if not math.isfinite(sum(norm_values)):
        raise InvalidInput(f"{label} contains NaN or an infinite value.")
    if not all(norm_values):
        raise InvalidInput(f"{label} is all zeros, so it cannot be normalized.")
    normalized: NDArray[np.float32] = np.divide(
        matrix, norms[:, None], out=np.empty(matrix.shape, "f4")
    )
    return normalized


def normalize_vector(vector: Any, label: str) -> NDArray[np.float32]:
    """Validate `vector` and return it at unit length. `label` starts any error."""
    if isinstance(vector, np.ndarray) and vector.dtype == np.float32 and vector.ndim == 1:
        norm = math.sqrt(np.vdot(vector, vector))
        if 1e-10 < norm < math.inf and len(vector) <= MAX_DIMENSIONS:
            scaled: NDArray[np.float32] = np.divide(vector, norm, dtype=np.float32)
            return scaled
    normalized: NDArray[np.float32] = normalize_vectors([vector], label)[0]
    return normalized
