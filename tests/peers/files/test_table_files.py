"""Parquet and CSV files, as pyarrow, pandas, polars and spreadsheets write them."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import tdreduce


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_episodes_by_a_glob_a_folder_or_a_list(client, tmp_path):
    state = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    frame = pd.DataFrame({"obs.state": list(state), "task": list("abc") * 10, "r": np.arange(30)})
    (folder := tmp_path / "data [1]").mkdir()
    (folder / "_SUCCESS").touch()
    paths = [folder / f"{number}.parquet" for number in range(4)]
    frame.iloc[[0, 1, 2, 3, 4, 5, 6]].to_parquet(paths[0], index=True, row_group_size=3)
    pq.write_table(pa.Table.from_pandas(frame, preserve_index=False)[:0], paths[1])
    pl.from_pandas(frame[7:20]).select("r", "task", "obs.state").write_parquet(paths[2])
    frame[20:].astype({"r": float}).to_parquet(paths[3])
    for data in (tdreduce.open("data*/*.parquet"), tdreduce.open(paths), folder):
        result = client.std(data, dim=0, weights="r")
        assert list(result) == ["obs.state", "task"]
        expected = np.cov(state.T.astype(float), fweights=range(30)).diagonal() ** 0.5
        assert_allclose(result["obs.state"], expected, 2**-23)
        assert list(result["task"]) == result["task"].to_pylist() == list(frame["task"])
        assert client.cumsum(data, select="r")["r"].tolist() == frame["r"].cumsum().tolist()
    assert client.evaluate(lambda t: t["r"].sum(), folder, select="r") == 435


def test_files_need_agree_only_on_what_is_read(client):
    pq.write_table(pa.table({"x": [1], "t": [2**60 + 1], "id": [1], "new": [1]}), "a.parquet")
    pq.write_table(pa.table({"x": [None], "t": [0.5], "id": ["b"]}), "b.parquet")
    files = tdreduce.open("*.parquet")
    assert client.count(files, select="x*") == {"x": 1}
    for key, complaint in (("t", "a.parquet"), ("id", "int64 in .* string in"), ("new", "lacks")):
        with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
            client.sum(files, select=key)


CLEAN = "name,a,b\nZoë,1,1200\nBo,2.5,7\n"
SEMICOLONS = CLEAN.replace(",", ";")
# Each with the options that it needs, and what is said without them.
FORMS = {
    "clean": (CLEAN, {}, None),
    "Excel": ("\ufeff" + CLEAN.replace("\n", "\r\n") + ",,\r\n", {}, None),
    "semicolons": (SEMICOLONS, {}, None),
    "tabs": (CLEAN.replace(",", "\t"), {}, None),
    "title": ("Results\n\n" + CLEAN, {}, None),
    "gaps": (CLEAN + "#N/A,NA,\n", {}, None),
    "a name that begins with #": (CLEAN.replace("Zoë", "#1"), {}, None),
    "a date": (CLEAN.replace("Zoë", "15.01.2024"), {}, None),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, "encoding"),
    "Latin-1": (CLEAN.encode("latin-1"), {"encoding": "latin-1"}, "encoding"),
    "decimal comma": (SEMICOLONS.replace(".", ","), {"decimal_separator": ","}, "'a'.*'2,5'"),
    "thousands": (CLEAN.replace("1200", '"1,200"'), {"thousands": ","}, "'b'.*'1,200'"),
    "thousands points": (
        SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
        {"thousands": ".", "decimal_separator": ","},
        "1.200 in the column 'b'",
    ),
    "dashes": (CLEAN + "Al,-,-\n", {"nullstr": ["-"]}, "'a'.*'-'"),
    "totals": (CLEAN + "Total:,3.5,1207\n", {"skipfooter": 1}, "looks like totals"),
    "padded title": ("Results,,\n,,\n" + CLEAN, {"skip": 2}, "skip="),
    "no header": (CLEAN[9:], {"names": ["name", "a", "b"], "header": False}, "header=False"),
    "two line ends": (CLEAN.replace("\n", "\r\n", 2), {"strict_mode": False}, "CRLF"),
    "spaces": (CLEAN.replace(",", " "), {"sep": " "}, "sep="),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_file_is_read_right_or_refused_with_the_remedy(client, tmp_path, form):
    content, options, complaint = FORMS[form]
    path = tmp_path / "t[1].CSV"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if complaint:
        with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
            client.mean(path)
    result = client.mean(tdreduce.open(path, **options))
    assert (result["a"], result["b"], result["name"][1].as_py()) == (1.75, 603.5, "Bo")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "it is empty"),
        ("a,b\n", "has no rows"),
        ("a,b\n1,2\n3\n4,5\n", "more or fewer fields"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n", "as many fields"),
        ("a,b\n1,12 kg\n2,3 kg\n", "'12 kg'"),
        ("a,b\n1,1\n1,2\n1,3\n1,4\n4,10\n", "totals"),
    ],
)
def test_a_csv_file_that_would_mislead_is_refused(client, tmp_path, content, complaint):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(tdreduce.InvalidArgumentError, match=f"t.csv.*{complaint}"):
        client.mean(tdreduce.open("t.csv"))


def test_types_come_from_all_rows_of_all_files(client, tmp_path):
    (tmp_path / "0.csv").write_text("a,b\n" + "1,\n" * 30_000 + "1.5,\n")
    (tmp_path / "1.csv.gz").write_bytes(gzip.compress(b"b,a\ninf,1\n20,2\n30,3\n"))
    (tmp_path / "2.csv").write_text("a,b\n")
    assert client.sum(tdreduce.open("*.csv*")) == {"a": 30_007.5, "b": np.inf}


def test_a_format_may_be_named(client, tmp_path):
    pd.DataFrame({"a": [1, 2, 3], "b": [10, 20, 30]}).to_csv("t.txt", index=False)
    assert client.mean(tdreduce.open("t.txt", format="csv")) == {"a": 2, "b": 20}
    (tmp_path / "t.parquet").write_text("a\n1\n")
    for call, complaint in (
        (lambda: client.mean(tdreduce.open("t.parquet")), "t.parquet.*Parquet"),
        (lambda: tdreduce.open(["t.parquet", "none*.parquet"]), "'none.*' names no"),
        (lambda: tdreduce.open("t.*"), "not of one format"),
        (lambda: tdreduce.open("t.parquet", sep=";"), "no option 'sep'"),
        (lambda: client.mean([tmp_path / "t.parquet"]), "never stacked"),
        (lambda: client.mean(tdreduce.open("t.txt", "csv", colour=1)), "colour"),
    ):
        with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
            call()
