"""Rewrites the tests' samples of what SCOPE-RL, d3rlpy, Minari and Open Bandit Pipeline produce.

.venv-peers/bin/python -m benchmarks.peer_datasets
"""

import os
import shutil
import tempfile

import d3rlpy
import gym
import gymnasium
import minari
import numpy as np
from obp.dataset import SyntheticBanditDataset
from obp.ope import InverseProbabilityWeighting
from obp.policy import BernoulliTS
from scope_rl.dataset import SyntheticDataset
from scope_rl.policy import EpsilonGreedyHead, GaussianHead

from recsim_ope.data import from_d3rlpy, from_minari


def _save(name: str, arrays: dict) -> None:
    kept = {key: value for key, value in arrays.items() if np.asarray(value).dtype != object}
    np.savez_compressed(f"tests/files/{name}.npz", **kept)


def _continuous_scope_rl() -> None:
    env = gym.wrappers.TransformReward(gym.make("MountainCarContinuous-v0"), float)
    env.action_space = gym.spaces.Box(-1, 1, (2,))
    env.reset(seed=0)
    base = d3rlpy.algos.SACConfig().create()
    base.build_with_env(env)
    policy = GaussianHead(base, "noisy", sigma=np.array([0.5, 0.5]), random_state=0)
    logged = SyntheticDataset(env, max_episode_steps=5).obtain_episodes(
        policy, n_trajectories=4, random_state=0
    )
    _save("scope_rl_continuous", logged | {"mean_action": base.predict(logged["state"])})


def _minari() -> None:
    """Keeps its files, and checks `from_minari` on the object itself."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["MINARI_DATASETS_PATH"] = home
        env = minari.DataCollector(
            gymnasium.make("CartPole-v1", max_episode_steps=15), data_format="parquet"
        )
        env.action_space.seed(0)
        for seed in range(4):
            env.reset(seed=seed)
            while not any(env.step(env.action_space.sample())[2:4]):
                pass
        dataset = env.create_dataset("cart-v0")
        logs, episodes = from_minari(dataset), list(dataset.iterate_episodes())
        assert logs.episodes.lengths.tolist() == [len(e) for e in episodes]
        assert logs.terminal.tolist() == [end for e in episodes for end in e.terminations]
        shutil.copytree(f"{home}/cart-v0/data", "tests/files/minari", dirs_exist_ok=True)
    names = "observations", "actions", "rewards", "terminations"
    _save(
        "minari",
        {f"{n}/{name}": getattr(e, name) for n, e in enumerate(episodes) for name in names},
    )


def main() -> None:
    np.bool8 = np.bool_  # Gym 0.26 predates NumPy 2.
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    base = d3rlpy.algos.DQNConfig().create()
    base.build_with_env(env)
    policy = EpsilonGreedyHead(base, "random", n_actions=2, epsilon=1.0, random_state=0)
    logged = SyntheticDataset(env, max_episode_steps=20).obtain_episodes(
        policy, n_trajectories=12, random_state=0
    )
    _save("scope_rl", logged)

    _continuous_scope_rl()
    _minari()

    rng = np.random.default_rng(0)
    arrays = {
        "observations": rng.normal(size=(30, 2)).astype(np.float32),
        "actions": rng.integers(3, size=(30, 1)).astype(np.float32),
        "rewards": rng.random((30, 1)).astype(np.float32),
        "terminals": np.isin(np.arange(30), [4, 21]).astype(np.float32),
        "timeouts": np.isin(np.arange(30), [14, 29]).astype(np.float32),
    }
    dataset = d3rlpy.dataset.MDPDataset(**arrays)
    episodes, plain = dataset.episodes, from_d3rlpy(**arrays)
    buffer = d3rlpy.dataset.create_fifo_replay_buffer(100, episodes)
    for logs in map(from_d3rlpy, (dataset, buffer)):
        for name in ("state", "action", "reward", "episode", "terminal"):
            np.testing.assert_array_equal(getattr(logs, name), getattr(plain, name))
    _save(
        "d3rlpy",
        arrays
        | {
            "returns": [e.compute_return() for e in episodes],
            "ended": [e.terminated for e in episodes],
        },
    )

    feedback = SyntheticBanditDataset(
        n_actions=4, dim_context=2, beta=2
    ).obtain_batch_bandit_feedback(200)
    ips = InverseProbabilityWeighting().estimate_policy_value(
        action_dist=np.full((200, 4, 1), 0.25), **feedback
    )
    _save("open_bandit", feedback | {"uniform_ips": ips})

    feedback = {key: feedback[key] for key in ("context", "action", "reward", "pscore")}
    feedback["position"] = rng.integers(3, size=200)
    policy = BernoulliTS(4, 3, random_state=0, alpha=np.arange(1.0, 5), beta=np.ones(4))
    action_dist = policy.compute_batch_action_dist(n_rounds=200, n_sim=50)
    ips = InverseProbabilityWeighting().estimate_policy_value(action_dist=action_dist, **feedback)
    _save("open_bandit_positions", feedback | {"action_dist": action_dist, "ips": ips})


if __name__ == "__main__":
    main()
