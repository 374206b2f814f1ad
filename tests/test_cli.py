import json
import pathlib
import subprocess
import sys

import gin
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from recsim_ope.cli.main import main
from recsim_ope.io import outputs
from tests import regulator

READ = ["--logs", "logs.csv", "--state", "obs_*", "--action", "act_*", "--gamma", "0.9"]


@pytest.fixture(autouse=True)
def logs_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state, action, reward, pscore = regulator.draw(100)
    frame = pd.DataFrame(
        np.c_[state, action, -0.4 * state, reward, pscore.prod(1)],
        columns=["obs_x", "obs_y", "act_x", "act_y", "new_x", "new_y", "reward", "pscore"],
    )
    frame.assign(episode=frame.index // regulator.LENGTH, broken=np.nan).to_csv(
        "logs.csv", index=False
    )


def results(directory="out"):
    return json.loads(pathlib.Path(directory, "results.json").read_text())


def repeated(command, monkeypatch):
    """The results of running the operative config alone, from another directory."""
    gin.clear_config()
    monkeypatch.chdir("out")
    assert main([command, "--gin_files", "operative_config.gin", "--base_dir", "again"]) == 0
    return results("again")


def test_train_dice(capsys, monkeypatch):
    assert main(["train-dice", *READ, "--target", "new_*", "--gin_files", "gen_dice.gin"]) == 0
    first = results()
    assert (first["value"], first["method"]) == (
        pytest.approx(regulator.true_value(0.4, 0.9), rel=0.05),
        "gen_dice",
    )
    printed = capsys.readouterr().out
    assert "2,000 rows in 100 episodes" in printed
    assert f"value: {first['value']:.6g}" in printed
    assert set(tf.saved_model.load("out/saved_model").signatures) == {"serving_default", "columns"}
    assert repeated("train-dice", monkeypatch) == first


def test_gin_bindings_reach_the_learner():
    pathlib.Path("mine.gin").write_text("include 'dual_dice.gin'")
    binding = "ContinuousDiceStateWightValueLearning.bandwidth = 0.4"
    assert (
        main(
            [
                "train-dice",
                *READ,
                "--target",
                "new_x,new_y",
                "--learner",
                "state",
                "--method",
                "mvl",
                "--gin_files",
                "mine.gin",
                "--gin_bindings",
                binding,
            ]
        )
        == 0
    )
    assert results()["value"] == pytest.approx(regulator.true_value(0.4, 0.9, spread=0.4), rel=0.08)
    assert binding in pathlib.Path("out/operative_config.gin").read_text()


def test_evaluate(monkeypatch):
    assert main(["evaluate", *READ, "--target", "new=new_*", "--horizon", "inf"]) == 0
    first = results()
    assert first["new"]["lift_interval"][0] > 0
    assert "beats the logging policy" in pathlib.Path("out/report.html").read_text(encoding="utf-8")
    assert repeated("evaluate", monkeypatch) == first


def test_demo_shows_estimates_near_the_true_values(capsys):
    assert main(["demo", "--gin_bindings", "demo.episodes = 600"]) == 0
    rows = capsys.readouterr().out.split("true value\n")[1].splitlines()[:3]
    for _, estimate, truth in map(str.split, rows):
        assert float(estimate) == pytest.approx(float(truth), rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--reward", "rewrad"], 'Did you mean "reward"'),
        (["--reward", "broken"], "row 2 of"),
        (["--gamma", "1.5"], "--gamma must be above 0"),
        (["--gamma", "high"], "gamma"),
        (["--horizon", "0"], "horizon must be"),
        (["--method", "best_dise"], 'Did you mean "best_dice"'),
        (["--gin_bindings", "nothing.here = 1"], "The gin config is wrong"),
        (
            ["--gin_bindings", "ContinuousDiceStateActionWightValueLearning.method = 'x'"],
            'no method "x"',
        ),
        (["--gin_files", "best_dise.gin"], 'Did you mean "best_dice.gin"'),
        (["--gin_bindings", "train_dice.seed = (1"], "The gin config is wrong"),
        (["--gin_bindings", "train_dice.seed = %UNSET"], "leaves something unset"),
        (["--method", "custom"], "alpha_q is not given"),
        (["--reward="], "reward must name a column"),
        (["--target", "new_x"], "2-dimensional"),
        (["--target", "uniform"], "only for discrete"),
        (["--logs", "gone.csv"], "No file matches"),
        (["--base_dir", "logs.csv/out"], "cannot be written"),
        (["--stat", "x"], "Did you mean: state"),
        (["stray.csv"], "belongs to no flag"),
    ],
)
def test_a_mistake_gives_one_message_and_spares_earlier_results(arguments, message, capsys):
    pathlib.Path("out").mkdir()
    pathlib.Path("out/results.json").write_text("1")
    pathlib.Path("out/operative_config.gin").write_text("# Parameters for train_dice:")
    assert main(["train-dice", *READ, "--target", "new_*", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (results(), len(list(pathlib.Path("out").iterdir()))) == (1, 2)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["evaluate", "--help"],
        ["demo", "--typo"],
        ["train-dice", *READ, "--target", "nwe", "--gin_files", "best_dice.gin"],
    ],
)
def test_help_and_typos_do_not_load_tensorflow(arguments):
    script = "import sys; sys.modules['tensorflow'] = None; "
    script += "from recsim_ope.cli.main import main; sys.exit(main())"
    finished = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert finished.returncode == (0 if "--help" in arguments else 2), finished.stderr


def test_an_interrupted_write_leaves_the_old_file():
    before = pathlib.Path("logs.csv").read_text()
    with pytest.raises(KeyboardInterrupt), outputs.replacing("logs.csv") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in pathlib.Path().iterdir()] == [before]
