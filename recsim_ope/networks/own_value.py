"""A user's own network as a value function, whose last layer can be solved exactly."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from recsim_ope.networks import flat
from recsim_ope.networks.adapter import Adapter
from recsim_ope.networks.expansion import Shared

_MOST_FEATURES, _ROWS_PER_CALL = 1_000, 4_096
type Function = Callable[[tf.Tensor, tf.Tensor | None], tf.Tensor]


class OwnValue(keras.Model):
    """A constant plus a multiple of each of the network's outputs, which gives reward units."""

    def __init__(self, adapter: Adapter, outputs: int, n_actions: int) -> None:
        super().__init__(dtype="float64", name="own_value")
        self.adapter, self.n_actions = adapter, n_actions
        self.readout = self.add_weight((1 + outputs,), "zeros", trainable=False, name="readout")
        self.built = True

    @property
    def rounding(self) -> np.ndarray:
        """How far rounding each input to float32 could move what the network sees."""
        return np.abs(self.adapter.shift * self.adapter.scale) * np.finfo(np.float32).eps

    def outputs(self, state: tf.Tensor, action: tf.Tensor | None) -> tf.Tensor:
        """[rows, outputs]"""
        return tf.reshape(self.adapter.call(state, action), [-1, self.readout.shape[0] - 1])

    def call(self, inputs: Any, action: Any = None) -> tf.Tensor:
        return self.readout[0] + tf.linalg.matvec(self.outputs(inputs, action), self.readout[1:])

    def of_vectors(self, inputs: tf.Tensor) -> tf.Tensor:
        """The mean output for states joined to action probabilities."""
        state, probabilities = tf.split(inputs, [-1, self.n_actions], 1)
        return _expected(lambda *rows: self.call(*rows)[:, None], state, probabilities)[:, 0]


class LastLayerFeatures:
    """1, and what the network's last weights multiply, in the form of `Expansion`.

    The output is linear in those weights, so each feature is the output with one of them at 1
    and the rest at 0. That needs no knowledge of how the model is put together. If the output is
    not linear in them, or they are too many, the outputs themselves are the features.

    Args:
      value: the network, as it stands.
      state, action: some logged rows, as it takes them.
    """

    precision = np.float64

    def __init__(self, value: OwnValue, state: tf.Tensor, action: tf.Tensor | None) -> None:
        self._value, self.n_actions, self._state_width = value, value.n_actions, state.shape[1]
        variables = value.trainable_variables
        ends_in_bias = len(variables) > 1 and variables[-1].ndim == 1
        self._last = variables[-2:] if ends_in_bias else variables[-1:]
        self._outputs = value.readout.shape[0] - 1
        self._count = flat.size(self._last) // self._outputs
        self._features: Function = tf.function(self._probed, autograph=False, reduce_retracing=True)
        self._is_linear = self._has_linear_head(state, action)
        if not self._is_linear:
            self._count, self._features = self._outputs, value.outputs
        self.size = 1 + self._count

    def _has_linear_head(self, state: tf.Tensor, action: tf.Tensor | None) -> bool:
        splits_evenly = all(flat.size([variable]) % self._outputs == 0 for variable in self._last)
        if not (splits_evenly and 0 < self._count <= _MOST_FEATURES):
            return False
        head = np.random.default_rng(0).normal(size=(self._count, self._outputs))
        outputs = np.asarray(self._outputs_with(head, state, action))
        rebuilt = np.asarray(self._features(state, action)) @ head
        return np.allclose(rebuilt, outputs, atol=1e-3 * np.abs(outputs).max())

    def _outputs_with(self, head: tf.Tensor, state: tf.Tensor, action: tf.Tensor | None) -> Any:
        with keras.StatelessScope(flat.pairs(self._last, head)):
            return self._value.outputs(state, action)

    def _probed(self, state: tf.Tensor, action: tf.Tensor | None) -> tf.Tensor:
        def feature(unit: tf.Tensor) -> tf.Tensor:
            head = tf.tile(unit[:, None], [1, self._outputs])
            return self._outputs_with(head, state, action)[:, 0]

        # The layers before the last do not depend on `unit`, so they run only once.
        return tf.transpose(tf.vectorized_map(feature, tf.eye(self._count)))

    def _of(self, state: tf.Tensor, action: tf.Tensor | None) -> tf.Tensor:
        return tf.pad(self._features(state, action), [[0, 0], [1, 0]], constant_values=1)

    def call(self, inputs: np.ndarray) -> np.ndarray:
        state, action = tf.split(inputs, [self._state_width, -1], 1)
        return np.asarray(self._of(state, action if action.shape[1] else None))

    def before_action(self, inputs: np.ndarray) -> Shared:
        return (inputs,)

    def with_action(self, shared: Shared, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(_expected(self._of, tf.constant(shared[0]), probabilities))

    def penalty(self) -> np.ndarray:
        return np.diag(np.r_[0, np.ones(self._count)])

    def penalties(self) -> list[np.ndarray]:
        return [self.penalty()]

    def install(self, head: np.ndarray, scale: float) -> None:
        """Makes the value `features @ head[:, 0]`, and the network's outputs `scale` times less."""
        if not self._is_linear:
            self._value.readout.assign(head[:, 0])
            return
        flat.assign(self._last, head[1:, : self._outputs] / scale)
        self._value.readout.assign(np.r_[head[0, 0], scale, np.zeros(self._outputs - 1)])


def _expected(function: Function, state: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
    """The mean over discrete actions. Those with no chance are never tried."""
    chances = np.asarray(probabilities)
    # A row with no chances still needs a result of the right width.
    rows, actions = np.nonzero((chances != 0) | ~chances.any(1, keepdims=True))
    total = 0
    for start in range(0, max(len(rows), 1), _ROWS_PER_CALL):
        row, action = rows[start : start + _ROWS_PER_CALL], actions[start : start + _ROWS_PER_CALL]
        found = function(tf.gather(state, row), tf.constant(action, tf.int32))
        total += tf.math.unsorted_segment_sum(found * chances[row, action, None], row, len(chances))
    return total
