import json
import pathlib

import gin
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from recsim_ope import InputError, slate
from recsim_ope.slate.simulator.interest_evolution import Users

STATS = json.loads((pathlib.Path(__file__).parents[1] / "files/recsim_stats.json").read_text())


@pytest.mark.parametrize(("ours", "theirs"), [("random", "random"), ("myopic", "greedy_pctr")])
def test_statistics_match_recsims(ours, theirs):
    found, wanted = (
        slate.simulate(ours, 10_000, seed=3).summary(),
        STATS["results"]["interest_evolution"][theirs],
    )
    for name, key in {
        "return": "episode_return",
        "length": "episode_length",
        "click_rate": "click_rate",
    }.items():
        noise = np.hypot(found[f"{name}_se"], wanted[key]["se"])
        assert abs(found[name] - wanted[key]["mean"]) < 3.5 * noise
        assert found[f"{name}_se"] == pytest.approx(wanted[key]["se"] / 2**0.5, rel=0.1)


def test_one_step_worked_out_on_paper():
    simulator, count = (
        slate.InterestEvolution(3, 2, topic_quality=[-1.7, 3.4], quality_sd=0),
        40_000,
    )
    users = Users(*(tf.constant([row] * count) for row in ([0.5, -0.5], [0, 1, 1], 3.0)))
    after, response = simulator.step(users, tf.constant([[2, 0]] * count), [1, 2])
    click, interests = response.click.numpy(), after.interests.numpy()
    for place, (share, reward, budget) in {
        0: (0.125, 3, 2.7),
        1: (0.375, 3, -1.35),
        -1: (0.5, 0, 2.5),
    }.items():
        rows = click == place
        assert rows.mean() == pytest.approx(share, abs=0.01)
        np.testing.assert_allclose(response.reward[rows], reward)
        np.testing.assert_allclose(after.budget[rows], budget, rtol=1e-5)
        np.testing.assert_array_equal(response.terminal[rows], budget <= 0)
    moved = interests[click == 1]
    np.testing.assert_allclose(np.unique(moved), [-0.5, 0.425, 0.575], rtol=1e-5)
    assert (moved[:, 0] > 0.5).mean() == pytest.approx(0.75, abs=0.015)
    assert (interests[click < 0] == [0.5, -0.5]).all()


def test_the_seed_decides_everything():
    first, again, other = (slate.simulate("random", 50, seed).returns for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_gin_sets_the_sizes_and_logs_add_up(tmp_path):
    gin.parse_config(["InterestEvolution.num_candidates = 40", "InterestEvolution.slate_size = 7"])
    sessions = slate.simulate(
        "random", 20, logs=tmp_path / "logs.parquet", max_steps=55, log_budget=True
    )
    frame = pd.read_parquet(tmp_path / "logs.parquet")
    by_episode = frame.groupby("episode")
    np.testing.assert_allclose(by_episode["reward"].sum(), sessions.returns, rtol=1e-5)
    np.testing.assert_array_equal(by_episode.size(), sessions.lengths)
    assert (by_episode["terminal"].last() | (sessions.lengths == 55)).all()
    assert sessions.lengths.max() == 55
    assert (by_episode["state_budget"].first() == 200).all()
    assert (np.stack(frame["docs"][0]).shape, list(frame["pscore"][0])) == ((40, 20), [7 / 40] * 7)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("greedy", "random, myopic, a SavedModel"),
        (lambda user, docs: np.zeros((len(user), 3), int), r"different positions.*\[0, 0, 0\]"),
        (lambda user, docs: np.zeros((len(user), 2), int), r"shape \(5, 3\)"),
        (lambda user, docs: np.tile([0, 1, 10], (len(user), 1)), "from 0 to 9"),
    ],
)
def test_bad_policies_are_named(policy, message):
    with pytest.raises(InputError, match=message):
        slate.simulate(policy, 5)


def test_a_slate_must_fit_the_candidates():
    with pytest.raises(InputError, match="slate of 3 cannot be chosen from 2"):
        slate.InterestEvolution(num_candidates=2)
