"""Small simulators, each stepping many episodes at once, to draw logs from."""

import dataclasses
from collections.abc import Callable

import numpy as np

Rng = np.random.Generator
Step = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class World:
    """`step` returns (next state, reward, ended); `observe` is what gets logged."""

    reset: Callable[[Rng, int], np.ndarray]
    step: Callable[[Rng, np.ndarray, np.ndarray], Step]
    observe: Callable[[np.ndarray], np.ndarray] = np.asarray


def _never(state: np.ndarray) -> np.ndarray:
    return np.zeros(len(state), bool)


def with_clutter(world: World, columns: int, seed: int) -> World:
    """Adds slowly drifting irrelevant columns, and gives every column wild units."""

    def reset(rng: Rng, episodes: int) -> np.ndarray:
        return np.c_[world.reset(rng, episodes), rng.normal(size=(episodes, columns))]

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        after, reward, ended = world.step(rng, state[:, :-columns], action)
        drift = 0.8 * state[:, -columns:] + 0.6 * rng.normal(size=(len(state), columns))
        return np.c_[after, drift], 1000 * reward, ended

    def observe(state: np.ndarray) -> np.ndarray:
        seen = np.c_[world.observe(state[:, :-columns]), state[:, -columns:]]
        return (seen + 3) * 10 ** np.random.default_rng(seed).uniform(-3, 4, seen.shape[1])

    return World(reset, step, observe)


def regulator(states: int, actions: int, seed: int) -> tuple[World, np.ndarray]:
    """A noisy linear system with a quadratic cost, and the gain that best damps it."""
    design = np.random.default_rng(seed)
    drift = 0.9 * np.linalg.qr(design.normal(size=(states, states)))[0]
    push = 0.6 * np.linalg.qr(design.normal(size=(states, actions)))[0].T

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        cost = (state**2).mean(1) + 0.1 * (action**2).mean(1)
        return (
            state @ drift + action @ push + 0.3 * rng.normal(size=state.shape),
            -cost,
            _never(state),
        )

    return World(lambda rng, n: rng.normal(size=(n, states)), step), -drift @ np.linalg.pinv(push)


def pendulum() -> World:
    """A torque-limited pendulum whose state is (angle from upright, speed)."""

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        angle, speed = state.T
        torque = action[:, 0].clip(-2, 2)
        cost = angle**2 + 0.1 * speed**2 + 0.001 * torque**2
        speed = (speed + 0.75 * np.sin(angle) + 0.15 * torque).clip(-8, 8)
        angle = (angle + 0.05 * speed + np.pi) % (2 * np.pi) - np.pi
        return np.c_[angle, speed], -cost, _never(state)

    return World(
        lambda rng, n: rng.uniform([-np.pi, -1], [np.pi, 1], (n, 2)),
        step,
        lambda state: np.c_[np.cos(state[:, 0]), np.sin(state[:, 0]), state[:, 1]],
    )


def cart_pole() -> World:
    """Pays 1 a step until the pole falls (Barto, Sutton and Anderson 1983)."""

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        _, speed, angle, spin = state.T
        shove = (20.0 * action - 10 + 0.05 * spin**2 * np.sin(angle)) / 1.1
        torque = (9.8 * np.sin(angle) - np.cos(angle) * shove) / (2 / 3 - np.cos(angle) ** 2 / 22)
        after = state + 0.02 * np.c_[speed, shove - torque * np.cos(angle) / 22, spin, torque]
        return after, np.ones(len(state)), (abs(after[:, 0]) > 2.4) | (abs(after[:, 2]) > 0.21)

    return World(lambda rng, n: rng.uniform(-0.05, 0.05, (n, 4)), step)


def mountain_car(continuous: bool) -> World:
    """Moore's car. Continuous: a prize at the top. Discrete: -1 a step until then."""

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        place, speed = state.T
        force = 1.5 * action[:, 0].clip(-1, 1) if continuous else action - 1
        speed = (speed + 0.001 * force - 0.0025 * np.cos(3 * place)).clip(-0.07, 0.07)
        place = (place + speed).clip(-1.2, 0.6)
        ended = place >= 0.5
        reward = 100.0 * ended - 0.04 * force**2 if continuous else -np.ones(len(state))
        return np.c_[place, np.where(place > -1.2, speed, 0)], reward, ended

    return World(lambda rng, n: np.c_[rng.uniform(-0.6, -0.4, n), np.zeros(n)], step)


def acrobot() -> World:
    """Sutton's two-link arm: -1 a step until its tip swings above the bar."""

    def slope(state: np.ndarray, torque: np.ndarray) -> np.ndarray:
        upper, lower, upper_spin, lower_spin = state.T
        inertia, coupling = 3.5 + np.cos(lower), 1.25 + 0.5 * np.cos(lower)
        sag = 4.9 * np.sin(upper + lower)
        pull = (
            14.7 * np.sin(upper) + sag - np.sin(lower) * lower_spin * (lower_spin / 2 + upper_spin)
        )
        drive = torque + coupling / inertia * pull - 0.5 * upper_spin**2 * np.sin(lower) - sag
        lower_rate = drive / (1.25 - coupling**2 / inertia)
        return np.c_[upper_spin, lower_spin, -(coupling * lower_rate + pull) / inertia, lower_rate]

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        for _ in range(4):
            state = state + 0.05 * slope(state + 0.025 * slope(state, action - 1), action - 1)
        ended = -np.cos(state[:, 0]) - np.cos(state[:, 0] + state[:, 1]) > 1
        return state, ended - 1.0, ended

    return World(
        lambda rng, n: rng.uniform(-0.1, 0.1, (n, 4)),
        step,
        lambda state: np.c_[np.cos(state[:, :2]), np.sin(state[:, :2]), state[:, 2:]],
    )


def finite(
    moves: np.ndarray, prize: np.ndarray, ends: np.ndarray, starts: np.ndarray, features: np.ndarray
) -> tuple[World, np.ndarray]:
    """A finite world from its [state, action, next] odds, and each state's best action."""
    cumulative = moves.cumsum(2)

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        draw = rng.random((len(state), 1))
        after = (cumulative[state[:, 0].astype(int), action, :-1] < draw).sum(1)
        return after[:, None], prize[after], ends[after]

    values = np.zeros(moves.shape[:2])
    for _ in range(150):
        values = moves @ (prize + 0.98 * ~ends * values.max(1))
    world = World(
        lambda rng, n: rng.choice(starts, (n, 1)), step, lambda s: features[s[:, 0].astype(int)]
    )
    return world, values.argmax(1)


def maze(side: int, seed: int, step_cost: float, one_hot: bool) -> tuple[World, np.ndarray]:
    """A slippery grid with pits, and a prize in the far corner."""
    cells = np.arange(side**2)
    place = np.c_[cells // side, cells % side]
    landing = (place[:, None] + [[0, 1], [1, 0], [0, -1], [-1, 0]]).clip(0, side - 1) @ [side, 1]
    meant = np.eye(side**2)[landing]
    ends = np.random.default_rng(seed).random(side**2) < 0.1
    ends[[0, 1, side, -1]] = False, False, False, True
    moves = 0.7 * meant + 0.3 * meant.mean(1, keepdims=True)
    prize = np.where(cells == cells[-1], 1.0, -30 * step_cost * ends) - step_cost
    return finite(
        moves, prize, ends, cells[:1], np.eye(side**2) if one_hot else place.astype(float)
    )


def clinic(seed: int) -> tuple[World, np.ndarray]:
    """600 kinds of patient, 50 readings, 25 doses, and a reward only for recovery."""
    design = np.random.default_rng(seed)
    traits = design.normal(size=(600, 6))
    readings = np.tanh(traits @ design.normal(size=(6, 50)) / 2) + 0.4 * design.normal(
        size=(600, 50)
    )
    doses = np.c_[np.arange(25) // 5, np.arange(25) % 5] / 2 - 1
    miss = ((np.tanh(traits[:, None, 1:3]) - doses) ** 2).sum(2) + design.normal(size=(600, 25))
    aim = np.repeat(0.85 * traits[:, None], 25, 1)
    aim[..., 0] += 0.08 * (miss - 1)
    odds = np.exp(
        aim @ traits.T / 0.6 - (traits**2).sum(1) / 1.2 - (aim**2).sum(2, keepdims=True) / 1.2
    )
    death = 0.02 * np.exp(0.8 * traits[:, :1] + 0.12 * miss).clip(max=15)
    recovery = np.broadcast_to(0.08 * np.exp(-0.4 * traits[:, :1]), death.shape)
    stay = (1 - death - recovery)[..., None] * odds / odds.sum(2, keepdims=True)
    moves = np.pad(np.dstack([stay, death, recovery]), ((0, 2), (0, 0), (0, 0)))
    kinds = np.arange(602)
    return finite(
        moves, 1.0 * (kinds == 601), kinds >= 600, kinds[:600], np.pad(readings, ((0, 2), (0, 0)))
    )


def subscribers(features: int, items: int, seed: int) -> tuple[World, np.ndarray]:
    """Users who click what suits them and leave when bored. Column 0 is their mood."""
    design = np.random.default_rng(seed)
    appeal = (
        design.normal(size=(features, 4)) @ design.normal(size=(4, items)) / np.sqrt(4 * features)
    )
    quality = design.normal(size=items)

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        liking = (state * appeal.T[action]).sum(1)
        clicked = rng.logistic(size=len(state)) < liking - 0.5
        after = 0.95 * state + 0.3 * rng.normal(size=state.shape)
        after[:, 0] += clicked * (0.2 + 0.3 * quality[action]) - 0.1
        return after, 1.0 * clicked, rng.logistic(size=len(state)) > 2.5 + np.tanh(after[:, 0])

    return World(lambda rng, n: rng.normal(size=(n, features)), step), appeal


def shop() -> World:
    """Stock and a drifting level of demand; the action is the number of cases ordered."""

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        stock, demand = np.minimum(state[:, 0] + 3 * action, 40), state[:, 1]
        sold = np.minimum(stock, rng.poisson(demand))
        profit = 50 * sold - 60 * action - 40 * (action > 0) - 3 * stock
        demand = (0.9 * demand + 0.6 + 0.5 * rng.normal(size=len(state))).clip(1)
        return np.c_[stock - sold, demand], profit, _never(state)

    return World(lambda rng, n: rng.uniform([0, 4], [10, 8], (n, 2)), step)


def rover() -> World:
    """Crosses a field, through a current, to a small goal that holds the only reward."""

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        current = 0.02 * np.sin(4 * state[:, ::-1])
        after = state + 0.08 * action.clip(-1, 1) + current + 0.02 * rng.normal(size=state.shape)
        arrived = np.linalg.norm(after - 1, axis=1) < 0.15
        return after, 1.0 * arrived, arrived

    return World(lambda rng, n: rng.uniform(-0.3, 0.3, (n, 2)), step)


def fishery() -> World:
    """A stock that grows logistically, and a drifting price. The action is the fishing effort."""

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        (stock, price), effort = state.T, action[:, 0]
        caught = stock * effort.clip(0, 0.9)
        left = stock - caught
        stock = (left + 0.5 * left * (1 - left)) * rng.lognormal(0, 0.08, len(state))
        after = np.c_[stock, 0.8 * price + 0.2 + 0.08 * rng.normal(size=len(state))]
        return after, price * caught - 0.1 * effort**2, _never(state)

    return World(lambda rng, n: rng.uniform([0.3, 0.8], [1, 1.2], (n, 2)), step)


SERVICE_RATES = np.array([0.15, 0.25, 0.35, 0.5])


def queues() -> World:
    """One job a step is sent to one of four unequal servers. Each waiting job costs 1."""

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Step:
        served = rng.random(state.shape) < SERVICE_RATES
        after = (state + np.eye(4)[action] - served).clip(0, 15)
        return after, -after.sum(1), _never(state)

    return World(lambda rng, n: 1.0 * rng.integers(3, size=(n, 4)), step)
