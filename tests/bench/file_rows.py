"""The rows of files under --data_root: beside uploading them, and peers that hold the data."""

import functools
import re
import tempfile

import jax
import measure
import numpy as np
import peers
import torch
from cases import FOUR, Case
from processes import Server

import tdreduce


def _peers(case, array):
    def four(x):
        return [x.mean(0), x.var(0, correction=1), x.amin(0), x.amax(0)]

    jitted = jax.jit(lambda x: [x.mean(0), x.var(0, ddof=1), x.min(0), x.max(0)])
    held = jax.numpy.asarray(array)
    return {
        "jax": lambda: jax.block_until_ready(jitted(held)),
        "compiled": functools.partial(torch.compile(four), peers.to_torch(array)),
        "torch": peers.torch_peer(case, [array]),
        "numpy": peers.numpy_peer(case, [array]),
    }


def _fill(row, args):
    case = Case(row.name, FOUR, (0,))
    (array,) = case.make_data()
    expected = peers.reference(case, [array])

    def check(results):
        measure.require_accurate(row.name, map(peers.flatten, results.values()), expected)

    with (
        tempfile.TemporaryDirectory(dir=args.build) as root,  # /tmp may be no ordinary volume.
        Server("ours", args, [f"--data_root={root}"]) as server,
        tdreduce.Client(server.address) as client,
    ):
        np.save(f"{root}/x.npy", array)
        inputs = {"ours": tdreduce.ServerPath("x.npy"), "upload": array}
        contenders = {
            name: functools.partial(
                measure.seconds, functools.partial(client.stats, data, FOUR, dim=0), check
            )
            for name, data in inputs.items()
        }
        for name, call in _peers(case, array).items() if args.peers else ():
            contenders[name] = functools.partial(measure.seconds, call)
        measure.take_turns(contenders, 1)  # Compiles, connects and fills the page cache.
        row.seconds = measure.take_turns(contenders, args.rounds)


def run(args):
    targets = {"upload": 4, "jax": 1, "compiled": 1, "torch": 1, "numpy": 1}
    row = measure.Row("mean + var + amin + amax, 256 MiB file under --data_root", targets)
    if re.search(args.only, row.name):
        _fill(row, args)
        yield row
