"""Learns the hidden layer from logs: which directions of the input matter, and where centres go."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg

from recsim_ope.data.batch import Batch, Target, by_parts
from recsim_ope.data.transitions import SAMPLE_ROWS, TransitionDataset
from recsim_ope.models import reduction, resolution
from recsim_ope.models.horizon import Horizon
from recsim_ope.models.relevance import MOST_DIRECTIONS, Relevance
from recsim_ope.networks.expansion import QUADRATIC_DIRECTIONS, Expansion

DEFAULT_UNITS = 500
_ROWS_FOR_ALL_UNITS = 10_000
_CANDIDATE_CENTRES = 4_096
_PILOT_ROWS, _PILOT_UNITS, _PILOT_ROUNDS = 12_288, 150, 3
# More centres lie closer together, so each can be narrower. Of widths a factor of two apart, this
# one most often had the least held-out regression error, which needs no true values.
_SPREAD_PER_ROOT_UNIT = 0.085
# With continuous actions, a linear system's Q is quadratic in every direction. In a session, each
# taste counts for as long as the user will stay. These give 300 terms.
MANY_QUADRATIC_DIRECTIONS = 24
_MOST_TABLE_ROWS = 2_000
_PROBES, _SHARPNESS_OF_PROBES = 16, 8


class Hidden(NamedTuple):
    features: Expansion
    is_table: bool  # Every distinct input seen has a centre of its own.

    def for_evaluation(self) -> Hidden:
        """In float32, whose rounding any ridge outweighs. A table is solved without one."""
        precision = np.float64 if self.is_table else np.float32
        return self._replace(features=dataclasses.replace(self.features, precision=precision))


class _Learned(NamedTuple):
    metric: np.ndarray
    noise: float


class Basis:
    """A metric on states and continuous actions, from which hidden layers of any size are made.

    It starts as standardisation, and `Relevance` refines it in a few rounds. Irrelevant columns
    fade, and no target policy is consulted.
    `sharpness` is that of the units in those rounds.
    """

    def __init__(self, dataset: TransitionDataset, horizon: Horizon, sharpness: float = 1) -> None:
        sample, self._workers = dataset.sample.head(SAMPLE_ROWS), dataset.workers
        self._n_actions = 0 if dataset.actions is None else len(dataset.actions)
        self._mean_state, self._reduction = sample.state.mean(0), None
        self._noise_in_reduction = 0.0
        if _is_too_wide(sample):
            matrix, self._noise_in_reduction = reduction.reduction(sample)
            self._reduction = matrix
            reduced = by_parts(
                lambda some: (some - self._mean_state) @ matrix,
                sample.query_state,
                rows=sample.part_rows,
            )
            sample = dataclasses.replace(sample, query_state=reduced)
        self._sample = dataclasses.replace(sample, targets=[Target(sample.query_action, None)])
        inputs = sample.state if self._n_actions else np.hstack([sample.state, sample.action])
        self._shift, self._scale = inputs.mean(0), reduction.inverse_spread(inputs)
        self._standard = (inputs - self._shift) * self._scale
        self._covariance = self._standard.T @ self._standard / len(inputs)
        self._distinct = {  # By whether the action counts.
            True: _distinct(self._standard, sample.action[:, : self._n_actions]),
            False: _distinct(self._standard[:, : sample.state.shape[1]], sample.action[:, :0]),
        }
        self._horizon, self._sharpness = horizon, sharpness

    @functools.cached_property
    def _learned(self) -> _Learned:
        metric = np.eye(len(self._shift))
        relevance = Relevance(self._sample.head(_PILOT_ROWS), self._scale, self._horizon)
        # The first round must see every direction, to find those that matter.
        for directions in (None, *[MOST_DIRECTIONS] * (_PILOT_ROUNDS - 1)):
            if self.makes_table(_PILOT_UNITS):
                break
            metric = relevance(self._layer(metric, _PILOT_UNITS, True, self._sharpness, directions))
        noise = max(self._noise_in_reduction, relevance.noise)
        return _Learned(metric, float(self._workers.first([np.array(noise)])[0]))

    @property
    def noise(self) -> float:
        """The share of the learned directions that is noise, as far as wide states show any."""
        return self._learned.noise

    def makes_table(self, units: int, sees_action: bool = True) -> bool:
        """Whether every distinct input would have a centre of its own."""
        return len(self._distinct[sees_action]) <= units

    def affordable(self, units: int) -> int:
        """Fewer units for small logs, unless that many would make a table of rows that repeat."""
        if self._repeats_within(units):
            return units
        return round(units * np.clip(len(self._sample) / _ROWS_FOR_ALL_UNITS, 0.1, 1))

    def shows_detail(self, few: int, many: int) -> bool:
        """Whether that many units predict held-out rows better than so few."""

        def layer(units: int, sees_action: bool = True, sharpness: float = 1) -> Expansion:
            found = self._layer(
                self._learned.metric, units, sees_action, sharpness, MOST_DIRECTIONS
            )
            return dataclasses.replace(found, precision=np.float32)

        probes = layer(_PROBES, sees_action=False, sharpness=_SHARPNESS_OF_PROBES)
        found = self._repeats_within(many) or resolution.shows_detail(
            self._sample, layer(few), layer(many), probes
        )
        return bool(self._workers.first([np.array(found)])[0])

    def _repeats_within(self, units: int) -> bool:
        return len(self._distinct[True]) <= min(units, len(self._sample) // 2)

    def table(self, units: int) -> Hidden | None:
        """A centre for each distinct state and action, if they repeat and are no more than that."""
        return self.hidden(units) if self._repeats_within(units) else None

    def hidden(
        self,
        units: int,
        *,
        sees_action: bool = True,
        sharpness: float = 1,
        quadratic: int = QUADRATIC_DIRECTIONS,
    ) -> Hidden:
        """A layer with up to that many centres, each narrower than usual by `sharpness`."""
        most = None if self._repeats_within(units) else MOST_DIRECTIONS
        metric = self._learned.metric
        features = self._layer(metric, units, sees_action, sharpness, most, quadratic)
        shift, projection, *centres = features.weights
        if self._reduction is not None:
            of_actions = shift[reduction.MOST_COLUMNS :]
            shift = np.r_[self._mean_state, of_actions]
            projection = (
                scipy.linalg.block_diag(self._reduction, np.eye(len(of_actions))) @ projection
            )
        shift, projection, points, actions = self._workers.first([shift, projection, *centres])
        features = Expansion(shift, projection, points, actions, features.quadratic)
        return Hidden(features, self.makes_table(units, sees_action))

    def _layer(
        self,
        metric: np.ndarray,
        units: int,
        sees_action: bool,
        sharpness: float,
        directions: int | None,
        quadratic: int = QUADRATIC_DIRECTIONS,
    ) -> Expansion:
        width = len(self._shift) if sees_action else self._sample.state.shape[1]
        n_actions = self._n_actions * sees_action
        standard = self._standard[:, :width]
        projection = (
            _principal(self._covariance[:width, :width], metric[:width, :width], directions)
            * _SPREAD_PER_ROOT_UNIT
            * np.sqrt(units)
            * sharpness
        )
        actions = self._sample.action[:, :n_actions]
        rows = self._distinct[sees_action][:_CANDIDATE_CENTRES]
        points = standard[rows] @ projection
        chosen = _spread_out(points, _codes(actions[rows]), units)
        is_continuous = sees_action and not n_actions
        quadratic = MANY_QUADRATIC_DIRECTIONS if is_continuous else quadratic
        shift, projection = self._shift[:width], self._scale[:width, None] * projection
        return Expansion(shift, projection, points[chosen], actions[rows[chosen]], quadratic)


def _is_too_wide(sample: Batch) -> bool:
    """A table needs every column, to tell its states apart."""
    if sample.state.shape[1] <= reduction.MOST_COLUMNS:
        return False
    distinct = len(_distinct(sample.state, sample.action[:, :0]))
    return distinct > min(_MOST_TABLE_ROWS, len(sample) // 2)


def _principal(covariance: np.ndarray, metric: np.ndarray, most: int | None) -> np.ndarray:
    """A square root of `metric`, onto at most so many axes of falling variance that add up to 1."""
    strengths, directions = np.linalg.eigh(metric)
    root = directions * np.sqrt(strengths.clip(0))
    variances, axes = np.linalg.eigh(root.T @ covariance @ root)
    return root @ axes[:, ::-1][:, :most] / np.sqrt(variances[::-1][:most].sum() or 1)


def _distinct(points: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The first row with each point and action, in order."""
    # Distinct rows almost surely have distinct sums; rounding merges those that only noise splits.
    fingerprint = np.round(points @ np.random.default_rng(0).normal(size=points.shape[1]), 9)
    return np.flatnonzero(~pd.Index(fingerprint + 1j * _codes(actions)).duplicated())


def _codes(actions: np.ndarray) -> np.ndarray:
    return actions @ np.arange(actions.shape[1])


def _spread_out(points: np.ndarray, action: np.ndarray, count: int) -> list[int]:
    """Up to `count` of the points, each the likelier the further it lies from the rest."""
    rows = len(points)
    # Each row keeps its noise, so that rounding can reorder the draws but hardly change them.
    noise = 1 / np.log(rows / (rows - 0.5 - np.arange(rows)))
    norms, distance, chosen = (points**2).sum(1), np.full(rows, 1e9), []
    for _ in range(min(count, rows)):
        best = int(np.argmax(distance * noise))
        chosen.append(best)
        squares = np.abs(norms + norms[best] - 2 * (points @ points[best]))
        distance = np.minimum(distance, squares + (action != action[best]))
        distance[best] = -1
    return chosen
