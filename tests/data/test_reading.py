import numpy as np
import pandas as pd
import pytest

from recsim_ope import InputError, read_logs

CLEAN = """episode,step,obs_a,obs_b,action,reward,terminal,pscore
1,0,0.5,NA,up,1.25,false,0.5
1,1,-1.5,FR,down,0,true,0.25
10,0,2,DE,up,3.5,false,0.125
2,0,0.25,FR,up,-2,true,1
"""
FRAME = pd.DataFrame(
    {
        "episode": [1, 1, 10, 2],
        "step": [0, 1, 0, 0],
        "obs_a": [0.5, -1.5, 2, 0.25],
        "obs_b": ["NA", "FR", "DE", "FR"],
        "action": ["up", "down", "up", "up"],
        "reward": [1.25, 0, 3.5, -2],
        "terminal": [False, True, False, True],
        "pscore": [0.5, 0.25, 0.125, 1],
    }
)
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def check(logs):
    order = logs.episodes.order
    assert logs.episodes.ids.tolist() == [1, 2, 10]
    assert logs.state[order].tolist() == [
        [0.5, 0, 0, 1],
        [-1.5, 0, 1, 0],
        [0.25, 0, 1, 0],
        [2, 1, 0, 0],
    ]
    assert logs.action[order].tolist() == ["up", "down", "up", "up"]
    assert logs.reward[order].tolist() == [1.25, 0, -2, 3.5]
    assert logs.terminal[order].tolist() == [False, True, True, False]
    assert logs.pscore[order].tolist() == [0.5, 0.25, 1, 0.125]


def read_text(tmp_path, text, **columns):
    (tmp_path / "logs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_logs(tmp_path / "logs.csv", **{"state": "obs_*"} | columns)


@pytest.mark.parametrize(
    "name",
    [
        "a.csv",
        "a.csv.gz",
        "a.tsv",
        "a.tsv.gz",
        "a.parquet",
        "a.jsonl",
        "a.jsonl.gz",
        "a.npz",
        "A.CSV",
    ],
)
def test_every_format(name, tmp_path):
    path = tmp_path / name
    if "parquet" in name:
        FRAME.to_parquet(path)
    elif "jsonl" in name:
        FRAME.to_json(path, orient="records", lines=True)
    elif "npz" in name:
        np.savez(path, gamma=0.9, truth=[1, 2], **FRAME.to_dict("list"))
    else:
        FRAME.to_csv(path, sep="\t" if "tsv" in name else ",")
    check(read_logs(path, state="obs_*"))


def test_a_dataframe_and_a_glob(tmp_path):
    check(read_logs(FRAME, state=["obs_a", "obs_b"]))
    check(read_logs(FRAME.set_index(["episode", "step"]), state="obs_*"))
    check(read_logs(FRAME.convert_dtypes(), state="*"))
    FRAME[:1].to_csv(tmp_path / "1.csv")
    FRAME[1:].rename(columns=str.upper).to_parquet(tmp_path / "2.parquet")
    check(read_logs(tmp_path / "*", state="obs_*"))


SPREADSHEETS = {
    "semicolons and decimal commas": EUROPEAN,
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "semicolons and points": CLEAN.replace(",", ";"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "headers in another case": HEADER.title().replace(",", " , ") + "".join(ROWS),
    "spaces around cells": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,,\n  \n"),
    "a title": "Reward, by episode\n\n" + CLEAN,
    "a padded title": "Q3 export;;;;;;;\n" + EUROPEAN,
    "TRUE": CLEAN.replace("true", "TRUE").replace("false", "FALSE"),
    "yes": CLEAN.replace("true", "Yes").replace("false", "no"),
    "1": CLEAN.replace("true", "1").replace("false", "0"),
    "shuffled": HEADER + "".join(ROWS[::-1]),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
}


@pytest.mark.parametrize("text", SPREADSHEETS.values(), ids=SPREADSHEETS)
def test_a_spreadsheet_reads_as_a_clean_file(text, tmp_path):
    check(read_text(tmp_path, text))


@pytest.mark.parametrize(
    "words", [("TRUE", "FALSE"), (" True", " False"), ("yes", "no"), ("1", "0")]
)
def test_every_spelling_of_a_flag_gives_one_state(words, tmp_path):
    logs = read_text(tmp_path, "obs_on,action,reward\n{},0,1\n{},1,0\n".format(*words))
    assert logs.state.tolist() == [[1], [0]]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv", "a.npz", None])
def test_a_vector_in_one_column(name, tmp_path):
    frame = pd.DataFrame({"state": [[1.0, 2], [3, 4.5]], "action": [[0.5], [0.25]], "reward": 1})
    writers = {
        "a.parquet": frame.to_parquet,
        "a.csv": frame.to_csv,
        "a.jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
        "a.npz": lambda path: np.savez(path, **frame.to_dict("list")),
    }
    if name:
        writers[name](tmp_path / name)
    logs = read_logs(tmp_path / name if name else frame)
    assert (logs.state.tolist(), logs.action.tolist()) == ([[1, 2], [3, 4.5]], [[0.5], [0.25]])


@pytest.mark.parametrize(
    "ids", [("07", "7"), ("12345678901234567890123", "12345678901234567890124"), ("1e3", "1000")]
)
def test_ids_that_look_like_one_number_stay_apart(ids, tmp_path):
    logs = read_text(
        tmp_path,
        "obs_a,action,reward\n0,{},1\n0,{},0\n".format(*ids),
        categories=["action"] * ("e" in ids[0]),
    )
    assert logs.action.tolist() == list(ids)
    assert (
        len(
            read_text(
                tmp_path, "episode,obs_a,action,reward\n{},0,0,1\n{},0,1,0\n".format(*ids)
            ).episodes
        )
        == 2
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3.5", ""), r'row 4 of .*logs.csv, column "reward", is empty.*Fill it in'),
        (
            "Title\n\n" + CLEAN.replace("3.5", "high").replace("\n10", "\n\n10"),
            r'row 7 of .*"reward", is "high"',
        ),
        (EUROPEAN.replace("3,5", "n/a"), r'row 4 of .*"reward", is "n/a"'),
        (CLEAN + ROWS[0], r'repeated in episode "1", but row 6 of .*"step"'),
        (CLEAN.replace("1,1,", "1,2,"), r'gap in episode "1", but row 3 of'),
        (CLEAN.replace("1.25,false", "1.25,true"), r'row 2 of .*"terminal", is True. Rows follow'),
        (
            CLEAN.replace("0.125", "-2.08"),
            r'row 4 of .*"pscore", is -2.08. If these are log-probabilities',
        ),
        (CLEAN.replace("-1.5", "?"), r'row 3 of .*"obs_a", is "\?"'),
        (CLEAN.replace("reward", "rewrad"), 'no column "reward".*Did you mean "rewrad"'),
        (CLEAN.replace("episode", "episode_id"), 'Did you mean "episode_id"'),
        (CLEAN.replace("pscore", "reward "), "more than one column"),
        (
            'obs_a,action,reward\n0,0,"1,234"\n0,0,5\n',
            'Row 2 of .*"reward", is 1,234, and it is ambiguous',
        ),
        (
            "obs_a;action;reward\n0,5;0;1.234\n0;0;5\n",
            'Row 2 of .*"reward", is 1.234, and it is ambiguous',
        ),
        ("obs_a;action;reward\n0,5;0;1.000\n0;0;5\n", "it is ambiguous"),
        ("obs_a;action;reward\n1;0;1.250\n0;0;980\n", "is 1.250, and it is ambiguous"),
        ('obs_a,action,reward\n"[1, 2]",0,0\n"[3, None]",0,0\n', "plain numbers, but row 3"),
        (CLEAN.replace("step", "steps"), 'Did you mean "steps"'),
        (CLEAN.replace("episode", "episode_number"), 'Did you mean "episode_number"'),
        (CLEAN[:-8], "Expected 8 columns, got 6"),
        (CLEAN.replace("FR", "Né").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (HEADER, "no rows"),
        ("", "empty"),
    ],
)
def test_what_is_wrong_is_pointed_at(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


def test_a_glob_types_its_files_alike(tmp_path):
    (tmp_path / "a.csv").write_text("episode,state,action,reward\n008,01,0,1\n")
    (tmp_path / "b.csv").write_text("episode,state,action,reward\n008,01,0,1\n00a,3+,0,1\n")
    with pytest.raises(InputError, match=r"as it is in other files, but row 3 of .*b.csv"):
        read_logs(tmp_path / "*.csv")
    logs = read_logs(tmp_path / "*.csv", categories="state")
    assert (logs.episodes.ids.tolist(), logs.state.tolist()) == (["008", "00a"], [[0], [0], [1]])


def test_a_json_object_is_several_columns(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"state": {"a": 1, "b": 2}, "action": 0, "reward": 1}')
    assert read_logs(tmp_path / "a.jsonl", state="state.*").state.tolist() == [[1, 2]]


def test_an_error_names_the_one_file_of_a_glob(tmp_path):
    FRAME[:2].to_parquet(tmp_path / "a.parquet")
    FRAME[2:].assign(reward=[1, None]).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"row 2 of .*b\.parquet"):
        read_logs(tmp_path, state="obs_*")


@pytest.mark.parametrize(
    "name", ["a.parquet", "a.npz", "a.jsonl", "a.csv.gz", "a.xlsx", "missing*"]
)
def test_a_foreign_or_missing_file_is_named(name, tmp_path):
    if "*" not in name:
        (tmp_path / name).write_text("not what its name says")
    with pytest.raises(InputError, match=name):
        read_logs(tmp_path / name)


def test_a_trailing_minus_does_not_turn_numbers_into_categories(tmp_path):
    (tmp_path / "logs.csv").write_text("state,action,reward\n0.5-,a,1\n0.25-,b,0\n1.5,a,1\n")
    with pytest.raises(InputError, match=r"0\.5-"):
        read_logs(tmp_path / "logs.csv")
