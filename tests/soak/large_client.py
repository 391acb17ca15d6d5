"""large_client.py ADDRESS SECONDS CALL: repeats a large call, and prints the outcomes as JSON.

With 0 seconds it calls once, and must succeed. A wrong answer always ends it with status 1.
"""

import collections
import json
import sys
import time

import numpy as np

import tdreduce


def floats(mib):
    """0, 1, 2, 3 over and over, so that every sum is exact."""
    return np.tile(np.arange(4, dtype=np.float32), mib << 16)


def stream(client, x, timeout):
    assert client.stream([x.reshape(1, -1)] * 3, ["mean"], timeout=timeout)["mean"] == 1.5


def evaluate(client, x, timeout):
    assert client.evaluate(lambda x: x.sum(), x, timeout=timeout) == 1.5 * x.size


def mean(client, x, timeout):
    assert client.mean(x, timeout=timeout) == 1.5


CALLS = {"stream": (stream, 48), "evaluate": (evaluate, 120), "mean": (mean, 512)}


def main(address, seconds, name):
    call, mib = CALLS[name]
    x = floats(mib)
    outcomes = collections.Counter()
    with tdreduce.Client(address) as client:
        if float(seconds) == 0:
            call(client, x, 120)
        end = time.monotonic() + float(seconds)
        while (left := end - time.monotonic()) > 0:
            try:
                call(client, x, left)
                outcomes["OK"] += 1
            except (
                tdreduce.DeadlineExceededError,
                tdreduce.LimitExceededError,
                tdreduce.UnavailableError,
            ) as error:
                outcomes[type(error).__name__] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
