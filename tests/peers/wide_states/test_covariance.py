"""cov and corrcoef against NumPy, pandas and torch, by every route."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from tensordict import TensorDict

import tdreduce

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 4, 5)) @ RANDOM.normal(size=(5, 5)) + 7
ROWS = X[:, 0]


def assert_close(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-12, atol=1e-13, strict=True)


def for_each_cell(function, x):
    return np.stack([function(x[:, cell], rowvar=False) for cell in range(x.shape[1])])


def test_dims(client):
    assert_close(client.cov(ROWS), np.cov(ROWS, rowvar=False))
    assert_close(client.cov(ROWS[:5], ddof=0), np.cov(ROWS[:5].T, ddof=0))
    assert_close(client.corrcoef(X, axis=(0, 1)), np.corrcoef(X.reshape(-1, 5).T))
    assert_close(client.cov(X, keepdim=True), for_each_cell(np.cov, X)[None])
    assert_close(client.corrcoef(X.swapaxes(0, 1), dim=1), for_each_cell(np.corrcoef, X))
    assert_close(client.cov(ROWS[:, 0]), np.cov(ROWS[:, 0]))
    assert_close(client.cov(ROWS[:, :1]), [[np.var(ROWS[:, 0], ddof=1)]])
    assert client.cov(np.array([[0, 2], [1, 1], [2, 0]])).tolist() == [[1, -1], [-1, 1]]


def test_too_few_samples_and_constants(client):
    assert np.isnan(client.cov(ROWS[:1])).all()
    assert_array_equal(client.cov(ROWS[:0], fill_value=-1), np.full((5, 5), -1))
    x = np.stack([np.full(300, 0.1), ROWS[:, 0], 3 * ROWS[:, 0]], axis=1)
    assert client.cov(x)[0].tolist() == [0, 0, 0]
    assert_close(client.corrcoef(x), [[np.nan] * 3, [np.nan, 1, 1], [np.nan, 1, 1]])


def test_weights_masks_and_nan(client):
    repeats, shares = RANDOM.integers(0, 4, 300), RANDOM.random(300)
    assert_close(client.cov(ROWS, weights=repeats), np.cov(ROWS.T, fweights=repeats))
    assert_close(client.cov(ROWS[:5], weights=range(5)), np.cov(ROWS[:5].T, fweights=range(5)))
    assert_close(client.cov(ROWS, weights=shares, ddof=0), np.cov(ROWS.T, aweights=shares, ddof=0))
    unbiased = client.cov(ROWS, weights=shares, correction=shares @ shares / shares.sum())
    assert_close(unbiased, np.cov(ROWS.T, aweights=shares))
    assert_close(client.corrcoef(ROWS, mask=repeats > 0), np.corrcoef(ROWS[repeats > 0].T))
    holed = np.where(ROWS * [0, 1, 0, 1, 0] > 9, np.nan, ROWS)
    assert_close(client.cov(holed), np.cov(holed.T))
    complete = pd.DataFrame(holed).dropna()
    assert 10 < len(complete) < 290
    assert_close(client.cov(holed, skip_nan=True), complete.cov())
    assert_close(client.corrcoef(holed, mask=~np.isnan(holed)), complete.corr())


def test_dicts_and_labels(client):
    td = TensorDict({"obs": X.astype("f4"), "reward": ROWS[:, 0]}, [300])
    result = client.cov(td)
    assert (result.batch_size, result["obs"].shape) == ((), (4, 5, 5))
    torch.testing.assert_close(result["obs"][2], torch.cov(td["obs"][:, 2].double().T).float())
    torch.testing.assert_close(result["reward"], torch.cov(td["reward"]))
    assert_close(client.cov({"a": ROWS[:9], "b": ROWS[9:]}, reduce=True), np.cov(ROWS.T))
    named = client.corrcoef(xr.DataArray(ROWS, {"v": list("abcde")}, ["t", "v"]), dim="t")
    assert_close(named.sel(v="b", v_2="e"), np.corrcoef(ROWS.T)[1, 4])


def test_streams_partials_accumulators_and_dask(client, tmp_path):
    ops, x = ["cov", "corrcoef", "amax"], X + 1e9
    expected = [for_each_cell(np.cov, x - 1e9), for_each_cell(np.corrcoef, x - 1e9), x.max(0)]
    pieces = np.split(x, [1, 1, 30, 200])
    partials = [client.stats(piece, ops, dim=0, return_partial=True) for piece in pieces]
    client.merge(partials[:2], return_partial=True).save(tmp_path / "first")
    running = client.accumulator(ops, dim=0, resume=tdreduce.Partial.load(tmp_path / "first"))
    for piece in pieces[2:]:
        running.update(piece)
    for results in [
        client.stream(pieces, ops, dim=0).values(),
        client.merge(partials).values(),
        running.result().values(),
        da.compute(*client.stats(da.from_array(x, (77, 3, 2)), ops, dim=0).values()),
    ]:
        for ours, theirs in zip(results, expected, strict=True):
            assert_close(ours, theirs)
    assert_close(client.cov(da.from_array(ROWS[:, 0], 77)).compute(), np.cov(ROWS[:, 0]))


def test_the_same_bits_on_any_number_of_threads_and_any_route(remote_client, tmp_path):
    x = RANDOM.normal(size=(5001, 301))
    np.save(tmp_path / "x.npy", x)
    first = remote_client.cov(x)
    assert_close(first, np.cov(x.T))
    for threads in (1, 2, 5):
        with tdreduce.Client.local(threads) as client:
            assert_array_equal(client.stats(x, ["var", "cov"], dim=0)["cov"], first)
    assert_array_equal(tdreduce.cov(tmp_path / "x.npy"), first)


def test_what_cannot_be_answered(client):
    for ask, message in [
        (lambda: client.cov(ROWS, dim=1), r"last dim of shape \[300, 5\], but that is reduced"),
        (lambda: client.cov(ROWS, weights=np.ones(5)), "one weight for each sample"),
        (
            lambda: client.stream([ROWS], ["cov"], 0, weights=ROWS**2),
            "one weight for each sample",
        ),
        (lambda: client.cov(ROWS, weights=np.full(300, 0.5)), "explicit correction"),
        (lambda: client.stream(iter(ROWS), ["cov"], axis=()), "cannot come batch by batch"),
        (lambda: client.cov(np.zeros((2, 100_000))), "100000 variables.*the limit is 32768"),
    ]:
        with pytest.raises(tdreduce.Error, match=message):
            ask()
    small_client = tdreduce.Client.local(max_memory_mb=64)
    for partial in (False, True):
        with pytest.raises(tdreduce.LimitExceededError, match="a covariance of 20000 variables"):
            small_client.stats(np.zeros((2, 20_000)), ["cov"], dim=0, return_partial=partial)
