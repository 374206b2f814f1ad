"""The categorical projection of C51 (Bellemare et al. 2017, arXiv 1707.06887, eq. 7)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from recsim_ope.ops.checks import check_shape, float_dtype, guarded, size
from recsim_ope.ops.tracing import op


def _check(
    supports: tf.TensorShape, weights: tf.TensorShape, target_support: tf.TensorShape, **_: Any
) -> None:
    check_shape("target_support", target_support, [None], "[atoms]")
    atoms = size(target_support, 0)
    check_shape("supports", supports, [None, atoms], "[batch, atoms]")
    check_shape(
        "weights", weights, [size(supports, 0), size(supports, 1) or atoms], "the shape of supports"
    )
    if atoms is not None and atoms < 2:
        raise ValueError(f"target_support needs at least 2 atoms, but has {atoms}.")


def _shapes_fit(supports: tf.Tensor, weights: tf.Tensor, target_support: tf.Tensor) -> tf.Tensor:
    def described(tensor: tf.Tensor) -> tf.Tensor:
        """Rank and first two sizes, which can be compared whatever the rank."""
        return tf.concat([[tf.rank(tensor)], tf.shape(tensor), [0, 0]], 0)[:3]

    expected = tf.stack([2, described(supports)[1], tf.size(target_support)])
    same = tf.equal(described(supports), expected) & tf.equal(described(weights), expected)
    return (
        tf.reduce_all(same) & tf.equal(tf.rank(target_support), 1) & (tf.size(target_support) > 1)
    )


def _evenly_rising(atoms: tf.Tensor) -> tf.Tensor:
    gaps = atoms[1:] - atoms[:-1]
    spacing = tf.reduce_mean(gaps)
    # Float32's, since a float64 support may have been cast up from one.
    rounding = 8 * float(np.finfo(np.float32).eps) * tf.reduce_max(tf.abs(atoms))
    return tf.reduce_all((gaps > 0) & (tf.abs(gaps - spacing) <= rounding))


def _add_up(weights: tf.Tensor, atom: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Each row's total weight by atom. Bincount is twice as fast as a segment sum."""

    @tf.custom_gradient
    def totals(weights: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        result = tf.raw_ops.DenseBincount(input=atom, size=count, weights=weights)
        return result, lambda upstream: tf.gather(upstream, atom, axis=1, batch_dims=1)

    return totals(weights)


@op(_check, static=["validate_args"])
def project_distribution(
    supports: tf.Tensor, weights: tf.Tensor, target_support: tf.Tensor, validate_args: bool = False
) -> tf.Tensor:
    """Splits each point's weight between its two nearest atoms, in time linear in atoms.

    >>> points, weights = [[-1.0, 0.5, 2.0]], [[0.25, 0.5, 0.25]]
    >>> project_distribution(points, weights, [0.0, 1.0, 2.0]).numpy().tolist()
    [[0.5, 0.25, 0.25]]

    Args:
      supports: [batch, atoms] points. Those beyond `target_support` go to its ends.
      weights: [batch, atoms] their weights, of any sign and total.
      target_support: [atoms] rising, evenly spaced values.
      validate_args: whether to check shapes and spacing at run time.

    Returns:
      [batch, atoms] weights on `target_support`.
    """
    result_dtype = float_dtype(weights)
    dtype = tf.float64 if result_dtype == tf.float64 else tf.float32
    supports, weights = tf.cast(supports, dtype), tf.cast(weights, dtype)
    atoms = tf.cast(target_support, dtype)
    if validate_args:
        fit = _shapes_fit(supports, weights, atoms)
        atoms = guarded(
            tf.reshape(atoms, [-1]),
            fit,
            "supports and weights must be [batch, atoms], and target_support [atoms].",
        )
        atoms = guarded(
            atoms, _evenly_rising(atoms), "target_support must be rising and evenly spaced."
        )
        with tf.control_dependencies([atoms]):
            supports, weights = tf.identity(supports), tf.identity(weights)

    count = tf.size(atoms)
    gaps = tf.cast(count - 1, dtype)
    span = atoms[-1] - atoms[0]
    density = tf.where(span > 0, gaps / span, tf.constant(float("nan"), dtype))
    position = tf.clip_by_value((supports - atoms[0]) * density, 0, gaps)
    # Under some versions of XLA, clipping turns NaN into a bound.
    position = tf.where(tf.math.is_nan(supports), supports, position)
    # Clipped again as an integer, since NaN casts to anything.
    below = tf.raw_ops.ClipByValue(
        t=tf.cast(position, tf.int32), clip_value_min=0, clip_value_max=count - 2
    )
    to_above = weights * (position - tf.cast(below, dtype))
    projected = _add_up(weights - to_above, below, count) + _add_up(to_above, below + 1, count)
    projected = tf.broadcast_to(projected, tf.shape(supports))  # XLA drops an empty batch's axis.
    return tf.ensure_shape(tf.cast(projected, result_dtype), supports.shape)
