"""The DICE learners' error and speed on task files.

python -m benchmarks.learners {default,script,presets,own,speed} DIRECTORY...
"""

import argparse
import functools
import math
from typing import Any

import keras
import numpy as np

from benchmarks import suite
from benchmarks.timing import print_row, seconds
from recsim_ope import learners, networks
from recsim_ope.errors import DivergenceError

METHODS = "best_dice", "dual_dice", "gen_dice", "algae_dice", "mql", "mwl"


def _learner(
    problem: suite.Problem, kind: str = "StateAction", *models: keras.Model, **settings: Any
) -> Any:
    actions = "Continuous" if problem.logs.facts.actions is None else "Discrete"
    return getattr(learners, f"{actions}Dice{kind}WightValueLearning")(
        *models, gamma=problem.gamma, **settings
    )


def _value(
    problem: suite.Problem, target: np.ndarray, kind: str = "StateAction", method: str = "best_dice"
) -> float:
    return (
        _learner(problem, kind, method=method)
        .fit_logs(problem.logs, target, problem.horizon)
        .estimate_value()
    )


def default(problems: list[suite.Problem], _: bool) -> None:
    """best_dice with default networks, over states and actions and over states."""
    for problem in problems:
        values = [
            [_value(problem, target, kind) for target in problem.targets]
            for kind in ("StateAction", "State")
        ]
        print_row([problem.path.stem, *map(problem.error, values)])


def script(problems: list[suite.Problem], _: bool) -> None:
    """A SCOPE-RL script with only its imports changed, on the fixed-length continuous tasks."""
    print_row(["task", "from weights", "from first values"])
    for problem in problems:
        logs, length, found = problem.logs, problem.horizon, []
        if logs.facts.actions is not None or logs.facts.ended:
            continue
        for target in problem.targets:
            sizes = logs.action.shape[1], logs.state.shape[1]
            learner = _learner(
                problem,
                "StateAction",
                networks.ContinuousQFunction(*sizes),
                networks.ContinuousStateActionWeightFunction(*sizes),
            )
            _, weights = learner.fit_predict(length, logs.state, logs.action, logs.reward, target)
            first_values = learner.predict_v_function(logs.state[::length], target[::length])
            found.append(
                (
                    (problem.gamma ** np.arange(length)).sum() * (weights * logs.reward).mean(),
                    first_values.mean(),
                )
            )
        print_row([problem.path.stem, *map(problem.error, np.transpose(found))])


def presets(problems: list[suite.Problem], peer: bool) -> None:
    """Each preset's mean error, on task i's target i: SCOPE-RL takes hours over all of them."""
    for kind, peer_kind in ("StateAction", "state_action"), ("State", "state"):
        for method in METHODS:
            picks = [(problem, index % 4) for index, problem in enumerate(problems)]
            ours = [
                abs(_value(p, p.targets[i], kind, method) - p.truth[i]) / np.ptp(p.truth)
                for p, i in picks
            ]
            theirs = [
                suite.run_peer(peer_kind, method, f"{p.path}:{i}")[0] for p, i in picks if peer
            ]
            print_row(
                [
                    peer_kind,
                    method,
                    *(float(np.mean(errors)) for errors in (ours, theirs) if errors),
                ]
            )


def _deep(problem: suite.Problem, activation: str | None, outputs: int = 1) -> keras.Model:
    facts = problem.logs.facts
    state = keras.Input((facts.state_width,))
    action = (
        keras.Input((facts.action_width,))
        if facts.actions is None
        else keras.Input((), dtype="int32")
    )
    hidden = keras.layers.Concatenate()(
        [state, action if facts.actions is None else keras.ops.one_hot(action, len(facts.actions))]
    )
    for _ in range(2):
        hidden = keras.layers.Dense(64, "relu")(hidden)
    return keras.Model([state, action], keras.layers.Dense(outputs, activation)(hidden))


def own(problems: list[suite.Problem], _: bool) -> None:
    """Two Keras models with two hidden layers of 64 units, read out in each of three ways."""
    print_row(["task", "estimate_value", "from weights", "from first values", "fits that diverged"])
    for problem in problems:
        logs, discounts = problem.logs, problem.gamma ** np.arange(problem.horizon)
        outputs = 1 if problem.gamma**problem.horizon <= 0.05 else problem.horizon
        first, misses = logs.step == 0, []
        for seed, (target, truth) in enumerate(zip(problem.targets, problem.truth, strict=True)):
            keras.utils.set_random_seed(seed)
            models = _deep(problem, None, outputs), _deep(problem, "softplus", outputs)
            learner = _learner(problem, "StateAction", *models)
            try:
                learner.fit_logs(logs, target, problem.horizon)
            except DivergenceError:
                continue
            values = [
                learner.estimate_value(),
                discounts.sum()
                * (learner.predict_weight(logs.state, logs.action) * logs.reward).mean(),
                learner.predict_v_function(logs.state[first], target[first]).mean(),
            ]
            misses.append(np.abs(values - truth) / np.ptp(problem.truth))
        print_row([problem.path.stem, *np.mean(misses, 0), len(problem.truth) - len(misses)])


def speed(problems: list[suite.Problem], peer: bool) -> None:
    """One default fit, and the gradient solver on two hidden layers of 64 units."""
    print_row(
        [
            "task",
            "default fit, s",
            "10,000 gradient steps, s",
            "further steps a second",
            "its error",
            *["SCOPE-RL's fit, s"] * peer,
        ]
    )
    for problem in problems:
        target, times = problem.targets[2], []
        exact = seconds(functools.partial(_value, problem, target))
        for n_steps in (10_000, 30_000):
            learner = _learner(
                problem, "StateAction", _deep(problem, None), _deep(problem, "softplus")
            )
            times.append(
                seconds(
                    functools.partial(
                        learner.fit_logs, problem.logs, target, math.inf, n_steps=n_steps
                    )
                )
            )
        error = abs(learner.estimate_value() - problem.truth[2]) / np.ptp(problem.truth)
        theirs = (
            suite.run_peer("state_action", "best_dice", f"{problem.path}:2")[1:] if peer else ()
        )
        print_row(
            [
                problem.path.stem,
                exact,
                times[0],
                f"{20_000 / (times[1] - times[0]):,.0f}",
                error,
                *theirs,
            ]
        )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (default, script, presets, own, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("directories", nargs="+")
    parser.add_argument("--peer", action="store_true", help="also run SCOPE-RL")
    options = parser.parse_args()
    tables[options.table](suite.load(options.directories), options.peer)
