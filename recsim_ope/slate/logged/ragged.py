"""Reads lists whose lengths differ from row to row, nested or spread over numbered columns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsim_ope.data import features
from recsim_ope.data.columns import side_by_side
from recsim_ope.data.fields import Field
from recsim_ope.data.table import Table
from recsim_ope.errors import InputError
from recsim_ope.io.names import natural


class Ragged(NamedTuple):
    """`entries` has each row's, end to end. `field` has a row for each, to blame."""

    entries: np.ndarray
    lengths: np.ndarray
    field: Field

    @property
    def rows(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def require(self, holds: np.ndarray, rule: str, remedy: str) -> None:
        """Fails on the row of the first entry for which `holds` is false."""
        if not holds.all():
            self.field.fail(self.rows[holds.argmin()], rule, remedy)


def in_order(headers: list[str]) -> list[str]:
    """By their numbers, if only those differ, so that x_10 comes after x_2."""
    if len({re.sub(r"\d+", "0", header) for header in headers}) > 1:
        return headers
    return sorted(headers, key=natural)


def numbers(fields: Sequence[Field]) -> Ragged:
    """From a column of lists, or from columns of which a row's last may be empty."""
    first = fields[0]
    if len(fields) == 1 and first.kind == "vector":
        entries, lengths = _entries(first)
        return Ragged(entries.numbers() if len(entries) else np.zeros(0), lengths, first)
    matrix = np.full((len(first), len(fields)), np.nan)
    for column, field in zip(matrix.T, fields, strict=True):
        if len(given := np.flatnonzero(~field.is_missing())):
            column[given] = field.take(given).numbers()
    whole = Field(first.role, matrix, ", ".join(str(f.column) for f in fields), first.locate)
    is_given = _leading(~np.isnan(matrix), whole)
    return Ragged(matrix[is_given], is_given.sum(1), whole)


def documents(table: Table, headers: list[str]) -> Ragged:
    """From one column of lists of lists, or from columns numbered by candidate."""
    if len(headers) == 1:
        (field,) = table.fields("docs", headers)
        if field.kind != "vector" or not field.at(0) or not np.ndim(field.at(0)[0]):
            raise InputError(
                f'docs must hold a list of features for each candidate, but "{headers[0]}" is not '
                "a list of lists. Nest it, or give a column for each candidate."
            )
        entries, lengths = _entries(field)
        field.require(lengths > 0, "have a candidate", "Remove that row.")
        return Ragged(finite([entries]), lengths, field)
    candidates: dict[int, dict[str, str]] = {}
    for place, header in enumerate(headers):
        digits = re.search(r"\d+", header)
        feature = header.replace(digits[0], "#", 1) if digits else "#"
        candidates.setdefault(int(digits[0]) if digits else place, {})[feature] = header
    names = in_order(list(dict.fromkeys(name for some in candidates.values() for name in some)))
    matrices, is_given = [], []
    for number, columns in sorted(candidates.items()):
        if missing := [name for name in names if name not in columns]:
            raise InputError(f'docs has no column "{missing[0].replace("#", str(number))}".')
        fields = table.fields("docs", [columns[name] for name in names])
        is_given.append(np.any([field.values.notna() for field in fields], 0))
        if is_given[-1].any():
            matrices.append(finite([field.take(np.flatnonzero(is_given[-1])) for field in fields]))
    if len({matrix.shape[1] for matrix in matrices}) > 1:
        raise InputError(
            "Every candidate in docs must have the same number of features, but they have "
            f"{[matrix.shape[1] for matrix in matrices][:20]}."
        )
    whole = Field("docs", np.column_stack(is_given), None, table.locate)
    whole.require(whole.values[:, 0], "have a first candidate", "Remove that row.")
    rows = np.nonzero(_leading(whole.values, whole).T)[1]
    return Ragged(np.vstack(matrices)[np.argsort(rows, kind="stable")], whole.values.sum(1), whole)


def finite(fields: Sequence[Field]) -> np.ndarray:
    """Float32, as policies take them."""
    return side_by_side([features.in_float32(field.matrix(), field) for field in fields])


def _entries(field: Field) -> tuple[Field, np.ndarray]:
    """The entries of a column of lists, and how many each row has."""
    try:
        lists = field.lists()
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"{field.column} must hold lists of numbers: {error}") from None
    lengths, flat = pc.list_value_length(lists).fill_null(0).to_numpy(), pc.list_flatten(lists)
    ends = lengths.cumsum()
    is_nested = pa.types.is_nested(flat.type)
    values = pd.Series(pd.arrays.ArrowExtensionArray(flat)) if is_nested else flat.to_pandas()

    def locate(entry: int) -> str:
        return f"an entry of {field.locate(int(np.searchsorted(ends, entry, 'right')))}"

    return Field(field.role, values, field.column, locate), lengths


def _leading(is_given: np.ndarray, field: Field) -> np.ndarray:
    field.require(
        is_given[:, 1:] <= is_given[:, :-1], "be empty only in its last columns", "Move them up."
    )
    return is_given
