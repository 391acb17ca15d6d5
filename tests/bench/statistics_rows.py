"""The rows of statistics that have peers of their own, each as a whole Python call in process."""

import functools
import re

import fast_histogram
import measure
import numpy as np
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


# Each case with its targets, and a function that checks our result and gives the contenders.
CASES = [
    ("in process: histogram, 256 bins", {"fast_histogram": 3, "torch": 3}, _histogram),
    ("in process: histogram, 257 given edges, 64 MiB", {}, _histogram_with_edges),
    ("in process: topk, k = 10, dim 1", {"torch": 2}, _topk),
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
