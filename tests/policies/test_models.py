"""Each library's model must give what it gives when its owner calls it."""

import keras
import lightgbm
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from recsim_ope import InputError, Logs, read_logs, stream_logs
from recsim_ope.policies import Always, Model, Scores
from recsim_ope.policies.querying import query_policies

ROWS, ACTIONS = 600, np.array(["call", "mail", "none"])
STATE = ["zip", "income", "home city", "Age"]  # No model takes them in this order.
TREES = {"n_estimators": 5, "min_child_samples": 3, "min_data_per_group": 3, "verbose": -1}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Age": rng.normal(size=ROWS),
            "income": np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(size=ROWS)),
            "home city": rng.choice(["Rome", "Oslo", "Lima"], ROWS),
            "zip": rng.choice([7, 30, 200], ROWS),
            "action": rng.choice(ACTIONS, ROWS),
            "reward": rng.random(ROWS),
        }
    )
    best = (frame.zip == 30) * 1 + ((frame["home city"] == "Oslo") | (frame.Age > 1))
    return frame.assign(best=ACTIONS[best])


@pytest.fixture(scope="module")
def logs(frame, tmp_path_factory):
    """From a file, which keeps no types, and with a column that the state takes as text."""
    path = tmp_path_factory.mktemp("models") / "logs.csv"
    frame.to_csv(path, index=False)
    return read_logs(path, STATE, categories="zip", action_order=ACTIONS)


def asked(logs, target):
    """[rows, actions] as the estimators get it."""
    chunks = query_policies(logs, {"it": target}, seed=0)
    return np.vstack([c.targets[0].vectors(np.arange(len(c.logs)), ACTIONS) for c in chunks])


def pipeline(last, *others):
    categories = OneHotEncoder(handle_unknown="ignore"), ["home city", "zip", *others]
    columns = make_column_transformer(categories, (SimpleImputer(), ["Age", "income"]))
    return make_pipeline(columns, last)


def test_a_pipeline_gets_the_original_columns(frame, logs, tmp_path):
    model = pipeline(LogisticRegression()).fit(frame, frame.best)  # It drops the reward itself.
    wanted = model.predict_proba(frame)
    frame.to_parquet(tmp_path / "logs.parquet")
    streamed = stream_logs(tmp_path / "logs.parquet", state=STATE, categories="zip")
    of_frames = Logs(frame[STATE], frame.action, frame.reward)
    for source in (logs, streamed, of_frames):
        np.testing.assert_allclose(asked(source, Model(model)), wanted, atol=1e-9)
    for bare in (model, model.predict_proba):
        np.testing.assert_allclose(asked(logs, bare), wanted, atol=1e-9)
    for greedy in (Scores(Model(model)), model.predict):
        assert (ACTIONS[asked(logs, greedy).argmax(1)] == model.predict(frame)).all()


def test_classes_name_the_actions_even_if_one_is_never_chosen(frame, logs):
    mailed = np.where(frame.Age > 0, "none", "mail")
    model = LogisticRegression().fit(frame[["Age"]], mailed)
    wanted = np.c_[np.zeros(ROWS), model.predict_proba(frame[["Age"]])]
    np.testing.assert_allclose(asked(logs, model), wanted, atol=1e-9)
    assert not asked(logs, Scores(model, temperature=5))[:, 0].any()


def test_lightgbm_gets_its_categories_back(frame, logs, tmp_path):
    cities = pd.CategoricalDtype(["Rome", "Lima", "Oslo"])
    typed = frame[STATE[::-1]].astype({"home city": cities, "zip": "category"})
    model = lightgbm.LGBMClassifier(**TREES, n_jobs=1).fit(typed, frame.best)
    assert model.feature_importances_[[1, 3]].all()
    model.booster_.save_model(tmp_path / "model.txt")
    for form in (model, Model(model.booster_), lightgbm.Booster(model_file=tmp_path / "model.txt")):
        np.testing.assert_allclose(asked(logs, form), model.predict_proba(typed), atol=1e-9)


@pytest.mark.parametrize("nest", [dict, lambda inputs: list(inputs.values())])
def test_keras_and_its_export_take_inputs_by_name(frame, logs, nest, tmp_path):
    kinds = {"Age": "float32", "home_city": "string", "zip": "int64"}
    inputs = {name: keras.Input((1,), dtype=kind, name=name) for name, kind in kinds.items()}
    city = keras.layers.StringLookup(vocabulary=["Oslo", "Rome"], output_mode="one_hot")
    code = keras.layers.IntegerLookup(vocabulary=[30, 7], output_mode="one_hot")
    parts = [inputs["Age"], city(inputs["home_city"]), code(inputs["zip"])]
    joined = keras.layers.Concatenate()([keras.ops.cast(part, "float32") for part in parts])
    model = keras.Model(nest(inputs), keras.layers.Dense(3, "softmax")(joined))
    columns = frame.rename(columns={"home city": "home_city"})
    wanted = model(nest({n: tf.constant(columns[[n]].to_numpy(), k) for n, k in kinds.items()}))
    model.export(tmp_path, verbose=False)
    for form in (model, Model(model), tmp_path, Model(tf.saved_model.load(tmp_path))):
        np.testing.assert_allclose(asked(logs, form), wanted, atol=1e-6)


def test_a_lone_input_is_the_column_of_its_name_or_else_the_state(frame):
    logs = read_logs(frame, "zip", action_order=ACTIONS)
    for name, column in (("Age", "Age"), ("state", "zip")):
        model = keras.Sequential([keras.Input((1,), name=name), keras.layers.Dense(3, "softmax")])
        wanted = model(frame[[column]].to_numpy())
        np.testing.assert_allclose(asked(logs, model), wanted, atol=1e-6)


def test_a_model_of_the_reward_is_asked_about_every_action(frame, logs):
    taught = frame.assign(reward=frame.action == "mail")
    model = pipeline(LinearRegression(), "action").fit(taught, taught.reward)
    assert (asked(logs, Scores(Model(model))) == [0, 1, 0]).all()
    with pytest.raises(InputError, match=r"Scores\(Model"):
        asked(logs, model)


def test_a_function_may_reorder_its_rows(frame, logs):
    def choose(rows):
        return rows.sort_values("Age").best

    for source in (logs, read_logs(frame.set_axis(frame.index // 2), STATE)):
        for function in (
            choose,
            lambda rows: rows.best[::-1],
            lambda rows: rows.groupby("zip").best.apply(lambda best: best),
        ):
            assert (ACTIONS[asked(source, Model(function)).argmax(1)] == frame.best).all()


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_a_file_gives_a_model_what_it_was_trained_on(frame, ending, tmp_path):
    rng = np.random.default_rng(0)
    table = frame.assign(
        at=rng.choice(["2024-01-06T23:00:00-05:00", "2024-01-06T08:00:00-05:00"], ROWS),
        day=rng.choice(["2024-01-06", "2024-01-07"], ROWS),
        member=rng.choice(np.array([True, False, np.nan], object), ROWS),
        code=rng.choice(["11", "12"], ROWS),
    )
    path, names = tmp_path / f"logs.{ending}", ["at", "day", "member", "code"]
    writers = {
        "csv": lambda: table.to_csv(path, index=False, na_rep="NULL"),
        "jsonl": lambda: table.to_json(path, orient="records", lines=True),
        "parquet": lambda: table.to_parquet(path),
    }
    writers[ending]()
    logs = read_logs(path, "Age")
    encoder = OneHotEncoder(handle_unknown="ignore")
    model = make_pipeline(encoder, LogisticRegression()).fit(table[names], table.best)
    np.testing.assert_allclose(asked(logs, model), model.predict_proba(table[names]), atol=1e-9)
    late = Model(lambda rows: np.where(pd.to_datetime(rows["at"]).dt.hour == 23, "call", "mail"))
    assert (asked(logs, late)[:, 0] == table["at"].str.contains("T23")).all()


def test_searches_and_nested_pipelines_are_looked_into(frame, logs):
    typed = frame[STATE].astype({"home city": "category", "zip": "category"})
    trees = make_pipeline("passthrough", lightgbm.LGBMClassifier(**TREES, n_jobs=1))
    for inner, rows in ((trees, typed), (make_pipeline(pipeline(LogisticRegression())), frame)):
        model = GridSearchCV(inner, {}, cv=2).fit(rows, frame.best)
        np.testing.assert_allclose(asked(logs, model), model.predict_proba(rows), atol=1e-9)
    reordered = read_logs(frame, STATE, action_order=ACTIONS[::-1])
    best = asked(reordered, Scores(model.decision_function)).argmax(1)
    assert (ACTIONS[best] == model.predict(frame)).all()


def one_input(name, dtype):
    given = keras.Input((1,), dtype=dtype, name=name)
    return Model(keras.Model({name: given}, keras.layers.Identity()(given)))


def test_always(logs):
    assert (asked(logs, Always("none")) == [0, 0, 1]).all()
    doses = Logs(None, [[0.5, 0.1]] * 3, [1, 2, 3])
    (chunk,) = query_policies(doses, {"a": Always([1, 2]), "b": Always("1,2")}, seed=0)
    assert [target.values.tolist() for target in chunk.targets] == [[[1, 2]] * 3] * 2


def unnamed(model, frame):
    return model.fit(frame[["Age", "zip"]].to_numpy(), frame.best)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda f: unnamed(LogisticRegression(max_iter=900), f),
            "does not say which columns.*wrap",
        ),
        (lambda f: unnamed(lightgbm.LGBMClassifier(**TREES), f), "does not say which columns"),
        (lambda f: lambda rows: rows["best"], r"wrap it: policies\.Model"),
        (lambda f: lambda rows: rows.best, r"wrap it: policies\.Model"),
        (lambda f: Model(lambda rows: rows["reward"]), '"reward", which is not a column that a'),
        (lambda f: LogisticRegression().fit(f[["reward"]], f.best), '"reward", which is not'),
        (lambda f: LogisticRegression().fit(f[["Age"]], f["home city"]), "classes must be actions"),
        (lambda f: Model(lambda rows: rows.reward), '"reward", which is not'),
        (lambda f: Model(lambda rows: rows[["Age", "action"]]), '"action", which is not'),
        (lambda f: one_input("Age", "string"), "be text.*`categories`"),
        (lambda f: one_input("Age", "int32"), "fit the type int32"),
        (
            lambda f: Scores(
                pipeline(LogisticRegression(), "action").fit(
                    f, np.where(f.Age > 0, "click", "no_click")
                )
            ),
            "which of the classes",
        ),
        (lambda f: Always("mial"), 'Did you mean "mail"'),
    ],
)
def test_what_cannot_be_asked_says_why(frame, logs, make, message):
    with pytest.raises(InputError, match=message):
        asked(logs, make(frame))
