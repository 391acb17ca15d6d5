"""Where a stream's mask and weights lie when its batches differ, checked against NumPy."""

import asyncio

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tdreduce
from tdreduce import InvalidArgumentError


def first_column_is_positive(batch):
    return batch[:, 0] > 0


@pytest.mark.parametrize("dim", [0, 1, None])
@pytest.mark.parametrize("sizes", [(1, 3), (1, 1, 3, 2), (1, 40), (1, 1, 40, 7)], ids=str)
def test_a_row_mask_stays_one_after_a_batch_of_one_row(client, outlining_client, dim, sizes):
    rng = np.random.default_rng(2)
    batches = [rng.normal(size=(rows, max(sizes))) for rows in sizes]
    whole = np.concatenate(batches)
    for each in (client, outlining_client):
        got = each.stream(batches, ["sum"], dim, mask=first_column_is_positive)["sum"]
        assert_allclose(got, whole.sum(dim, where=whole[:, :1] > 0), atol=1e-12)
        got = each.stream(batches, ["sum"], dim, weights=lambda b: abs(b[:, 0]))["sum"]
        assert_allclose(got, (whole * abs(whole[:, :1])).sum(dim), atol=1e-12)


@pytest.mark.parametrize("dim", [1, None])
def test_a_batch_of_one_element_leaves_the_layout_to_the_next(client, dim):
    batches = [np.ones((1, 1)), np.array([[1.0, 2, 3]]), np.arange(9.0).reshape(3, 3)]
    rows = client.stream(batches, ["sum"], dim, mask=first_column_is_positive)["sum"]
    assert rows.tolist() == ([1, 6, 0, 12, 21] if dim else 40)
    columns = client.stream(batches, ["sum"], dim, mask=lambda b: b[0] > 0)["sum"]
    assert columns.tolist() == ([1, 6, 3, 9, 15] if dim else 34)


def test_a_column_mask_stays_one_after_a_batch_of_one_column(client):
    batches = [np.ones((3, 1)), np.arange(9.0).reshape(3, 3)]
    assert client.stream(batches, ["sum"], mask=lambda b: b[0] > 0)["sum"] == 3 + 27


def test_a_mask_of_one_element_serves_every_batch(client):
    batches = [np.ones((rows, 3)) for rows in (1, 3, 2, 1)]
    assert client.stream(batches, ["sum"], 0, mask=[True])["sum"].tolist() == [7, 7, 7]
    assert client.stream(batches, ["sum"], 1, mask=[True])["sum"].tolist() == [3] * 7


def test_a_leaf_may_first_come_in_a_later_large_batch(small_server):
    a, b = np.random.default_rng(3).normal(size=(2, 400, 500))
    batches, weights = [{"a": a}, {"b": b}], np.arange(400)

    async def awaited():
        async with tdreduce.AsyncClient(small_server.address, timeout=60) as client:
            return await client.stream(iter(batches), ["mean"], 0, weights=weights)

    with tdreduce.Client(small_server.address, timeout=60) as client:
        blocking = client.stream(iter(batches), ["mean"], 0, weights=weights)
    for got in (blocking, asyncio.run(awaited())):
        assert_allclose(got["mean"]["a"], np.average(a, 0, weights), atol=1e-14)
        assert_allclose(got["mean"]["b"], np.average(b, 0, weights), atol=1e-14)


def test_a_late_leaf_has_a_history_of_its_own(client, outlining_client):
    """Only from its earlier batches does a square leaf have a layout."""
    rng = np.random.default_rng(4)
    shapes = [
        {"a": (2, 40)},
        {"a": (40, 40), "é": (40, 41)},
        {"c": (3, 40)},
        {"a": (40, 40), "c": (40, 40)},
    ]
    batches = [{"in": {k: rng.normal(size=shape) for k, shape in b.items()}} for b in shapes]

    def mask(batch):
        return {"in": {key: leaf[:, 0] > 0 for key, leaf in batch["in"].items()}}

    for each in (client, outlining_client):
        got = each.stream(batches, ["sum"], 0, mask=mask)["sum"]["in"]
        for key in "aéc":
            whole = np.concatenate([b["in"][key] for b in batches if key in b["in"]])
            assert_allclose(got[key], whole.sum(0, where=whole[:, :1] > 0), atol=1e-12)


def test_a_mask_may_first_come_in_a_later_batch(outlining_client):
    def mask(batch):
        return np.arange(40) < 5 if len(batch) == 40 else None

    got = outlining_client.stream([np.ones((2, 50)), np.ones((40, 50))], ["sum"], 0, mask=mask)
    assert got["sum"].tolist() == [7] * 50


def test_a_late_leaf_that_is_ambiguous_is_refused(client, outlining_client):
    batches = [{"a": np.ones((40, 50))}, {"b": np.ones((40, 40))}]
    for each in (client, outlining_client):
        with pytest.raises(InvalidArgumentError, match=r"batch 1.*ambiguous.*\[40, 1\] for dim 0"):
            each.stream(batches, ["sum"], 0, weights=np.arange(40))
