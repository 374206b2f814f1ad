import json
import os
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from recsim_ope import InputError, evaluate, read_logs, slate, stream_logs
from recsim_ope.data import example_logs, shards, transitions
from recsim_ope.learners import DiscreteDiceStateActionWightValueLearning

STATE = ["trust", "patience", "device"]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(shards, "CHUNK_ROWS", 300)


@pytest.fixture(scope="module")
def frame():
    frame = example_logs(episodes=150)
    # The last files have a category that the first lack.
    return frame.assign(
        device=np.where(frame["episode"] > 120, "tv", np.where(frame.index % 3, "pc", "phone"))
    )


def write(frame, directory, files=3):
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
        frame.iloc[rows].to_parquet(directory / f"part-{number}.parquet", row_group_size=250)
    frame[:0].to_parquet(directory / "part-empty.parquet")
    return directory


def numbers(result):
    return [result.value, *result.interval, result.logging_value, *result.by_estimator.values()]


@pytest.mark.parametrize("change", ["in order", "shuffled", "no terminal", "no episode"])
def test_streamed_and_in_memory_agree(frame, tmp_path, change):
    frame = {
        "in order": frame,
        "shuffled": frame.sample(frac=1, random_state=0).astype({"episode": str}),
        "no terminal": frame.drop(columns="terminal"),
        "no episode": frame.drop(columns=["episode", "step", "terminal"]),
    }[change]
    streamed, whole = (
        stream_logs(write(frame, tmp_path), state=STATE),
        read_logs(frame, state=STATE),
    )
    assert len(list(streamed.chunks)) > 2
    assert streamed.summary() == whole.summary()
    gamma = 0.9 if "episode" in frame else 1
    found, wanted = (
        evaluate(logs, {"new": "tailored_*"}, gamma)["new"] for logs in (streamed, whole)
    )
    np.testing.assert_allclose(numbers(found), numbers(wanted), rtol=1e-5)
    assert found.reasons == wanted.reasons


def test_large_logs_are_fitted_on_a_share_and_scored_whole(tmp_path, monkeypatch):
    frame = example_logs(episodes=4_000)
    frame[STATE[:2]] = np.sign(frame[STATE[:2]])
    monkeypatch.setattr(shards, "CHUNK_ROWS", 5_000)

    def value(logs):
        learner = DiscreteDiceStateActionWightValueLearning(gamma=0.9)
        return learner.fit_logs(logs, "tailored_*").estimate_value()

    on_all = value(read_logs(frame, state=STATE[:2]))
    monkeypatch.setattr(transitions.TransitionDataset, "share_to_fit", lambda self: 0.3)
    on_a_share = value(stream_logs(write(frame, tmp_path), state=STATE[:2]))
    assert on_a_share == pytest.approx(value(read_logs(frame, state=STATE[:2])), rel=1e-6)
    assert on_a_share == pytest.approx(on_all, rel=0.01)
    assert on_a_share != pytest.approx(on_all, rel=1e-6)


def test_slate_logs_stream(tmp_path):
    simulator = slate.InterestEvolution(4, 2, topic_quality=[-1, 1], time_budget=20)
    slate.simulate("random", 100, 0, simulator, logs=tmp_path / "logs.parquet", log_budget=True)
    found, wanted = (
        evaluate(
            slate.read_logs(
                tmp_path, stream=stream, choice_model=lambda user, shown: 0.3 + shown[..., 0] / 9
            ),
            {"new": "random"},
        )["new"]
        for stream in (True, False)
    )
    np.testing.assert_allclose(numbers(found), numbers(wanted), rtol=1e-4)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_bad_cell_is_found_by_file_and_row(frame, tmp_path, shuffled):
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame.copy()
    frame.iloc[-1, frame.columns.get_loc("reward")] = np.nan
    with pytest.raises(InputError, match=rf"row {len(frame) // 3} of .*part-2.parquet"):
        stream_logs(write(frame, tmp_path), state=STATE).summary()


def test_bad_files_are_named(frame, tmp_path):
    with pytest.raises(InputError, match='no column "trus"'):
        stream_logs(write(frame, tmp_path), state="trus")
    path = tmp_path / "part-1.parquet"
    whole = path.read_bytes()
    for damaged in (whole[:-99], whole[:4] + bytes(2_000) + whole[2_004:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"part-1\.parquet cannot be read"):
            stream_logs(tmp_path, state=STATE).summary()
    path.write_bytes(whole)
    pd.read_parquet(path).assign(trust="high").to_parquet(path)
    with pytest.raises(InputError, match=r'column "trust", is "high"'):
        stream_logs(tmp_path, state=STATE).summary()


def both_ways(directory, **columns):
    """The summary or the error, from each reader."""
    for read in (stream_logs, read_logs):
        try:
            yield read(directory, **columns).summary()
        except InputError as error:
            yield f"refused: {str(error).split(', but')[0]}"


ROW = np.arange(606)
STEADY = pd.DataFrame(
    {"state": ROW / 9, "action": ROW % 2, "reward": 1.0, "episode": ROW // 6, "step": ROW % 6}
)


@pytest.mark.parametrize(
    ("first", "last", "is_valid"),
    [
        (
            {"step": 1_700_000_000 + 60 * ROW[:600]},
            {"step": 1_700_000_000 + np.array([0, 1, 2, 3, 4, 9])},
            True,
        ),
        ({"step": ROW[:600] * 0.3}, {"step": ROW[:6] * 2.0}, True),
        ({}, {"step": ROW[2:8]}, False),
        ({"state": "north"}, {"state": list("123456")}, True),
        (
            {"unused": 1, "large": 2**60 + 1, "odd": 1},
            {"unused": "x", "large": 0.5, "odd": [[1]] * 6},
            True,
        ),
        ({"state": pd.Categorical(["a", "b"] * 300)}, {"state": "c"}, True),
        ({"terminal": False}, {"terminal": 0}, True),
        ({}, {"episode": "last"}, True),
        ({"episode": [bytes([200, n // 6, 0]) for n in range(600)]}, {"episode": b"\xff"}, True),
        ({"episode": None}, {"episode": None}, False),
        ({"episode": [[1]] * 600}, {"episode": [[2]] * 6}, False),
    ],
)
def test_files_that_differ_are_judged_as_in_memory(first, last, is_valid, tmp_path):
    STEADY[:600].assign(**first).to_parquet(tmp_path / "0.parquet")
    STEADY[600:].assign(**last).rename(columns={"reward": "Reward "}).to_parquet(
        tmp_path / "1.parquet"
    )
    streamed, whole = both_ways(tmp_path)
    assert (streamed, streamed.startswith("606 rows")) == (whole, is_valid)


def test_what_only_the_whole_logs_show_is_refused(tmp_path):
    for number, part in enumerate([STEADY[:600], STEADY[600:]]):
        part.assign(terminal=number, wide=[[0.5] * (2 + number)] * len(part)).to_parquet(
            tmp_path / f"{number}.parquet"
        )
    for columns, message in [
        ({"terminal": "terminal"}, "only some rows"),
        ({"terminal": None, "action": "wide"}, "same widths"),
    ]:
        with pytest.raises(InputError, match=message):
            stream_logs(tmp_path, episode=None, step=None, **columns).summary()


def workers(directory, arguments, scripts=("", "")):
    """Runs the command on two workers on loopback. Each first runs its script."""
    with socket.socket() as first, socket.socket() as second:
        for listener in (first, second):
            listener.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (first, second)]}
    running = [
        subprocess.Popen(
            [
                sys.executable,
                "-c",
                f"{script}\nfrom recsim_ope.cli.main import main; exit(main())",
                *arguments,
            ],
            cwd=directory,
            env=os.environ
            | {
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": index}}
                )
            },
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index, script in enumerate(scripts)
    ]
    try:
        return [(worker.communicate(timeout=150)[1], worker.returncode) for worker in running]
    finally:
        for worker in running:
            worker.kill()


READ = [
    "--logs",
    "*.parquet",
    "--state",
    ",".join(STATE),
    "--gamma",
    "0.9",
    "--target",
    "tailored_*",
]


def write_whole_episodes(frame, directory):
    for number, part in frame.groupby(frame["episode"] // 61):
        part.to_parquet(directory / f"{number}.parquet")


@pytest.mark.parametrize("command", ["evaluate", "train-dice"])
def test_two_workers_give_one_workers_answer(frame, tmp_path, command):
    # One worker never meets the segment "early".
    frame = frame.assign(cohort=np.where(frame.episode < 20, "early", "late"), cost=frame.trust**2)
    write_whole_episodes(frame, tmp_path)
    more = ["--reward=reward,cost", *["--by=cohort"] * (command == "evaluate")]
    assert workers(tmp_path, [command, *READ, *more]) == [("", 0)] * 2
    found, logs = (
        json.loads((tmp_path / "out/results.json").read_text()),
        read_logs(frame, state=STATE, reward="reward,cost"),
    )
    if command == "evaluate":
        wanted, found = evaluate(logs, {"new": "tailored_*"}, 0.9, by="cohort"), found["tailored_*"]
        np.testing.assert_allclose(numbers(pd.Series(found)), numbers(wanted["new"]), rtol=1e-5)
        early = wanted.metric("cost").segment("early")["new"]
        assert found["metrics"]["cost"]["segments"]["early"]["value"] == pytest.approx(
            early.value, rel=1e-5
        )
    else:
        learner = DiscreteDiceStateActionWightValueLearning(gamma=0.9).fit_logs(logs, "tailored_*")
        assert found["value"] == pytest.approx(learner.estimate_value(), rel=1e-6)


def test_an_episode_split_between_workers_is_named(frame, tmp_path):
    split = frame.index[(frame["episode"] > 70) & (frame["step"] == 2)][0]
    frame[:split].to_parquet(tmp_path / "0.parquet")
    frame[split:].to_parquet(tmp_path / "1.parquet")
    for message, status in workers(tmp_path, ["evaluate", *READ]):
        assert (status, f'Episode "{frame["episode"][split]}" is split' in message) == (2, True)


def test_a_lost_worker_is_an_error(frame, tmp_path):
    write_whole_episodes(frame, tmp_path)
    dies = (
        "import os\nfrom recsim_ope.data import transitions\n"
        "transitions.TransitionDataset.batches = lambda *_: os.kill(os.getpid(), 15)"
    )
    (message, status), (_, killed) = workers(tmp_path, ["train-dice", *READ], ["", dies])
    assert (status, message.count("\n"), "Another worker stopped" in message) == (1, 1, True), (
        message
    )
    assert killed == -15
    assert not (tmp_path / "out/results.json").exists()


def test_a_worker_that_never_starts_is_not_waited_for(frame, tmp_path):
    impatient = "from recsim_ope.distributed import cluster; cluster.WAIT_SECONDS = 1"
    assert workers(tmp_path, ["train-dice", *READ], [impatient])[0][1] == 1
