"""`improve`, beside the true value of what it learns and beside its peers.

python -m benchmarks.improvement {actions,slates,next_round,rankings,indifferent} [SEEDS [NAME...]]
python -m benchmarks.improvement peer [NAME...]
"""

import functools
import json
import pathlib
import subprocess
import sys
import tempfile
import time

import lightgbm
import numpy as np
import pandas as pd

import recsim_ope
from benchmarks import learning_tasks, ranking_worlds, suite
from benchmarks.timing import print_row
from recsim_ope import slate
from recsim_ope.improvement import Improvement

_TRUTH_EPISODES, _TRUTH_REQUESTS = 4_000, 60_000
_ACTION_TASKS = [*learning_tasks.GYM, *learning_tasks.TRAPS, *learning_tasks.HELD_OUT_TRAPS]
_SLATE_CASES = {
    "budget logged": (True, "long_term"),
    "budget hidden": (False, "long_term"),
    "budget logged, c51": (True, "c51"),
}
_RANKING_WORLDS = ["feed", "search", "carousel", *ranking_worlds.HELD_OUT]


def _timed(logs, *arguments, **settings):
    start = time.perf_counter()
    return recsim_ope.improve(logs, *arguments, **settings), time.perf_counter() - start


def _verdicts(runs):
    """From each draw's result, true value and seconds."""
    held = [result.interval[0] <= truth <= result.interval[1] for result, truth, _ in runs]
    reliable = [result.reliable for result, _, _ in runs]
    better = sum(result.conclusion == "better" for result, _, _ in runs)
    counts = sum(held), sum(reliable), np.sum(np.array(reliable) & ~np.array(held)), better
    return *(f"{count}/{len(runs)}" for count in counts), np.median([run[2] for run in runs])


_VERDICTS = "interval holds", "reliable", "reliable and misses", "better", "seconds"


def _true_return(task, policy):
    return task.returns(lambda state: policy(task.world.observe(state)), _TRUTH_EPISODES).mean()


def _ends(task):
    """The true returns of the logging policy and of the best."""
    policies = *task.loggers, *task.targets
    return [task.returns(policy, _TRUTH_EPISODES).mean() for policy in policies]


def actions(seeds, names):
    print_row(["task", "logged", "best", "share of the gain", "least", *_VERDICTS])
    for name in names or _ACTION_TASKS:
        task, runs = learning_tasks.TASKS[name](), []
        for seed in range(seeds):
            found, seconds = _timed(suite.as_logs(task.draw(seed)), task.gamma, task.horizon)
            runs.append((found.result, _true_return(task, found.policy), seconds))
        logged, best = _ends(task)
        shares = [(truth - logged) / (best - logged) for _, truth, _ in runs]
        print_row([name, logged, best, np.mean(shares), min(shares), *_verdicts(runs)])


def peer(names):
    """Each side in a new process, on the same logs. NAME=LOGS.npz takes them from a file."""
    print_row(["task", "share of the gain", "seconds", "CQL's share", "CQL's seconds"])
    for name, _, given in (name.partition("=") for name in names or _ACTION_TASKS):
        task = learning_tasks.TASKS[name]()
        logged, best = _ends(task)
        with tempfile.TemporaryDirectory() as scratch:
            path, cells = given or pathlib.Path(scratch, "logs.npz"), []
            if not given:
                np.savez(path, **task.draw(seed=0))
            ours = sys.executable, "-mbenchmarks.improvement", "once"
            for side in (ours, (".venv-peers/bin/python", "-mbenchmarks.cql_peer")):
                done = subprocess.run([*side, name, path], capture_output=True, check=True)
                run = json.loads(done.stdout)
                cells += [(run["value"] - logged) / (best - logged), run["seconds"]]
        print_row([name, *cells])


def once(name, path):
    task = learning_tasks.TASKS[name]()
    found, seconds = _timed(suite.as_logs(dict(np.load(path))), task.gamma, task.horizon)
    print(json.dumps({"value": _true_return(task, found.policy), "seconds": seconds}))


def slates(seeds, names):
    print_row(["logs", "logged", "myopic", "true return", "least", *_VERDICTS])
    plain = [slate.simulate(name, 20_000).returns.mean() for name in ("random", "myopic")]
    for name in names or _SLATE_CASES:
        (log_budget, agent_name), runs = _SLATE_CASES[name], []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as scratch:
                path = pathlib.Path(scratch, "logs.parquet")
                slate.simulate("random", 5_000, seed, logs=path, log_budget=log_budget)
                settings = Improvement(agent_name=agent_name)
                found, seconds = _timed(slate.read_logs(path), settings=settings)
            truth = slate.simulate(found.policy, _TRUTH_EPISODES, seed=10**6).returns.mean()
            runs.append((found.result, truth, seconds))
        truths = [truth for _, truth, _ in runs]
        print_row([name, *plain, np.mean(truths), min(truths), *_verdicts(runs)])


def next_round(seeds, names):
    """Values other policies from the logs of a learned one that explores."""
    print_row(["seed", "target", "true return", "value", "low", "high", "reliable"])
    truths = {name: slate.simulate(name, 20_000).returns.mean() for name in ("random", "myopic")}
    with tempfile.TemporaryDirectory() as scratch:
        path = pathlib.Path(scratch, "logs.parquet")
        slate.simulate("random", 5_000, logs=path, log_budget=True)
        best = recsim_ope.improve(slate.read_logs(path)).policy
        truths["best"] = slate.simulate(best, 20_000).returns.mean()
        for seed in range(1, 1 + seeds):
            slate.simulate(best.exploring(0.3), 5_000, seed, logs=path, log_budget=True)
            targets = {"random": "random", "myopic": "myopic", "best": best}
            for name, found in recsim_ope.evaluate(slate.read_logs(path), targets).items():
                numbers = (f"{one:.1f}" for one in (truths[name], found.value, *found.interval))
                print_row([seed, name, *numbers, found.reliable])


def _lambdamart(table, items):
    """On the raw rewards of the shown items, with the features and the old score."""
    items = items.assign(topic=pd.Categorical(items.topic)).set_index("item_id")

    def inputs(rows):
        return rows.filter(regex="^taste_|^old$|^item_id$").join(items, "item_id")

    shown = table.dropna(subset="position")
    model = lightgbm.LGBMRanker(verbose=-1).fit(
        inputs(shown).drop(columns="item_id"),
        np.ceil(np.log2(1 + shown.reward)).astype(int),
        group=shown.groupby("request_id").size(),
    )
    return lambda rows: model.predict(inputs(rows).drop(columns="item_id"))


def rankings(seeds, names):
    heading = (
        "old",
        "LambdaMART",
        "learned",
        "ceiling",
        "best",
        "times its gain",
        "share of the way",
    )
    print_row(["world", *heading, *_VERDICTS])
    for name in names or _RANKING_WORLDS:
        world, runs, theirs = ranking_worlds.WORLDS[name], [], []
        value = functools.partial(world.value, requests=_TRUTH_REQUESTS)
        for seed in range(seeds):
            table, arguments = world.impressions(seed), world.arguments()
            if "logging_score" not in arguments:
                arguments["features"] += ",old"
            found, seconds = _timed(recsim_ope.read_impressions(table, **arguments))
            runs.append((found.result, value(found.policy), seconds))
            theirs.append(value(_lambdamart(table, arguments["items"])))
        old, best = value(lambda rows: rows.old), value(None)
        theirs, ours = np.mean(theirs), np.mean([truth for _, truth, _ in runs])
        shares = (ours - old) / (theirs - old), (ours - old) / (best - old)
        ceiling = world.ceiling(_TRUTH_REQUESTS)
        print_row([name, old, theirs, ours, ceiling, best, *shares, *_verdicts(runs)])


def indifferent(seeds, names):
    """No action matters, so every policy has the logging policy's value."""
    print_row(["logs", *_VERDICTS])
    for name in names or [*learning_tasks.INDIFFERENT, "rankings"]:
        if name == "rankings":
            world = ranking_worlds.World(ranking_worlds.indifference, 21, requests=3_000)
            truth, arguments = world.truth["logging"], world.arguments()
            tables = map(world.impressions, range(seeds))
            draws = (recsim_ope.read_impressions(table, **arguments) for table in tables)
        else:
            task = learning_tasks.TASKS[name]()
            truth = task.returns(task.loggers[0], 400_000).mean()
            draws = (suite.as_logs(task.draw(seed)) for seed in range(seeds))
        runs = [(found.result, truth, seconds) for found, seconds in map(_timed, draws)]
        print_row([name, *_verdicts(runs)])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["once", name, path]:
            once(name, path)
        case ["peer", *names]:
            peer(names)
        case [part, *rest]:
            run = {f.__name__: f for f in (actions, slates, next_round, rankings, indifferent)}[
                part
            ]
            run(int(rest[0]) if rest else 10, rest[1:])
