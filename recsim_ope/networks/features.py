"""The hidden layer of this package's networks."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from recsim_ope.networks.expansion import QUADRATIC_DIRECTIONS, Expansion
from recsim_ope.ops.tracing import Traced

_REMEMBERED_SHAPES = 64


@keras.saving.register_keras_serializable("recsim_ope")
class KernelFeatures(keras.layers.Layer):
    """An `Expansion` as a Keras layer, which is not trained.

    Args:
      width: the number of inputs that are projected.
      units: the number of centres.
      n_actions: the number of action probabilities after the inputs.
      quadratic: how many of the leading directions are multiplied with each other.
      directions: how many the inputs are projected onto; by default, `width`.
    """

    def __init__(
        self,
        width: int,
        units: int,
        n_actions: int = 0,
        quadratic: int = QUADRATIC_DIRECTIONS,
        directions: int | None = None,
        **kwargs: Any,
    ) -> None:
        # TensorFlow keeps a kernel for each new variable name, so Keras must not number them.
        super().__init__(**{"name": "features"} | kwargs | {"dtype": "float64"})
        self.width, self.units, self.n_actions = width, units, n_actions
        self.quadratic, self.directions = quadratic, directions or width
        spread = np.random.default_rng(0).normal(size=(units, self.directions))
        self.shift = self._fixed("shift", np.zeros(width))
        self.projection = self._fixed("projection", np.eye(width, directions) / np.sqrt(width))
        self.centres = self._fixed("centres", spread / np.sqrt(width))
        self.centre_actions = self._fixed("centre_actions", np.eye(units, n_actions))
        self.size = Expansion(*self.weights, quadratic=quadratic).size  # type: ignore[misc]
        self.built = True

    @classmethod
    def of(cls, expansion: Expansion) -> KernelFeatures:
        sizes = expansion.width, expansion.units, expansion.n_actions
        layer = cls(*sizes, expansion.quadratic, expansion.directions)
        layer.set_weights(expansion.weights)
        return layer

    def _fixed(self, name: str, value: np.ndarray) -> keras.Variable:
        return self.add_weight(value.shape, lambda *_, **__: value, trainable=False, name=name)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        traced = _traced(self.width, self.n_actions, self.quadratic, self.directions)
        return tf.ensure_shape(traced(inputs, *self.weights), [inputs.shape[0], self.size])

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], self.size

    def get_config(self) -> dict[str, Any]:
        names = "width", "units", "n_actions", "quadratic", "directions"
        return super().get_config() | {name: getattr(self, name) for name in names}


@functools.lru_cache(_REMEMBERED_SHAPES)
def _traced(width: int, n_actions: int, quadratic: int, directions: int) -> Traced:
    """It takes the weights as arguments, so one trace serves every layer of that shape."""
    weights = [width], [width, directions], [None, directions], [None, n_actions]
    return Traced(
        lambda inputs, *given: Expansion(*given, quadratic=quadratic).call(inputs),  # type: ignore[misc]
        [tf.TensorSpec(shape, tf.float64) for shape in ([None, width + n_actions], *weights)],
    )
