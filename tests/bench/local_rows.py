"""The rows of calls in process: a whole Python call beside the read limit and every peer."""

import functools
import re

import measure
import peers
import statistics_rows
import training_rows
from cases import FOUR, Case

import tdreduce

_MAX_BYTES = 16 << 20  # For a call with small results.
_REPEATS = 200  # A tiny call is timed this often in a row.
_NARROW = (1 << 24, 4)
_IMAGES = (512, 224, 224, 3)
_SCATTER = {"ops": ("mean",), "call": "ScatterReduce"}
_LOGITS = {"shape": (16_384, 1024), "call": "CrossEntropy"}

# Each case with its targets.
CASES = [
    (Case("mean, dim 0", ("mean",), (0,)), {"best": 1, "read": 0.8}),
    (Case("sum, dim 1", ("sum",), (1,)), {"best": 1, "read": 0.8}),
    (Case("var, dim 0", ("var",), (0,)), {"best": 2, "read": 0.75}),
    (Case("var, dim 1", ("var",), (1,)), {"best": 1.8, "read": 0.75}),
    (Case("four statistics, dim 0", FOUR, (0,)), {"best": 2.5, "read": 0.6}),
    (Case("four statistics, dim 1", FOUR, (1,)), {"best": 1.8, "read": 0.6}),
    (Case("logsumexp, dim 1", ("logsumexp",), (1,)), {"best": 1.5}),
    (Case("softmax, dim 1", ("softmax",), (1,)), {"best": 1.2}),
    (Case("var, [16M, 4], dim 0", ("var",), (0,), _NARROW), {"best": 3}),
    (Case("var, 1,000 leaves of [64, 16]", ("var",), (0,), (64, 16), leaves=1000), {"best": 3}),
    (Case(f"var, [16, 16], {_REPEATS} times", ("var",), (0,), (16, 16)), {"numpy": 0.2}),
    (Case("amax, dim 1", ("amax",), (1,)), {"read": 0.8}),
    (Case("argmax, dim 1", ("argmax",), (1,)), {"read": 0.6}),
    (Case("median, dim 1", ("median",), (1,)), {"torch": 4}),
    (Case("var, [1024, 65536], dim 0", ("var",), (0,), (1024, 65_536)), {}),
    (Case("var, transposed, dim 0", ("var",), (0,), view="transposed"), {}),
    (Case("var, every other column, dim 0", ("var",), (0,), view="every other column"), {}),
    (Case("var, bfloat16, dim 0", ("var",), (0,), dtype="bfloat16"), {"torch": 30}),
    (Case("var, float64 [32768, 1024], dim 0", ("var",), (0,), (32_768, 1024), "float64"), {}),
    (Case(f"var, uint8 {list(_IMAGES)}", ("var",), (0, 1, 2), _IMAGES, "uint8"), {"torch": 30}),
    (Case("scatter mean, [1M, 64] into 65,536", shape=(1 << 20, 64), **_SCATTER), {"torch": 1.5}),
    (Case("scatter mean, [16M] into 65,536", shape=(1 << 24,), **_SCATTER), {"torch": 3}),
    (Case("mean((x - y)^2)", (), leaves=2, call="SquaredError"), {"read": 0.6}),
    (Case("cross-entropy and gradient, [16K, 1024]", (), **_LOGITS), {}),
]


def _measure(case, targets, args):
    leaves = case.make_data()
    expected = peers.reference(case, leaves)
    is_small = not case.groups and sum(each.size for each in expected) < 1 << 20
    row = measure.Row(case.name, targets, max_bytes=_MAX_BYTES if is_small else None)
    with tdreduce.Client.local(args.threads) as client:
        calls = {"ours": peers.ours(client, case, leaves)}
        calls |= peers.all_peers(case, leaves) if args.peers else {}
        for name, call in calls.items():
            results, row.peak_bytes[name] = measure.with_peak_bytes(call)
            flat = [peers.flatten(result) for result in results]
            if peers.is_comparable(name, case):
                row.ulps[name] = measure.worst_ulps(flat, expected)
            if name == "ours":
                measure.require_accurate(case.name, flat, expected)
        contenders = measure.samplers(calls, _REPEATS if case.input_bytes < 1 << 20 else 1)
        if "read" in targets:
            contenders["read"] = functools.partial(measure.read_seconds, leaves, args)
        row.seconds = measure.take_turns(contenders, args.rounds)
    return row


def run(args):
    for case, targets in CASES:
        if re.search(args.only, case.name):
            yield _measure(case, targets, args)
    yield from statistics_rows.run(args)
    yield from training_rows.run(args)
