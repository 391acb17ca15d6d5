"""The rows of statistics that have peers of their own, each as a whole Python call in process."""

import functools
import re
import tempfile
from pathlib import Path

import duckdb
import fast_histogram
import measure
import numpy as np
import polars as pl
import scipy.stats
import torch

import tdreduce


def _normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _histogram(client):
    x, span = _normal(65536, 1024), (-4, 4)
    np.testing.assert_array_equal(
        client.histogram(x, 256, span).counts, np.histogram(x, 256, span)[0]
    )
    return {
        "ours": lambda: client.histogram(x, 256, span),
        "fast_histogram": lambda: fast_histogram.histogram1d(x.ravel(), 256, span),
        "torch": lambda: torch.histc(torch.from_numpy(x), 256, *span),
    }


def _histogram_with_edges(client):
    x, edges = _normal(16384, 1024), np.sinh(np.linspace(-2, 2, 257))
    np.testing.assert_array_equal(client.histogram(x, edges).counts, np.histogram(x, edges)[0])
    return {
        "ours": lambda: client.histogram(x, edges),
        "torch": lambda: torch.histogram(torch.from_numpy(x), torch.from_numpy(edges).float()),
        "numpy": lambda: np.histogram(x, edges),
    }


def _topk(client):
    x = torch.from_numpy(_normal(65536, 1024))
    np.testing.assert_array_equal(client.topk(x, 10).values, torch.topk(x, 10).values)
    return {"ours": lambda: client.topk(x, 10), "torch": lambda: torch.topk(x, 10)}


def _groupby(ops, client):
    rng = np.random.default_rng(0)
    ids = rng.integers(2**62, size=65536)
    data = {"key": ids[rng.integers(len(ids), size=1 << 24)], "x": _normal(1 << 24)}
    frame = pl.DataFrame(data)
    database = duckdb.connect(config={"threads": client.capabilities().devices[0].threads})
    database.execute("create table rows as select * from frame")
    names = {"mean": "avg", "var": "var_samp", "median": "median"}
    columns = ", ".join(f"{names[op]}(x) as {op}" for op in ops)
    query = f"select key, {columns} from rows group by key order by key"

    keys, results = client.groupby(data, "key", ops)
    expected = database.sql(query).fetchnumpy()
    np.testing.assert_array_equal(keys, expected["key"])
    for op in ops:
        np.testing.assert_allclose(results[op]["x"], expected[op], 1e-6, 1e-7)
    expressions = {op: getattr(pl.col("x"), op)() for op in ops}
    return {
        "ours": lambda: client.groupby(data, "key", ops),
        "duckdb": lambda: database.sql(query).fetchnumpy(),
        "polars": lambda: frame.group_by("key").agg(**expressions).sort("key"),
    }


def _quantiles(client):
    x, q = _normal(1 << 20, 64), [0.01, 0.99]
    frame = pl.DataFrame(x)
    columns = [pl.all().quantile(each, "linear").name.suffix(f" {each}") for each in q]
    expected = frame.select(columns).to_numpy().reshape(2, 64)
    np.testing.assert_allclose(client.quantile(x, q, 0), expected, 1e-6)
    return {"ours": lambda: client.quantile(x, q, 0), "polars": lambda: frame.select(columns)}


def _quantiles_of_a_file(client):
    x, q = _normal(1 << 20, 64), [0.01, 0.99]
    folder = tempfile.TemporaryDirectory()
    tight = tdreduce.Client.local(client.capabilities().devices[0].threads, max_memory_mb=64)

    def path():
        return Path(folder.name, "x.npy")  # The contenders keep the folder alive.

    np.save(path(), x)
    np.testing.assert_array_equal(tight.quantile(path(), q, 0), client.quantile(x, q, 0))
    return {
        "ours": lambda: tight.quantile(path(), q, 0),
        "numpy": lambda: np.quantile(np.load(path()), q, 0),
    }


def _approximate_quantiles(client):
    x, q = _normal(1 << 20, 64), [0.01, 0.99]
    ranks = (x < client.quantile(x, q, dim=0, approx=True)[:, None]).mean(1)
    np.testing.assert_allclose(ranks.T, np.tile(q, (64, 1)), atol=1e-3)
    database = duckdb.connect(config={"threads": client.capabilities().devices[0].threads})
    database.from_arrow(pl.from_numpy(x).to_arrow()).create("x")
    query = f"SELECT approx_quantile(COLUMNS(*), {q}) FROM x"
    return {
        "ours": lambda: client.quantile(x, q, dim=0, approx=True),
        "duckdb": lambda: database.sql(query).fetchall(),
    }


def _kurtosis(client):
    x = _normal(1 << 20, 64)
    columns = pl.from_numpy(np.asfortranarray(x))
    expected = scipy.stats.kurtosis(x[:, :4].astype(np.float64))
    np.testing.assert_allclose(client.kurtosis(x, dim=0)[:4], expected, atol=1e-7)
    return {
        "ours": lambda: client.kurtosis(x, dim=0),
        "polars": lambda: columns.select(pl.all().kurtosis()),
        "scipy": lambda: scipy.stats.kurtosis(x),
    }


def _cov(client):
    x = _normal(65536, 1024)
    ours = client.cov(x, dtype="float64")
    np.testing.assert_allclose(ours[::50, ::50], np.cov(x[:, ::50], rowvar=False), atol=1e-13)
    with tdreduce.Client.local(1) as alone:
        np.testing.assert_array_equal(alone.cov(x, dtype="float64"), ours)
    return {"ours": lambda: client.cov(x), "numpy": lambda: np.cov(x, rowvar=False)}


# Each case with its targets, and a function that checks our result and gives the contenders.
CASES = [
    ("histogram, 256 bins", {"best": 3}, _histogram),
    ("histogram, 257 given edges, 64 MiB", {}, _histogram_with_edges),
    ("exact q01 and q99, [1M, 64], dim 0", {"best": 1}, _quantiles),
    ("exact q01 and q99 of a file, in 64 MiB", {"numpy": 5}, _quantiles_of_a_file),
    ("topk, k = 10, dim 1", {"torch": 2}, _topk),
    (
        "groupby mean and var, 65,536 keys",
        {"best": 1},
        functools.partial(_groupby, ["mean", "var"]),
    ),
    (
        "groupby median, 65,536 keys",
        {"best": 1},
        functools.partial(_groupby, ["median"]),
    ),
    ("q01 and q99 with approx, [1M, 64]", {"duckdb": 5}, _approximate_quantiles),
    ("kurtosis, [1M, 64]", {"best": 2}, _kurtosis),
    ("cov", {"numpy": 0.7}, _cov),
]


def run(args):
    for name, targets, prepare in CASES:
        if not re.search(args.only, name):
            continue
        row = measure.Row(name, targets)
        with tdreduce.Client.local(args.threads) as client:
            runs = {
                who: each for who, each in prepare(client).items() if args.peers or who == "ours"
            }
            for who, each in runs.items():
                _, row.peak_bytes[who] = measure.with_peak_bytes(each)
            timed = {who: functools.partial(measure.seconds, each) for who, each in runs.items()}
            row.seconds = measure.take_turns(timed, args.rounds)
        yield row
