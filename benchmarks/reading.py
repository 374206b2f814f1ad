"""Times `read_logs` beside pandas and pyarrow alone."""

import functools
import pathlib
import tempfile

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet

import recsim_ope
from benchmarks.timing import print_row, warm_seconds


def _frame(rows: int) -> pd.DataFrame:
    rng, row = np.random.default_rng(0), np.arange(rows)
    frame = pd.DataFrame(rng.normal(size=(rows, 10))).add_prefix("obs_")
    return frame.assign(
        episode=row // 50,
        step=row % 50,
        action=rng.integers(5, size=rows),
        reward=rng.random(rows),
        pscore=0.2,
        terminal=False,
    )


def main() -> None:
    frame = _frame(1_000_000)
    formats = {
        "csv": (
            functools.partial(pd.DataFrame.to_csv, index=False),
            pd.read_csv,
            pyarrow.csv.read_csv,
        ),
        "parquet": (pd.DataFrame.to_parquet, pd.read_parquet, pyarrow.parquet.read_table),
    }
    print_row(["file", "read_logs, s", "pandas, s", "pyarrow, s"])
    with tempfile.TemporaryDirectory() as directory:
        for order, rows in (
            ("in order", frame),
            ("shuffled", frame.sample(frac=1, random_state=0, ignore_index=True)),
        ):
            for suffix, (write, *readers) in formats.items():
                write(rows, path := pathlib.Path(directory, f"logs.{suffix}"))
                readers = [functools.partial(recsim_ope.read_logs, state="obs_*"), *readers]
                print_row(
                    [
                        f"{suffix}, {order}",
                        *warm_seconds(
                            *(functools.partial(read, path) for read in readers), rounds=2
                        ),
                    ]
                )


if __name__ == "__main__":
    main()
