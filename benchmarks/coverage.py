"""How often intervals hold the truth, and how well the verdict tells.

    python -m benchmarks.coverage [--draws 100] [CASE...]

Most cases are held-out tasks at a third of their size. Each fresh draw values one of the
task's four targets, in turn. Those with a flaw show what the verdict lets through.
"""

import argparse
import collections
import dataclasses
from collections.abc import Callable

import numpy as np

import recsim_ope
from benchmarks import suite, tasks, worlds
from benchmarks.timing import print_row


def _smaller(name: str, factor: int = 3) -> tasks.Task:
    task = (tasks.TUNING | tasks.HELD_OUT)[name]()
    return dataclasses.replace(task, episodes=task.episodes // factor)


def _timid(name: str) -> tasks.Task:
    """Logged by the last target, with next to no exploration."""
    task = _smaller(name)
    return dataclasses.replace(task, loggers=task.targets[-1:], noise=task.noise and 0.05)


def _blind(name: str, kept: list[int]) -> tasks.Task:
    """Logs only some columns of the state."""
    task = _smaller(name)
    return dataclasses.replace(
        task, world=dataclasses.replace(task.world, observe=lambda state: state[:, kept])
    )


def _rare_clicks() -> tasks.Task:
    """One step, 20 items of which most are seldom shown, and about 60 clicks in all."""
    rates = np.random.default_rng(0).uniform(0.002, 0.012, 20)

    def step(rng: worlds.Rng, state: np.ndarray, action: np.ndarray) -> worlds.Step:
        return state, 1.0 * (rng.random(len(state)) < rates[action]), np.ones(len(state), bool)

    def favouring(slope: float) -> tasks.Policy:
        odds = np.exp(-slope * np.arange(20))
        return lambda state: np.tile(odds / odds.sum(), (len(state), 1))

    world = worlds.World(lambda rng, n: rng.integers(3, size=(n, 1)), step)
    return tasks.Task(
        world, [favouring(0.2)], [*map(favouring, (0, 0.05, 0.1, 0.3))], 1.0, 1, 10_000
    )


CASES: dict[str, Callable[[], tasks.Task]] = {
    "regulator_undiscounted": lambda: _smaller("regulator_undiscounted"),
    "rover": lambda: _smaller("rover"),
    "maze_10": lambda: _smaller("maze_10"),
    "queues": lambda: _smaller("queues"),
    "rare_clicks": _rare_clicks,
    "flaw_timid_regulator": lambda: _timid("regulator_cluttered"),
    "flaw_timid_shop": lambda: _timid("shop_rare_actions"),
    "flaw_blind_shop": lambda: _blind("shop_rare_actions", [1]),
    "flaw_blind_cart_pole": lambda: _blind("cart_pole_cluttered", [0, 2]),
    "flaw_few_episodes": lambda: _smaller("maze_12", 60),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--draws", type=int, default=100, help="an eighth as many for flawed cases")
    options = parser.parse_args()
    print_row(
        [
            "case",
            "draws",
            "covered",
            "width / mean error",
            "called reliable",
            "of those, covered",
            "first reasons",
        ]
    )
    for name in options.cases:
        task, rows = CASES[name](), []
        faults: collections.Counter[str] = collections.Counter()
        truths = [task.returns(target, 2_000_000 // task.horizon).mean() for target in task.targets]
        for draw in range(options.draws // 8 if name.startswith("flaw") else options.draws):
            arrays, policy = task.draw(seed=1000 + draw), draw % 4
            result = recsim_ope.evaluate(
                suite.as_logs(arrays), {"": arrays["target"][policy]}, task.gamma, task.horizon
            )[""]
            low, high = result.interval
            faults.update([] if result.reliable else [" ".join(result.reasons[0].split()[:4])])
            rows.append(
                (
                    low <= truths[policy] <= high,
                    high - low,
                    abs(result.value - truths[policy]),
                    result.reliable,
                )
            )
        covered, width, error, reliable = np.transpose(rows)
        print_row(
            [
                name,
                len(rows),
                int(covered.sum()),
                width.mean() / error.mean(),
                int(reliable.sum()),
                int(covered @ reliable),
                dict(faults),
            ]
        )


if __name__ == "__main__":
    main()
