"""Fits a DICE learner to logs, prints the target's value and exports a SavedModel.

recsim-ope train-dice --logs logs.csv --state 'obs_*' --target new_action --gamma 0.95
"""

import math
from typing import TYPE_CHECKING, Any

import gin
from absl import flags

from recsim_ope.cli import configuration, log_flags
from recsim_ope.cli.workspace import Workspace
from recsim_ope.errors import InputError

if TYPE_CHECKING:
    from recsim_ope.data.trajectories import Source
    from recsim_ope.learners.dice import DiceLearner

_LEARNERS = {"state_action": "StateAction", "state": "State"}


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "target",
        None,
        "The policy to value: columns of the logs, a SavedModel's directory, or uniform.",
        values,
    )
    flags.DEFINE_string("method", None, "A preset, such as dual_dice. Default: best_dice.", values)
    flags.DEFINE_string(
        "learner", None, "state_action, the default, or state, which needs pscore.", values
    )
    log_flags.define_flags(values)


@gin.configurable(denylist=["logs"])
def train_dice(
    logs: "Source[Any]",
    target: str | None = None,
    learner: str = "state_action",
    method: str | None = None,
    gamma: float | None = None,
    horizon: float | str | None = None,
    seed: int = 0,
    n_steps: int = 10_000,
) -> "DiceLearner":
    """Fits the learner that suits the logs' actions. Gin sets the rest of its arguments."""
    from recsim_ope import learners

    if target is None:
        raise InputError("--target is required.")
    if learner not in _LEARNERS:
        raise InputError(f'--learner must be state_action or state, but is "{learner}".')
    kind = "Continuous" if logs.facts.actions is None else "Discrete"
    given = {name: v for name, v in {"gamma": gamma, "method": method}.items() if v is not None}
    built = getattr(learners, f"{kind}Dice{_LEARNERS[learner]}WightValueLearning")(**given)
    return built.fit_logs(
        logs, log_flags.policy(target), log_flags.horizon(horizon), seed, n_steps=n_steps
    )


def run(values: flags.FlagValues) -> None:
    settings = log_flags.settings(values) | {
        "learner": values.learner,
        "method": values.method,
        "target": configuration.anchored(values.target),
    }
    with Workspace(values.base_dir, "train_dice", ["results.json", "saved_model"]) as workspace:
        logs = log_flags.read(values, [values.target] if values.target else [])
        configuration.bind("train_dice", settings)
        log_flags.start(logs, workspace, [configuration.bound("train_dice.target")])
        learner = configuration.call(train_dice, logs)
        if not logs.workers.index:
            _report(learner, workspace)


def _report(learner: "DiceLearner", workspace: Workspace) -> None:
    if learner.match_:
        print(f"  target:   {learner.match_}")
    print(
        f"\nvalue: {learner.estimate_value():.6g} "
        f"({learner.method}, gamma {learner.gamma:g}, horizon {learner.horizon_:g})"
    )
    results = {
        "value": learner.estimate_value(),
        "method": learner.method,
        "gamma": learner.gamma,
        "horizon": None if learner.horizon_ == math.inf else learner.horizon_,
        "history": learner.history,
    }
    workspace.save(
        {
            "results.json": lambda path: configuration.write_json(path, results),
            "saved_model": learner.export,
        }
    )
