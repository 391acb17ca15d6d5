"""How long small calls take beside each crowd of tests/soak/loads.py."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tables
from processes import Server

import tdreduce

sys.path.append(str(Path(__file__).resolve().parents[1] / "soak"))
import loads

MAX_TINY_P99_SECONDS = 0.1
MAX_SMALL_SECONDS = 1
_SECONDS_PER_ROUND = 3
_TINY_CALLS_PER_SMALL = 25


def _seconds(client, array):
    time.sleep(0.01)
    start = time.perf_counter()
    mean = client.mean(array)
    seconds = time.perf_counter() - start
    if mean != 1.5:
        raise AssertionError(f"a mean of 1.5 came back as {mean}")
    return seconds


def _beside(name, args):
    small_array = np.tile(np.arange(4, dtype=np.float32), 3 * loads.MIB // 16)
    tiny_array = small_array[:256]
    tiny, small = [], []
    with Server("ours", args, loads.FLAGS) as server, tdreduce.Client(server.address) as client:
        _seconds(client, small_array)  # Connects.
        seconds = str(_SECONDS_PER_ROUND * args.rounds)
        command = [sys.executable, loads.__file__, server.address, seconds, name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as crowd:
            crowd.stdout.readline()
            while not small or crowd.poll() is None:
                tiny += [_seconds(client, tiny_array) for _ in range(_TINY_CALLS_PER_SMALL)]
                small.append(_seconds(client, small_array))
            ended = json.loads(crowd.stdout.read())
        row = {
            "crowd": name,
            "succeeded": ended.pop("OK", 0),
            "failed": sum(ended.values()),
            "tiny_p99_seconds": float(np.quantile(tiny, 0.99)),
            "small_max_seconds": max(small),
            "peak_bytes": server.peak_bytes(),
        }
    row["met"] = (
        row["failed"] == 0
        and row["tiny_p99_seconds"] < MAX_TINY_P99_SECONDS
        and row["small_max_seconds"] < MAX_SMALL_SECONDS
    )
    print(row, *ended, file=sys.stderr)
    return row


def run(args):
    """Returns the record for JSON, and the table for the docs."""
    rows = [_beside(name, args) for name in loads.LOADS if re.search(args.only, name)]
    if not rows:
        sys.exit(f"no crowd matches {args.only!r}")
    header = ["Crowd", "Its calls", "Failed", "1 KiB p99 ms", "3 MiB worst ms", "Peak MiB", "Met"]
    body = [
        [
            row["crowd"].capitalize(),
            str(row["succeeded"] + row["failed"]),
            str(row["failed"]),
            tables.figure(1e3 * row["tiny_p99_seconds"]),
            tables.figure(1e3 * row["small_max_seconds"]),
            f"{row['peak_bytes'] / loads.MIB:.0f}",
            "yes" if row["met"] else "**no**",
        ]
        for row in rows
    ]
    print(table := tables.table(header, body, ("Crowd", "Met")))
    return {"crowds": rows}, {"crowds": table}
