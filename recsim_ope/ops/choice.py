"""RecSim's choice model: how likely a user is to click each document."""

from typing import Any

import numpy as np
import tensorflow as tf

from recsim_ope.ops.checks import check_shape, float_dtype, guarded
from recsim_ope.ops.tracing import op


def _check_observations(user_obs: tf.TensorShape, doc_obs: tf.TensorShape, **_: Any) -> None:
    if doc_obs.rank is None:
        return
    if doc_obs.rank < 2:
        raise ValueError(f"doc_obs must be [..., documents, features], but has shape {doc_obs}.")
    if doc_obs.rank == 2:
        user_obs = tf.TensorShape([user_obs.num_elements()])
    check_shape(
        "user_obs", user_obs, [*doc_obs[:-2], doc_obs[-1]], "[..., features], as in doc_obs"
    )


@op(_check_observations, static=["is_mnl"])
def score_documents_tf(
    user_obs: tf.Tensor,
    doc_obs: tf.Tensor,
    no_click_mass: float = 1.0,
    is_mnl: bool = False,
    min_normalizer: float = -1.0,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Click scores from the dot product of the user with each document.

    Args:
      user_obs: [..., features] the user.
      doc_obs: [..., documents, features] the candidates.
      no_click_mass: stands for the dot product of clicking nothing.
      is_mnl: whether to take a softmax, as in a multinomial logit model.
      min_normalizer: subtracted from every score, when not `is_mnl`.

    Returns:
      The [..., documents] scores and the [...] score of clicking nothing.
    """
    dtype = float_dtype(doc_obs)
    if doc_obs.shape.rank == 2:
        user_obs = tf.reshape(user_obs, [-1])
    affinity = tf.linalg.matvec(tf.cast(doc_obs, dtype), tf.cast(user_obs, dtype))
    no_click = tf.broadcast_to(tf.cast(no_click_mass, dtype), tf.shape(affinity)[:-1])
    if is_mnl:
        shares = tf.nn.softmax(tf.concat([affinity, no_click[..., None]], -1))
        return shares[..., :-1], shares[..., -1]
    offset = tf.cast(min_normalizer, dtype)
    return affinity - offset, no_click - offset


def score_documents(
    user_obs: Any,
    doc_obs: Any,
    no_click_mass: float = 1.0,
    is_mnl: bool = False,
    min_normalizer: float = -1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """`score_documents_tf` on NumPy values, in float64, even where eager mode is off."""
    observations = np.asarray(user_obs, np.float64), np.asarray(list(doc_obs), np.float64)
    with tf.__internal__.eager_context.eager_mode():
        scores, no_click = score_documents_tf(*observations, no_click_mass, is_mnl, min_normalizer)
        return scores.numpy(), no_click.numpy()


def click_probabilities(shown_scores: tf.Tensor, no_click_score: tf.Tensor) -> tf.Tensor:
    """Each shown document's share of the [..., slate_size] scores and the [...] no-click score."""
    return shown_scores / (
        tf.reduce_sum(shown_scores, -1, keepdims=True) + no_click_score[..., None]
    )


def _check_slate(slate: tf.TensorShape, scores_tf: tf.TensorShape, **_: Any) -> None:
    check_shape("slate", slate, [None, 1], "[slate_size, 1]")
    check_shape("scores_tf", scores_tf, [None], "[documents]")


@op(_check_slate)
def compute_probs_tf(
    slate: tf.Tensor, scores_tf: tf.Tensor, score_no_click_tf: tf.Tensor
) -> tf.Tensor:
    """The [slate_size, 1] click probabilities of a [slate_size, 1] slate."""
    dtype = float_dtype(scores_tf)
    positions = tf.cast(slate[:, 0], tf.int32)
    in_range = tf.clip_by_value(positions, 0, tf.size(scores_tf) - 1)
    shown = tf.gather(tf.cast(scores_tf, dtype), in_range)
    probabilities = click_probabilities(shown, tf.reshape(tf.cast(score_no_click_tf, dtype), []))
    valid = tf.reduce_all(tf.equal(positions, in_range))
    return guarded(probabilities[:, None], valid, "slate must hold positions in scores_tf.")
