"""Time and peak memory of `train-dice` and `evaluate` on sharded Parquet.

python -m benchmarks.scale DIRECTORY 500000 5000000
"""

import argparse
import json
import pathlib

from benchmarks.timing import print_row, run_command
from recsim_ope.data import example

_SHARD_EPISODES, _GAMMA = 10_000, 0.95


def write_shards(directory: pathlib.Path, rows: int) -> int:
    """Writes the demo's logs, in whole shards, until they have that many rows."""
    directory.mkdir(parents=True, exist_ok=True)
    written = shard = 0
    while written < rows:
        frame = example.example_logs(_SHARD_EPISODES, seed=shard)
        frame["episode"] += shard * _SHARD_EPISODES
        frame.to_parquet(directory / f"part-{shard:05}.parquet")
        written, shard = written + len(frame), shard + 1
    return written


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=pathlib.Path)
    parser.add_argument("rows", type=int, nargs="+")
    parser.add_argument("--commands", nargs="+", default=["train-dice", "evaluate"])
    arguments = parser.parse_args()
    print_row(["command", "rows", "seconds", "peak MB", "value", "interval", "truth"])
    truth = example.true_value("tailored", _GAMMA)
    for wanted in arguments.rows:
        rows = write_shards(logs := arguments.directory / str(wanted), wanted)
        for command in arguments.commands:
            out = arguments.directory / command
            seconds, megabytes = run_command(
                *(command, "--logs", logs, "--state", ",".join(example.STATE), "--gamma", _GAMMA),
                *("--target", "tailored_*", "--base_dir", out),
            )
            result = json.loads((out / "results.json").read_text())
            result = result.get("tailored_*", result)
            interval = " to ".join(f"{end:.3f}" for end in result.get("interval", ()))
            print_row(
                [
                    command,
                    f"{rows:,}",
                    seconds,
                    megabytes,
                    f"{result['value']:.3f}",
                    interval,
                    f"{truth:.3f}",
                ]
            )


if __name__ == "__main__":
    main()
