"""Times Open Bandit Pipeline on the work that `benchmarks.speed` gives `evaluate`.

.venv-peers/bin/python -m benchmarks.open_bandit_speed DIRECTORY one_step ROWS ACTIONS
.venv-peers/bin/python -m benchmarks.open_bandit_speed DIRECTORY slates COUNT

It prints a line of JSON, as `benchmarks.workloads` does.
"""

import json
import pathlib
import resource
import sys
import warnings

import numpy as np
from lightgbm import LGBMRegressor
from obp import ope

from benchmarks import open_bandit_slates_peer
from benchmarks.drift import Drift
from benchmarks.timing import seconds, warm_seconds

_MOST_ROWS_TO_REPEAT = 100_000
_CANDIDATES, _PLACES = 20, 5


def one_step(_: str, rows: str, actions: str) -> dict[str, float]:
    """Doubly robust, with LightGBM on three folds and a bootstrap interval."""
    rows, actions = int(rows), int(actions)
    world, found = Drift(actions=actions, length=1), {}
    logs = world.logs(rows)
    target = world.target(logs["state"]).astype(float)[..., None]

    def estimate() -> None:
        model = ope.RegressionModel(LGBMRegressor(verbose=-1), actions)
        rewards = model.fit_predict(logs["state"], logs["action"], logs["reward"], n_folds=3)
        given = {name: logs[name] for name in ("reward", "action", "pscore")}
        found.update(
            ope.DoublyRobust().estimate_interval(
                **given,
                action_dist=target,
                estimated_rewards_by_reg_model=rewards,
                n_bootstrap_samples=100,  # As `OffPolicyEvaluation` has it.
            )
        )

    elapsed = warm_seconds(estimate)[0] if rows <= _MOST_ROWS_TO_REPEAT else seconds(estimate)
    value, low, high = found.values()
    return {"seconds": elapsed, "error": abs(value - world.truth(1)), "width": high - low}


def slates(directory: str, count: str) -> dict[str, float]:
    """Cascade-DR, with the target's propensities that it needs, and none that it does not."""
    generator, feedback, (logits, _) = open_bandit_slates_peer.draw(
        "cascade_additive", 0, int(count), _CANDIDATES, _PLACES, with_marginals=False
    )
    logged = {key: feedback[key] for key in open_bandit_slates_peer.FEEDBACK}
    logging = generator.behavior_policy_function(
        feedback["context"], generator.action_context, random_state=0
    )
    np.savez(pathlib.Path(directory, f"slates-{count}.npz"), **logged, old=logging, new=logits)

    found = {}

    def estimate() -> None:
        *_, of_prefix = generator.obtain_pscore_given_evaluation_policy_logit(
            feedback["action"], logits, return_pscore_item_position=False
        )
        in_turn, q_hat = open_bandit_slates_peer.cascade_model(
            generator, feedback, logits, of_prefix
        )
        keys = "slate_id", "action", "reward", "position", "pscore_cascade"
        found["interval"] = ope.SlateCascadeDoublyRobust(_PLACES, _CANDIDATES).estimate_interval(
            **{key: feedback[key] for key in keys},
            evaluation_policy_pscore_cascade=of_prefix,
            q_hat=q_hat,
            evaluation_policy_action_dist=in_turn,
            n_bootstrap_samples=100,
        )

    elapsed = seconds(estimate)
    _, low, high = found["interval"].values()
    return {"seconds": elapsed, "width": high - low}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    measured = {"one_step": one_step, "slates": slates}[sys.argv[2]](sys.argv[1], *sys.argv[3:])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps(measured | {"megabytes": megabytes}))
