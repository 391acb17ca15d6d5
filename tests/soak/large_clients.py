"""large_clients.py ADDRESS MEMORY_MB SECONDS CALL...: a client for each CALL repeats it.

It prints how the calls ended, and fails on a wrong answer or if a call that fits fails afterwards.
Each client is a process, since the clients of one process share a connection.
"""

import collections
import multiprocessing
import sys
import time

import numpy as np

import tdreduce

ADDRESS, MEMORY_MB, SECONDS = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
# As many bytes as the server has: 0, 1, 2, 3 over and over, so that every sum is exact.
DATA = np.tile(np.arange(4, dtype=np.float32), MEMORY_MB << 16)


def stream(client, timeout):
    row = DATA[: DATA.size * 48 // 512].reshape(1, -1)
    assert client.stream([row] * 3, ["mean"], timeout=timeout)["mean"] == 1.5


def evaluate(client, timeout):
    x = DATA[: DATA.size * 120 // 512]
    assert client.evaluate(lambda x: x.sum(), x, timeout=timeout) == 1.5 * x.size


def mean(client, timeout):
    assert client.mean(DATA, timeout=timeout) == 1.5


def oversized(client, timeout):
    client.evaluate(lambda x: x.sum(), DATA[: DATA.size * 448 // 512], timeout=timeout)
    raise AssertionError("a message past the limit was taken")


def repeat(call):
    outcomes = collections.Counter()
    end = time.monotonic() + SECONDS
    with tdreduce.Client(ADDRESS) as client:
        while (left := end - time.monotonic()) > 0:
            try:
                call(client, left)
                outcomes["OK"] += 1
            except (
                tdreduce.DeadlineExceededError,
                tdreduce.LimitExceededError,
                tdreduce.UnavailableError,
            ) as error:
                outcomes[type(error).__name__] += 1
    return outcomes


known = {call.__name__: call for call in [stream, evaluate, mean, oversized]}
calls = [known[name] for name in sys.argv[4:]]
with multiprocessing.get_context("fork").Pool(len(calls)) as clients:
    print(dict(sum(clients.map(repeat, calls, chunksize=1), collections.Counter())), flush=True)
with tdreduce.Client(ADDRESS) as alone:
    for call in [stream, evaluate, mean]:
        call(alone, 120)
