"""SlateQ's three ways to choose a slate (Ie et al. 2019, arXiv 1905.12767).

Each takes the same arguments, with any leading batch dimensions:

  slate_size: K, the number of documents to show.
  s_no_click: [...] score of clicking nothing.
  s: [..., documents] click scores.
  q: [..., documents] long-term value of each click.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from recsim_ope.ops import search
from recsim_ope.ops.checks import check_shape, guarded, size
from recsim_ope.ops.tracing import op

Search = Callable[[search.Candidates, tf.Tensor], tf.Tensor]


def _check(
    slate_size: Any, s_no_click: tf.TensorShape, s: tf.TensorShape, q: tf.TensorShape
) -> None:
    if s.rank == 0:
        raise ValueError("s must be [..., documents], but is a scalar.")
    if s.rank is not None:
        check_shape("q", q, list(s), "the shape of s")
        if s_no_click.num_elements() != 1:
            check_shape(
                "s_no_click", s_no_click, list(s[:-1]), "a scalar, or one score for each row of s"
            )
    documents = size(s, -1)
    if not tf.is_tensor(slate_size) and not (
        isinstance(slate_size, int)
        and slate_size >= 1
        and (documents is None or slate_size <= documents)
    ):
        raise ValueError(
            f"slate_size must be a whole number from 1 to the {documents} candidates, but is "
            f"{slate_size!r}."
        )


def _select(
    find: Search,
    slate_size: int,
    s_no_click: tf.Tensor,
    s: tf.Tensor,
    q: tf.Tensor,
    *,
    divides: bool,
) -> tf.Tensor:
    """Runs a search on flattened rows; `divides` says that it needs positive denominators."""
    batch_shape, documents = tf.shape(s)[:-1], tf.shape(s)[-1]
    scores = tf.reshape(s, [-1, documents])
    no_click = tf.broadcast_to(tf.reshape(s_no_click, [-1]), tf.shape(scores)[:1])
    candidates = search.Candidates.of(scores, tf.reshape(q, [-1, documents]), no_click).frozen()
    finite = candidates.finite()
    candidates = candidates.only(finite)
    slate = guarded(
        find(candidates, slate_size), finite[:, None], "s_no_click, s and q must be finite."
    )
    if divides:
        slate = guarded(
            slate, candidates.least_denominator(slate_size)[:, None] > 0, search.DENOMINATOR_MESSAGE
        )
    slate = tf.reshape(slate, tf.concat([batch_shape, [slate_size]], 0))
    return tf.ensure_shape(slate, s.shape[:-1].concatenate([tf.get_static_value(slate_size)]))


@op(_check, static=["slate_size"])
def select_slate_optimal(
    slate_size: int, s_no_click: tf.Tensor, s: tf.Tensor, q: tf.Tensor
) -> tf.Tensor:
    """The slate that maximises sum(s q) / (s_no_click + sum(s)), in time linear in documents.

    >>> select_slate_optimal(2, 1.0, [4.0, 1.0, 1.0], [1.0, 3.0, 3.5]).numpy().tolist()
    [2, 1]

    Returns:
      int32 [..., K]: of equal slates the lexicographically smallest, ascending
      but for its first two entries, which are swapped as RecSim's are.
    """
    slate = _select(search.first_optimal, slate_size, s_no_click, s, q, divides=True)
    return tf.concat([tf.reverse(slate[..., :2], [-1]), slate[..., 2:]], -1)


@op(_check, static=["slate_size"])
def select_slate_topk(
    slate_size: int, s_no_click: tf.Tensor, s: tf.Tensor, q: tf.Tensor
) -> tf.Tensor:
    """The int32 [..., K] documents with the highest s q, best first."""
    return _select(search.top_k, slate_size, s_no_click, s, q, divides=False)


@op(_check, static=["slate_size"])
def select_slate_greedy(
    slate_size: int, s_no_click: tf.Tensor, s: tf.Tensor, q: tf.Tensor
) -> tf.Tensor:
    """K times, adds the document that makes the slate worth most. int64 [..., K, 1], ascending."""
    slate = _select(search.greedy, slate_size, s_no_click, s, q, divides=True)
    return tf.cast(slate, tf.int64)[..., None]
