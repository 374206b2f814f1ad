"""Linear summaries of a state too wide for a metric to be learned on all its columns."""

from typing import NamedTuple

import numpy as np

from recsim_ope.data.batch import COLUMNS_AT_ONCE, Batch, by_parts
from recsim_ope.models.relevance import reliability

MOST_COLUMNS = 512
_MOST_SCREENED, _MOST_ACTIONS = 256, 16
# Times the median correlation, or four standard deviations. A column that was kept for its luck
# would show each fold's models some of the rewards that they are scored on.
_STANDING_OUT = 6
_RIDGE, _ROWS_AT_ONCE = 1e-3, 1_000


def inverse_spread(inputs: np.ndarray) -> np.ndarray:
    """1 / sd, but 0 for a constant column, and half the range for flags, however rare."""

    def of_some(transposed: np.ndarray) -> np.ndarray:
        columns = transposed.T
        low, high = columns.min(0), columns.max(0)
        span = np.where(high > low, high - low, np.inf)
        is_flag = ((columns == low) | (columns == high)).all(0)
        return 1 / (span * np.where(is_flag, 0.5, ((columns - low) / span).std(0)))

    return by_parts(of_some, inputs.T, rows=COLUMNS_AT_ONCE)


class Reduction(NamedTuple):
    """Centred states times `matrix` have `MOST_COLUMNS`. `Relevance` says what `noise` is."""

    matrix: np.ndarray
    noise: float


def reduction(sample: Batch) -> Reduction:
    """Keeps the columns that clearly correlate with the rewards, or with an action's effect on
    them (Fan and Lv 2008); the leading principal components of the rest; and any regression on
    what is left that both halves of the users bear out.
    """
    scale = inverse_spread(sample.state)
    gram, halves = _sums(sample, scale)
    links = halves.sum(0)
    screened = _standing_out(np.abs(links) / np.sqrt(gram.diagonal()).clip(1e-100)[:, None])
    others = np.setdiff1d(np.arange(len(scale)), screened)

    variances, axes = np.linalg.eigh(gram[np.ix_(others, others)])
    leading = MOST_COLUMNS - len(screened) - links.shape[1]
    whitened = axes[:, :-leading] / np.sqrt(variances[:-leading] + _RIDGE * variances[-1] + 1e-100)
    first, second = whitened.T @ halves[:, others]
    trust = np.array([*map(reliability, first.T[:, None], second.T[:, None], strict=True)])
    regressions = whitened @ (first + second) * (trust > 0)

    matrix = np.zeros((len(scale), MOST_COLUMNS))
    matrix[screened, np.arange(len(screened))] = 1
    matrix[others, len(screened) :] = np.c_[axes[:, -leading:], regressions]
    return Reduction(scale[:, None] * matrix, 1 - trust[trust > 0].min(initial=1))


def _sums(sample: Batch, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The standardised states' Gram matrix, and [2, columns, outcomes] each half's products."""
    rewards = (sample.rewards - sample.rewards.mean(0)) * inverse_spread(sample.rewards)
    actions = sample.action[:, np.argsort(-sample.action.std(0))[:_MOST_ACTIONS]]
    outcomes = np.c_[
        rewards, (actions - actions.mean(0)) * inverse_spread(actions) * rewards[:, :1]
    ]
    by_half = outcomes * (sample.group % 2 == np.arange(2)[:, None])[..., None]
    mean, width = sample.state.mean(0), len(scale)
    gram, halves = np.zeros((width, width)), np.zeros((2, width, outcomes.shape[1]))
    for start in range(0, len(sample), _ROWS_AT_ONCE):
        rows = np.s_[start : start + _ROWS_AT_ONCE]
        standard = (sample.state[rows] - mean) * scale
        gram += standard.T @ standard
        halves += standard.T @ by_half[:, rows]
    return gram, halves


def _standing_out(correlations: np.ndarray) -> np.ndarray:
    """The columns to keep, from the [columns, outcomes] sizes of their correlations."""
    strength = (correlations / np.median(correlations, 0).clip(1e-100)).max(1)
    strongest = np.argsort(-strength, kind="stable")[:_MOST_SCREENED]
    return strongest[strength[strongest] > _STANDING_OUT]
