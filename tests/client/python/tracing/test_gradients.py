"""Gradients with known values: dfdx's examples, and cases that torch gets wrong or refuses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce

INF, NAN = np.inf, np.nan
FIVE = [-2, -1, 0, 1, 2]
ROWS = [[-2, -1, 0], [1, 4, 7]]
SOFTMAX_OF_ROWS = [[0.09003058, 0.24472849, 0.66524094], [0.002355633, 0.04731416, 0.9503302]]


def gradient(client, function, x, dtype=np.float64):
    return client.value_and_grad(function, np.array(x, dtype), argnums=0)[1]


@pytest.mark.parametrize(
    ("function", "x", "value", "gradient_of_mean"),
    [
        (
            lambda x: x.logsumexp(),
            *(FIVE, 2.4519143, [0.011656231, 0.03168492, 0.08612854, 0.23412165, 0.6364086]),
        ),
        (
            lambda x: x.log_softmax(),
            *(FIVE, np.subtract(FIVE, 2.4519143)),
            [0.18834378, 0.16831508, 0.11387146, -0.034121647, -0.43640864],
        ),
        (lambda x: x.logsumexp(), ROWS, [0.40760595, 7.0509458], np.divide(SOFTMAX_OF_ROWS, 2)),
        (lambda x: x.softmax(), ROWS, SOFTMAX_OF_ROWS, np.zeros((2, 3))),
        (lambda x: x.sum_last_dim(), ROWS, [-3, 12], np.full((2, 3), 0.5)),
        (lambda x: x.sum_last_dim(), 7, 7, 1),
        (
            lambda x: x.clamp(-1, 1),
            *([[-1, 0, 1], [-2, 2, 1.1]], [[-1, 0, 1], [-1, 1, 1]], [[1 / 6] * 3, [0] * 3]),
        ),
        (lambda x: x.clamp(-1, 1), [NAN, 0], [NAN, 0], [0, 0.5]),
        (lambda x: x.nans_to(0), [1, NAN, NAN, 4], [1, 0, 0, 4], [0.25, 0, 0, 0.25]),
        (lambda x: x.nans_to(5), [INF, -INF], [INF, -INF], [0.5, 0.5]),
        (
            lambda x: x.value_mask(np.float32([1, -9, 0, -9]), -9),
            FIVE[1:],
            [-1, -9, 1, -9],
            [0.25, 0, 0.25, 0],
        ),
        (lambda x: x.value_mask(np.float32([0.1, 1]), 0.1), [3, 4], [0.1, 4], [0, 0.5]),
        (lambda x: x.value_mask(np.float32([NAN, 1]), NAN), [3, 4], [3, 4], [0.5, 0.5]),
        (lambda x: x.relu(), [-1, 0, 2, NAN], [0, 0, 2, NAN], [0, 0, 0.25, 0.25]),
        (lambda x: x.abs(), [-1, 0], [1, 0], [-0.5, 0]),
        (lambda x: x.sqrt(), [0, -1], [0, NAN], [INF, NAN]),
        (lambda x: x.ln(), [0, -2], [-INF, NAN], [INF, -0.25]),
        (lambda x: x.softmax(), [[-1e10] * 2, [1000] * 2], np.full((2, 2), 0.5), np.zeros((2, 2))),
    ],
)
def test_dfdxs_ops(client, function, x, value, gradient_of_mean):
    (_, actual), (by_x,) = client.value_and_grad(
        lambda x: (function(x).mean(), function(x)), np.array(x, np.float32), has_aux=True
    )
    assert actual.dtype == by_x.dtype == np.float32
    assert_allclose(actual, value, rtol=3e-7)
    assert_allclose(by_x, gradient_of_mean, rtol=1e-6, atol=1e-16)


def test_logsumexp_and_softmax_of_infinities_are_torchs(client):
    x = np.array([[-INF, -INF], [INF, 0]])
    total, shares = client.evaluate(lambda x: (x.logsumexp(), x.softmax()), x)
    assert_array_equal(total, [-INF, INF])
    assert np.isnan(shares[0]).all()


def test_a_row_that_logsumexp_masks_has_the_gradient_0(client):
    x = [[-INF] * 3, [0, -INF, np.log(3)]]
    actual = gradient(client, lambda x: x.logsumexp(dim=1).logsumexp(dim=0), x)
    assert_allclose(actual, [[0, 0, 0], [0.25, 0, 0.75]], rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    "spread",
    [
        lambda x: x.std(correction=1),
        lambda x: x.var(),
        lambda x: (x * 3).std(weights=np.arange(7) / 3, correction=1),
        lambda x: x.segment_reduce([0, 1, 0, 1, 0, 1, 1], "std").sum(),
    ],
)
def test_the_spread_of_a_constant_has_the_gradient_0(client, spread, dtype):
    assert not gradient(client, spread, [2.3] * 7, dtype).any()


def test_the_gradient_of_a_variance_survives_a_large_mean(client):
    offsets = np.array([0, 1, 3, 9, 4, 4, 2])
    actual = gradient(client, lambda x: x.var(), 1.7e15 + offsets)
    assert_allclose(actual, (offsets - offsets.mean()) / 3, rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_gradients_of_norm_and_std_do_not_depend_on_the_scale(client, scale):
    assert_allclose(gradient(client, lambda x: x.norm(), [3 * scale, 4 * scale]), [0.6, 0.8])
    assert_allclose(gradient(client, lambda x: x.std(ddof=0), [scale, 3 * scale]), [-0.5, 0.5])


def test_the_gradient_of_log_softmax_of_big_logits(client):
    x = np.array([0, 0, 0, -4])
    actual = gradient(client, lambda x: x.log_softmax().sum(), 4e7 + x, np.float32)
    assert_allclose(actual, 1 - 4 * np.exp(x) / np.exp(x).sum(), rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "include_self", "own", "src", "by_own", "by_src"),
    [
        ("mean", True, 1, [2, 3], 1 / 3, [1 / 3, 1 / 3]),
        ("mean", False, NAN, [2, 3], 0, [0.5, 0.5]),
        ("amax", True, 5, [5, 5, 1], 1 / 3, [1 / 3, 1 / 3, 0]),
        ("amax", False, 5, [5, 5, 1], 0, [0.5, 0.5, 0]),
        ("amin", False, 0, [0], 0, [1]),
        ("amax", True, 1, [NAN, 2], NAN, [NAN, NAN]),
        ("prod", True, 2, [3, 0, 4], 0, [0, 24, 0]),
        ("prod", True, 0, [3, 0, 4], 0, [0, 0, 0]),
        ("prod", False, 0, [3, 2, 4], 0, [8, 12, 6]),
    ],
)
def test_scatter(client, op, include_self, own, src, by_own, by_src):
    index = np.zeros(len(src), int)
    _, actual = client.value_and_grad(
        lambda x, src: x.scatter_reduce(0, index, src, op, include_self).sum(),
        *(np.array([own, 9.0]), np.array([*src, 9.0])),
    )
    assert_allclose(actual[0], [by_own, 1], rtol=1e-15)
    assert_allclose(actual[1], [*by_src, 0], rtol=1e-15)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("width", [1, 40])
def test_the_gradient_of_a_mean_by_index_counts_rows_whatever_their_sum(client, dtype, width):
    rows = np.array([[1], [-1], [5]], dtype).repeat(width, 1)
    index = np.array([0, 0, 1])
    expected = np.array([[0.5], [0.5], [1]]).repeat(width, 1)
    by_rows = gradient(client, lambda x: x.segment_reduce(index, "mean").sum(), rows, dtype)
    assert_array_equal(by_rows.astype(float), expected)
    _, (by_own, by_rows) = client.value_and_grad(
        lambda x, src: x.scatter_reduce(
            0, index[:, None].repeat(width, 1), src, "mean", False
        ).sum(),
        *(rows, rows),
    )
    assert_array_equal(by_own.astype(float), np.array([[0], [0], [1]]).repeat(width, 1))
    assert_array_equal(by_rows.astype(float), expected)


def test_the_zeros_that_a_scatter_leaves_out_are_no_ties(client):
    def function(x):
        return (
            tdreduce.zeros(2, dtype=float)
            .scatter_reduce(0, [0, 0, 1, 1, 1], x, "amax", False)
            .sum()
        )

    assert_array_equal(gradient(client, function, [0, -2, 7, 7, 1]), [1, 0, 0.5, 0.5, 0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.amax(),
        lambda x: x.max(0).values,
        lambda x: -(-x).min(),
        lambda x: x.norm(INF),
        lambda x: x.segment_reduce([0, 0, 0], "max").sum(),
    ],
)
def test_ties_share_evenly(client, function):
    assert_array_equal(gradient(client, function, [5, 1, 5]), [0.5, 0, 0.5])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tdreduce.where(x > 0, x.log(), 0).sum(),
        lambda x: x.log().sum(mask=x > 0),
        lambda x: x.log().sum(weights=x > 0),
        lambda x: x.log().nans_to(0).clamp(min=0).sum(),
        lambda x: (2 * x.sqrt().log()).gather(0, [3]).sum(),
        lambda x: (1 - 2 / x).relu().sum() * 0 + x.log().nanmax(),
    ],
)
def test_what_is_left_out_does_not_poison_the_gradient(client, function):
    assert_array_equal(gradient(client, function, [-1, 0, NAN, 4]), [0, 0, 0, 0.25])


def test_a_weight_of_0_has_a_gradient(client):
    _, (by_x, by_weights) = client.value_and_grad(
        lambda x, weights: x.mean(weights=weights), [1.0, 5.0, 9.0], [1.0, 1.0, 0.0]
    )
    assert (by_x, by_weights) == ([0.5, 0.5, 0], [-1, 1, 3])


@pytest.mark.parametrize("op", ["median", "cumsum", "cumprod", "cummax", "cummin"])
def test_an_op_without_a_gradient_is_named(client, op):
    def applied(x):
        return getattr(x, op)(axis=0).sum()

    with pytest.raises(tdreduce.InvalidArgumentError, match=f"{op}_0 at .*{op} has no gradient"):
        gradient(client, applied, [1, 2])
    assert_array_equal(
        gradient(client, lambda x: applied(x.detach()) * 0 + x.sum(), [1, 2]), [1, 1]
    )
    assert_array_equal(gradient(client, lambda x: (x * (applied(x) > 0)).sum(), [1, 2]), [1, 1])
