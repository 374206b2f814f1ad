"""The converters, on what the real packages produced (see benchmarks/peer_datasets.py)."""

import pathlib
from types import SimpleNamespace as Object

import numpy as np
import pytest
import scipy.stats

from recsim_ope import InputError, Logs, data, evaluate, read_logs, stream_logs

FILES = pathlib.Path(__file__).parents[1] / "files"


def sample(name):
    with np.load(FILES / f"{name}.npz") as file:
        return {key: value if value.ndim else value.item() for key, value in file.items()}


def test_scope_rl_loses_its_padding_and_its_time_limit_is_no_ending():
    logged = sample("scope_rl")
    logs = data.from_scope_rl(logged)
    # CartPole pays 1 a step up to the fall, and nothing if it is stepped on afterwards.
    lengths = logged["reward"].reshape(12, 20).sum(1)
    assert logs.episodes.lengths.tolist() == lengths.tolist()
    assert logs.terminal[logs.episodes.last_rows].tolist() == (lengths < 20).tolist()
    assert 0 < logs.facts.ended < 12
    assert (set(logs.pscore), logs.facts.actions.tolist()) == ({0.5}, [0, 1])


def test_d3rlpy_episodes_and_returns_are_its_own():
    arrays = sample("d3rlpy")
    returns, ended = arrays.pop("returns"), arrays.pop("ended")
    logs = data.from_d3rlpy(**arrays)
    np.testing.assert_allclose(
        np.add.reduceat(logs.reward, logs.episodes.bounds[:-1]), returns, rtol=1e-6
    )
    assert logs.terminal[logs.episodes.last_rows].tolist() == ended.tolist()
    assert logs.facts.actions.tolist() == [0, 1, 2]


def test_open_bandit_gives_its_own_ips():
    feedback = sample("open_bandit")
    result = evaluate(data.from_open_bandit(feedback), {"even": "uniform"})["even"]
    assert result.by_estimator["ips"] == pytest.approx(feedback["uniform_ips"])


def test_open_bandit_takes_its_own_action_dist():
    feedback = sample("open_bandit_positions")
    assert feedback["action_dist"].shape == (200, 4, 3)
    result = evaluate(data.from_open_bandit(feedback), {"it": feedback["action_dist"]})["it"]
    assert result.by_estimator["ips"] == pytest.approx(feedback["ips"])
    with pytest.raises(InputError, match="has 2 positions"):
        evaluate(data.from_open_bandit(feedback), {"it": feedback["action_dist"][..., :2]})


def test_scope_rl_takes_its_own_padded_target():
    logged = sample("scope_rl")
    logs, padded = data.from_scope_rl(logged), np.eye(2)[(logged["state"][:, 2] > 0) * 1]
    targets = {
        "plain": (logs.state[:, 2] > 0) * 1,
        "padded": padded,
        "input_dict": {"evaluation_policy_action_dist": padded, "gamma": 1.0},
    }
    assert len(padded) > len(logs)
    values = [result.value for result in evaluate(logs, targets).values()]
    assert values == pytest.approx([values[0]] * 3)


def test_scope_rls_joint_density_is_taken_once():
    logged = sample("scope_rl_continuous")
    density = scipy.stats.norm.pdf(logged["action"], logged["mean_action"], 0.5).prod(1)
    unclipped = np.abs(logged["action"]).max(1) < 0.99
    arrays = [logged[key] for key in ("state", "action", "reward")]
    for logs in (data.from_scope_rl(logged), Logs(*arrays, pscore=logged["pscore"])):
        np.testing.assert_allclose(logs.pscore[unclipped], density[unclipped], rtol=1e-4)


def test_a_d3rlpy_dataset_is_taken_whole():
    arrays = sample("d3rlpy")
    parts = [np.split(arrays[key], [5, 15, 22]) for key in ("observations", "actions", "rewards")]
    episodes = [
        Object(observations=[states[:, :1], states[:, 1:]], actions=a, rewards=r, terminated=end)
        for states, a, r, end in zip(*parts, arrays["ended"], strict=True)
    ]
    info = Object(action_space=Object(name="DISCRETE"))
    logs = data.from_d3rlpy(Object(episodes=episodes, dataset_info=info))
    np.testing.assert_array_equal(logs.state, arrays["observations"])
    assert logs.terminal.tolist() == arrays["terminals"].tolist()
    assert logs.facts.actions.tolist() == [0, 1, 2]


def test_minaris_dataset_and_its_files_give_the_same_steps():
    class Discrete:
        pass

    arrays, names = sample("minari"), ("observations", "actions", "rewards", "terminations")
    episodes = [Object(**{name: arrays[f"{n}/{name}"] for name in names}) for n in range(4)]
    converted = data.from_minari(Object(iterate_episodes=lambda: episodes, action_space=Discrete()))
    assert converted.episodes.lengths.tolist() == [len(e.rewards) for e in episodes]
    np.testing.assert_array_equal(converted.next_state[14], episodes[0].observations[15])
    remedy = 'episode="__filename", terminal="terminations"'
    with pytest.raises(InputError, match=remedy):
        read_logs(FILES / "minari")
    roles = {"episode": "__filename", "terminal": "terminations"}
    for logs in (
        read_logs(FILES / "minari", **roles),
        *stream_logs(FILES / "minari", **roles).chunks,
    ):
        for name in ("state", "action", "reward", "terminal", "step"):
            np.testing.assert_array_equal(getattr(logs, name), getattr(converted, name))


def test_rllibs_files_need_no_names():
    logs = read_logs(FILES / "rllib.json")
    assert logs.episodes.lengths.tolist() == [3, 4, 2]
    assert logs.terminal[logs.episodes.last_rows].tolist() == [True, False, True]
    assert (logs.state[5].tolist(), set(logs.pscore)) == ([2, 4], {0.5})
    older = read_logs(FILES / "episode_per_line.json")
    assert older.reward.sum() / len(older.episodes) == pytest.approx(4.95)
    with pytest.raises(InputError, match=r"output_compress_columns=\[\]"):
        read_logs(FILES / "rllib_compressed.json")
