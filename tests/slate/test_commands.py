import json
import pathlib
import subprocess
import sys
import time

import gin
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from recsim_ope import slate
from recsim_ope.cli.main import main

TRAIN = [
    "train-agent",
    "--steps",
    "12000",
    "--seed",
    "3",
    "--num_candidates",
    "5",
    "--gin_files",
    "small.gin",
]
SMALL = """
SlateQ.min_replay_history = 1000
InterestEvolution.time_budget = 20
train_agent.users = 32
train_agent.eval_episodes = 50
train_agent.summary_period = 2000
train_agent.checkpoint_seconds = 0.5
"""


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pathlib.Path("small.gin").write_text(SMALL)


def results(base_dir):
    return json.loads(pathlib.Path(base_dir, "results.json").read_text())


def test_a_killed_run_goes_on_and_ends_as_an_unbroken_one(capsys):
    with subprocess.Popen(
        [sys.executable, "-m", "recsim_ope", *TRAIN, "--base_dir", "killed"]
    ) as run:
        while not pathlib.Path("killed/checkpoint.npz").exists() and run.poll() is None:
            time.sleep(0.01)
        run.kill()
    assert not pathlib.Path("killed/results.json").exists()
    assert main([*TRAIN, "--base_dir", "killed"]) == 0
    assert "Going on from step" in capsys.readouterr().out
    gin.clear_config()
    assert (
        main(["train-agent", "--gin_files", "killed/operative_config.gin", "--base_dir", "whole"])
        == 0
    )
    assert results("killed") == results("whole")
    curve = pd.read_csv("whole/learning_curve.csv")
    assert curve.equals(pd.read_csv("killed/learning_curve.csv"))
    events = EventAccumulator("whole/tensorboard").Reload().Tensors("return")
    assert [event.step for event in events] == curve["steps"].tolist()
    assert "SlateQ.learn_no_click = True" in pathlib.Path("whole/operative_config.gin").read_text()


def test_simulate_writes_what_it_reports():
    assert (
        main(
            [
                "simulate",
                "--policy",
                "myopic",
                "--episodes",
                "40",
                "--seed",
                "2",
                "--slate_size",
                "2",
            ]
        )
        == 0
    )
    assert results("out") == slate.simulate("myopic", 40, 2).summary()
    logs = slate.read_logs("out/logs.parquet")
    assert "slates of 2" in logs.summary()
    assert len(logs) == 40 * results("out")["length"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "--policy", "best"], "random, myopic, a SavedModel"),
        (["simulate", "--slate_size", "11"], "cannot be chosen from 10"),
        (["train-agent", "--agent_name", "longterm"], 'Did you mean "long_term"'),
        (["train-agent", "--gin_bindings", "SlateQ.gamma = 2"], "from 0 to 1"),
        (["evaluate", "--logs", "logs.parquet", "--target", "uniform"], "random, myopic"),
        (
            ["evaluate", "--logs", "logs.parquet", "--docs", "dogs", "--target", "random"],
            'mean "docs"',
        ),
        (
            ["train-dice", "--logs", "logs.parquet", "--target", "random"],
            "For rankings, use evaluate",
        ),
    ],
)
def test_a_mistake_gives_one_message(arguments, message, capsys):
    slate.simulate("random", 2, logs="logs.parquet")
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
