"""Every estimator that `evaluate` runs, in the order in which reports list them."""

import dataclasses

from recsim_ope.estimators import doubly_robust, marginal
from recsim_ope.estimators import importance_sampling as sampling
from recsim_ope.estimators.estimator import Estimator, Need, Weighting

BY_MODEL = "marginal_doubly_robust"
_PLAIN = Need.PSCORE, Need.WHOLE_EPISODES

ESTIMATORS = [
    Estimator("dice", "DICE", marginal.dice, Weighting.STATE_ACTION),
    Estimator("fqe", "Fitted Q", marginal.fitted_q, Weighting.STATE_ACTION, noise_from="dice"),
    Estimator(
        BY_MODEL,
        "Marginal doubly robust",
        marginal.state_action_doubly_robust,
        Weighting.STATE_ACTION,
        leads=True,
    ),
    Estimator("state_dice", "State DICE", marginal.state_dice, Weighting.STATE, [Need.PSCORE]),
    Estimator(
        "state_doubly_robust",
        "State doubly robust",
        marginal.state_doubly_robust,
        Weighting.STATE,
        leads=True,
    ),
    Estimator(
        "doubly_robust",
        "Doubly robust",
        doubly_robust.per_decision,
        Weighting.PER_DECISION,
        [Need.WHOLE_EPISODES],
        leads=True,
    ),
    Estimator(
        "ips", "Importance sampling (IS)", sampling.per_decision, Weighting.PER_DECISION, _PLAIN
    ),
    Estimator(
        "snips",
        "Self-normalised IS",
        sampling.self_normalised_per_decision,
        Weighting.PER_DECISION,
        _PLAIN,
    ),
    Estimator(
        "trajectory_ips", "Trajectory IS", sampling.trajectory_wise, Weighting.TRAJECTORY, _PLAIN
    ),
    Estimator(
        "trajectory_snips",
        "Self-normalised trajectory IS",
        sampling.self_normalised_trajectory_wise,
        Weighting.TRAJECTORY,
        _PLAIN,
    ),
]
LABELS = {estimator.name: estimator.label for estimator in ESTIMATORS}

# Where only the probability of the logged action is known, models see no action. Doubly robust is
# then importance sampling, less a baseline that depends on the state.
_BY_NAME = {estimator.name: estimator for estimator in ESTIMATORS}
OF_LOGGED_PROBABILITIES = [
    dataclasses.replace(_BY_NAME["state_dice"], leads=True),
    dataclasses.replace(_BY_NAME["doubly_robust"], name="baseline_ips", label="IS with a baseline"),
    *(estimator for estimator in ESTIMATORS if estimator.needs == _PLAIN),
]
