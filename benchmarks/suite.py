"""Loads task files, and scores estimates against their true values."""

import dataclasses
import json
import pathlib
import subprocess
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

import recsim_ope

ROOT = pathlib.Path(__file__).parents[1]


def as_logs(arrays: Mapping[str, np.ndarray], pscore: bool = True) -> recsim_ope.Logs:
    names = "state", "action", "reward", "episode", "step", "terminal", "pscore"
    return recsim_ope.Logs(*(arrays[name] for name in names if pscore or name != "pscore"))


@dataclasses.dataclass(frozen=True)
class Problem:
    path: pathlib.Path
    logs: recsim_ope.Logs
    targets: np.ndarray
    gamma: float
    horizon: int
    truth: np.ndarray

    def error(self, values: Sequence[float]) -> float:
        """The mean distance from the truth, as a share of the true values' range."""
        return float(np.abs(np.subtract(values, self.truth)).mean() / np.ptp(self.truth))


def load(directories: Iterable[str], pscore: bool = True) -> list[Problem]:
    """Each of `directories` may also be one task's file."""
    places = map(pathlib.Path, directories)
    paths = [path for place in places for path in sorted(place.glob("*.npz")) or [place]]
    files = [dict(np.load(path)) for path in paths]
    return [
        Problem(
            path, as_logs(f, pscore), f["target"], float(f["gamma"]), int(f["horizon"]), f["truth"]
        )
        for path, f in zip(paths, files, strict=True)
    ]


def run_peer(kind: str, method: str, task: object) -> tuple[float, float]:
    """A peer's error and seconds, from `benchmarks.peers` in its own environment."""
    command = [
        ".venv-peers/bin/python",
        "-mbenchmarks.peers",
        kind,
        method,
        str(pathlib.Path(str(task)).absolute()),
    ]
    result = json.loads(subprocess.run(command, capture_output=True, check=True, cwd=ROOT).stdout)
    return result["error"], result["seconds"]
