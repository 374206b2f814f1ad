"""The doubly robust estimator that needs no Markov state."""

import numpy as np
import scipy.special

from recsim_ope.data.batch import Batch
from recsim_ope.estimators.estimator import Predictions, Scores


def per_decision(batch: Batch, predictions: Predictions) -> dict[str, Scores]:
    """Unbiased if either the ratios or Q are right (Dudik et al. 2011; Jiang and Li 2016).

        sum_t gamma^t (w_t r_t - (w_t Q(s_t, a_t) - w_{t-1} V(s_t)))

    The inner bracket has mean 0 for any Q, so each model gives control variates. So does the
    target's own probability of the action, which may know what the state does not.
    """
    discount, product = predictions.discount, predictions.product
    previous = np.where(batch.step == 0, 1, np.roll(product, 1))

    def control(q: np.ndarray, v: np.ndarray) -> np.ndarray:
        return discount * (product * q - previous * v)

    steps_left = predictions.horizon.totals.take(batch.step, mode="clip")
    models = {name: m.values.at_own_step(batch) for name, m in predictions.models.items()}
    models["constant"] = (predictions.mean_reward * steps_left,) * 2
    weighted_reward = discount * product * batch.reward
    scores = {name: Scores(weighted_reward - control(q, v)) for name, (q, v) in models.items()}
    if not predictions.has_exact_ratio:
        return {name: scores[name] for name in predictions.models}

    scores = {
        name: Scores(
            scores[name].terms, [control(q, v), *[control(v, v)] * (name in predictions.models)]
        )
        for name, (q, v) in models.items()
    }
    functions = [(steps_left, steps_left), *_functions_of_probability(batch, predictions)]
    controls = [predictions.reward_scale * control(q, v) for q, v in functions]
    scores["constant"] = Scores(scores["constant"].terms, controls)
    return scores


def _functions_of_probability(
    batch: Batch, predictions: Predictions
) -> list[tuple[np.ndarray, np.ndarray]]:
    """pi(a|s) and its logarithm, which is a softmax's score, each with its mean under pi."""
    if not predictions.is_discrete:
        return []
    probabilities = predictions.target.action[: len(batch)]
    logged = np.vecdot(probabilities, batch.action)
    entropy = scipy.special.entr(probabilities).sum(1)
    return [
        (logged, np.vecdot(probabilities, probabilities)),
        (np.log(np.where(logged > 0, logged, 1)), -entropy),
    ]
