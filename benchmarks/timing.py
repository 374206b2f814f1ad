"""Timing and table printing that the benchmarks share."""

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterable
from typing import Any


def seconds(call: Callable[[], Any]) -> float:
    """Wall time of one call."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm_seconds(*calls: Callable[[], Any], rounds: int = 5) -> list[float]:
    """Each call's best time after a warm-up, taking turns so that all meet the same load."""
    counts = []
    for call in calls:
        call()
        counts.append(max(1, int(0.2 / seconds(call))))
    times = [
        [timeit.timeit(call, number=n) / n for call, n in zip(calls, counts, strict=True)]
        for _ in range(rounds)
    ]
    return [min(column) for column in zip(*times, strict=True)]


def print_row(cells: Iterable[Any]) -> None:
    """One row of a Markdown table."""
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def run_command(*arguments: Any, status: int = 0) -> tuple[float, int]:
    """The wall time and peak megabytes of `recsim-ope` in a process of its own."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "recsim_ope", *map(str, arguments)]
    hidden = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=hidden, stderr=hidden if status else None) as process:
        _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        raise RuntimeError(f"{command} did not end with status {status}.")
    return time.perf_counter() - start, usage.ru_maxrss // 1024
