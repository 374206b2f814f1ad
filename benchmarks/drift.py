"""Logs of any size and shape, with true values. It needs only NumPy, so peers can draw them too.

The state drifts, and each action pushes its first column. Actions are logged at random.
"""

import dataclasses

import numpy as np

_TRUTH_STEPS = 2_000_000


@dataclasses.dataclass(frozen=True)
class Drift:
    """With 0 `actions`, the action is continuous."""

    width: int = 8
    actions: int = 5
    length: int = 50

    def target(self, state: np.ndarray, number: int = 0) -> np.ndarray:
        """Half the time it takes one of two actions, by the sign of the first column."""
        if not self.actions:
            return state[:, :1] / 2
        probabilities = np.full((len(state), self.actions), 0.5 / self.actions, np.float32)
        probabilities[np.arange(len(state)), self._favourite(state, number)] += 0.5
        return probabilities

    def _favourite(self, state: np.ndarray, number: int) -> np.ndarray:
        return ((state[:, 0] > 0) + number) % self.actions

    def _run(self, episodes: int, width: int, rng: np.random.Generator, number: int | None):
        """The states, actions and mean rewards of each step, under a target or else at random."""
        state = rng.normal(size=(episodes, width))
        for _ in range(self.length):
            if not self.actions:
                action = rng.normal(size=episodes) if number is None else state[:, 0] / 2
            else:
                action = rng.integers(self.actions, size=episodes)
                if number is not None:
                    keeps = rng.random(episodes) < 0.5
                    action = np.where(keeps, action, self._favourite(state, number))
            yield state, action, 1 + np.tanh(state[:, 0]) + np.sin(action + state[:, 1])
            state = 0.8 * state + 0.5 * rng.normal(size=state.shape)
            state[:, 0] += 0.3 * np.cos(action)

    def logs(self, rows: int, seed: int = 1) -> dict[str, np.ndarray]:
        """The arguments of `Logs`."""
        rng = np.random.default_rng(seed)
        shape = rows // self.length, self.length
        state, mean = np.empty((*shape, self.width)), np.empty(shape)
        action = np.empty(shape, int if self.actions else float)
        for t, step in enumerate(self._run(shape[0], self.width, rng, None)):
            state[:, t], action[:, t], mean[:, t] = step
        state, action, mean = state.reshape(rows, -1), action.ravel(), mean.ravel()
        density = np.exp(-(action**2) / 2) / (2 * np.pi) ** 0.5
        return {
            "state": state,
            "action": action if self.actions else action[:, None],
            "reward": mean + rng.normal(size=rows),
            "episode": np.arange(rows) // self.length,
            "step": np.arange(rows) % self.length,
            "terminal": np.full(rows, self.length == 1),
            "pscore": np.full(rows, 1 / self.actions) if self.actions else density,
        }

    def truth(self, gamma: float, number: int = 0) -> float:
        steps = self._run(_TRUTH_STEPS // self.length, 2, np.random.default_rng(0), number)
        return float(sum(gamma**t * mean.mean() for t, (*_, mean) in enumerate(steps)))
