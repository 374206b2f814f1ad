"""Draws from Open Bandit Pipeline's slate and large-catalogue generators, and runs its estimators.

.venv-peers/bin/python -m benchmarks.open_bandit_slates_peer DIRECTORY FIRST_SEED SEEDS

`benchmarks.open_bandit_slates` calls this, and then runs `evaluate` on the files.
"""

import json
import pathlib
import sys
import time
import warnings

import numpy as np
from obp import dataset, ope
from sklearn.tree import DecisionTreeRegressor

STRUCTURES = "independent", "cascade_additive", "standard_additive"
FEEDBACK = "slate_id", "context", "action_context", "action", "position", "reward"


def draw(structure, seed, slates=2_000, candidates=8, places=3, with_marginals=True):
    """The generator, its logs, and the logits of two targets."""
    generator = dataset.SyntheticSlateBanditDataset(
        n_unique_action=candidates,
        len_list=places,
        dim_context=5,
        reward_structure=structure,
        base_reward_function=dataset.logistic_reward_function,
        behavior_policy_function=dataset.linear_behavior_policy_logit,
        random_state=seed,
    )
    feedback = generator.obtain_batch_bandit_feedback(
        slates, return_pscore_item_position=with_marginals
    )
    context = feedback["context"]
    relevance = generator.base_reward_function(context, generator.action_context, random_state=seed)
    return generator, feedback, np.stack([3 * relevance, -3 * relevance])


def cascade_model(generator, feedback, logits, of_prefix):
    """The target's chances at each place, and the Q-function, that Cascade-DR takes."""
    in_turn = generator.calc_evaluation_policy_action_dist(feedback["action"], logits)
    tree = DecisionTreeRegressor(max_depth=3)
    model = ope.SlateRegressionModel(tree, generator.len_list, generator.n_unique_action)
    logged = (feedback[key] for key in ("context", "action", "reward", "pscore_cascade"))
    return in_turn, model.fit_predict(*logged, of_prefix, in_turn)


def _slates(structure, seed):
    generator, feedback, logits = draw(structure, seed)
    context = feedback["context"]
    start = time.perf_counter()
    estimates = [_slate_estimates(generator, feedback, target) for target in logits]
    seconds = time.perf_counter() - start
    truth = [generator.calc_ground_truth_policy_value(context, target) for target in logits]
    arrays = {key: feedback[key] for key in (*FEEDBACK, "pscore_item_position")}
    return arrays | {"logits": logits, "truth": truth, "seconds": seconds}, estimates


def _slate_estimates(generator, feedback, logits):
    whole, at_position, of_prefix = generator.obtain_pscore_given_evaluation_policy_logit(
        feedback["action"], logits, return_pscore_item_position=True
    )
    in_turn, q_hat = cascade_model(generator, feedback, logits, of_prefix)
    estimators = [
        ope.SelfNormalizedSlateStandardIPS(3),
        ope.SelfNormalizedSlateIndependentIPS(3),
        ope.SelfNormalizedSlateRewardInteractionIPS(3),
        ope.SlateCascadeDoublyRobust(3, 8),
    ]
    return ope.SlateOffPolicyEvaluation(feedback, estimators).estimate_policy_values(
        whole, at_position, of_prefix, in_turn, q_hat
    )


def _catalogue(seed):
    generator = dataset.SyntheticBanditDatasetWithActionEmbeds(
        n_actions=1_000, dim_context=10, reward_type="continuous", beta=-1.0, random_state=seed
    )
    feedback = generator.obtain_batch_bandit_feedback(10_000)
    expected = feedback["expected_reward"]
    target = 0.9 * (expected == expected.max(1, keepdims=True)) + 0.1 / 1_000
    shared = {key: feedback[key] for key in ("reward", "action", "pscore", "context", "pi_b")}
    shared |= {key: feedback[key] for key in ("action_embed", "p_e_a")}
    start = time.perf_counter()
    estimates = {
        estimator.estimator_name: estimator.estimate_policy_value(
            action_dist=target[..., None], **shared
        )
        for estimator in (
            ope.SelfNormalizedInverseProbabilityWeighting(),
            ope.MarginalizedInverseProbabilityWeighting(1_000),
            ope.SelfNormalizedMarginalizedInverseProbabilityWeighting(1_000),
        )
    }
    seconds = time.perf_counter() - start
    arrays = {k: feedback[k] for k in ("context", "action", "reward", "pscore")}
    # Each action's distribution over the embeddings, which marginalised IPS is given too.
    arrays["items"] = feedback["p_e_a"].reshape(1_000, -1)
    truth = [(expected * target).sum(1).mean()]
    return arrays | {"best": expected.argmax(1), "truth": truth, "seconds": seconds}, [estimates]


def main() -> None:
    warnings.simplefilter("ignore")
    directory, first, count = pathlib.Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    for seed in range(first, first + count):
        for name in (*STRUCTURES, "catalogue"):
            arrays, estimates = _catalogue(seed) if name == "catalogue" else _slates(name, seed)
            np.savez(directory / f"{name}={seed}.npz", **arrays, estimates=json.dumps(estimates))


if __name__ == "__main__":
    main()
