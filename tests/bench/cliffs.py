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

import tdreduce

MIN_RATIO = 0.9
MAX_GROWTH = 12
_MIB = 1 << 20


def _checked(client, case, leaves):
    """A function that times our call, which has run once and was right."""
    call = peers.ours(client, case, leaves)
    measure.require_accurate(case.name, map(peers.flatten, call()), peers.reference(case, leaves))
    return functools.partial(measure.seconds, call)


def _race(client, case, args):
    leaves = case.make_data()
    sample = _checked(client, case, leaves)
    ours = statistics.median(sample() for _ in range(3))
    calls = peers.eager_peers(case, leaves)
    rivals = {name: functools.partial(measure.seconds, call) for name, call in calls.items()}
    # Most cases are won by far, which one call of each peer shows.
    times = {"ours": ours} | {name: rival() for name, rival in rivals.items()}
    if close := {name: rivals[name] for name in rivals if times[name] < 3 * ours}:
        samples = measure.take_turns({"ours": sample, **close}, args.rounds)
        times |= {name: statistics.median(values) for name, values in samples.items()}
    peer = min(rivals, key=times.get)
    race = {"case": case.name, "kind": sweep.kind_of(case), "seconds": times, "peer": peer}
    return race | {"ratio": times[peer] / times["ours"]}


def _cost(case, args, evict):
    """The seconds and the bytes of a call whose input is not in cache."""
    leaves = case.make_data()
    with tdreduce.Client.local(args.threads) as client:
        _, peak_bytes = measure.with_peak_bytes(peers.ours(client, case, leaves))
        sample = _checked(client, case, leaves)
        samples = []
        for _ in range(args.rounds):
            evict()
            samples.append(sample())
    # Resident memory moves by huge pages, so less than one cannot be told apart.
    return statistics.median(samples), max(peak_bytes, 2 * _MIB)


def _growth(small, large, args, evict):
    time, memory = np.divide(_cost(large, args, evict), _cost(small, args, evict))
    return {"case": large.name, "time": time, "memory": memory}


def _is_lost(race):
    return race["ratio"] < MIN_RATIO


def _race_cells(race):
    ours, theirs = (tables.figure(1e3 * race["seconds"][name]) for name in ("ours", race["peer"]))
    return [race["case"], ours, f"{tables.NAMES[race['peer']]} {theirs}"]


def _kind_table(races):
    """A row for each kind of case, with the one that fares worst."""
    body = []
    for kind in sorted({race["kind"] for race in races}):
        own = [race for race in races if race["kind"] == kind]
        worst = min(own, key=lambda race: race["ratio"])
        body.append([kind, f"{sum(map(_is_lost, own))} of {len(own)}", *_race_cells(worst)])
    header = ["Kind", "Lost", "Worst case", "ms", "Peer, ms"]
    return tables.table(header, body, ("Kind", "Worst case", "Peer, ms"))


def _growth_table(growths):
    body = [
        [growth["case"], *map(tables.figure, (growth["time"], growth["memory"]))]
        for growth in growths
    ]
    return tables.table(
        ["Case, at 10x the size", "x time", "x memory"], body, ("Case, at 10x the size",)
    )


def run(args):
    """Returns the record for JSON, and the summary for the docs. Each case goes to stderr."""
    races = []
    with tdreduce.Client.local(args.threads) as client:
        for case in sweep.speed_cases():
            if re.search(args.only, case.name):
                races.append(race := _race(client, case, args))
                if args.only or _is_lost(race):
                    print(f"{race['ratio']:.2f}", *_race_cells(race), sep="  ", file=sys.stderr)
    evict = np.ones(128 * _MIB, np.uint8).max
    pairs = [pair for pair in sweep.growth_pairs() if re.search(args.only, pair[1].name)]
    growths = [_growth(*pair, args, evict) for pair in pairs]

    steep = [growth for growth in growths if max(growth["time"], growth["memory"]) > MAX_GROWTH]
    listed = growths if args.only else steep
    lost = sum(map(_is_lost, races))
    parts = [
        f"{lost} of {len(races)} cases run under {MIN_RATIO} of the better peer's speed.",
        races and _kind_table(races),
        f"{len(steep)} of {len(growths)} cost over {MAX_GROWTH}x as much at 10x the size.",
        listed and _growth_table(listed),
    ]
    print(report := "\n\n".join(filter(None, parts)))
    return {"races": races, "growths": growths}, {"cliffs": report}
