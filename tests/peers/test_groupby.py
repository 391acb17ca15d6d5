"""groupby against pandas and polars, and softmax within segments against torch."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tensordict import NonTensorStack, TensorDict

import tdreduce

ROWS = 300
OPS = ["sum", "mean", "var", "median", "min", "max", "count", "first", "last"]
COLUMNS = ["x", "n"]


def make_frame():
    rng = np.random.default_rng(0)

    def draw(pool, dtype=None):
        return pd.Series([pool[i] for i in rng.integers(len(pool), size=ROWS)], dtype=dtype)

    days = pd.to_datetime(["2026-03-29", "1960-01-01", None, "2026-03-28"])
    return pd.DataFrame(
        {
            "x": np.where(rng.random(ROWS) < 0.2, np.nan, rng.normal(size=ROWS)),
            "n": rng.integers(-9, 9, ROWS),
            "id": draw([2**62, -(2**62), 7, 2**53 + 1]),
            "holed": draw([2**62 + 1, None, 0, -1], "Int64"),
            "rate": draw([0.1, np.nan, 0.0]),
            "flag": draw([True, None, False], "boolean"),
            "city": draw(["Zürich", "bern", None, "Bern", "東京"]),
            "kind": draw(["b", "a"], pd.CategoricalDtype(["a", "b", "unused"])),
            "day": draw(days),
        }
    )


FRAME = make_frame()


def check_against_pandas(groups, frame, by):
    expected = frame.groupby(by, dropna=False, observed=True)[COLUMNS].agg(OPS)
    expected = expected.sort_index(na_position="first")
    assert [None if pd.isna(key) else key for key in groups.keys] == [
        None if pd.isna(key) else key for key in expected.index
    ]
    for column, op in expected:
        assert_allclose(groups.results[op][column], expected[column, op], 1e-12, err_msg=op)


@pytest.mark.parametrize("by", FRAME.columns[2:])
def test_every_kind_of_column(client, tmp_path, by):
    FRAME[:100].to_parquet(tmp_path / "0.parquet", row_group_size=30)
    FRAME[100:].to_parquet(tmp_path / "1.parquet")
    table = pa.Table.from_pandas(FRAME)
    for data in [FRAME, pl.from_pandas(FRAME), table.to_reader(70), tdreduce.open(tmp_path)]:
        check_against_pandas(client.groupby(data, by, OPS, select=COLUMNS), FRAME, by)
    check_against_pandas(client.groupby(FRAME[COLUMNS], FRAME[by], OPS), FRAME, by)


def test_csv_an_index_and_numbered_columns(client, tmp_path):
    FRAME[[*COLUMNS, "city"]].to_csv(tmp_path / "t.csv", index=False)
    check_against_pandas(client.groupby(tmp_path / "t.csv", "city", OPS), FRAME, "city")
    for by in ("day", "kind"):
        indexed = FRAME.set_index(by)[COLUMNS]
        check_against_pandas(client.groupby(indexed, indexed.index, OPS), FRAME, by)
    keys, sums = client.groupby(pd.DataFrame([["b", 1], ["a", 2], ["b", 4]]), 0, "sum")
    assert (keys.tolist(), sums[1].tolist()) == (["a", "b"], [2, 5])


def test_periods_bins_and_time_zones(client):
    for by in (FRAME["day"].dt.to_period("M"), pd.cut(FRAME["n"], [-5, 0, 5])):
        check_against_pandas(client.groupby(FRAME[COLUMNS], by, OPS), FRAME, by)
    zoned = FRAME["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    check_against_pandas(client.groupby(FRAME[COLUMNS], zoned, OPS), FRAME, "day")
    with pytest.raises(tdreduce.UnsupportedTypeError, match="cannot be sorted into groups"):
        client.groupby([1], pa.array([["a"]]), "sum")


def test_a_million_rows_against_polars(client):
    rng = np.random.default_rng(1)
    ids = rng.integers(-(2**63), 2**63 - 1, 30_000)
    x = rng.standard_normal(1_200_000, np.float32) + 1000
    frame = pl.DataFrame({"k": rng.choice(ids, len(x)), "x": x})
    ops = ["mean", "var", "median", "last"]
    wide = pl.col("x").cast(pl.Float64)
    expected = frame.group_by("k").agg(**{op: getattr(wide, op)() for op in ops}).sort("k")
    keys, results = client.groupby(frame, "k", ops)
    assert_array_equal(keys, expected["k"])
    for op in ops:
        assert_allclose(results[op]["x"], expected[op], 2**-23, err_msg=op)


def test_a_tensordict_keeps_its_kind_and_its_labels(client):
    steps = TensorDict(
        {
            "next": {"reward": torch.tensor([[1.0], [2], [4]])},
            "episode": torch.tensor([[90], [-4], [90]]),
            "task": NonTensorStack("push", "lift", "push"),
        },
        [3],
    )
    keys, totals = client.groupby(steps, "episode", "sum")
    assert (keys.tolist(), totals.batch_size) == ([-4, 90], (2,))
    assert (totals["next", "reward"].tolist(), totals["task"]) == ([[2], [5]], ["lift", "push"])
    keys, totals = client.groupby(steps, "task", "last")
    assert (keys, totals["episode"].tolist()) == (["lift", "push"], [[-4], [90]])
    shares = client.groupby(steps, "episode", "softmax").results
    assert (shares.batch_size, shares["task"]) == ((3,), ["push", "lift", "push"])


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
@pytest.mark.parametrize("is_masked", [False, True])
def test_softmax_within_segments_and_its_gradient(client, op, is_masked):
    generator = torch.Generator().manual_seed(0)
    x, cotangent = torch.randn(2, 40, 3, generator=generator, dtype=torch.float64) * 30
    index = torch.randint(-is_masked, 6, (40,), generator=generator)
    options = {"mask": (index >= 0)[:, None]} if is_masked else {}
    tracked = x.clone().requires_grad_()
    expected = torch.full_like(x, 0 if op == "softmax" else -torch.inf)
    for segment in range(6):
        expected[index == segment] = getattr(tracked[index == segment], op)(0)
    expected.backward(cotangent)
    torch.testing.assert_close(client.segment_reduce(x, index, op, **options), expected)
    value, (gradient,) = client.value_and_grad(
        lambda y: y.segment_reduce(index, op, **options), x, cotangent=cotangent
    )
    torch.testing.assert_close((value, gradient), (expected, tracked.grad))
