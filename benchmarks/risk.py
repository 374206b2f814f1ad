"""The estimated distribution of returns, beside simulated ones."""

import numpy as np

import recsim_ope
from benchmarks import suite, tasks
from benchmarks.timing import print_row
from recsim_ope.models.returns import ReturnDistribution


def main() -> None:
    for name in ("regulator_8", "cart_pole_undiscounted", "car"):
        task = tasks.TUNING[name]()
        arrays, returns = task.draw(seed=1), np.sort(task.returns(task.targets[2]))
        report = recsim_ope.evaluate(
            suite.as_logs(arrays), {"": arrays["target"][2]}, task.gamma, task.horizon
        )
        simulated = ReturnDistribution(returns, np.full(len(returns), 1 / len(returns)))
        for kind, found in ("estimated", report[""].distribution), ("simulated", simulated):
            quantiles = ", ".join(f"{value:.1f}" for value in found.quantile([0.1, 0.5, 0.9]))
            print_row([name, kind, found.variance**0.5, quantiles, found.cvar(0.1)])


if __name__ == "__main__":
    main()
