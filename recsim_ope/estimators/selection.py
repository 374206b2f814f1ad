"""Scores a ranking of policies against their true values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from recsim_ope.errors import InputError


class Metrics(NamedTuple):
    regret: float  # The best true value, less the best of the top k.
    rank_correlation: float  # Spearman's, over all the policies.
    sharpe_ratio: float  # (The best of the top k - the logging value) / their sd; NaN if that is 0.


def metrics(ranked_values: Sequence[float], k: int, logging_value: float) -> Metrics:
    """From the true values, in the order in which the estimates put their policies.

    >>> metrics([3.0, 1.0, 4.0], k=2, logging_value=3.0)
    Metrics(regret=1.0, rank_correlation=-0.5, sharpe_ratio=0.0)
    """
    values = pd.Series(ranked_values, dtype=float)
    if k not in range(1, len(values) + 1):
        raise InputError(f"k must be from 1 to the {len(values)} policies, but is {k}.")
    top = values[:k]
    correlation = (
        values.rank().corr(pd.Series(-np.arange(len(values)))) if values.nunique() > 1 else np.nan
    )
    return Metrics(
        float(values.max() - top.max()),
        float(correlation),
        float((top.max() - logging_value) / (top.std() or np.nan)),
    )
