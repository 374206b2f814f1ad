"""The kernel models' hidden layers, and LSTD on those of the state and action."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from recsim_ope.data.batch import FOLDS, Batch
from recsim_ope.models import cross_fitting
from recsim_ope.models.basis import DEFAULT_UNITS, Basis, Hidden
from recsim_ope.models.cross_fitting import CrossFittedLSTD, FoldSums
from recsim_ope.models.dynamics import Dynamics
from recsim_ope.models.feature_map import FeatureMap
from recsim_ope.models.heads import Heads
from recsim_ope.models.lstd import Solver
from recsim_ope.models.protocols import Prediction, Sample
from recsim_ope.networks.expansion import QUADRATIC_DIRECTIONS, Expansion

_STATE_UNITS, _ONE_STEP_STATE_UNITS = 600, 50
# Weights correct Q only where they resolve what its features blur, so theirs are narrower.
_SHARPNESS = 4
_COARSE = 0.25  # The share of the units that serves where more would find no detail.


@dataclasses.dataclass(frozen=True)
class KernelFit:
    """LSTDQ (Lagoudakis and Parr 2003) with radial features, and its marginal weights.

        Q_t = argmin E[(r + gamma V_{t+1}(s') - Q(s, a))^2] + ridge |Q|^2

    Attributes:
      ridges: for each target, the least at which the fit to all folds is stable.
      dynamics: what it predicts of the next step.
    """

    features: Expansion
    ridges: Sequence[float]
    dynamics: Dynamics
    _cross_fitted: CrossFittedLSTD
    _whitenings: dict[float, np.ndarray]  # By ridge. The Gram matrix's inverse is its square.

    def predict(self, batch: Batch, fold: int) -> Iterator[Prediction]:
        return self._cross_fitted.predict(batch, fold)

    def precedents(self, target: int, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """[rows] for how many logged rows each prediction stands: one over its leverage."""
        whitening = self._whitenings[self.ridges[target]]
        whitened = self.features.call(np.hstack([state, action])) @ whitening
        return 1 / np.vecdot(whitened, whitened)


def share_of_units(basis: Basis) -> float:
    """How much of each layer is worth its cost, which grows with the square of its size."""
    few, many = round(_COARSE * DEFAULT_UNITS), basis.affordable(DEFAULT_UNITS)
    return 1 if many <= 2 * few or basis.shows_detail(few, many) else few / many


def state_action_layer(
    basis: Basis, share: float = 1, quadratic: int = QUADRATIC_DIRECTIONS
) -> Hidden:
    units = round(share * basis.affordable(DEFAULT_UNITS))
    return basis.hidden(units, quadratic=quadratic).for_evaluation()


def narrow_layer(basis: Basis) -> Hidden:
    """For values with sharp edges, as where rewards are sparse."""
    return basis.hidden(basis.affordable(DEFAULT_UNITS), sharpness=_SHARPNESS).for_evaluation()


def state_layer(basis: Basis, sample: Sample, share: float) -> Hidden:
    if sample.rows.continues.any():
        units = round(share * basis.affordable(_STATE_UNITS))
    else:
        units = basis.affordable(_ONE_STEP_STATE_UNITS)  # Every w(s) is 1.
    return basis.hidden(units, sees_action=False, sharpness=_SHARPNESS).for_evaluation()


def fit_state_action(layer: Hidden, sample: Sample, has_every_row: bool) -> KernelFit:
    (features, is_table), feature_map = layer, FeatureMap(layer.features)
    by_target, in_sample, ridges, whitenings = [], list[Heads](), [], {}
    for some in sample.by_few_targets():
        sums = FoldSums(feature_map, some)
        by_target += cross_fitting.tuned_heads(sums.splits(), sample.horizon)
        solver = Solver(sums.whole(), features.penalty(), sample.horizon)
        for target in range(len(some.rows.targets)):
            # Without a ridge, a table's weights are wild on any state that its sample lacked.
            model = solver.answer(target, is_table=is_table and has_every_row)
            if not in_sample:
                dynamics = Dynamics(model, features, sample.rows)
            in_sample.append(Heads.of(features, model))
            regression = model.regression
            ridges.append(regression.ridge)
            whitenings[regression.ridge] = regression.whiten.T / np.sqrt(regression.rows)
        del sums, solver, model, regression  # Or two groups' would be held at once.
    cross_fitted = CrossFittedLSTD([feature_map] * FOLDS, by_target, in_sample)
    return KernelFit(features, ridges, dynamics, cross_fitted, whitenings)
