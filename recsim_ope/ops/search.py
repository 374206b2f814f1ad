"""Searches for the slate that is worth most, over a batch of candidate sets."""

from typing import NamedTuple

import tensorflow as tf

from recsim_ope.ops.choice import click_probabilities

# Worths closer than this, relative to their size, differ only by float64 rounding.
_ROUNDING = 1e-14

DENOMINATOR_MESSAGE = (
    "A slate's click scores plus the no-click score must be positive, or its click "
    "probabilities mean nothing. Shift the scores up (min_normalizer) or use a softmax (is_mnl)."
)


class Candidates(NamedTuple):
    """A batch of choices, in float64 so that sums of float32 products cannot overflow."""

    scores: tf.Tensor  # [batch, documents]
    q_values: tf.Tensor  # [batch, documents]
    no_click: tf.Tensor  # [batch]

    @classmethod
    def of(cls, *tensors: tf.Tensor) -> "Candidates":
        return cls(*(tf.cast(tensor, tf.float64) for tensor in tensors))

    def finite(self) -> tf.Tensor:
        """[batch] whether a row is free of NaN and infinity."""
        return tf.math.is_finite(tf.reduce_sum(self.scores * self.q_values, 1) + self.no_click)

    def only(self, rows: tf.Tensor) -> "Candidates":
        """Swaps all but `rows` for harmless values, which also stops their gradients."""
        kept = tf.expand_dims(rows, 1)
        zero, one = tf.constant(0, tf.float64), tf.constant(1, tf.float64)
        return Candidates(
            tf.where(kept, self.scores, one),
            tf.where(kept, self.q_values, zero),
            tf.where(rows, self.no_click, one),
        )

    def frozen(self) -> "Candidates":
        return Candidates(*map(tf.stop_gradient, self))

    def denominator(self, slate: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(_pick(self.scores, slate), 1) + self.no_click

    def least_denominator(self, slate_size: tf.Tensor) -> tf.Tensor:
        return self.no_click - tf.reduce_sum(
            tf.math.top_k(-self.scores, slate_size, sorted=False).values, 1
        )

    def worth(self, slate: tf.Tensor) -> tf.Tensor:
        """[batch] expected Q of showing `slate`: sum(s q) / (s_no_click + sum(s))."""
        clicks = click_probabilities(_pick(self.scores, slate), self.no_click)
        return tf.reduce_sum(clicks * _pick(self.q_values, slate), 1)

    def gains(self, worth: tf.Tensor) -> tf.Tensor:
        """What each document would add to a slate that is to be worth `worth`."""
        return self.scores * (self.q_values - tf.expand_dims(worth, 1))


def _pick(values: tf.Tensor, slate: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, slate, axis=1, batch_dims=1)


def top_k(candidates: Candidates, slate_size: tf.Tensor) -> tf.Tensor:
    """The documents with the highest s q, best first."""
    products = candidates.scores * candidates.q_values
    # XLA ranks -0 below 0, which would break the tie out of order.
    return tf.math.top_k(
        tf.where(tf.equal(products, 0), tf.zeros_like(products), products), slate_size
    ).indices


def greedy(candidates: Candidates, slate_size: tf.Tensor) -> tf.Tensor:
    """Adds, one at a time, the document that makes the slate worth most. Ascending."""
    scores, products = candidates.scores, candidates.scores * candidates.q_values
    positions = tf.range(tf.shape(scores)[1])

    def add(count: tf.Tensor, chosen: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        numerator = tf.reduce_sum(chosen * products, 1, keepdims=True) + products
        denominator = (
            tf.reduce_sum(chosen * scores, 1, keepdims=True) + candidates.no_click[:, None] + scores
        )
        worth = tf.where(
            denominator > 0, numerator / denominator, tf.constant(tf.float64.min, tf.float64)
        )
        best = tf.argmax(
            tf.where(chosen > 0, tf.constant(float("-inf"), tf.float64), worth), 1, tf.int32
        )
        added = tf.cast(tf.equal(positions, best[:, None]), tf.float64)
        return count + 1, tf.ensure_shape(chosen + added, chosen.shape)

    _, chosen = tf.while_loop(lambda count, _: count < slate_size, add, (0, tf.zeros_like(scores)))
    return tf.math.top_k(chosen, slate_size).indices


def optimal(candidates: Candidates, slate_size: tf.Tensor) -> tf.Tensor:
    """A best slate, by Dinkelbach's method. Every denominator must be positive.

    Some slate is worth more than v exactly when the top K of s (q - v) is. So
    raise v to the worth of that slate until it stops rising.
    """

    def improve(
        _: tf.Tensor, slate: tf.Tensor, worth: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        # Aim just above the worth, or its rounding times a huge score can hide a better slate.
        gains = candidates.gains(worth + _ROUNDING * tf.abs(worth))
        rival = tf.math.top_k(gains, slate_size).indices
        rival_worth = candidates.worth(rival)
        better = rival_worth > worth
        return (
            tf.reduce_any(better),
            tf.ensure_shape(tf.where(tf.expand_dims(better, 1), rival, slate), slate.shape),
            tf.ensure_shape(tf.maximum(rival_worth, worth), worth.shape),
        )

    first = tf.math.top_k(candidates.scores * candidates.q_values, slate_size).indices
    return tf.while_loop(
        lambda rising, *_: rising, improve, (True, first, candidates.worth(first))
    )[1]


def first_optimal(candidates: Candidates, slate_size: tf.Tensor) -> tf.Tensor:
    """Of the best slates, the lexicographically smallest. Ascending."""
    slate = optimal(candidates, slate_size)
    worth = candidates.worth(slate)
    gains = candidates.gains(worth)
    cutoff = tf.reduce_min(_pick(gains, slate), 1, keepdims=True)
    blur = (
        _ROUNDING
        * tf.abs(candidates.scores)
        * (tf.abs(candidates.q_values) + tf.abs(worth[:, None]))
    )
    tied = tf.abs(gains - cutoff) <= blur + tf.reduce_max(_pick(blur, slate), 1, keepdims=True)
    earliest = tf.math.top_k(tf.where(tied, cutoff, gains), slate_size).indices
    # One huge score can blur the gains of documents that are not tied at all.
    as_good = candidates.worth(earliest) >= worth - _ROUNDING * tf.abs(worth)
    return tf.sort(tf.where(as_good[:, None], earliest, slate), 1)
