"""Shapes that the engine or the client serve in a special way give the usual results."""

from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce
from tdreduce._inputs.flat import read_flat


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def with_nonfinite(x):
    random = np.random.default_rng(1)
    for value in (np.nan, np.inf, -np.inf):
        x.flat[random.integers(1, x.size, 40)] = value
    # Opposite infinities make the sums of row 2 and column 5 NaN, though neither is a NaN itself.
    x[2, 5], x[2, 9], x[7, 5] = np.inf, -np.inf, -np.inf
    return x


def check(results, x, dim):
    with np.errstate(invalid="ignore"):
        for op, got in results.items():
            expected = getattr(np, op)(x.astype(float), dim, **({"ddof": 1} if op == "var" else {}))
            assert_allclose(got, expected, rtol=1e-7, err_msg=op)


@pytest.mark.parametrize("shape", [(200, 1024), (131, 4096), (1001, 256), (700, 1001)])
@pytest.mark.parametrize("dim", [0, 1])
def test_an_op_has_the_same_bits_alone_and_in_a_summary(shape, dim):
    x = with_nonfinite(normal(*shape))
    together = tdreduce.stats(x, ["sum", "var", "amin", "amax", "argmax"], dim=dim)
    check(together, x, dim)
    for op, expected in together.items():
        assert_array_equal(getattr(tdreduce, op)(x, dim=dim), expected, err_msg=op)


@pytest.mark.parametrize("shape", [(200, 9001), (70, 8192 + 300), (3, 400_001)])
def test_wide_columns_have_the_same_bits_in_place_and_gathered(shape):
    x = normal(*shape)
    ops = ["mean", "var", "amin", "argmax"]
    in_place, gathered = (tdreduce.stats(each, ops, dim=0) for each in (x, np.asfortranarray(x)))
    check(in_place, x, 0)
    for op in ops:
        assert_array_equal(in_place[op], gathered[op], err_msg=op)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(1203, 1001), (3, 400_001), (400_001, 3), (70, 20_001)])
def test_threads_share_a_large_transpose(dtype, shape):
    x = np.random.default_rng(0).integers(0, 256, shape).astype(dtype).T
    with tdreduce.Client.local(threads=3) as client:
        assert_array_equal(client.amax(x, axis=()), x)


@pytest.mark.parametrize(("shape", "dim"), [((8300, 601), 0), ((200_000, 3), 0), ((2, 600_000), 1)])
def test_a_long_running_sum_keeps_its_rounding_errors(shape, dim):
    x = np.zeros(shape, np.float32)
    line = np.moveaxis(x, dim, 0)
    line[-100], line[-80:-1:20], line[-1] = 2.0**60, 1, -(2.0**60)
    assert_array_equal(tdreduce.cumsum(x, dim=dim).take(-1, dim), 4)


def test_running_sums_down_long_columns_go_on_from_tile_to_tile():
    x = np.random.default_rng(0).integers(-99, 100, (8300, 601))
    assert_array_equal(tdreduce.cumsum(x, dim=0), x.cumsum(0))
    assert_array_equal(tdreduce.cumsum(x.astype(np.float32), dim=0), x.cumsum(0))


@pytest.mark.parametrize("kind", [dict, OrderedDict])
@pytest.mark.parametrize("dim", [None, 0, -1])
def test_a_flat_dict_gives_what_its_tree_does(kind, dim):
    data = kind(b=normal(4, 3).T, a=np.arange(5), c=normal(2, 3, 4).astype(np.float16))
    assert read_flat(data)
    ops = ["nanmean", "argmax", "median"]
    # The shortcut for flat dicts takes no timeout, so with one the dict is read as a tree.
    flat, tree = (
        tdreduce.stats(data, ops, dim=dim, **options) for options in ({}, {"timeout": 60})
    )
    for op in ops:
        assert (type(flat[op]), list(flat[op])) == (kind, list(data))
        for got, expected in zip(flat[op].values(), tree[op].values(), strict=True):
            assert type(got) is type(expected)
            assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("keepdim", [False, True])
def test_a_flat_dict_is_pooled_as_its_tree_is(keepdim, assert_same):
    data = {"b": normal(4, 3).T, "a": np.arange(5), "c": normal(2, 3, 4).astype(np.float16)}
    ops = ["norm", "argmax", "median"]
    flat = tdreduce.stats(data, ops, keepdim=keepdim, reduce=True)
    assert_same(flat, tdreduce.stats(data, ops, keepdim=keepdim, reduce=True, timeout=60))
    assert flat["argmax"] == np.concatenate([each.ravel() for each in data.values()]).argmax()


@pytest.mark.parametrize(
    "other",
    [np.ones(2, ">f4"), np.ones(2, ml_dtypes.bfloat16), np.ma.ones(2), np.array("a"), {}, 1.0],
)
def test_any_other_leaf_makes_a_dict_a_tree(other):
    assert read_flat({"a": np.ones(2), "b": other}) is None
