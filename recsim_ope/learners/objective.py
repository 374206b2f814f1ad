"""The DICE Lagrangian (Yang et al. 2020, arXiv 2007.03438), for all learners and solvers."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from recsim_ope.models.horizon import Horizon


class Expectations(NamedTuple):
    """Means over logged rows, summed over steps. State learners' rho multiplies the middle four."""

    first_q: tf.Tensor  # Q_0(s0, pi(s0))
    w_reward: tf.Tensor  # w r, with r in units of its root mean square
    w_next_q: tf.Tensor  # w Q(s', pi(s'))
    w_q: tf.Tensor  # w Q(s, a)
    w_mass: tf.Tensor  # w, counting the time absorbed after a terminal row
    q_squared: tf.Tensor
    w_squared: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Objective:
    """Maximised over w >= 0, and minimised over Q and lambda:

    E[Q(s0, pi(s0))] / Z + lambda + E[w (alpha_r r + gamma Q(s', pi(s')) - Q(s, a) - lambda)]
      + alpha_q E[Q^2] - alpha_w E[w^2]
    """

    alpha_q: float
    alpha_w: float
    alpha_r: float
    enable_lambda: bool

    def __call__(self, means: Expectations, lambda_: tf.Tensor, horizon: Horizon) -> tf.Tensor:
        bellman = self.alpha_r * means.w_reward + horizon.gamma * means.w_next_q - means.w_q
        normalisation = float(self.enable_lambda) * lambda_ * (1 - means.w_mass)
        penalties = self.alpha_q * means.q_squared - self.alpha_w * means.w_squared
        return means.first_q / horizon.total + bellman + normalisation + penalties
