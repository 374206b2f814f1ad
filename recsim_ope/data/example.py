"""Simulated logs of a news app, for the demo and the docs.

Each day a reader is shown clickbait, news or an essay. Clickbait gets the most clicks but
wears down trust, and readers who lose trust leave. Readers are followed for 20 days.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

STATE = ["trust", "patience"]
ITEMS = np.array(["clickbait", "essay", "news"])
DAYS = 20
type Policy = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _mostly(item: np.ndarray, share: float) -> np.ndarray:
    return share * np.eye(len(ITEMS))[item] + (1 - share) / len(ITEMS)


POLICIES: dict[str, Policy] = {
    "tailored": lambda trust, patience: _mostly(
        np.where(trust > 1.5, 0, np.where(patience > 0, 1, 2)), 0.9
    ),
    "greedy": lambda trust, patience: _mostly(np.zeros(len(trust), int), 0.9),
    "even": lambda trust, patience: _mostly(np.zeros(len(trust), int), 0.0),
}


def _logging_policy(trust: np.ndarray, patience: np.ndarray) -> np.ndarray:
    return _mostly(np.where(patience > 0.5, 2, 0), 0.2)


def _simulate(policy: Policy, episodes: int, seed: int) -> pd.DataFrame:
    rng, days = np.random.default_rng(seed), []
    reader, (trust, patience) = np.arange(episodes), rng.normal(size=(2, episodes))
    for day in range(DAYS):
        probabilities, rows = policy(trust, patience), np.arange(len(reader))
        item = (probabilities.cumsum(1)[:, :-1] < rng.random((len(reader), 1))).sum(1)
        appeal = np.choose(item, [1.0, patience - 0.2, -0.2]) + 0.3 * trust
        clicked = rng.logistic(size=len(reader)) < appeal
        after = (
            0.9 * trust
            + clicked * np.array([-0.4, 0.5, 0.2])[item]
            + 0.1 * rng.normal(size=len(reader))
        )
        left = rng.logistic(size=len(reader)) > 3 + after
        columns = {
            "episode": reader,
            "step": day,
            "trust": trust,
            "patience": patience,
            "action": ITEMS[item],
        }
        days.append(
            pd.DataFrame(
                columns
                | {"reward": 1.0 * clicked, "terminal": left, "pscore": probabilities[rows, item]}
            )
        )
        reader, trust, patience = reader[~left], after[~left], patience[~left]
    return pd.concat(days).sort_values(["episode", "step"], ignore_index=True)


def example_logs(episodes: int = 2_000, seed: int = 0) -> pd.DataFrame:
    """Logs, with columns such as `tailored_news` for each new policy's probabilities."""
    frame = _simulate(_logging_policy, episodes, seed)
    for name, policy in POLICIES.items():
        frame[[f"{name}_{item}" for item in ITEMS]] = policy(*frame[STATE].to_numpy().T)
    return frame


def true_value(name: str, gamma: float, episodes: int = 100_000) -> float:
    """The mean discounted return from really running one of `POLICIES`."""
    frame = _simulate(POLICIES[name], episodes, seed=2**31)
    return float(frame["reward"] @ gamma ** frame["step"] / episodes)
