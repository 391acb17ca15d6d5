"""Masks, weights, groups, quantiles, running ops, segments and scatter: how they are spelled."""

import asyncio
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce
from tdreduce import Reduction, TensorSpec

X = np.random.default_rng(0).normal(size=(3, 4, 5))
KEPT = X > -0.5
NAN = np.nan


@pytest.mark.parametrize("dtype", ["bool", "int64", "uint8", "float32", "bfloat16"])
def test_a_mask_of_any_dtype_is_sent_as_bools(client, dtype):
    expected = X.sum(1, where=KEPT)
    assert_allclose(client.sum(X, 1, mask=KEPT.astype(dtype)), expected, 1e-13)
    assert client.last_metrics.input_bytes == X.nbytes + X.size
    assert_allclose(client.sum(X, axis=1, where=(256 * KEPT).tolist()), expected, 1e-13)


@pytest.mark.parametrize("option", ["mask", "weights"])
def test_broadcast_operands_are_sent_as_they_are_stored(client, option):
    stored = KEPT[:, :1, :1]
    full = np.broadcast_to(stored, X.shape)
    for data, operand, more in (
        (X, full, {}),
        ({"a": X}, full, {}),
        ({"a": X}, full[..., 0], {"batch_size": [3, 4]}),
        ({"n": {"a": X}}, {"n": {"a": full[..., 0]}}, {"batch_size": [3, 4]}),
    ):
        result = client.sum(data, reduce=True, **{option: operand}, **more)
        assert_allclose(result, X.sum(where=full), 1e-13)
        assert client.last_metrics.input_bytes == X.nbytes + stored.nbytes


def test_a_dict_of_masks_follows_the_selection(client):
    data = {"a": [1, 2], "n": {"b": [4, 8], "c": [16, 32]}, "d": [64], "note": "text"}
    mask = {"n": [0, 1], "a": [1, 0], "d": None, "note": "more"}
    result = client.sum(data, mask=mask, exclude="d")
    assert result == {"a": 1, "n": {"b": 8, "c": 32}, "note": "text"}


def test_stats_gives_weights_to_the_ops_that_take_them(client):
    result = client.stats([1, 5, 9], ["sum", "mean", "var", "count", "max"], weights=[3, 1, 0])
    assert result == {"sum": 8, "mean": 2, "var": 4, "count": 3, "max": 9}


def test_no_weight_at_all(client):
    result = client.stats([1.0, 2.0], ["sum", "mean", "var", "std"], weights=[0, 0])
    assert_array_equal(list(result.values()), [0, NAN, NAN, NAN])


def test_a_shared_fill_value_passes_counts_and_positions_by(client):
    nothing = {"mask": [False], "fill_value": -7}
    result = client.stats([1], ["mean", "amax", "count", "argmax", "any"], **nothing)
    assert result == {"mean": -7, "amax": -7, "count": 0, "argmax": -1, "any": False}
    assert client.count([1], **nothing) == -7
    assert client.max([1], 0, **nothing) == (-7, -1)


def test_groups(client):
    data = {"enc": {"l.0": {"w": [1], "b": [2]}, "l.1": [4], 7: [8]}, "head": [16], "note": "text"}
    assert client.sum(data, group_depth=0) == 31
    assert client.sum(data, group_depth=1, key_transform=str.upper) == {"ENC": 15, "HEAD": 16}
    assert client.sum(data, group_depth=2) == {"enc": {"l.0": 3, "l.1": 4, 7: 8}, "head": 16}
    assert client.sum(data, group_depth=2, group_separator=".") == {
        "enc": {"l": 7, 7: 8},
        "head": 16,
    }
    ops = {"any": "any", "total": Reduction("sum", group_depth=0)}
    assert client.stats(
        {"a.x": [0], "b.x": [0], "a.y": [5]}, ops, group_depth=1, group_separator="."
    ) == {
        "any": {"a": True, "b": False},
        "total": 5,
    }


@pytest.mark.parametrize(
    "q", [0.3, np.float64(0.3), np.array(1), [0.3], (0, 0.9), np.array([1, 0])]
)
def test_q_in_any_form(client, q):
    assert_allclose(client.quantile(X, q, 1), np.quantile(X, q, 1), 1e-13, strict=True)


def test_order_statistics_beside_others(client):
    ops = {"q": "quantile", "m": "nanmedian", "s": "cumsum", "top": Reduction("quantile", q=1)}
    result = client.stats([1, 4, 2, 3], ops | {"n": "count"}, 0, q=[0, 0.9], method="lower")
    assert result == {"q": [1, 3], "m": 2, "s": [1, 5, 7, 10], "top": 4, "n": 4}


def test_running_extrema_have_indices_unless_numpy_is_spoken(client):
    assert client.cummax([1, 3, 3, 2]) == tdreduce.Extrema([1, 3, 3, 3], [0, 1, 2, 2])
    assert_array_equal(client.cummin(X, axis=1), np.minimum.accumulate(X, 1))
    assert client.cummin([2, 1], axis=0, return_indices=True, dtype="float32") == ([2, 1], [0, 1])


def test_empty_segments(client):
    ops = ["sum", "prod", "mean", "var", "amax", "argmax", "count", "logsumexp", "all"]
    result = client.segment_reduce({"a": [2.0, 2.0]}, [1, 1], ops)
    first = [each["a"][0] for each in result.values()]
    assert_array_equal(first, [0, 1, NAN, NAN, NAN, -1, 0, -np.inf, True])
    result = client.segment_reduce([2.0], [1], ["mean", "count"], 3, fill_value=NAN)
    assert_array_equal(list(result.values()), [[NAN, 2, NAN], [0, 1, 0]])
    assert client.segment_reduce([], [], num_segments=2) == [0, 0]


@pytest.mark.parametrize(
    "where",
    [
        {"dim": 1},
        {"axis": -2},
        {"leaf_dim": 1, "batch_size": 3},
        {"dim": "t", "batch_size": [3, 4], "names": ["e", "t"]},
    ],
)
def test_the_dim_of_segments(client, where):
    result = client.segment_reduce({"x": X}, [0, 1, 0, 1], "max", **where)
    assert_array_equal(result["x"], X.reshape(3, 2, 2, 5).max(1))


def test_segments_with_options_for_each_result(client):
    ops = {"l1": Reduction("norm", p=1, ignore_weights=True), "mean": "nanmean", "var": "var"}
    result = client.segment_reduce([1, -3, 5], [0, 0, 1], ops, weights=[3, 1, 1], ddof=0)
    assert result == {"l1": [4, 5], "mean": [0, 5], "var": [3, 0]}


def test_a_broadcast_index_is_sent_as_it_is_stored(client):
    target, stored = np.zeros((2, 4, 5)), np.array([1, 0, 1], np.int32)
    result = client.scatter_reduce(target, 0, np.broadcast_to(stored[:, None, None], X.shape), X)
    assert_array_equal(result, [X[1], X[0] + X[2]])
    assert client.last_metrics.input_bytes == target.nbytes + X.nbytes + stored.nbytes


def test_validate_only(client):
    src, index = TensorSpec((1000, 8), "float16"), TensorSpec((1000,), "int32")
    expected = TensorSpec((7, 8), "float16")
    options = {"validate_only": True}
    assert client.segment_reduce(src, index, "var", 7, mask=src, **options) == expected
    assert client.scatter_reduce({"a": expected}, 0, index, {"a": src}, **options) == {
        "a": expected
    }
    assert client.quantile(src, [0.5] * 7, 0, **options) == expected


def test_asyncio(server):
    async def main():
        async with tdreduce.AsyncClient(server.address, timeout=60) as client:
            results = await asyncio.gather(
                client.scatter_reduce([1, 2], 0, [1, 1], [3, 4], "multiply"),
                client.segment_reduce([1, 2, 4], [1, 0, 1]),
                client.cummax([2, 1], 0),
                client.mean([1, 5, 9], mask=[1, 1, 0], weights=[3, 1, 1]),
            )
            assert results == [[1, 24], [2, 5], ([2, 2], [0, 0]), 2]
            assert await client.segment_reduce([1], [0], ["count"]) == {"count": [1]}
            assert client.last_metrics.output_bytes == 8

    asyncio.run(main())


def test_too_many_segments_are_refused(client):
    with pytest.raises(tdreduce.LimitExceededError):
        client.segment_reduce([1.0], [0], "sum", num_segments=2**40)


ROWS = {"src": X, "index": [0, 1, 0]}
CELLS = {"input": [0], "dim": 0, "index": [0], "src": [1]}


@pytest.mark.parametrize(
    ("method", "arguments", "complaint"),
    [
        ("sum", {"mask": KEPT[:2]}, "mask of shape [2, 4, 5] cannot be broadcast"),
        ("sum", {"mask": np.broadcast_to(True, (2, 4, 5))}, "cannot be broadcast"),
        ("sum", {"mask": KEPT, "where": KEPT}, "mask and where"),
        ("sum", {"mask": "valid"}, "mask names the key 'valid', but the input is not a dict"),
        ("sum", {"mask": {"a": KEPT}}, "got a dict"),
        ("sum", {"data": {"a": X}, "mask": {"b": KEPT}}, "no key"),
        ("sum", {"data": {"a": X, "b": X}, "mask": {"b": KEPT}}, "no entry"),
        ("sum", {"weights": [1, 1, -2, 1, 1]}, "is -2"),
        ("sum", {"weights": np.broadcast_to(1, 5), "axis": 0}, "cannot be broadcast"),
        ("sum", {"weights": NAN}, "is nan"),
        ("amax", {"weights": 1}, "weights applies only to sum, mean, var, std"),
        ("sum", {"fill_value": "0"}, "fill_value must be a number"),
        ("sum", {"fill_value": 2**64 + 1}, "cannot hold 18446744073709551617"),
        ("count", {"fill_value": NAN}, "does not fit"),
        ("cumsum", {"dim": 0, "fill_value": 0}, "does not apply to cumsum"),
        ("sum", {"group_depth": 1}, "group_depth needs a dict"),
        ("sum", {"data": {"a": X}, "group_depth": 1, "reduce": False}, "reduce=False"),
        ("sum", {"data": {"a": X}, "group_depth": -1}, "group_depth is -1"),
        ("sum", {"data": {"a": X}, "group_depth": 1.0}, "group_depth must be"),
        ("sum", {"data": {"a": X}, "group_separator": "."}, "needs a group_depth"),
        ("sum", {"data": {"a": X}, "group_depth": 1, "group_separator": 0}, "must be a string"),
        ("quantile", {"q": 50}, "q is 50"),
        ("quantile", {"q": [0.5, NAN]}, "q is nan"),
        ("quantile", {"q": []}, "needs either q"),
        ("quantile", {"q": [[0.5]]}, "each q must be a number"),
        ("median", {"q": 0.5}, "q applies only to quantile"),
        ("median", {"method": "cubic"}, "interpolation must be one of"),
        ("softmax", {}, "needs a dim"),
        ("segment_reduce", ROWS | {"num_segments": 1}, "[1] is 1"),
        ("segment_reduce", ROWS | {"num_segments": 2.0}, "num_segments must be"),
        ("segment_reduce", ROWS | {"index": [0, 0, -1]}, "[2] is -1"),
        ("segment_reduce", ROWS | {"index": [0, 1]}, "index has 2 elements"),
        ("segment_reduce", ROWS | {"index": [[0, 1, 0]]}, "expected one dim"),
        ("segment_reduce", ROWS | {"index": {"a": [0]}}, "index must be one tensor"),
        ("segment_reduce", ROWS | {"reduce": "cumsum"}, "not available for segments"),
        ("segment_reduce", ROWS | {"reduce": {"a": Reduction("sum", dim=1)}}, "do not apply"),
        ("segment_reduce", ROWS | {"dim": (0, 1)}, "exactly one dim"),
        ("segment_reduce", ROWS | {"keepdims": True}, "unknown option"),
        ("scatter_reduce", CELLS | {"dim": None}, "dim must be"),
        ("scatter_reduce", CELLS | {"src": None}, "src: cannot reduce"),
        ("scatter_reduce", CELLS | {"mask": [1]}, "unknown option"),
        (
            "scatter_reduce",
            CELLS | {"input": {"a": [0]}, "src": {"a": [1], "b": [1]}},
            "not in the",
        ),
    ],
)
def test_a_bad_argument_is_a_value_error_that_says_why(client, method, arguments, complaint):
    if "src" not in arguments:
        arguments = {"data": X} | arguments
    with pytest.raises(tdreduce.InvalidArgumentError, match=re.escape(complaint)):
        getattr(client, method)(**arguments)
