"""Holds a policy back from actions that the logs seldom took."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Caution(NamedTuple):
    """A lower confidence bound on each action's value (Jin et al. 2021, arXiv 2012.15085).

        Q(s, a) - margin / sqrt(coverage(s, a))

    The coverage is the logging policy's probability of the action, times how common such states
    are. A fit of k parameters to n rows has about n coverage actions / k rows behind a prediction.
    """

    margin: float

    @classmethod
    def of(cls, errors: float, residuals: np.ndarray, parameters: float, actions: int) -> Caution:
        """Of that many standard errors."""
        share = max(parameters / actions, 1) / len(residuals)
        # Where nothing varies, any margin leaves the choice to the logging policy.
        return cls(errors * float(np.sqrt(np.mean(residuals**2) * share) or 1))

    def __call__(self, values: tf.Tensor, coverage: tf.Tensor) -> tf.Tensor:
        """From [rows, actions] of each. An action that is not available has no coverage."""
        bounds = values - self.margin * tf.math.rsqrt(coverage)
        return tf.where(coverage > 0, bounds, tf.constant(-np.inf, tf.float64))
