"""Recognises a time limit that the logs mark as terminal, as Gym's `done` does."""

import math
from typing import Any, NamedTuple

import numpy as np

from recsim_ope.data import sampling
from recsim_ope.data.summary import LogSummary
from recsim_ope.data.trajectories import Source, Trajectories

_ROWS = 40_000


class TimeLimit(NamedTuple):
    """The step by which every episode ends; infinite if there is none.

    Attributes:
      is_hidden: whether the state lacks a clock that would explain those endings. Then a
        finite horizon does, and the episodes count as cut.
    """

    steps: float = math.inf
    is_hidden: bool = False

    def remarks(self, horizon: float | None) -> list[str]:
        """For a user who asked for that horizon."""
        if horizon is None or horizon <= self.steps:
            return []
        return [
            f"Every logged episode ends by step {self.steps:g}, so the value is of {self.steps:g} "
            f"steps, not {horizon:g}. If those episodes were only cut there, do not mark them "
            "terminal."
        ]


def find(source: Source[Any]) -> TimeLimit:
    if not _exists(source.facts):
        return TimeLimit()
    return TimeLimit(source.facts.longest, not _shows_in_state(source))


def _exists(facts: LogSummary) -> bool:
    """Whether all the longest episodes are terminal, and far more end there than a step earlier."""
    return facts.longest > 1 and facts.final_ended == facts.final >= 10 + 3 * facts.penultimate


def _shows_in_state(source: Source[Any]) -> bool:
    """Whether a column of the state, or a sum of them, tells the final rows from those before."""

    def last_two_steps(logs: Trajectories) -> sampling.Ranked:
        episodes, longest = logs.episodes, logs.facts.longest
        episode, step = np.nonzero(episodes.lengths[:, None] >= [longest - 1, longest])
        rows = episodes.order[episodes.bounds[episode] + longest - 2 + step]
        return (
            sampling.row_ranks(sampling.episode_keys(episodes.ids[episode], 0), step),
            lambda some: {"state": logs.states_at(rows[some]), "is_final": step[some] == 1},
        )

    drawn = sampling.lowest(map(last_two_steps, source.chunks), _ROWS, source.workers)
    state, is_final = drawn["state"].astype(np.float64), drawn["is_final"]
    state = (state - state.mean(0)) / np.where(np.ptp(state, axis=0) > 0, state.std(0), 1)
    clocks = np.c_[state, state @ np.linalg.lstsq(state, is_final - is_final.mean())[0]]
    late, early = clocks[is_final], clocks[~is_final]
    return bool(((late.min(0) > early.max(0)) | (late.max(0) < early.min(0))).any())
