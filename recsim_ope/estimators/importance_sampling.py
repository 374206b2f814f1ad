"""Importance sampling, where w_t is the product of pi / pscore up to step t."""

import numpy as np

from recsim_ope.data.batch import Batch
from recsim_ope.estimators.estimator import Predictions
from recsim_ope.models.products import divide


def per_decision(batch: Batch, predictions: Predictions) -> np.ndarray:
    """sum_t gamma^t w_t r_t (Precup et al. 2000)."""
    return predictions.discount * predictions.product * batch.reward


def trajectory_wise(batch: Batch, predictions: Predictions) -> np.ndarray:
    """w_T sum_t gamma^t r_t, with one ratio for the whole episode (Precup et al. 2000)."""
    returns = batch.running_total(predictions.discount * batch.reward)
    return batch.last * predictions.product * returns


def self_normalised_per_decision(batch: Batch, predictions: Predictions) -> np.ndarray:
    """sum_t gamma^t mean(w_t r_t) / mean(w_t) (Thomas and Brunskill 2016), linearised.

    An episode that has ended keeps its last w, and earns 0.
    """
    totals, product = predictions.normalisers, predictions.product
    discounts = predictions.horizon.discounts(np.arange(len(totals.weight)))
    pull = totals.episodes * divide(discounts, totals.weight)
    of_later_steps = np.r_[(pull * totals.mean_rewards)[::-1].cumsum()[::-1], 0]
    surprise = batch.reward - totals.mean_rewards[batch.step]
    deviation = product * (
        pull[batch.step] * surprise - batch.last * of_later_steps[batch.step + 1]
    )
    return batch.last * (discounts @ totals.mean_rewards) + deviation


def self_normalised_trajectory_wise(batch: Batch, predictions: Predictions) -> np.ndarray:
    """mean(w_T G) / mean(w_T), for the return G (Precup et al. 2000), linearised."""
    totals = predictions.normalisers
    total_weight, weighted_return, _ = totals.whole_episodes
    value = divide(weighted_return, total_weight)
    returns = batch.running_total(predictions.discount * batch.reward)
    deviation = totals.episodes * divide(predictions.product * (returns - value), total_weight)
    return batch.last * (value + deviation)
