import gin
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import recsim_ope
from recsim_ope import InputError, Logs, evaluate, improve
from recsim_ope.data import held_out
from recsim_ope.improvement import Improvement
from tests.improvement.serving import serve

OFFERS = np.array(["call", "email", "none"])
STATE = ["plan", "age", "seen at"]


def customers(rows, seed, plans=("free", "pro")):
    rng = np.random.default_rng(seed)
    age = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(40, 10, rows))
    seen = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(10**6, size=rows), "s")
    frame = pd.DataFrame({"plan": rng.choice(plans, rows), "age": age, "seen at": seen})
    return frame.assign(can_call=rng.random(rows) < 0.7, user_id=rng.integers(rows // 2, size=rows))


def chances(frame):
    """[rows, offers] of a purchase. A call suits those on the pro plan, and an email the rest."""
    is_pro = (frame.plan == "pro").to_numpy()[:, None]
    return np.where(is_pro, [0.7, 0.2, 0.4], [0.1, 0.6, 0.3])


def mask(frame):
    return np.c_[frame.can_call, np.ones((len(frame), 2), bool)]


def logged(frame, action, pscore, seed):
    bought = np.random.default_rng(seed).random(len(frame))
    bought = bought < chances(frame)[np.arange(len(frame)), np.searchsorted(OFFERS, action)]
    available = [OFFERS[row].tolist() for row in mask(frame)]
    frame = frame.assign(action=action, pscore=pscore, reward=bought * 1, available=available)
    return recsim_ope.read_logs(frame, state=STATE, available="available")


def served(directory, frame):
    seconds = (frame["seen at"] - pd.Timestamp(0)).dt.total_seconds()
    return serve(directory, plan=frame.plan, age=frame.age, seen_at=seconds, available=mask(frame))


@pytest.fixture(scope="module")
def found():
    frame = customers(4_000, 0)
    action = (np.random.default_rng(1).random((len(frame), 3)) * mask(frame)).argmax(1)
    return improve(logged(frame, OFFERS[action], 1 / mask(frame).sum(1), 2))


@pytest.fixture(scope="module")
def exported(found, tmp_path_factory):
    found.export(path := tmp_path_factory.mktemp("policy"), exploration=0.3)
    return path


def test_it_takes_the_best_available_action_and_knows_its_value(found):
    frame = customers(5_000, 3)
    probabilities = found.policy(frame, mask(frame))
    assert found.policy.actions == OFFERS.tolist()
    assert not probabilities[~mask(frame)].any()
    value = (probabilities * chances(frame)).sum(1).mean()
    assert value > (chances(frame) * mask(frame)).max(1).mean() - 0.01
    assert found.result.interval[0] < value < found.result.interval[1]
    assert found.is_better
    assert "is better than the logging policy" in str(found)


def test_an_export_draws_as_its_probabilities_say(found, exported):
    frame = customers(6_000, 4)
    answer, offered = served(exported, frame), mask(frame)
    expected = 0.7 * found.policy(frame, offered) + 0.3 * offered / offered.sum(1, keepdims=True)
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-6)
    taken = answer["action"].astype(str)[:, None] == OFFERS
    np.testing.assert_allclose(answer["pscore"], expected[taken], atol=1e-6)
    for chance in np.unique(expected.round(6)):
        assert taken[expected.round(6) == chance].mean() == pytest.approx(chance, abs=0.04)


def test_an_export_refuses_a_row_with_nothing_available(exported):
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs an available action"):
        serve(exported, plan=["pro"], age=[30.0], seen_at=[0.0], available=[[False] * 3])


def test_the_exporting_program_s_seed_does_not_fix_the_draws(found, tmp_path):
    tf.random.set_seed(1)
    found.export(tmp_path, exploration=1)
    tf.random.set_seed(None)
    first, second = (served(tmp_path, customers(200, 5))["action"] for _ in range(2))
    assert (first != second).any()


def test_the_next_round_of_logs_can_be_evaluated(found, exported):
    """They have a new category, so they are encoded in another way."""
    frame = customers(4_000, 6, plans=("basic", "free", "pro"))
    answer = served(exported, frame)
    logs = logged(frame, answer["action"].astype(str), answer["pscore"], 7)
    loaded = tf.saved_model.load(str(exported))
    targets = {"same": exported, "loaded": loaded, "best": found.policy, "random": "uniform"}
    report = evaluate(logs, targets)
    assert report["same"].by_estimator["ips"] == pytest.approx(logs.reward.mean())
    assert report["loaded"].value == report["same"].value
    truth = (found.policy(frame, mask(frame)) * chances(frame)).sum(1).mean()
    assert report["best"].value == pytest.approx(truth, abs=0.035)
    assert (report["best"].conclusion, report["random"].conclusion) == ("better", "worse")


def ladder(episodes, seed, steps=12):
    """Taking 1 at once loses the rung. Two climbs, which pay nothing, reach one that pays 6."""
    rng, rung, rows = np.random.default_rng(seed), np.zeros(episodes, int), []
    for _ in range(steps):
        climbs = rng.random(episodes) < 0.5
        rows.append((rung, climbs * 1, np.where(rung == 2, 6, 1) * ~climbs))
        rung = np.minimum(rung + 1, 2) * climbs
    state, action, reward = (np.stack(column, 1).ravel() for column in zip(*rows, strict=True))
    return {
        "state": np.eye(3)[state],
        "action": action,
        "reward": reward + rng.normal(size=len(reward)),
        "episode": np.arange(episodes).repeat(steps),
        "pscore": 0.5,
    }


@pytest.mark.parametrize(
    ("settings", "climbs"),
    [({}, [1, 1, 0]), ({"gamma": 0.9}, [1, 1, 0]), ({"horizon": 1}, [0] * 3)],
)
def test_it_looks_as_far_ahead_as_it_is_asked_to(settings, climbs):
    found = improve(Logs(**ladder(1_000, 0)), **settings)
    assert found.policy(np.eye(3))[:, 1].tolist() == climbs
    rewards = np.tile([0, 0, 6], 4) if climbs[0] else np.ones(1)
    truth = rewards @ settings.get("gamma", 1) ** np.arange(len(rewards))
    assert found.result.value == pytest.approx(truth, rel=0.1)


def test_a_cost_is_lowered():
    arrays = ladder(1_000, 0)
    found = improve(Logs(**arrays | {"reward": -arrays["reward"]}), lower_is_better="reward")
    assert found.policy(np.eye(3))[:, 1].tolist() == [1, 1, 0]
    assert found.is_better


def test_single_transitions_are_enough(tmp_path):
    arrays = ladder(1_000, 0)
    rung = np.minimum(arrays["state"].argmax(1) + 1, 2) * arrays["action"]
    logs = Logs(**arrays | {"episode": None, "next_state": np.eye(3)[rung]})
    found = improve(logs, gamma=0.9, horizon=np.inf)
    found.export(tmp_path)
    assert serve(tmp_path, state=np.eye(3))["action"].tolist() == [1, 1, 0]
    assert found.result.value == pytest.approx(6 * (0.81 + 0.9 + 1) / (1 - 0.729) / 3, rel=0.35)


def test_held_out_users_change_nothing_that_is_learned():
    arrays = ladder(600, 1) | {"user_id": np.arange(150).repeat(48)}
    training, others = held_out.split(Logs(**arrays), 0.3, seed=0)
    (training,), (others,) = training.chunks, others.chunks
    assert not {*training.episode // 4} & {*others.episode // 4}
    assert len(training) + len(others) == 7_200
    is_held_out = np.isin(arrays["episode"], others.episode)
    arrays["reward"] = np.where(is_held_out, -100 * arrays["reward"], arrays["reward"])
    found = improve(Logs(**arrays))
    assert found.policy(np.eye(3))[:, 1].tolist() == [1, 1, 0]
    assert found.result.conclusion == "worse"


def test_streamed_logs_give_the_same_result(tmp_path):
    frame = pd.DataFrame(ladder(600, 2) | {"state": 0}).assign(step=np.arange(7_200) % 12)
    frame["state"] = ladder(600, 2)["state"].argmax(1)
    for part in range(3):
        frame[frame.episode % 3 == part].to_parquet(tmp_path / f"{part}.parquet")
    streamed, whole = (
        improve(recsim_ope.stream_logs(tmp_path)),
        improve(recsim_ope.read_logs(frame)),
    )
    assert streamed.result.value == pytest.approx(whole.result.value)


def test_it_is_held_back_from_an_action_that_was_only_lucky():
    """Action 1 was taken 12 times, and looks a little better by less than its noise."""
    reward = np.random.default_rng(0).normal(size=3_000)
    action = (np.arange(3_000) < 12) * 1
    reward[:12] = 0.15
    logs = Logs(None, action, reward, pscore=np.where(action, 0.004, 0.996))
    assert improve(logs).policy([[0]]).tolist() == [[1, 0]]
    gin.parse_config("Improvement.caution = 0")
    assert improve(logs).policy([[0]]).tolist() == [[0, 1]]


def test_pscore_undoes_what_the_logging_policy_knew_and_the_state_lacks():
    """Keen customers mostly got action 1, which is the worse one for everybody."""
    rng = np.random.default_rng(0)
    is_keen = rng.random(8_000) < 0.5
    chance = np.where(is_keen, 0.85, 0.15)
    action = rng.random(8_000) < chance
    reward = 2 * is_keen - 0.4 * action + rng.normal(size=8_000)
    logs = Logs(None, action * 1, reward, pscore=np.where(action, chance, 1 - chance))
    assert improve(logs).policy([[0]]).tolist() == [[1, 0]]


def test_where_nothing_matters_it_says_so(tmp_path):
    arrays = ladder(500, 3)
    found = improve(Logs(**arrays | {"reward": np.random.default_rng(0).normal(size=6_000)}))
    assert not found.is_better
    with pytest.warns(UserWarning, match="Nothing was found that is clearly better"):
        found.export(tmp_path)


def test_items_are_chosen_by_their_features(tmp_path):
    rng = np.random.default_rng(0)
    state, vectors = rng.normal(size=(6_000, 2)), rng.normal(size=(2_000, 2))
    action = rng.integers(2_000, size=6_000)
    reward = np.vecdot(state, vectors[action]) + rng.normal(size=6_000)
    found = improve(Logs(state, action, reward, pscore=1 / 2_000, items=vectors))
    found.export(tmp_path)
    chosen = serve(tmp_path, state=state[:500])["action"]
    assert np.mean(chosen == found.policy(state[:500]).argmax(1)) > 0.99
    best = (state[:500] @ vectors.T).max(1).mean()
    assert np.vecdot(state[:500], vectors[chosen]).mean() > 0.85 * best
    others = next(iter(found.held_out.chunks))
    assert np.isin(chosen, np.delete(action, others.episode)).all()
    explored = found.policy.exploring(0.5).distribution(others).values
    assert explored.nnz <= 2 * len(others)
    earned = np.vecdot(others.state, explored @ vectors).mean()
    assert earned == pytest.approx(0.5 * np.vecdot(state[:500], vectors[chosen]).mean(), rel=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: improve(Logs(np.ones(99), np.linspace(0, 1, 99), np.ones(99))), "continuous"),
        (lambda: improve(Logs(np.ones(12), np.arange(12) % 2, np.ones(12))), "too few"),
        (lambda: improve(pd.DataFrame()), "must be a Logs"),
        (lambda: Improvement(held_out_share=1), "between 0 and 1"),
        (lambda: Improvement(agent_name="longterm"), "long_term"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_policy_names_what_it_lacks(found, tmp_path):
    with pytest.raises(InputError, match='no column "age"'):
        found.policy(customers(10, 0).drop(columns="age"))
    with pytest.raises(InputError, match="but these have 2"):
        found.policy(np.zeros((3, 2)))
    with pytest.raises(InputError, match="exploration"):
        found.export(tmp_path, exploration=1.5)


@pytest.mark.parametrize("actions", [1, 2])
def test_logs_that_never_explore_give_the_logging_policy_back(actions):
    rng = np.random.default_rng(0)
    state = rng.normal(size=(600, 1))
    action = (state[:, 0] > 0) * (actions - 1)
    found = improve(Logs(state, action, rng.normal(size=600) + state[:, 0], pscore=1.0))
    assert np.mean(found.policy(state).argmax(1) == action) > 0.98
    assert not found.is_better


@pytest.mark.parametrize("codes", [["01", "02", "10"], ["1", "2", "10"]])
def test_names_that_come_as_numbers_are_matched_or_refused(codes):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"zip": rng.choice(codes, 600), "action": rng.integers(2, size=600)})
    frame["reward"] = 1.0 * (frame.action == (frame.zip == codes[1]))
    policy = improve(recsim_ope.read_logs(frame, state="zip", categories="zip", pscore=0.5)).policy
    numbers = pd.DataFrame({"zip": [1, 2, 10, np.nan]})
    if codes[0] == "1":
        assert policy(numbers)[:3, 1].tolist() == [0, 1, 0]
    else:
        with pytest.raises(InputError, match="categories"):
            policy(numbers)


def test_an_export_keeps_the_digits_of_a_late_change(tmp_path):
    day = 20250102 + np.repeat([0, 1, 2], [16_000, 1_000, 1_000])
    action = np.random.default_rng(0).integers(2, size=len(day))
    frame = pd.DataFrame({"day": day, "action": action, "reward": 1.0 * (action != day % 2)})
    improve(recsim_ope.read_logs(frame, state="day", pscore=0.5)).export(tmp_path)
    assert serve(tmp_path, day=np.unique(day))["action"].tolist() == [1, 0, 1]


def test_held_out_logs_still_check_the_order_of_a_target_s_rows():
    frame = pd.DataFrame({"state": 0, "action": np.arange(99) % 2, "reward": 1.0})
    _, others = held_out.split(recsim_ope.read_logs(frame), 0.3, seed=0)
    backwards = frame.action[next(iter(others.chunks)).index][::-1]
    with pytest.raises(InputError, match="order"):
        evaluate(others, {"same": backwards})
