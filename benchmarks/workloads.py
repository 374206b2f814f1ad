"""One piece of work, timed in a process of its own. `benchmarks.speed` runs these.

python -m benchmarks.workloads NAME DIRECTORY

It prints a line of JSON. Most use only what the first release had, so they run there too.
"""

import dataclasses
import json
import pathlib
import resource
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import recsim_ope
from benchmarks import suite
from benchmarks.drift import Drift
from benchmarks.timing import seconds, warm_seconds

_SHARD_ROWS = 250_000
_AGENT = "slate_optimal_optimal_q"


@dataclasses.dataclass
class Work:
    """`call` gives each policy's value and interval."""

    call: Callable[[], list[tuple[float, list[float]]]]
    truth: list[float]
    is_warm: bool = False


def _evaluated(logs, targets, *arguments):
    return [(r.value, r.interval) for r in recsim_ope.evaluate(logs, targets, *arguments).values()]


def in_memory(_, rows, policies=1, is_warm=False, **shape) -> Work:
    world = Drift(**shape)
    arrays, gamma = world.logs(rows), 0.95 if world.length > 1 else 1
    targets = {str(n): world.target(arrays["state"], n) for n in range(policies)}
    truth = [world.truth(gamma, n) for n in range(min(policies, world.actions))]
    return Work(
        lambda: _evaluated(recsim_ope.Logs(**arrays), targets, gamma),
        np.resize(truth, policies).tolist(),
        is_warm,
    )


def frame_of(world: Drift, arrays: dict[str, np.ndarray]) -> pd.DataFrame:
    wide = [
        pd.DataFrame(arrays["state"]).add_prefix("state_"),
        pd.DataFrame(world.target(arrays["state"])).add_prefix("new_"),
    ]
    return pd.concat(wide, axis=1).assign(**{k: v for k, v in arrays.items() if v.ndim == 1})


def streamed(directory, rows) -> Work:
    world, shards = Drift(), directory / f"shards-{rows}"
    if not shards.exists():
        shards.mkdir()
        for shard in range(rows // _SHARD_ROWS):
            frame = frame_of(world, world.logs(_SHARD_ROWS, seed=shard + 1))
            frame["episode"] += shard * _SHARD_ROWS
            frame.to_parquet(shards / f"{shard:03}.parquet")
    return Work(
        lambda: _evaluated(recsim_ope.stream_logs(shards), {"new": "new_*"}, 0.95),
        [world.truth(0.95)],
    )


def cartpole(directory) -> Work:
    """It reads cartpole.npz from the directory."""
    (task,) = suite.load([directory / "cartpole.npz"])
    targets = dict(zip("abcd", task.targets, strict=True))
    call = partial(_evaluated, task.logs, targets, task.gamma, task.horizon)
    return Work(call, task.truth.tolist())


def slates(directory) -> Work:
    """The command, from start to report, on an agent and the myopic policy."""

    def command(line: str) -> None:
        subprocess.run(
            [sys.executable, "-P", "-mrecsim_ope", *line.split()],
            cwd=directory,
            check=True,
            capture_output=True,
        )

    def results(name: str) -> dict:
        return json.loads((directory / name / "results.json").read_text())

    policies = {"new": "agent/saved_model", "old": "myopic"}
    if not (directory / "sim").exists():
        command("simulate --policy random --episodes 5000 --seed 1 --log_budget --base_dir sim")
        command("train-agent --agent_name long_term --steps 1000000 --seed 1 --base_dir agent")
        for name, policy in policies.items():
            command(f"simulate --policy {policy} --episodes 20000 --base_dir {name}")

    def call():
        targets = " ".join(f"--target {name}={policy}" for name, policy in policies.items())
        command(f"evaluate --logs sim/logs.parquet {targets} --base_dir out")
        return [(found["value"], found["interval"]) for found in results("out").values()]

    return Work(call, [results(name)["return"] for name in policies])


def many_actions(_, rows, actions) -> Work:
    """Its target names one action a row, since a matrix of probabilities would fill the memory."""
    world = Drift(actions=actions)
    arrays = world.logs(rows)
    target = (arrays["state"][:, 0] > 0).astype(int)
    return Work(lambda: _evaluated(recsim_ope.Logs(**arrays), {"new": target}, 0.95), [np.nan])


def many_results(_, rows, policies, metrics, segments) -> Work:
    world = Drift(length=1)
    arrays = world.logs(rows)
    frame = frame_of(world, arrays).assign(segment=np.arange(rows) % segments)
    noise = np.random.default_rng(0).normal(size=(rows, metrics))
    rewards = pd.DataFrame(arrays["reward"][:, None] + noise).add_prefix("metric_")
    logs = recsim_ope.read_logs(frame.join(rewards), state="state_*", reward="metric_*")
    targets = {str(n): world.target(arrays["state"], n) for n in range(policies)}
    truth = [world.truth(1, n) for n in range(policies)]
    return Work(lambda: _evaluated(logs, targets, 1, None, 0, "segment"), truth)


def catalogue(_, rows, metrics, segments) -> Work:
    """Its states and items have enough features for all the products that weights can balance."""
    rng = np.random.default_rng(0)
    state, items = rng.normal(size=(rows, 16)), rng.normal(size=(300, 40))
    mean, action = state[:, :4] @ items[:, :4].T, rng.integers(len(items), size=rows)
    rewards = mean[np.arange(rows), action, None] + rng.normal(size=(rows, metrics))
    logs = recsim_ope.Logs(state, action, rewards, pscore=1 / len(items), items=items)
    targets, by = {"best": mean.argmax(1), "even": "uniform"}, np.arange(rows) % segments
    return Work(lambda: _evaluated(logs, targets, 1, None, 0, by), [mean.max(1).mean(), 0])


def long_horizon(_, rows, steps) -> Work:
    world = Drift()
    arrays = world.logs(rows)
    targets = {"new": world.target(arrays["state"])}
    return Work(lambda: _evaluated(recsim_ope.Logs(**arrays), targets, 1, steps), [np.nan])


def learner(_, rows, units=None, **shape) -> Work:
    world = Drift(**shape)
    arrays = world.logs(rows)
    logs, target = recsim_ope.Logs(**arrays), world.target(arrays["state"])

    def call():
        networks = (
            [
                recsim_ope.networks.DiscreteQFunction(world.actions, world.width, units),
                recsim_ope.networks.DiscreteStateActionWeightFunction(
                    world.actions, world.width, units
                ),
            ]
            if units
            else []
        )
        fitted = recsim_ope.learners.DiscreteDiceStateActionWightValueLearning(
            *networks, gamma=0.95
        )
        return [(fitted.fit_logs(logs, target).estimate_value(), [np.nan, np.nan])]

    return Work(call, [world.truth(0.95)])


def simulation(_, episodes, candidates=10, topics=20) -> Work:
    def call():
        simulator = recsim_ope.slate.InterestEvolution(candidates, topic_quality=[0] * topics)
        returns = recsim_ope.slate.simulate("myopic", episodes, 0, simulator).returns
        return [(returns.mean(), [np.nan, np.nan])]

    return Work(call, [np.nan])


def training(_, name, steps, users=16, candidates=10, **settings) -> Work:
    """Long enough for a few updates."""

    def call():
        slate = recsim_ope.slate
        config = slate.SlateQ.named(name, min_replay_history=1, update_period=users, **settings)
        trainer = slate.Trainer(config, 0, slate.InterestEvolution(candidates), users=users)
        return [(trainer.train(steps * users).loss, [np.nan, np.nan])]

    return Work(call, [np.nan])


def rankings(directory, count) -> Work:
    """It reads the slates that `benchmarks.open_bandit_speed` drew, with both policies' logits."""
    drawn = dict(np.load(directory / f"slates-{count}.npz"))
    request, item = np.indices(drawn["old"].shape).reshape(2, -1)
    frame = pd.DataFrame(drawn["context"][request]).add_prefix("context_")
    frame = frame.assign(request_id=request, item_id=item)
    shown = drawn["slate_id"] * drawn["old"].shape[1] + drawn["action"]
    frame = frame.assign(**{key: pd.Series(drawn[key], shown) for key in ("position", "reward")})
    frame = frame.assign(old=drawn["old"].ravel(), new=drawn["new"].ravel())

    def call():
        logs = recsim_ope.read_impressions(
            frame, features="context_*", logging_score="old", temperature=1
        )
        return _evaluated(logs, {"new": recsim_ope.policies.Scores("new", 1)})

    return Work(call, [np.nan])


ALL = {
    "1,000,000 one-step rows": partial(in_memory, rows=1_000_000, actions=20, length=1),
    "5,000 one-step rows, warm": partial(in_memory, rows=5_000, actions=10, length=1, is_warm=True),
    "100,000 multi-step rows": partial(in_memory, rows=100_000),
    "1,000,000 multi-step rows": partial(in_memory, rows=1_000_000),
    "5,000,000 streamed rows": partial(streamed, rows=5_000_000),
    "1,000 actions": partial(in_memory, rows=30_000, actions=1_000),
    "500 columns": partial(in_memory, rows=30_000, width=500),
    "50 policies": partial(in_memory, rows=30_000, policies=50),
    "cartpole": cartpole,
    "slates": slates,
    "10,000 rankings": partial(rankings, count=10_000),
    "100,000 rankings": partial(rankings, count=100_000),
    "limit: 5,000 actions": partial(many_actions, rows=10_000, actions=5_000),
    "limit: 10,000 results": partial(
        many_results, rows=10_000, policies=5, metrics=20, segments=99
    ),
    "limit: 100 segments of a catalogue": partial(catalogue, rows=10_000, metrics=3, segments=100),
    "limit: 100,000 steps": partial(long_horizon, rows=10_000, steps=100_000),
    "limit: a learner's 2,000 columns": partial(learner, rows=10_000, width=2_000),
    "limit: a learner's 5,000 actions": partial(learner, rows=10_000, actions=5_000),
    "limit: a learner's 5,000 units": partial(learner, rows=10_000, units=5_000),
    "limit: 2,000 columns": partial(in_memory, rows=10_000, width=2_000),
    "limit: 200 policies": partial(in_memory, rows=10_000, policies=200),
    "limit: the simulator's 100,000 candidates": partial(
        simulation, episodes=5, candidates=100_000
    ),
    "limit: the simulator's 1,000 topics": partial(simulation, episodes=200, topics=1_000),
    "limit: an agent's 100 million features": partial(
        training, name=_AGENT, steps=3, users=250, candidates=20_000
    ),
    "limit: an agent's batch of 100,000": partial(
        training, name=_AGENT, steps=3, batch_size=100_000
    ),
    "limit: an agent's 10,000 units": partial(
        training, name=_AGENT, steps=3, hidden_units=[10_000, 32]
    ),
    "limit: an agent's 10,000 atoms": partial(
        training, name="c51", steps=3, num_atoms=10_000, update_horizon=1
    ),
    "limit: an agent's 10,000 steps ahead": partial(
        training, name=_AGENT, steps=10_003, users=1, update_horizon=10_000
    ),
}


def main() -> None:
    work, found = ALL[sys.argv[1]](pathlib.Path(sys.argv[2])), []
    recsim_ope.evaluate  # noqa: B018 (imports are not timed)

    def call() -> None:
        found[:] = work.call()

    elapsed = warm_seconds(call)[0] if work.is_warm else seconds(call)
    values, intervals = map(np.array, zip(*found, strict=True))
    peaks = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    measured = {
        "seconds": elapsed,
        "megabytes": max(usage.ru_maxrss for usage in peaks) // 1024,
        "error": np.abs(values - work.truth).mean(),
        "width": np.ptp(intervals, axis=1).mean(),
    }
    print(json.dumps(measured))


if __name__ == "__main__":
    main()
