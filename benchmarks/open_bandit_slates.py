"""`evaluate` beside Open Bandit Pipeline, on its slate and large-catalogue generators.

python -m benchmarks.open_bandit_slates [--first-seed N] [--seeds N] [--drawn DIRECTORY]

Errors are relative root mean squares, over seeds and targets.
"""

import argparse
import json
import pathlib
import subprocess
import tempfile
import time

import numpy as np
import pandas as pd

import recsim_ope
from benchmarks import suite
from recsim_ope.policies import Scores


def _evaluated(arrays):
    if "logits" in arrays:
        logs = recsim_ope.data.from_open_bandit(arrays)
        targets = {str(n): Scores(logits, 1) for n, logits in enumerate(arrays["logits"])}
    else:
        columns = (arrays[key] for key in ("context", "action", "reward"))
        logs = recsim_ope.Logs(*columns, pscore=arrays["pscore"], items=arrays["items"])
        targets = {"0": 0.9 * np.eye(1_000)[arrays["best"]] + 0.1 / 1_000}
    return recsim_ope.evaluate(logs, targets).values()


def compare(directory):
    errors, counts = [], []
    for path in sorted(directory.glob("*.npz")):
        arrays, name, start = dict(np.load(path)), path.stem.partition("=")[0], time.perf_counter()
        results = _evaluated(arrays)
        seconds = {"seconds": time.perf_counter() - start, "the peer's": float(arrays["seconds"])}
        theirs = json.loads(str(arrays["estimates"]))
        for result, peer, truth in zip(results, theirs, arrays["truth"], strict=True):
            found = {"evaluate": result.value, **peer}
            errors.append({"task": name} | {k: (v / truth - 1) ** 2 for k, v in found.items()})
            holds = result.interval[0] <= truth <= result.interval[1]
            counts.append({"task": name, "reliable": result.reliable, "holds": holds} | seconds)
    tables = [pd.DataFrame(rows).groupby("task").mean() for rows in (errors, counts)]
    print(pd.concat([tables[0] ** 0.5, tables[1]], axis=1).round(3).to_string(na_rep=""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=10)  # Earlier ones were used in design.
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--drawn", type=pathlib.Path, help="Files that the peer has written.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not options.drawn:
            peer = [".venv-peers/bin/python", "-mbenchmarks.open_bandit_slates_peer", scratch]
            seeds = [str(options.first_seed), str(options.seeds)]
            subprocess.run([*peer, *seeds], check=True, cwd=suite.ROOT, stderr=subprocess.DEVNULL)
        compare(options.drawn or pathlib.Path(scratch))
