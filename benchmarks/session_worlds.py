"""Sessions with several clicks a request, whose future may depend on what was only shown."""

import dataclasses

import numpy as np
import pandas as pd

TARGETS = "catchy", "wholesome"
_APPEAL, _QUALITY = np.array([0.15, 0.2, 0.3, 0.4, 0.5]), np.array([1.0, 0.5, 0.2, -0.3, -1.0])
_SCORES = {"catchy": _APPEAL, "wholesome": _QUALITY, "old": np.zeros(5)}


@dataclasses.dataclass(frozen=True)
class Feed:
    """Goodwill sets the chance of staying. Clicks on good topics raise it, and bad ones lower it.

    Attributes:
      of_showing: how much an item does so when it is only shown, beside 1 for a click.
    """

    of_showing: float = 0.0

    def steps(self, ranker, sessions, seed):
        """A table for each step."""
        rng, step = np.random.default_rng(seed), 0
        session, goodwill = np.arange(sessions), rng.normal(0, 0.5, sessions)
        while len(session):
            topic = rng.integers(5, size=(len(session), 6))
            is_offered = np.arange(6) < rng.integers(4, 7, (len(session), 1))
            scores = np.where(
                is_offered, _SCORES[ranker][topic] + 1e-3 * rng.random(topic.shape), -9
            )
            place = np.argsort(np.argsort(-scores, 1), 1)
            is_shown = place < rng.integers(2, 4, (len(session), 1))
            click = is_shown & (rng.random(topic.shape) < _APPEAL[topic] * 0.8**place)
            change = ((click + self.of_showing * is_shown) * _QUALITY[topic]).sum(1)
            after = 0.7 * goodwill + 0.4 * change + rng.normal(0, 0.1, len(session))
            stays = rng.random(len(session)) < 0.8 + 0.12 * np.tanh(after)
            row, column = cells = np.nonzero(is_offered)
            yield pd.DataFrame(
                {
                    "request_id": 1_000 * session[row] + step,
                    "session": session[row],
                    "step": step,
                    "terminal": ~stays[row],
                    "goodwill": goodwill[row],
                    "item_id": 6 * topic[cells] + column,
                    "position": np.where(is_shown, place, np.nan)[cells],
                    "reward": click[cells] * 1,
                    **{name: of_topics[topic[cells]] for name, of_topics in _SCORES.items()},
                }
            )
            session, goodwill, step = session[stays], after[stays], step + 1

    def value(self, ranker, sessions=100_000):
        return sum(table.reward.sum() for table in self.steps(ranker, sessions, 10**6)) / sessions

    def arguments(self, sessions, seed):
        """For `read_impressions`."""
        table = pd.concat(self.steps("old", sessions, seed), ignore_index=True)
        roles = {"episode": "session", "step": "step", "features": "goodwill"}
        return {"source": table, "logging_score": "old", "temperature": 1, **roles}
