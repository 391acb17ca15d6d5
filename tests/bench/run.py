"""Times the CPU engine beside read bandwidth, torch and NumPy, on the same data."""

import argparse
import os
import re
import statistics
import time

import ml_dtypes
import numpy as np
import torch
from cases import CASES, float64_results, numpy_peer, torch_peer
from engine import Engine


def check(case, leaves, engine):
    """Fails unless every result is within 1 ULP of the float64 one, whose own error is allowed."""
    engine.run()
    for ours, expected in zip(engine.outputs(), float64_results(case, leaves), strict=True):
        ulp = 0 if ours.dtype.kind == "i" else float(ml_dtypes.finfo(ours.dtype).eps)
        np.testing.assert_allclose(
            ours.astype(np.float64),
            np.ravel(expected),
            rtol=max(ulp, 1e-9),
            atol=1e-12,
            err_msg=case.name,
        )


def median_seconds(contenders, rounds):
    """Takes turns, so that a slow spell of the machine falls on all of them."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(0.02)  # The last contender's threads spin for a while.
            # A quick call runs again with its threads awake, as under steady load.
            for _ in range(2):
                start = time.perf_counter()
                run()
                elapsed = time.perf_counter() - start
                if elapsed > 0.1:
                    break
            seconds[name].append(elapsed)
    return {name: statistics.median(times) for name, times in seconds.items()}


def format_row(name, seconds, workspace_bytes):
    ours = seconds["ours"]
    times = [
        f"{1e3 * seconds[key]:.1f}" if key in seconds else ""
        for key in ("ours", "read", "torch", "numpy")
    ]
    ratios = [
        f"{seconds[key] / ours:.2f}" if key in seconds else "" for key in ("read", "torch", "numpy")
    ]
    cells = [*times, *ratios, f"{workspace_bytes / 2**20:.2f}"]
    return f"| {name:<40} | " + " | ".join(f"{cell:>8}" for cell in cells) + " |"


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--library", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--only", default="", help="a regular expression for the names of cases")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--no-peers", action="store_true", help="time only the engine and the read")
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    engine = Engine(args.library, args.threads)
    print(f"{args.threads} threads, torch {torch.__version__}, NumPy {np.__version__}")
    print(f"Medians of {args.rounds} rounds. Above 1, a ratio means that tdreduce is faster.")
    print("The last column is the workspace.\n")
    columns = ["ours ms", "read ms", "torch ms", "NumPy ms", "of read", "x torch", "x NumPy"]
    columns.append("work MiB")
    print(f"| {'Case':<40} | " + " | ".join(f"{column:>8}" for column in columns) + " |")
    print(f"|{'-' * 42}|" + f"{'-' * 9}:|" * len(columns))

    data_key = leaves = None
    for case in CASES:
        if not re.search(args.only, case.name):
            continue
        if case.data_key != data_key:
            data_key, leaves = case.data_key, case.make_data()
        engine.load(case, leaves)
        contenders = {"ours": engine.run, "read": engine.read}
        check(case, leaves, engine)
        if not args.no_peers:
            contenders["torch"] = torch_peer(case, leaves)
            if numpy := numpy_peer(case, leaves):
                contenders["numpy"] = numpy
        seconds = median_seconds(contenders, args.rounds)
        print(format_row(case.name, seconds, engine.workspace_bytes()), flush=True)


if __name__ == "__main__":
    main()
