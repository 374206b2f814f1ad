"""Importance weights for each place of a logged slate, under five assumptions about users.

With any of them, importance sampling is the sum over places of w r. Its doubly robust form is

    sum of mu over the target's slate + sum over places of w (r - mu)

for a click model mu, and needs the assumption to hold only of that model's errors.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recsim_ope.data.rankings import Distribution
from recsim_ope.policies.plackett_luce import PlackettLuce

_LEAST_CHANCE = 1e-30
_MOST_WORK = 500_000  # Slates times the square of items at places, in one request.


@dataclasses.dataclass(frozen=True)
class Chances:
    """One policy's, of the logged slates. Arrays are [requests, places].

    Attributes:
      exposure: the position curve at each place; 0 at one that is not filled.
    """

    policy: Distribution
    exposure: np.ndarray

    @property
    def is_filled(self) -> np.ndarray:
        return self.exposure > 0

    @functools.cached_property
    def _marginals(self) -> np.ndarray:
        return self.policy.marginals(*self.exposure.shape[1:] * 2)

    @functools.cached_property
    def in_turn(self) -> np.ndarray:
        """Of each item, given those above it."""
        return np.where(self.is_filled, self.policy.conditionals(self.exposure.shape[1]), 1)

    @property
    def at_place(self) -> np.ndarray:
        return np.diagonal(self._marginals, axis1=1, axis2=2)

    @property
    def anywhere(self) -> np.ndarray:
        return np.vecdot(self._marginals, self.is_filled[:, None])

    @property
    def seen(self) -> np.ndarray:
        """Each item's expected exposure."""
        return np.vecdot(self._marginals, self.exposure[:, None])


def _ratio(target: np.ndarray, logging: np.ndarray) -> np.ndarray:
    return target / logging.clip(_LEAST_CHANCE)


def prefix(target: Chances, logging: Chances) -> np.ndarray:
    """Reward-interaction weights, for users who read downwards (McInerney et al. 2020).

        w_k = pi(a_1, ..., a_k) / pi_0(a_1, ..., a_k)

    Their doubly robust form is Cascade-DR (Kiyohara et al. 2022), whose sum over Q-functions
    telescopes into it.
    """
    return _ratio(target.in_turn.cumprod(1), logging.in_turn.cumprod(1))


def whole_slate(target: Chances, logging: Chances) -> np.ndarray:
    """w = pi(slate) / pi_0(slate), which assumes nothing of users."""
    return np.broadcast_to(prefix(target, logging)[:, -1:], target.exposure.shape)


def item_position(target: Chances, logging: Chances) -> np.ndarray:
    """w_k = pi(a_k at k) / pi_0(a_k at k), for independent items (Li et al. 2018)."""
    return _ratio(target.at_place, logging.at_place)


def position_based(target: Chances, logging: Chances) -> np.ndarray:
    """Where a position also scales every item's reward alike (Oosterhuis and de Rijke 2020).

    w_k = sum_j theta_j pi(a_k at j) / sum_j theta_j pi_0(a_k at j)
    """
    return _ratio(target.seen, logging.seen)


def pseudo_inverse(target: Chances, logging: Chances) -> np.ndarray:
    """Where a slate's reward is a sum over its items at their places (Swaminathan et al. 2017).

        w = E_pi[x]' pinv(E_pi_0[x x']) x,  where x marks each item at its place

    Under uniform logging that has a closed form. Otherwise it takes every slate: see `is_small`.
    """
    assert isinstance(logging.policy, PlackettLuce) and isinstance(target.policy, PlackettLuce)
    logits, sizes = logging.policy.logits, target.is_filled.sum(1)
    counts = (logits > -np.inf).sum(1)
    if not logits[logits > -np.inf].any():
        matches, shared = (
            (some * target.is_filled).sum(1) for some in (target.at_place, target.anywhere)
        )
        of_set = (counts - 1) * (shared - sizes) / (counts - sizes).clip(1)
        weights = 1 + (counts - 1) * matches + np.where(counts > sizes, of_set, 1 - counts)
    else:
        weights = np.zeros(len(sizes))
        wanted = target.policy.marginals(logits.shape[1], sizes.max())
        for count, size in {
            *zip(counts[sizes > 0].tolist(), sizes[sizes > 0].tolist(), strict=True)
        }:
            rows = np.flatnonzero((counts == count) & (sizes == size))
            weights[rows] = _by_enumeration(logits[rows, :count], wanted[rows, :count, :size])
    return np.broadcast_to(weights[:, None], target.exposure.shape)


def is_small(candidates: int, places: int) -> bool:
    """Whether `pseudo_inverse` can afford a logging policy that is not uniform."""
    return math.perm(candidates, min(places, 9)) * (candidates * places) ** 2 <= _MOST_WORK


def _by_enumeration(logits: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """From the target's [requests, candidates, places] marginals. The logged slate is the first."""
    _, count, size = wanted.shape
    slates = np.array([*itertools.permutations(range(count), size)])
    marks = np.eye(count)[slates].swapaxes(1, 2)
    odds = np.exp(logits.clip(-100))
    left = np.einsum("rc,sck->rsk", odds, 1 - marks.cumsum(2) + marks, optimize=True)
    chances, marks = (odds[:, slates] / left).prod(2), marks.reshape(len(slates), -1)
    moments = np.tensordot(chances, marks[:, :, None] * marks[:, None], 1)
    # Both sides lie in the matrix's range, where a slight ridge gives the pseudo-inverse.
    solved = np.linalg.solve(moments + 1e-9 * np.eye(count * size), marks[0])
    return np.vecdot(wanted.reshape(len(solved), -1), solved)


class Family(NamedTuple):
    """Its importance sampling and doubly robust estimators' names, and its own in words."""

    sampling: str
    doubly_robust: str
    label: str
    weights: Callable[[Chances, Chances], np.ndarray]
    is_of_one_item: bool  # Whether a logged pscore replaces the logging policy's at every place.


WHOLE_SLATE = Family("ips", "doubly_robust", "Whole-slate", whole_slate, False)
ITEM_POSITION = Family(
    "item_position_ips", "item_position_dr", "Item-position", item_position, True
)
POSITION_BASED = Family(
    "position_based_ips", "position_based_dr", "Position-based", position_based, True
)
PSEUDO_INVERSE = Family(
    "pseudo_inverse", "pseudo_inverse_dr", "Pseudo-inverse", pseudo_inverse, False
)
FAMILIES = [
    WHOLE_SLATE,
    Family("prefix_ips", "cascade_dr", "Prefix", prefix, False),
    ITEM_POSITION,
    POSITION_BASED,
    PSEUDO_INVERSE,
]
