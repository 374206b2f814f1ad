"""A user's own networks are the ones that answer."""

import math
import pathlib

import keras
import numpy as np
import pytest

from recsim_ope import InputError, learners
from tests import regulator, tabular

Continuous = learners.ContinuousDiceStateActionWightValueLearning
Discrete = learners.DiscreteDiceStateActionWightValueLearning
FILES = pathlib.Path(__file__).parents[1] / "files"
LOGS, GAMMA = regulator.logs(300), 0.85
TARGET, FIRST = -0.4 * LOGS.state, LOGS.step == 0


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def deep(activation=None, sight=1.0, units=64):
    state, action = keras.Input((2,)), keras.Input((2,))
    hidden = keras.layers.Concatenate()([state, action]) * sight
    for _ in range(2):
        hidden = keras.layers.Dense(units, "relu")(hidden)
    return keras.Model([state, action], keras.layers.Dense(1, activation)(hidden))


def test_deep_networks_converge_on_a_deterministic_continuous_target():
    q_function, truth = deep(), regulator.true_value(0.4, GAMMA)
    learner = Continuous(q_function, deep("softplus"), GAMMA).fit_logs(LOGS, TARGET, n_steps=4000)
    values, weights = learner.predict(LOGS.state, LOGS.action)
    total = (GAMMA ** np.arange(regulator.LENGTH)).sum()
    found = [
        learner.estimate_value(),
        total * (weights * LOGS.reward).mean(),
        learner.predict_v_function(LOGS.state[FIRST], TARGET[FIRST]).mean(),
    ]
    gain = truth - regulator.true_value(0, GAMMA, regulator.EXPLORATION)
    assert found == pytest.approx([truth] * 3, abs=0.1 * gain)

    inputs = [(array - array.mean(0)) / array.std(0) for array in (LOGS.state, LOGS.action)]
    assert np.corrcoef(values, np.ravel(q_function(inputs)))[0, 1] == pytest.approx(1)


def test_a_network_that_sees_nothing_predicts_nothing():
    learner = Continuous(deep(sight=0.0), deep("softplus"), GAMMA)
    learner.fit_logs(LOGS, TARGET, n_steps=500)
    assert np.ptp(learner.predict_value(LOGS.state, LOGS.action)) < 1e-6
    assert learner.estimate_value() < 1.3 * regulator.true_value(0.4, GAMMA)


def test_training_the_hidden_layers_matters():
    def miss(n_steps):
        learner = Continuous(deep(units=16), None, GAMMA).fit_logs(LOGS, TARGET, n_steps=n_steps)
        q, v = (learner.predict_value(LOGS.state, action) for action in (LOGS.action, TARGET))
        return (LOGS.reward + GAMMA * np.roll(v, -1) - q)[np.roll(~FIRST, -1)].var()

    assert miss(4000) < 0.6 * miss(1)


def one_output_for_each_action(hidden, action):
    return keras.ops.sum(keras.layers.Dense(2)(hidden) * keras.ops.one_hot(action, 2), 1)


def bounded_output(hidden, action):
    return 3 * keras.ops.tanh(one_output_for_each_action(hidden, action))


@pytest.mark.parametrize("head", [one_output_for_each_action, bounded_output])
def test_other_kinds_of_last_layer(head):
    state, action = keras.Input((3,)), keras.Input((), dtype="int32")
    model = keras.Model([state, action], head(keras.layers.Dense(16, "tanh")(state), action))
    truth = tabular.Answer(tabular.draw(500, 4, True), 0.8, math.inf)
    learner = Discrete(model, gamma=0.8).fit_logs(
        truth.logs, tabular.target, math.inf, n_steps=4000
    )
    np.testing.assert_allclose(learner.predict_value(*tabular.EVERY_PAIR), truth.q, rtol=0.02)
    np.testing.assert_allclose(
        learner.predict_v_function(tabular.EVERY_STATE, tabular.TARGET),
        (truth.q.reshape(3, 2) * tabular.TARGET).sum(1),
        rtol=0.02,
    )


def of_states(activation=None):
    layers = keras.layers.Dense(8, "tanh"), keras.layers.Dense(1, activation)
    return keras.Sequential([keras.Input((3,)), *layers])


def test_a_state_learner():
    truth = tabular.Answer(tabular.draw(500, 4, True), 0.8, math.inf, by_state=True)
    learner = learners.DiscreteDiceStateWightValueLearning(of_states(), of_states("softplus"), 0.8)
    learner.fit_logs(truth.logs, tabular.target, math.inf, n_steps=1000)
    np.testing.assert_allclose(
        learner.predict(tabular.EVERY_STATE), [truth.q, truth.w.sum(0)], atol=0.03
    )


def test_format_version_1_still_loads():
    learner = learners.DiscreteDiceStateWightValueLearning(of_states(), of_states("softplus"))
    learner.load(FILES / "own_networks_v1_v.npz", FILES / "own_networks_v1_w.npz")
    found = *learner.predict(tabular.EVERY_STATE), learner.predict_multiplier(tabular.EVERY_STATE)
    np.testing.assert_allclose(found, np.load(FILES / "own_networks_v1_answers.npy"), rtol=1e-5)


def test_networks_that_share_a_layer_are_refused():
    with pytest.raises(InputError, match="share a layer"):
        Continuous(model := deep(), model, GAMMA).fit_logs(LOGS, TARGET)
