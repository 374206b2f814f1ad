import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from recsim_ope import InputError, Logs
from recsim_ope.data.transitions import TransitionDataset
from recsim_ope.policies import querying

BASE = {
    "state": [0.0, 1, 2, 3, 4],
    "action": [0, 1, 0, 1, 2],
    "reward": [1, 2, 3, 4, 5],
    "episode": [7, 7, 7, 3, 3],
}


def test_rows_keep_their_order_and_episodes_are_found():
    logs = Logs(**BASE | {"episode": ["b", "a", "b", "a", "b"], "step": [3, 2, 1, 1, 2]})
    assert logs.reward.tolist() == [1, 2, 3, 4, 5]
    assert logs.reward[logs.episodes.order].tolist() == [4, 2, 3, 5, 1]
    assert (logs.episode.tolist(), logs.step.tolist()) == (list("babab"), [2, 1, 0, 0, 1])
    assert logs.terminal.tolist() == [False, True, False, False, False]
    assert "1 ended, 1 cut by a time limit (no terminal given" in logs.summary()
    assert logs.pscore is None


@pytest.mark.parametrize(
    "step",
    [
        [1_700_000_500, 1_700_000_100, 1_700_000_900, 1_700_000_000, 1_700_000_050],
        [0.5, 0.1, 0.9, 0, 7],
        pd.to_datetime([5, 1, 9, 0, 3], unit="D"),
        [f"2024-01-0{day}" for day in (5, 1, 9, 1, 3)],
    ],
)
def test_times_order_the_steps(step):
    assert Logs(**BASE, step=step).episodes.order.tolist() == [3, 4, 1, 0, 2]


def test_next_state_is_matched_by_name_and_read_only_where_it_is_used():
    state = pd.DataFrame({"b": [1.0, 2], "a": [3.0, 4]})
    after = pd.DataFrame({"next_a": [np.nan, 6], "next_b": [np.nan, 5]})
    assert Logs(state, [0, 1], [0, 0], [7, 7], next_state=after).next_state[1].tolist() == [5, 6]
    assert Logs(state, [0, 1], [0, 0], [7, 7], next_state=after * np.nan).next_state is None


def test_a_density_may_exceed_1_and_is_multiplied_out():
    assert Logs([0.0], [[0.1, 0.2]], [1], pscore=[[3, 0.5]]).pscore.tolist() == [1.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [1, 2, np.nan, 4, 5]}, "reward must be a finite number, but row 2 is empty"),
        ({"reward": [1, 2, "n/a", 4, 5]}, 'row 2 is "n/a"'),
        ({"state": [0, np.inf, 0, 0, 0]}, "state must be a finite number, but row 1"),
        ({"state": [[0], [1, 2], [0], [0], [0]]}, "equal length"),
        ({"action": [0, 1]}, "action has 2 rows, but reward has 5"),
        ({"action": np.zeros((5, 2), int)}, "one id a row"),
        ({"action": ["a", None, "a", "a", "a"]}, "action must be given, but row 1"),
        ({"pscore": np.log([0.5] * 5)}, "log-probabilities"),
        ({"pscore": [1, 1, 0, 1, 1]}, "row 2 is 0.*zero probability"),
        ({"pscore": [50] * 5}, "at most 1"),
        ({"step": [0, 1, 1, 0, 1]}, 'repeated in episode "7", but row 2'),
        ({"step": [0, 1, 3, 0, 1]}, 'gap in episode "7", but row 2'),
        ({"step": [0, 1, 2, 4, 5]}, 'start at 0.*episode "3"'),
        ({"step": ["01/02/2024"] * 5}, "ISO 8601"),
        ({"step": range(5), "episode": None}, "episode is not"),
        ({"step": [0, 40, 42, 0, 1]}, "no gap"),
        ({"terminal": [0, 0, 1, 0, 1], "episode": None}, "Give episode ids"),
        ({"terminal": [0, 1, 0, 0, 0]}, "row 1 is 1. Rows follow"),
        ({"terminal": ["no", "no", "maybe", "no", "no"]}, "true or false"),
        (
            {"state": pd.DataFrame({"price": ["1.5", "2", "tbd", "4", "5"]})},
            'row 2, column "price", is "tbd"',
        ),
        ({"state": pd.DataFrame({"price": ["$1", "$2", "$3", "$4", "$5"]})}, "plain numbers"),
        ({"state": np.zeros((5, 2001))}, "1 to 2,000 columns"),
        ({key: [] for key in BASE}, "no rows"),
    ],
)
def test_bad_logs_are_named(change, message):
    with pytest.raises(InputError, match=message):
        Logs(**BASE | change)


def likelihoods(logs, target):
    sample = TransitionDataset(logs, querying.query_policies(logs, {"target": target}, 0), 0).sample
    return sample.targets[0].likelihood[np.argsort(sample.reward)].tolist()


@pytest.mark.parametrize(
    ("actions", "target", "expected"),
    [
        (
            pd.Series(pd.Categorical(["red", "blue"], ["red", "blue"], True)),
            [[0.1, 0.9]] * 2,
            [0.1, 0.9],
        ),
        (
            ["red", "blue"],
            pd.DataFrame({"p_red": [0.1] * 2, "P_Blue": 0.7, "p_new": 0.2}),
            [0.1, 0.7],
        ),
        (["red", "blue"], ["red", "new"], [1, 0]),
        ([2, 10], pd.DataFrame({"p10": [0.1] * 2, "p2": 0.9}), [0.9, 0.1]),
        ([2, 10], pd.DataFrame({"a10_p": [0.1] * 2, "a2_p": 0.9}), [0.9, 0.1]),
        (["plan 1", "plan 2"], pd.DataFrame({"p_plan_2": [0.1] * 2, "p_plan_1": 0.9}), [0.9, 0.1]),
        (["red", "blue"], pd.DataFrame({"red_prob": [0.1] * 2, "blue_prob": 0.9}), [0.1, 0.9]),
        (["yes", "no"], pd.DataFrame({"p1": [0.1] * 2, "p0": 0.9}), [0.1, 0.9]),
        ([True, False], pd.DataFrame({"p_true": [0.1] * 2, "p_false": 0.9}), [0.1, 0.9]),
        ([1, 0], pd.DataFrame({"P(Yes)": [0.1] * 2, "P(No)": 0.9}), [0.1, 0.9]),
        (["true", "false"], [True, True], [1, 0]),
        (["item_10", "item_2"], pd.DataFrame({"p_2": [0.1] * 2, "p_10": 0.9}), [0.9, 0.1]),
        (["arm 2", "arm 1"], [[0.1, 0.9]] * 2, [0.9, 0.1]),
        ([0, 1], pd.DataFrame({"p2": [0.1] * 2, "p1": 0.9}), [0.9, 0.1]),
        (["007", "A1"], [7, 7], [1, 0]),
        ([0, 2], [[0.1, 0.2, 0.3, 0.4]] * 2, [0.1, 0.3]),
        ([501, 77], [[0.1, 0.9]] * 2, [0.9, 0.1]),
        ([501, 77], [77.0, 77.0], [0, 1]),
        ([501, 77], "uniform", [0.5, 0.5]),
        ([1, 0], lambda state: np.c_[state, 1 - state], [0.75, 0.5]),
    ],
)
def test_targets_are_matched_to_actions_in_the_order_given(actions, target, expected):
    logs = Logs([0.25, 0.5], actions, reward=[1, 2], episode=[9, 4])
    assert likelihoods(logs, target) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (np.full((5, 3), 0.3), "sum to 1, but the sum of row 0 is 0.89"),
        ([[2, -1, 0]] * 5, "softmax"),
        (np.full((4, 3), 1 / 3), "has 4 rows, but the logs have 5"),
        (np.full((5, 2), 0.5), "2 columns of probabilities, but the logs have 3 actions"),
        (
            pd.DataFrame({"p0": [0.5] * 5, "p2": 0.5, "p3": 0.0}),
            'no column for the logged action "1"',
        ),
        ([0.5] * 5, "a column for every action"),
        (lambda state: [0], "gave 1 rows for 5 states"),
        ("no/such/model", "not a column of the logs, a SavedModel"),
    ],
)
def test_bad_targets_are_named(target, message):
    with pytest.raises(InputError, match=message):
        list(querying.query_policies(Logs(**BASE), {"target": target}, 0))


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import recsim_ope.data", {"tensorflow"}),
        ("import recsim_ope", {"tensorflow", "pandas"}),
        # TensorFlow itself imports Keras, and Keras imports pandas and matplotlib if it finds them.
        (
            "import tensorflow; before = set(sys.modules); import recsim_ope.ops",
            {"keras", "tensorflow_probability", "pandas", "matplotlib"},
        ),
    ],
)
def test_imports_load_only_what_they_need(statement, unwanted):
    script = f"import sys; before = set(); {statement}; print(*set(sys.modules) - before)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True
    ).stdout.split()
    assert "recsim_ope" in loaded
    assert not unwanted & set(loaded)
