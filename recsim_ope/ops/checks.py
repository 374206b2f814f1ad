"""Argument checks that the ops share."""

from collections.abc import Sequence

import tensorflow as tf


def check_shape(
    name: str, shape: tf.TensorShape, expected: Sequence[int | None], meaning: str
) -> None:
    """Raises ValueError, in TensorFlow's words and with the argument's name."""
    if not shape.is_compatible_with(expected):
        raise ValueError(
            f"{name} must be {meaning}. Shapes {shape} and {tuple(expected)} are incompatible"
        )


def size(shape: tf.TensorShape, axis: int) -> int | None:
    """The static size of an axis, if it is known."""
    return None if shape.rank is None else tf.compat.dimension_value(shape[axis])


def float_dtype(tensor: tf.Tensor) -> tf.DType:
    """The dtype in which to return results computed from `tensor`."""
    return tensor.dtype if tensor.dtype.is_floating else tf.float32


def guarded(result: tf.Tensor, valid: tf.Tensor, message: str) -> tf.Tensor:
    """`result`, after asserting that all of `valid` holds.

    XLA drops assertions, so invalid entries also become NaN, or -1 if integers.
    """
    poison = tf.constant(float("nan") if result.dtype.is_floating else -1, result.dtype)
    # The raw op, because tf.Assert wraps it in a conditional that costs more than it saves.
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=tf.reduce_all(valid), data=[message])]
    ):
        return tf.where(valid, result, poison)
