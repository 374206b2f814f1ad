"""Each estimator against an answer worked out another way."""

import functools
import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from recsim_ope import InputError, Logs, evaluate
from recsim_ope.models import orbits
from tests import regulator, tabular

GAMMA, HORIZON = 0.9, 5
TARGETS = {"new": tabular.target, "same": lambda state: state @ tabular.LOGGING}


@functools.cache
def solved():
    logs = tabular.draw(4000, HORIZON, ends=True)
    return logs, evaluate(logs, TARGETS, GAMMA)


def padded(logs, values, fill):
    table = np.full((len(logs.episodes), HORIZON), fill, float)
    table[np.arange(HORIZON) < logs.episodes.lengths[:, None]] = values
    return table


def columns(logs):
    names = "state", "action", "reward", "episode", "step", "terminal", "pscore"
    return {name: getattr(logs, name) for name in names}


def importance_terms(logs):
    ratio = tabular.target(logs.state)[np.arange(len(logs)), logs.action] / logs.pscore
    return padded(logs, ratio, 1).cumprod(1), padded(logs, logs.reward, 0) * GAMMA ** np.arange(
        HORIZON
    )


def test_model_based_estimators_solve_the_logs_own_mdp():
    logs, report = solved()
    found = report["new"].by_estimator
    assert [found["dice"], found["fqe"]] == pytest.approx(
        [tabular.Answer(logs, GAMMA, HORIZON).value] * 2, rel=1e-5
    )
    # Undoing each row's leverage moves this one a little.
    assert found["state_dice"] == pytest.approx(
        tabular.Answer(logs, GAMMA, HORIZON, by_state=True).value, rel=1e-4
    )


def test_importance_sampling_matches_its_textbook_forms_and_their_bootstrap():
    logs, report = solved()

    def textbook(weight, reward):
        final, returns = weight[:, -1], reward.sum(1)
        return {
            "ips": (weight * reward).sum(1).mean(),
            "snips": ((weight * reward).sum(0) / weight.sum(0)).sum(),
            "trajectory_ips": (final * returns).mean(),
            "trajectory_snips": final @ returns / final.sum(),
        }

    weight, reward = importance_terms(logs)
    resampled = [
        textbook(weight[rows], reward[rows])
        for rows in np.random.default_rng(0).integers(4000, size=(400, 4000))
    ]
    for name, value in textbook(weight, reward).items():
        assert report["new"].by_estimator[name] == pytest.approx(value)
        width = np.ptp(report["new"].interval_by_estimator[name])
        assert width == pytest.approx(3.92 * np.std([again[name] for again in resampled]), rel=0.2)


def test_every_estimator_has_the_truth_in_its_interval():
    result, truth = solved()[1]["new"], tabular.true_value(GAMMA, HORIZON, True)
    assert len(result.interval_by_estimator) == 10
    assert result.reliable
    for low, high in [result.interval, result.bounds("t"), *result.interval_by_estimator.values()]:
        assert low < truth < high < low + 0.4 * truth
    for name in ("doubly_robust", "marginal_doubly_robust", "state_doubly_robust"):
        assert result.by_estimator[name] == pytest.approx(truth, rel=0.03)


def test_intervals_cover_about_as_often_as_they_say():
    truth = tabular.true_value(GAMMA, 3, True)
    results = [
        evaluate(tabular.draw(200, 3, True, seed), {"new": tabular.target}, GAMMA)["new"]
        for seed in range(40)
    ]
    errors, (lows, highs) = (
        np.array([r.value - truth for r in results]),
        np.transpose([r.interval for r in results]),
    )
    assert ((lows < truth) & (truth < highs)).sum() >= 35
    assert (highs - lows).mean() < 7 * np.abs(errors).mean()


def test_the_logging_policy_gets_the_logged_return_and_differences_are_paired():
    logs, report = solved()
    logged = importance_terms(logs)[1].sum(1).mean()
    assert [report.logging_value, report["same"].by_estimator["ips"]] == pytest.approx([logged] * 2)
    low, high = report["same"].lift_interval
    assert low < 0 < high < low + np.ptp(report["same"].interval)
    gap = tabular.true_value(GAMMA, HORIZON, True) - tabular.true_value(
        GAMMA, HORIZON, True, tabular.LOGGING
    )
    low, high = report.difference("new", "same").interval
    assert low < gap < high < low + np.ptp(report["new"].interval)


def test_distribution_free_bounds():
    logs, report = solved()
    terms = np.multiply(*importance_terms(logs)).sum(1)
    hoeffding = 500 * math.sqrt(math.log(40) / 8000)
    bernstein = math.sqrt(2 * terms.var(ddof=1) * math.log(80) / 4000) + 7 * 500 * math.log(80) / (
        3 * 3999
    )
    for method, reach in [("hoeffding", hoeffding), ("bernstein", bernstein)]:
        assert report["new"].bounds(method, limits=(0, 500)) == pytest.approx(
            (terms.mean() - reach, terms.mean() + reach)
        )
        for limits in (None, (0, 1)):
            with pytest.raises(InputError, match="needs limits"):
                report["new"].bounds(method, limits=limits)


def test_the_return_distribution_matches_simulated_returns():
    fresh = tabular.draw(50_000, HORIZON, True, seed=1, policy=tabular.TARGET)
    returns, found = np.sort(importance_terms(fresh)[1].sum(1)), solved()[1]["new"].distribution
    assert found.mean == pytest.approx(solved()[1]["new"].value)
    assert found.variance == pytest.approx(returns.var(), rel=0.08)
    assert found.cvar(0.2) == pytest.approx(returns[:10_000].mean(), abs=0.2)
    np.testing.assert_allclose(
        found.quantile([0.25, 0.5, 0.9]), np.quantile(returns, [0.25, 0.5, 0.9]), atol=0.5
    )
    np.testing.assert_allclose(
        found.cdf([5.5, 8, 11]), np.searchsorted(returns, [5.5, 8, 11]) / len(returns), atol=0.04
    )
    assert float(found.to_tfp().variance()) == pytest.approx(found.variance)


def test_row_order_and_units_change_nothing_and_renaming_little():
    logs, report = solved()
    rng, expected = np.random.default_rng(0), report["new"]
    rows = rng.permutation(len(logs))
    shuffled = {name: column[rows] for name, column in columns(logs).items()}
    target = {"new": tabular.target(shuffled["state"])}
    changed = {
        "state": np.c_[shuffled["state"] * [1e6, -3, 1e-4] + 7, np.ones(len(logs))],
        "reward": shuffled["reward"] * 1e12,
    }
    result = evaluate(Logs(**shuffled | changed), target, GAMMA)["new"]
    np.testing.assert_allclose(
        [result.value, *result.interval], 1e12 * np.r_[expected.value, expected.interval], rtol=1e-5
    )
    renamed = evaluate(
        Logs(**shuffled | {"episode": [f"user {e}" for e in shuffled["episode"]]}), target, GAMMA
    )["new"]
    assert renamed.value == pytest.approx(expected.value, abs=0.05 * np.ptp(expected.interval))


def test_without_pscore_one_is_fitted_and_plain_importance_sampling_is_left_out():
    result = evaluate(Logs(**columns(solved()[0]) | {"pscore": None}), TARGETS, GAMMA)["new"]
    assert set(result.by_estimator) == {
        "dice",
        "fqe",
        "marginal_doubly_robust",
        "state_doubly_robust",
        "doubly_robust",
    }
    assert "needs pscore" in result.left_out["ips"]
    assert result.reliable
    assert result.value == pytest.approx(tabular.true_value(GAMMA, HORIZON, True), rel=0.02)


@pytest.mark.parametrize(
    ("gamma", "horizon"), [(0.9, 2), (0.9, 12), (0.9, math.inf), (1.0, math.inf)]
)
def test_a_horizon_other_than_the_logged_one(gamma, horizon):
    report = evaluate(solved()[0], TARGETS, gamma, horizon)
    assert report["new"].value == pytest.approx(tabular.true_value(gamma, horizon, True), rel=0.04)
    assert report.logging_value == pytest.approx(
        tabular.true_value(gamma, horizon, True, tabular.LOGGING), rel=0.04
    )
    assert ("ips" in report["new"].left_out) == (horizon > HORIZON)


@pytest.mark.parametrize("marked", [True, False])
def test_a_time_limit_marked_as_terminal_or_not_marked_at_all(marked):
    found = columns(solved()[0])
    terminal = found["terminal"] | (found["step"] == HORIZON - 1) if marked else None
    report = evaluate(Logs(**found | {"terminal": terminal}), TARGETS, GAMMA)
    assert report["new"].value == pytest.approx(solved()[1]["new"].value, rel=0.01)
    assert report["new"].reliable


def test_three_steps_give_their_exact_return():
    logs = Logs([0.0, 1, 2], [0, 1, 0], [1, 10, 100], episode=[5, 5, 5], pscore=[1, 1, 1])
    result = evaluate(logs, {"same": [0, 1, 0]}, gamma=0.5)["same"]
    assert result.value == pytest.approx(31)
    # One episode leaves nothing to cross-validate on, so the cross-fitted models keep a ridge.
    assert list(result.by_estimator.values()) == pytest.approx([31] * 10, rel=0.02)
    assert not result.reliable
    assert result.interval == (-math.inf, math.inf)


def test_large_logs_are_fitted_on_a_share_and_scored_whole(monkeypatch):
    expected = solved()[1]["new"]
    monkeypatch.setattr("recsim_ope.data.transitions._FEWEST_SAMPLED_ROWS", 100)
    result = evaluate(solved()[0], TARGETS, GAMMA)["new"]
    assert result.by_estimator["fqe"] != pytest.approx(expected.by_estimator["fqe"], rel=1e-4)
    assert result.value == pytest.approx(expected.value, abs=0.15 * np.ptp(expected.interval))


def test_continuous_targets_in_every_form(tmp_path):
    import tensorflow_probability as tfp

    logs = regulator.logs(600)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
    model.set_weights([-0.4 * np.eye(2)])
    model.export(tmp_path, verbose=False)
    targets = {
        "array": -0.4 * logs.state,
        "keras": model,
        "saved": tmp_path,
        "noisy": lambda state: tfp.distributions.Normal(tf.constant(-0.4 * state), 0.5),
    }
    report = evaluate(logs, targets, 0.95)
    for name, spread in [("array", 0), ("noisy", 0.5)]:
        truth, (low, high) = regulator.true_value(0.4, 0.95, spread), report[name].interval
        assert low < truth < high < low - 0.25 * truth
    assert [report["keras"].value, report["saved"].value] == pytest.approx(
        [report["array"].value] * 2, rel=1e-3
    )


def test_a_categorical_distribution_is_its_probabilities():
    import tensorflow_probability as tfp

    target = {"new": lambda state: tfp.distributions.Categorical(probs=tabular.target(state))}
    assert evaluate(solved()[0], target, GAMMA)["new"].value == pytest.approx(
        solved()[1]["new"].value
    )


def test_lone_transitions_with_next_state():
    logs = tabular.draw(3000, 2, ends=False)
    lone = Logs(logs.state[::2], logs.action[::2], logs.reward[::2], next_state=logs.state[1::2])
    report = evaluate(lone, TARGETS, 0.8, math.inf)
    truths = [
        tabular.true_value(0.8, math.inf, False, p) for p in (tabular.TARGET, tabular.LOGGING)
    ]
    assert [report["new"].value, report.logging_value] == pytest.approx(truths, rel=0.03)


@pytest.mark.parametrize("count", [700, 2_500])
def test_an_orbit_of_any_length_is_the_vector_times_each_power(count):
    rng = np.random.default_rng(0)
    # Slow to mix, with a cycle that never dies out.
    matrix = np.kron(
        np.roll(np.eye(3), 1, 0), 0.99 * np.eye(40) + 0.01 * rng.dirichlet([1] * 40, 40)
    )
    wanted = [rng.normal(size=120)]
    for _ in range(count - 1):
        wanted.append(matrix @ wanted[-1])
    found = orbits.orbit(matrix, wanted[0], count)
    np.testing.assert_allclose(found.whole.T, wanted, atol=1e-7)
    assert orbits.log_radius(1.01 * matrix, count) == pytest.approx(np.log(1.01), abs=1e-4)
