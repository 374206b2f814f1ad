"""Against the real recsim package."""

import subprocess
import sys

import numpy as np
import pytest

from recsim_ope import InputError, slate

QUICK = {
    "min_replay_history": 1_000,
    "epsilon_decay_period": 1_000,
    "update_period": 16,
    "target_update_period": 200,
}


def environment(name, candidates=10, size=3):
    slate.enable_recsim()
    from recsim import environments

    config = {
        "num_candidates": candidates,
        "slate_size": size,
        "resample_documents": True,
        "seed": 0,
    }
    np.random.seed(0)  # noqa: NPY002 (RecSim's users draw from it)
    return getattr(environments, name).create_environment(config)


def agent_for(env, name, **settings):
    return slate.create_agent(
        name, observation_space=env.observation_space, action_space=env.action_space, **settings
    )


def candidates_q(agent, env):
    docs = [[*np.eye(2)[doc["cluster_id"]], doc["quality"]] for doc in env.reset()["doc"].values()]
    return agent.agent.recommend(np.zeros((1, 0)), [docs])["q"]


def test_it_beats_random_on_interest_evolution():
    env = environment("interest_evolution")
    agent = agent_for(
        env, "long_term", **QUICK | {"min_replay_history": 14_000, "update_period": 4}
    )
    slate.run(agent, env, steps=20_000)
    agent.eval_mode = True
    returns = slate.run(agent, env, episodes=40).returns
    assert returns.mean() - 3 * returns.std() / 40**0.5 > 160.5


@pytest.mark.parametrize("name", ["interest_exploration", "long_term_satisfaction"])
def test_it_learns_where_users_are_hidden(name):
    """A click pays 1 in the first, and in the second more for more clickbait."""
    env = environment(name)
    agent = agent_for(
        env, "myopic_slate_greedy_sarsa", **QUICK, optimizer_name="adam", learning_rate=0.01
    )
    sessions = slate.run(agent, env, steps=3_000, max_steps_per_episode=100)
    assert agent.agent.steps == sessions.lengths.sum()
    if name == "interest_exploration":
        np.testing.assert_allclose(candidates_q(agent, env), 1, atol=0.05)
    else:
        q = agent.agent.recommend(np.zeros((1, 0)), [[[0.1], [0.5], [0.9]]])["q"][0]
        assert q[0] < q[1] < q[2]


@pytest.mark.parametrize("told", [True, False])
def test_a_cut_episode_is_not_terminal(told):
    """Every click pays 1 and nothing ends, so Q is well above the 1 that one-step endings give."""
    env = environment("interest_exploration")
    agent = agent_for(
        env,
        "slate_optimal_optimal_q",
        **QUICK | {"min_replay_history": 100, "update_period": 1, "target_update_period": 30},
        gamma=0.5,
        hidden_units=(8,),
        optimizer_name="adam",
        learning_rate=0.02,
    )
    if told:
        slate.run(agent, env, steps=600, max_steps_per_episode=1)
    for _ in range(0 if told else 600):
        observation, reward, *_ = env.step(agent.begin_episode(env.reset()))
        agent.end_episode(reward, observation)
    np.testing.assert_allclose(candidates_q(agent, env), 1 / (1 - 0.5 * 3 / 5), atol=0.05)


def test_the_click_field_is_named_if_missing():
    with pytest.raises(InputError, match="among: click, engagement"):
        agent_for(environment("long_term_satisfaction"), "dp_random", click_field="clicked")


UNDER_ITS_RUNNER = """
import sys
import numpy as np
import tensorflow as tf
from recsim_ope import slate

slate.enable_recsim()
from recsim.environments import interest_evolution
from recsim.simulator import runner_lib

tf.compat.v1.disable_v2_behavior()
made = []

def create_agent(sess, env, eval_mode, summary_writer=None):
    made.append(slate.create_agent(
        sys.argv[2], sess, observation_space=env.observation_space,
        action_space=env.action_space, eval_mode=eval_mode, summary_writer=summary_writer,
        min_replay_history=100, hidden_units=(8,), epsilon_eval=0))
    return made[-1]

env = interest_evolution.create_environment(
    {"num_candidates": 10, "slate_size": 3, "resample_documents": True, "seed": 0})
common = dict(base_dir=sys.argv[1], create_agent_fn=create_agent, env=env)
runner_lib.TrainRunner(max_training_steps=200, num_iterations=1, **common).run_experiment()
runner_lib.TrainRunner(max_training_steps=1, num_iterations=2, **common).run_experiment()
runner_lib.EvalRunner(max_eval_episodes=2, test_mode=True, **common).run_experiment()

first, resumed, evaluated = made
assert first.agent.steps < resumed.agent.steps == evaluated.agent.steps < first.agent.steps + 150
assert np.isfinite(first.agent.loss)
resumed.eval_mode = True
observations = [env.reset() for _ in range(20)]
assert all((resumed.begin_episode(o) == evaluated.begin_episode(o)).all() for o in observations)
evaluated.export(sys.argv[1] + "/model")
"""


@pytest.mark.parametrize("name", ["slate_greedy_optimal_q", "c51"])
def test_under_recsims_own_runner(name, tmp_path):
    ran = subprocess.run(
        [sys.executable, "-c", UNDER_ITS_RUNNER, tmp_path, name], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr[-1_000:]
    assert len(slate.simulate(tmp_path / "model", 3).returns) == 3


def test_environments_import_without_dopamine():
    script = (
        "import sys; sys.modules['dopamine'] = None\n"
        "from recsim_ope import slate; slate.enable_recsim()\n"
        "import recsim.environments.interest_evolution"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
