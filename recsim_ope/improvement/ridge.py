"""Ridge regression from each fold's sums, with the penalty that predicts held-out folds best."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from recsim_ope.models import statistics

_JITTER = 1e-9
type Sums = tuple[np.ndarray, np.ndarray]  # X'X and X'y.


class Fit(NamedTuple):
    head: np.ndarray
    without_folds: list[np.ndarray]
    parameters: float  # Their effective number.


def cross_validated(folds: Sequence[Sums], penalties: Sequence[np.ndarray]) -> Fit:
    gram, moment = statistics.total(folds)

    def system(penalty: np.ndarray) -> np.ndarray:
        """With enough more on the diagonal to outweigh rounding."""
        return gram + penalty + _JITTER * np.diag(1 + gram.diagonal() + penalty.diagonal())

    def without_folds(penalty: np.ndarray) -> list[np.ndarray]:
        whole = system(penalty)
        return [_solve(whole - own, moment - its) for own, its in folds]

    def held_out_error(penalty: np.ndarray) -> float:
        fits = zip(without_folds(penalty), folds, strict=True)
        return float(sum(head @ (own @ head - 2 * its) for head, (own, its) in fits))

    best = min(penalties, key=held_out_error)
    parameters = float(np.trace(_solve(system(best), gram)))
    return Fit(_solve(system(best), moment), without_folds(best), parameters)


def blend(first: np.ndarray, second: np.ndarray, wanted: np.ndarray, weight: np.ndarray) -> float:
    """The second's share in the mixture of two predictions that has the least squared error."""
    gap = second - first
    return float(np.clip(weight * gap @ (wanted - first) / (weight @ gap**2 or 1), 0, 1))


def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix, check_finite=False), right)
