"""A small MDP's logs, and the answers that linear algebra gives for them."""

import dataclasses
import math

import numpy as np

from recsim_ope import Logs

STATES, ACTIONS = 3, 2
_design = np.random.default_rng(3)
MOVES = _design.dirichlet(np.ones(STATES), (STATES, ACTIONS))
REWARDS = _design.uniform(1, 5, (STATES, ACTIONS))
ENDINGS = _design.uniform(0.05, 0.4, (STATES, ACTIONS))
STARTS = np.array([0.6, 0.3, 0.1])
LOGGING = np.array([[0.5, 0.5], [0.3, 0.7], [0.6, 0.4]])
TARGET = np.array([[0.8, 0.2], [0.6, 0.4], [0.3, 0.7]])
EVERY_STATE = np.eye(STATES)
EVERY_PAIR = EVERY_STATE.repeat(ACTIONS, 0), np.tile(np.arange(ACTIONS), STATES)


def draw(episodes, limit, ends, seed=0, policy=LOGGING):
    """Episodes that are cut after `limit` steps and, if `ends`, may end before."""
    rng = np.random.default_rng(seed)
    episode, state, rows = np.arange(episodes), rng.choice(STATES, episodes, p=STARTS), []
    for step in range(limit):
        action = (rng.random(len(state)) < policy[state, 1]).astype(int)
        ended = rng.random(len(state)) < ends * ENDINGS[state, action]
        rows.append(
            (
                EVERY_STATE[state],
                action,
                REWARDS[state, action],
                episode,
                0 * episode + step,
                ended,
                policy[state, action],
            )
        )
        after = (MOVES[state, action].cumsum(1)[:, :-1] < rng.random((len(state), 1))).sum(1)
        episode, state = episode[~ended], after[~ended]
    columns = [np.concatenate(column) for column in zip(*rows, strict=True)]
    order = np.argsort(columns[3], kind="stable")
    return Logs(*(column[order] for column in columns))


def target(states):
    return np.asarray(states) @ TARGET


def true_value(gamma, horizon, ends, policy=TARGET):
    values = np.zeros(STATES)
    for _ in range(int(min(horizon, 2000))):
        values = (policy * (REWARDS + gamma * (1 - ends * ENDINGS) * (MOVES @ values))).sum(1)
    return STARTS @ values


@dataclasses.dataclass
class Answer:
    """Exact for the MDP that the logs' own counts describe. Arrays are [steps, cells].

    A cell is a state and action; or, `by_state`, a state whose rows count pi / pscore times.
    """

    logs: Logs
    gamma: float
    horizon: float
    by_state: bool = False

    def __post_init__(self):
        logs, state = self.logs, self.logs.state.argmax(1)
        counts = TARGET[state, logs.action] / logs.pscore if self.by_state else np.ones(len(logs))
        cell = (
            np.eye(STATES)[state]
            if self.by_state
            else np.eye(STATES * ACTIONS)[ACTIONS * state + logs.action]
        )
        choose = (
            np.eye(STATES)
            if self.by_state
            else (np.eye(STATES)[:, :, None] * TARGET).reshape(STATES, -1)
        )
        weighted = cell * counts[:, None]
        going = np.setdiff1d(np.arange(len(logs)), logs.episodes.last_rows)
        moves = weighted[going].T @ logs.state[going + 1]
        self.plain_share, self.share = cell.mean(0), weighted.mean(0)
        self.reward = logs.reward @ weighted / weighted.sum(0)
        self.ending = logs.terminal @ weighted / weighted.sum(0)
        self.transition = (1 - self.ending[:, None]) * moves / moves.sum(1, keepdims=True) @ choose
        self.start = logs.state[logs.episodes.bounds[:-1]].mean(0) @ choose

        discounts = self.gamma ** np.arange(min(self.horizon, 2000))
        powers = np.stack(
            [g * np.linalg.matrix_power(self.transition, t) for t, g in enumerate(discounts)]
        )
        forever = self.horizon == math.inf
        self.total = (
            len(logs) / len(logs.episodes) if forever and self.gamma == 1 else discounts.sum()
        )
        self.q = powers.sum(0) @ self.reward
        self.value = self.start @ self.q
        by_step = self.start @ powers / self.total / self.share
        self.w = by_step.sum(0, keepdims=True) if forever else by_step
        absorbed = [discounts[1 : len(discounts) - t].sum() for t in range(len(self.w))]
        self.mass = (
            self.total * self.ending[None]
            if forever and self.gamma == 1
            else 1 + np.outer(absorbed, self.ending)
        )

    def residual(self, multiplier, lambda_):
        """gamma Q' - Q - lambda, from a learner's [cells] or [cells, steps] multiplier."""
        q = multiplier.reshape(len(self.start), -1).T
        following = q if self.horizon == math.inf else np.r_[q[1:], 0 * q[:1]]
        return self.gamma * following @ self.transition.T - q - lambda_ * self.mass

    def expected_residual(self, alpha_w, alpha_r):
        """What makes the objective's slope in w zero."""
        scale = np.sqrt((self.logs.reward**2).mean())
        return 2 * alpha_w * self.w * self.plain_share / self.share - alpha_r * self.reward / scale
