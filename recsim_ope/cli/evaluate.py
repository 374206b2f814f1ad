"""Values policies from logs, with intervals, a verdict and a report to forward.

recsim-ope evaluate --logs logs.parquet --state 'obs_*' --target a=action_a --target b='prob_b_*'
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import gin
from absl import flags

import recsim_ope
from recsim_ope.cli import configuration, log_flags
from recsim_ope.cli.workspace import Workspace
from recsim_ope.errors import InputError
from recsim_ope.io.names import Names

if TYPE_CHECKING:
    from recsim_ope.data.trajectories import Source
    from recsim_ope.estimators import Report


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "target",
        [],
        "NAME=POLICY, where a policy is columns of the logs, a SavedModel's directory, or "
        "uniform; always:ACTION; prob:COLUMN, its probability of the logged action; or "
        "scores:COLUMNS, with @TEMPERATURE for a random draw. For impressions a column is of "
        "scores. For slate logs it is random, myopic or a SavedModel's directory. May be repeated.",
        values,
    )
    flags.DEFINE_multi_string("by", None, "Columns whose levels are also valued apart.", values)
    flags.DEFINE_string(
        "baseline", None, "The target to measure lifts over. Default: the logging policy.", values
    )
    flags.DEFINE_multi_string(
        "unit", [], "REWARD=UNIT, as in spend=dollars, for the report. May be repeated.", values
    )
    flags.DEFINE_multi_string("lower_is_better", None, "The reward columns that are costs.", values)
    log_flags.define_flags(values)


@gin.configurable(denylist=["logs"])
def evaluate(
    logs: "Source[Any]",
    targets: Mapping[str, str] | None = None,
    gamma: float = 1.0,
    horizon: float | str | None = None,
    seed: int = 0,
    by: Names | None = None,
    baseline: str | None = None,
    units: Mapping[str, str] | None = None,
    lower_is_better: Names = (),
) -> "Report":
    if not targets:
        raise InputError("--target is required, as in --target new=new_action.")
    policies = {name: log_flags.policy(target) for name, target in targets.items()}
    return recsim_ope.evaluate(
        logs,
        policies,
        gamma,
        log_flags.horizon(horizon),
        seed,
        by,
        baseline=baseline,
        units=units,
        lower_is_better=lower_is_better,
    )


def _targets(given: list[str]) -> dict[str, str]:
    targets: dict[str, str] = {}
    for text in given:
        name, _, source = text.partition("=")
        if name in targets:
            raise InputError(f'Two targets are named "{name}". Give each its own name.')
        targets[name] = str(configuration.anchored(source or name))
    return targets


def _units(given: list[str]) -> dict[str, str]:
    for text in given:
        if "=" not in text:
            raise InputError(f'--unit must be like spend=dollars, but is "{text}".')
    return dict(text.rsplit("=", 1) for text in given)


def settings(values: flags.FlagValues) -> dict[str, Any]:
    return log_flags.settings(values) | {
        "targets": _targets(values.target) or None,
        "by": values.by,
        "baseline": values.baseline,
        "lower_is_better": values.lower_is_better,
        "units": _units(values.unit) or None,
    }


def run(values: flags.FlagValues) -> None:
    given = settings(values)
    with Workspace(values.base_dir, "evaluate", ["results.json", "report.html"]) as workspace:
        logs = log_flags.read(values, [*(given["targets"] or {}).values()])
        configuration.bind("evaluate", given)
        log_flags.start(logs, workspace, (configuration.bound("evaluate.targets") or {}).values())
        report = configuration.call(evaluate, logs)
        if not logs.workers.index:
            print(f"\n{report}", flush=True)
            workspace.save({"results.json": report.to_json(), "report.html": report.to_html()})
