"""What a fit leaves: three Keras models and a few numbers."""

import collections
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from recsim_ope.data.batch import by_parts
from recsim_ope.errors import InputError
from recsim_ope.learners.inputs import Inputs
from recsim_ope.networks.functions import Network
from recsim_ope.networks.own_value import OwnValue
from recsim_ope.ops.tracing import Traced

_ROWS_PER_CALL, _CALLS_BEFORE_TRACING = 4_096, 20


@dataclasses.dataclass(frozen=True)
class Solution:
    """What a solver finds besides the networks. `offset`, by step, is added to the multiplier."""

    estimate: float
    lambda_: float
    offset: list[float]
    history: list[float]


class Solved(NamedTuple):
    """What a solver returns."""

    value_function: Network | OwnValue
    multiplier: keras.Model
    weight_function: keras.Model
    solution: Solution


@dataclasses.dataclass(frozen=True)
class Fitted:
    """`multiplier` is the objective's Q, which only under some presets is a value function."""

    inputs: Inputs
    value_function: Network | OwnValue
    multiplier: keras.Model
    weight_function: keras.Model
    reward_scale: float
    weight_scale: float  # Restores the Z that was asked for, where a deadline cut the horizon.
    solution: Solution
    _calls: dict[str, int] = dataclasses.field(default_factory=collections.Counter)
    _traces: dict[str, Traced] = dataclasses.field(default_factory=dict)

    def predict(self, output: str, *inputs: np.ndarray) -> np.ndarray:
        """The method of that name, on arrays. Tracing pays only once it has been called often."""
        self._calls[output] += 1
        if self._calls[output] == _CALLS_BEFORE_TRACING:
            specs = [tf.TensorSpec([None, *array.shape[1:]], array.dtype) for array in inputs]
            self._traces[output] = Traced(getattr(self, output), specs)
        return in_parts(self._traces.get(output, getattr(self, output)), *inputs)

    def raw_multiplier(self, state: tf.Tensor, action: tf.Tensor | None = None) -> tf.Tensor:
        return self.multiplier.call(state, action) + np.array(self.solution.offset)

    def value(self, state: tf.Tensor, action: tf.Tensor | None = None) -> tf.Tensor:
        return self.value_function.call(state, action)

    def weight(self, state: tf.Tensor, action: tf.Tensor | None = None) -> tf.Tensor:
        weights = self.weight_scale * self.weight_function.call(state, action)
        return tf.reduce_sum(weights, 1) if weights.shape.rank == 2 else weights


def in_parts(
    function: Callable[..., tf.Tensor], state: np.ndarray, *others: np.ndarray
) -> np.ndarray:
    """Calls `function` on a few thousand rows at a time, which bounds its memory."""
    for other in others:
        if len(other) != len(state):
            raise InputError(f"state has {len(state):,} rows, but the actions have {len(other):,}.")
    return by_parts(
        lambda *part: function(*map(tf.constant, part)), state, *others, rows=_ROWS_PER_CALL
    )
