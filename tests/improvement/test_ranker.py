import numpy as np
import pandas as pd
import pytest

import recsim_ope
from recsim_ope import InputError, evaluate, improve
from tests.improvement.serving import serve

ITEMS = pd.DataFrame(
    {
        "item_id": [f"{n:03}" for n in range(40)],
        "genre": np.tile(["jazz", "rock"], 20),
        "length": np.linspace(-1, 1, 40),
    }
)
FEATURES = ["likes", "is.new", "vector"]


def offered(requests, seed):
    """Six candidates each. The old ranker puts long items first, which nobody cares about."""
    rng = np.random.default_rng(seed)
    frame = ITEMS.iloc[rng.random((requests, 40)).argsort(1)[:, :6].ravel()].reset_index(drop=True)
    frame["request_id"] = np.arange(requests).repeat(6)
    frame["likes"] = rng.choice(["jazz", "rock"], requests).repeat(6)
    frame["is.new"] = rng.random(len(frame)) < 0.3
    frame["vector"] = [None, *rng.normal(size=(len(frame) - 1, 2)).tolist()]
    frame["appeal"] = 0.1 + 0.4 * (frame.genre == frame.likes) + 0.2 * frame["is.new"]
    return frame.assign(old=3 * frame.length).drop(columns=["genre", "length"])


def places(frame, score):
    return pd.Series(score).groupby(frame.request_id).rank("first", ascending=False)


def chances(frame, position):
    return np.where(position <= 3, frame.appeal / position**1.5, 0)


def value(frame, score):
    return chances(frame, places(frame, score)).sum() / frame.request_id.nunique()


def logged(frame, position, seed, **roles):
    clicks = np.random.default_rng(seed).random(len(frame)) < chances(frame, position)
    frame = frame.assign(position=np.where(position <= 3, position, np.nan), reward=clicks * 1)
    return recsim_ope.read_impressions(frame, features=FEATURES, items=ITEMS, **roles)


def served(directory, frame):
    columns = {name: frame[name] for name in ("request_id", "item_id", "likes", "old")}
    vector = [entries or [np.nan] * 2 for entries in frame.vector]
    return serve(directory, **columns, is_new=frame["is.new"] * 1.0, vector=vector)


@pytest.fixture(scope="module")
def found():
    frame = offered(4_000, 0)
    position = places(frame, frame.old + np.random.default_rng(1).gumbel(size=len(frame)))
    return improve(logged(frame, position, 2, logging_score="old", temperature=1))


@pytest.fixture(scope="module")
def exported(found, tmp_path_factory):
    found.export(path := tmp_path_factory.mktemp("ranker"), exploration=0.4)
    return path


def test_it_ranks_by_appeal_and_not_by_where_items_stood(found):
    frame = offered(5_000, 3)
    truth = value(frame, found.policy(frame.drop(columns="appeal")))
    assert truth > 0.97 * value(frame, frame.appeal)
    assert abs(found.result.value - truth) < np.ptp(found.result.interval)
    assert found.is_better


def test_the_order_of_the_rows_changes_no_score(found):
    frame = offered(50, 4)
    shuffled = frame.sample(frac=1, random_state=0)
    np.testing.assert_allclose(
        found.policy(shuffled), found.policy(frame)[shuffled.index], atol=1e-5
    )


def test_an_export_ranks_as_its_pscore_says(found, exported):
    frame = offered(3_000, 5)
    answer = served(exported, frame)
    np.testing.assert_allclose(answer["score"], found.policy(frame), atol=1e-5)
    assert (np.sort(answer["position"].reshape(-1, 6)) == np.arange(1, 7)).all()
    is_best = answer["position"] == places(frame, answer["score"])
    np.testing.assert_allclose(answer["pscore"], 0.6 * is_best + 0.4 / 6, atol=1e-6)
    assert is_best.mean() == pytest.approx(0.6 + 0.4 / 6, abs=0.04)


def test_new_items_that_tie_share_their_places(exported):
    frame = offered(1, 6).iloc[[1] * 2_000]
    frame = frame.assign(request_id=np.arange(1_000).repeat(2), item_id=["a", "b"] * 1_000)
    answer = served(exported, frame)
    np.testing.assert_allclose(answer["pscore"], 0.5)
    assert answer["position"][::2].mean() == pytest.approx(1.5, abs=0.08)


def test_the_next_round_of_logs_can_be_evaluated(found, exported):
    frame = offered(4_000, 7)
    answer = served(exported, frame)
    logs = logged(frame.assign(pscore=answer["pscore"]), answer["position"], 8, pscore="pscore")
    report = evaluate(logs, {"same": exported, "best": found.policy, "old": "old"})
    best, old = value(frame, answer["score"]), value(frame, frame.old)
    at_random = value(frame, np.random.default_rng(0).random(len(frame)))
    truths = {"same": 0.6 * best + 0.4 * at_random, "best": best, "old": old}
    assert {name: result.value for name, result in report.items()} == pytest.approx(
        truths, abs=0.07
    )


def test_a_ranker_is_refused_for_other_logs(exported):
    logs = recsim_ope.Logs(np.ones(9), np.arange(9) % 2, np.ones(9))
    with pytest.raises(InputError, match="learned from impressions"):
        evaluate(logs, {"ranker": exported})


def test_an_infinite_input_leaves_a_request_in_order(exported):
    frame = offered(1, 9)
    answer = served(exported, frame.assign(old=[np.inf, *frame.old[1:]], vector=[[0, np.inf]] * 6))
    assert np.isfinite(answer["score"]).all()
    assert (answer["pscore"] > 0.06).all()


def test_ids_that_have_lost_their_zeros_are_refused(found):
    with pytest.raises(InputError, match="categories"):
        found.policy(offered(5, 0).astype({"item_id": int}))
