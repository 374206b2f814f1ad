"""Splits logs by user, into those to learn from and those to be judged on."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

from recsim_ope.data import summary
from recsim_ope.data.batch import GROUPS
from recsim_ope.data.requests import Impressions
from recsim_ope.data.streams import Stream
from recsim_ope.data.trajectories import Source, Trajectories
from recsim_ope.errors import InputError

# The seed and the next one deal users into groups and folds, of which each part needs them all.
_UNUSED_SEED = 2
_FEWEST_EPISODES = 10


def split(logs: Source[Any], share: float, seed: int) -> tuple[Source[Any], Source[Any]]:
    """The other users' episodes, and those of about that share of the users."""

    def part(is_held_out: bool) -> Source[Any]:
        if isinstance(logs, Impressions):
            return dataclasses.replace(logs, source=_Part(logs, share, seed, is_held_out))
        return _Part(logs, share, seed, is_held_out)

    parts = part(False), part(True)
    for one in parts:
        if not any(one.chunks) or one.facts.episodes < _FEWEST_EPISODES:
            raise InputError(
                f"The logs' {logs.facts.episodes:,} episodes are too few, or from too few users, "
                f"to hold out {share:.0%} of the users. Each part needs {_FEWEST_EPISODES} "
                "episodes at the very least."
            )
    return parts


class _Part[Chunk: Trajectories](Source[Chunk]):
    def __init__(self, whole: Source[Chunk], share: float, seed: int, is_held_out: bool) -> None:
        self.table, self.outcomes, self.workers = whole.table, whole.outcomes, whole.workers

        def chunks() -> Iterator[Chunk]:
            for chunk in whole.chunks:
                _, groups = chunk.keys_and_groups(seed + _UNUSED_SEED)
                if (kept := (groups < share * GROUPS) == is_held_out).any():
                    yield chunk.only(kept)

        self._chunks = Stream(chunks) if isinstance(whole.chunks, Stream) else [*chunks()]

    @property
    def chunks(self) -> Iterable[Chunk]:
        return self._chunks

    @functools.cached_property
    def facts(self) -> summary.LogSummary:  # type: ignore[override]
        return summary.merged((chunk.facts for chunk in self.chunks), self.workers)
