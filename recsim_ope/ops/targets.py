"""SlateQ's four targets: one Bellman backup, and four ways to pick the next slate.

Each returns the [batch] reward + gamma (1 - terminal) (worth of the next slate), from:

  reward: [batch].
  gamma: the discount.
  next_actions: [batch, slate_size] the next slate. Only SARSA reads more than its shape.
  next_q_values: [batch, documents] long-term value of each click.
  next_states: [batch, 1 + documents, features, stack], with the user in row 0.
    The last frame of the stack counts, and the stack axis may be left out.
  terminals: [batch] whether the episode ended. Such rows return their reward.
  score_fn: maps one user [features] and their [documents, features] to scores and
    a no-click score, as `score_documents_tf` does.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from recsim_ope.ops import search
from recsim_ope.ops.checks import check_shape, float_dtype, guarded, size
from recsim_ope.ops.choice import score_documents_tf
from recsim_ope.ops.tracing import Op, op

ScoreFn = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
# Gives the next slate, and the denominator that must be positive for it to be right.
NextSlate = Callable[[search.Candidates, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def _check(
    reward: tf.TensorShape,
    gamma: tf.TensorShape,
    next_actions: tf.TensorShape,
    next_q_values: tf.TensorShape,
    next_states: tf.TensorShape,
    terminals: tf.TensorShape,
    **_: Any,
) -> None:
    check_shape("next_q_values", next_q_values, [None, None], "[batch, documents]")
    batch, documents = size(next_q_values, 0), size(next_q_values, 1)
    check_shape("reward", reward, [batch], "[batch]")
    check_shape("terminals", terminals, [batch], "[batch]")
    check_shape("next_actions", next_actions, [batch, None], "[batch, slate_size]")
    if gamma.num_elements() != 1 and gamma.rank != 0:
        check_shape("gamma", gamma, [batch], "a scalar or [batch]")
    states = [batch, documents and documents + 1, None, None][: 3 if next_states.rank == 3 else 4]
    check_shape("next_states", next_states, states, "[batch, 1 + documents, features, stack]")
    slate_size = size(next_actions, 1)
    if slate_size is not None and not 1 <= slate_size <= (documents or slate_size):
        raise ValueError(
            f"next_actions holds slates of {slate_size}, but next_q_values has {documents} "
            "candidates."
        )


def _candidates(
    next_q_values: tf.Tensor, next_states: tf.Tensor, score_fn: ScoreFn
) -> search.Candidates:
    if next_states.shape.rank is None:
        stacked = tf.concat([tf.shape(next_states), [1]], 0)[:4]
        next_states = tf.ensure_shape(tf.reshape(next_states, stacked), [None] * 4)
    frame = next_states[..., -1] if next_states.shape.rank == 4 else next_states
    scores, no_click = click_scores(score_fn, frame[:, 0], frame[:, 1:])
    return search.Candidates.of(scores, tf.ensure_shape(next_q_values, [None, None]), no_click)


def click_scores(
    score_fn: ScoreFn, users: tf.Tensor, documents: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """`score_fn` on each row of a batch: [batch, documents] and [batch] scores."""
    if score_fn is score_documents_tf:
        scores, no_click = score_documents_tf(users, documents)
    else:
        scores, no_click = tf.vectorized_map(
            lambda row: [tf.convert_to_tensor(part) for part in score_fn(*row)], (users, documents)
        )
    return scores, tf.reshape(no_click, [-1])


def _target(name: str, summary: str, next_slate: NextSlate) -> Op:
    def backup(
        reward: tf.Tensor,
        gamma: tf.Tensor,
        next_actions: tf.Tensor,
        next_q_values: tf.Tensor,
        next_states: tf.Tensor,
        terminals: tf.Tensor,
        *,
        score_fn: ScoreFn = score_documents_tf,
    ) -> tf.Tensor:
        dtype = float_dtype(next_q_values)
        going_on = 1 - tf.cast(terminals, dtype)
        ended = tf.equal(going_on, 0)
        candidates = _candidates(next_q_values, next_states, score_fn)
        finite = candidates.finite()
        candidates = candidates.only(finite & ~ended)
        slate, denominator = next_slate(
            candidates.frozen(), tf.where(ended[:, None], 0, tf.cast(next_actions, tf.int32))
        )
        worth = tf.where(
            finite | ended,
            tf.cast(candidates.worth(slate), dtype),
            tf.constant(float("nan"), dtype),
        )
        worth = guarded(worth, denominator > 0, search.DENOMINATOR_MESSAGE)
        return tf.cast(reward, dtype) + tf.cast(gamma, dtype) * going_on * worth

    backup.__name__ = backup.__qualname__ = name
    backup.__doc__ = f"{summary}\n\n{__doc__}"
    return op(_check, static=["score_fn"])(backup)


def _searched(find: Callable[[search.Candidates, tf.Tensor], tf.Tensor]) -> NextSlate:
    def next_slate(
        candidates: search.Candidates, next_actions: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        slate_size = tf.shape(next_actions)[1]
        return find(candidates, slate_size), candidates.least_denominator(slate_size)

    return next_slate


def _top_k(candidates: search.Candidates, next_actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    slate = search.top_k(candidates, tf.shape(next_actions)[1])
    return slate, candidates.denominator(slate)


def _logged(candidates: search.Candidates, next_actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    slate = tf.clip_by_value(next_actions, 0, tf.shape(candidates.scores)[1] - 1)
    valid = tf.reduce_all(tf.equal(slate, next_actions), 1)
    return slate, guarded(
        candidates.denominator(slate), valid, "next_actions must hold positions in next_q_values."
    )


compute_target_optimal_q = _target(
    "compute_target_optimal_q", "The target under the best slate.", _searched(search.optimal)
)
compute_target_greedy_q = _target(
    "compute_target_greedy_q", "The target under the greedy slate.", _searched(search.greedy)
)
compute_target_topk_q = _target(
    "compute_target_topk_q", "The target under the top K by s q.", _top_k
)
compute_target_sarsa = _target("compute_target_sarsa", "The target under `next_actions`.", _logged)
