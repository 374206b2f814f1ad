"""Simulates a recommender's logs, values three new policies, and shows their true values too.

recsim-ope demo
"""

import pathlib
from typing import Any

import gin
from absl import flags

import recsim_ope
from recsim_ope.cli import configuration
from recsim_ope.cli.workspace import Workspace


def define_flags(values: flags.FlagValues) -> None:
    configuration.define_flags(values)


@gin.configurable
def demo(episodes: int = 2_000, gamma: float = 0.95, seed: int = 0) -> dict[str, Any]:
    from recsim_ope.data import example
    from recsim_ope.learners import DiscreteDiceStateActionWightValueLearning

    frame = example.example_logs(episodes, seed)
    logs = recsim_ope.read_logs(frame, state=example.STATE)
    print(logs.summary(), flush=True)
    targets = {name: f"{name}_*" for name in example.POLICIES}
    report = recsim_ope.evaluate(logs, targets, gamma, seed=seed)
    print(f"\n{report}\n\npolicy     estimate  true value")
    for name, result in report.items():
        print(f"{name:10} {result.value:8.2f}  {example.true_value(name, gamma):10.2f}")
    best = report.rank()[0]
    learner = DiscreteDiceStateActionWightValueLearning(gamma=gamma).fit_logs(
        logs, targets[best], random_state=seed
    )
    print(
        f"\nA {learner.method} learner, exported for serving, values {best} at "
        f"{learner.estimate_value():.2f}."
    )

    def write_logs(path: pathlib.Path) -> None:
        frame.to_csv(path, index=False)

    return {
        "example_logs.csv": write_logs,
        "results.json": report.to_json(),
        "report.html": report.to_html(),
        "saved_model": learner.export,
    }


def run(values: flags.FlagValues) -> None:
    configuration.parse(values.gin_files, values.gin_bindings)
    configuration.bind("demo", {"seed": values.seed})
    products = "example_logs.csv", "results.json", "report.html", "saved_model"
    with Workspace(values.base_dir, "demo", products) as workspace:
        workspace.claim()
        workspace.save(configuration.call(demo))
