"""Runs SCOPE-RL or d3rlpy on task files, and prints one JSON line for each.

    python -m benchmarks.peers {state_action,state,fqe} METHOD TASK.npz[:TARGET]...

TARGET, from 0 to 3, picks one of the task's target policies.

Run it in the environment that `benchmarks/environments.sh peers` makes.
"""

import contextlib
import json
import sys
import time

import d3rlpy
import numpy as np
import torch
from scope_rl.ope import weight_value_learning as dice
from scope_rl.ope.weight_value_learning import function as networks

Arrays = dict[str, np.ndarray]
STEPS = 10_000


def _padded(task: Arrays, target: np.ndarray) -> Arrays:
    """SCOPE-RL needs equal lengths, so an episode's last row is repeated without reward."""
    lengths = np.bincount(task["episode"])
    steps = np.arange(lengths.max())
    rows = ((lengths.cumsum() - lengths)[:, None] + np.minimum(steps, lengths[:, None] - 1)).ravel()
    padded = {name: task[name][rows] for name in ("state", "action", "pscore")}
    padded["state"] = (padded["state"] - task["state"].mean(0)) / (task["state"].std(0) + 1e-6)
    return padded | {
        "reward": task["reward"][rows] * (steps < lengths[:, None]).ravel(),
        "target": target[rows],
    }


def scope_rl(task: Arrays, target: np.ndarray, kind: str, method: str) -> dict[str, float]:
    """The value by each of SCOPE-RL's read-outs."""
    logs, length, gamma = _padded(task, target), int(task["step"].max()) + 1, float(task["gamma"])
    state, action, reward, target = (logs[name] for name in ("state", "action", "reward", "target"))
    discrete, sizes = action.ndim == 1, (target.shape[1], state.shape[1])
    settings = {"gamma": gamma, "method": method, "device": "cpu"}
    if kind == "state":
        build = (
            dice.DiscreteDiceStateWightValueLearning
            if discrete
            else dice.ContinuousDiceStateWightValueLearning
        )
        settings["method"] = method.replace("mql", "mvl")
        learner = build(
            networks.VFunction(sizes[1]),
            networks.StateWeightFunction(sizes[1], enable_gradient_reversal=True),
            **settings,
        )
        pscore = (
            logs["pscore"]
            if discrete
            else np.tile(logs["pscore"][:, None] ** (1 / sizes[0]), sizes[0])
        )
        learner.fit(length, state, action, reward, pscore, target, n_steps=STEPS, random_state=0)
        chosen = (
            target[np.arange(len(action)), action]
            if discrete
            else np.exp(-((action - target) ** 2).sum(1) / 2) / (2 * np.pi) ** (sizes[0] / 2)
        )
        weight, value = (
            learner.predict_weight(state) * chosen / logs["pscore"],
            learner.predict_value(state[::length]),
        )
    else:
        if discrete:
            learner = dice.DiscreteDiceStateActionWightValueLearning(
                networks.DiscreteQFunction(*sizes, device="cpu"),
                networks.DiscreteStateActionWeightFunction(
                    *sizes, enable_gradient_reversal=True, device="cpu"
                ),
                **settings,
            )
        else:
            learner = dice.ContinuousDiceStateActionWightValueLearning(
                networks.ContinuousQFunction(*sizes),
                networks.ContinuousStateActionWeightFunction(*sizes, enable_gradient_reversal=True),
                **settings,
            )
        learner.fit(length, state, action, reward, target, n_steps=STEPS, random_state=0)
        weight, first = learner.predict_weight(state, action), (state[::length], target[::length])
        value = (
            (learner.predict_q_function_for_all_actions(first[0]) * first[1]).sum(1)
            if discrete
            else learner.predict_v_function(*first)
        )
    discounts = gamma ** np.arange(length)
    weight, reward = weight.reshape(-1, length), reward.reshape(-1, length)
    return {
        "weights": float(discounts.sum() * (weight * reward).mean()),
        "normalised": float(discounts.sum() * (weight * reward).sum() / weight.sum()),
        "discounted": float(discounts @ (weight * reward).mean(0)),
        "discounted_normalised": float(discounts @ ((weight * reward).sum(0) / weight.sum(0))),
        "first_values": float(value.mean()),
    }


def fqe(task: Arrays, target: np.ndarray) -> dict[str, float]:
    """d3rlpy's FQE. The target's choice rides in extra columns that only the policy reads."""
    discrete, gamma = task["action"].ndim == 1, float(task["gamma"])
    state = np.c_[task["state"], task["step"]] if gamma == 1 else task["state"]
    state = (state - state.mean(0)) / (state.std(0) + 1e-6)
    observations, width = np.c_[state, target].astype(np.float32), state.shape[1]
    last = np.r_[np.diff(task["episode"]) != 0, True]
    ended = last if gamma == 1 else task["terminal"]
    scale = float(np.abs(task["reward"]).max())
    space = d3rlpy.ActionSpace.DISCRETE if discrete else d3rlpy.ActionSpace.CONTINUOUS
    dataset = d3rlpy.dataset.MDPDataset(
        observations,
        task["action"],
        task["reward"] / scale,
        ended,
        last & ~ended,
        action_space=space,
        action_size=target.shape[1],
    )

    def act(rows: torch.Tensor) -> torch.Tensor:
        return torch.multinomial(rows[:, width:] + 1e-9, 1)[:, 0] if discrete else rows[:, width:]

    class StateOnly(d3rlpy.models.VectorEncoderFactory):
        def create(self, shape: tuple[int, ...]) -> torch.nn.Module:
            return self._blind(super().create((width,)))

        def create_with_action(
            self, shape: tuple[int, ...], *args: int, **kwargs: int
        ) -> torch.nn.Module:
            return self._blind(super().create_with_action((width,), *args, **kwargs))

        def _blind(self, encoder: torch.nn.Module) -> torch.nn.Module:
            encoder.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, :width], *inputs[1:]))
            return encoder

    policy = (d3rlpy.algos.DQNConfig() if discrete else d3rlpy.algos.DDPGConfig()).create()
    policy.build_with_dataset(dataset)
    policy.impl.predict_best_action = act
    config = d3rlpy.ope.FQEConfig(gamma=gamma, encoder_factory=StateOnly())
    learner = (d3rlpy.ope.DiscreteFQE if discrete else d3rlpy.ope.FQE)(policy, config)
    learner.fit(
        dataset, STEPS, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False
    )
    first = observations[task["step"] == 0]
    return {
        "first_values": scale
        * float(learner.predict_value(first, act(torch.tensor(first)).numpy()).mean())
    }


def main(kind: str, method: str, *paths: str) -> None:
    for path in paths:
        file, _, index = path.partition(":")
        picked = [int(index)] if index else slice(None)
        task, start = dict(np.load(file)), time.perf_counter()
        d3rlpy.seed(0)
        with contextlib.redirect_stdout(sys.stderr):
            runs = [
                fqe(task, t) if kind == "fqe" else scope_rl(task, t, kind, method)
                for t in task["target"][picked]
            ]
        seconds = time.perf_counter() - start
        values = {name: [run[name] for run in runs] for name in runs[0]}
        # The peer gets the benefit of hindsight: its best read-out on each task.
        error = np.nanmin(
            [
                np.abs(v - task["truth"][picked]).mean() / np.ptp(task["truth"])
                for v in values.values()
            ]
        )
        print(
            json.dumps(
                {"kind": kind, "method": method, "task": path, "error": error, "seconds": seconds}
            ),
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
