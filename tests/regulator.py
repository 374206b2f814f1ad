"""A noisy linear system with a quadratic cost, whose policies' values have a closed form."""

import numpy as np

from recsim_ope import Logs

LENGTH, DRIFT, NOISE, EXPLORATION = 20, 0.8, 0.3, 0.6


def draw(episodes=200, seed=0):
    """Flat arrays: state, action, reward and pscore. Both state and action have two columns."""
    rng, steps = np.random.default_rng(seed), []
    state = np.ones((episodes, 2)) + 0.2 * rng.normal(size=(episodes, 2))
    for _ in range(LENGTH):
        shock = rng.normal(size=state.shape)
        action = EXPLORATION * shock
        density = np.exp(-(shock**2) / 2) / (EXPLORATION * np.sqrt(2 * np.pi))
        steps.append((state, action, -(state**2 + 0.5 * action**2).sum(1), density))
        state = DRIFT * state + 0.5 * action + NOISE * rng.normal(size=state.shape)
    return [np.concatenate(np.stack(column, 1)) for column in zip(*steps, strict=True)]


def logs(episodes=200, seed=0):
    state, action, reward, pscore = draw(episodes, seed)
    return Logs(state, action, reward, episode=np.arange(len(state)) // LENGTH, pscore=pscore)


def true_value(gain, gamma, spread=0.0):
    """Of the policy action = -gain * state, plus Gaussian noise of that `spread`."""
    square, value = 1.04, 0.0
    for step in range(LENGTH):
        value -= gamma**step * 2 * (square * (1 + 0.5 * gain**2) + 0.5 * spread**2)
        square = (DRIFT - 0.5 * gain) ** 2 * square + NOISE**2 + 0.25 * spread**2
    return value
