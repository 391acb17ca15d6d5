"""Finds the cases that lose to a peer, and those whose cost grows faster than their size."""

import functools
import re
import statistics

import measure
import numpy as np
import peers
import sweep
from engine import Engine

MIN_RATIO = 0.9
MAX_GROWTH = 12
_MIB = 1 << 20


def _checked_sampler(engine, case, leaves):
    """Checks the run that the engine has made, and returns a function that times another."""
    measure.require_accurate(case.name, engine.results(), peers.reference(case, leaves))
    return functools.partial(measure.seconds, engine.run, engine.repeat_check())


def _race(case, args):
    leaves = case.make_data()
    rivals = {
        name: functools.partial(measure.seconds, peer)
        for name, make in (("torch", peers.torch_peer), ("numpy", peers.numpy_peer))
        if (peer := make(case, leaves))
    }
    with Engine(args.build, args.threads, case, leaves) as engine:
        engine.run()
        sample = _checked_sampler(engine, case, leaves)
        ours = statistics.median(sample() for _ in range(3))
        # Most cases are won by far, which one call of each peer shows.
        first = {name: rival() for name, rival in rivals.items()}
        times = {"ours": ours, **first}
        if close := {name: rivals[name] for name in rivals if first[name] < 3 * ours}:
            samples = measure.take_turns({"ours": sample, **close}, min(args.rounds, 3))
            times |= {name: statistics.median(values) for name, values in samples.items()}
    peer = min(rivals, key=times.get)
    return {"case": case.name, "seconds": times, "peer": peer, "ratio": times[peer] / times["ours"]}


def _cost(case, args, evict):
    """The seconds and the bytes of a run whose input is not in cache."""
    leaves = case.make_data()
    with Engine(args.build, args.threads, case, leaves) as engine:
        _, peak_bytes = measure.with_peak_bytes(engine.run)
        sample = _checked_sampler(engine, case, leaves)
        samples = []
        for _ in range(args.rounds):
            evict()
            samples.append(sample())
    # Resident memory moves by huge pages, so less than a MiB cannot be told apart.
    return statistics.median(samples), max(peak_bytes, _MIB)


def run(args):
    """Prints the cliffs as it finds them, and returns every measurement."""
    races, growths = [], []
    print(f"Slower than {MIN_RATIO} of the better peer:\n   ratio   ours ms   peer ms")
    for case in sweep.speed_cases():
        if re.search(args.only, case.name):
            races.append(race := _race(case, args))
            if race["ratio"] < MIN_RATIO or args.only:
                ours, peer = (1e3 * race["seconds"][name] for name in ("ours", race["peer"]))
                print(f"{race['ratio']:8.2f}{ours:10.2f}{peer:10.2f} {race['peer']}  {case.name}")

    print(f"\nOver {MAX_GROWTH} times the cost for ten times the size:\n    time    memory")
    evict = np.ones(128 * _MIB, np.uint8).max
    for small, large in sweep.growth_pairs():
        if re.search(args.only, name := f"{large.name}, grown from {small.name}"):
            time, memory = np.divide(_cost(large, args, evict), _cost(small, args, evict))
            growths.append({"case": name, "time": time, "memory": memory})
            if max(time, memory) > MAX_GROWTH or args.only:
                print(f"{time:8.1f}{memory:10.1f}  {name}")

    slow = sum(race["ratio"] < MIN_RATIO for race in races)
    steep = sum(max(growth["time"], growth["memory"]) > MAX_GROWTH for growth in growths)
    print(f"\n{slow} of {len(races)} cases are slow; {steep} of {len(growths)} grow too fast.")
    return {"races": races, "growths": growths}
