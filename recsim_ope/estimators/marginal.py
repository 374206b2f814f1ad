"""Estimators that weight each step once, however long the episode. They need a Markov state.

All have the doubly robust form of Kallus and Uehara (2020), whose mean is right if either the
weights or the values are:

    V_0(s_0) + sum over rows of w (r + gamma V(s') - Q(s, a))
"""

import dataclasses

import numpy as np

from recsim_ope.data.batch import Batch
from recsim_ope.estimators.estimator import Predictions, Scores, weights_of
from recsim_ope.models.horizon import Horizon
from recsim_ope.models.products import divide
from recsim_ope.models.protocols import Values, Weights


def corrected(batch: Batch, values: Values, weights: Weights, horizon: Horizon) -> np.ndarray:
    return values.first(batch) + values.residual(batch, weights, horizon)


def dice(batch: Batch, predictions: Predictions) -> np.ndarray:
    """With Q and w(s, a) from one fit to all the episodes (Yang et al. 2020)."""
    in_sample = predictions.models["kernel"].in_sample
    assert in_sample
    return corrected(batch, in_sample.values, weights_of(in_sample), predictions.horizon)


def state_dice(batch: Batch, predictions: Predictions) -> np.ndarray:
    """With V and w(s) pi / pscore, both from the model of states alone (Liu et al. 2018)."""
    state = predictions.state
    return corrected(batch, state.values, weights_of(state), predictions.horizon)


def fitted_q(batch: Batch, predictions: Predictions) -> np.ndarray:
    """V_0(s_0) alone, from one fit to all the episodes (Le et al. 2019)."""
    in_sample = predictions.models["kernel"].in_sample
    assert in_sample
    return in_sample.values.first(batch)


def state_action_doubly_robust(batch: Batch, predictions: Predictions) -> dict[str, Scores]:
    """Cross-fitted, with each model's Q and the kernel model's w(s, a)."""
    weights = weights_of(predictions.models["kernel"])
    return {
        name: Scores(corrected(batch, model.values, weights, predictions.horizon))
        for name, model in predictions.models.items()
    }


def state_doubly_robust(batch: Batch, predictions: Predictions) -> dict[str, Scores]:
    """With each model's cross-fitted Q, and w(s) pi / pscore.

    Under exact ratios, the weighted Q - V has mean 0, and is a control variate.
    """
    weights = weights_of(predictions.state)
    return {
        name: Scores(
            corrected(batch, values, weights, predictions.horizon),
            [values.advantage(weights)] if predictions.has_exact_ratio else [],
        )
        for name, (values, *_) in predictions.models.items()
    }


def missing_mass(batch: Batch, predictions: Predictions) -> np.ndarray:
    """[rows] terms whose mean over episodes is 1 less the scale of w(s) pi / pscore, so about 0.

    They are the doubly robust scores of no reward at all, under a Q of 1 for each step left.
    """
    horizon, ones = predictions.horizon, np.ones((len(batch.query_state), 1))
    values = Values(ones[: len(batch)], ones, horizon.totals[:, None] / horizon.totals[0])
    unrewarded = dataclasses.replace(batch, rewards=ones[: len(batch)] * 0)
    return corrected(unrewarded, values, weights_of(predictions.state), horizon)


def witness(batch: Batch, predictions: Predictions) -> dict[str, Scores]:
    """`state_doubly_robust` with a kernel half as wide, which has a quarter of its bias.

    Right values have no residual under any weights, so this checks a model where the target acts.
    Exact ratios need no such check.
    """
    if predictions.has_exact_ratio:
        return {}
    weights = weights_of(predictions.state)
    sharpening = divide(predictions.sharper_ratio, predictions.ratio)
    weights = weights._replace(logged=weights.logged * sharpening[:, None])
    return {
        name: Scores(corrected(batch, values, weights, predictions.horizon))
        for name, (values, *_) in predictions.models.items()
    }
