"""loads.py ADDRESS SECONDS LOAD...: crowds that would starve a server which admits calls badly.

They are sized for FLAGS. Each client is a process with its own connection and default settings. It
makes its call at least once, repeats it for SECONDS, and checks each answer. The script prints
"started", and at the end how the calls ended, as JSON.
"""

import collections
import contextlib
import functools
import json
import multiprocessing
import os
import socket
import sys
import threading
import time

import grpc
import numpy as np

import tdreduce

MIB = 1 << 20
FLAGS = ["--max_memory_mb=512", "--threads=2"]
PATIENCE_SECONDS = 900
SLOW_LINK_BYTES_PER_SECOND = 10_000_000 // 8


@functools.cache
def _pattern():
    return np.tile(np.arange(4, dtype=np.float32), 512 * MIB // 16)


def data(mib):
    """0, 1, 2, 3 over and over, so that the mean and the median are exactly 1.5."""
    return _pattern()[: mib * MIB // 4]


def mean(mib, client, _left):
    assert client.mean(data(mib)) == 1.5


def median(mib, client, _left):
    assert client.median(data(mib)) == 1.5


def quantile(client, _left):
    assert client.quantile(data(32), 0.9) == 3


def evaluate(mib, client, _left):
    assert client.evaluate(lambda x: x.sum(), data(mib)) == 1.5 * data(mib).size


def stream_of_rows(client, _left):
    assert client.stream([data(48).reshape(1, -1)] * 3, ["mean"])["mean"] == 1.5


def stream_of(op, mib, client, _left):
    def batches():
        for _ in range(mib // 2):
            yield data(2)
            time.sleep(0.01)

    assert client.stream(batches(), [op])[op] == 1.5


def slow_stream(row, client, left):
    """A row a second, for as long as is left, but a minute at most."""

    def batches():
        for _ in range(max(2, min(int(left), 60))):
            yield row.reshape(1, -1)
            time.sleep(1)

    means = client.stream(batches(), ["mean", "var"], dim=0)["mean"]
    assert np.array_equal(means, row)


def trickle(client, left):
    slow_stream(data(1)[:10], client, left)


def slow_holder(client, left):
    """Its states take about 50 MiB."""
    slow_stream(data(3), client, left)


def many_leaves(client, _left):
    batch = {f"leaf{i}": data(1)[:4] for i in range(25_000)}
    means = client.stream([batch] * 2, ["mean"])["mean"]
    assert means.keys() == batch.keys()
    assert all(value == 1.5 for value in means.values())


def endless(elements, client, left):
    """A small request for hours of work, which ends at its deadline unless it is refused."""

    def expression(x):
        y = tdreduce.rand((elements,), seed=0)
        for _ in range(4500):
            y = (y * 1.5).sin()
        return y.sum() + x

    with contextlib.suppress(tdreduce.DeadlineExceededError, tdreduce.LimitExceededError):
        client.evaluate(expression, np.float32(0), timeout=max(2, min(left, 60)))
        raise AssertionError("hours of work took under a minute")


def oversized(mib, client, _left):
    """What no SDK would send: one message past the limit, of undeclared size."""
    with grpc.insecure_channel(client.address, [("grpc.enable_http_proxy", 0)]) as channel:
        reduce = channel.unary_unary("/tdreduce.v1.ReductionService/Reduce")
        refusal = reduce.future(bytes(mib * MIB), timeout=PATIENCE_SECONDS).exception()
    assert refusal.code() in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.UNAVAILABLE)
    time.sleep(3)


def _relay(source, target, bytes_per_second):
    with contextlib.suppress(OSError):
        while piece := source.recv(16384):
            target.sendall(piece)
            time.sleep(len(piece) / bytes_per_second)
        target.shutdown(socket.SHUT_WR)


def slow_upload(client, _left):
    """7 MiB through a relay on loopback that passes 10 Mbit/s. A retry would be a failure."""
    host, port = client.address.rsplit(":", 1)
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with listener.accept()[0] as near, socket.create_connection((host, int(port))) as far:
                threading.Thread(target=_relay, args=(far, near, 1e12), daemon=True).start()
                _relay(near, far, SLOW_LINK_BYTES_PER_SECOND)

        threading.Thread(target=serve, daemon=True).start()
        relay = f"127.0.0.1:{listener.getsockname()[1]}"
        with tdreduce.Client(relay, retries=0, timeout=PATIENCE_SECONDS) as distant:
            mean(7, distant, 0)


def _clients(count, call, *arguments):
    return [functools.partial(call, *arguments)] * count


LOADS = {
    "large calls": _clients(8, stream_of_rows)
    + _clients(2, evaluate, 120)
    + _clients(2, mean, 512),
    "a huge expression": _clients(1, evaluate, 448) + _clients(4, mean, 64),
    "an oversized message": _clients(1, oversized, 140) + _clients(4, mean, 64),
    "hours of work": _clients(2, endless, 1 << 28) + _clients(1, endless, 1 << 36),
    "a growing stream": _clients(6, stream_of, "mean", 120) + _clients(1, stream_of, "median", 60),
    "idle streams": _clients(10, trickle) + _clients(1, mean, 10),
    "slow holders": _clients(4, slow_holder)
    + _clients(1, median, 100)
    + _clients(1, mean, 120)
    + _clients(1, mean, 2),
    "200 quantiles": _clients(200, quantile),
    "slow uploads": _clients(8, slow_upload),
    "25,000 leaves": _clients(3, many_leaves),
}
# Debian's gRPC buffers this whole, until its quota makes it reset some call or other.
PAST_THE_QUOTA = {
    "a message past gRPC's quota": _clients(1, oversized, 448) + _clients(4, mean, 64)
}


def _repeat(call, address, end, outcomes):
    ended = collections.Counter()
    with tdreduce.Client(address, timeout=PATIENCE_SECONDS) as client:
        while not ended or time.monotonic() < end:
            try:
                call(client, end - time.monotonic())
                ended["OK"] += 1
            except Exception as error:
                ended[f"{call.func.__name__}{call.args}: {error!r}"] += 1
                break
    outcomes.put(ended)


def main(address, seconds, *names):
    os.nice(15)  # The clients stand for other machines, so the server and any probe come first.
    _pattern()
    calls = [call for name in names for call in (LOADS | PAST_THE_QUOTA)[name]]
    fork = multiprocessing.get_context("fork")
    outcomes = fork.Queue()
    end = time.monotonic() + float(seconds)
    for call in calls:
        fork.Process(target=_repeat, args=(call, address, end, outcomes), daemon=True).start()
    print("started", flush=True)
    ended = collections.Counter()
    for _ in calls:
        ended += outcomes.get(timeout=float(seconds) + PATIENCE_SECONDS + 60)
    print(json.dumps(ended))


if __name__ == "__main__":
    main(*sys.argv[1:])
