"""The error of `evaluate`'s lifts on impression logs, its intervals, and its time and memory.

python -m benchmarks.rankings accuracy [--seeds N] [WORLD...]
python -m benchmarks.rankings scale

An error is the mean over four targets of |estimated - true lift|, over the true lifts' range.
"""

import argparse
import concurrent.futures
import tempfile

import numpy as np
import pandas as pd

import recsim_ope
from benchmarks import ranking_worlds
from benchmarks.ranking_worlds import TARGETS, WORLDS, World
from benchmarks.timing import print_row, run_command

_BESIDE = "direct", "position_based_ips", "item_position_ips"


def _draw(world, seed):
    logs = recsim_ope.read_impressions(world.impressions(seed), **world.arguments())
    report = recsim_ope.evaluate(logs, {name: name for name in TARGETS})
    lifts = {name: world.truth[name] - world.truth["logging"] for name in TARGETS}
    span = np.ptp(list(lifts.values()))
    for name, result in report.items():
        values = {"error": result.value} | {key: result.by_estimator[key] for key in _BESIDE}
        low, high = result.lift_interval
        yield {
            **{k: abs(v - result.logging_value - lifts[name]) / span for k, v in values.items()},
            "width": (high - low) / span,
            "reliable": result.reliable,
            "lift holds": (low <= lifts[name] <= high) if result.reliable else np.nan,
            "value holds": (result.interval[0] <= world.truth[name] <= result.interval[1])
            if result.reliable
            else np.nan,
        }


def accuracy(options):
    """The last two columns are shares of the reliable results."""
    for place, name in enumerate(options.worlds or WORLDS):
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        rows = pd.DataFrame([row for seed in seeds for row in _draw(WORLDS[name], seed)])
        if not place:
            print_row(["world", *rows])
        print_row([name, *rows.astype(float).mean()])


def _write(world, directory):
    world.impressions(0).to_parquet(f"{directory}/logs.parquet", row_group_size=100_000)
    world.arguments()["items"].to_parquet(f"{directory}/items.parquet")


def scale(_):
    """Through the command, from Parquet to the report, in a process of its own."""
    print_row(["requests", "items", "read", "seconds", "peak MB"])
    cases = [(10_000, 5_000), (100_000, 5_000), (100_000, 1_000_000), (400_000, 5_000)]
    for requests, catalogue in cases:
        world = World(ranking_worlds.by_position, 21, requests, catalogue, (30, 30), (10, 10))
        with tempfile.TemporaryDirectory() as name:
            # Elsewhere, since a child's peak memory starts from its parent's.
            with concurrent.futures.ProcessPoolExecutor(1) as pool:
                pool.submit(_write, world, name).result()
            flags = [f"--logs={name}/logs.parquet", f"--items={name}/items.parquet"]
            flags += ["--features=taste_*", "--logging_score=old", "--temperature=1"]
            flags += [f"--base_dir={name}/out", *(f"--target={target}" for target in TARGETS)]
            for way in ["--stream", "--nostream"][: 1 + (requests <= 100_000)]:
                print_row(
                    [f"{requests:,}", f"{catalogue:,}", way, *run_command("evaluate", way, *flags)]
                )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (accuracy, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("worlds", nargs="*")
    parser.add_argument("--first-seed", type=int, default=10)  # Earlier ones were used in design.
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_intermixed_args()
    tables[arguments.table](arguments)
