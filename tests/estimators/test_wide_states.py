"""States with many columns, of which one matters."""

import numpy as np
import pytest

from recsim_ope import Logs, evaluate
from recsim_ope.data.transitions import TransitionDataset
from recsim_ope.models.basis import Basis
from recsim_ope.models.horizon import Horizon
from recsim_ope.policies.querying import query_policies

STEPS = 10


def drifting(width, episodes, is_rotated=False):
    """The action pushes the first column, which is the mean reward."""
    rng = np.random.default_rng(0)
    state, action = (
        rng.normal(size=(episodes, STEPS, width)),
        rng.integers(2, size=(episodes, STEPS)),
    )
    for step in range(1, STEPS):
        state[:, step] = 0.8 * state[:, step - 1] + 0.6 * state[:, step]
        state[:, step, 0] += 0.3 * (2 * action[:, step - 1] - 1)
    state = state.reshape(-1, width)
    reward = state[:, 0] + 2 * rng.normal(size=len(state))
    if is_rotated:
        state = state @ np.linalg.qr(rng.normal(size=(width, width)))[0]
    episode = np.arange(len(state)) // STEPS
    return Logs(state, action.ravel(), reward, episode, pscore=np.full(len(state), 0.5))


def basis_of(logs):
    dataset = TransitionDataset(logs, query_policies(logs, {"": "uniform"}, 0), seed=0)
    return Basis(dataset, Horizon.of(dataset, 1.0, None))


@pytest.mark.parametrize("width", [100, 520])
def test_the_column_that_matters_is_not_blurred_by_the_others(width):
    basis = basis_of(drifting(width, 250))
    leading = basis.hidden(100).features.projection[:, 0]
    assert abs(leading[0]) > 0.99 * np.linalg.norm(leading)
    assert basis.noise == 0


def test_a_direction_that_is_largely_noise_is_not_relied_on():
    logs = drifting(300, 300, is_rotated=True)
    result = evaluate(logs, {"push": np.ones(len(logs), int)})["push"]
    assert "noise_in_features" in [check.name for check in result.diagnostics if not check.passed]
    assert not result.reliable
