"""Random draws that depend on episode ids and the seed, not on how rows are ordered or split."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from recsim_ope.data.workers import Workers, concatenated
from recsim_ope.io.archives import Arrays

_ODD = 0x9E3779B97F4A7C15
# Each row's rank, and a function that gives the arrays for some of those rows.
type Ranked = tuple[np.ndarray, Callable[[np.ndarray], Arrays]]


def episode_keys(ids: np.ndarray, seed: int) -> np.ndarray:
    """A random 64-bit number for each id."""
    if ids.dtype.kind == "f":
        whole = ids.astype(np.int64)
        ids = np.where(whole == ids, whole, ids.astype(np.float64).view(np.int64))
    elif ids.dtype == object:  # Integers beyond int64. Those within it keep their bits.
        ids = np.array([(n + (abs(n) >> 64) * _ODD) % 2**64 for n in ids], np.uint64)
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    ids = ids.astype({"U": object, "i": np.int64, "u": np.uint64}.get(ids.dtype.kind, ids.dtype))
    return pd.util.hash_array(pd.util.hash_array(ids, categorize=False) + salt)


def lots(key: np.ndarray) -> np.ndarray:
    """A number from 0 to 1 for each episode, independent of its group."""
    return key / 2.0**64


def row_ranks(key: np.ndarray, step: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(key + step.astype(np.uint64))


def first(ranks: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` lowest ranks, in order."""
    rows = np.argpartition(ranks, count)[:count] if count < len(ranks) else np.arange(len(ranks))
    return rows[np.argsort(ranks[rows])]


def lowest(chunks: Iterable[Ranked], count: int, workers: Workers) -> Arrays:
    """The `count` rows of lowest rank, over all chunks and workers, in order."""

    def cut_down(arrays: Arrays) -> Arrays:
        rows = first(arrays["rank"], count)
        return {name: array[rows] for name, array in arrays.items()}

    kept: list[Arrays] = []
    ceiling = np.iinfo(np.uint64).max
    for ranks, fetch in chunks:
        rows = first(ranks, count)
        rows = rows[ranks[rows] <= ceiling]
        if len(rows) or not kept:
            kept.append(fetch(rows) | {"rank": ranks[rows]})
        if sum(len(part["rank"]) for part in kept) >= 2 * count:
            kept = [cut_down(concatenated(kept))]
            ceiling = kept[0]["rank"][-1]
    mine = kept[0] if len(kept) == 1 else cut_down(concatenated(kept))
    return mine if workers.count == 1 else cut_down(workers.joined(mine))
