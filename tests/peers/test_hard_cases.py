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
    result = getattr(client, op)(make(np.random.default_rng(0)), dim=dim)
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


def scattered(client, x, op):
    """Every element of `x` sent to one cell."""
    index = np.zeros(len(x), np.int64)
    return client.scatter_reduce(np.zeros(1, x.dtype), 0, index, x, op, include_self=False)


def test_scatter_sum_f32_stalls(client):
    x = np.r_[2.0**25, np.ones(50_000)].astype(np.float32)
    np.testing.assert_allclose(scattered(client, x, "sum"), [33604432.0], 1e-6)


def test_scatter_mean_f16_sum(client):
    x = np.random.default_rng(0).uniform(40, 60, 3000).astype(np.float16)
    np.testing.assert_allclose(scattered(client, x, "mean").astype(float), [49.9523645833], 1e-3)


def check_every_grouping(client, x, ops):
    """`x` is [cells, samples]. Each row is one group, sorted and shuffled, in each kind of call."""
    cells, samples = x.shape
    for order in (np.arange(x.size), np.random.default_rng(0).permutation(x.size)):
        index, src = np.repeat(np.arange(cells), samples)[order], x.ravel()[order]
        wide = np.stack([src] * 3, 1)
        for op, result in client.segment_reduce({"1": src, "3": wide}, index, ops).items():
            oracle.assert_meets_contract(result["1"], op, x)
            oracle.assert_meets_contract(result["3"][:, 2], op, x)
        for op in {"sum", "mean", "amin", "amax"}.intersection(ops):
            zeros, tall = np.zeros((cells, 3), x.dtype), np.stack([index] * 3, 1)
            result = client.scatter_reduce(zeros, 0, tall, wide, op, include_self=False)
            oracle.assert_meets_contract(result[:, 1], op, x)


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_grouped_sums_do_not_stall(client, dtype):
    x = np.full((2, 20_001), 0.1)
    x[:, 0] = 0.4 / float(ml_dtypes.finfo(dtype).eps)
    check_every_grouping(client, x.astype(dtype), ["sum", "mean", "std", "norm"])


@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize("end", ["max", "tiny"])
def test_grouped_intermediates_neither_overflow_nor_underflow(client, dtype, end):
    low, high = {"max": (0.3, 0.6), "tiny": (10, 90)}[end]
    scale = float(getattr(ml_dtypes.finfo(dtype), end))
    x = (np.random.default_rng(0).uniform(low, high, (5, 302)) * scale).astype(dtype)
    check_every_grouping(client, x, ["sum", "mean", "var", "std", "norm", "logsumexp", "amax"])


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1.6e7), ("float64", 1.7e15)])
def test_grouped_variance_at_a_large_offset(client, dtype, offset):
    x = offset + np.random.default_rng(0).integers(0, 10, (3, 20_001))
    check_every_grouping(client, x.astype(dtype), ["mean", "var"])


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_grouped_special_values_in_every_position(client, dtype):
    finite = np.random.default_rng(0).uniform(0.5, 1.5, (20, 20))
    blocks = [np.where(np.eye(20), special, finite) for special in (INF, -INF, np.nan)]
    x = np.vstack([*blocks, np.full((1, 20), -INF)]).astype(dtype)
    check_every_grouping(client, x, [op for op in oracle.OPS if not op.startswith("arg")])


@pytest.mark.parametrize("dtype", NARROW)
def test_a_scattered_product_comes_back_into_range(client, dtype):
    large = 2.0 ** (ml_dtypes.finfo(dtype).maxexp - 3)
    x = np.array([large, large, 3, 1 / large, 1 / large]).astype(dtype)
    assert scattered(client, x, "prod") == 3


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_running_sums_do_not_stall(client, dtype):
    x = np.full(20_001, 0.1)
    x[0] = 0.4 / float(ml_dtypes.finfo(dtype).eps)
    x = x.astype(dtype)
    for result in (client.cumsum(x, 0), client.cumsum(np.stack([x] * 3, 1), 0)[:, 1]):
        for end in (2, 1000, 12_345, len(x)):
            oracle.assert_meets_contract(result[end - 1], "sum", x[:end])


def test_log_softmax_big_logits(client):
    result = client.log_softmax(np.array([4e7, 4e7, 4e7, 4e7 - 4], np.float32), 0)
    np.testing.assert_allclose(result, [*[-1.1046989403271903] * 3, -5.10469894032719], 1e-6)


@pytest.mark.parametrize(
    ("dtype", "offset"),
    [
        *(("float16", 8000), ("bfloat16", 1000), ("float32", 4e7), ("float32", -4e7)),
        *(("float64", 1e16), ("int32", 2e9)),
    ],
)
def test_softmax_at_a_large_offset(client, dtype, offset):
    steps = -4.0 * np.random.default_rng(0).integers(0, 3, (37, 70))
    logs = steps - np.logaddexp.reduce(steps.astype(np.longdouble), 1, keepdims=True)
    x = (offset + steps).astype(dtype)
    for op, right in (("log_softmax", logs), ("softmax", np.exp(logs))):
        for result in (getattr(client, op)(x, 1), getattr(client, op)(x.T, 0).T):
            eps = float(ml_dtypes.finfo(result.dtype).eps)
            tiny = float(ml_dtypes.finfo(result.dtype).smallest_subnormal)
            np.testing.assert_allclose(oracle.widen(result), right, 4 * eps, tiny)


@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize("interpolation", ["linear", "midpoint"])
def test_quantile_with_inf(client, dtype, interpolation):
    x = np.array([5, 2, INF, 9, INF]).astype(dtype)
    options = {"interpolation": interpolation}
    assert client.quantile(x, [0.5, 0.7, 1.0], **options).tolist() == [9, INF, INF]
    assert client.quantile(-x, [0.5, 0.3, 0.0], **options).tolist() == [-9, -INF, -INF]
    assert client.median(x[1:], **options) == INF


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_a_median_between_the_largest_values(client, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    x = np.array([[largest, largest], [-largest, largest]]).astype(dtype)
    assert client.median(x, 1).tolist() == [largest, 0]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16"])
def test_quantile_over_2p24(client, dtype):
    x = (np.arange(17_000_001, dtype=np.float32)[::-1] % np.float32(1000)).astype(dtype)
    assert client.quantile(x, 0.3125) == 312


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_picked_quantile_of_64_bit_integers_is_exact(client, dtype):
    top = np.iinfo(dtype).max
    x = np.array([top, top - 3, top - 1, top - 2], dtype)
    assert client.quantile(x, [0, 0.5, 1], method="lower").tolist() == [top - 3, top - 2, top]


@pytest.mark.parametrize(
    ("value_scale", "weight_scale"),
    [
        *((1, 1e200), (1e150, 1e200), (1e-150, 1e200), (1, 1e-200), (1e150, 1e-200)),
        *((1, 1e306), (1, 1e-310), (1e-150, 1e-200)),
    ],
)
def test_a_weighted_mean_does_not_turn_on_the_scale_of_the_weights(
    client, value_scale, weight_scale
):
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(1, 9, 302) * value_scale, rng.uniform(1, 9, 302) * weight_scale
    mean = np.average(oracle.widen(x), weights=oracle.widen(weights))
    var = np.average((x - mean) ** 2, weights=oracle.widen(weights))
    options = {"weights": weights, "correction": 0}
    for result in (
        client.stats(x, ["mean", "var"], **options),
        client.segment_reduce(x, np.zeros(302, int), ["mean", "var"], **options),
    ):
        np.testing.assert_allclose(np.ravel(list(result.values())), [mean, var], 1e-15)


def test_weighted_variance_at_a_large_offset(client):
    rng = np.random.default_rng(0)
    x, times = 1.7e15 + rng.integers(0, 10, 20_001), rng.integers(0, 4, 20_001)
    for op, result in client.stats(x, ["sum", "mean", "var"], weights=times).items():
        oracle.assert_meets_contract(result, op, np.repeat(x, times))
