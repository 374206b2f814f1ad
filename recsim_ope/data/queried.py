"""What the logging policy did on a chunk of the logs, and what each target would do."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from recsim_ope.data.trajectories import Trajectories


@dataclasses.dataclass(frozen=True)
class ActionDistribution:
    """Rows are in the user's order. A callable target adds one for each episode's `next_state`.

    Attributes:
      values: [rows, a] continuous actions, [rows, labels] probabilities, or [rows]
        positions in `labels`. Probabilities may be sparse, or one row broadcast.
      labels: the discrete actions, every logged one among them.
      density: [rows] its likelihood of the logged action, where `values` cannot give that.
      match: says which action each column of probabilities was taken for.
    """

    values: Any
    labels: np.ndarray | None = None
    density: np.ndarray | None = None
    match: str = ""

    def vectors(self, rows: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        """The continuous actions on `rows`, or the probability of each of `actions`."""
        values = self.values[rows]
        if actions is None:
            return values
        values = values.toarray() if scipy.sparse.issparse(values) else values
        positions = pd.Index(self.labels).get_indexer(actions)
        if values.ndim == 1:
            return (values[:, None] == positions).astype(np.float32)
        if np.array_equal(positions, np.arange(values.shape[1])):
            return values
        return values[:, positions] * (positions >= 0)

    def probability(self, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Of the [rows, n] actions at those positions in `labels`. At -1 it is 0."""
        if self.values.ndim == 1:
            return (self.values[rows, None] == positions).astype(np.float64)
        found = self.values[rows.repeat(positions.shape[1]), positions.ravel().clip(0)]
        return np.reshape(found if len(rows) else [], positions.shape) * (positions >= 0)

    def totals(self, rows: np.ndarray) -> np.ndarray:
        """[labels] the sum of each one's probability over those rows."""
        if self.values.ndim == 1:
            return np.bincount(self.values[rows], minlength=np.size(np.asarray(self.labels)))
        return np.bincount(rows, minlength=self.values.shape[0]) @ self.values

    def sample(self, rows: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Positions in `labels`, from [rows, n] numbers between 0 and 1."""
        if self.values.ndim == 1:
            return np.broadcast_to(self.values[rows, None], uniform.shape)
        if not scipy.sparse.issparse(self.values) and not self.values.strides[0]:
            totals = self.values[0].cumsum()
            return np.searchsorted(totals, uniform * totals[-1])
        some = scipy.sparse.csr_array(self.values[rows], dtype=np.float64)
        totals, first, last = some.data.cumsum(), some.indptr[:-1, None], some.indptr[1:, None] - 1
        drawn = np.searchsorted(totals, np.r_[0, totals][first] + uniform)
        return some.indices[drawn.clip(first, last)]


class Queried[Chunk: Trajectories](NamedTuple):
    """`pscore` is the logging policy's probability of what is `logged`."""

    logs: Chunk
    logged: ActionDistribution
    pscore: np.ndarray | None
    targets: Sequence[ActionDistribution]
