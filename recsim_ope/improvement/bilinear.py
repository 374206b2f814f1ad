"""A plain rival to the click model's network, which often does better on few clicks."""

import numpy as np
import tensorflow as tf

from recsim_ope.data.batch import BATCH_ROWS
from recsim_ope.improvement import ridge
from recsim_ope.models import statistics
from recsim_ope.models.clicks import MOST_OF_CONTEXT, MOST_OF_ITEMS, Components
from recsim_ope.networks.encoding import Inputs

# In showings. The largest leaves nearly nothing.
_RIDGES = np.geomspace(10, 1e6, 11)


class Bilinear:
    """Ridge regression on products of the context and the item, and then an effect for each id.

        z = context' M item + scores' b + effect[id]

    Args:
      inputs: a row for each showing, with that one candidate.
      weight: the precision of each z.
      fold: each showing's. Held-out folds choose both ridges.

    Attributes:
      held_out: each showing's prediction, by a fit to the other folds.
    """

    def __init__(self, inputs: Inputs, z: np.ndarray, weight: np.ndarray, fold: np.ndarray) -> None:
        self._of_context = Components(inputs.context, MOST_OF_CONTEXT)
        self._of_items = Components(inputs.items[:, 0], MOST_OF_ITEMS)
        weight = weight / weight.mean()
        self._head, self.held_out = self._regress(inputs, z, weight, fold)
        ids = inputs.ids[:, 0, 0].astype(int)
        self._effects, of_ids = _effects(ids, z - self.held_out, weight, fold)
        self.held_out += of_ids

    def _regress(
        self, inputs: Inputs, z: np.ndarray, weight: np.ndarray, fold: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        def terms(rows: np.ndarray) -> np.ndarray:
            context = self._of_context(inputs.context[rows])
            products = context[:, :, None] * self._of_items(inputs.items[rows])
            return np.hstack([products.reshape(len(rows), -1), inputs.scores[rows, 0]], dtype=float)

        def sums(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scaled = terms(rows) * np.sqrt(weight[rows, None])
            return scaled.T @ scaled, scaled.T @ (np.sqrt(weight[rows]) * z[rows])

        folds = [np.flatnonzero(fold == one) for one in np.unique(fold)]
        parts = [np.array_split(rows, len(rows) // BATCH_ROWS + 1) for rows in folds]
        by_fold = [statistics.total(map(sums, some)) for some in parts]
        # The constant and the scores are few, and are hardly shrunk.
        penalty = np.full(len(by_fold[0][1]), 1e-4)
        penalty[1 : -inputs.scores.shape[2]] = 1
        fit = ridge.cross_validated(by_fold, [np.diag(one * penalty) for one in _RIDGES])
        held_out = np.empty(len(z))
        for some, head in zip(parts, fit.without_folds, strict=True):
            for rows in some:
                held_out[rows] = terms(rows) @ head
        return fit.head.astype(np.float32), held_out

    def __call__(self, inputs: Inputs) -> tf.Tensor:
        """[requests, candidates] from tensors."""
        xp, shape = tf.experimental.numpy, (self._of_context.count, self._of_items.count)
        matrix, of_scores = np.split(self._head, [np.prod(shape)])
        taste = self._of_context(inputs.context) @ matrix.reshape(shape)
        return (
            tf.reduce_sum(taste[:, None] * self._of_items(inputs.items), 2)
            + tf.reduce_sum(inputs.scores * of_scores, 2)
            + xp.take(self._effects, tf.cast(inputs.ids[..., 0], tf.int32), mode="clip")
        )


def _effects(
    ids: np.ndarray, residual: np.ndarray, weight: np.ndarray, fold: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each id's shrunken mean; and each showing's, from the other folds. Id 0 is any rare one."""
    sums = np.zeros((2, fold.max() + 1, ids.max() + 2))  # The last is for any later id.
    for total, values in zip(sums, (weight * residual, weight), strict=True):
        np.add.at(total, (fold, ids), values)
    totals, counts = sums.sum(1)
    others = totals[ids] - sums[0, fold, ids], counts[ids] - sums[1, fold, ids]
    best = min(
        _RIDGES, key=lambda prior: weight @ (residual - others[0] / (others[1] + prior)) ** 2
    )
    return (totals / (counts + best)).astype(np.float32), others[0] / (others[1] + best)
