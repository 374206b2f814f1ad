"""Hillstrom's e-mail trial, beside the plain means of its arms.

python -m benchmarks.hillstrom path/to/hillstrom.csv.gz
"""

import sys

import numpy as np
import pandas as pd
import scipy.stats

import recsim_ope
from recsim_ope.policies import Always

METRICS = ["visit", "conversion", "spend"]
STATE = "recency,history,mens,womens,zip_code,newbie,channel"
NONE = "No E-Mail"
Z = scipy.stats.norm.ppf(0.975)


def compared(trial: pd.DataFrame, by: str, seed: int) -> pd.DataFrame:
    """A row for each arm's value and each e-mail's lift, on each metric and in each segment."""
    logs = recsim_ope.read_logs(trial, STATE, "segment", METRICS, pscore=1 / 3)
    arms = {arm: Always(arm) for arm in trial.segment.unique()}
    report = recsim_ope.evaluate(logs, arms, seed=seed, by=by, baseline=NONE)
    parts = [("whole", report, trial)]
    parts += [("segments", report.segment(level), rows) for level, rows in trial.groupby(by)]
    found = []
    for scope, part, rows in parts:
        for metric in METRICS:
            plain = rows.groupby("segment")[metric].agg(["mean", "sem"])
            for arm, result in part.metric(metric).items():
                mean, error = plain.loc[arm]
                cases = [("value", result.interval, mean, error)]
                if arm != NONE:
                    base, base_error = plain.loc[NONE]
                    lift = mean - base, np.hypot(error, base_error)
                    cases.append(("lift", result.lift_interval, *lift))
                found += [
                    (
                        scope,
                        metric,
                        of,
                        low <= mean <= high,
                        (high - low) / (2 * Z * error),
                        result.reliable,
                    )
                    for of, (low, high), mean, error in cases
                ]
    return pd.DataFrame(found, columns=["scope", "metric", "of", "holds", "width", "reliable"])


def main(path: str, seeds: int = 5) -> None:
    trial = pd.read_csv(path)
    found = pd.concat([compared(trial, "womens", seed) for seed in range(seeds)])
    summary = found.groupby(["scope", "metric", "of"], sort=False).agg(
        reliable=("reliable", "mean"),
        holds=("holds", "mean"),
        mean_width=("width", "mean"),
        worst_width=("width", "max"),
    )
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main(sys.argv[1])
