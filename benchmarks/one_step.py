"""`evaluate` on one-step logs that others made.

python -m benchmarks.one_step peer DIRECTORY [SEEDS]   # Open Bandit Pipeline, beside it
python -m benchmarks.one_step real DIRECTORY           # letter.csv.gz and satimage.csv.gz

The first keeps the peer's logs and estimates in the directory, and makes them if it is empty.
"""

import collections
import json
import pathlib
import subprocess
import sys

import numpy as np
import pandas as pd
import scipy.stats

import recsim_ope
from benchmarks.baselines import Plain
from benchmarks.timing import print_row


def peer(directory: pathlib.Path, seeds: str = "30") -> None:
    directory.mkdir(parents=True, exist_ok=True)
    if not any(directory.iterdir()):
        command = [".venv-peers/bin/python", "-mbenchmarks.open_bandit_peer", directory, seeds]
        subprocess.run(command, check=True)
    runs = collections.defaultdict(list)
    for path in sorted(directory.glob("*.npz")):
        feedback = dict(np.load(path))
        logs, truth = recsim_ope.data.from_open_bandit(feedback), float(feedback["truth"])
        result = recsim_ope.evaluate(logs, {"": feedback["action_dist"]})[""]
        values = json.loads(str(feedback["estimates"])) | {"here": result.value}
        holds = result.reliable and result.interval[0] <= truth <= result.interval[1]
        errors = {name: (value / truth - 1) ** 2 for name, value in values.items()}
        runs[path.stem.partition("=")[0]].append(
            errors | {"reliable": result.reliable, "holds": holds}
        )
    print_row(
        ["generator", "here", "its SNIPS", "its DR", "its best", "", "ratio", "reliable", "hold"]
    )
    ratios = []
    for name, rows in runs.items():
        table = pd.DataFrame(rows)
        counts = [int(table.pop(column).sum()) for column in ("reliable", "holds")]
        errors = table.mean() ** 0.5
        here, best = errors.pop("here"), errors.idxmin()
        ratios.append(here / errors[best])
        print_row(
            [name, here, errors["snipw"], errors["dr"], errors[best], best, ratios[-1], *counts]
        )
    print(f"geometric mean {scipy.stats.gmean(ratios):.2f}, worst {max(ratios):.2f}")


def real(directory: pathlib.Path) -> None:
    print_row(["logs", "pscore", "truth", "value", "interval", "reliable", "SNIPS", "plain DR"])
    for name in ("letter", "satimage"):
        frame = pd.read_csv(directory / f"{name}.csv.gz")
        truth = (frame.pop("label") == frame["new"]).mean()
        for pscore in (None, "pscore"):
            logs = recsim_ope.read_logs(frame, state="x_*", pscore=pscore)
            result = recsim_ope.evaluate(logs, {"new": "new"})["new"]
            arrays = {key: getattr(logs, key) for key in ("state", "action", "reward", "pscore")}
            plain = Plain(arrays, frame["new"].to_numpy(), 1.0)
            ours = result.value, "{:.3f} to {:.3f}".format(*result.interval), result.reliable
            print_row([name, bool(pscore), truth, *ours, plain.snips(), plain.doubly_robust()])


if __name__ == "__main__":
    {"peer": peer, "real": real}[sys.argv[1]](pathlib.Path(sys.argv[2]), *sys.argv[3:])
