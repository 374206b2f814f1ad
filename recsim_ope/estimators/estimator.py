"""`Estimator`: a name, what it requires, and a function from a batch and predictions to scores."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from recsim_ope.data.batch import Batch, Target
from recsim_ope.models import products
from recsim_ope.models.horizon import Horizon
from recsim_ope.models.protocols import Prediction, Weights


class Need(enum.Enum):
    """What an estimator may require, with the words for its absence."""

    PSCORE = "It needs pscore in every row, and the logs lack it."
    DISTRIBUTION = "It needs the policy's probability of every action, not only of the logged one."
    WHOLE_EPISODES = "It needs whole episodes, and part of the horizon was cut off."


class Weighting(enum.Enum):
    """How an estimator reweights the logs, with the words for it."""

    STATE_ACTION = "Weighting by w(s, a)"
    STATE = "Weighting by w(s) pi / pscore"
    PER_DECISION = "Importance sampling"
    TRAJECTORY = "Trajectory-wise importance sampling"


@dataclasses.dataclass(frozen=True)
class Predictions:
    """All that models say about one target on one batch of whole episodes.

    Attributes:
      target: its actions or probabilities.
      ratio: [rows] pi / pscore, with a fitted pscore if none was logged.
      sharper_ratio: the same, with half the width of any kernel that blurs the target.
      product: [rows] of an episode's ratios so far.
      discount: [rows] gamma^t, or 0 beyond the horizon.
      models: from each model of states and actions, none of which has seen these episodes.
      state: from the model of states alone, which may have.
      normalisers: sums of products of ratios over all the logs.
      mean_reward, reward_scale: a row's mean and root mean square.
      has_exact_ratio: false where a kernel blurs the target.
      is_discrete: whether actions are.
    """

    horizon: Horizon
    batch: Batch
    target: Target
    ratio: np.ndarray
    sharper_ratio: np.ndarray
    product: np.ndarray
    discount: np.ndarray
    models: Mapping[str, Prediction]
    state: Prediction
    normalisers: products.Normalisers
    mean_reward: float
    reward_scale: float
    has_exact_ratio: bool
    is_discrete: bool


def weights_of(prediction: Prediction | None) -> Weights:
    assert prediction and prediction.weights
    return prediction.weights


class Scores(NamedTuple):
    """[rows] terms whose sum over an episode estimates the value, and others whose mean is 0.

    All are in the rewards' units.
    """

    terms: np.ndarray
    controls: Sequence[np.ndarray] = ()


type Score = Callable[[Batch, Predictions], np.ndarray | Mapping[str, Scores]]


@dataclasses.dataclass(frozen=True)
class Estimator:
    """One is added by a line in `registry.py`.

    Attributes:
      name: its key in `by_estimator`.
      label: its name in the report.
      score: gives [rows] terms; or `Scores` for each competing model, by name.
      weighting: decides when it is worthless.
      needs: without these it is left out.
      noise_from: the estimator whose noise is also its own, if its terms do not show that.
      leads: whether it may give the value. Of those with one weighting, only one does.
    """

    name: str
    label: str
    score: Score
    weighting: Weighting
    needs: Sequence[Need] = ()
    noise_from: str | None = None
    leads: bool = False
