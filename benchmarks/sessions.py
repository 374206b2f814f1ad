"""Long-term values from impressions: in SARDINE, and where showing an item moves the future.

python -m benchmarks.sessions feed [--seeds N]
python -m benchmarks.sessions sardine [--drawn DIRECTORY]
"""

import argparse
import json
import pathlib
import subprocess
import tempfile

import numpy as np

import recsim_ope
from benchmarks import suite
from benchmarks.session_worlds import TARGETS, Feed
from benchmarks.timing import print_row


def feed(options):
    print_row(["effect of showing", "results", "reliable", "of those, hold", "relative error"])
    for of_showing in (0, 0.03, 0.1, 0.3):
        world, rows = Feed(of_showing), []
        truth = {name: world.value(name, 400_000) for name in TARGETS}
        for seed in range(options.seeds):
            logs = recsim_ope.read_impressions(**world.arguments(4_000, seed))
            for name, result in recsim_ope.evaluate(logs, {n: n for n in TARGETS}).items():
                holds = result.interval[0] <= truth[name] <= result.interval[1]
                rows.append((result.reliable, holds, abs(result.value / truth[name] - 1)))
        reliable, holds, errors = np.transpose(rows)
        print_row(
            [of_showing, len(rows), int(reliable.sum()), int(reliable @ holds), errors.mean()]
        )


def sardine(options):
    print_row(["environment", "target", "logged", "truth", "value", "interval", "failed checks"])
    with tempfile.TemporaryDirectory() as scratch:
        if not options.drawn:
            peer = [".venv-peers/bin/python", "-mbenchmarks.sardine_peer", scratch]
            subprocess.run(peer, check=True, cwd=suite.ROOT)
        for path in sorted(pathlib.Path(options.drawn or scratch).glob("*.json")):
            truth = json.loads(path.read_text())
            logs = recsim_ope.read_impressions(
                path.with_suffix(".parquet"),
                features="state_*",
                items=path.with_suffix(".items.parquet"),
                logging_score="old",
                episode="session",
                step="step",
            )
            for name, result in recsim_ope.evaluate(logs, {name: name for name in truth}).items():
                failed = ", ".join(check.name for check in result.diagnostics if not check.passed)
                true, interval = (
                    "{:.2f} +- {:.2f}".format(*truth[name]),
                    "{:.2f} to {:.2f}".format(*result.interval),
                )
                print_row(
                    [path.stem, name, result.logging_value, true, result.value, interval, failed]
                )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (feed, sardine)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--drawn", help="Files that the peer has written.")
    arguments = parser.parse_args()
    tables[arguments.table](arguments)
