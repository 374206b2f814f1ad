import gzip
import pathlib

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from recsim_ope import InputError, evaluate, read_logs, slate
from recsim_ope.models import logging_policy

RECORDS = pathlib.Path(__file__).parents[1] / "files/recsim_episodes.tfrecord.gz"
SHORT = slate.InterestEvolution(6, 2, topic_quality=[-3, -2, -1, 0, 3], time_budget=30)


def by_quality(user, docs):
    return np.argsort(-docs @ np.arange(5))[:, :2]


TARGETS = {"random": "random", "myopic": "myopic", "quality": by_quality}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("slates") / "logs.parquet"
    slate.simulate("random", 2_000, 1, SHORT, logs=path, log_budget=True)
    return path


@pytest.fixture(scope="module")
def truth():
    return {name: slate.simulate(p, 20_000, 2, SHORT).returns.mean() for name, p in TARGETS.items()}


@pytest.mark.parametrize("pscore", ["pscore", None])
def test_values_match_simulation(path, truth, pscore, monkeypatch):
    monkeypatch.setattr(logging_policy, "_FLAT", 0.2)  # As larger logs would show this one to be.
    report = evaluate(slate.read_logs(path, pscore=pscore), TARGETS)
    for name, result in report.items():
        assert result.interval[0] < truth[name] < result.interval[1]
        assert abs(result.value - truth[name]) < 0.08 * np.ptp(list(truth.values()))
        assert result.reliable, result.reasons
        assert "hidden_relevance" not in [check.name for check in result.diagnostics]
    assert "slates of 2, from 6 candidates" in report.to_html()


def test_a_hidden_budget_is_noticed(path):
    result = evaluate(slate.read_logs(path, state=None), {"quality": by_quality})["quality"]
    assert not result.reliable
    assert "The state is incomplete" in " ".join(result.reasons)


def cascade(user, shown):
    """Users read from the top, and click with odds that no dot product gives."""
    appeal = 0.6 / (1 + np.exp(2 * shown[..., 0] * user[:, :1] - shown[..., 1]))
    return appeal * np.c_[np.ones(len(user)), 0.6 * (1 - appeal[:, 0])]


def shop(rows, policy, seed):
    rng = np.random.default_rng(seed)
    user, docs = rng.normal(size=(rows, 2)), rng.normal(size=(rows, 8, 3))
    chosen = rng.random((rows, 8)).argsort(1)[:, :2] if policy is None else policy(user, docs)
    shown = np.take_along_axis(docs, chosen[..., None], 1)
    click = np.diff(cascade(user, shown).cumsum(1) > rng.random((rows, 1)), prepend=False)
    reward = (click * np.exp(shown[..., 2] / 2)).sum(1)
    return {"user": user, "docs": docs, "slate": chosen, "click": click, "reward": reward}


@pytest.mark.parametrize("choice_model", [None, cascade])
def test_users_unlike_the_simulators(choice_model):
    def best(user, docs):
        return np.argsort(2 * docs[..., 0] * user[:, :1] - docs[..., 1] - docs[..., 2])[:, :2]

    targets = {"best": best, "upside down": lambda *seen: best(*seen)[:, ::-1]}
    logs = slate.read_logs(shop(20_000, None, 0), pscore="uniform", choice_model=choice_model)
    report = evaluate(logs, targets)
    for name, policy in targets.items():
        true = shop(200_000, policy, 1)["reward"].mean()
        low, high = report[name].bounds("t", level=0.99)
        assert low < true < high
        assert report[name].value == pytest.approx(true, rel=0.08)
    assert report["best"].value > report["upside down"].value


@pytest.mark.parametrize("pscore", ["pscore", None])
def test_slates_that_the_logging_policy_never_shows(pscore, tmp_path):
    slate.simulate("myopic", 300, 1, SHORT, logs=tmp_path / "logs.parquet", log_budget=True)
    result = evaluate(
        slate.read_logs(tmp_path / "logs.parquet", pscore=pscore), {"random": "random"}
    )["random"]
    assert not result.reliable
    assert "hardly cover" in " ".join(result.reasons)


def evenly(user, shown):
    return np.full(shown.shape[:2], 0.3)


def plain_logs(docs, chosen, worth, rng):
    click = np.diff(np.array([0.3, 0.6]) > rng.random((len(docs), 1)), prepend=False)
    reward = (click * np.take_along_axis(worth, chosen, 1)).sum(1)
    return slate.read_logs(
        {"docs": docs, "slate": chosen, "click": click, "reward": reward}, choice_model=evenly
    )


def test_without_pscore_clusters_of_documents_bias_nothing():
    rng = np.random.default_rng(0)
    docs = rng.normal(size=(20_000, 8, 16))
    logs = plain_logs(docs, rng.random((20_000, 8)).argsort(1)[:, :2], np.exp(docs[..., 0]), rng)
    result = evaluate(logs, {"it": lambda user, docs: np.argsort(-docs[..., 0])[:, :2]})["it"]
    true = 0.3 * np.sort(np.exp(docs[..., 0]))[:, -2:].sum(1).mean()
    assert result.interval[0] < true < result.interval[1] < 1.3 * true


def test_documents_that_were_never_shown_are_not_covered():
    rng = np.random.default_rng(0)
    logs = plain_logs(
        np.tile(np.eye(6), (2_000, 1, 1)),
        rng.random((2_000, 4)).argsort(1)[:, :2],
        np.ones((2_000, 6)),
        rng,
    )
    result = evaluate(logs, {"it": lambda user, docs: np.tile([4, 5], (len(docs), 1))})["it"]
    assert (result.reliable, result.uncovered_share) == (False, 1)


def test_columns_are_matched_by_name_and_number():
    users = {f"user_{n}": [n] for n in sorted(range(12), key=str)}
    docs = {"doc_0_price": 100, "doc_0_age": 1, "doc_1_age": 2, "doc_1_price": 200, "doc_id_0": 9}
    frame = pd.DataFrame(users | docs | {"slate": 1, "click": 1, "reward": 1})
    (found,) = slate.read_logs(frame).chunks
    assert found.context.numbers.tolist() == [list(range(12))]
    assert found.candidates.features.numbers.tolist() == [[100, 1], [200, 2]]
    with pytest.raises(InputError, match='no column "doc_1_age"'):
        slate.read_logs(frame.drop(columns="doc_1_age"))


def spread(frame, column, name):
    values = np.array(frame[column].map(lambda cell: np.stack(cell).tolist()).tolist())
    flat = {
        name.format(*index): values[(slice(None), *index)] for index in np.ndindex(values.shape[1:])
    }
    return pd.concat([frame.drop(columns=column), pd.DataFrame(dict(sorted(flat.items())))], axis=1)


def test_every_layout_reads_alike(tmp_path):
    arrays = shop(30, None, 0) | {
        "docs": np.random.default_rng(0).normal(size=(30, 12, 3)).round(3)
    }
    frame = pd.DataFrame({name: array.tolist() for name, array in arrays.items()})
    wide = spread(
        spread(spread(frame, "docs", "doc_{}_{}"), "slate", "slate_{}"), "click", "click_{}"
    )
    listed = frame.drop(columns="docs").assign(
        **{f"doc_{n}": list(arrays["docs"][:, n]) for n in range(12)}
    )
    frame.assign(click=(arrays["click"] * 1).tolist()).to_csv(tmp_path / "nested.csv", index=False)
    frame.to_json(tmp_path / "nested.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "nested.parquet")
    wide.to_csv(tmp_path / "wide.csv", index=False)
    np.savez(tmp_path / "arrays.npz", **arrays)
    matrices = frame.assign(docs=list(arrays["docs"]))
    for source in [arrays, frame, wide, listed, matrices, *sorted(tmp_path.iterdir())]:
        (found,) = slate.read_logs(source).chunks
        shown = found.order.reshape(30, 12)[:, :2]
        docs = found.candidates.features.numbers.reshape(30, 12, 3)
        np.testing.assert_allclose(docs, arrays["docs"], rtol=1e-6)
        np.testing.assert_array_equal(shown % 12, arrays["slate"])
        np.testing.assert_array_equal(found.candidates.click[shown], arrays["click"])


def test_sizes_may_vary_in_lists_and_in_columns():
    nested = {"docs": [[[1], [2], [3]], [[4], [5]]], "slate": [[2, 0], [1]], "click": [[1, 1], [0]]}
    wide = {"doc_0": [1, 4], "doc_1": [2, 5], "doc_2": [3, None], "slate_0": [2, 1]}
    wide |= {"slate_1": [0, None], "click_0": [1, 0], "click_1": [1, None]}
    for columns in (nested, wide):
        (found,) = slate.read_logs(pd.DataFrame(columns).assign(reward=[6, 1])).chunks
        assert found.candidates.features.numbers[:, 0].tolist() == [1, 2, 3, 4, 5]
        assert found.candidates.position.tolist() == [1, -1, 0, -1, 0]
        assert found.candidates.reward[:, 0].tolist() == [3, 0, 3, 0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slate": [[0, 1], [3, 3], [0, 1]]}, "different positions.*row 1"),
        ({"slate": [[0, 1], [0, 1], [0, 8]]}, "from 0 to 7.*row 2"),
        ({"click": [0, 1, 1]}, "an entry for each of the 2"),
        ({"click": [[0, 0], [1, 2], [0, 0]]}, "0 or 1.*row 1"),
        ({"pscore": [0.01] * 3}, "chance of being in the slate"),
        ({"pscore": [[-1.2, -1.2]] * 3}, "log-probabilities"),
        ({"docs": [[[1e39]] * 8] * 3}, "size at most"),
        ({"docs": [[1.0] * 24] * 3}, "list of lists"),
        ({"docs": [[[1.0]] * 8, [[1.0, 2.0]] * 8, [[1.0]] * 8]}, "1 entries in every row.*row 1"),
    ],
)
def test_bad_slate_logs_are_named(change, message):
    frame = pd.DataFrame(
        {name: array.tolist() for name, array in shop(3, None, 0).items()} | change
    )
    with pytest.raises(InputError, match=message):
        slate.read_logs(frame)


def test_the_plain_reader_points_to_the_slate_one(path):
    for source in (path, RECORDS):
        with pytest.raises(InputError, match=r"slate\.read_logs"):
            read_logs(source)


def test_recsims_log_gives_the_state_before_each_click():
    (found,) = slate.read_logs(RECORDS).chunks
    assert sorted(found.episodes.lengths) == [55, 71, 76, 77, 86]
    assert found.terminal.sum() == 5
    docs, click = found.candidates.features.numbers, found.candidates.click
    clicked = np.add.reduceat(docs * click[:, None], found.bounds[:-1])
    np.testing.assert_array_equal(clicked.any(1), found.reward > 0)
    rows, user = np.flatnonzero((found.step > 0) & ~found.terminal), found.context.numbers
    np.testing.assert_array_equal(user[rows + 1] != user[rows], clicked[rows] > 0)


@pytest.mark.parametrize("name", ["log.tfrecord", "log.tfrecord.gz"])
def test_a_cut_off_record_is_reported(name, tmp_path):
    whole = RECORDS.read_bytes() if name.endswith("gz") else gzip.decompress(RECORDS.read_bytes())
    (tmp_path / name).write_bytes(whole[:-1_000])
    with pytest.warns(UserWarning, match="cut-off record"):
        logs = slate.read_logs(tmp_path / name)
    assert logs.facts.episodes == 4
    assert "Its 4 whole episodes are used" in logs.summary()


def test_damaged_and_foreign_records_are_refused(tmp_path):
    damaged = bytearray(gzip.decompress(RECORDS.read_bytes()))
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "damaged.tfrecord").write_bytes(damaged)
    with tf.io.TFRecordWriter(str(tmp_path / "foreign.tfrecord")) as writer:
        writer.write(tf.train.Example().SerializeToString())
    for name, message in {
        "damaged": "damaged after 2 episodes",
        "foreign": "not like RecSim's",
    }.items():
        with pytest.raises(InputError, match=message):
            slate.read_logs(tmp_path / f"{name}.tfrecord")
