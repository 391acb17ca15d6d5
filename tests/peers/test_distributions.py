"""histogram against NumPy and topk against torch, by every route."""

import dask.array as da
import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from tensordict import TensorDict

import tdreduce

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 4, 5)).astype("f4")
TIED = RANDOM.integers(0, 9, size=(300, 4, 5))
BINS = {"bins": 7, "range": (-2.1, 2.3)}


def assert_same(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        assert_array_equal(own, np.asarray(other), strict=True)


def counts_along_first(x, **options):
    counts = np.apply_along_axis(lambda column: np.histogram(column, **options)[0], 0, x)
    return np.moveaxis(counts, 0, -1)


def stable_topk(x, k, dim, largest=True):
    values, indices = torch.sort(torch.as_tensor(x), dim=dim, descending=largest, stable=True)
    return values.narrow(dim, 0, k).numpy(), indices.narrow(dim, 0, k).numpy()


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i4", "i8"])
def test_edges_and_the_values_on_them(client, dtype):
    random = np.random.default_rng(1)
    for _ in range(12):
        bins = int(random.integers(1, 300))
        x = np.abs(random.normal(random.choice([0, 60]), 20, 500)).astype(dtype)
        for span in [None, (float(x.min()) + 0.1, float(x.max()) - 0.7)]:
            edges = np.histogram_bin_edges(x, bins, span)
            beside = [edges, np.nextafter(edges[1:], -np.inf), np.nextafter(edges[:-1], np.inf)]
            y = np.concatenate([x, *beside]).astype(dtype)
            assert_same(client.histogram(y, bins, span), np.histogram(y, bins, span))
            weights = np.ones(len(y))
            assert_same(
                client.histogram(y, bins, span, weights=weights),
                np.histogram(y, bins, span, weights=weights),
            )


def test_numpys_special_cases(client):
    for x in [np.zeros(0, "f4"), np.full(5, 0.1, "f4"), np.full(5, 3), np.float64(2)]:
        assert_same(client.histogram(x), np.histogram(x))
    x = np.array([-np.inf, -1, 0, 1, 1, np.inf, np.nan])
    for options in [{"range": (1, 1)}, {"range": (-1, 1)}, {"bins": [-np.inf, 0, 0.5, np.inf]}]:
        assert_same(client.histogram(x, **options), np.histogram(x, **options))
    assert_same(client.histogram(x[[1, 3, 6]], skip_nan=True), np.histogram(x[[1, 3]]))
    assert_same(client.histogram(x, range=(-np.inf, np.inf)), np.histogram(x[np.isfinite(x)]))
    times = 1_700_000_000_123_456_789 + np.arange(50) * 10**9
    span = times.min(), times.max()
    assert_same(client.histogram(times, 7, span), np.histogram(times, 7, span))


def test_narrow_floats_count_as_float32(client):
    for dtype in [torch.float16, torch.bfloat16]:
        x = torch.from_numpy(X).to(dtype)
        assert_same(
            [each.numpy() for each in client.histogram(x, 2048)], np.histogram(x.float(), 2048)
        )


def test_histogram_along_dims_with_masks_and_weights(client):
    counts, edges = client.histogram(X, 7, dim=0)
    assert_same([counts, edges], [counts_along_first(X, bins=edges), np.histogram(X, 7)[1]])
    assert client.histogram(X, 7, dim=(0, 2), keepdim=True).counts.shape == (1, 4, 1, 7)
    assert_same(client.histogram(X, mask=X < 1), np.histogram(X[X < 1]))
    weights = RANDOM.random(len(X))
    counts = client.histogram(X, **BINS, dim=0, weights=weights).counts
    expected = counts_along_first(X, bins=np.histogram_bin_edges(X, **BINS), weights=weights)
    assert_allclose(counts, expected, rtol=1e-11)


def test_dicts(client):
    td = TensorDict({"x": X, "in": {"n": TIED}}, [300, 4], names=["row", "env"])
    counts, edges = client.histogram(td, 6, dim="row")
    assert (counts.batch_size, counts.names, edges.batch_size) == ((4,), ["env"], ())
    assert_array_equal(edges["in", "n"], np.histogram_bin_edges(TIED, 6))
    assert_array_equal(counts["x"], counts_along_first(X, bins=edges["x"].numpy()))
    pooled = client.histogram({"a": X, "b": 2 * X[0]}, reduce=True)
    assert_same(pooled, np.histogram(np.append(X, 2 * X[0])))
    mixed = {"a": X, "n": np.array([2**24 + 1])}  # float32 would round it to the last edge.
    assert client.histogram(mixed, reduce=True).counts.sum() == X.size + 1

    values, indices = client.topk(td, 3, dim=0)
    assert (values.batch_size, indices.names) == ((3, 4), ["row", "env"])
    assert_same([values["in", "n"].numpy(), indices["in", "n"].numpy()], stable_topk(TIED, 3, 0))


def test_xarray(client):
    named = xr.DataArray(X, dims=["t", "a", "b"], coords={"a": list("wxyz"), "t": range(300)})
    counts = client.histogram(named, dim="t").counts
    assert (counts.dims, list(counts.coords)) == (("a", "b", "bin"), ["a"])
    values = client.topk(named, 2, dim="t").values
    assert (values.dims, values.shape, list(values.coords)) == (named.dims, (2, 4, 5), ["a"])


@pytest.mark.parametrize("largest", [True, False])
def test_topk(client, largest):
    holed = np.where(TIED == 4, np.nan, TIED - 2.0)
    for dim, k in [(0, 1), (0, 100), (1, 4), (-1, 2), (0, 0)]:
        assert_same(
            client.topk(X, k, dim, largest), torch.topk(torch.from_numpy(X), k, dim, largest)
        )
        for x in [TIED + 2**62, holed]:
            assert_same(client.topk(x, k, dim, largest), stable_topk(x, k, dim, largest))
    assert_same(client.topk(TIED, 9, None, largest), stable_topk(TIED.ravel(), 9, 0, largest))
    assert_same(client.topk(TIED, 2, axis=0, largest=largest), stable_topk(TIED, 2, 0, largest))


def test_topk_where_too_few_are_left(client):
    assert_same(
        client.topk(np.array([1, np.nan, 3]), 3, skip_nan=True), [[3, 1, np.nan], [2, 0, -1]]
    )
    top = client.topk(np.array([5, 6, 7]), 2, mask=np.array([True, False, False]), fill_value=0)
    assert_same(top, [[5, 0], [0, -1]])


def test_streams_partials_and_dask(client):
    ops = ["histogram", "histogram_bin_edges", "topk", "argtopk", "amax"]
    x = TIED.astype("f4") / 4
    expected = [counts_along_first(x, **BINS), np.histogram_bin_edges(x, **BINS)]
    expected += [*stable_topk(x, 40, 0), x.max(0)]
    options = {"dim": 0, "k": 40, **BINS}
    pieces = np.split(x, [1, 1, 30, 200])
    assert_same(client.stream(pieces, ops, **options).values(), expected)
    partials = [client.stats(piece, ops, **options, return_partial=True) for piece in pieces]
    tree = [client.merge(half, return_partial=True) for half in (partials[:2], partials[2:])]
    assert_same(client.merge(tree).values(), expected)
    lazy = client.stats(da.from_array(x, (33, 3, 5)), ops, **options)
    assert_same(da.compute(*lazy.values()), expected)
    lazy = client.topk(da.from_array(x, (100, 3, 2)), 3, dim=(1, 2))
    assert_same(da.compute(*lazy), stable_topk(x.reshape(300, -1), 3, 1))


def test_a_stream_that_keeps_its_rows(client):
    results = client.stream(np.split(X, 3), ["histogram", "edges"], dim=(1, 2), **BINS)
    assert_same(results.values(), client.histogram(X, **BINS, dim=(1, 2)))


def test_inputs_of_many_tiles(client):
    x = RANDOM.normal(size=(20_000, 70)).astype("f4")
    assert_same(client.histogram(x, 256), np.histogram(x, 256))
    assert_array_equal(client.histogram(x, **BINS, dim=0).counts, counts_along_first(x, **BINS))
    for dim in (0, 1):
        assert_same(client.topk(x, 10, dim), stable_topk(x, 10, dim))


def test_data_that_is_read_once_needs_a_range(client):
    for ask in [
        lambda: client.stream([X, X], ["histogram"]),
        lambda: client.stream([X, X], ["histogram"], dim=1),
        lambda: client.stats(X, ["histogram"], return_partial=True),
        lambda: client.histogram(da.from_array(X)),
        lambda: client.stream([X, X], ["histogram"], range=(-np.inf, np.inf)),
        lambda: client.histogram(da.from_array(X), range=(-np.inf, np.inf)),
    ]:
        with pytest.raises(tdreduce.InvalidArgumentError, match=r"only once.*give a range"):
            ask()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": [0, 2, 1]}, "the edges must increase, but edge 1 is 2 and edge 2 is 1"),
        ({"bins": [0]}, "only one edge"),
        ({"bins": "auto"}, "bins must be a number or two or more edges"),
        ({"bins": 2.5}, "bins must be a 64-bit integer"),
        ({"bins": 10**9}, "1000000000 bins; the limit is 16777216"),
        ({"range": 3}, r"range must be \(low, high\)"),
        ({"range": (0, np.inf)}, "two finite numbers"),
    ],
)
def test_bad_bins(client, options, message):
    with pytest.raises(tdreduce.Error, match=message):
        client.histogram(X, **options)


def test_what_cannot_be_answered(client):
    with pytest.raises(tdreduce.InvalidArgumentError, match="k is 6, but there are only 5 samples"):
        client.topk(X, 6)
    with pytest.raises(tdreduce.InvalidArgumentError, match="not available for segments"):
        client.segment_reduce(X, TIED[:, 0, 0], "histogram")
    small_client = tdreduce.Client.local(max_memory_mb=64)
    huge = {"bins": 2**24, "range": (0, 1)}
    with pytest.raises(tdreduce.LimitExceededError, match="a histogram of 16777216 bins"):
        small_client.histogram(TIED, **huge)
    with pytest.raises(tdreduce.LimitExceededError, match="a histogram of 16777216 bins"):
        small_client.stats(TIED, ["histogram"], **huge, return_partial=True)
    for one, other in [(BINS, BINS | {"range": (0, 1)}), ({"bins": [0, 1]}, {"bins": [0, 2]})]:
        partials = [client.stats(X, ["histogram"], **o, return_partial=True) for o in (one, other)]
        with pytest.raises(tdreduce.InvalidArgumentError, match=r"partials\[1\].* in edges"):
            client.merge(partials)
