"""Where a wrong guess would change the value, there is a question, and its remedy works."""

import dataclasses
import json
import pathlib
import re

import numpy as np
import pandas as pd
import pytest

from recsim_ope import InputError, Logs, evaluate, read_logs, stream_logs
from recsim_ope.cli.main import main
from recsim_ope.learners import DiscreteDiceStateActionWightValueLearning as Learner

ROW = np.arange(600)
ACTION = np.random.default_rng(0).integers(2, size=600)
# Three steps each, of which only the first pays.
SESSIONS = pd.DataFrame(
    {
        "session_id": ROW // 3,
        "t": ROW % 3,
        "state": ROW % 3 * 1.0,
        "action": ACTION,
        "reward": 1.0 * (ROW % 3 == 0),
        "done": ROW % 3 == 2,
    }
)


def answered(call, source, **keywords):
    """The logs, once the settings that the question offers first have been given."""
    with pytest.raises(InputError) as raised:
        call(source, **keywords).summary()
    offer = re.search(r'[Ss]et ((?:\w+="[^"]+",? ?)+)', str(raised.value))[1]
    return call(source, **keywords | dict(re.findall(r'(\w+)="([^"]+)"', offer)))


def first_rewards(logs):
    return {reward for chunk in logs.chunks for reward in chunk.reward[chunk.step == 0]}


@pytest.fixture(params=[read_logs, stream_logs])
def read(request, tmp_path):
    def through_files(frames, **keywords):
        for number, frame in enumerate(frames if isinstance(frames, list) else [frames]):
            frame.to_parquet(tmp_path / f"day_{number}.parquet")
        return request.param(tmp_path, **keywords)

    return through_files


def test_episodes_under_other_names(read):
    logs = answered(read, SESSIONS.sample(frac=1, random_state=0))
    assert (logs.facts.episodes, logs.facts.ended, first_rewards(logs)) == (200, 200, {1})
    assert read(SESSIONS, episode=None).facts.episodes == 600


def test_a_session_id_that_never_repeats_needs_no_question(read):
    assert read(SESSIONS.drop(columns=["t", "done"]).assign(session_id=ROW)).facts.longest == 1


def test_steps_without_ids(read):
    with pytest.raises(InputError, match="suggests episodes of several steps"):
        read(SESSIONS.drop(columns="session_id"))


def test_a_file_for_each_episode(read):
    files = [part.drop(columns="session_id") for _, part in SESSIONS[:36].groupby("session_id")]
    logs = answered(read, files)
    assert (logs.facts.episodes, logs.facts.ended) == (12, 12)


def test_a_flag_that_means_the_opposite():
    path = pathlib.Path(__file__).parents[1] / "files/not_terminal.csv"
    for keywords in ({}, {"terminal": "not_terminal"}):
        assert answered(read_logs, path, **keywords).facts.ended == 40


def test_a_discount_on_lone_rows():
    frame = SESSIONS[["state", "action", "reward"]]
    for value in (
        lambda logs, **more: evaluate(logs, {"it": "uniform"}, 0.95, **more)["it"].value,
        lambda logs, **more: Learner(gamma=0.95).fit_logs(logs, "uniform", **more).estimate_value(),
    ):
        with pytest.raises(InputError, match="each row of the logs is an episode"):
            value(read_logs(frame))
        settled = value(read_logs(frame), horizon=1), value(read_logs(frame, episode=None))
        assert settled == pytest.approx([1 / 3] * 2, abs=1e-3)


@pytest.mark.parametrize(
    "clock",
    [
        {"t": ROW % 3},
        {"eventTime": 1_700_000_000 + ROW},
        {"turn": ROW % 3},
        {"created": 1_700_000_000 + ROW},
        {"seen": pd.to_datetime(ROW, unit="h")},
        {"created_at": pd.to_datetime(ROW, unit="h").strftime("%Y-%m-%d %H:%M:%S UTC")},
    ],
    ids=lambda clock: next(iter(clock)),
)
def test_rows_newest_first(read, clock):
    frame = SESSIONS[["state", "action", "reward"]].assign(episode=ROW // 3, **clock)
    frame["watch_time"] = ROW * 7919 % 13
    assert first_rewards(read(frame)) == first_rewards(answered(read, frame[::-1])) == {1}
    assert first_rewards(read(frame[::-1], step=None)) == {0}


@pytest.mark.parametrize(
    "form", ["%m/%d/%Y %H:%M", "%d.%m.%Y %H:%M", "%H:%M:%S", "%F %T Asia/Tokyo"]
)
def test_times_that_cannot_be_steps_still_show_the_order(form):
    time = pd.Series(pd.to_datetime(ROW + 20 * 1440, unit="m").strftime(form)).mask(ROW == 599)
    frame = SESSIONS[["state", "action", "reward"]].assign(episode=ROW // 3, when=time)
    assert first_rewards(read_logs(frame.assign(candidate_id=2 * 10**9 + ROW * 7919 % 13))) == {1}
    with pytest.raises(InputError, match='"when" goes backwards'):
        read_logs(frame[::-1])


@pytest.mark.parametrize("read", [read_logs, stream_logs])
def test_episodes_that_span_partitions_need_a_step(read, tmp_path):
    frame = SESSIONS[["state", "action", "reward"]].assign(episode=ROW // 3, n=ROW % 3 * 0.1)
    frame.to_parquet(tmp_path, partition_cols=["action"])
    with pytest.raises(InputError, match="nothing says which came first"):
        read(tmp_path).summary()
    assert first_rewards(read(tmp_path, step="n")) == {1}


def test_large_logs_in_order_of_time(read):
    frame = pd.DataFrame(
        {"session_id": np.arange(24_000) % 12_000, "t": np.arange(24_000) // 12_000}
    )
    assert answered(read, frame.assign(state=0, action=0, reward=1)).facts.episodes == 12_000


def test_discrete_amounts_are_not_numbered_by_their_digits():
    frame, target = only_one_pays([0.05, 0.1, 1.0], 0.05), np.eye(3)[[0] * 600]
    with pytest.raises(InputError, match="action_order"):
        evaluate(read_logs(frame, action_type="discrete"), {"it": target})
    logs = read_logs(frame.astype(np.float32), action_order=[0.05, 0.1, 1.0])
    named = pd.DataFrame(target[:, ::-1], columns=["p_1.0", "p_0.1", "p_0.05"])
    values = [r.value for r in evaluate(logs, {"array": target, "named": named}).values()]
    assert values == pytest.approx([1, 1], abs=0.01)


@pytest.mark.parametrize("sign", [{"t": "step"}, {"done": "terminal"}, {"t": "t"}])
def test_ids_that_start_again_in_each_file(read, sign):
    frame = SESSIONS[["session_id", "state", "action", "reward", *sign]]
    frame = frame.rename(columns=sign | {"session_id": "episode"})
    with pytest.raises(InputError, match='episode="__filename,episode"'):
        read([frame, frame]).summary()
    assert read([frame, frame], episode="__filename,episode").facts.episodes == 400


@pytest.mark.parametrize(
    ("word", "message"), [("NULL", "be given"), ("\\N", "be given"), ("1.23457E+17", "lost digits")]
)
def test_ids_that_would_merge_episodes(word, message, tmp_path):
    (tmp_path / "a.csv").write_text(f"episode,state,action,reward\n1,0,0,1\n{word},0,0,1\n")
    with pytest.raises(InputError, match=f"row 3 .*|{message}") as raised:
        read_logs(tmp_path)
    assert message in str(raised.value)


def test_actions_that_are_floats_in_one_file(read):
    frame = SESSIONS[["state", "action", "reward"]]
    files = [frame, frame.astype(float)]
    with pytest.raises(InputError, match="action_type"):
        read(files).summary()
    assert read(files, action_type="discrete").facts.actions.tolist() == [0, 1]
    assert read(files, categories="action").facts.actions.tolist() == ["0", "1"]
    assert read(files, action_type="continuous").facts.actions is None
    assert read([frame.astype(float)] * 17 + [frame / 2]).facts.actions is None


def only_one_pays(names, best):
    action = np.resize(names, 600)
    return pd.DataFrame({"state": 0.0, "action": action, "reward": 1.0 * (action == best)})


@pytest.mark.parametrize("pattern", ["item_{}", "{}", "{:02}", "arm {} of 12"])
def test_numbered_actions_are_matched_by_number(pattern):
    frame = only_one_pays([pattern.format(n) for n in range(12)], pattern.format(2))
    array = np.eye(12)[[2] * 600]
    columns = pd.DataFrame(array).add_prefix("p_").sort_index(axis=1)
    report = evaluate(read_logs(frame), {"array": array, "columns": columns})
    assert [result.value for result in report.values()] == pytest.approx([1, 1], abs=0.01)
    assert f"column 2 = {pattern.format(2)}" in report["array"].match


@pytest.mark.parametrize(
    ("order", "headers"),
    [
        (["low", "mid", "high"], ["p_0", "p_1", "p_2"]),
        ([1, 0], ["p_treat", "p_control"]),
        (["sku_9", "sku_40"], ["p_0", "p_1"]),
        (["treat", "control"], ["p_yes", "p_no"]),
    ],
)
def test_columns_that_name_no_action(order, headers, tmp_path, capsys):
    frame = only_one_pays(order, order[0]).assign(**{h: 1.0 * (h == headers[0]) for h in headers})
    frame.to_csv(tmp_path / "a.csv")
    command = ["evaluate", "--logs", str(tmp_path / "a.csv"), "--target", "it=p_*"]
    command += ["--base_dir", str(tmp_path)]
    assert (main(command), "--action_order" in capsys.readouterr().err) == (2, True)
    assert main([*command, "--action_order", ",".join(map(str, order))]) == 0
    assert f"{headers[0]} = {order[0]}, " in capsys.readouterr().out
    value = json.loads((tmp_path / "results.json").read_text())["it"]["value"]

    ordered = frame.assign(action=pd.Categorical(frame["action"], order, ordered=True))
    ordered.to_parquet(tmp_path / "a.parquet")
    renamed = frame.rename(columns={h: f"p_{a}" for h, a in zip(headers, order, strict=True)})
    # Parquet keeps the order of text categories only.
    streamed = stream_logs(tmp_path / "a.parquet", action_order=order if 0 in order else None)
    others = read_logs(ordered), streamed, read_logs(renamed)
    values = [evaluate(logs, {"it": "p_*"})["it"].value for logs in others]
    assert [value, *values] == pytest.approx([1] * 4, abs=0.01)


def test_a_series_in_another_order():
    frame = only_one_pays([0, 1], 1).assign(state=ROW // 300, reward=lambda f: f.action == f.state)
    target, frame = frame["state"], frame.sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r"\.loc\[frame.index\]"):
        evaluate(read_logs(frame), {"it": target})
    with pytest.raises(InputError, match="index of action"):
        Logs(frame[["state"]], frame["action"].sort_index(), frame["reward"])
    with pytest.raises(InputError, match="index of action"):
        read_logs(dict(frame) | {"action": frame["action"].sort_index()})
    by_position = pd.Series(frame["state"].to_numpy()).set_axis(frame.index)
    report = evaluate(read_logs(frame), {"label": target.loc[frame.index], "place": by_position})
    assert [result.value for result in report.values()] == pytest.approx([1, 1], abs=0.01)


@pytest.mark.parametrize("has_clock", [False, True])
def test_a_horizon_beyond_the_deadline_is_said_to_be_shortened(has_clock):
    logs = Logs(ROW % 3 * has_clock, ACTION, np.ones(600), ROW // 3, terminal=ROW % 3 == 2)
    report = evaluate(logs, {"it": "uniform"}, 0.5, horizon=50)
    saved = json.loads(report.to_json())["it"]
    assert (saved["gamma"], saved["horizon"]) == (0.5, 3)
    with pytest.warns(UserWarning, match="of 3 steps, not 50") as caught:
        learner = Learner(gamma=0.5).fit_logs(logs, "uniform", horizon=50)
    assert str(caught[0].message) in saved["reasons"]
    assert [saved["value"], learner.estimate_value()] == pytest.approx([1.75] * 2, rel=1e-3)


def test_replacing_a_learners_method_replaces_its_coefficients():
    def coefficients(learner):
        return learner.alpha_q, learner.alpha_w, learner.alpha_r, learner.enable_lambda

    assert coefficients(dataclasses.replace(Learner(), method="dual_dice")) == (1, 0, 0, False)
    overridden = dataclasses.replace(Learner(alpha_r=1.0), method="dual_dice", enable_lambda=True)
    assert coefficients(overridden) == (1, 0, 1, True)
