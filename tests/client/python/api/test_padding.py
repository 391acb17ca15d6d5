"""Padded data: rows whose index names no segment, and batches of unequal length."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tdreduce import InvalidArgumentError


@pytest.fixture(params=["whole", "outlined", "merge", "dask", "traced", "computed"])
def segment_sum(request, client, outlining_client):
    def run(x, index, count, mask):
        if request.param == "merge":
            partial = client.segment_reduce(x, index, "sum", count, mask=mask, return_partial=True)
            return client.merge(partial)["sum"]
        if request.param == "traced":
            return client.evaluate(lambda t: t.segment_reduce(index, "sum", count, mask=mask), x)
        if request.param == "computed":
            return client.evaluate(
                lambda t, i, m: t.segment_reduce(i + 0, "sum", count, mask=m != 0), x, index, mask
            )
        each = outlining_client if request.param == "outlined" else client
        data = da.from_array(x, (500, -1)) if request.param == "dask" else x
        return np.asarray(each.segment_reduce(data, index, "sum", count, mask=mask))

    return run


@pytest.mark.parametrize("count", [3, 700])
@pytest.mark.parametrize("stray", [-1, 700])
@pytest.mark.parametrize("order", [np.sort, np.array])
def test_a_row_that_the_mask_drops_may_have_any_index(segment_sum, count, stray, order):
    rng = np.random.default_rng(2)
    x, valid = rng.normal(size=(1500, 2)), rng.random(1500) < 0.8
    index = order(np.where(valid, rng.integers(0, count, 1500), stray))
    valid = index != stray
    expected = np.zeros((count, 2))
    np.add.at(expected, index[valid], x[valid])
    assert_allclose(segment_sum(x, index, count, valid), expected, atol=1e-12)

    mask = np.stack([valid, valid], 1)
    mask[np.flatnonzero(~valid)[-1], 1] = True
    with pytest.raises(
        InvalidArgumentError, match=r"index (at \[\d+\] )?is (negative|out of|-1|700)"
    ):
        segment_sum(x, index, count, mask)


def test_dropped_rows_count_for_nothing(client):
    got = client.segment_reduce([9, 1, 9, 5], [-1, 0, -1, 1], ["amax", "argmax"], mask=[0, 1, 0, 1])
    assert (got["amax"], got["argmax"]) == ([1, 5], [1, 3])
    assert client.segment_reduce([1.0], [-1], mask=[False]) == []
    _, (gradient,) = client.value_and_grad(
        lambda t: t.segment_reduce([0, -1, 0], "mean", mask=[1, 0, 1]).sum(), [1.0, 2.0, 3.0]
    )
    assert gradient == [0.5, 0, 0.5]
    with pytest.raises(InvalidArgumentError, match=r'"b".*the index at \[1\] is -1'):
        client.segment_reduce({"a": [1, 2], "b": [3, 4]}, [0, -1], mask={"a": [1, 0], "b": [1, 1]})


def padded(shapes):
    rng = np.random.default_rng(3)
    return [rng.normal(size=shape) for shape in shapes]


def test_a_stream_takes_batches_of_unequal_length(client, outlining_client):
    assert client.stream([np.ones((2, 3)), np.ones((2, 4))], ["mean"]) == {"mean": 1}
    batches = padded([(2, 3, 2), (200, 7, 2), (1, 3, 2), (3, 1, 2), (2, 3, 2), (2, 7, 2)])
    tokens = np.concatenate([batch[batch[..., 0] > 0] for batch in batches])
    ops = {"mean": np.mean, "amax": np.max, "median": np.median}
    for each in (client, outlining_client):
        got = each.stream(batches, [*ops, "count"], (0, 1), mask=lambda batch: batch[..., 0] > 0)
        assert_array_equal(got["count"], len(tokens))
        for op, function in ops.items():
            assert_allclose(got[op], function(tokens, 0))
    dicts = [{"x": batch} for batch in batches]
    partial = client.stream(dicts, ["sum"], batch_size=[-1], return_partial=True)
    assert client.merge(partial)["sum"]["x"] == pytest.approx(sum(map(np.sum, batches)))


def test_rows_of_unequal_length_are_reduced_each_by_itself(client):
    batches = padded([(2, 3), (1, 5), (3, 2)])
    got = client.stream(batches, ["mean", "argmax"], 1)
    assert_allclose(got["mean"], np.concatenate([batch.mean(1) for batch in batches]))
    assert_array_equal(got["argmax"], np.concatenate([batch.argmax(1) for batch in batches]))


@pytest.mark.parametrize(("op", "dim"), [("mean", 0), ("argmax", None), ("softmax", 1)])
def test_an_error_names_the_callers_batch_and_shape(client, outlining_client, op, dim):
    batches = padded([(900, 3), (900, 3), (800, 4)])
    for each in (client, outlining_client):
        with pytest.raises(InvalidArgumentError, match=r"^batch 2: .*\[800, 4\]"):
            each.stream(batches, [op], dim)
