"""Histograms, top-k, scans, accumulators and pictures of files, by each route, against NumPy."""

import asyncio
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce

RANDOM = np.random.default_rng(0)
# X is more than a tile. Its first two sizes are equal, so that a mask on the wrong one would fit.
X = RANDOM.normal(size=(300, 300, 7)).astype(np.float32)
HOLED = np.where(RANDOM.random((300, 6)) < 0.1, np.nan, RANDOM.integers(0, 9, (300, 6)))
VALID, SHARE = RANDOM.random(300) < 0.8, RANDOM.integers(0, 4, 300)


class Route:
    """A client whose methods block even if it is asynchronous. `file(name)` names a file for it."""

    def __init__(self, client, file, loop):
        self.client, self.file, self._loop = client, file, loop

    def wait(self, result):
        return self._loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def __getattr__(self, method):
        return lambda *args, **options: self.wait(getattr(self.client, method)(*args, **options))


@pytest.fixture(params=["in process", "upload", "by reference", "by reference, awaited"])
def route(request, data_server, data_root):
    np.savez(data_root / "d.npz", x=X, holed=HOLED, valid=VALID, share=SHARE)
    for part, rows in enumerate(np.split(HOLED, [1, 100])):
        np.save(data_root / f"part{part}.npy", rows)

    def file(name, **options):
        if request.param.startswith("by reference"):
            return tdreduce.ServerPath(name, **options)
        return tdreduce.open(data_root / name, **options)

    kind = tdreduce.AsyncClient if request.param.endswith("awaited") else tdreduce.Client
    if request.param == "in process":
        client = request.getfixturevalue("local_client")
    else:
        client = kind(data_server.address, timeout=60)
    loop = asyncio.new_event_loop()
    made = Route(client, file, loop)
    yield made
    if request.param != "in process":
        made.close()
    loop.close()


def by_column(x, edges):
    return [np.histogram(column, edges)[0] for column in x.T]


def best_rows(x, k):
    return np.argsort(-x, axis=0, kind="stable")[:k]  # NaN comes last.


def test_histogram(route):
    rows = route.file("d.npz", batch_dims=1)
    counts, edges = route.histogram(rows, 12, mask="valid", weights="share", skip_nan=True)
    for key, x in {"x": X[VALID], "holed": HOLED[VALID]}.items():
        weights = np.broadcast_to(SHARE[VALID], x.T.shape).T
        expected = np.histogram(x[x == x], 12, weights=weights[x == x])
        assert_array_equal(counts[key], expected[0])
        assert_array_equal(edges[key], expected[1], strict=True)
    given = [-np.inf, -1, 0, 1e-3, 2]
    counts = route.histogram(route.file("d.npz", key="x"), given, dim=(0, 1)).counts
    assert_array_equal(counts, by_column(X.reshape(-1, 7), given))
    with pytest.raises(tdreduce.InvalidArgumentError, match=r'"holed".*set skip_nan'):
        route.histogram(rows)


def test_topk(route):
    rows = route.file("d.npz", batch_dims=1)
    values, indices = route.topk(rows, 5, 0, mask="valid", exclude="share", skip_nan=True)
    for key, x in {"x": X, "holed": HOLED}.items():
        expected = best_rows(np.where(VALID, x.T, np.nan).T, 5)
        assert_array_equal(indices[key], expected)
        assert_array_equal(values[key], np.take_along_axis(x, expected, 0), strict=True)
    least = route.topk(route.file("d.npz", key="x"), 3, None, largest=False)
    assert_array_equal(least.indices, best_rows(-X.ravel(), 3))


def test_returns(route):
    expected, carry = np.empty(X.shape), 0
    for step in reversed(range(len(X))):
        expected[step] = carry = X[step].astype(float) + 0.9 * carry * ~VALID[step]
    options = {"reverse": True, "discount": 0.9, "select": "x"}
    rows = route.file("d.npz", batch_dims=1)
    for reset in ("valid", route.file("d.npz", key="valid"), VALID):
        assert_allclose(route.cumsum(rows, 0, reset=reset, **options)["x"], expected, 2**-23, 1e-12)


def test_streams_partials_and_accumulators(route):
    parts = [route.file(f"part{part}.npy") for part in range(3)]
    ops = ["histogram", "argtopk"]
    options = {"dim": 0, "bins": 4, "range": (0, 8), "k": 7, "skip_nan": True}
    running = route.accumulator(ops, **options)
    for part in parts[:2]:
        route.wait(running.update(part))
    running = route.accumulator(ops, **options, resume=route.wait(running.partial()))
    route.wait(running.update(parts[2]))
    partials = [route.stats(part, ops, **options, return_partial=True) for part in parts]
    for results in (
        route.wait(running.result()),
        route.merge(partials),
        route.stream(parts, ops, **options),
    ):
        assert_array_equal(results["histogram"], by_column(HOLED, [0, 2, 4, 6, 8]))
        assert_array_equal(results["argtopk"], best_rows(HOLED, 7))


def test_rounding_and_transposes(route):
    def function(x):
        whole = np.rint(x * 4) + np.floor(x) * np.ceil(x)
        return (whole + np.sign(x) * np.log1p(np.expm1(abs(x)))).transpose(2, 1, 0)

    found = route.evaluate(function, route.file("d.npz", key="x"))
    assert_allclose(found, function(X.astype(float)), 2**-23, 1e-12)


def test_describe(route):
    rows = route.describe(route.file("d.npz"), zeros=True, quantiles=0.25, bins=8, skip_nan=True)
    for key, x in {"x": X, "holed": HOLED[HOLED == HOLED], "share": SHARE}.items():
        assert rows[key]["zeros"] == (x == 0).sum()
        assert rows[key]["25%"] == pytest.approx(np.quantile(x.astype(float), 0.25), rel=1e-14)
        assert rows[key]["histogram"]["counts"] == np.histogram(x, 8)[0].tolist()
