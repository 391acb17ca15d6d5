"""Finds the cases that lose to a peer, and those whose cost grows faster than their size."""

import functools
import re
import statistics
import sys

import measure
import numpy as np
import peers
import sweep
import tables
from engine import Engine

MIN_RATIO = 0.9
MAX_GROWTH = 12
_MIB = 1 << 20


def _checked_sampler(engine, case, expected):
    """Checks the run that the engine has made, and returns a function that times another."""
    measure.require_accurate(case.name, engine.results(), expected)
    return functools.partial(measure.seconds, engine.run, engine.repeat_check())


def _race(case, args):
    leaves = case.make_data()
    expected = peers.reference(case, leaves)
    calls = {
        name: call
        for name, make in (("torch", peers.torch_peer), ("numpy", peers.numpy_peer))
        if (call := make(case, leaves))
    }
    rivals = {name: functools.partial(measure.seconds, call) for name, call in calls.items()}
    with Engine(args.build, args.threads, case, leaves) as engine:
        engine.run()
        results = list(engine.results())
        sample = _checked_sampler(engine, case, expected)
        ours = statistics.median(sample() for _ in range(3))
        # Most cases are won by far, which one call of each peer shows.
        first = {name: rival() for name, rival in rivals.items()}
        times = {"ours": ours, **first}
        if close := {name: rivals[name] for name in rivals if first[name] < 3 * ours}:
            samples = measure.take_turns({"ours": sample, **close}, args.rounds)
            times |= {name: statistics.median(values) for name, values in samples.items()}
        peer = min(rivals, key=times.get)
        ratio = times[peer] / times["ours"]
        ulps = {}
        if ratio < MIN_RATIO:
            ulps["ours"] = measure.worst_ulps(results, expected)
            if peers.is_comparable(peer, case):
                ulps[peer] = measure.worst_ulps(map(peers.flatten, calls[peer]()), expected)
    return {"case": case.name, "seconds": times, "peer": peer, "ratio": ratio, "ulps": ulps}


def _cost(case, args, evict):
    """The seconds and the bytes of a run whose input is not in cache."""
    leaves = case.make_data()
    with Engine(args.build, args.threads, case, leaves) as engine:
        _, peak_bytes = measure.with_peak_bytes(engine.run)
        sample = _checked_sampler(engine, case, peers.reference(case, leaves))
        samples = []
        for _ in range(args.rounds):
            evict()
            samples.append(sample())
    # Resident memory moves by huge pages, so less than a MiB cannot be told apart.
    return statistics.median(samples), max(peak_bytes, _MIB)


def _growth(small, large, args, evict):
    time, memory = np.divide(_cost(large, args, evict), _cost(small, args, evict))
    return {"case": large.name, "from": small.name, "time": time, "memory": memory}


def _race_table(races):
    body = [
        [
            race["case"],
            *(tables.figure(1e3 * race["seconds"][name]) for name in ("ours", race["peer"])),
            tables.NAMES[race["peer"]],
            tables.figure(race["ratio"]),
            *(
                tables.figure(race["ulps"][name]) if name in race["ulps"] else ""
                for name in ("ours", race["peer"])
            ),
        ]
        for race in races
    ]
    header = ["Case", "tdreduce ms", "Peer ms", "Peer", "Ratio", "tdreduce ULP", "Peer ULP"]
    return tables.table(header, body, ("Case", "Peer"))


def _growth_table(growths):
    body = [
        [growth["case"], growth["from"], *map(tables.figure, (growth["time"], growth["memory"]))]
        for growth in growths
    ]
    return tables.table(["Case", "Grown from", "x time", "x memory"], body, ("Case", "Grown from"))


def run(args):
    """Returns the record for JSON, and the list of cliffs for the docs."""
    races = []
    for case in sweep.speed_cases():
        if re.search(args.only, case.name):
            races.append(race := _race(case, args))
            if race["ratio"] < MIN_RATIO:
                print(f"{race['ratio']:.2f} of {race['peer']}: {case.name}", file=sys.stderr)
    evict = np.ones(128 * _MIB, np.uint8).max
    pairs = [pair for pair in sweep.growth_pairs() if re.search(args.only, pair[1].name)]
    growths = [_growth(*pair, args, evict) for pair in pairs]

    slow = [race for race in races if race["ratio"] < MIN_RATIO]
    steep = [growth for growth in growths if max(growth["time"], growth["memory"]) > MAX_GROWTH]
    # With --only, every case is listed.
    slow_rows, steep_rows = (races, growths) if args.only else (slow, steep)
    parts = [
        f"{len(slow)} of {len(races)} cases run under {MIN_RATIO} of the better peer's speed.",
        slow_rows and _race_table(slow_rows),
        f"{len(steep)} of {len(growths)} cost over {MAX_GROWTH}x as much at 10x the size.",
        steep_rows and _growth_table(steep_rows),
    ]
    print(report := "\n\n".join(filter(None, parts)))
    return {"races": races, "growths": growths}, {"cliffs": report}
