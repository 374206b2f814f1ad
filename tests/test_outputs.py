"""A command replaces only what the same command wrote there, and never its own input."""

import os
import pathlib
import subprocess
import sys

import gin
import keras
import pytest

from recsim_ope import InputError, evaluate, read_logs, slate
from recsim_ope.cli.main import main
from recsim_ope.data import example_logs

READ = "--logs logs.csv --state trust,patience --target"
SMALL_AGENT = (
    "--steps 8 --gin_bindings train_agent.users=4 --gin_bindings train_agent.eval_episodes=2"
)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example_logs(20).to_csv("logs.csv")


def run(command):
    gin.clear_config()
    return main(command.split())


def contents():
    return {path: path.read_bytes() for path in pathlib.Path().rglob("*") if path.is_file()}


def refused(command, message, capsys):
    before = contents()
    assert run(command) == 2
    assert message in capsys.readouterr().err
    assert contents() == before


def export_policy(directory):
    layers = [keras.Input((2,)), keras.layers.Dense(3, "softmax")]
    keras.Sequential(layers).export(directory, verbose=False)


def test_an_input_policy_is_not_replaced(capsys):
    export_policy("proj/saved_model")
    for target in (
        "--target proj/saved_model",
        "--gin_bindings train_dice.target='proj/saved_model'",
    ):
        command = f"train-dice --logs logs.csv --state trust,patience {target} --base_dir proj"
        refused(command, "would replace it", capsys)


def test_a_users_own_file_is_not_replaced(capsys):
    example_logs(2).to_parquet("logs.parquet")
    refused("simulate --episodes 2 --base_dir .", "not written by this command", capsys)
    assert run("simulate --episodes 2") == run("simulate --episodes 3") == 0
    example_logs(2).to_parquet("out/logs.parquet")
    refused("simulate --episodes 2", "has been changed since", capsys)


def test_two_commands_results_are_never_mixed(capsys):
    assert run(f"evaluate {READ} uniform") == 0
    refused(f"train-dice {READ} uniform", "holds the results of recsim-ope evaluate", capsys)


def test_a_directory_of_the_first_release_can_be_written_again():
    assert run("simulate --episodes 2") == 0
    config = pathlib.Path("out/operative_config.gin")
    config.write_text(config.read_text().partition("# Wrote")[0])
    written = pathlib.Path("out/logs.parquet").stat().st_mtime
    os.utime("out/logs.parquet", (0, 0))
    assert run("simulate --episodes 3") == 2
    os.utime("out/logs.parquet", (written, written))
    assert run("simulate --episodes 3") == 0


def test_evaluate_leaves_a_model_beside_its_results():
    export_policy("out/saved_model/1")
    assert run(f"evaluate {READ} it=out/saved_model/1 --action_order essay,news,clickbait") == 0
    assert pathlib.Path("out/saved_model/1/saved_model.pb").exists()


def test_a_url_is_no_local_folder(capsys):
    refused("simulate --base_dir gs://bucket/run", "is a URL", capsys)
    report = evaluate(read_logs("logs.csv", state="trust"), {"it": "uniform"})
    for write in (report.save, lambda path: slate.Trainer(base_dir=path)):
        with pytest.raises(InputError, match="is a URL"):
            write("s3://bucket/a.json")
    assert [path.name for path in pathlib.Path().iterdir()] == ["logs.csv"]


def test_a_second_run_in_one_directory_is_refused(capsys):
    script = "import pathlib; from recsim_ope.io import outputs\n"
    script += "with outputs.exclusive(pathlib.Path('out')): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as first:
        first.stdout.readline()
        refused(f"train-agent {SMALL_AGENT}", "Another run is writing", capsys)
        first.kill()
    earlier, later = (slate.Trainer(users=4, base_dir="out") for _ in range(2))
    earlier.train(8)
    with pytest.raises(InputError, match="Another run has written"):
        later.train(4)


def test_the_agents_name_wins_over_an_earlier_runs_config():
    def settings(base_dir):
        lines = pathlib.Path(base_dir, "operative_config.gin").read_text().splitlines()
        return [line for line in lines if line.startswith("SlateQ.")]

    assert run(f"train-agent {SMALL_AGENT} --agent_name dp_random --base_dir first") == 0
    assert run(f"train-agent {SMALL_AGENT} --agent_name c51 --base_dir plain") == 0
    assert run("train-agent --gin_files first/operative_config.gin --agent_name c51") == 0
    assert settings("out") == settings("plain") != settings("first")
