"""The same Python call on each route, beside peers that already hold the data."""

import functools
import re
import tempfile
from pathlib import Path

import measure
import numpy as np
import peers
from cases import FOUR, Case
from processes import Server

import tdreduce

ROUTES = ("in process", "a file, in process", "a file on the server", "uploaded")
HEADLINE = Case("four statistics", FOUR, (0,))
# Each case with the targets of some routes.
_CASES = [
    (Case("mean", ("mean",), (0,)), {}),
    (HEADLINE, {"a file on the server": {"best": 1, "upload": 4}}),
]


def row_name(case, route):
    return f"{case.name}: {route}"


def _measure(case, targets, args):
    (array,) = case.make_data()
    expected = peers.reference(case, [array])

    def check(results):
        measure.require_accurate(case.name, map(peers.flatten, results), expected)

    with (
        tempfile.TemporaryDirectory(dir=args.build) as root,  # /tmp may be no ordinary volume.
        Server("ours", args, [f"--data_root={root}"]) as server,
        tdreduce.Client(server.address) as remote,
        tdreduce.Client.local(args.threads) as local,
    ):
        np.save(path := Path(root, "x.npy"), array)
        ways = (
            (local, array),
            (local, path),
            (remote, tdreduce.ServerPath(path.name)),
            (remote, array),
        )
        routes = {
            route: functools.partial(measure.seconds, peers.ours(client, case, [data]), check)
            for route, (client, data) in zip(ROUTES, ways, strict=True)
        }
        measure.take_turns(routes, 1)  # Connects, and fills the page cache.
        rivals = measure.samplers(peers.all_peers(case, [array]) if args.peers else {})
        samples = measure.take_turns(routes | rivals, args.rounds)
    others = {name: samples[name] for name in rivals} | {"upload": samples["uploaded"]}
    for route in ROUTES:
        seconds = {"ours": samples[route], **others}
        yield measure.Row(row_name(case, route), targets.get(route, {}), seconds)


def run(args):
    for case, targets in _CASES:
        if any(re.search(args.only, row_name(case, route)) for route in ROUTES):
            yield from _measure(case, targets, args)
