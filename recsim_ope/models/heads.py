"""Turns solved LSTD models into linear heads, which predict on any rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from recsim_ope.data.batch import Batch
from recsim_ope.models.feature_map import FeatureMap, Features
from recsim_ope.models.lstd import LSTDQ
from recsim_ope.models.orbits import ByStep
from recsim_ope.models.protocols import Prediction, Values, Weights, few_at_a_time

# Values and weights change so smoothly with the step that this many do for thousands of steps.
_PATTERNS = 20
# A pattern that is so much weaker than the strongest is left out. Doubly robust estimates correct
# for that, as for any error of a model. Exact features, as a table's are, keep all that they can.
_WEAKEST = {np.float32: 1e-3, np.float64: 1e-10}


class Heads:
    """One target's values from a model for each metric, and its weights from one more.

    Args:
      features: on which all those models were fitted.
      w: [features, steps] coordinates to use in place of that model's own. They may stop short.

    Attributes:
      of_logged, of_target: [features, outputs] for the logged actions, and for the target's.
    """

    def __init__(
        self,
        features: Features,
        of_values: Sequence[LSTDQ],
        of_weights: LSTDQ,
        w: np.ndarray | None = None,
    ) -> None:
        size = len(of_weights.start)
        weights = of_weights.w if w is None else ByStep(np.pad(w, [(0, size - len(w)), (0, 0)]))
        regression, horizon = of_weights.regression, of_weights.horizon
        weakest = _WEAKEST[features.precision]
        self._w_patterns = _patterns(weights, size, weakest)
        self._q_patterns, q_heads, imputing = [], [], []
        for metric, model in enumerate(of_values):
            self._q_patterns.append(patterns := _patterns(model.q_of(metric), size, weakest))
            q_heads.append(model.regression.head(model.q_of(metric).times(patterns)))
            imputing.append(model.imputed(q_heads[-1]))
        per_row = horizon.total / horizon.mean_episode_length
        w_head = regression.head(weights.times(self._w_patterns)) * per_row
        heads = [np.hstack(q_heads), w_head, regression.censoring_head, np.hstack(imputing)]
        self.of_logged = np.hstack(heads)
        self.of_target = self.of_logged[:, : heads[0].shape[1]]
        self._bounds, self._metric_bounds = _bounds(heads), _bounds(q_heads)

    @classmethod
    def of(cls, features: Features, model: LSTDQ) -> Heads:
        """With everything from one model."""
        return cls(features, [model] * model.regression.rewards.shape[1], model)

    def prediction(
        self, batch: Batch, logged: np.ndarray, target: np.ndarray, ratio: np.ndarray | None
    ) -> Prediction:
        """From the outputs of its two heads."""
        q, w, censoring, after_truncation = np.hsplit(logged, self._bounds)
        qs, vs, after = (np.hsplit(c, self._metric_bounds) for c in (q, target, after_truncation))
        first, *further = map(Values, qs, vs, self._q_patterns, after, strict=True)
        weights = Weights(
            w if ratio is None else w * ratio[:, None],
            self._w_patterns,
            censoring[:, 0].clip(0) * batch.uncensored,
        )
        return Prediction(first, weights, further=further)


def predict(
    feature_map: FeatureMap, batch: Batch, by_policy: Sequence[Sequence[Heads]]
) -> Iterator[list[Prediction]]:
    """For each of the feature map's policies, from each of its heads. A few share the features."""
    ratios = feature_map.ratios(batch) if feature_map.ratios else []
    for some in few_at_a_time(len(by_policy)):
        if feature_map.ratios:
            yield from _of_states(feature_map, batch, by_policy[some], ratios[some])
        else:
            yield from _of_actions(feature_map, batch.for_targets(some), by_policy[some])


def _of_states(
    feature_map: FeatureMap,
    batch: Batch,
    by_policy: Sequence[Sequence[Heads]],
    ratios: Sequence[np.ndarray],
) -> Iterator[list[Prediction]]:
    wanted = batch.query_action, [heads.of_logged for (heads,) in by_policy]
    (outputs,) = feature_map.outputs(batch.query_state, [wanted])
    for (heads,), found, ratio in zip(by_policy, outputs, ratios, strict=True):
        values = found[:, : heads.of_target.shape[1]]
        yield [heads.prediction(batch, found[: len(batch)], values, ratio)]


def _of_actions(
    feature_map: FeatureMap, batch: Batch, by_policy: Sequence[Sequence[Heads]]
) -> Iterator[list[Prediction]]:
    of_logged = [np.hstack([heads.of_logged for heads in own]) for own in by_policy]
    of_targets = [
        (target.action, [np.hstack([heads.of_target for heads in own])])
        for target, own in zip(batch.targets, by_policy, strict=True)
    ]
    wanted = [(batch.action, of_logged), *of_targets]
    logged, *targets = feature_map.outputs(batch.query_state, wanted)
    for own, of_q, (of_v,) in zip(by_policy, logged, targets, strict=True):
        qs = np.hsplit(of_q, _bounds([heads.of_logged for heads in own]))
        vs = np.hsplit(of_v, _bounds([heads.of_target for heads in own]))
        yield [heads.prediction(batch, q, v, None) for heads, q, v in zip(own, qs, vs, strict=True)]


def _bounds(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Where to split them apart again, once they are side by side."""
    return np.cumsum([matrix.shape[1] for matrix in matrices[:-1]], dtype=int)


def _patterns(by_step: ByStep, size: int, weakest: float) -> np.ndarray:
    """[steps, k] orthonormal, nearly spanning those [features, steps] rows (Halko et al. 2011)."""
    steps = by_step.series.shape[1]
    if steps <= 2:
        return np.eye(steps)
    if steps <= _PATTERNS:
        span = np.eye(steps)
    else:
        mixing = np.random.default_rng(0).normal(size=(size - 1, _PATTERNS))
        span = np.linalg.qr(by_step.mixed(np.pad(mixing, [(1, 0), (0, 0)])))[0]
    # The first feature is the constant, which may dwarf the rest.
    mean, varying = by_step.mixed(np.eye(size, 1)), by_step.times(span)[1:]
    _, strengths, directions = np.linalg.svd(np.nan_to_num(varying), full_matrices=False)
    strong = span @ directions[strengths > weakest * strengths[0]].T
    # The constant stays whole, so that a total over the steps is exact; and so does the mean.
    return np.linalg.qr(np.c_[np.ones(steps), mean, strong])[0]
