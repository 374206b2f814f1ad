import numpy as np
import pandas as pd
import pytest

from recsim_ope import InputError, Logs, evaluate, read_logs, stream_logs
from recsim_ope.policies import Model, Scores
from recsim_ope.policies.querying import query_policies

FRAME = pd.DataFrame(
    {
        "action": ["a", "c", "b"],
        "reward": [1, 0, 1],
        "state": [0.1, 0.2, 0.3],
        "offered": [["b", "a"], ["c"], ["a", "b", "c"]],
        "listed": [[1.0, 2.0], [0.0], [3.0, 3.0, 1.0]],
        **{
            f"s_{name}": scores
            for name, scores in zip("cba", [[9, 0, 1], [1, 5, 3], [2, 5, 3]], strict=True)
        },
        **{
            f"can_{name}": flags
            for name, flags in zip("abc", [[1, 0, 1], [1, 0, 1], [0, 1, 1]], strict=True)
        },
    }
)
ITEMS = pd.DataFrame({"action": ["c", "a", "b"], "merit": [1, 3, 3]})


def probabilities(logs, target):
    (found,) = query_policies(logs, {"it": target}, 0)
    return found.targets[0].vectors(np.arange(3), np.array(["a", "b", "c"])).tolist()


@pytest.mark.parametrize("available", ["offered", "can_*"])
def test_scores_choose_among_the_available(available):
    logs = read_logs(FRAME, available=available, items=ITEMS)
    best = [[1, 0, 0], [0, 0, 1], [0.5, 0.5, 0]]
    assert probabilities(logs, Scores("s_*")) == best
    assert probabilities(logs, Scores(Model(lambda frame: frame[["s_b", "s_a", "s_c"]]))) == best
    assert probabilities(logs, Scores("merit"))[0] == [0.5, 0.5, 0]
    assert probabilities(logs, "uniform") == [[0.5, 0.5, 0], [0, 0, 1], [1 / 3] * 3]
    softer = probabilities(logs, Scores("s_*", 0.5))[0]
    assert softer == pytest.approx([1 / (1 + np.exp(-2)), 1 / (1 + np.exp(2)), 0])
    if available == "offered":
        assert probabilities(logs, Scores("listed")) == best


def test_without_availability_every_action_is():
    assert probabilities(read_logs(FRAME), Scores("s_*")) == [[0, 0, 1], *[[0.5, 0.5, 0]] * 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: read_logs(FRAME.assign(action="a"), available="offered"),
            "among the row's.*row 1",
        ),
        (lambda: read_logs(FRAME, items=ITEMS[:2]), 'in the item table.*row 2.*"b"'),
        (lambda: Logs(None, [0, 1], [1, 0], available=[[0, 2, 2], [1]]), "each action once"),
        (
            lambda: probabilities(read_logs(FRAME, available="offered"), ["a"] * 3),
            "not available.*row 1",
        ),
        (lambda: Scores("s", -1), "temperature"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def catalogue(rows, count, seed=0):
    rng = np.random.default_rng(seed)
    items, state = rng.normal(size=(count, 2)), rng.normal(size=(rows, 2))
    action = rng.integers(count, size=rows)
    reward = np.vecdot(state, items[action]) + items[action, 0] + rng.normal(size=rows)
    return items, state, action, reward


def test_a_softmax_over_more_items_than_rows(tmp_path):
    items, state, action, reward = catalogue(6_000, 200_000)
    table = pd.DataFrame({"item_id": np.arange(len(items)), "x": items[:, 0], "y": items[:, 1]})
    frame = pd.DataFrame({"state": list(state), "action": action, "reward": reward, "pscore": 5e-6})
    frame.to_parquet(tmp_path / "logs.parquet")
    held, streamed = (
        evaluate(read(tmp_path / "logs.parquet", items=table), {"it": Scores("x", 1)})["it"]
        for read in (read_logs, stream_logs)
    )
    # Tilting a standard normal by exp(x) moves its mean to 1.
    assert held.interval[0] < 1 < held.interval[1] < 1.15
    assert held.reliable
    assert streamed.value == pytest.approx(held.value, abs=1e-3)


@pytest.mark.parametrize("pscore", [None, np.full(6_000, 1 / 20_000)])
def test_features_carry_a_choice_that_was_never_logged(pscore):
    items, state, action, reward = catalogue(6_000, 20_000)
    chosen = (state @ items[:20].T).argmax(1)
    truth = np.mean(np.vecdot(state, items[chosen]) + items[chosen, 0])
    result = evaluate(Logs(state, action, reward, pscore=pscore, items=items), {"it": chosen})["it"]
    assert result.value == pytest.approx(truth, rel=0.1)
    # The policy may know what the features do not, and no row could show it.
    assert not result.reliable


def test_many_actions_over_many_steps():
    items, state, action, reward = catalogue(9_000, 6_000)
    episode = np.arange(9_000) // 3
    logs = Logs(state, action, reward, episode, pscore=np.full(9_000, 1 / 6_000), items=items)
    result = evaluate(logs, {"it": Scores("item_0", 2)})["it"]
    assert result.interval[0] < 3 * items[:, 0] @ (odds := np.exp(items[:, 0] / 2)) / odds.sum()
    assert 3 * items[:, 0] @ odds / odds.sum() < result.interval[1] < 2
