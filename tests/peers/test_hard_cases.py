"""Inputs that established libraries get wrong or refuse, then their kinds in other settings."""

import ml_dtypes
import numpy as np
import pytest

import oracle

INF = np.inf
NARROW = ["float16", "bfloat16", "float32"]

CASES = {
    "mean_f32_outer_axis": (
        lambda rng: rng.uniform(900, 1100, (4_000_000, 3)).astype(np.float32),
        *("mean", 0, [999.99106974469, 1000.0048762674255, 999.9636326051789], 1e-6),
    ),
    "var_f16_many": (
        lambda rng: rng.normal(3, 1, 90_000).astype(np.float16),
        *("var", None, 1.0017708753327257, 1e-3),
    ),
    "mean_f32_near_max": (
        lambda rng: rng.uniform(1e38, 2e38, 9).astype(np.float32),
        *("mean", None, 1.5077814055333456e38, 1e-6),
    ),
    "std_f32_tiny": (
        lambda rng: rng.uniform(1e-27, 9e-27, 300).astype(np.float32),
        *("std", None, 2.384459362939887e-27, 1e-6),
    ),
    "var_f64_timestamps": (
        lambda rng: 1.7e15 + rng.integers(0, 10, 200_001).astype(np.float64),
        *("var", None, 8.253589730951346, 1e-9),
    ),
    "logsumexp_masked_row": (
        lambda rng: np.array([[-INF] * 3, [-INF, 700, 701]], np.float32),
        *("logsumexp", 1, [-INF, 701.3132616875182], 1e-6),
    ),
    "mean_int32_large": (
        lambda rng: rng.integers(1_900_000_000, 2_100_000_000, 11).astype(np.int32),
        *("mean", None, 1979036965.090909, 1e-7),
    ),
}


@pytest.mark.parametrize(("make", "op", "dim", "right", "rtol"), CASES.values(), ids=CASES)
def test_case(client, make, op, dim, right, rtol):
    result = getattr(client, op)(make(np.random.default_rng(0)), dim)
    np.testing.assert_allclose(result.astype(np.float64), right, rtol)


def test_the_mean_beside_a_variance_keeps_an_infinity(client):
    result = client.stats(np.array([4, INF, 6, 1], np.float32), ["var", "mean"])
    assert result["mean"] == INF
    assert np.isnan(result["var"])


def check_every_layout(client, x, ops, **options):
    """`x` is [cells, samples], with samples even. It goes in as rows, columns, both, and leaves."""
    cells, samples = x.shape
    cut = samples // 3
    for data, where in (
        (x, {"dim": 1}),
        (x.T, {"dim": 0}),
        (x.reshape(cells, 2, -1).transpose(1, 0, 2), {"dim": (0, 2)}),
        ({"a": x.T[:cut], "b": x.T[cut:]}, {"dim": 0, "reduce": True}),
    ):
        for op, result in client.stats(data, ops, **where, **options).items():
            oracle.assert_meets_contract(result, op, x, **options)


@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize("shape", [(1, 600_002), (3, 200_002), (67, 9_002)])
def test_long_sums_do_not_stall(client, dtype, shape):
    x = np.random.default_rng(0).uniform(0.09, 0.11, shape).astype(dtype)
    check_every_layout(client, x, ["sum", "mean", "var", "std", "norm"])


@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize("end", ["max", "tiny", "smallest_subnormal"])
@pytest.mark.parametrize("shape", [(3, 10), (37, 302)])
def test_intermediates_neither_overflow_nor_underflow(client, dtype, end, shape):
    low, high = {"max": (0.3, 0.6), "tiny": (10, 90), "smallest_subnormal": (10, 90)}[end]
    scale = float(getattr(ml_dtypes.finfo(dtype), end))
    x = (np.random.default_rng(0).uniform(low, high, shape) * scale).astype(dtype)
    check_every_layout(client, x, ["sum", "mean", "var", "std", "norm", "logsumexp"])
    check_every_layout(client, x, ["norm"], p=7)


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_a_sum_that_passes_the_largest_value_comes_back(client, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    x = (np.tile(np.repeat([0.5, -0.5], [33, 33]), (5, 1)) * largest).astype(dtype)
    x[:, -1] = 0
    check_every_layout(client, x, ["sum", "mean", "std"])


@pytest.mark.parametrize(
    ("dtype", "offset"),
    [
        *(("float16", 2000), ("bfloat16", 240), ("float32", 16_000_000)),
        *(("float64", 1_700_000_000_000_000), ("int32", 2_000_000_000)),
        *(("int64", 1_700_000_000_000_000), ("int64", 1_700_000_000_000_000_000)),
        ("uint64", 2**64 - 16),
    ],
)
def test_variance_at_a_large_offset(client, dtype, offset):
    steps = np.random.default_rng(0).integers(0, 10, (5, 40_002))
    x = (np.longdouble(offset) + steps).astype(np.float32 if dtype in NARROW else dtype)
    check_every_layout(client, x.astype(dtype), ["mean", "var", "std"])


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_variance_when_the_first_value_is_far_from_the_rest(client, dtype):
    x = np.random.default_rng(0).normal(0, 1e-2, (5, 40_002))
    x[:, 0] = 1e4
    check_every_layout(client, x.astype(dtype), ["mean", "var", "std"])


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_a_constant_has_no_variance_at_all(client, dtype):
    x = np.full((1001, 37), 2.3).astype(dtype)
    for dim in (None, 0, 1):
        assert not np.any(client.var(x, dim))


@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize("skip_nan", [False, True])
def test_a_special_value_in_every_position(client, dtype, skip_nan):
    finite = np.random.default_rng(0).uniform(0.5, 1.5, (70, 70))
    blocks = [np.where(np.eye(70), special, finite) for special in (INF, -INF, np.nan)]
    blocks += [np.where(np.eye(70), finite, special) for special in (-INF, np.nan)]
    blocks += [np.where(np.eye(70)[::-1], -INF, blocks[0])]
    blocks += [np.full((1, 70), special) for special in (INF, -INF, np.nan)]
    check_every_layout(client, np.vstack(blocks).astype(dtype), oracle.OPS, skip_nan=skip_nan)


@pytest.mark.parametrize("dtype", oracle.INTEGERS[1:])
@pytest.mark.parametrize("end", ["min", "max"])
def test_integers_at_the_ends_of_their_range(client, dtype, end):
    info = np.iinfo(dtype)
    low, high = (info.min, info.min + 50) if end == "min" else (info.max - 50, info.max)
    x = np.random.default_rng(0).integers(low, high, (9, 1002), dtype, endpoint=True)
    check_every_layout(client, x, oracle.OPS)
