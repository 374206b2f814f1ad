"""The logging policy's probabilities, as far as the logs give them."""

from typing import Any

import numpy as np

from recsim_ope.data import columns
from recsim_ope.data.fields import Field
from recsim_ope.errors import InputError


def checked_pscores(field: Field, discrete: bool) -> np.ndarray:
    """[rows, factors], with NaN where a cell is empty."""
    factors = columns.numbers_of(field, "number")
    field.require(
        ~(factors < 0), "be positive", "If these are log-probabilities, exponentiate them first."
    )
    field.require(
        factors != 0,
        "be positive",
        "A logged action cannot have had zero probability. If these are log-probabilities, "
        "exponentiate them first; if unknown, leave the cell empty.",
    )
    if discrete:
        field.require(
            ~(factors > 1 + 1e-6),
            "be at most 1 for discrete actions",
            "Give probabilities, not percentages or weights.",
        )
    return factors.astype(np.float64, copy=False)


def constant_pscore(value: float, rows: int) -> Field:
    if np.isnan(value):
        raise InputError("pscore is NaN. If it is unknown, leave it out.")
    return Field("pscore", np.full(rows, value), locate=lambda _: "the number given")


def count_pscores(pscore: np.ndarray | None) -> dict[str, Any]:
    """For a `LogSummary`."""
    missing = 0 if pscore is None else np.count_nonzero(np.isnan(pscore))
    return {"pscores": 0 if pscore is None else len(pscore) - missing, "missing_pscores": missing}
