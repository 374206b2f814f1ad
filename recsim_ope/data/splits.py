"""Finds an episode that lies in two chunks, without holding every id in memory."""

import math
import pathlib
import tempfile
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from recsim_ope.data.workers import Workers

_KEYS_AT_ONCE = 1_000_000


class Splits(NamedTuple):
    within_worker: bool  # Whether two of this worker's own chunks share an episode.
    across_workers: np.ndarray  # The key of one that two workers share, or nothing.


def find(keys_by_chunk: Iterable[np.ndarray], rows: int, workers: Workers) -> Splits:
    """From each chunk's distinct episode keys, which wait in temporary files, a range in each."""
    count = math.ceil(rows / _KEYS_AT_ONCE)
    edges = np.array([2**64 * number // count for number in range(1, count)], np.uint64)
    within = False
    with tempfile.TemporaryDirectory(prefix="recsim_ope.") as scratch:
        paths = [pathlib.Path(scratch, str(number)) for number in range(count)]
        for keys in keys_by_chunk:
            keys = np.sort(keys)
            for path, part in zip(paths, np.split(keys, keys.searchsorted(edges)), strict=True):
                with path.open("ab") as file:
                    file.write(part.tobytes())
        for path in paths:
            keys = np.fromfile(path, np.uint64)
            distinct = np.unique(keys)
            within |= len(distinct) < len(keys)
            everyone = np.sort(workers.joined({"keys": distinct})["keys"])
            if len(shared := everyone[1:][everyone[1:] == everyone[:-1]]):
                return Splits(within, shared[:1])
    return Splits(within, np.zeros(0, np.uint64))
