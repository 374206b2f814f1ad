"""Each preset, under each solver, against linear algebra on a tabular MDP."""

import functools
import math

import gin
import numpy as np
import pytest

from recsim_ope import InputError, learners, networks
from tests import tabular

StateAction = learners.DiscreteDiceStateActionWightValueLearning
State = learners.DiscreteDiceStateWightValueLearning
# alpha_q, alpha_w, alpha_r and enable_lambda, from SCOPE-RL's documentation.
PRESETS = {
    "dual_dice": (1, 0, 0, False),
    "gen_dice": (1, 0, 0, True),
    "algae_dice": (0, 1, 1, False),
    "best_dice": (0, 1, 1, True),
    "mql": (0, 0, 1, False),
    "mwl": (0, 0, 0, False),
}
# The step limit, whether episodes end, gamma and the horizon.
SETTINGS = {
    "terminals and cuts": (6, True, 0.9, math.inf),
    "cuts alone": (12, False, 0.7, math.inf),
    "gamma 1, finite": (4, True, 1.0, 4),
    "gamma 1, forever": (200, True, 1.0, math.inf),
}


@functools.cache
def answer(setting, by_state=False):
    limit, ends, gamma, horizon = SETTINGS[setting]
    return tabular.Answer(tabular.draw(500, limit, ends), gamma, horizon, by_state)


def value_from_weights(learner, truth):
    """In a table `estimate_value` is right under any weights, but this needs the right ones."""
    logs = truth.logs
    if isinstance(learner, State):
        ratio = tabular.target(logs.state)[np.arange(len(logs)), logs.action] / logs.pscore
        weights = learner.predict_weight(logs.state) * ratio
    else:
        weights = learner.predict_weight(logs.state, logs.action)
    forever = truth.gamma == 1 and truth.horizon == math.inf
    discounts = truth.gamma ** np.arange(min(truth.horizon, 1000))
    return (weights * logs.reward).mean() * (len(logs) / 500 if forever else discounts.sum())


def check(learner, truth, cells, tolerance):
    learner.fit_logs(truth.logs, tabular.target, truth.horizon)
    _, alpha_w, alpha_r, learns_lambda = PRESETS[learner.method.replace("mvl", "mql")]
    residual = truth.residual(learner.predict_multiplier(*cells), learner.lambda_)
    np.testing.assert_allclose(learner.predict_weight(*cells), truth.w.sum(0), atol=tolerance)
    np.testing.assert_allclose(
        residual, truth.expected_residual(alpha_w, alpha_r), atol=2 * tolerance
    )
    np.testing.assert_allclose(learner.predict_value(*cells), truth.q, rtol=1e-5)
    assert learner.estimate_value() == pytest.approx(truth.value, rel=tolerance / 10)
    assert learns_lambda or learner.lambda_ == 0
    assert value_from_weights(learner, truth) == pytest.approx(truth.value, rel=tolerance / 2)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("method", PRESETS)
def test_exact_solver(method, setting):
    truth = answer(setting)
    check(StateAction(gamma=truth.gamma, method=method), truth, tabular.EVERY_PAIR, 1e-4)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("method", PRESETS)
def test_gradient_solver(method, setting):
    truth = answer(setting)
    check(
        StateAction(gamma=truth.gamma, method=method, solver="gradient"),
        truth,
        tabular.EVERY_PAIR,
        0.06,
    )


def test_one_gradient_step_is_far_from_the_value():
    truth = answer("terminals and cuts")
    learner = StateAction(gamma=truth.gamma, solver="gradient")
    with pytest.warns(RuntimeWarning, match="not converged"):
        learner.fit_logs(truth.logs, tabular.target, truth.horizon, n_steps=1)
    assert value_from_weights(learner, truth) != pytest.approx(truth.value, rel=0.2)


@pytest.mark.parametrize(("solver", "tolerance"), [("exact", 1e-4), ("gradient", 0.06)])
@pytest.mark.parametrize(
    ("method", "setting"),
    [*zip(["dual_dice", "best_dice", "mvl", "gen_dice"], SETTINGS, strict=True)],
)
def test_state_learner(method, setting, solver, tolerance):
    truth = answer(setting, by_state=True)
    check(
        State(gamma=truth.gamma, method=method, solver=solver),
        truth,
        [tabular.EVERY_STATE],
        tolerance,
    )


def kkt_weights(
    logs, next_action, q_features, w_features, gamma, alpha_q, alpha_w, alpha_r, learns_lambda
):
    """Sets the objective's slopes in Q, lambda and w to zero, in one dense solve. No ridge."""
    rows, first = len(logs), logs.episodes.bounds[:-1]
    phi, psi = q_features(logs.state, logs.action), w_features(logs.state, logs.action)
    flow = np.c_[
        gamma * q_features(logs.next_state, next_action) - phi, -learns_lambda * np.ones(rows)
    ]
    start = np.r_[
        (1 - gamma) * q_features(logs.state[first], -0.3 * logs.state[first]).mean(0), learns_lambda
    ]
    coupling, q_square = psi.T @ flow / rows, np.pad(phi.T @ phi / rows, (0, 1))
    system = np.block(
        [[2 * alpha_q * q_square, coupling.T], [coupling, -2 * alpha_w * psi.T @ psi / rows]]
    )
    reward = psi.T @ logs.reward / np.sqrt((logs.reward**2).mean()) / rows
    return psi @ np.linalg.lstsq(system, -np.r_[start, alpha_r * reward], 1e-12)[0][len(start) :]


@pytest.mark.parametrize(
    ("first", "second", "q_units", "w_units"),
    [
        ((1, 0, 0, False), (1, 0, 0, True), 9, 1),
        ((0, 1, 1, True), (0, 0.2, 1, True), 1, 9),
        ((1, 0.1, 1, False), (1, 0.1, 1, True), 5, 5),
    ],
)
def test_objectives_differ_where_features_fall_short(first, second, q_units, w_units, monkeypatch):
    monkeypatch.setattr("recsim_ope.models.lstd.Solver.stable.__defaults__", ((1e-9, 1e-8),))
    monkeypatch.setattr("recsim_ope.learners.nonnegative.rectified", lambda signed, *_: signed)
    rng = np.random.default_rng(0)
    state, action = rng.uniform(-1, 1, (2, 2000, 1))
    after = np.sin(4 * state) * 0.8 + 0.2 * action
    logs = tabular.Logs(
        state, action, np.cos(5 * state[:, 0]), terminal=np.zeros(2000, bool), next_state=after
    )
    found = []
    for coefficients in (first, second):
        q, w = (
            networks.ContinuousQFunction(1, 1, q_units),
            networks.ContinuousStateActionWeightFunction(1, 1, w_units),
        )
        given = dict(
            zip(["alpha_q", "alpha_w", "alpha_r", "enable_lambda"], coefficients, strict=True)
        )
        learner = learners.ContinuousDiceStateActionWightValueLearning(
            q, w, 0.8, method="custom", **given
        )
        learner.fit_logs(logs, lambda s: -0.3 * s, math.inf)
        features = [lambda s, a, n=n: np.asarray(n.stack.layers[0](np.c_[s, a])) for n in (q, w)]
        found.append(kkt_weights(logs, -0.3 * after, *features, 0.8, *coefficients))
        np.testing.assert_allclose(
            learner.predict_weight(state, action), found[-1].clip(0), atol=5e-3
        )
    assert np.abs(found[0] - found[1]).max() > 0.02


@pytest.mark.parametrize("method", PRESETS)
def test_a_preset_is_read_from_its_gin_file_either_way(method):
    def coefficients(learner):
        return learner.method, (
            learner.alpha_q,
            learner.alpha_w,
            learner.alpha_r,
            learner.enable_lambda,
        )

    assert coefficients(StateAction(method=method)) == (method, PRESETS[method])
    assert "alpha" not in gin.config_str()
    gin.parse_config_file(f"recsim_ope/configs/{method}.gin")
    assert coefficients(StateAction()) == (method, PRESETS[method])
    assert coefficients(StateAction(method="mql")) == ("mql", PRESETS["mql"])
    assert State().alpha_v == PRESETS[method][0]


def test_a_coefficient_that_is_passed_or_bound_overrides_the_preset():
    gin.bind_parameter("DiscreteDiceStateActionWightValueLearning.alpha_w", 0.25)
    learner = StateAction(alpha_r=0)
    assert (learner.alpha_q, learner.alpha_w, learner.alpha_r, learner.enable_lambda) == (
        0,
        0.25,
        0,
        True,
    )


def test_custom_needs_all_four_and_a_misspelt_method_is_corrected():
    with pytest.raises(InputError, match="alpha_v is not given"):
        State(method="custom", alpha_w=1, alpha_r=1, enable_lambda=True)
    with pytest.raises(InputError, match='Did you mean "best_dice"'):
        State(method="bestdice")
