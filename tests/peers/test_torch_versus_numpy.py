"""Where torch and NumPy disagree or refuse, the answer that the service gives."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tdreduce

INF, NAN = np.inf, np.nan
EMPTY = np.zeros(0, np.float32)

# op, input, options, result. A result's dtype counts.
RULES = {
    "default correction": ("var", np.float32([1, 3]), {}, np.float32(2)),
    "correction of N": ("var", np.float32([1, 3]), {"correction": 2}, np.float32(INF)),
    "correction past N": ("var", np.float32([1, 3]), {"correction": 5}, np.float32(INF)),
    "no spread, no freedom": ("var", np.float32([1, 1]), {"correction": 2}, np.float32(NAN)),
    "fractional correction": ("var", np.float32([1, 3]), {"correction": 1.5}, np.float32(4)),
    "negative correction": ("var", np.float32([1, 3]), {"correction": -2}, np.float32(0.5)),
    "mean of integers": ("mean", np.int8([1, 2]), {}, np.float64(1.5)),
    "var of bools": ("var", np.array([True, False]), {}, np.float64(0.5)),
    "an output dtype": ("mean", np.int8([1, 2]), {"dtype": "float16"}, np.float16(1.5)),
    "sum of unsigned": ("sum", np.uint8([200, 200]), {}, np.int64(400)),
    "sum of bools": ("sum", np.array([True, True]), {}, np.int64(2)),
    "sum wraps": ("sum", np.int64([2**63 - 1, 1]), {}, np.int64(-(2**63))),
    "first tie": ("argmax", np.float32([1, 7, 7]), {}, np.int64(1)),
    "first NaN": ("argmin", np.float32([1, NAN, -INF, NAN]), {}, np.int64(1)),
    "argmax of bools": ("argmax", np.array([False, True, True]), {}, np.int64(1)),
    "median of an even count": ("median", np.float32([1, 2, 3, 4]), {}, np.float32(2.5)),
    "torch's median": ("median", np.float32([1, 2, 3, 4]), {"method": "lower"}, np.float32(2)),
    "quantile of halves": ("quantile", np.float16([1, 2]), {"q": 0.25}, np.float16(1.25)),
    "quantile of integers": ("quantile", np.int8([1, 2]), {"q": 0.25}, np.float64(1.25)),
    "empty quantile": ("quantile", EMPTY, {"q": 0.25}, np.float32(NAN)),
    "empty median": ("median", EMPTY, {}, np.float32(NAN)),
    "nanmedian of NaNs": ("nanmedian", np.float32([NAN, NAN]), {}, np.float32(NAN)),
    "last tie of cummax": ("cumargmax", np.float32([1, 7, 7]), {"dim": 0}, np.int64([0, 1, 2])),
    "cumsum of unsigned": ("cumsum", np.uint8([200, 200]), {"dim": 0}, np.int64([200, 400])),
    "scalar with cumsum": ("cumsum", np.float32(3), {"dim": -1}, np.float32(3)),
    "scalar with softmax": ("softmax", np.float32(3), {"dim": 0}, np.float32(1)),
    "scalar with median": ("median", np.float32(3), {"dim": 0}, np.float32(3)),
    "empty sum": ("sum", EMPTY, {}, np.float32(0)),
    "empty prod": ("prod", EMPTY, {}, np.float32(1)),
    "empty mean": ("mean", EMPTY, {}, np.float32(NAN)),
    "empty var": ("var", EMPTY, {}, np.float32(NAN)),
    "empty logsumexp": ("logsumexp", EMPTY, {}, np.float32(-INF)),
    "max with an empty kept dim": ("amax", EMPTY.reshape(0, 3), {"dim": 1}, EMPTY),
    "nansum of NaNs": ("nansum", np.float32([NAN, NAN]), {}, np.float32(0)),
    "nanmean of NaNs": ("nanmean", np.float32([NAN, NAN]), {}, np.float32(NAN)),
    "scalar with dim 0": ("mean", np.float32(3), {"dim": 0}, np.float32(3)),
    "scalar with dim -1": ("var", np.float32(3), {"dim": -1, "ddof": 0}, np.float32(0)),
    "no shortcut": ("var", np.float32([10004, 10007, 10013, 10016]), {}, np.float32(30)),
    "norm in range": ("norm", np.float32([3, 4]) * 2**70, {}, np.float32(5 * 2**70)),
}


@pytest.mark.parametrize(("op", "x", "options", "expected"), RULES.values(), ids=RULES)
def test_rule(client, op, x, options, expected):
    assert_array_equal(getattr(client, op)(x, **options), expected, strict=True)


def test_an_empty_list_of_dims_follows_the_library_whose_word_is_used(client):
    x = np.arange(6.0).reshape(2, 3)
    assert client.sum(x, dim=()) == torch.from_numpy(x).sum(dim=())
    assert_array_equal(client.sum(x, axis=()), x.sum(axis=()), strict=True)


@pytest.mark.parametrize("op", ["amin", "amax", "argmin", "argmax"])
def test_an_empty_reduced_dim_has_no_extremum(client, op):
    with pytest.raises(tdreduce.InvalidArgumentError, match="size 0"):
        getattr(client, op)(EMPTY.reshape(0, 3), 0)


@pytest.mark.parametrize(("dtype", "count"), [("float16", 5000), ("float32", 17_000_000)])
def test_column_sums_of_ones(client, dtype, count):
    assert client.sum(np.ones((count, 2), dtype), 0).tolist() == [count, count]


def test_channel_statistics_of_images(client):
    images = {"pixels": np.arange(0, 240, 10, dtype=np.uint8).reshape(2, 3, 2, 2)}
    result = client.stats(images, ["mean", "std"], leaf_dim=(0, 2, 3), batch_size=2, correction=0)
    assert result["mean"]["pixels"].tolist() == [75, 115, 155]
    assert result["std"]["pixels"] == pytest.approx([61.0328] * 3, abs=1e-4)
