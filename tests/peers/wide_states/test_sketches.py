"""Approximate quantiles against NumPy's exact ones, by every route."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 4, 2))
Q = np.array([0.01, 0.5, 0.99, 0.9999])
# The error that each of Q may have in its rank, as a share of the samples.
ALLOWED = np.array([1e-3, 5e-3, 1e-3, 2e-5])


@pytest.fixture(scope="module")
def hard_columns():
    """Normal, narrow at an offset, the same with an outlier, heavy-tailed, and of two scales."""
    z = np.random.default_rng(1).normal(size=(1_000_000, 5))
    narrow = 1000 + 0.01 * z
    narrow[123_456, 2] = 1e6
    mixed = np.where(np.random.default_rng(2).random(len(z)) < 0.9, narrow[:, 4], 1000 * z[:, 4])
    return np.stack([z[:, 0], narrow[:, 1], narrow[:, 2], np.exp(4 * z[:, 3]), mixed], axis=1)


def rank_errors(estimates, ordered):
    """How far each estimate's rank is from its q. A tied value counts with its nearest rank."""
    errors = []
    for values, column in zip(estimates.T, ordered.T, strict=True):
        low, high = (
            np.searchsorted(column, values, side) / len(column) for side in ("left", "right")
        )
        errors.append(np.maximum(np.maximum(low - Q, Q - high), 0))
    return np.array(errors)


@pytest.mark.parametrize(("dtype", "is_sorted"), [("f8", False), ("f4", False), ("f8", True)])
def test_rank_errors(hard_columns, dtype, is_sorted):
    ordered = np.sort(hard_columns.astype(dtype), axis=0)
    x = ordered if is_sorted else hard_columns.astype(dtype)
    options = {"q": Q, "dim": 0, "approx": True}
    shards = [
        tdreduce.stats(shard, ["quantile"], **options, return_partial=True)
        for shard in np.split(x, 1000)
    ]
    tree = shards
    while len(tree) > 4:
        tree = [
            tdreduce.merge(tree[i : i + 4], return_partial=True) for i in range(0, len(tree), 4)
        ]
    assert len(bytes(shards[0])) < 5 * 16384 + 1000
    for estimates in [
        tdreduce.quantile(x, **options),
        tdreduce.merge(shards)["quantile"],
        tdreduce.merge(tree)["quantile"],
    ]:
        assert (rank_errors(estimates, ordered) <= ALLOWED).all()


@pytest.mark.parametrize(
    "method", ["linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf"]
)
def test_it_is_exact_for_few_values(client, method):
    q, repeats = np.linspace(0, 1, 33), RANDOM.integers(0, 4, 300)
    pixels = RANDOM.integers(0, 256, (20_000, 3), np.uint8)
    for x, options, counted in [
        (X, {}, X),
        (X, {"mask": repeats > 0}, X[repeats > 0]),
        (X, {"weights": repeats}, X.repeat(repeats, 0)),
        (pixels, {}, pixels),
    ]:
        ours = client.quantile(x, q, dim=0, method=method, approx=True, **options)
        assert_allclose(ours, np.quantile(counted, q, 0, method=method), atol=1e-14, strict=True)


def test_fractional_weights_and_nan(client):
    options = {"weights": RANDOM.random(300), "method": "inverted_cdf"}
    ours = client.quantile(X, Q, axis=0, approx=True, **options)
    assert_array_equal(ours, np.quantile(X, Q, axis=0, **options))
    holed = np.where(X > 2.9, np.nan, X)
    assert_allclose(client.median(holed, 0, approx=True), np.median(holed, 0))
    assert_allclose(client.nanmedian({"x": holed}, 0, approx=True)["x"], np.nanmedian(holed, 0))


def test_streams_partials_accumulators_and_dask(client):
    ops, options = ["quantile", "median", "mean"], {"q": Q, "dim": 0, "approx": True}
    pieces = np.split(X, [1, 1, 30, 200])
    running = client.accumulator(ops, **options)
    for piece in pieces:
        running.update(piece)
    for results in [
        client.stream(pieces, ops, **options).values(),
        client.merge(
            [client.stats(x, ops, **options, return_partial=True) for x in pieces]
        ).values(),
        running.result().values(),
        da.compute(*client.stats(da.from_array(X, (77, 3, 2)), ops, **options).values()),
    ]:
        expected = [np.quantile(X, Q, 0), np.median(X, 0), X.mean(0)]
        for ours, theirs in zip(results, expected, strict=True):
            assert_allclose(ours, theirs, atol=1e-14, strict=True)


def test_the_same_bits_on_any_number_of_threads_and_any_route(remote_client, hard_columns):
    x = hard_columns[:250_001]
    first = remote_client.quantile(x, Q, dim=0, approx=True)
    for threads in (1, 3):
        with tdreduce.Client.local(threads) as client:
            assert_array_equal(client.quantile(x, Q, dim=0, approx=True), first)


def test_what_cannot_be_answered(client):
    partials = [client.stats(X, ["quantile"], q=q, approx=True, return_partial=True) for q in Q[:2]]
    for ask, message in [
        (lambda: client.stats(X, ["median"], return_partial=True), "no partial result"),
        (lambda: client.merge(partials), r"partials\[1\].* in q"),
        (lambda: client.mean(X, approx=True), "approx applies only to quantile, median"),
        (lambda: client.median(X, approx="yes"), "approx must be"),
        (lambda: client.median(X, weights=np.full(X.shape, 1e300), approx=True), "rescale them"),
        (lambda: client.evaluate(lambda x: x.median(approx=True), X), "approx is not available"),
    ]:
        with pytest.raises(tdreduce.InvalidArgumentError, match=message):
            ask()
