"""The rows of the CPU engine: each case beside the read loop and the peers, in one process."""

import functools
import re

import measure
import peers
import reader_rows
from cases import FOUR, Case
from engine import Engine

_NARROW = (1 << 24, 4)
_IMAGES = (512, 224, 224, 3)
_SCATTER = {"ops": ("mean",), "call": "ScatterReduce"}

# Each case with its target: the least ratio of another contender's time to ours.
CASES = [
    (Case("sum, all", ("sum",)), {"read": 0.8}),
    (Case("mean, dim 0", ("mean",), (0,)), {"read": 0.8}),
    (Case("mean, dim 1", ("mean",), (1,)), {"read": 0.8}),
    (Case("amax, dim 1", ("amax",), (1,)), {"read": 0.8}),
    (Case("var, all", ("var",)), {"read": 0.7}),
    (Case("var, dim 0", ("var",), (0,)), {"read": 0.65}),
    (Case("var, dim 1", ("var",), (1,)), {"read": 0.7}),
    (Case("mean + var + amin + amax, dim 0", FOUR, (0,)), {"read": 0.6}),
    (Case("mean + var + amin + amax, dim 1", FOUR, (1,)), {"read": 0.6}),
    (Case("argmax, dim 1", ("argmax",), (1,)), {"read": 0.6}),
    (Case("nansum, dim 1", ("sum",), (1,), skip_nan=True), {}),
    (Case("logsumexp, dim 1", ("logsumexp",), (1,)), {"torch": 5}),
    (Case("softmax, dim 1", ("softmax",), (1,)), {"torch": 3}),
    (Case("median, dim 1", ("median",), (1,)), {"torch": 4}),
    (Case("var, [16M, 4], dim 0", ("var",), (0,), _NARROW), {"torch": 15}),
    (Case("mean, [16M, 4], dim 1", ("mean",), (1,), _NARROW), {"torch": 3}),
    (Case("var, bfloat16, dim 0", ("var",), (0,), dtype="bfloat16"), {"torch": 30}),
    (Case("var, float64 [32768, 1024], dim 0", ("var",), (0,), (32_768, 1024), "float64"), {}),
    (
        Case(f"var, uint8 {list(_IMAGES)}, dims 0-2", ("var",), (0, 1, 2), _IMAGES, "uint8"),
        {"torch": 30},
    ),
    (
        Case("var, 1,000 leaves of [64, 16], dim 0", ("var",), (0,), (64, 16), leaves=1000),
        {"torch": 8},
    ),
    (
        Case("var, 8 leaves, reduce=True", ("var",), (), (8192, 1024), leaves=8, pooled=True),
        {"torch": 15},
    ),
    (
        Case("scatter mean, [1M, 64] into 65,536 rows", shape=(1 << 20, 64), **_SCATTER),
        {"torch": 1.5},
    ),
    (Case("scatter mean, 16M values into 65,536", shape=(1 << 24,), **_SCATTER), {"torch": 3}),
    (Case("mean((x - y)^2)", (), leaves=2, call="SquaredError"), {"read": 0.6}),
    (
        Case(
            "cross-entropy and gradient, [16K, 1024]", (), (), (16_384, 1024), call="CrossEntropy"
        ),
        {},
    ),
]


def read_seconds(engine):
    """The better of the two ways to load the input."""
    return min(measure.seconds(functools.partial(engine.read, way)) for way in (False, True))


def _measure(case, targets, args):
    leaves = case.make_data()
    expected = peers.reference(case, leaves)
    row = measure.Row(case.name, targets)
    if case.call == "SquaredError":  # Fused, it needs no temporary of the inputs' size.
        row.max_bytes = 16 << 20
    with Engine(args.build, args.threads, case, leaves) as engine:
        _, row.peak_bytes["ours"] = measure.with_peak_bytes(engine.run)
        results = list(engine.results())
        measure.require_accurate(case.name, results, expected)
        row.ulps["ours"] = measure.worst_ulps(results, expected)
        contenders = {
            "ours": functools.partial(measure.seconds, engine.run, engine.repeat_check()),
            "read": functools.partial(read_seconds, engine),
        }
        for name, make in (("torch", peers.torch_peer), ("numpy", peers.numpy_peer)):
            if args.peers and (peer := make(case, leaves)):
                results, row.peak_bytes[name] = measure.with_peak_bytes(peer)
                if peers.is_comparable(name, case):
                    row.ulps[name] = measure.worst_ulps(map(peers.flatten, results), expected)
                contenders[name] = functools.partial(measure.seconds, peer)
        row.seconds = measure.take_turns(contenders, args.rounds)
    return row


def run(args):
    for case, targets in CASES:
        if re.search(args.only, case.name):
            yield _measure(case, targets, args)
    yield from reader_rows.run(args)
