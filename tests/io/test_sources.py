"""Logs as Spark, BigQuery, pandas and spreadsheets really write them."""

import decimal
import json
import pathlib

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet
import pytest

from recsim_ope import InputError, read_logs, stream_logs
from recsim_ope.cli.main import main
from recsim_ope.data import shards
from recsim_ope.policies import forms

FILES = pathlib.Path(__file__).parents[1] / "files"
ROW = np.arange(12)
FRAME = pd.DataFrame({"state": ROW / 4, "action": ROW % 3, "reward": ROW * 1.0})


def rows(logs):
    """[state, reward] of each row, from logs in memory or streamed."""
    return np.vstack([np.c_[chunk.state, chunk.reward] for chunk in logs.chunks]).tolist()


WANTED = rows(read_logs(FRAME))


def put(frame, path, form="parquet"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if form == "parquet":
        frame.to_parquet(path)
    elif form == "csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)


@pytest.fixture(params=[read_logs, stream_logs])
def read(request, monkeypatch):
    monkeypatch.setattr(shards, "CHUNK_ROWS", 5)
    return request.param


def test_a_partitioned_directory_gives_the_true_value(tmp_path, capsys):
    rng = np.random.default_rng(0)
    is_german = rng.random(4_000) < 0.5
    action = (rng.random(4_000) < np.where(is_german, 0.9, 0.1)) * 1
    frame = pd.DataFrame(
        {
            "obs_age": rng.normal(size=4_000),
            "obs_country": np.where(is_german, "DE", "Côte d'Ivoire"),
            "action": action,
            "reward": 1.0 * (rng.random(4_000) < np.where(is_german, 0.9, 0.1)),
            "new": 1,
        }
    )
    frame.to_parquet(tmp_path / "lake", partition_cols=["obs_country"])
    for flag in ("--stream", "--nostream"):
        arguments = ["--logs", tmp_path / "lake", "--state", "obs_*", "--target", "new", flag]
        assert main(["evaluate", *map(str, arguments), "--base_dir", str(tmp_path / "out")]) == 0
        assert "obs_country (2 categories)" in capsys.readouterr().out
        low, high = json.loads((tmp_path / "out/results.json").read_text())["new"]["interval"]
        assert 0.4 < low < 0.5 < high < 0.6


@pytest.mark.parametrize("pattern", ["", "*", "*/*/*.parquet", "**/*.parquet"])
def test_partitions_are_those_that_pandas_gives(read, pattern, tmp_path):
    frame = FRAME.assign(obs_hour=ROW % 4 * 5, obs_x=ROW**2).drop(columns="state")
    frame.to_parquet(tmp_path, partition_cols=["obs_hour", "action"])
    found = read(tmp_path / pattern, state=["obs_x", "obs_hour"])
    wanted = read_logs(pd.read_parquet(tmp_path), state=["obs_x", "obs_hour"])
    assert (sorted(rows(found)), found.summary()) == (sorted(rows(wanted)), wanted.summary())
    listed = read(sorted(tmp_path.rglob("*.parquet")), state=["obs_x", "obs_hour"])
    assert sorted(rows(listed)) == sorted(rows(wanted))


@pytest.mark.parametrize("pattern", ["", "*", "*.parquet", "**/*.parquet", "**"])
def test_each_committed_row_is_read_once(read, pattern, tmp_path):
    put(FRAME[:5], tmp_path / "day_2.parquet/part-0.parquet")
    put(FRAME[5:], tmp_path / "day_10.parquet/part-0.parquet")
    put(FRAME[:0], tmp_path / "day_10.parquet/part-1.parquet")
    put(FRAME, tmp_path / "_temporary/0/part-0.parquet")
    put(FRAME, tmp_path / "day_2.parquet/_temporary/part-0.parquet")
    for name in (
        "_SUCCESS",
        "day_10.parquet/part-2.parquet",
        "day_2.parquet/_SUCCESS",
        "day_2.parquet/.part-0.parquet.crc",
    ):
        (tmp_path / name).touch()
    assert rows(read(tmp_path / pattern)) == WANTED
    assert rows(read(f"{tmp_path.as_uri()}/{pattern}")) == WANTED


@pytest.mark.parametrize("marker", ["_delta_log/0.json", ".hoodie/x", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("source", ["", "table", "table/data/*/*/*.parquet", "table/data/day=1"])
def test_a_table_that_keeps_deleted_rows_is_refused(marker, source, tmp_path):
    put(FRAME, tmp_path / "table/data/day=1/Xa/part-0.parquet")
    put(FRAME, tmp_path / "table" / marker, "json")
    with pytest.raises(InputError, match="rows that were deleted"):
        read_logs(tmp_path / source)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *((f"part-{{}}{end}", "parquet") for end in ("", ".pq", ".parquet.gzip", ".c000")),
        *((f"part-{{}}{end}", "csv") for end in ("", ".csv", ".gz", ".csv.bz2", ".csv.xz")),
        *((f"part-{{}}{end}", "json") for end in ("", ".json", ".jsonl.gz")),
        ("a.csv-0000{}-of-00003", "csv"),
        ("{}.csv.zip", "csv"),
    ],
)
def test_a_directory_of_parts_with_an_empty_one(name, form, tmp_path):
    for number, part in enumerate([FRAME[:5], FRAME[:0], FRAME[5:]]):
        put(part, tmp_path / name.format(number), form)
    for sidecar in ("README.md", "README.txt", "schema.json", "query-manifest.csv"):
        (tmp_path / sidecar).write_text("{}\nabout")
    logs = read_logs(tmp_path)
    assert rows(logs) == WANTED
    assert "not read as logs" in logs.summary()


@pytest.mark.parametrize(
    ("name", "codec"), [("A.CSV.GZ", "gzip"), ("a.csv.zst", "zstd"), ("a", "gzip")]
)
def test_compression(name, codec, tmp_path):
    with pa.output_stream(tmp_path / name, codec) as file:
        file.write(FRAME.to_csv(index=False).encode())
    (tmp_path / "empty.csv").touch()
    assert rows(read_logs(tmp_path / name)) == rows(read_logs(tmp_path)) == WANTED


def test_a_directory_with_two_formats_is_asked_about(tmp_path):
    put(FRAME, tmp_path / "logs.csv", "csv")
    put(FRAME, tmp_path / "logs.parquet")
    with pytest.raises(InputError, match="several formats") as raised:
        read_logs(tmp_path)
    assert rows(read_logs(str(raised.value).split('"')[1])) == WANTED


def test_other_tables(tmp_path):
    FRAME.to_feather(tmp_path / "a.feather")
    sources = tmp_path / "a.feather", pa.table(FRAME), polars.from_pandas(FRAME), dict(FRAME)
    assert [rows(read_logs(source)) for source in sources] == [WANTED] * 4
    words = polars.DataFrame({"state": ["a", "b"], "action": ["x", "y"], "reward": [1, 2]})
    assert rows(read_logs(words)) == [[0, 1], [1, 2]]


def test_a_sharded_tfrecord(tmp_path):
    from recsim_ope import slate

    whole = FILES / "recsim_episodes.tfrecord.gz"
    (tmp_path / "a.tfrecord-00000-of-00001").write_bytes(pa.input_stream(whole).read())
    assert len(slate.read_logs(next(tmp_path.iterdir()))) == len(slate.read_logs(whole))


def test_structs_two_deep(read, tmp_path):
    frame = FRAME.assign(state=[{"user": {"age": x}} for x in FRAME["state"]])
    put(frame, tmp_path / "a.parquet")
    for state in ("state.user.age", "state.*", "state"):
        assert rows(read(tmp_path, state=state)) == rows(read_logs(frame, state=state)) == WANTED


def test_a_spark_vector(read, tmp_path):
    dense = [{"type": 1, "size": None, "indices": None, "values": [x]} for x in FRAME["state"]]
    put(FRAME.assign(state=dense), tmp_path / "a.parquet")
    assert rows(read(tmp_path)) == WANTED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", 'state,action,reward,note\n0,0,1,"5\\""\n0,0,2,b\n', "Row 2 .* opens a quote"),
        ("a.jsonl", '{"state": 0, "action": 0, "reward": "1,234"}', "reward must be a finite"),
        ("a.csv", "state,action,reward\n0,a,1\n0,b,1\n0,\\N,1\n", "action must be given"),
        (
            "a.csv",
            "state,action,reward\n" + "".join(f"-,0,1\n-,0,1\n{n}.5,0,1\n" for n in ROW),
            "rest of its",
        ),
    ],
    ids=["quote", "thousands", "null action", "dashes"],
)
def test_what_would_be_misread_is_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_logs(tmp_path / name)


def test_a_comma_in_a_name(tmp_path, capsys):
    frame = FRAME.rename(columns={"state": "Price, USD"}).assign(age=1.5, **{"new, v2": 1})
    put(frame, tmp_path / "a.csv", "csv")
    arguments = ["--logs", str(tmp_path / "a.csv"), "--state", "age,Price, USD"]
    assert (
        main(["evaluate", *arguments, "--target", "it=new, v2", "--base_dir", str(tmp_path)]) == 0
    )
    assert "age, Price, USD" in capsys.readouterr().out


def test_bigquerys_json(tmp_path):
    times = [f"2024-01-01 00:00:{second} UTC" for second in ("30.5", "10", "20")]
    lines = [
        {"episode": "7", "step": time, "state": str(n), "action": "1", "reward": str(n)}
        for n, time in enumerate(times)
    ]
    (tmp_path / "000000000000").write_text("\n".join(map(json.dumps, lines)))
    logs = read_logs(tmp_path)
    assert (rows(logs), logs.step.tolist()) == ([[0, 0], [1, 1], [2, 2]], [2, 0, 1])
    assert logs.facts.actions.tolist() == [1]


@pytest.mark.parametrize("word", ["NULL", "NA", "\\N", None])
def test_a_column_of_mostly_missing_numbers(word, read, tmp_path):
    frame = FRAME.assign(state=[word] * 9 + ["1.5", "2.5", "8"])
    wanted = np.c_[[4] * 9 + [1.5, 2.5, 8], ROW < 9, ROW].tolist()
    put(frame, tmp_path / "a.csv", "csv")
    put(frame, tmp_path / "a.jsonl", "json")
    put(frame, tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.csv", tmp_path / "a.jsonl"):
        assert rows(read_logs(source)) == wanted
    assert rows(read(tmp_path / "a.parquet")) == wanted


def test_a_missing_number_is_information_and_is_served(tmp_path):
    import tensorflow as tf

    from recsim_ope.learners import DiscreteDiceStateActionWightValueLearning as Learner

    state = np.tile([np.nan, 1, 2, 3], 50)
    logs = read_logs(pd.DataFrame({"state": state, "action": 0, "reward": 5 * np.isnan(state)}))
    Learner().fit_logs(logs, "uniform").save(tmp_path / "q", tmp_path / "w")
    Learner().load(tmp_path / "q", tmp_path / "w").export(tmp_path / "model")
    model = tf.saved_model.load(tmp_path / "model")
    served = model.signatures["columns"](state=np.float32([np.nan, 2]), action=np.int32([0, 0]))
    np.testing.assert_allclose(served["value"], [5, 0], atol=0.01)


@pytest.mark.parametrize("kind", [pa.decimal128(38, 0), pa.uint64()], ids=["decimal", "unsigned"])
@pytest.mark.parametrize("last", [7, 2**63 + 1])
def test_ids_of_any_integer_type_stay_distinct(kind, last, read, tmp_path):
    ids = [5] * 6 + [last, last + 1] * 3
    column = pa.array([*map(decimal.Decimal, ids)] if kind != pa.uint64() else ids, kind)
    table = pa.table(FRAME[["state", "reward"]])
    for name in ("action", "episode", "new"):
        table = table.append_column(name, column)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    for logs in (read(tmp_path), read_logs(table.to_pandas())):
        assert sorted(map(int, logs.facts.actions)) == [5, last, last + 1]
        assert (logs.facts.episodes, logs.facts.longest) == (3, 6)
    for chunk in read(tmp_path).chunks:
        chosen = forms.as_policy("new", chunk, "target", 0).distribution(chunk)
        assert chosen.labels[chosen.values].tolist() == chunk.action.tolist()


def test_a_column_that_files_disagree_about_does_not_vanish(read, tmp_path):
    put(FRAME.assign(state_2=1.0), tmp_path / "a.parquet")
    put(FRAME.assign(state_2=[[1.0]] * 12), tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r'"state_2" is double in .*a.parquet but list'):
        read(tmp_path, state="state*")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_another_encoding_is_named_and_can_be_given(encoding, name, tmp_path):
    frame = FRAME.assign(action=["thé", "café"] * 6)
    as_json = frame.to_json(orient="records", lines=True, force_ascii=False)
    (tmp_path / name).write_text(frame.to_csv() if "csv" in name else as_json, encoding)
    with pytest.raises(InputError, match=f'encoding.*"{encoding}"'):
        read_logs(tmp_path / name)
    assert read_logs(tmp_path / name, encoding=encoding).facts.actions.tolist() == ["café", "thé"]
    with pytest.raises(InputError, match="unknown encoding"):
        read_logs(tmp_path / name, encoding="nonsense")


def remedy_in(raised):
    """The Python statement that ends a message."""
    return str(raised.value).rpartition(": ")[2].removesuffix(".")


def test_two_levels_of_column_names():
    frame = FRAME.set_axis(pd.MultiIndex.from_product([FRAME.columns, [""]]), axis=1)
    with pytest.raises(InputError, match="2 levels") as raised:
        read_logs(frame)
    exec(remedy_in(raised), {"frame": frame})
    assert rows(read_logs(frame)) == WANTED


def test_a_list_of_objects():
    path = FILES / "context_list_of_objects.jsonl"
    with pytest.raises(InputError, match="not a list of objects") as raised:
        read_logs(path, state="c.*")
    frame = pd.json_normalize([json.loads(line) for line in path.read_text().splitlines()])
    exec(remedy_in(raised), {"frame": frame})
    assert read_logs(frame, state="sky").facts.columns[0].categories == ["blue", "grey"]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv", None])
def test_a_row_for_each_episode(name, tmp_path):
    frame = pd.DataFrame(
        {
            "state": [[[0.0], [1], [2]], [[5.0], [6], [7], [8]]],
            "country": ["DE", "FR"],
            "action": [[0, 1], [1, 1, 0]],
            "reward": [[1.0, 2], [3.0, 4, 5]],
        }
    )
    if name:
        put(frame, tmp_path / name, name.partition(".")[2])
    for read in [read_logs, stream_logs][: 1 + (name == "a.parquet")]:
        logs = read(tmp_path / name if name else frame, state=["state", "country"])
        assert rows(logs) == [[0, 0, 1], [1, 0, 2], [5, 1, 3], [6, 1, 4], [7, 1, 5]]
        assert (logs.facts.episodes, logs.facts.actions.tolist()) == (2, [0, 1])
