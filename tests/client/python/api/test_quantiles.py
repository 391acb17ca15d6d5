"""Exact quantiles with weights, for segments, and of more than the memory."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce
from tdreduce import InvalidArgumentError, Reduction

rng = np.random.default_rng(0)
X = rng.standard_normal((40, 3))
REPEATS = rng.integers(0, 4, 40)
GROUP = rng.permutation(40) % 5
Q = [0.1, 0.5, 1]


def by_group(q):
    return np.stack([np.quantile(X[group == GROUP], q, 0) for group in range(5)], -2)


def test_whole_weights_are_repeats(client):
    repeated = np.repeat(X, REPEATS, 0)
    assert_allclose(client.quantile(X, Q, 0, weights=REPEATS), np.quantile(repeated, Q, 0))
    traced = client.evaluate(lambda x, w: x.median(0, weights=w * 1.0), X, REPEATS)
    assert_allclose(traced, np.median(repeated, 0))
    picked = client.median(np.int8([5, 6, 7]), weights=[1, 1, 3], method="lower")
    assert_array_equal(picked, np.int8(7), strict=True)


def test_other_weights_need_the_inverted_cdf(client):
    shares = rng.random(40)
    options = {"weights": shares, "method": "inverted_cdf"}
    assert_array_equal(client.quantile(X, Q, 0, **options), np.quantile(X, Q, 0, **options))
    with pytest.raises(InvalidArgumentError, match="inverted_cdf"):
        client.median(X, 0, weights=shares)
    with pytest.raises(InvalidArgumentError, match="inverted_cdf"):
        client.evaluate(lambda x, w: x.median(0, weights=w * 2), X, shares)


def test_a_stream_holds_the_weights_for_those_that_want_them(client):
    ops = {"weighted": "median", "plain": Reduction("median", ignore_weights=True)}
    batches = [{"x": X[at : at + 8], "n": REPEATS[at : at + 8, None]} for at in range(0, 40, 8)]
    got = client.stream(batches, ops, dim=0, select="x", weights=lambda batch: batch["n"])
    assert_allclose(got["weighted"]["x"], np.median(np.repeat(X, REPEATS, 0), 0))
    assert_allclose(got["plain"]["x"], np.median(X, 0))


def test_segments(client):
    got = client.segment_reduce({"x": X}, GROUP, ["median", "quantile", "count"], q=Q)
    assert_allclose(got["median"]["x"], by_group(0.5), strict=True)
    assert_allclose(got["quantile"]["x"], by_group(Q), strict=True)
    assert_allclose(client.segment_reduce(X.T, GROUP, "median", dim=1), by_group(0.5).T)
    assert np.isnan(client.segment_reduce(X, GROUP, "median", 6)[5]).all()
    with pytest.raises(InvalidArgumentError, match="no partial result"):
        client.segment_reduce(X, GROUP, "median", return_partial=True)


def test_segments_in_an_expression(client):
    def spreads(x, group):
        quantiles = x.segment_reduce(group + 0, "quantile", 5, q=Q)
        assert quantiles.shape == (3, 5, 3)
        return quantiles - x.segment_reduce(group, "median")

    assert_allclose(client.evaluate(spreads, X, GROUP), by_group(Q) - by_group(0.5), atol=1e-15)


def test_only_a_masked_row_may_have_no_segment(client):
    def median(x, group, mask):
        return x.segment_reduce(group - 1, "median", 4, mask=mask)

    mask = (GROUP > 0)[:, None]
    assert_allclose(client.segment_reduce(X, GROUP - 1, "median", mask=mask), by_group(0.5)[1:])
    assert_allclose(client.evaluate(median, X, GROUP, mask), by_group(0.5)[1:])
    with pytest.raises(InvalidArgumentError, match="index"):
        client.evaluate(median, X, GROUP, ~mask)


def test_segments_of_a_dask_array(client):
    x = pytest.importorskip("dask.array").from_array(X, (7, 2))
    got = client.segment_reduce(x, GROUP, ["quantile", "median"], q=Q)
    assert_allclose(got["quantile"].compute(), by_group(Q), strict=True)
    assert_allclose(got["median"].compute(), by_group(0.5), strict=True)


def test_a_file_of_more_than_the_servers_memory(start_server, tmp_path):
    """TDREDUCE_LONG_TESTS=1 makes it 2 GiB."""
    blocks, size = 128 if os.environ.get("TDREDUCE_LONG_TESTS") else 10, 1 << 22
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (blocks, size))
    tails = []
    for block in x:
        block[:] = rng.standard_normal(size, np.float32)
        tails.append(block[block > 3])
    x.flush()
    position = 0.9999 * (x.size - 1)
    tail = np.sort(np.concatenate(tails)).astype(np.float64)
    lower, upper = tail[int(position) - x.size :][:2]
    expected = np.float32(lower + position % 1 * (upper - lower))

    server = start_server("--max_memory_mb=128", f"--data_root={tmp_path}")
    with tdreduce.Client(server.address) as remote:
        assert remote.quantile(tdreduce.ServerPath("x.npy"), 0.9999) == expected
        assert remote.last_metrics.read_bytes < 2.01 * x.nbytes
        assert remote.quantile(tmp_path / "x.npy", 0.9999) == expected
    assert server.peak_resident_mib() < 128 * 4 / 3
