"""The kernel models are as large as the logs call for, and their size does not bias a value."""

import numpy as np
import pytest

from benchmarks import traps
from recsim_ope import Logs, evaluate
from recsim_ope.data.transitions import TransitionDataset
from recsim_ope.estimators import evaluation
from recsim_ope.models import kernel
from recsim_ope.models.basis import Basis
from recsim_ope.models.horizon import Horizon
from recsim_ope.policies import LoggedProbability
from recsim_ope.policies.querying import query_policies

ROWS, STEPS = 10_000, 10


def share_of_units(reward, move):
    rng = np.random.default_rng(0)
    state = rng.uniform(-1, 1, (ROWS // STEPS, STEPS, 2))
    for step in range(1, STEPS):
        state[:, step] = move(state[:, step - 1], state[:, step])
    state, episode = state.reshape(ROWS, 2), np.arange(ROWS) // STEPS
    logs = Logs(state, rng.integers(2, size=ROWS), reward(state) + rng.normal(size=ROWS), episode)
    dataset = TransitionDataset(logs, query_policies(logs, {"": "uniform"}, 0), seed=0)
    return kernel.share_of_units(Basis(dataset, Horizon.of(dataset, 1.0, None)))


def slope(state):
    return state.sum(1)


def ripples(state):
    return np.sin(8 * state).prod(1)


def drift(state, noise):
    return (state + noise) / 2


def fold(state, noise):
    return 0.9 * np.sin(9 * state + 3 * state[:, ::-1]) + 0.1 * noise


@pytest.mark.parametrize(
    ("reward", "move", "share"), [(slope, drift, 0.25), (ripples, drift, 1), (slope, fold, 1)]
)
def test_detail_in_rewards_or_in_transitions_gets_every_unit(reward, move, share):
    assert share_of_units(reward, move) == share


def test_a_logged_probability_is_not_drawn_towards_the_logging_policy():
    """Only the rarer action earns, and the state is noise that the weights could follow."""
    rng, rows, steps = np.random.default_rng(0), 4_000, 20
    action = 1 * (rng.random(rows) < 0.15)
    logs = Logs(
        rng.normal(size=(rows, 3)),
        action,
        action,
        np.arange(rows) // steps,
        pscore=np.where(action, 0.15, 0.85),
    )
    result = evaluate(logs, {"": LoggedProbability(np.where(action, 0.7, 0.3))})[""]
    assert result.estimator == "state_dice"
    assert result.interval[0] < 0.7 * steps < result.interval[1]


@pytest.mark.parametrize(("episodes", "tolerance"), [(200, 0.4), (10_000, 0.05)])
def test_a_lift_that_no_model_sees_is_kept_whole(episodes, tolerance):
    """In the larger logs, most rows are not among those that the weights are fitted to."""
    case = traps.hidden_answer_over_time(0, episodes)
    result = evaluate(Logs(**case.logs), {"": case.target})[""]
    assert result.estimator == "state_doubly_robust"
    assert result.value == pytest.approx(case.value, abs=tolerance)
    assert result.interval[0] < case.value < result.interval[1]


def test_policies_that_are_fitted_apart_get_the_same_results(monkeypatch):
    rng = np.random.default_rng(0)
    state, action = rng.integers(4, size=(2, 2_000))
    logs = Logs(state, action, rng.normal(state * action), pscore=0.25)
    targets = {str(n): np.full(len(logs), n) for n in range(3)}
    together = evaluate(logs, targets, baseline="1")
    monkeypatch.setattr(evaluation, "_RESULTS_AT_ONCE", 2)
    apart = evaluate(logs, targets, baseline="1")
    assert list(apart) == list(targets)
    for name, result in apart.items():
        assert result.interval == pytest.approx(together[name].interval)
        assert result.lift_interval == pytest.approx(together[name].lift_interval)
