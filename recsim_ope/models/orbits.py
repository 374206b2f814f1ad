"""What the powers of a transition matrix do to a vector, over any number of steps."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

_EARLY_STEPS = 1_024  # By then an orbit has all but stopped finding new directions.
_NEGLIGIBLE = 1e-10


class ByStep(NamedTuple):
    """[features, steps] coordinates. A long horizon's would fill the memory, so they are factored.

    Attributes:
      series: [k, steps] coefficients on the basis, or without one the coordinates themselves.
      basis: [features, k] orthonormal.
    """

    series: np.ndarray
    basis: np.ndarray | None = None

    def _lifted(self, columns: np.ndarray) -> np.ndarray:
        return columns if self.basis is None else self.basis @ columns

    @property
    def whole(self) -> np.ndarray:
        return self._lifted(self.series)

    def at(self, step: int) -> np.ndarray:
        return self._lifted(self.series[:, step])

    def times(self, patterns: np.ndarray) -> np.ndarray:
        """[features, n] from [steps, n]."""
        return self._lifted(self.series @ patterns)

    def mixed(self, mixtures: np.ndarray) -> np.ndarray:
        """[steps, n] from [features, n]."""
        return self.series.T @ (mixtures if self.basis is None else self.basis.T @ mixtures)


def series(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The sum of the vectors times every power of the matrix."""
    if not matrix.any():
        return vectors.copy()
    return np.linalg.solve(np.eye(len(matrix)) - matrix, vectors)


def orbit(matrix: np.ndarray, vector: np.ndarray, count: int) -> ByStep:
    """The vector times the first `count` powers of the matrix, from the 0th."""
    early = _dense_orbit(matrix, vector, min(count, _EARLY_STEPS))
    if count <= _EARLY_STEPS:
        return ByStep(early)
    directions = np.nan_to_num(early / np.abs(early).max(0).clip(1e-300), posinf=0, neginf=0)
    basis = scipy.linalg.orth(np.c_[np.eye(len(early), 1), directions], _NEGLIGIBLE)
    leap, seen = np.linalg.matrix_power(matrix, _EARLY_STEPS), basis.T
    coefficients = np.empty((len(seen), count))
    for start in range(0, count, _EARLY_STEPS):
        coefficients[:, start : start + _EARLY_STEPS] = seen @ early[:, : count - start]
        seen = seen @ leap
    return ByStep(coefficients, basis)


def _dense_orbit(matrix: np.ndarray, vector: np.ndarray, count: int) -> np.ndarray:
    block = vector[:, None]
    # Squaring costs as much as `size` products with a vector, so it pays only on long orbits.
    while block.shape[1] < count and 2 * count > len(vector) * block.shape[1]:
        block, matrix = np.hstack([block, matrix @ block]), matrix @ matrix
    blocks = [block]
    while len(blocks) * block.shape[1] < count:
        blocks.append(matrix @ blocks[-1])
    return np.hstack(blocks)[:, :count]


def log_radius(matrix: np.ndarray, power: float) -> float:
    """The log of the spectral radius, from how a vector grows over about that many products.

    That is many times as fast as finding the eigenvalues.
    """
    powered, log_scale, exponent = matrix.astype(np.float32), 0.0, 1
    steps = 2 ** int(np.ceil(np.log2(max(power, 2))))
    # Squaring halves the steps, and costs as much as a product for every few rows.
    while steps > max(len(matrix) // 2, 2):
        if not 0 < (norm := float(np.linalg.norm(powered))) < np.inf:
            return -np.inf if norm == 0 else np.inf
        powered /= norm
        powered[np.abs(powered) < 1e-15] = 0  # Subnormal floats would be many times slower.
        powered, log_scale = powered @ powered, 2 * (log_scale + np.log(norm))
        exponent, steps = 2 * exponent, steps // 2
    vector, norms = np.random.default_rng(0).normal(size=len(matrix)).astype(np.float32), []
    for _ in range(steps):
        vector = powered @ vector
        if not 0 < (norm := float(np.sqrt(vector @ vector))) < np.inf:
            return -np.inf if norm == 0 else np.inf
        vector /= norm
        norms.append(norm)
    return float(np.log(norms[steps // 2 :]).mean() + log_scale) / exponent
