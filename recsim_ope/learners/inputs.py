"""A learner's inputs: how raw values become tensors, and which networks suit them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from recsim_ope.data import matching
from recsim_ope.data.columns import Column
from recsim_ope.data.table import Table
from recsim_ope.data.trajectories import as_fields, as_matrix, state_parts
from recsim_ope.data.transitions import TransitionDataset
from recsim_ope.errors import InputError
from recsim_ope.models.basis import DEFAULT_UNITS
from recsim_ope.networks.adapter import Adapter
from recsim_ope.networks.functions import Network, WeightNetwork
from recsim_ope.networks.own_value import OwnValue


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The inputs that a learner was fitted on. A state learner has no action."""

    state_width: int
    columns: Sequence[Column]
    action_width: int  # Of a continuous action, else 0.
    actions: Sequence[int | str]  # The discrete actions, else empty.
    action_columns: Sequence[Column]
    is_stateless: bool = False  # Whether the action is the only input.

    @classmethod
    def of(cls, dataset: TransitionDataset, sees_action: bool) -> Inputs:
        facts, actions = dataset.facts, dataset.actions
        if not sees_action:
            return cls(facts.state_width, facts.columns, 0, [], [])
        width, labels = (facts.action_width, []) if actions is None else (0, actions.tolist())
        return cls(
            facts.state_width,
            facts.columns,
            width,
            labels,
            facts.action_columns,
            not facts.has_state,
        )

    @property
    def has_action(self) -> bool:
        return bool(self.action_width or self.actions)

    @functools.cached_property
    def _action_index(self) -> pd.Index:
        return pd.Index(self.actions)

    def state(self, values: Any) -> np.ndarray:
        """Float64 [rows, d], from numbers or from a DataFrame with the logs' columns."""
        fields = as_fields("state", values)
        if self.is_stateless:
            return np.zeros((len(values), 1))
        if isinstance(values, pd.DataFrame) and any(column.name for column in self.columns):
            table = Table.of(values)
            fields = table.fields(
                "state", table.find("state", [column.name for column in self.columns])
            )
        return _of_width("state", np.hstack(state_parts(self.columns, fields)), self.state_width)

    def action(self, values: Any) -> np.ndarray:
        """Float64 [rows, a], or int32 [rows] positions among the discrete actions."""
        fields = as_fields("action", values)
        if not self.actions:
            fields = matching.aligned(fields, [column.name for column in self.action_columns])
            return _of_width("action", as_matrix(fields), self.action_width)
        positions = self._action_index.get_indexer(fields[0].filled())
        fields[0].require(
            positions >= 0,
            "be one that the learner was fitted with",
            f"Those are {self.actions[0]!r} to {self.actions[-1]!r}.",
        )
        return positions.astype(np.int32)

    def probabilities(self, values: Any) -> np.ndarray:
        """Float64 [rows, actions]."""
        role = "evaluation_policy_action_dist"
        fields = as_fields(role, values)
        matrix = _of_width(role, as_matrix(fields), len(self.actions))
        if len(fields) == 1:
            return matrix
        headers = [str(field.column) for field in fields]
        labels = matching.column_labels(
            headers, len(fields), np.sort(self.actions), np.array(self.actions), role
        )
        return matrix[:, pd.Index(labels).get_indexer(self.actions)]

    def argument(self, vectors: np.ndarray) -> tf.Tensor | None:
        """A batch's logged actions, as networks take them."""
        if self.actions:
            return tf.constant(vectors.argmax(1), tf.int32)
        return tf.constant(vectors) if self.action_width else None

    def outputs_of(self, model: keras.Model) -> int:
        action = self.argument(np.zeros((2, self.action_width or 1)))
        return int(tf.size(model.call(tf.zeros([2, self.state_width], tf.float64), action))) // 2

    def new_network(self, is_weight: bool, units: int = DEFAULT_UNITS) -> Network:
        kind = WeightNetwork if is_weight else Network
        return kind(self.state_width, units, self.action_width, len(self.actions))

    def adapt(self, model: keras.Model | None, is_weight: bool) -> keras.Model:
        """`model` as something that takes these inputs raw, after checking that it suits them."""
        if model is None:
            return self.new_network(is_weight)
        of_values = "q_function" if self.has_action else "v_function"
        name = "w_function" if is_weight else of_values
        if isinstance(model, Network):
            self._check(model, name, is_weight)
            return model
        adapter = Adapter(model, self.state_width + self.action_width, is_weight)
        try:
            self.outputs_of(adapter)
        except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
            given = "[state, action]" if self.has_action else "state"
            raise InputError(f"{name} cannot be called on {given}: {error}") from error
        return adapter

    def as_value(self, adapter: Adapter) -> OwnValue:
        return OwnValue(adapter, self.outputs_of(adapter), len(self.actions))

    def _check(self, network: Network, name: str, is_weight: bool) -> None:
        needed = self.state_width, self.action_width, len(self.actions)
        for size, wanted in zip(("state_dim", "action_dim", "n_actions"), needed, strict=True):
            if getattr(network, size) != wanted:
                raise InputError(
                    f"{name} has {size} = {getattr(network, size)}, but this learner and its logs "
                    f"need {wanted}."
                )
        if network.is_weight != is_weight:
            raise InputError(
                f"{name} cannot be a {type(network).__name__}. Are the two networks swapped?"
            )


def _of_width(name: str, matrix: np.ndarray, width: int) -> np.ndarray:
    if matrix.shape[1] != width:
        raise InputError(
            f"{name} must be [rows, {width}], as in the fit, but has shape {matrix.shape}."
        )
    return matrix.astype(np.float64, copy=False)
