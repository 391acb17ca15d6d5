"""Tables of pyarrow, pandas, polars, DuckDB and Hugging Face, against NumPy and pandas."""

import decimal
import sys

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce
from tdreduce._inputs.tables import columns, spool, streams

ROWS = 41


def holes(rng, *shape):
    return np.ma.masked_array(rng.normal(size=shape), rng.random(shape) < 0.2)


def make_table():
    """A table with nulls at every level, and its columns as masked arrays."""
    rng = np.random.default_rng(0)
    x, grid, reward, points = (holes(rng, ROWS, *s) for s in ((), (2, 3), (), (2,)))
    n = (holes(rng, ROWS) * 100).astype(np.int64)
    keep = rng.random(ROWS) < 0.7
    grids, nexts = grid.tolist(), [{"reward": r, "note": "a"} for r in reward.tolist()]
    grids[3], grids[7][1], nexts[5] = None, None, None
    grid[3] = grid[7, 1] = reward[5] = np.ma.masked
    table = pa.table(
        {
            "x": x.tolist(),
            "name": [f"row {row}" for row in range(ROWS)],
            "n": n.tolist(),
            "grid": grids,
            "next": nexts,
            "points": [[{"y": y} for y in row] for row in points.tolist()],
            "keep": keep,
        }
    )
    expected = {"x": x, "n": n, "grid": grid, "next.reward": reward, "points.y": points}
    return table, expected | {"keep": np.ma.masked_array(keep)}


TABLE, COLUMNS = make_table()


class OnlyOnce:
    """A table that has only Arrow's stream interface, and fails if it is read twice."""

    def __init__(self, table):
        self._reader = table.to_reader(7)

    def __arrow_c_stream__(self, requested_schema=None):
        return vars(self).pop("_reader").__arrow_c_stream__(requested_schema)


KINDS = {
    "pyarrow": lambda: TABLE,
    "sliced": lambda: pa.concat_tables([TABLE.slice(30), TABLE]).combine_chunks().slice(11),
    "chunked": lambda: pa.concat_tables([TABLE[:3], TABLE[3:3], TABLE[3:4], TABLE[4:]]),
    "record batch": lambda: TABLE.to_batches()[0],
    "reader": lambda: TABLE.to_reader(1),
    "only once": lambda: OnlyOnce(TABLE),
    "pandas": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype).set_axis(range(ROWS, 0, -1)),
    "polars": lambda: pl.from_arrow(TABLE),
    "duckdb": lambda: duckdb.connect().from_arrow(TABLE),
    "datasets": lambda: datasets.Dataset(TABLE[::-1]).select(range(ROWS - 1, -1, -1)),
    "iterable dataset": lambda: datasets.Dataset(TABLE).to_iterable_dataset(),
}


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    """So that these few rows make many batches, go to a file, and are unpacked in steps."""
    monkeypatch.setattr(streams, "BATCH_BYTES", 1)
    monkeypatch.setattr(spool, "_MAX_HELD_BYTES", 1000)
    monkeypatch.setattr(columns, "_STEP_ELEMENTS", 30)


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


def check(result, expect, keys=COLUMNS):
    for key in keys:
        got = result
        for part in key.split("."):
            got = got[part]
        assert_allclose(got, np.ma.filled(expect(COLUMNS[key]), np.nan), 1e-12, 1e-14, err_msg=key)


def test_nulls_are_left_out_and_text_passes_through(client, make):
    results = client.stats(make(), ["mean", "var", "count", "argmax"], dim=0)
    check(results["mean"], lambda x: x.mean(0))
    check(results["var"], lambda x: x.var(0, ddof=1))
    check(results["count"], lambda x: x.count(0))
    check(results["argmax"], lambda x: x.argmax(0))
    assert list(results["mean"]) == TABLE.column_names
    assert pa.chunked_array(results["mean"]["name"]).to_pylist() == TABLE["name"].to_pylist()
    assert results["mean"]["next"]["note"].to_pylist()[4:6] == ["a", None]


def test_ops_that_need_all_rows(client, make):
    ops = {"median": "median", "sums": "cumsum"}
    results = client.stats(make(), ops, dim=0, exclude="keep")
    keys = COLUMNS.keys() - {"keep"}
    check(results["median"], lambda x: np.ma.median(x, 0), keys)
    check(results["sums"], lambda x: x.filled(0).cumsum(0), keys)


def test_a_mask_joins_the_nulls(client, make):
    keep, keys = COLUMNS["keep"].data, ["x", "grid", "next.reward"]
    for mask in ("keep", keep, pd.Series(keep)):
        result = client.sum(make(), dim=0, mask=mask, select=["x", "g*", "next.reward"])
        assert list(result) == ["x", "grid", "next"]
        check(result, lambda x: x[keep].sum(0), keys)


def test_groups_by_a_column(client, make):
    table = TABLE.append_column("group", pa.array(np.arange(ROWS) % 3))
    expected = table.select(["x", "n", "group"]).to_pandas().groupby("group").mean()
    for result in (
        client.segment_reduce(table.to_reader(5), "group", "mean", select=["x", "n"]),
        client.segment_reduce(make(), table["group"], "mean", select=["x", "n"]),
    ):
        assert_allclose(pd.DataFrame(result), expected, 1e-12)


def test_describe(client, make):
    description = client.describe(make())
    assert list(description) == list(COLUMNS)
    for key, column in COLUMNS.items():
        expected = [column.count(), column.mean(), column.std(ddof=1), column.min(), column.max()]
        assert_allclose(list(description[key].values()), [*expected, 0], 1e-12)
    assert f"[{ROWS}, 2, 3]" in repr(description)


def test_a_histogram_finds_its_range_unless_the_table_is_read_once(client, make):
    if isinstance(table := make(), pa.RecordBatchReader):
        with pytest.raises(tdreduce.InvalidArgumentError, match=r"only once.*give a range"):
            client.histogram(table, select="x")
        return
    counts, edges = client.histogram(table, select="x")
    expected = np.histogram(COLUMNS["x"].compressed())
    assert_array_equal(counts["x"], expected[0])
    assert_array_equal(edges["x"], expected[1])


def test_tables_in_a_dict_in_a_stream_and_in_partials(client, make):
    result = client.mean({"train": make()}, dim=0, select="*.grid", mask="train.keep")
    check(result["train"], lambda x: x[COLUMNS["keep"].data].mean(0), ["grid"])
    check(client.stream([make(), make()], ["sum"], dim=0)["sum"], lambda x: 2 * x.sum(0))
    partial = client.stats(make(), ["mean"], dim=0, return_partial=True)
    check(client.merge([partial, partial])["mean"], lambda x: x.mean(0))


def test_the_rows_are_the_batch_dim(client):
    check(client.count(TABLE.to_reader(9), "feature"), lambda x: x.reshape(ROWS, -1).count(1))
    check(client.stream(TABLE.to_reader(9), ["sum"], "batch")["sum"], lambda x: x.sum(0))


def test_a_square_column_takes_a_mask_by_its_rows(client):
    table = pa.table({"a": [[1, 2], [4, None]], "b": [[1, 2], [4, 8]], "m": [None, True]})
    assert client.sum(table, mask="m") == {"a": 4, "b": 12}
    assert client.sum(table, weights="m", select="b") == {"b": 12}
    assert client.sum(table, mask=[[1, 0]], select="a") == {"a": 5}
    with pytest.raises(tdreduce.InvalidArgumentError, match=r"mask, for key 'a'.*\[3\]"):
        client.sum(table, mask=[1, 0, 1])


def test_a_later_batch_may_be_the_first_to_show_a_length(client):
    table = pa.table({"a": [None, {"b": None}, {"b": [1, 2]}, None], "name": list("pqrs")})
    result = client.sum(table.to_reader(1), dim=0)
    assert (result["a"]["b"].tolist(), result["name"].to_pylist()) == ([1, 2], list("pqrs"))


def test_boxes_of_a_large_table(small_client, monkeypatch):
    monkeypatch.undo()
    wide = holes(np.random.default_rng(1), 150, 9000)
    values = pa.array(wide.data.ravel(), mask=wide.mask.ravel())
    table = pa.table({"wide": pa.FixedSizeListArray.from_arrays(values, 9000)})
    chunked = pa.concat_tables([table[5:70], table[70:]])
    for data in (chunked, chunked.to_reader(40)):
        assert_allclose(small_client.std(data, dim=0)["wide"], wide[5:].std(0, ddof=1), 1e-12)


CUBE = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
ENCODINGS = {
    "float16": (
        pa.array(np.float16([1, 2, 4]), mask=np.array([0, 1, 0], bool)),
        np.float16([0, 4]),
    ),
    "uint64": (pa.array([1, 2**64 - 1, None], pa.uint64()), np.uint64([2**64 - 1, 0])),
    "bool": (pa.array([False, True, None]), np.array([True, False])),
    "bool8": (pa.Bool8Array.from_numpy(np.int8([0, 2, 0])), np.array([True, False])),
    "dictionary": (pa.array([7, None, 9]).dictionary_encode(), np.int64([0, 9])),
    "run ends": (pa.RunEndEncodedArray.from_arrays([2, 3], [5, None]), np.int64([5, 0])),
    "decimal": (pa.array([None, decimal.Decimal("1.25")]), np.float64([1.25])),
    "whole decimal": (pa.array([None, decimal.Decimal(2**60 + 1)]), np.int64([2**60 + 1])),
    "view": (pa.array([[1], [2], None], pa.list_view(pa.int8())), np.int8([[2], [0]])),
    "fixed": (pa.array([[1], None, [3]], pa.list_(pa.int8(), 1)), np.int8([[0], [3]])),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(CUBE), CUBE[1:]),
    "permuted": (
        pa.ExtensionArray.from_storage(
            pa.fixed_shape_tensor(pa.float32(), [2, 2, 3], permutation=[2, 0, 1]),
            pa.FixedSizeListArray.from_arrays(CUBE.ravel(), 12),
        ),
        CUBE.reshape(2, 2, 2, 3).transpose(0, 3, 1, 2)[1:],
    ),
    "no rows": (pa.array([[1.0]], pa.list_(pa.float32(), 1)), np.zeros((0, 1), np.float32)),
}


@pytest.mark.parametrize("kind", ENCODINGS)
def test_each_encoding_gives_its_numbers(client, kind):
    column, expected = ENCODINGS[kind]
    assert_array_equal(client.amax(column[1:], axis=(), fill_value=0), expected, strict=True)


def test_pandas_own_columns(client):
    frame = pd.DataFrame(
        {
            0: [1.0, np.nan, 4.0],
            ("a", "b"): pd.array([1, None, 2], "Int8"),
            "vectors": list(np.eye(3, 2)),
            "day": pd.date_range("2020-01-01", periods=3),
            "month": pd.period_range("2020-01", periods=3, freq="M"),
            "label": pd.Categorical(["p", "q", "p"]),
            "mixed": [1, "a", 2.5],
        },
        index=[10, 30, 20],
    )
    result = client.sum(frame, dim=0, exclude="mixed")
    assert list(result) == list(frame)[:-1]
    assert (result[0], result["a", "b"], result["vectors"].tolist()) == (5, 3, [1, 1])
    assert all(result[key].equals(frame[key]) for key in ("day", "month", "label"))
    assert client.mean(frame[0]) == frame[0].mean()
    with pytest.raises(tdreduce.UnsupportedTypeError, match="key 'mixed'"):
        client.sum(frame)


def test_the_arrays_of_hugging_face(client):
    features = datasets.Features({"image": datasets.Array2D((2, 3), "float32")})
    data = datasets.Dataset.from_dict({"image": CUBE}, features).with_format("torch")
    splits = datasets.DatasetDict(train=data.filter(lambda row: row["image"][0, 0] > 0))
    assert_array_equal(client.mean(splits, dim=0)["train"]["image"], CUBE[1:].mean(0), strict=True)
    with pytest.raises(tdreduce.UnsupportedTypeError, match="has a transform"):
        client.mean(data.with_transform(lambda batch: batch))


def test_a_table_without_nulls_goes_anywhere(client):
    frame = pl.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0]})
    assert client.evaluate(lambda t: (t["a"] * t["b"]).sum(), frame) == 13
    assert client.mean([frame, frame * 3], dim=0)["b"].tolist() == [6, 10]
    assert client.count(duckdb.sql("select 1 as a where false")) == {"a": 0}


def test_nulls_are_refused_where_they_would_count_as_zeros(client):
    column, table = pa.array([1, None]), pa.table({"a": [1, None]})
    for call in (
        lambda: client.evaluate(lambda t: t.mean(), table),
        lambda: client.evaluate(lambda x: x * column, [1, 2]),
        lambda: client.segment_reduce([1, 2], column),
        lambda: client.scatter_reduce([1, 2], 0, [0, 1], column),
        lambda: client.mean([column, column]),
        lambda: client.mean([table, table]),
    ):
        with pytest.raises(tdreduce.InvalidArgumentError, match="has nulls"):
            call()


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        (pa.table({"a": [[1], [1, 2]]}), "key 'a': its lists have the lengths 1 and 2"),
        (pa.table({"a": [[[1], []]]}), "key 'a': its lists have the lengths 0 and 1"),
        (pa.table([[1], [2]], ["a", "a"]), "2 columns named 'a'"),
        (pa.table({"a": pa.array([{"k": 1}], pa.map_(pa.string(), pa.int8()))}), "key 'a'.*map"),
        (pa.table({"a": [decimal.Decimal(2**63)]}), "key 'a'.*past int64"),
    ],
)
def test_a_column_that_is_no_tensor_is_named(client, table, complaint):
    for data in (table, table.to_reader(1)):
        with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
            client.sum(data)


def test_a_reader_that_fails_or_is_used_up_gives_no_result(client):
    def failing():
        yield from TABLE.to_batches(20)
        raise KeyError("mine")

    for op in (client.mean, client.median):
        with pytest.raises(KeyError, match="mine"):
            op(pa.RecordBatchReader.from_batches(TABLE.schema, failing()))
        op(reader := TABLE.to_reader(), select="x")
        with pytest.raises(tdreduce.InvalidArgumentError, match="only once"):
            op(reader)


LONG_STREAM = """
import resource, sys, numpy as np, pyarrow as pa, tdreduce
def reader(count):
    batches = (pa.record_batch({"x": np.full(2**19, float(n))}) for n in range(count))
    return pa.RecordBatchReader.from_batches(pa.schema({"x": pa.float64()}), batches)
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
client = tdreduce.Client(sys.argv[1]) if ":" in sys.argv[1] else tdreduce.Client.local()
client.mean(reader(2))
before = peak()
print(client.sum(reader(64), weights=1)["x"] / 2**25)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # This one needs no temporary file.
print(client.mean(reader(64))["x"], peak() - before)
"""


def test_a_stream_of_256_mib_takes_little_memory(run, client):
    *means, growth = run(sys.executable, "-c", LONG_STREAM, client.address).split()
    assert means == ["31.5", "31.5"]
    assert int(growth) < 128


def test_without_pyarrow_the_extra_is_named(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(tdreduce.UnsupportedTypeError, match=r"tdreduce\[tables\]"):
        client.mean(pl.DataFrame({"a": [1]}))
