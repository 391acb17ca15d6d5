"""Quantiles, softmax and the running ops on seeded random input, against NumPy and torch."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import oracle
import tdreduce
from random_inputs import random_dict, random_dims, random_leaf, random_shape
from torch_bridge import layout, to_numpy, to_torch

pytestmark = pytest.mark.filterwarnings("ignore:All-NaN slice")

ROUNDS = 30
INTERPOLATIONS = ["linear", "lower", "higher", "nearest", "midpoint"]
INF = torch.inf


def assert_within_ulps(actual, expected, ulps, floor=0):
    """`floor` is a size below which the error counts as absolute."""
    info = ml_dtypes.finfo(actual.dtype)
    rtol, least = ulps * float(info.eps), float(info.smallest_subnormal)
    with np.errstate(over="ignore"):
        rounded = oracle.widen(np.asarray(expected).astype(np.float64).astype(actual.dtype))
    expected = np.where(np.isinf(rounded), rounded, expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(oracle.widen(actual), expected, rtol, max(rtol * floor, least))


@pytest.mark.parametrize("method", INTERPOLATIONS)
@pytest.mark.parametrize("op", ["quantile", "nanquantile"])
def test_quantiles_against_numpy(client, op, method):
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        shape = [*random_shape(rng, 0, 2), int(rng.choice([1, 2, 11, 70, 1025]))]
        dtypes = [*oracle.FLOATS * 2, "bool", "int8", "uint16", "int32"]
        x = random_leaf(rng, rng.permutation(shape), dtypes, specials=False)
        if x.dtype.name in oracle.FLOATS and seed % 2:
            x[rng.random(x.shape) < 0.1] = np.nan
        q = [0.5, [0, 1], [0.1, 0.75, 0.25, 0.25], rng.random(9)][seed % 4]
        options = {"axis": random_dims(rng, x.ndim), "method": method, "keepdims": seed % 3 == 0}
        ours = np.asarray(getattr(client, op)(x, q, **options))
        numpys = getattr(np, op)(x.astype(np.float64), q, **options)
        if method in ("linear", "midpoint"):
            assert ours.dtype == oracle.result_dtype("mean", x.dtype.name)
            floor = np.nanmax(abs(x.astype(np.float64)), initial=0) if ours.dtype == float else 1e-6
            assert_within_ulps(ours, numpys, 2 if ours.dtype == float else 1, floor)
        else:
            assert ours.dtype == x.dtype
            np.testing.assert_array_equal(ours.astype(np.float64), numpys, strict=True)


def test_weighted_quantiles_against_numpy(client):
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        shape = rng.permutation([*random_shape(rng, 0, 2), int(rng.choice([1, 3, 70, 1025]))])
        x = random_leaf(rng, shape, ["float32", "float64", "int8", "int32"], specials=False)
        weights = np.exp(4 * rng.standard_normal(x.shape)) * 10.0 ** rng.integers(-200, 200)
        options = {"axis": int(rng.integers(x.ndim)), "method": "inverted_cdf", "weights": weights}
        q = [0, *rng.random(4)]
        ours = client.quantile(x, q, **options)
        np.testing.assert_array_equal(ours, np.quantile(x, q, **options), strict=True)


@pytest.mark.parametrize("method", INTERPOLATIONS)
def test_quantiles_of_segments_against_pandas(client, method):
    rng = np.random.default_rng(0)
    x, group = rng.standard_normal((3000, 3)), rng.zipf(1.5, 3000) % 40
    x[rng.random(x.shape) < 0.1] = np.nan
    # pandas has its own rule for a position that lies halfway, which this q avoids.
    q = 0.3137
    expected = pd.DataFrame(x).groupby(group).quantile(q, interpolation=method).reindex(range(40))
    ours = client.segment_reduce(x, group, "nanquantile", 40, q=q, method=method)
    np.testing.assert_allclose(ours, expected, 1e-13)


def test_quantiles_of_more_than_the_memory_against_numpy():
    rng = np.random.default_rng(0)
    x, q = np.exp(4 * rng.standard_normal((300_000, 8))), [0.01, 0.5, 0.9999]
    group, weights = rng.integers(0, 20_000, len(x)), rng.random(len(x))
    options = {"axis": 0, "method": "inverted_cdf", "weights": weights}
    with tdreduce.Client.local(max_memory_mb=32) as tight:
        np.testing.assert_allclose(tight.quantile(x, q, 0), np.quantile(x, q, 0), 1e-12)
        np.testing.assert_array_equal(tight.quantile(x, q, **options), np.quantile(x, q, **options))
        medians = tight.segment_reduce(x, group, "median")
    np.testing.assert_allclose(medians, pd.DataFrame(x).groupby(group).median(), 1e-15)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_quantiles_of_dicts_against_torch(client, interpolation):
    q = torch.tensor([0, 0.3, 0.5, 0.875], dtype=torch.float64)
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, ["float64"])
        dim, keepdim = int(rng.integers(td.ndim)), bool(seed % 2)
        mask = torch.tensor(rng.random(td.shape) < 0.7)
        options = {"interpolation": interpolation}
        plain = client.quantile(td, q, dim, keepdim, **options)
        masked = client.quantile(td, q, dim, keepdim, mask=mask, **options)
        for key, leaf in td.items(True, True):
            assert_close(plain[key], leaf.quantile(q, dim, keepdim, **options))
            holed = leaf.clone()
            holed[~mask] = torch.nan
            assert_close(masked[key], holed.nanquantile(q, dim, keepdim, **options), equal_nan=True)
        joined = torch.cat([leaf.flatten() for leaf in td.values(True, True)])
        assert_close(client.quantile(td, q, reduce=True, **options), joined.quantile(q, **options))


@pytest.mark.parametrize("op", ["median", "nanmedian"])
def test_the_lower_median_is_torchs(client, op):
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        dtypes = [*oracle.FLOATS, "uint8", "int64"]
        x = to_torch(random_leaf(rng, random_shape(rng, 1, 3), dtypes, specials=True))
        dim = int(rng.integers(-x.ndim, x.ndim))
        ours = getattr(client, op)(x, dim, interpolation="lower")
        assert_close(ours, getattr(x, op)(dim).values, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
def test_softmax_against_torch(client, op):
    for seed in range(2 * ROUNDS):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, [*oracle.FLOATS, "int8", "bool"], specials=True)
        dim = int(rng.integers(td.ndim))
        result = getattr(client, op)(td, dim)
        assert layout(result) == layout(td)
        for key, leaf in td.items(True, True):
            ours = to_numpy(result[key])
            assert ours.dtype == oracle.result_dtype("mean", to_numpy(leaf).dtype.name)
            torchs = getattr(leaf.double(), op)(dim).numpy()
            assert_within_ulps(ours, torchs, 4, floor=op == "log_softmax")


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_masked_softmax_against_torch(client, op, dim):
    torch.manual_seed(0)
    x, mask = 30 * torch.randn(3, 70, 33, dtype=torch.float64), torch.rand(3, 70, 33) < 0.5
    expected = getattr(x.masked_fill(~mask, -INF), op)(dim)
    expected[~mask] = 0 if op == "softmax" else -INF
    ours = getattr(client, op)(x.masked_fill(~mask, torch.nan), dim, mask=mask)
    assert_close(ours, expected, rtol=1e-13, atol=1e-15)


def test_a_row_of_minus_infinity_is_nan_but_a_masked_one_is_zero(client):
    x = torch.tensor([[-INF, -INF], [1000, 1000], [-1e10, -1e10]])
    assert_close(client.softmax(x, 1), x.softmax(1), equal_nan=True)
    assert client.softmax(x, 1, mask=x > -INF).tolist() == [[0, 0], [0.5, 0.5], [0.5, 0.5]]


@pytest.mark.parametrize("op", ["cumsum", "cumprod"])
def test_running_sums_and_products_against_numpy(client, op):
    for seed in range(2 * ROUNDS):
        rng = np.random.default_rng(seed)
        x = random_leaf(rng, random_shape(rng, 1, 4), oracle.FLOATS * 2 + oracle.INTEGERS, True)
        axis = int(rng.integers(-x.ndim, x.ndim))
        mask = rng.random(x.shape) < 0.7 if seed % 2 else None
        ours = np.moveaxis(getattr(client, op)(x, axis=axis, mask=mask), axis, -1)
        if mask is not None:
            x[~mask] = op == "cumprod"
        for end in range(x.shape[axis]):
            start = np.moveaxis(x, axis, -1)[..., : end + 1]
            oracle.assert_meets_contract(ours[..., end], op.removeprefix("cum"), start)


@pytest.mark.parametrize("op", ["cumsum", "cumprod", "cummin", "cummax"])
def test_running_ops_against_torch(client, op):
    dtypes = ["float64", "bool", "uint8", "int32", "int64"]
    if op in ("cummin", "cummax"):
        dtypes += oracle.FLOATS * 2
    for seed in range(2 * ROUNDS):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, dtypes, specials=True)
        dim = int(rng.integers(td.ndim))
        result = getattr(client, op)(td, dim)
        for key, leaf in td.items(True, True):
            ours = [part[key] for part in result] if op in ("cummin", "cummax") else result[key]
            assert_close(ours, getattr(leaf, op)(dim), rtol=1e-13, atol=1e-13, equal_nan=True)


@pytest.mark.parametrize("shape", [(300_001,), (70_001, 3), (3, 70_001), (300, 1025)])
def test_long_dims_against_torch(client, shape):
    x = torch.tensor(np.random.default_rng(0).normal(size=shape).round(2))
    dim = int(np.argmax(shape))
    for op in ("softmax", "log_softmax", "cumsum", "cummin", "cummax"):
        assert_close(getattr(client, op)(x, dim), getattr(x, op)(dim), rtol=1e-10, atol=1e-10)
    assert_close(client.median(x, dim), x.quantile(0.5, dim))
