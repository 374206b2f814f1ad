"""Tells what a column holds, where its type does not."""

import numpy as np
import pandas as pd

from recsim_ope.data import times
from recsim_ope.data.fields import Field

_NUMBERS_OR_NAMES = "Write plain numbers, or list the column in `categories` if it holds names."
_NUMBER_LIKE = "[-+\u2212($€£ ]*[0-9][0-9 \u00a0\u202f.,']*(?:[eE][-+]?[0-9]+)?[-%)$€£ ]*"


def of(field: Field) -> str:
    """The `Column.kind` that suits it."""
    if field.kind in ("vector", "flag"):
        return field.kind
    if times.holds_times(field):
        return "number" if field.values.dtype.kind == "m" else "time"
    return "number" if _holds_numbers(field) else "text"


def _holds_numbers(field: Field) -> bool:
    """Also of text that is all numbers and words such as NULL. Digits alone may be postcodes."""
    if field.kind != "text" or isinstance(field.values.dtype, pd.CategoricalDtype):
        return field.kind in ("integer", "float")
    if field.is_partly_numbers:
        filled = field.take(np.flatnonzero(~field.is_missing()))
        filled.require_number_like("be a number, as it is in other files", _NUMBERS_OR_NAMES)
        return True
    words = Field(field.role, field.values.drop_duplicates())
    missing = words.is_missing()
    given = words.values[~missing].astype(str)
    are_numbers = len(given) > 0 and pd.to_numeric(given, errors="coerce").notna().all()
    return bool(are_numbers and (missing.any() or not given.str.fullmatch(r"\d+").all()))


def refuse_damaged_numbers(field: Field, labels: np.ndarray, codes: np.ndarray) -> None:
    """One typo or a currency sign must not turn a numeric column into categories."""
    if isinstance(field.values.dtype, pd.CategoricalDtype):
        return
    categories = pd.Series(labels.astype(str))
    if categories.str.match(r"\[.*\d").to_numpy()[codes].mean() >= 0.5:
        field.require(
            categories.str.fullmatch(r"\[[-+.,eE\s]*\d[-+.,eE\d\s]*\]").to_numpy()[codes],
            "be a list of plain numbers",
            "Correct it.",
        )
        field.fail(0, "not be lists stored as text", "Parse them, or let read_logs read the file.")
    whole = categories.str.fullmatch(r"\d+").to_numpy()
    given = np.flatnonzero(~Field(field.role, labels).is_missing()[codes])
    number_like = categories.str.fullmatch(_NUMBER_LIKE).to_numpy()
    most_rows = len(given) and number_like[codes[given]].mean() >= 0.5
    if not whole.all() and (most_rows or number_like.mean() >= 0.9):
        for suspect in (field.take(given), field):
            suspect.require_number_like(
                "be a number like the rest of its column", _NUMBERS_OR_NAMES
            )
        field.fail(0, "not be numbers stored as text", _NUMBERS_OR_NAMES)
