"""What a fitted kernel model predicts of the next step, from the state and action alone."""

from typing import NamedTuple

import numpy as np

from recsim_ope.data.batch import Batch
from recsim_ope.models.feature_map import FeatureMap
from recsim_ope.models.lstd import LSTDQ
from recsim_ope.networks.expansion import Expansion

_DIRECTIONS = 8


class NextStep(NamedTuple):
    """[rows] each, but for `reward` and `directions`."""

    reward: np.ndarray  # [rows, metrics]
    ending: np.ndarray  # The chance that the episode ends.
    going_on: np.ndarray  # The chance that it goes on.
    arrival: np.ndarray  # The first of the next state's `directions`, times `going_on`.
    directions: np.ndarray  # [queries, k] the state along its most telling directions.


class Dynamics:
    """None of this depends on the policy, so any one target's model serves.

    Attributes:
      telling_column: the column of the state that matters most to the features.
    """

    def __init__(self, model: LSTDQ, features: Expansion, sample: Batch) -> None:
        self._feature_map, state_width = FeatureMap(features), sample.state.shape[1]
        regression, projection = model.regression, features.projection
        self._shift = features.shift[:state_width]
        self._directions = projection[:state_width, :_DIRECTIONS]
        # The features after the constant are the projected input, so the first direction is linear.
        first = np.zeros(features.size)
        padded = np.pad(self._directions[:, 0], (0, features.width - state_width))
        first[1 : 1 + features.directions] = np.linalg.pinv(projection) @ padded
        self._head = np.c_[
            regression.head(np.c_[regression.rewards, model.ending]),
            model.after_truncation(np.c_[np.eye(features.size, 1), first]),
        ]
        strengths = np.linalg.norm(projection[:state_width], axis=1) * sample.state.std(0)
        self.telling_column = int(np.argmax(strengths))

    def predict(self, batch: Batch) -> NextStep:
        [[outputs]] = self._feature_map.outputs(batch.state, [(batch.action, [self._head])])
        *rewards, ending, going_on, arrival = outputs.T
        directions = (batch.query_state - self._shift) @ self._directions
        return NextStep(np.column_stack(rewards), ending, going_on, arrival, directions)
