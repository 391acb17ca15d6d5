"""Time, memory and error."""

import ctypes
import dataclasses
import functools
import re
import statistics
import time
from pathlib import Path

import ml_dtypes
import numpy as np

_BLOCK = 1 << 15  # Elements compared at a time, so that the temporaries stay in cache.
LIMITS = ("read", "sink")
_NOT_PEERS = ("ours", "upload", *LIMITS)


@dataclasses.dataclass
class Row:
    """What was measured for one case. Each dict is keyed by contender; "ours" is tdreduce."""

    name: str
    targets: dict  # The least ratio of a contender's time to ours. "best" is the best peer.
    seconds: dict = dataclasses.field(default_factory=dict)  # Every sample.
    peak_bytes: dict = dataclasses.field(default_factory=dict)
    ulps: dict = dataclasses.field(default_factory=dict)
    max_seconds: float | None = None
    max_bytes: int | None = None

    def median(self, contender):
        return statistics.median(self.seconds[contender])

    def spread(self, contender):
        """Half the range of the samples, relative to their median."""
        samples = self.seconds[contender]
        return (max(samples) - min(samples)) / 2 / self.median(contender)

    def best_peer(self):
        """None if no peer ran."""
        peers = (name for name in self.seconds if name not in _NOT_PEERS)
        return min(peers, key=self.median, default=None)

    def ratio(self, contender):
        """Above 1, tdreduce is faster. None if the contender did not run."""
        name = self.best_peer() if contender == "best" else contender
        return self.median(name) / self.median("ours") if name in self.seconds else None

    def met(self):
        """None if there is no target, or if a contender that it names did not run."""
        if None in map(self.ratio, self.targets):
            return None
        verdicts = [self.ratio(name) >= least for name, least in self.targets.items()]
        if self.max_seconds:
            verdicts.append(self.median("ours") < self.max_seconds)
        if self.max_bytes:
            verdicts.append(self.peak_bytes["ours"] < self.max_bytes)
        return all(verdicts) if verdicts else None


def seconds(run, check=None):
    """Times one call, then gives its result to `check`."""
    start = time.perf_counter()
    result = run()
    elapsed = time.perf_counter() - start
    if check:
        check(result)
    return elapsed


def _steady(sample):
    """A quick call's time under steady load, with its threads awake and its code in cache.

    After a pause, a call of 0.1 ms takes five times as long, and needs about five runs to settle.
    """
    total = elapsed = sample()
    while elapsed < 0.1:
        total += (elapsed := sample())
        if total > 0.005:
            break
    return elapsed


def take_turns(contenders, rounds):
    """Samples each contender in turn, so that a slow spell of the machine falls on all of them.

    A contender is a function that makes one call and returns its seconds.
    """
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, sample in contenders.items():
            time.sleep(0.02)  # The last contender's threads spin for a while.
            samples[name].append(_steady(sample))
    return samples


def samplers(calls, repeats=1):
    """Contenders for `take_turns`. Peers that take 3 times as long as the best are timed once."""

    def sample(call):
        return sum(seconds(call) for _ in range(repeats))

    first = {name: sample(call) for name, call in calls.items() if name not in _NOT_PEERS}
    slow = {name for name in first if first[name] > 3 * min(first.values()) + 0.05}
    return {
        name: (lambda name=name: first[name]) if name in slow else functools.partial(sample, call)
        for name, call in calls.items()
    }


def read_seconds(arrays, args):
    """The time to load dense arrays, in the better of two orders."""
    read = ctypes.CDLL(args.build / "tests/bench/libtdreduce_bench.so").ReadMemory
    read.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_bool, ctypes.c_int]

    def read_all(in_streams):
        for array in arrays:
            read(array.ctypes.data, array.nbytes // 8, in_streams, args.threads)

    return min(seconds(functools.partial(read_all, order)) for order in (False, True))


def resident_bytes(field, process="self"):
    """VmRSS, or its peak VmHWM."""
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", status)[1])


def with_peak_bytes(run):
    """The result of a call, and how far it raised this process's resident memory."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    result = run()
    return result, max(resident_bytes("VmHWM") - before, 0)


def worst_ulps(results, references, slack=0.0):
    """The largest error of flat results, in units in the last place of their own dtypes.

    Errors count only beyond `slack` times the largest reference.
    """
    worst = 0.0
    for result, reference in zip(results, references, strict=True):
        if result.shape != reference.shape:
            raise AssertionError(f"{result.size} elements where {reference.size} are expected")
        if result.dtype.kind in "biu":
            worst = max(worst, 0.0 if np.array_equal(result, reference) else np.inf)
            continue
        info = ml_dtypes.finfo(result.dtype)
        for i in range(0, result.size, _BLOCK):
            actual, exact = result[i : i + _BLOCK], reference[i : i + _BLOCK]
            size = np.abs(exact).astype(np.float64)
            ulp = np.ldexp(float(info.eps) / 2, np.frexp(size.clip(float(info.tiny)))[1])
            allowed = slack * size.max(where=np.isfinite(size), initial=0)
            ulps = (np.abs(actual.astype(exact.dtype) - exact) - allowed) / ulp
            if not np.isfinite(ulps).all():  # Only the same NaN or infinity is right.
                same = (actual == exact.astype(actual.dtype)) | np.isnan(actual) & np.isnan(exact)
                ulps = np.where(np.isfinite(ulps), ulps, np.where(same, 0, np.inf))
            worst = max(worst, float(ulps.max()))
    return worst


def require_accurate(name, results, references):
    """Fails unless results are within 1 ULP, beyond the error that float64 arithmetic may have."""
    if (ulps := worst_ulps(results, references, slack=1e-12)) > 1:
        raise AssertionError(f"{name}: a result is wrong by {ulps:.3g} ULP")
