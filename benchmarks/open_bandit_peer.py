"""Draws logs from Open Bandit Pipeline's generators, and runs its estimators on them.

.venv-peers/bin/python -m benchmarks.open_bandit_peer DIRECTORY SEEDS

`benchmarks.one_step` calls this, and then runs `evaluate` on the files.
"""

import json
import pathlib
import sys
import warnings

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from obp import dataset, ope
from obp.utils import softmax
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

_LAMBDAS = [10, 50, 100, 500, 1_000, 5_000, np.inf]


def _classification(load, seed, logging_share):
    features, labels = load(return_X_y=True)
    reduction = dataset.MultiClassToBanditReduction(
        features, labels, LogisticRegression(max_iter=300), alpha_b=logging_share
    )
    reduction.split_train_eval(eval_size=0.7, random_state=seed)
    feedback = reduction.obtain_batch_bandit_feedback(random_state=seed)
    forest = RandomForestClassifier(random_state=seed)
    target = reduction.obtain_action_dist_by_eval_policy(forest, alpha_e=0.9)
    return feedback, target, reduction.calc_ground_truth_policy_value(target)


def _synthetic(seed, actions, beta, function, reward_type="binary", sharpness=3, rows=5_000):
    generator = dataset.SyntheticBanditDataset(
        actions, 10, reward_type, function, beta=beta, random_state=seed
    )
    feedback = generator.obtain_batch_bandit_feedback(rows)
    target = softmax(sharpness * feedback["expected_reward"])[..., None]
    truth = generator.calc_ground_truth_policy_value(feedback["expected_reward"], target)
    return feedback, target, truth


GENERATORS = {
    "digits": lambda seed: _classification(load_digits, seed, 0.8),
    "breast cancer": lambda seed: _classification(load_breast_cancer, seed, 0.4),
    "polynomial, 10 actions, beta -3": lambda seed: _synthetic(
        seed, 10, -3, dataset.logistic_polynomial_reward_function
    ),
    "polynomial, 100 actions, beta -1": lambda seed: _synthetic(
        seed, 100, -1, dataset.logistic_polynomial_reward_function
    ),
    "logistic, 10 actions, beta 1": lambda seed: _synthetic(
        seed, 10, 1, dataset.logistic_reward_function, sharpness=10
    ),
    "linear and continuous, 20 actions, beta -0.5": lambda seed: _synthetic(
        seed, 20, -0.5, dataset.linear_reward_function, "continuous", sharpness=1
    ),
}


def _estimates(feedback, target, seed):
    is_binary = set(feedback["reward"]) <= {0, 1}
    booster = (LGBMClassifier if is_binary else LGBMRegressor)(
        verbose=-1, n_jobs=1, random_state=seed
    )
    rewards = ope.RegressionModel(booster, feedback["n_actions"]).fit_predict(
        feedback["context"], feedback["action"], feedback["reward"], n_folds=3, random_state=seed
    )
    estimators = [
        ope.InverseProbabilityWeighting(),
        ope.SelfNormalizedInverseProbabilityWeighting(),
        ope.DirectMethod(),
        ope.DoublyRobust(),
        ope.SelfNormalizedDoublyRobust(),
        ope.SwitchDoublyRobustTuning(_LAMBDAS),
        ope.DoublyRobustWithShrinkageTuning(_LAMBDAS),
    ]
    return ope.OffPolicyEvaluation(feedback, estimators).estimate_policy_values(
        target, estimated_rewards_by_reg_model=rewards
    )


def main() -> None:
    warnings.simplefilter("ignore")
    for name, generate in GENERATORS.items():
        for seed in range(int(sys.argv[2])):
            feedback, target, truth = generate(seed)
            estimates = json.dumps(_estimates(feedback, target, seed))
            arrays = {key: feedback[key] for key in ("context", "action", "reward", "pscore")}
            path = pathlib.Path(sys.argv[1], f"{name}={seed}.npz")
            np.savez(path, **arrays, action_dist=target, truth=truth, estimates=estimates)


if __name__ == "__main__":
    main()
