"""A model's weights as one vector, which optimisers and `keras.StatelessScope` can share."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

type Variables = Sequence[keras.Variable]


def size(variables: Variables) -> int:
    return sum(int(np.prod(variable.shape)) for variable in variables)


def vector(variables: Variables) -> np.ndarray:
    return np.concatenate([np.ravel(variable) for variable in variables], dtype=np.float64)


def pairs(variables: Variables, point: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
    """Each variable with its part of `point`."""
    parts = tf.split(tf.reshape(point, [-1]), [size([variable]) for variable in variables])
    return [
        (variable, tf.cast(tf.reshape(part, variable.shape), variable.dtype))
        for variable, part in zip(variables, parts, strict=True)
    ]


def assign(variables: Variables, point: tf.Tensor) -> None:
    for variable, value in pairs(variables, point):
        variable.assign(value)
