"""A basis expansion of states and actions, on arrays for fitting and on tensors for serving."""

import dataclasses
import functools
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

QUADRATIC_DIRECTIONS = 12
_SMOOTHNESS = 1e5  # Enough to leave radial units nothing that polynomials can do.
_INTERACTIONS = 200
_FARTHEST = 1e6  # In float32, a wild cell's square must leave room for a product with a head.
_FEW_ACTIONS = 64  # With more, looking a centre's action up is faster than a product.
type Shared = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Expansion:
    """Radial units, beside low-order polynomials, of a learned projection z of the input.

    The features are 1, z, products of z's leading entries, and 1 / sqrt(1 + |z - c|^2)
    for each centre c. With discrete actions, the input ends in a probability for each
    action, and the features are linear in those: the policy's mean features take one call.

    Attributes:
      shift, projection: z is (input - shift) @ projection.
      centres: [units, directions]
      centre_actions: [units, actions]
      quadratic: how many of z's leading entries are multiplied with each other.
      precision: of the features of arrays. z itself is always worked out in float64.
    """

    shift: Any
    projection: Any
    centres: Any
    centre_actions: Any
    quadratic: int = QUADRATIC_DIRECTIONS
    precision: type[np.floating] = np.float64

    @property
    def weights(self) -> list[Any]:
        return [self.shift, self.projection, self.centres, self.centre_actions]

    @property
    def width(self) -> int:
        """The number of inputs that are projected."""
        return self.projection.shape[0]

    @property
    def directions(self) -> int:
        return self.projection.shape[1]

    @property
    def units(self) -> int:
        return self.centres.shape[0]

    @property
    def n_actions(self) -> int:
        return self.centre_actions.shape[1]

    @property
    def size(self) -> int:
        """The number of features. The centres' come last."""
        return self._polynomials + self.n_actions * self._interacting + self.units

    @functools.cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(min(self.directions, self.quadratic))

    @property
    def _polynomials(self) -> int:
        return 1 + self.directions + len(self._pairs[0])

    @property
    def _interacting(self) -> int:
        """How many of the polynomials each action has a copy of."""
        return 1 + min(self.directions, _INTERACTIONS // max(self.n_actions, 1))

    def call(self, inputs: Any) -> Any:
        shared = self.before_action(inputs[:, : self.width])
        return self.with_action(shared, inputs[:, self.width :])

    def before_action(self, inputs: Any) -> Shared:
        """The polynomials and the radial units, which all discrete policies share."""
        xp = _module_of(inputs)
        z = (inputs - self.shift) @ self.projection
        if self.precision == np.float32:
            z = z.clip(-_FARTHEST, _FARTHEST).astype(np.float32)
        first, second = (xp.take(z, axes, 1) for axes in self._pairs)
        polynomials = xp.concatenate([xp.ones_like(z[:, :1]), z, first * second], 1)
        return polynomials, self._radial(z)

    def with_action(self, shared: Shared, probabilities: Any) -> Any:
        (polynomials, units), xp = shared, _module_of(shared[0])
        if not self.n_actions:
            return xp.concatenate(shared, 1)
        probabilities = xp.asarray(probabilities, self.precision)
        interactions = xp.einsum("ra,rk->rak", probabilities, polynomials[:, : self._interacting])
        interactions = xp.reshape(interactions, [-1, self.n_actions * self._interacting])
        scaled = self._alike(probabilities)
        scaled *= units
        return xp.concatenate([polynomials, interactions, scaled], 1)

    def _radial(self, points: Any) -> Any:
        """[points, units] the inverse multiquadric kernel, with all its sums in one product."""
        xp = _module_of(points)
        norms = xp.sum(points * points, 1, keepdims=True)
        # The margin outweighs rounding, which far from the origin could make a square negative.
        margin = 1e-12 if self.precision == np.float64 else 2e-6
        left = xp.concatenate([points, norms + margin * norms, xp.ones_like(norms)], 1)
        return 1 / xp.sqrt(left @ self._centre_terms)

    @functools.cached_property
    def _centre_terms(self) -> Any:
        xp = _module_of(self.centres)
        centres = xp.transpose(self.centres)
        norms = xp.sum(centres * centres, 0, keepdims=True)
        terms = xp.concatenate([-2 * centres, xp.ones_like(norms), 1 + norms], 0)
        return xp.asarray(terms, self.precision)

    def _alike(self, probabilities: Any) -> Any:
        """1, plus 1 where the action is the centre's own: actions share what is learned of each."""
        if self._own_actions is None or tf.is_tensor(probabilities):
            alike = probabilities @ self._action_terms
        else:
            alike = probabilities.take(self._own_actions, 1)
        alike += 1
        return alike

    @functools.cached_property
    def _action_terms(self) -> Any:
        xp = _module_of(self.centre_actions)
        return xp.asarray(xp.transpose(self.centre_actions), self.precision)

    @functools.cached_property
    def _own_actions(self) -> np.ndarray | None:
        actions = self.centre_actions
        if self.n_actions <= _FEW_ACTIONS or tf.is_tensor(actions):
            return None
        own = actions.argmax(1)
        return own if (actions == (own[:, None] == np.arange(self.n_actions))).all() else None

    def of_states(self, inputs: Any) -> Any:
        """`before_action`, side by side."""
        return _module_of(inputs).concatenate(self.before_action(inputs), 1)

    def by_action(self, head: np.ndarray) -> np.ndarray:
        """The matrix by which `of_states` gives `features @ head` for each discrete action."""
        polynomials, interactions, units = np.split(head, [self._polynomials, -self.units])
        interactions = interactions.reshape(self.n_actions, -1).T
        padded = np.pad(interactions, [(0, len(polynomials) - len(interactions)), (0, 0)])
        of_units = units[:, None] * (1 + self.centre_actions)
        return np.vstack([polynomials[:, None] + padded, of_units])

    def penalty_of_states(self) -> np.ndarray:
        """`penalty`, for `of_states`."""
        kept = np.r_[: self._polynomials, self.size - self.units : self.size]
        return self.penalty()[np.ix_(kept, kept)]

    def penalty(self) -> np.ndarray:
        """The matrix K for which b'Kb measures how rough the function `features @ b` is."""
        first, second = self._pairs
        diagonal = np.ones(self.size)
        diagonal[0] = 0
        # Cross terms count twice in a quadratic form, which keeps the penalty free of the axes.
        diagonal[1 + self.directions :][: len(first)] = np.where(first == second, 1, 0.5)
        matrix, exact = np.diag(diagonal), dataclasses.replace(self, precision=np.float64)
        kernel = exact._radial(self.centres) * exact._alike(self.centre_actions)
        matrix[-self.units :, -self.units :] = kernel
        return matrix

    def penalties(self) -> list[np.ndarray]:
        """`penalty`, and one that all but leaves only the polynomials."""
        smooth = (usual := self.penalty()).copy()
        smooth[-self.units :, -self.units :] *= _SMOOTHNESS
        return [usual, smooth]

    def first(self, units: int) -> Expansion:
        """With at most that many centres. Its features are a prefix of these."""
        centres, actions = self.centres[:units], self.centre_actions[:units]
        return dataclasses.replace(self, centres=centres, centre_actions=actions)


def _module_of(values: Any) -> ModuleType:
    return tf.experimental.numpy if tf.is_tensor(values) else np
