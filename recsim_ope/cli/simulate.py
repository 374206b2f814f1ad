"""Runs a slate policy on the interest-evolution simulator, and writes its logs.

recsim-ope simulate --policy random --episodes 5000 --seed 1 --base_dir sim
"""

import pathlib

import gin
from absl import flags

from recsim_ope.cli import configuration, slate_flags
from recsim_ope.cli.workspace import Workspace


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "policy", None, "random, the default, myopic, or a SavedModel's directory.", values
    )
    flags.DEFINE_integer(
        "episodes", None, "How many sessions. Default: 5000.", 1, flag_values=values
    )
    flags.DEFINE_boolean(
        "log_budget", None, "Also log the hidden budget, as state for evaluation.", values
    )
    slate_flags.define_flags(values)


@gin.configurable(denylist=["logs"])
def simulate(
    logs: pathlib.Path,
    policy: str = "random",
    episodes: int = 5_000,
    seed: int = 0,
    log_budget: bool = False,
    max_steps: int = 10_000,
) -> dict[str, float]:
    from recsim_ope import slate

    return slate.simulate(
        policy, episodes, seed, logs=logs, log_budget=log_budget, max_steps=max_steps
    ).summary()


def run(values: flags.FlagValues) -> None:
    from recsim_ope.slate import policies

    if values.policy:
        policies.check_name(values.policy, "--policy")
    slate_flags.parse(values, values.gin_files)
    settings = {name: values[name].value for name in ("episodes", "seed", "log_budget")}
    configuration.bind("simulate", settings | {"policy": configuration.anchored(values.policy)})
    results: dict[str, float] = {}

    def write_logs(path: pathlib.Path) -> None:
        results.update(configuration.call(simulate, path))
        print(slate_flags.describe(results))

    with Workspace(values.base_dir, "simulate", ["logs.parquet", "results.json"]) as workspace:
        workspace.claim()
        workspace.save(
            {
                "logs.parquet": write_logs,
                "results.json": lambda path: configuration.write_json(path, results),
            }
        )
