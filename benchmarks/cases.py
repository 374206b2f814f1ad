"""What `benchmarks.everything` times. The inputs are random, and no setting was chosen on them."""

import pathlib
import resource
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

import recsim_ope
from benchmarks import ops as op_inputs
from benchmarks import segment_worlds, slates, suite
from benchmarks.drift import Drift
from benchmarks.timing import run_command, seconds, warm_seconds
from benchmarks.workloads import frame_of
from recsim_ope import learners, ops, slate

# A name and a call; then, if there is a peer, its name and a function that gives its seconds.
Calls = Iterator[tuple[Any, ...]]


class Case(NamedTuple):
    name: str
    calls: Callable[[bool], Calls]


ALL: list[Case] = []


def case(**sizes: dict[str, Any]) -> Callable[[Callable[..., Calls]], None]:
    return lambda calls: ALL.extend(
        Case(f"{calls.__name__}, {name}".replace("_", " "), partial(calls, **size))
        for name, size in sizes.items()
    )


def _task(rows: int, width: int = 8, actions: int = 5, length: int = 50) -> dict[str, np.ndarray]:
    """`Drift`'s logs and one target, as `suite` stores tasks."""
    world = Drift(width, actions, length)
    logs = world.logs(rows)
    return logs | {"target": world.target(logs["state"])[None]}


def _warm(call: Callable[[], Any]) -> Callable[[], float]:
    return lambda: warm_seconds(call, rounds=1)[0]


def _peer(name: str, kind: str, task: dict[str, np.ndarray], wanted: bool) -> tuple[Any, ...]:
    def run() -> float:
        # Only its time is used, so the truth is a stand-in.
        np.savez(path := pathlib.Path("task.npz").resolve(), **task, gamma=0.95, truth=[0, 1])
        return suite.run_peer(kind, "best_dice", path)[1]

    return (name, run) if wanted else ()


@case(
    small={"batch": 32, "documents": 10, "size": 3},
    large={"batch": 256, "documents": 2_000, "size": 10},
)
def op(_: bool, batch: int, documents: int, size: int) -> Calls:
    for name in ops.__all__:
        if name.startswith("compute_target"):
            yield (
                name,
                partial(getattr(ops, name), *op_inputs.slate_arguments(batch, documents, size)),
            )
        if name.startswith("select"):
            yield name, partial(getattr(ops, name), *op_inputs.selection_arguments(documents, size))
    states, labels = (
        op_inputs.slate_arguments(1, documents, size)[4][0, ..., 0],
        tf.range(documents) % size,
    )
    for name in ("score_documents_tf", "score_documents"):
        yield name, partial(getattr(ops, name), states[0].numpy(), states[1:].numpy())
    yield (
        "compute_probs_tf",
        partial(ops.compute_probs_tf, tf.range(size)[:, None], tf.ones(documents), 1.0),
    )
    yield (
        "project_distribution",
        partial(ops.project_distribution, *op_inputs.projection_arguments(batch, documents)),
    )
    episode = types.SimpleNamespace(train_labels=labels, train_class_ids=labels)
    yield "compute_episode_stats", partial(ops.compute_episode_stats, episode)


@case(**{"2,000 rows": {"rows": 2_000}, "300,000 rows": {"rows": 300_000}})
def read(_: bool, rows: int) -> Calls:
    frame = frame_of(Drift(), task := _task(rows))
    frame.to_csv("logs.csv", index=False)
    frame.to_parquet("logs.parquet")
    frame.to_json("logs.jsonl", orient="records", lines=True)
    np.savez("logs.npz", **task)
    readers = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "jsonl": partial(pd.read_json, lines=True),
    }
    for suffix, reader in readers.items():
        path = f"logs.{suffix}"
        yield (
            suffix,
            partial(recsim_ope.read_logs, path),
            "pandas, unchecked",
            _warm(partial(reader, path)),
        )
    yield "npz", partial(recsim_ope.read_logs, "logs.npz")
    yield "DataFrame", partial(recsim_ope.read_logs, frame)
    yield "stream_logs", lambda: recsim_ope.stream_logs("logs.parquet").summary()
    slate.simulate("random", rows // 71, logs="slates.parquet")
    yield (
        "slate Parquet",
        partial(slate.read_logs, "slates.parquet"),
        "pandas, unchecked",
        _warm(partial(pd.read_parquet, "slates.parquet")),
    )
    pathlib.Path("log.tfrecord.gz").write_bytes(
        (suite.ROOT / "tests/files/recsim_episodes.tfrecord.gz").read_bytes() * (rows // 3_650 + 1)
    )
    yield "TFRecord, a tenth of the rows", partial(slate.read_logs, "log.tfrecord.gz")


@case(
    **{
        f"{kind} {sees}, {rows:,} rows": {"kind": kind, "sees": sees, "rows": rows}
        for kind, sees, rows in [
            *(
                (kind, sees, 2_000)
                for kind in ("Discrete", "Continuous")
                for sees in ("StateAction", "State")
            ),
            ("Discrete", "StateAction", 200_000),
            ("Continuous", "State", 200_000),
        ]
    }
)
def learner(peers: bool, kind: str, sees: str, rows: int) -> Calls:
    task, build = (
        _task(rows, actions=5 * (kind == "Discrete")),
        getattr(learners, f"{kind}Dice{sees}WightValueLearning"),
    )
    fitted, logs = build(gamma=0.95), suite.as_logs(task)
    peer = _peer("SCOPE-RL", "state" if sees == "State" else "state_action", task, peers)
    yield "fit", partial(fitted.fit_logs, logs, task["target"][0]), *peer
    inputs = {name: task[name] for name in ("state", "action")[: 1 + (sees != "State")]}
    yield "predict_value, 1 row", partial(fitted.predict_value, *(a[:1] for a in inputs.values()))
    yield "predict, every row", partial(fitted.predict, *inputs.values())
    yield "save and load", lambda: fitted.save("q", "w") or build().load("q", "w")
    yield "export", partial(fitted.export, "model")
    model = tf.saved_model.load("model")
    for count in (1, 2_000):
        tensors = {
            name: tf.cast(a[:count], tf.float32 if a.ndim == 2 else tf.int32)
            for name, a in inputs.items()
        }
        yield f"served, {count:,} rows", partial(model.signatures["serving_default"], **tensors)
    if rows < 10_000 and sees != "State":
        gradient = build(gamma=0.95, solver="gradient")
        yield (
            "gradient solver, 10,000 steps",
            partial(gradient.fit_logs, logs, task["target"][0], np.inf),
        )


@case(**{"200 in a row": {}})
def fits(_: bool) -> Calls:
    task = _task(500)
    logs = suite.as_logs(task)

    def fit(count: int) -> None:
        for seed in range(count):
            fitted = learners.DiscreteDiceStateActionWightValueLearning(gamma=0.95)
            fitted.fit_logs(logs, task["target"][0], random_state=seed).predict(
                logs.state, logs.action
            )

    yield "the first 10, twice", partial(fit, 10)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    yield "180 more", partial(fit, 180)
    print(
        "The peak grew by "
        f"{(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024:.0f} MB."
    )


@case(
    **{
        "2,000 rows": {"rows": 2_000},
        "200,000 rows": {"rows": 200_000},
        "10,000 steps": {"rows": 300_000, "length": 10_000, "gamma": 1},
    }
)
def evaluate(peers: bool, gamma: float = 0.95, **sizes: int) -> Calls:
    task, reports = _task(**sizes), []
    logs, targets = suite.as_logs(task), {"new": task["target"][0]}
    peer = _peer("d3rlpy", "fqe", task, peers)
    yield "evaluate", lambda: reports.append(recsim_ope.evaluate(logs, targets, gamma)), *peer
    yield "one return distribution", reports[0]["new"].evidence.distribution
    yield "to_html", reports[0].to_html


@case(
    **{
        f"{kind}, {size:,} episodes": {"world": world, "size": size}
        for kind, world, sizes in [
            ("one step", segment_worlds.offers, (3_000, 300_000)),
            ("twelve steps", segment_worlds.readers, (300, 15_000)),
            ("rankings", segment_worlds.shop, (3_000, 50_000)),
        ]
        for size in sizes
    }
)
def decision(_: bool, world: Callable[..., pd.DataFrame], size: int) -> Calls:
    """From a Parquet file, which every call reads."""
    world(size, 0).to_parquet("logs.parquet")
    read = partial(segment_worlds.read, world, "logs.parquet")
    targets, is_ranking = {"new": segment_worlds.target(world)}, world is segment_worlds.shop
    unknown = {"logging_score": None, "temperature": None} if is_ranking else {"pscore": None}
    yield "evaluate", lambda: recsim_ope.evaluate(read("click"), targets)
    yield "with fitted propensities", lambda: recsim_ope.evaluate(read("click", **unknown), targets)
    yield "five metrics by country", lambda: recsim_ope.evaluate(read(), targets, by="country")
    yield "improve", lambda: recsim_ope.improve(read("click"))
    flags = ["--logs", "logs.parquet", "--reward", "click", "--target", f"new={targets['new']}"]
    flags += ["--features", "x_*", "--logging_score", "old"] if is_ranking else ["--state", "x_*"]
    for name in ("evaluate", "train-policy"):
        yield f"recsim-ope {name}", partial(run_command, name, *flags, "--base_dir", name)


@case(
    **{
        "100 users": {"users": 100},
        "20,000 users": {"users": 20_000},
        "1,000 candidates": {"users": 200, "candidates": 1_000, "size": 10},
    }
)
def simulator(_: bool, users: int, candidates: int = 10, size: int = 3) -> Calls:
    run = partial(slate.simulate, "random", users, 0, slate.InterestEvolution(candidates, size))
    slates.recsim_steps(1)
    few = 2_000 // candidates
    yield (
        "simulate",
        run,
        "RecSim, scaled up",
        lambda: (
            seconds(partial(slates.recsim_steps, few, "random", candidates, size)) * users / few
        ),
    )
    if users < 1_000:
        yield "and write the logs", partial(run, logs="logs.parquet")


@case(
    **{
        name: {"name": name}
        for name in (
            "slate_topk_sarsa",
            "slate_greedy_greedy_q",
            "slate_optimal_optimal_q",
            "long_term",
            "c51",
        )
    },
    **{"long_term, 1,000 candidates": {"name": "long_term", "candidates": 1_000, "size": 10}},
)
def agent(peers: bool, name: str, candidates: int = 10, size: int = 3) -> Calls:
    config = slate.SlateQ.named(
        name, min_replay_history=3_000, epsilon_decay_period=1, epsilon_train=0.01
    )
    trainer, steps = (
        slate.Trainer(config, 0, slate.InterestEvolution(candidates, size)),
        25_600 if candidates == 10 else 5_120,
    )
    peer = ("RecSim", lambda: steps / slates.recsim_training_rate()) * (
        peers and name == "slate_optimal_optimal_q"
    )
    yield f"{steps:,} steps", lambda: trainer.train(trainer.agent.steps + steps), *peer
    yield "export", partial(trainer.agent.export, "model")
    model, rng = tf.saved_model.load("model"), np.random.default_rng(0)
    for users in (1, 1_000):
        user, docs = (
            rng.uniform(-1, 1, (users, 20)),
            np.eye(20)[rng.integers(20, size=(users, candidates))],
        )
        yield f"slates for {users:,}", partial(trainer.agent, user, docs)
        tensors = {"user": tf.cast(user, tf.float32), "docs": tf.cast(docs, tf.float32)}
        yield f"served, for {users:,}", partial(model.signatures["serving_default"], **tensors)


@case(**{"in RecSim's environment": {}})
def protocol(peers: bool) -> Calls:
    env = slates.recsim_environment()
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    made = slate.create_agent(
        "slate_optimal_optimal_q", **spaces, min_replay_history=200, epsilon_decay_period=1
    )
    peer = ("RecSim", lambda: 3_000 / slates.recsim_training_rate()) * peers
    yield "3,000 steps", partial(slate.run, made, env, steps=3_000), *peer


@case(small={"rows": 2_000}, large={"rows": 100_000})
def command(_: bool, rows: int) -> Calls:
    frame_of(Drift(), _task(rows)).to_parquet("logs.parquet")
    read_flags = "--logs", "logs.parquet", "--gamma", 0.95, "--target", "new_*"
    if rows < 10_000:
        yield "--help", partial(run_command, "evaluate", "--help")
        yield (
            "a mistyped column",
            partial(run_command, "evaluate", *read_flags, "--reward", "rewrad", status=2),
        )
        yield "demo", partial(run_command, "demo", "--base_dir", "demo")
    for name in ("train-dice", "evaluate"):
        yield f"{name}, {rows:,} rows", partial(run_command, name, *read_flags, "--base_dir", name)
    yield (
        f"simulate, {rows // 70:,} sessions",
        partial(
            run_command, "simulate", "--episodes", rows // 70, "--log_budget", "--base_dir", "sim"
        ),
    )
    yield (
        "evaluate, those slates",
        partial(run_command, "evaluate", "--logs", "sim/logs.parquet", "--target", "myopic"),
    )
    runs = iter("ab")
    yield (
        f"train-agent, {rows + 20_000:,} steps",
        lambda: run_command("train-agent", "--steps", rows + 20_000, "--base_dir", next(runs)),
    )
