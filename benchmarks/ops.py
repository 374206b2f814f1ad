"""Times the ops beside RecSim's and Dopamine's, each wrapped in `tf.function`.

Run it in the environment that `benchmarks/environments.sh originals` makes.
"""

import functools
import resource
import sys
import types

import numpy as np
import tensorflow as tf

from benchmarks.timing import print_row, warm_seconds
from recsim_ope import ops


def slate_arguments(batch: int, documents: int, slate_size: int) -> list[tf.Tensor]:
    rng = np.random.default_rng(0)
    users = rng.uniform(-1, 1, (batch, 1, 20))
    states = np.concatenate([users, np.eye(20)[rng.integers(20, size=(batch, documents))]], 1)
    return [
        tf.constant(rng.random(batch), tf.float32),
        0.99,
        tf.tile(tf.range(slate_size)[None], [batch, 1]),
        tf.constant(rng.normal(size=(batch, documents)), tf.float32),
        tf.constant(states[..., None], tf.float32),
        tf.zeros(batch, tf.uint8),
    ]


def selection_arguments(documents: int, slate_size: int) -> list[tf.Tensor]:
    return [slate_size, tf.constant(2.0), *tf.random.stateless_uniform([2, documents], [0, 0])]


def projection_arguments(batch: int, atoms: int) -> list[tf.Tensor]:
    rng = np.random.default_rng(0)
    support = np.linspace(-10, 10, atoms)
    arrays = (
        rng.normal(size=(batch, 1)) + 0.99 * support,
        rng.dirichlet(np.ones(atoms), batch),
        support,
    )
    return [tf.constant(array, tf.float32) for array in arrays]


def main() -> None:
    sys.modules["gin.tf"] = types.ModuleType("gin.tf")  # It crashes on import.
    from dopamine.agents.rainbow import rainbow_agent
    from recsim.agents import slate_decomp_q_agent as slate_q

    cases = [
        (slate_q, "compute_target_optimal_q", slate_arguments, [(32, 10, 3), (32, 20, 4)]),
        (slate_q, "compute_target_greedy_q", slate_arguments, [(32, 10, 3)]),
        (slate_q, "compute_target_topk_q", slate_arguments, [(32, 10, 3)]),
        (slate_q, "compute_target_sarsa", slate_arguments, [(32, 10, 3)]),
        (slate_q, "select_slate_optimal", selection_arguments, [(10, 3), (20, 4)]),
        (slate_q, "select_slate_greedy", selection_arguments, [(10, 3)]),
        (slate_q, "select_slate_topk", selection_arguments, [(10, 3)]),
        (
            rainbow_agent,
            "project_distribution",
            projection_arguments,
            [(32, 51), (512, 51), (512, 201)],
        ),
    ]
    print_row(["op", "size", "original, ms", "ours, ms", "ratio"])
    for module, name, make_arguments, sizes in cases:
        for size in sizes:
            both = tf.function(getattr(module, name)), getattr(ops, name)
            calls = [functools.partial(op, *make_arguments(*size)) for op in both]
            theirs, ours = (np.sort(call(), None) for call in calls)
            np.testing.assert_allclose(ours, theirs, atol=1e-4)
            theirs, ours = warm_seconds(*calls)
            print_row([name, size, 1000 * theirs, 1000 * ours, f"{theirs / ours:,.1f}x"])


def scaling() -> None:
    print_row(["slate target", "ours, ms", "peak memory so far, MB"])
    for documents in (1_000, 10_000, 20_000):
        arguments = slate_arguments(256, documents, 10)
        (time,) = warm_seconds(functools.partial(ops.compute_target_optimal_q, *arguments))
        print_row(
            [
                (256, documents, 10),
                1000 * time,
                resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            ]
        )


if __name__ == "__main__":
    main()
    scaling()
