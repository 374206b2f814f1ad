"""Logs of discrete actions to learn a policy from, in worlds whose best policy is known.

In every trap the action that pays most now costs more later, and rewards are noisy. `TRAPS` were in
view while the learner was designed, and `HELD_OUT_TRAPS` were not. A task's one target is the best.
"""

import functools
import itertools

import numpy as np
import scipy.sparse
import scipy.spatial
from scipy.special import expit

from benchmarks import tasks, worlds
from benchmarks.tasks import Task
from benchmarks.worlds import World


def _solved(world, axes, actions, gamma, draws=200):
    """The best and the greedy action in any state, by value iteration on a grid of its columns."""
    grid, rng = np.array([*itertools.product(*axes)], float), np.random.default_rng(0)
    spacing = np.array([axis[1] - axis[0] for axis in axes])
    tree = scipy.spatial.KDTree(grid / spacing)

    def cell(state):
        return tree.query(state[:, : len(axes)] / spacing)[1]

    moves, rewards, origin = [], [], np.arange(len(grid)).repeat(draws)
    for action in range(actions):
        after, reward, ended = world.step(rng, grid[origin], np.full(len(origin), action))
        shape = len(grid), len(grid)
        moves.append(scipy.sparse.csr_array((~ended / draws, (origin, cell(after))), shape))
        rewards.append(reward.reshape(-1, draws).mean(1))
    q = rewards = np.array(rewards)
    for _ in range(400):
        q = rewards + gamma * np.array([move @ q.max(0) for move in moves])
    return (lambda state: q.argmax(0)[cell(state)]), (lambda state: rewards.argmax(0)[cell(state)])


def _trap(world, axes, actions, *, noise, clutter, exploration, **settings):
    """Logged by the greedy policy, with a share of random actions."""
    best, greedy = _solved(world, axes, actions, min(settings["gamma"], 0.99))

    def noisy(rng, state, action):
        after, reward, ended = world.step(rng, state, action)
        return after, reward + noise * rng.normal(size=len(state)), ended

    seen = World(world.reset, noisy, world.observe)
    seen = worlds.with_clutter(seen, clutter, seed=1) if clutter else seen
    one_hot = np.eye(actions)
    return Task(
        seen,
        [lambda state: (1 - exploration) * one_hot[greedy(state)] + exploration / actions],
        [lambda state: one_hot[best(state)]],
        **settings,
    )


def _never(state):
    return np.zeros(len(state), bool)


def clickbait():
    """Goodwill decides who stays. Bait spends it, and of two topics the one that suits earns it."""

    def step(rng, state, action):
        goodwill, taste = state.T
        suits = np.choose(action, [0 * taste, taste, -taste, 0 * taste])
        reward = np.array([1.0, 0.5, 0.5, 0.1])[action] + 0.2 * suits
        change = np.array([-0.35, 0, 0, 0.1])[action] + 0.3 * suits
        goodwill = 0.85 * goodwill + change + 0.15 * rng.normal(size=len(state))
        return np.c_[goodwill, taste], reward, rng.random(len(state)) > expit(2.2 + 1.5 * goodwill)

    world = World(lambda rng, n: rng.uniform(-1, 1, (n, 2)), step)
    axes = np.linspace(-3, 3, 41), np.linspace(-1, 1, 21)
    settings = {"gamma": 0.95, "horizon": 60, "episodes": 3_000}
    return _trap(world, axes, 4, noise=1.0, clutter=3, exploration=0.7, **settings)


def ladder():
    """Eight rungs. Each step may cash in and fall to the first, rest, or pay to climb."""

    def step(rng, state, action):
        rung = state[:, 0]
        climbed = np.minimum(rung + (rng.random(len(rung)) < 0.8), 7)
        reward = np.choose(action, [0.4 + 0.12 * rung**2, 0 * rung + 0.1, 0 * rung - 0.1])
        return np.choose(action, [0 * rung, rung, climbed])[:, None], reward, _never(state)

    world = World(
        lambda rng, n: rng.integers(8, size=(n, 1)) * 1.0,
        step,
        lambda state: np.eye(8)[state[:, 0].astype(int)],
    )
    settings = {"gamma": 0.95, "horizon": 40, "episodes": 800}
    return _trap(world, [np.arange(8)], 3, noise=1.0, clutter=0, exploration=0.9, **settings)


def wear():
    """A machine runs hard, runs gently, or is mended."""

    def step(rng, state, action):
        worn, price = state.T
        reward = np.choose(action, [1.5 * price * (1 - worn), price * (1 - worn), 0 * worn - 1])
        worn = np.choose(action, [worn + 0.15, worn + 0.03, 0.2 * worn])
        after = np.c_[worn, 0.8 * price + 0.2] + rng.normal(size=state.shape) * [0.02, 0.2]
        return after.clip([0, 0], [1, 2]), reward, _never(state)

    world = World(lambda rng, n: rng.uniform([0, 0.5], [1, 1.5], (n, 2)), step)
    axes = np.linspace(0, 1, 41), np.linspace(0, 2, 21)
    settings = {"gamma": 1.0, "horizon": 40, "episodes": 600}
    return _trap(world, axes, 3, noise=0.7, clutter=2, exploration=0.6, **settings)


def coupons():
    """A discount sells today, and teaches the customer to wait for the next."""

    def step(rng, state, action):
        expected, keenness = state.T
        discount = np.array([0, 0.1, 0.2, 0.35])[action]
        buys = rng.random(len(state)) < expit(keenness - 0.5 + 9 * (discount - expected))
        after = np.c_[0.7 * expected + 0.45 * discount, 0.9 * keenness]
        after += rng.normal(size=state.shape) * [0.01, 0.3]
        return after.clip([0, -2], [0.55, 2]), buys * (1 - discount), rng.random(len(state)) < 0.03

    world = World(lambda rng, n: rng.uniform([0, -1], [0.3, 1], (n, 2)), step)
    axes = np.linspace(0, 0.55, 34), np.linspace(-2, 2, 21)
    settings = {"gamma": 0.97, "horizon": 50, "episodes": 1_200}
    return _trap(world, axes, 4, noise=0.5, clutter=4, exploration=0.6, **settings)


def notifications():
    """Each of two channels brings a visit, and tires the user of that channel."""

    def step(rng, state, action):
        sent = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])[action]
        reward = 0.2 + (sent * [0.6, 0.4] * (1 - 0.6 * state)).sum(1)
        after = (0.8 * state + 0.25 * sent + 0.04 * rng.normal(size=state.shape)).clip(0, 1.3)
        return after, reward, rng.random(len(state)) < 0.01 + 0.25 * after.max(1) ** 4

    world = World(lambda rng, n: rng.uniform(0, 0.6, (n, 2)), step)
    axes = [np.linspace(0, 1.3, 27)] * 2
    settings = {"gamma": 0.96, "horizon": 80, "episodes": 3_000}
    return _trap(world, axes, 4, noise=1.0, clutter=1, exploration=0.8, **settings)


def pasture():
    """Grass is grazed at one of five rates, and grows back from what is left, as rain allows."""

    def step(rng, state, action):
        grass, rain = state.T
        eaten = grass * 0.1 * action
        left = grass - eaten
        after = np.c_[left + rain * left * (1 - left), 0.7 * rain + 0.15]
        after += rng.normal(size=state.shape) * [0.02, 0.08]
        return after.clip([0.02, 0.1], [1, 0.9]), 10 * eaten, _never(state)

    world = World(lambda rng, n: rng.uniform([0.1, 0.3], [1, 0.7], (n, 2)), step)
    axes = np.linspace(0, 1, 51), np.linspace(0.1, 0.9, 13)
    settings = {"gamma": 1.0, "horizon": 30, "episodes": 700}
    return _trap(world, axes, 5, noise=1.0, clutter=0, exploration=0.7, **settings)


def funnel():
    """Five stages, at each of which a small sale ends the visit. Which nudge works alternates."""

    def step(rng, state, action):
        stage, kind = state.T
        is_right = action == 1 + (stage + kind) % 2
        goes_on = (action > 0) & (rng.random(len(state)) < np.where(is_right, 0.9, 0.6))
        reward = np.where(action == 0, 0.5 + 0.1 * stage, 4.0 * (goes_on & (stage == 4)))
        return np.c_[np.minimum(stage + 1, 4), kind], reward, ~goes_on | (stage == 4)

    world = World(lambda rng, n: np.c_[np.zeros(n), rng.integers(2, size=n)], step)
    settings = {"gamma": 1.0, "horizon": 5, "episodes": 10_000}
    axes = np.arange(5), np.arange(2)
    return _trap(world, axes, 3, noise=1.0, clutter=2, exploration=0.9, **settings)


def advertising():
    """Up to three ads a page. Each wears engagement down, and more so for a sensitive reader."""

    def step(rng, state, action):
        engagement, sensitivity = state.T
        change = 0.15 * (1 - engagement) - 0.12 * sensitivity * action**1.5 * engagement
        after = (engagement + change + 0.04 * rng.normal(size=len(state))).clip(0, 1)
        ended = rng.random(len(state)) < 0.2 * (1 - after) ** 2
        return np.c_[after, sensitivity], engagement * (0.3 + 0.4 * action), ended

    world = World(lambda rng, n: rng.uniform([0.4, 0.1], [1, 1], (n, 2)), step)
    axes = np.linspace(0, 1, 41), np.linspace(0.1, 1, 10)
    settings = {"gamma": 0.95, "horizon": 60, "episodes": 2_500}
    return _trap(world, axes, 4, noise=0.8, clutter=2, exploration=0.7, **settings)


def training():
    """A worker works, works overtime, rests or studies. Only study raises the skill."""

    def step(rng, state, action):
        skill, energy = state.T
        reward = np.array([1, 1.4, 0, 0])[action] * (0.3 + 2 * skill) * (0.3 + energy)
        change = np.array([[0, -0.05], [0, -0.25], [0, 0.4], [0.15, -0.05]])[action]
        after = state * [0.97, 1] + change + 0.03 * rng.normal(size=state.shape)
        return after.clip(0, 1), reward, _never(state)

    world = World(lambda rng, n: rng.uniform(0, 1, (n, 2)), step)
    settings = {"gamma": 0.93, "horizon": 30, "episodes": 1_000}
    axes = [np.linspace(0, 1, 31)] * 2
    return _trap(world, axes, 4, noise=1.0, clutter=1, exploration=0.8, **settings)


def frozen_lake():
    """Gymnasium's slippery 4 by 4 lake."""
    cells = np.arange(16)
    place = np.c_[cells // 4, cells % 4]
    meant = np.eye(16)[(place[:, None] + [[0, -1], [1, 0], [0, 1], [-1, 0]]).clip(0, 3) @ [4, 1]]
    moves = sum(np.roll(meant, turn, 1) for turn in (-1, 0, 1)) / 3
    ends = np.isin(cells, [5, 7, 11, 12, 15])
    built = worlds.finite(moves, 1.0 * (cells == 15), ends, cells[:1], np.eye(16))
    return tasks.tabular(built, 4, [0.4], [0], gamma=0.97, horizon=150, episodes=2_000)


def cart_pole():
    def push(state):
        return state[:, 2] + 0.3 * state[:, 3] + 0.03 * state[:, 1] > 0

    settings = {"gamma": 0.98, "horizon": 250, "episodes": 300}
    return tasks.discrete(worlds.cart_pole(), push, 2, [0.65], [0], **settings)


def indifferent(horizon, episodes):
    """The state decides the reward, and no action changes either."""

    def step(rng, state, action):
        reward = 1.0 * (rng.random(len(state)) < expit(state[:, 0] - 1))
        return 0.8 * state + 0.6 * rng.normal(size=state.shape), reward, _never(state)

    world = World(lambda rng, n: rng.normal(size=(n, 4)), step)
    settings = {"gamma": 1.0, "horizon": horizon, "episodes": episodes}
    return tasks.discrete(world, lambda state: state[:, 0] > 0, 3, [0.7], [0], **settings)


GYM = {"cartpole": cart_pole, "frozenlake": frozen_lake}
TRAPS = {build.__name__: build for build in (clickbait, ladder, wear, notifications)}
HELD_OUT_TRAPS = {
    build.__name__: build for build in (coupons, pasture, funnel, advertising, training)
}
INDIFFERENT = {
    "one step": functools.partial(indifferent, 1, 4_000),
    "ten steps": functools.partial(indifferent, 10, 500),
}
TASKS = GYM | TRAPS | HELD_OUT_TRAPS | INDIFFERENT
