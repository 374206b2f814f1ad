"""Trains d3rlpy's discrete CQL on a task's logs, and prints its time and its true return.

.venv-peers/bin/python -m benchmarks.cql_peer TASK LOGS.npz
"""

import contextlib
import json
import sys
import time

import d3rlpy
import numpy as np

from benchmarks import learning_tasks

STEPS = 10_000


def main(name, path):
    task, logs = learning_tasks.TASKS[name](), dict(np.load(path))
    last, start = np.r_[np.diff(logs["episode"]) != 0, True], time.perf_counter()
    mean, spread = logs["state"].mean(0), logs["state"].std(0) + 1e-6
    with contextlib.redirect_stdout(sys.stderr):
        d3rlpy.seed(0)
        dataset = d3rlpy.dataset.MDPDataset(
            (logs["state"] - mean) / spread,
            logs["action"],
            logs["reward"] / np.sqrt(np.mean(logs["reward"] ** 2)),
            logs["terminal"],
            last & ~logs["terminal"],
        )
        # Its default period of 8,000 would carry a reward back by only one step.
        config = d3rlpy.algos.DiscreteCQLConfig(
            gamma=min(task.gamma, 0.99), target_update_interval=200, learning_rate=3e-4
        )
        cql, silent = config.create(), d3rlpy.logging.NoopAdapterFactory()
        cql.fit(dataset, STEPS, logger_adapter=silent, show_progress=False)
    seconds, one_hot = time.perf_counter() - start, np.eye(logs["action"].max() + 1)

    def policy(state):
        return one_hot[cql.predict(np.float32((task.world.observe(state) - mean) / spread))]

    print(json.dumps({"value": task.returns(policy, 4_000).mean(), "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
