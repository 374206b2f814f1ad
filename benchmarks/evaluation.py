"""The error and time of `evaluate` on task files.

python -m benchmarks.evaluation [--peer] [--no-pscore] DIRECTORY...
"""

import argparse
import time

import numpy as np

import recsim_ope
from benchmarks import suite
from benchmarks.baselines import Plain
from benchmarks.timing import print_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+")
    parser.add_argument("--peer", action="store_true", help="also run d3rlpy's FQE")
    parser.add_argument("--no-pscore", action="store_true")
    options = parser.parse_args()
    errors = []
    peer_columns = ["d3rlpy's error", "its seconds"] * options.peer
    counts = "covered", "reliable", "both"
    print_row(["task", "rows", "error", "SNIPS", "plain DR", *counts, "seconds", *peer_columns])
    for problem in suite.load(options.directories, pscore=not options.no_pscore):
        logs, targets = problem.logs, dict(zip("abcd", problem.targets, strict=True))
        start = time.perf_counter()
        results = recsim_ope.evaluate(logs, targets, problem.gamma, problem.horizon).values()
        seconds = time.perf_counter() - start
        low, high = np.transpose([result.interval for result in results])
        covered = (low <= problem.truth) & (problem.truth <= high)
        reliable = np.array([result.reliable for result in results])
        totals = [int(flags.sum()) for flags in (covered, reliable, covered & reliable)]

        arrays = dict(np.load(problem.path))
        plain = [Plain(arrays, target, problem.gamma) for target in problem.targets]
        values = [
            [result.value for result in results],
            [one.snips() for one in plain],
            [one.doubly_robust() for one in plain],
        ]
        errors.append([*map(problem.error, values)])
        peer = suite.run_peer("fqe", "-", problem.path) if options.peer else ()
        print_row([problem.path.stem, f"{len(logs):,}", *errors[-1], *totals, seconds, *peer])
    print_row(["mean", "", *np.mean(errors, 0)])
    print_row(["worst", "", *np.max(errors, 0)])


if __name__ == "__main__":
    main()
