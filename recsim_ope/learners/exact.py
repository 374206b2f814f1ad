"""The exact solver: the objective's saddle point when Q and w are linear in shared features."""

from typing import NamedTuple

import numpy as np
import scipy.sparse.linalg
import tensorflow as tf

from recsim_ope.errors import DivergenceError
from recsim_ope.learners.fitted import Solution, Solved
from recsim_ope.learners.objective import Expectations, Objective
from recsim_ope.learners.problem import Problem
from recsim_ope.models.lstd import LSTDQ
from recsim_ope.networks.functions import Network

_TOLERANCE = 1e-7


class SaddlePoint(NamedTuple):
    """`q` and `w` are [features, steps], in the model's coordinates."""

    q: np.ndarray
    w: np.ndarray
    lambda_: float
    objective: float


def solve(problem: Problem, networks: list[Network], objective: Objective) -> Solved:
    """Sets the heads of the `networks` for Q and w."""
    model, regression = problem.model, problem.model.regression
    square = regression.whitened(problem.plain_gram + regression.prior)
    sizes = [problem.layer_for(network).size for network in networks]
    saddle = _saddle_point(objective, model, square, problem.dataset.facts.reward_scale, *sizes)
    problem.install(networks[0], saddle.q)
    problem.install(networks[1], saddle.w)
    solution = Solution(problem.estimate(saddle.w), saddle.lambda_, [0.0], [saddle.objective])
    return Solved(problem.value_function(), networks[0], networks[1], solution)


def _saddle_point(
    objective: Objective,
    model: LSTDQ,
    square: np.ndarray,
    reward_scale: float,
    q_size: int,
    w_size: int,
) -> SaddlePoint:
    """Solves for Q on the first `q_size` features, and w of either sign on the first `w_size`.

    Args:
      square: the matrix S for which x'Sx is E[f^2], for a function f with coordinates x.
    """
    # With more features than its opponent, an unpenalised player could win without bound.
    if not objective.alpha_q:
        q_size = min(q_size, w_size)
    if objective.alpha_r and not objective.alpha_w:
        w_size = min(q_size, w_size)
    shared, horizon, regression = min(q_size, w_size), model.horizon, model.regression
    reward = regression.reward[:w_size, None] / reward_scale
    mass = horizon.mass(
        *(tf.constant(part[:w_size, None]) for part in (regression.constant, model.ending))
    )

    def unpack(point: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        both = tf.reshape(point[:-1], [q_size + w_size, horizon.steps])
        # Unless Q is penalised, a shift of Q does all that lambda can, so lambda is left at 0.
        return both[:q_size], both[q_size:], point[-1] * float(objective.alpha_q > 0)

    def value_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        with tf.GradientTape() as tape:
            tape.watch(watched := tf.constant(point, tf.float64))
            q, w, lambda_ = unpack(watched)
            means = Expectations(
                first_q=tf.reduce_sum(model.start[:q_size] * q[:, 0]),
                w_reward=tf.reduce_sum(w * reward),
                w_next_q=tf.reduce_sum(
                    w * tf.matmul(model.transition[:w_size, :q_size], horizon.following(q))
                ),
                w_q=tf.reduce_sum(w[:shared] * q[:shared]),
                w_mass=tf.reduce_sum(w * mass),
                q_squared=tf.reduce_sum(q * tf.matmul(square[:q_size, :q_size], q)),
                w_squared=tf.reduce_sum(w * tf.matmul(square[:w_size, :w_size], w)),
            )
            value = objective(means, lambda_, horizon)
        return float(value), np.asarray(tape.gradient(value, watched))

    # On equal features the flow alone fixes w, and Q follows. For every preset, that is all.
    w = model.forward(shared).whole
    q = model.backward(
        objective.alpha_r * reward[:shared] - 2 * objective.alpha_w * square[:shared, :shared] @ w
    ).whole
    q, w = np.pad(q, [(0, q_size - shared), (0, 0)]), np.pad(w, [(0, w_size - shared), (0, 0)])
    point = np.r_[q.ravel(), w.ravel(), 0]
    value, slope = value_and_slope(point)
    if np.linalg.norm(slope) > _TOLERANCE * np.linalg.norm(point):
        # The objective is quadratic, so a zero slope is a symmetric linear system.
        at_zero = value_and_slope(0 * point)[1]
        curvature = scipy.sparse.linalg.LinearOperator(
            (len(point),) * 2, lambda x: value_and_slope(x)[1] - at_zero, dtype=float
        )
        step, failed = scipy.sparse.linalg.minres(
            curvature, -slope, rtol=_TOLERANCE**1.5, maxiter=20_000
        )
        if failed:
            raise DivergenceError(
                "The exact solver found no saddle point. Give both networks the same hidden_dim."
            )
        point += step
        value = value_and_slope(point)[0]
    q, w, lambda_ = map(np.asarray, unpack(tf.constant(point)))
    return SaddlePoint(q, w, float(lambda_), value)
