"""Off-policy evaluation tasks: a world, a logging policy and four targets.

    python -m benchmarks.tasks DIRECTORY

writes DIRECTORY/tuning/*.npz and DIRECTORY/held_out/*.npz. Settings of the
library are chosen on the first set only.
"""

import dataclasses
import pathlib
import sys
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks import worlds

Policy = Callable[[np.ndarray], np.ndarray]
Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Task:
    """Policies give action probabilities, or an action when `noise` is set.

    Episodes are shared out among `loggers`, whose actions get Gaussian `noise`.
    """

    world: worlds.World
    loggers: Sequence[Policy]
    targets: Sequence[Policy]
    gamma: float
    horizon: int
    episodes: int
    noise: float | None = None

    def _act(
        self, rng: worlds.Rng, output: np.ndarray, explore: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.noise is None:
            action = (output.cumsum(1)[:, :-1] < rng.random((len(output), 1))).sum(1)
            return action, output[np.arange(len(output)), action]
        shock = explore * rng.normal(size=output.shape)
        density = np.exp(-(shock**2) / 2) / (self.noise * np.sqrt(2 * np.pi))
        return output + self.noise * shock, density.prod(1)

    def _run(self, policies: Sequence[Policy], episodes: int, seed: int, explore: bool) -> Arrays:
        rng = np.random.default_rng(seed)
        state, episode, rows = self.world.reset(rng, episodes), np.arange(episodes), []
        for step in range(self.horizon):
            outputs = np.stack([policy(state) for policy in policies])
            action, pscore = self._act(
                rng, outputs[episode % len(policies), np.arange(len(state))], explore
            )
            after, reward, ended = self.world.step(rng, state, action)
            rows.append((state, action, reward, pscore, ended, episode, np.full(len(state), step)))
            state, episode = after[~ended], episode[~ended]
            if not len(state):
                break
        names = "state", "action", "reward", "pscore", "terminal", "episode", "step"
        return dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True))

    def returns(self, target: Policy, episodes: int = 20_000) -> np.ndarray:
        """Discounted returns from running `target` in the world."""
        run = self._run([target], episodes, seed=10**6, explore=False)
        return np.bincount(run["episode"], run["reward"] * self.gamma ** run["step"])

    def draw(self, seed: int) -> Arrays:
        """Fresh logs, episode after episode, with each target's choice on every row."""
        run = self._run(self.loggers, self.episodes, seed, explore=True)
        order = np.argsort(run["episode"], kind="stable")
        logs = {name: column[order] for name, column in run.items()}
        logs["target"] = np.stack([target(logs["state"]) for target in self.targets])
        logs["state"] = self.world.observe(logs["state"])
        return {k: v.astype(np.float32) if v.dtype.kind == "f" else v for k, v in logs.items()}


def discrete(
    world: worlds.World,
    best: Policy,
    actions: int,
    logging: Sequence[float],
    targets: Sequence[float],
    skew: float = 0.0,
    **settings: float,
) -> Task:
    """Policies that follow `best` but for a share of random actions, rare ones if `skew`."""
    usual = np.exp(-skew * np.arange(actions) / actions)

    def exploring(share: float) -> Policy:
        return lambda state: (
            (1 - share) * np.eye(actions)[best(state).astype(int)] + share * usual / usual.sum()
        )

    return Task(world, [*map(exploring, logging)], [*map(exploring, targets)], **settings)


def _continuous(
    world: worlds.World,
    best: Policy,
    logging: Sequence[float],
    targets: Sequence[float],
    **settings: float,
) -> Task:
    """Policies that apply a fraction of `best`."""

    def scaled(strength: float) -> Policy:
        return lambda state: strength * best(state)

    return Task(world, [*map(scaled, logging)], [*map(scaled, targets)], **settings)


def _regulator(states: int, actions: int, seed: int, clutter: int = 0, **settings: float) -> Task:
    world, gain = worlds.regulator(states, actions, seed)
    world = worlds.with_clutter(world, clutter, seed) if clutter else world
    return _continuous(
        world, lambda s: s[:, :states] @ gain, [0.15], [0, 0.15, 0.35, 0.7], noise=0.7, **settings
    )


def tabular(
    built: tuple[worlds.World, np.ndarray],
    actions: int,
    *shares: Sequence[float],
    **settings: float,
) -> Task:
    world, best = built
    return discrete(world, lambda s: best[s[:, 0].astype(int)], actions, *shares, **settings)


def _subscribers(
    features: int, items: int, seed: int, logging: Sequence[float], **settings: float
) -> Task:
    world, appeal = worlds.subscribers(features, items, seed)
    return discrete(
        world, lambda s: (s @ appeal).argmax(1), items, logging, [1, 0.7, 0.4, 0.1], **settings
    )


def _swing_up(state: np.ndarray) -> np.ndarray:
    angle, speed = state[:, :1], state[:, 1:2]
    energy = speed**2 / 2 - 15 * (1 - np.cos(angle))
    return np.where(abs(angle) < 0.5, -8 * angle - 2 * speed, -speed * energy).clip(-2, 2)


def _balance(state: np.ndarray) -> np.ndarray:
    return state[:, 2] + 0.25 * state[:, 3] + 0.02 * state[:, 1] > 0


def _restock(state: np.ndarray) -> np.ndarray:
    return ((1.6 * state[:, 1] - state[:, 0]) / 3).round().clip(0, 7)


TUNING: dict[str, Callable[[], Task]] = {
    "regulator_8": lambda: _regulator(8, 3, 1, gamma=1.0, horizon=20, episodes=1000),
    "pendulum_cluttered": lambda: _continuous(
        worlds.with_clutter(worlds.pendulum(), 6, 2),
        _swing_up,
        [0.4],
        [0, 0.3, 0.6, 0.9],
        noise=1.0,
        gamma=0.95,
        horizon=80,
        episodes=400,
    ),
    "car": lambda: discrete(
        worlds.mountain_car(False),
        lambda s: 2 * (s[:, 1] > 0),
        3,
        [0.3],
        [0.6, 0.4, 0.2, 0.0],
        gamma=0.99,
        horizon=300,
        episodes=200,
    ),
    "maze_8": lambda: tabular(
        worlds.maze(8, 3, 0.0, True),
        4,
        [0.4],
        [0.7, 0.5, 0.2, 0.0],
        gamma=0.98,
        horizon=100,
        episodes=1500,
    ),
    "cart_pole_undiscounted": lambda: discrete(
        worlds.cart_pole(),
        _balance,
        2,
        [0.6],
        [1.0, 0.8, 0.6, 0.3],
        gamma=1.0,
        horizon=80,
        episodes=400,
    ),
    "clinic_a": lambda: tabular(
        worlds.clinic(4),
        25,
        [0.7],
        [1.0, 0.7, 0.4, 0.1],
        skew=3,
        gamma=1.0,
        horizon=300,
        episodes=21_000,
    ),
    "subscribers_20": lambda: _subscribers(
        20, 10, 5, [0.9, 0.5], gamma=0.95, horizon=40, episodes=4000
    ),
    "one_step": lambda: _subscribers(10, 8, 6, [0.7], gamma=1.0, horizon=1, episodes=20_000),
    "regulator_cluttered": lambda: _regulator(
        5, 2, 11, clutter=10, gamma=0.9, horizon=50, episodes=500
    ),
    "car_continuous": lambda: _continuous(
        worlds.mountain_car(True),
        lambda s: np.tanh(200 * s[:, 1:]),
        [0.5, 0.8],
        [0.35, 0.5, 0.7, 1.0],
        noise=0.5,
        gamma=0.99,
        horizon=300,
        episodes=200,
    ),
    "acrobot": lambda: discrete(
        worlds.acrobot(),
        lambda s: 2 * (s[:, 3] > 0),
        3,
        [0.4],
        [0.8, 0.5, 0.3, 0.1],
        gamma=0.99,
        horizon=200,
        episodes=250,
    ),
    "maze_12": lambda: tabular(
        worlds.maze(12, 12, 0.01, False),
        4,
        [0.6, 0.2],
        [0.7, 0.5, 0.2, 0.0],
        gamma=1.0,
        horizon=60,
        episodes=1200,
    ),
    "cart_pole_cluttered": lambda: discrete(
        worlds.with_clutter(worlds.cart_pole(), 4, 13),
        _balance,
        2,
        [0.8, 0.5],
        [1.0, 0.8, 0.5, 0.2],
        gamma=0.97,
        horizon=150,
        episodes=400,
    ),
    "clinic_b": lambda: tabular(
        worlds.clinic(14),
        25,
        [0.9, 0.5],
        [1.0, 0.6, 0.3, 0.0],
        skew=2,
        gamma=1.0,
        horizon=300,
        episodes=21_000,
    ),
    "subscribers_50": lambda: _subscribers(
        50, 25, 15, [0.7], gamma=1.0, horizon=30, episodes=18_000
    ),
    "shop_rare_actions": lambda: discrete(
        worlds.shop(),
        _restock,
        8,
        [0.5],
        [0.9, 0.6, 0.3, 0.0],
        skew=5,
        gamma=1.0,
        horizon=30,
        episodes=800,
    ),
    "car_sparse": lambda: _continuous(
        worlds.mountain_car(True),
        lambda s: np.sign(s[:, 1:] + 0.002),
        [0.6],
        [0.4, 0.55, 0.75, 0.95],
        noise=0.6,
        gamma=0.995,
        horizon=250,
        episodes=250,
    ),
    "fishery": lambda: _continuous(
        worlds.fishery(),
        lambda s: s[:, :1] * s[:, 1:],
        [0.3, 0.6],
        [0.1, 0.25, 0.45, 0.8],
        noise=0.15,
        gamma=1.0,
        horizon=40,
        episodes=600,
    ),
}
HELD_OUT: dict[str, Callable[[], Task]] = {
    "regulator_6_actions": lambda: _regulator(12, 6, 21, gamma=0.95, horizon=40, episodes=800),
    "regulator_undiscounted": lambda: _regulator(6, 4, 22, gamma=1.0, horizon=50, episodes=400),
    "rover": lambda: _continuous(
        worlds.rover(),
        lambda s: np.tanh(3 * (1 - s)),
        [0.5],
        [0.3, 0.45, 0.65, 0.9],
        noise=0.6,
        gamma=0.97,
        horizon=60,
        episodes=700,
    ),
    "car_smooth": lambda: _continuous(
        worlds.mountain_car(True),
        lambda s: np.tanh(80 * s[:, 1:] + 0.2),
        [0.7],
        [0.45, 0.6, 0.8, 1.1],
        noise=0.4,
        gamma=0.985,
        horizon=250,
        episodes=300,
    ),
    "pendulum_undiscounted": lambda: _continuous(
        worlds.pendulum(),
        _swing_up,
        [0.5],
        [0.1, 0.4, 0.7, 1.0],
        noise=0.8,
        gamma=1.0,
        horizon=50,
        episodes=700,
    ),
    "queues": lambda: discrete(
        worlds.queues(),
        lambda s: ((s + 1) / worlds.SERVICE_RATES).argmin(1),
        4,
        [0.6],
        [0.9, 0.7, 0.4, 0.1],
        gamma=0.98,
        horizon=100,
        episodes=400,
    ),
    "maze_10": lambda: tabular(
        worlds.maze(10, 23, 0.0, False),
        4,
        [0.45],
        [0.7, 0.5, 0.25, 0.05],
        gamma=0.99,
        horizon=120,
        episodes=1200,
    ),
    "subscribers_12": lambda: _subscribers(12, 15, 24, [0.6], gamma=0.9, horizon=50, episodes=5000),
}


def write(directory: pathlib.Path, tasks: dict[str, Callable[[], Task]]) -> None:
    """Saves one draw of each task, with its targets' true values."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, build in tasks.items():
        task = build()
        returns = np.stack([task.returns(target) for target in task.targets])
        truth, error = returns.mean(1), returns.std(1) / np.sqrt(returns.shape[1])
        logs = task.draw(seed=1)
        np.savez(
            directory / name,
            **logs,
            truth=truth,
            truth_error=error,
            gamma=task.gamma,
            horizon=task.horizon,
        )
        print(
            name,
            len(logs["reward"]),
            "rows; truth",
            truth.round(3),
            "+-",
            error.round(3),
            flush=True,
        )


if __name__ == "__main__":
    write(pathlib.Path(sys.argv[1], "tuning"), TUNING)
    write(pathlib.Path(sys.argv[1], "held_out"), HELD_OUT)
