import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from recsim_ope import InputError, Logs, evaluate, read_logs, stream_logs
from recsim_ope.data import shards
from recsim_ope.learners import DiscreteDiceStateActionWightValueLearning as Learner
from recsim_ope.policies import Always

ROWS = 3_000
STATE = ["number", "count", "flag", "text", "when", "vector", "empty", "device"]


@pytest.fixture(scope="module")
def frame():
    """Each column is missing in other rows, and each gap is worth 1."""
    rng = np.random.default_rng(0)
    columns = {
        "number": pd.Series(rng.normal(size=ROWS)),
        "count": pd.Series(rng.integers(5, size=ROWS), dtype="Int64"),
        "flag": pd.Series(rng.random(ROWS) < 0.5, dtype="boolean"),
        "text": pd.Series(rng.choice(["a", "b"], ROWS)),
        "when": pd.Series(pd.to_datetime(1.7e9 + rng.integers(10**7, size=ROWS), unit="s")),
        "vector": pd.Series(rng.normal(size=(ROWS, 2)).tolist()),
    }
    frame = pd.DataFrame({n: c.where(rng.random(ROWS) > 0.2, None) for n, c in columns.items()})
    device = np.where(np.arange(ROWS) % 10, np.char.add("d", np.arange(ROWS).astype(str)), "robot")
    reward = frame.isna().sum(axis=1) + (device == "robot")
    action = rng.integers(2, size=ROWS)
    return frame.assign(empty=np.nan, device=device, action=action, reward=reward)


def test_every_way_of_storing_it_gives_one_state(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "CHUNK_ROWS", 700)
    frame.to_csv(tmp_path / "logs.csv", index=False)
    frame.to_parquet(tmp_path / "logs.parquet")
    logs = read_logs(frame, STATE)
    chunks = stream_logs(tmp_path / "logs.parquet", state=STATE).chunks
    np.testing.assert_allclose(np.vstack([chunk.state for chunk in chunks]), logs.state, atol=1e-9)
    np.testing.assert_allclose(read_logs(tmp_path / "logs.csv", STATE).state, logs.state, atol=1e-9)
    inputs = np.c_[np.ones(ROWS), logs.state]
    np.testing.assert_allclose(
        inputs @ np.linalg.lstsq(inputs, logs.reward)[0], logs.reward, atol=1e-6
    )
    assert "device (1 categories, 2,700 rare values pooled)" in logs.summary()


def test_an_export_takes_the_raw_columns(frame, tmp_path):
    learner = Learner().fit_logs(read_logs(frame, STATE), Always(1))
    learner.export(tmp_path / "model")
    new = frame[:50].assign(device=["robot", "unseen"] * 25)
    raw = {name: new[name].astype("float32") for name in ("number", "count", "flag", "empty")}
    raw |= {"text": new.text.fillna(""), "device": new.device, "action": new.action.astype("int32")}
    raw |= {"when": (new.when - pd.Timestamp(0)).dt.total_seconds()}
    raw = {name: column.to_numpy() for name, column in raw.items()}
    raw["vector"] = np.float32([v if isinstance(v, list) else [np.nan] * 2 for v in new.vector])
    model = tf.saved_model.load(tmp_path / "model")
    served = model.signatures["columns"](**{name: tf.constant(v) for name, v in raw.items()})
    np.testing.assert_allclose(
        served["value"], learner.predict_q_function(new, new.action), atol=1e-3
    )
    wanted = new[STATE[:6]].isna().sum(axis=1) + (new.device == "robot")
    np.testing.assert_allclose(served["value"], wanted, atol=0.1)


def test_times_show_the_hour_and_the_weekday_however_they_are_written():
    written = ["2024-03-04T06:00:00Z", "2024-03-11 07:00:00+01:00", "2024-03-04 18:00:00 UTC"]
    monday, next_monday, evening = Logs(pd.DataFrame({"t": written}), [0] * 3, [0] * 3).state
    np.testing.assert_allclose(next_monday - monday, [7, 0, 0, 0, 0], atol=1e-9)
    np.testing.assert_allclose([monday[1], evening[1]], [1, -1])
    ambiguous = pd.date_range("2024", periods=3).strftime("%d/%m/%Y %H:%M")
    with pytest.raises(InputError, match="ISO 8601"):
        Logs(pd.DataFrame({"t": ambiguous}), [0] * 3, [0] * 3)


def test_a_function_gets_an_array_with_its_gaps():
    rng = np.random.default_rng(0)
    state, action = rng.choice([0, 1, np.nan], (2_000, 2)), rng.integers(2, size=2_000)
    logs = Logs(state, action, action == np.isnan(state[:, 1]), pscore=0.5)
    result = evaluate(logs, {"": lambda given: 1 * np.isnan(given[:, 1])})[""]
    assert (result.by_estimator["snips"], result.by_estimator["fqe"]) == pytest.approx((1, 1))


def test_pooled_ids_that_the_logging_policy_may_have_used_need_a_pscore():
    """Keen users get the offer, which does nothing. Only their ids say who they are."""
    rng = np.random.default_rng(0)
    user = rng.integers(2_500, size=10_000)
    chance = np.where(user % 2, 0.8, 0.2)
    action = 1 * (rng.random(10_000) < chance)
    table = pd.DataFrame({"id": np.char.add("u", user.astype(str)), "action": action})
    table = table.assign(reward=user % 2, p=np.where(action, chance, 1 - chance))
    fitted, logged = (
        evaluate(read_logs(table, "id", pscore=p), {"": Always(1)})[""] for p in (None, "p")
    )
    assert not fitted.reliable and '"id" repeats a value' in fitted.reasons[0]
    assert logged.reliable and logged.interval[0] < 0.5 < logged.interval[1]


@pytest.mark.parametrize("cause", ["an older system", "the action"])
def test_a_pscore_is_used_where_it_exists(cause):
    rng, rows = np.random.default_rng(0), 8_000
    keen, is_old = rng.integers(2, size=rows), np.arange(rows) < 0.3 * rows
    # The new system sees who is keen, which the state does not say. The old one seldom mailed.
    chance = np.where(is_old, 0.15, 0.2 + 0.6 * keen) if cause != "the action" else 0.3
    action = 1 * (rng.random(rows) < chance)
    lacks = is_old if cause != "the action" else (action == 1) & (rng.random(rows) < 0.7)
    pscore = np.where(lacks, np.nan, np.where(action, chance, 1 - chance))
    logs = Logs(None, action, keen + action * 1.0, pscore=pscore)
    result = evaluate(logs, {"": Always(1)})[""]
    assert result.reliable, result.reasons
    assert result.value == pytest.approx(1.5, abs=0.03)
    assert "every row" in result.left_out["ips"] and "fitted for the other" in logs.summary()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"state": None, "pscore": 1.5}, "at most 1.*the number given"),
        ({"state": None, "pscore": 0.0}, "positive"),
        ({}, "set state to None"),
        ({"state": None, "reward": ["reward", "text"]}, 'column "text"'),
    ],
)
def test_mistakes_are_named(frame, arguments, message):
    with pytest.raises(InputError, match=message):
        read_logs(frame, **arguments)
