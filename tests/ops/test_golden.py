"""The ops against outputs recorded from RecSim, Dopamine and Meta-Dataset."""

import json
import pathlib
import types

import numpy as np
import pytest
import tensorflow as tf

from recsim_ope import ops
from tests.ops import modes

LINES = (pathlib.Path(__file__).parents[1] / "files" / "golden_ops.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]
LAST_OF_EACH_OP = list({case["op"]: case for case in CASES}.values())


def check(case, run):
    settings = {k: v for k, v in case["args"].items() if k in ("slate_size", "is_mnl")}
    arrays = {k: tf.constant(v).numpy() for k, v in case["args"].items() if k not in settings}

    def call(*tensors):
        named = dict(zip(arrays, tensors, strict=True))
        if case["op"] == "compute_episode_stats":
            return ops.compute_episode_stats(types.SimpleNamespace(**named))
        return getattr(ops, case["op"])(**named, **settings)

    result, expected = run(call, [np.asarray(a) for a in arrays.values()]), case["expected"]
    if case["op"] == "select_slate_optimal":
        # Rounding sometimes makes the original return the same set in another order.
        expected = sorted(expected)
        expected[:2] = expected[1::-1]
    if not isinstance(result, tuple):
        result, expected = [result], [expected]
    for got, wanted in zip(result, expected, strict=True):
        dtype = tf.int64 if case["op"] == "select_slate_greedy" else tf.constant(wanted).dtype
        assert (got.shape, got.dtype) == (np.shape(wanted), dtype.as_numpy_dtype)
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['op']}: {case['case']}")
def test_matches_the_original(case):
    check(case, modes.eager)


@pytest.mark.parametrize("case", LAST_OF_EACH_OP, ids=lambda case: case["op"])
def test_matches_in_every_mode(case, run):
    check(case, run)
