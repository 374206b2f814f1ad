"""The processes that share a job. Here there is one; `distributed` has many."""

from collections.abc import Mapping

import numpy as np

from recsim_ope.io import archives
from recsim_ope.io.archives import Arrays


class Workers:
    """All of them must make the same calls, in the same order."""

    index, count = 0, 1

    def gather(self, arrays: Mapping[str, np.ndarray]) -> list[Arrays]:
        """Every worker's arrays, of any shapes, in the workers' order."""
        return [dict(arrays)]

    def total[Nest](self, nest: Nest) -> Nest:
        """The sum over workers of a nest of arrays, whose shapes they all share."""
        return nest

    def first(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The first worker's. Rounding may differ between machines, and what is fitted must not."""
        return archives.listed("first", self.gather(archives.numbered("first", arrays))[0])

    def joined(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        """Every worker's rows, one after another."""
        return concatenated(self.gather(arrays))


def concatenated(parts: list[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
