"""The rows of the local client: a whole Python call beside jax.jit and the other peers."""

import functools
import re

import jax
import measure
import peers
import statistics_rows
import training_rows
from cases import FOUR, Case
from engine import Engine
from engine_rows import read_seconds
from tensordict import TensorDict

import tdreduce

_MAX_BYTES = 16 << 20
# A tiny call is timed this often in a row.
_REPEATS = 200


def _case(name, *arguments, **options):
    return Case(f"in process: {name}", *arguments, **options)


# Each case with its targets, and for some a view of the data.
CASES = [
    (_case("mean, dim 0", ("mean",), (0,)), {"jax": 1, "read": 0.8}),
    (_case("sum, dim 1", ("sum",), (1,)), {"jax": 1, "read": 0.8}),
    (_case("var, dim 0", ("var",), (0,)), {"jax": 2, "read": 0.75}),
    (_case("var, dim 1", ("var",), (1,)), {"jax": 1.8, "read": 0.75}),
    (_case("var, dim 0, transposed", ("var",), (0,)), {}, lambda x: x.T),
    (_case("var, dim 0, every other column", ("var",), (0,)), {}, lambda x: x[:, ::2]),
    (_case("mean + var + amin + amax, dim 0", FOUR, (0,)), {"jax": 2.5, "read": 0.6}),
    (_case("mean + var + amin + amax, dim 1", FOUR, (1,)), {"jax": 1.8, "read": 0.6}),
    (_case("logsumexp, dim 1", ("logsumexp",), (1,)), {"jax": 1.5}),
    (_case("softmax, dim 1", ("softmax",), (1,)), {"jax": 1.2}),
    (_case("var, [16M, 4], dim 0", ("var",), (0,), (1 << 24, 4)), {"jax": 3}),
    (_case("var, 1,000 leaves of [64, 16]", ("var",), (0,), (64, 16), leaves=1000), {"torch": 3}),
    (_case(f"var, [16, 16], {_REPEATS} times", ("var",), (0,), (16, 16)), {"numpy": 0.2}),
]


def _jax_peer(case, x):
    """On a dense array that JAX already holds."""
    functions = {
        "var": functools.partial(jax.numpy.var, ddof=1),
        "logsumexp": jax.nn.logsumexp,
        "softmax": jax.nn.softmax,
    }
    ops = [functions.get(op) or getattr(jax.numpy, op) for op in case.ops]
    compiled = jax.jit(lambda held: [op(held, axis=case.dims[0]) for op in ops])
    held = jax.numpy.asarray(x)
    return lambda: jax.block_until_ready(compiled(held))


def _ours(client, case, leaves):
    data = leaves[0]
    if case.leaves > 1:
        tensors = {str(i): peers.to_torch(leaf) for i, leaf in enumerate(leaves)}
        data = TensorDict(tensors, case.shape[:1])
    if len(case.ops) > 1:
        return lambda: list(client.stats(data, case.ops, dim=case.dims[0]).values())
    method = getattr(client, case.ops[0])
    return lambda: [method(data, dim=case.dims[0])]


def _repeated(run, times):
    for _ in range(times):
        run()


def _measure(args, case, targets, view=lambda x: x):
    dense = case.make_data()
    leaves = [view(leaf) for leaf in dense]
    expected = peers.reference(case, leaves)
    row = measure.Row(case.name, targets, max_bytes=None if "softmax" in case.ops else _MAX_BYTES)
    with (
        tdreduce.Client.local(args.threads) as client,
        Engine(args.build, args.threads, case, dense) as engine,
    ):
        runs = {"ours": _ours(client, case, leaves)}
        if args.peers:
            runs |= {
                "torch": peers.torch_peer(case, leaves),
                "numpy": peers.numpy_peer(case, leaves),
            }
            runs |= {"jax": _jax_peer(case, *leaves)} if case.leaves == 1 else {}
        for name, run in runs.items():
            results, row.peak_bytes[name] = measure.with_peak_bytes(run)
            flat = [peers.flatten(result) for result in results]
            row.ulps[name] = measure.worst_ulps(flat, expected)
            if name == "ours":
                measure.require_accurate(case.name, flat, expected)
        times = _REPEATS if case.input_bytes < 1 << 20 else 1
        contenders = {
            name: functools.partial(measure.seconds, functools.partial(_repeated, run, times))
            for name, run in runs.items()
        }
        if "read" in targets:
            contenders["read"] = functools.partial(read_seconds, engine)
        row.seconds = measure.take_turns(contenders, args.rounds)
    return row


def run(args):
    for case, *rest in CASES:
        if re.search(args.only, case.name):
            yield _measure(args, case, *rest)
    yield from statistics_rows.run(args)
    yield from training_rows.run(args)
