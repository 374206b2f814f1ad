"""How often reliable results hold the truth, on logs that a value model alone gets wrong.

python -m benchmarks.honesty [--draws 200] [--first-seed 0] [CASE...]
"""

import argparse
import collections

import numpy as np

import recsim_ope
from benchmarks import honesty_cases, traps
from benchmarks.baselines import Plain
from benchmarks.timing import print_row

CASES = {case.__name__: case for case in (*honesty_cases.CASES, *traps.CASES)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    holds = ["reliable", "of those, hold the value", "the lift", "lift's width / plain's"]
    print_row(["case", *holds, "error", "SNIPS's", "plain DR's", "estimators", "failed checks"])
    for name in options.cases:
        value, lift = honesty_cases.truth(CASES[name])
        rows, estimators, failed = [], collections.Counter(), collections.Counter()
        for seed in range(options.first_seed, options.first_seed + options.draws):
            case = CASES[name](seed)
            result = recsim_ope.evaluate(
                recsim_ope.Logs(**case.logs), {"": case.target}, case.gamma
            )[""]
            estimators[result.estimator] += 1
            failed.update(check.name for check in result.diagnostics if not check.passed)
            plain = Plain(case.logs, case.target, case.gamma)
            rows.append(
                (
                    result.reliable,
                    result.interval[0] <= value <= result.interval[1],
                    result.lift_interval[0] <= lift <= result.lift_interval[1],
                    np.ptp(result.lift_interval) / plain.lift_width(),
                    result.value - value,
                    plain.snips() - value,
                    plain.doubly_robust() - value,
                )
            )
        reliable, has_value, has_lift, width, *errors = np.transpose(rows)
        counts = [int(reliable.sum()), int(reliable @ has_value), int(reliable @ has_lift)]
        root_mean_squares = np.sqrt(np.mean(np.square(errors), 1))
        print_row([name, *counts, width.mean(), *root_mean_squares, dict(estimators), dict(failed)])


if __name__ == "__main__":
    main()
