import numpy as np
import pytest

from recsim_ope import Logs, evaluate
from tests import regulator, tabular


def reasons(logs, target, **settings):
    result = evaluate(logs, {"new": target}, **settings)["new"]
    assert not result.reliable
    assert np.isfinite(result.value)
    return " ".join(result.reasons)


def bandit(rows=2000):
    rng = np.random.default_rng(0)
    return rng, rng.normal(size=rows), rng.integers(2, size=rows)


def test_an_action_that_was_never_logged():
    _, state, action = bandit()
    assert "never logged, in 10.0%" in reasons(
        Logs(state, action, state + action), [[0.5, 0.4, 0.1]] * 2000
    )


def test_a_logging_policy_that_never_explored():
    rng, state, _ = bandit()
    logs = Logs(state, (state > 0).astype(int), rng.normal(size=2000))
    assert "hardly cover" in reasons(logs, (state < 0).astype(int))


def test_continuous_actions_far_from_the_logged_ones():
    logs = regulator.logs(100)
    assert "hardly cover" in reasons(logs, logs.action * 0 + 3, gamma=0.9)


@pytest.mark.parametrize("pscore", [None, np.ones(2000)])
def test_continuous_actions_that_were_logged_only_in_other_states(pscore):
    rng, state, _ = bandit()
    action = state + 0.02 * rng.normal(size=2000)
    logs = Logs(state, action, 10 * state - action**2, pscore=pscore)
    assert "hardly cover" in reasons(logs, 0.7 * state)


def test_few_episodes():
    assert "Too few episodes" in reasons(tabular.draw(12, 50, False), tabular.target, gamma=0.9)


def test_one_reward_that_dwarfs_the_rest():
    _, state, action = bandit()
    assert "A few rows carry" in reasons(Logs(state > 0, action, np.r_[1e4, state[1:]]), "uniform")


def test_no_reward_at_all():
    _, state, action = bandit()
    result = evaluate(Logs(state, action, 0 * state), {"new": "uniform"})["new"]
    assert (result.value, result.distribution.mean, result.reliable) == (0, 0, False)


def test_a_wrong_pscore_makes_estimators_disagree():
    _, state, action = bandit()
    assert "disagree" in reasons(
        Logs(state, action, 5 + state + action, pscore=[0.9] * 2000), "uniform"
    )


@pytest.mark.parametrize("outcome", ["rewards", "endings"])
def test_an_incomplete_state(outcome):
    rng = np.random.default_rng(0)
    lengths = rng.integers(8, 13, 400) if outcome == "endings" else np.full(400, 10)
    episode = np.repeat(np.arange(400), lengths)
    hidden = rng.normal(size=400)[episode] * (outcome == "rewards")
    logs = Logs(
        rng.integers(3, size=len(episode)),
        rng.integers(2, size=len(episode)),
        hidden + rng.normal(size=len(episode)),
        episode,
    )
    assert f"variance in {outcome}" in reasons(logs, "uniform")


def test_a_state_that_lacks_its_velocity():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=(300, 15))
    position = (action - 0.5).cumsum(1).cumsum(1) - (action - 0.5).cumsum(1)
    logs = Logs(position.ravel(), action.ravel(), -np.abs(position.ravel()), np.arange(4500) // 15)
    assert "the state's own changes" in reasons(logs, "uniform")


def test_with_pscore_a_small_change_needs_no_complete_state():
    rng, episode = np.random.default_rng(0), np.arange(4000) // 10
    action = rng.integers(2, size=4000)
    reward = action + rng.normal(size=400)[episode]
    logs = Logs(np.zeros(4000), action, reward, episode, pscore=np.full(4000, 0.5))
    result = evaluate(logs, {"new": [[0.45, 0.55]] * 4000})["new"]
    assert (result.estimator, result.conclusion) == ("doubly_robust", "better")
    assert result.lift_interval[0] < 0.5 < result.lift_interval[1]


def test_a_policy_that_never_ends_its_episodes_on_continuous_states():
    rng = np.random.default_rng(0)
    quits = np.r_[rng.random(5999) < 0.1, True]
    logs = Logs(
        rng.normal(size=(6000, 2)),
        quits,
        np.ones(6000),
        quits.cumsum() - quits,
        terminal=quits,
        pscore=np.where(quits, 0.1, 0.9),
    )
    assert "end" in reasons(logs, np.zeros(6000, int))


def test_rewards_with_no_mean():
    rng, state, action = bandit()
    logs = Logs(state, action, rng.pareto(0.7, 2000), pscore=np.full(2000, 0.5))
    assert "tail index" in reasons(logs, "uniform")


def test_a_placeholder_density_makes_importance_sampling_worthless():
    logs = regulator.logs(100)
    logs = Logs(logs.state, logs.action, logs.reward, logs.episode, pscore=np.full(2000, 1e-4))
    assert {"ips", "snips"} <= set(evaluate(logs, {"": logs.action}, 0.9)[""].worthless)


def test_worthless_importance_sampling_is_named_while_the_value_stands():
    result = evaluate(tabular.draw(300, 60, False), {"new": tabular.target})["new"]
    assert result.reliable
    assert result.interval[0] < tabular.true_value(1, 60, False) < result.interval[1]
    assert "ips" in result.worthless
    assert "Importance sampling rests on about" in result.reasons[0]


def test_one_action_and_a_constant_state_give_the_mean_reward():
    _, reward, _ = bandit()
    result = evaluate(
        Logs(np.ones(2000), ["only"] * 2000, reward, pscore=np.ones(2000)), {"new": "uniform"}
    )["new"]
    assert result.reliable
    assert result.value == pytest.approx(reward.mean())
    assert 1 < np.ptp(result.interval) / (3.92 / 2000**0.5) < 1.3
    assert result.effective_sample_size == pytest.approx(2000)


def test_no_model_narrows_the_interval_of_rare_clicks_that_are_pure_noise():
    rng = np.random.default_rng(0)
    odds = np.geomspace(1, 0.02, 30) / np.geomspace(1, 0.02, 30).sum()
    action = rng.choice(30, 4000, p=odds)
    logs = Logs(rng.normal(size=(4000, 3)), action, rng.random(4000) < 0.02, pscore=odds[action])
    result = evaluate(logs, {"new": "uniform"})["new"]
    low, high = result.interval
    true_standard_error = np.sqrt(0.02 * 0.98 * (1 / 30**2 / odds).sum() / 4000)
    assert low < 0.02 < high
    assert high - low > 3.92 * true_standard_error


def test_a_policy_with_no_stable_model_spoils_only_its_own_result():
    logs = regulator.logs(50)
    targets = {"sane": 0 * logs.action, "wild": logs.action + 1e4}
    report = evaluate(logs, targets)
    assert (report["sane"].reliable, report["wild"].reliable) == (True, False)
    assert report["sane"].value == pytest.approx(evaluate(logs, {"": targets["sane"]})[""].value)


def test_small_logs_that_cover_the_policy_are_reliable():
    rng, state, action = bandit(300)
    logs = Logs(np.c_[state, rng.normal(size=300)], action, action + rng.normal(size=300))
    result = evaluate(logs, {"new": [1] * 300})["new"]
    assert result.reliable
    assert result.interval[0] < 1 < result.interval[1]


def test_noiseless_rewards_are_reliable():
    rng, state, _ = bandit()
    action = rng.integers(12, size=2000)
    result = evaluate(Logs(state, action, action), {"new": [11] * 2000})["new"]
    assert (result.value, result.reasons) == (pytest.approx(11, abs=0.01), [])
