"""Lets a user's own Keras model stand where one of this package's networks would."""

import inspect
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from recsim_ope.errors import InputError


class Adapter(keras.Model):
    """Scales the inputs of `model`, calls it in its own way, and keeps weights >= 0.

    Args:
      model: takes `state`, `[state, action]` or `state, action`, and gives [rows] or [rows, steps].
      width: the number of inputs to scale: the state's, then a continuous action's.
      is_weight: whether the outputs are weights.
    """

    def __init__(self, model: keras.Model, width: int, is_weight: bool) -> None:
        super().__init__(dtype="float64", name="adapter")
        self.model, self.is_weight = model, is_weight
        self.shift, self.scale = (
            self.add_weight((width,), "ones", trainable=False, name=name)
            for name in ("shift", "scale")
        )
        self._takes_two = list(inspect.signature(model.call).parameters)[1:2] not in (
            [],
            ["training"],
            ["mask"],
            ["kwargs"],
        )
        self.built = True

    def call(self, inputs: Any, action: Any = None) -> tf.Tensor:
        def scaled(values: tf.Tensor, part: slice) -> tf.Tensor:
            return tf.cast((values - self.shift[part]) * self.scale[part], tf.float32)

        width = inputs.shape[1]
        arguments = [scaled(inputs, slice(width))]
        if action is not None:
            arguments.append(
                scaled(action, slice(width, None)) if action.dtype.is_floating else action
            )
        outputs = (
            self.model(*arguments) if self._takes_two or action is None else self.model(arguments)
        )
        outputs = tf.cast(outputs, tf.float64)
        outputs = outputs[:, 0] if outputs.shape[1:] == (1,) else outputs
        # ReLU with the identity's gradient, so that a weight that has hit 0 can rise again.
        return outputs + tf.stop_gradient(tf.nn.relu(-outputs)) if self.is_weight else outputs


class Twin(keras.Model):
    """The same network as `original`, with weights of its own, which start as a copy.

    Cloning would need the user's class to be serialisable.
    """

    def __init__(self, original: Adapter) -> None:
        super().__init__(dtype="float64", name="twin")
        # Behind a function, so that Keras does not count its weights among these.
        self._original = lambda: original
        self.copies = [
            self.add_weight(v.shape, "zeros", v.dtype, trainable=v.trainable, name="copy")
            for v in original.weights
        ]
        self.built = True
        self.set_weights(original.get_weights())

    @property
    def weights(self) -> list[keras.Variable]:
        """In the original's order, which is the order of saved files."""
        return list(self.copies)

    def call(self, inputs: Any, action: Any = None) -> tf.Tensor:
        original, values = self._original(), [copy.value for copy in self.copies]
        with keras.StatelessScope(list(zip(original.weights, values, strict=True))):
            return original.call(inputs, action)


def probe(scaler: Any, name: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shift and scale for which `scaler` is (x - shift) * scale. None standardises."""
    centre, spread = values.mean(0), np.where(np.ptp(values, axis=0) > 0, values.std(0), 1)
    if scaler is None:
        return centre, 1 / spread
    # d3rlpy's scalers keep `transform` for PyTorch tensors.
    transform = getattr(scaler, "transform_numpy", None) or getattr(scaler, "transform", None)
    if transform is None:
        raise InputError(f"{name} must have a transform method, but is {scaler!r}.")
    offsets = np.vstack(
        [
            np.zeros_like(centre),
            np.ones_like(centre),
            np.random.default_rng(0).uniform(-1, 1, (4, len(centre))),
        ]
    )
    at_centre, *others = np.asarray(transform(centre + offsets * spread), np.float64)
    slope = others[0] - at_centre
    affine = at_centre.shape == centre.shape and np.allclose(
        others, at_centre + offsets[1:] * slope, rtol=1e-4, atol=1e-3 * np.abs(slope).max()
    )
    if not affine or not slope.all():
        raise InputError(
            f"{name} must shift and scale each column on its own. Apply any other transform to the "
            "data first."
        )
    return centre - at_centre * spread / slope, slope / spread
