"""RecSim's own SlateQ agent: with our ops inside it, and how fast it trains.

    python -m benchmarks.recsim_agent {ops,speed}

Run it in the environment that `benchmarks/environments.sh originals` makes.
"""

import contextlib
import io
import sys
import time
import types

import numpy as np
import tensorflow.compat.v1 as tf

from benchmarks.timing import print_row
from recsim_ope import ops

sys.modules["gin.tf"] = types.ModuleType("gin.tf")  # It crashes on import.
from recsim.agents import slate_decomp_q_agent as slate_q  # noqa: E402
from recsim.environments import interest_evolution  # noqa: E402

_CONFIG = {"num_candidates": 10, "slate_size": 3, "resample_documents": True, "seed": 0}
_WARM_UP = 200


def _agent(select, target):
    """One that learns from step `_WARM_UP` on, at epsilon 0.01."""
    tf.reset_default_graph()
    env, session = interest_evolution.create_environment(_CONFIG), tf.Session()
    agent = slate_q.SlateDecompQAgent(
        session,
        env.observation_space,
        env.action_space,
        select_slate_fn=select,
        compute_target_fn=target,
        min_replay_history=_WARM_UP,
        epsilon_fn=lambda *_: 0.01,
    )
    session.run(tf.global_variables_initializer())
    return env, session, agent


def _play(env, agent, steps, after_each=lambda observation: None):
    taken = 0
    while taken < steps:
        slate, done = agent.begin_episode(env.reset()), False
        while not done:
            observation, reward, done, _ = env.step(slate)
            slate = (
                agent.end_episode(reward, observation) if done else agent.step(reward, observation)
            )
            after_each(observation)
            taken += 1
    return taken


def _compare(selection, target):
    """The agent runs on our ops, while the originals are given the same tensors."""
    built = {}

    def both(name):
        def build(*args, **kwargs):
            built[name] = [getattr(module, name)(*args, **kwargs) for module in (ops, slate_q)]
            return built[name][0]

        return build

    env, session, agent = _agent(both(selection), both(target))
    _play(env, agent, 2 * _WARM_UP)
    same_set, same_order, gaps = [], [], []

    def check(observation):
        scores, no_click = slate_q.score_documents(
            observation["user"], list(observation["doc"].values())
        )
        feed = {
            agent.state_ph: agent.state,
            agent._doc_affinity_scores_ph: scores,
            agent._prob_no_click_ph: no_click,
        }
        found = session.run(built, feed)
        ours, theirs = (slate.ravel().tolist() for slate in found[selection])
        same_set.append(set(ours) == set(theirs))
        same_order.append(ours == theirs)
        gaps.append(np.abs(np.subtract(*found[target])).max())

    _play(env, agent, 300, check)
    print_row([selection, target, len(gaps), sum(same_set), sum(same_order), float(max(gaps))])
    assert all(same_set) and max(gaps) < 1e-4


def main(what):
    tf.disable_v2_behavior()
    if what == "ops":
        print_row(
            [
                "selection",
                "target",
                "steps",
                "same documents",
                "same order",
                "largest gap in a target",
            ]
        )
        for name in ("optimal", "greedy", "topk"):
            _compare(f"select_slate_{name}", f"compute_target_{name}_q")
        _compare("select_slate_topk", "compute_target_sarsa")
        return
    with contextlib.redirect_stdout(io.StringIO()):
        env, _, agent = _agent(slate_q.select_slate_optimal, slate_q.compute_target_optimal_q)
    _play(env, agent, 2 * _WARM_UP)
    start = time.perf_counter()
    print(_play(env, agent, 1_500) / (time.perf_counter() - start))


if __name__ == "__main__":
    main(sys.argv[1])
