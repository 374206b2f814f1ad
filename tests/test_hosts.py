"""The package works on any machine, and inside a program that has set things up its own way."""

import json
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import threadpoolctl

from recsim_ope import InputError, Logs, evaluate, learners, networks, slate
from recsim_ope.cli.main import main
from recsim_ope.slate.agents.network import Shapes
from recsim_ope.slate.agents.replay import Step

RNG = np.random.default_rng(0)
STATE, ACTION = RNG.normal(size=(300, 2)), RNG.integers(2, size=300)
LOGS = Logs(STATE, ACTION, 2.0 * ACTION, np.arange(300) // 3, pscore=np.full(300, 0.5))
Learner = learners.DiscreteDiceStateActionWightValueLearning


def python(script, directory=None, **settings):
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    return subprocess.run(
        [sys.executable, "-c", script],
        env=environment | settings,
        cwd=directory,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("name", ["slate_greedy_sarsa", "long_term", "c51"])
@pytest.mark.parametrize("widths", [(0, 3), (3, 0), (0, 0)])
def test_an_agent_with_no_features_learns_and_serves_empty_batches(name, widths, tmp_path):
    config = slate.SlateQ.named(name, min_replay_history=64, update_period=64, update_horizon=1)
    agent = slate.SlateQAgent(config, Shapes(*widths, slate_size=2))
    user, docs = np.ones((32, widths[0]), np.float32), np.ones((32, 4, widths[1]), np.float32)
    going_on = np.zeros(32, bool)
    for _ in range(4):
        shown, click = agent.act(user, docs, epsilon=0), np.zeros(32, int)
        agent.record(Step(user, docs, shown, click, np.ones(32, np.float32), going_on, going_on))
    assert np.isfinite(agent.loss)
    agent.export(tmp_path)
    served = tf.saved_model.load(tmp_path).signatures["serving_default"]
    for rows in (0, 2):
        found = served(user=user[:rows], docs=docs[:rows])
        assert found["slate"].shape == agent(user[:rows], docs[:rows]).shape == (rows, 2)
        np.testing.assert_allclose(found["q"], agent.recommend(user, docs)["q"][:rows], atol=1e-4)


@pytest.mark.parametrize("name", networks.__all__)
def test_networks_take_an_empty_batch(name):
    kind, state = getattr(networks, name), np.zeros((0, 2))
    if name.startswith("Discrete"):
        assert kind(3, 2)([state, np.zeros(0, np.int32)]).shape == (0,)
    elif name.startswith("Continuous"):
        assert kind(3, 2)([state, np.zeros((0, 3))]).shape == (0,)
    else:
        assert kind(2)(state).shape == (0,)
    with pytest.raises(InputError, match="at least 1"):
        kind(3, 0)


def own_model(activation=None):
    state, action = keras.Input((2,)), keras.Input((), dtype="int32")
    hidden = keras.layers.Concatenate()([state, keras.layers.Embedding(2, 4)(action)])
    hidden = keras.layers.Dense(8, "relu")(hidden)
    return keras.Model([state, action], keras.layers.Dense(3, activation)(hidden))


@pytest.mark.filterwarnings("ignore:The weights average")
@pytest.mark.parametrize("has_own_models", [False, True])
def test_a_learner_and_its_export_take_an_empty_batch(has_own_models, tmp_path):
    learner = Learner(own_model(), own_model("softplus")) if has_own_models else Learner()
    learner.fit_logs(LOGS, ACTION, **{"n_steps": 200} if has_own_models else {}).export(tmp_path)
    assert [found.shape for found in learner.predict(STATE[:0], ACTION[:0])] == [(0,), (0,)]
    served = tf.saved_model.load(tmp_path).signatures["serving_default"]
    found = served(state=tf.zeros([0, 2]), action=tf.zeros([0], tf.int32))
    assert found["value"].shape == found["weight"].shape == (0,)


def train_and_evaluate(tmp_path):
    simulator = slate.InterestEvolution(4, 2, topic_quality=[-1, 1], time_budget=12)
    config = slate.SlateQ.named("c51", min_replay_history=100, update_horizon=1)
    agent = slate.Trainer(config, simulator=simulator, users=32).train(400)
    slate.simulate("random", 50, 0, simulator, logs=tmp_path / "logs.parquet", log_budget=True)
    report = evaluate(slate.read_logs(tmp_path / "logs.parquet"), {"it": agent})
    return agent.loss, report["it"].value, Learner().fit_logs(LOGS, ACTION).estimate_value()


def test_the_hosts_keras_policy_changes_nothing(tmp_path):
    wanted = train_and_evaluate(tmp_path)
    try:
        for policy, floatx in [("mixed_float16", "float32"), ("float64", "float64")]:
            keras.config.set_dtype_policy(policy)
            keras.config.set_floatx(floatx)
            assert train_and_evaluate(tmp_path) == pytest.approx(wanted, rel=1e-3)
            assert keras.config.dtype_policy().name == policy
    finally:
        keras.config.set_dtype_policy("float32")
        keras.config.set_floatx("float32")


@pytest.mark.parametrize(
    "call",
    [
        lambda: evaluate(LOGS, {"it": "uniform"}),
        lambda: Learner().fit_logs(LOGS, "uniform"),
        lambda: networks.VFunction(2),
        lambda: slate.Trainer(),
        lambda: slate.simulate(),
    ],
)
def test_eager_mode_that_is_off_is_named(call):
    with tf.Graph().as_default(), pytest.raises(InputError, match="eager mode is off"):
        call()


def test_another_keras_backend_is_named():
    ran = python("import recsim_ope; recsim_ope.evaluate", KERAS_BACKEND="jax")
    assert "Set KERAS_BACKEND=tensorflow" in ran.stderr.splitlines()[-1]


def test_after_the_host_has_locked_gin():
    ran = python("""
import gin; gin.finalize()
import recsim_ope
logs = recsim_ope.read_logs(recsim_ope.data.example_logs(20), state="trust")
recsim_ope.evaluate(logs, {"it": "uniform"})
recsim_ope.learners.DiscreteDiceStateWightValueLearning().fit_logs(logs, "uniform")
recsim_ope.slate.Trainer("c51", users=2).train(4)
assert gin.config_is_locked()
""")
    assert (ran.returncode, ran.stderr) == (0, "")


@pytest.mark.parametrize(("level", "is_quiet"), [(None, True), ("0", False)])
def test_onednn_is_quiet_unless_the_user_asks(level, is_quiet):
    settings = {"TF_ENABLE_ONEDNN_OPTS": "1"} | ({"TF_CPP_MIN_LOG_LEVEL": level} if level else {})
    script = "import os, recsim_ope.ops; print(os.environ['TF_ENABLE_ONEDNN_OPTS'])"
    ran = python(script, **settings)
    assert (ran.stdout, ran.stderr == "") == ("1\n", is_quiet)


def test_the_last_words_of_a_failing_import_are_shown(tmp_path):
    (tmp_path / "tensorflow.py").write_text(
        "import os\nos.write(2, b'I0000 00:00:1.5 hi\\nF0000 00:00:1.6 no AVX\\n')\nos._exit(9)"
    )
    ran = python("import recsim_ope.ops", tmp_path)
    assert (ran.returncode, ran.stderr) == (9, "F0000 00:00:1.6 no AVX\n")


@pytest.mark.parametrize(("setting", "threads"), [(None, 1), ("2", 2)])
def test_blas_has_one_thread_unless_the_user_set_a_number(setting, threads, monkeypatch):
    def blas_threads():
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    def target(state):
        seen.append(blas_threads())
        return np.ones(len(state), int)

    seen = []
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    if setting:
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", setting)
    with threadpoolctl.threadpool_limits(2, "blas"):
        evaluate(LOGS, {"it": target})
        assert (seen[0], blas_threads()) == ({threads}, {2})


@pytest.mark.parametrize("command", ["evaluate", "train-agent"])
def test_an_evaluator_task_does_no_work(command, monkeypatch, tmp_path):
    cluster = {"worker": ["127.0.0.1:1"], "evaluator": ["127.0.0.1:2"]}
    task = {"type": "evaluator", "index": 0}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    assert main([command, "--base_dir", str(tmp_path / "out")]) == 0
    assert list(tmp_path.iterdir()) == []
