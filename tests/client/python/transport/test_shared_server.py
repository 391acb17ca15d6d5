"""What a client declares, and how it gets past resets, crowds and frozen servers."""

import asyncio
import contextlib
import signal
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest

import tdreduce

LARGE = np.ones((3000, 100))
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def every_kind_of_call(client, **options):
    client.sum([1, 2], **options)
    client.sum(LARGE, **options)
    client.evaluate(abs, [1], **options)
    client.stream([LARGE[:10], LARGE[:20], LARGE[:1000], LARGE], ["sum"], **options)
    client.merge(client.stats([1], ["sum"], return_partial=True, **options), **options)
    client.sum(da.ones(4, chunks=2), **options).compute(scheduler="synchronous")


def test_every_call_declares_its_largest_unasked_message(relay):
    front = relay()
    with tdreduce.Client(front.address) as client:
        client.capabilities()
        every_kind_of_call(client)
        client.stream([LARGE[:500], LARGE[:900]], ["sum"])
    declared = [int(headers["tdreduce-message-bytes"]) for headers in front.headers]
    firsts = [sizes[0] for _, sizes in front.calls]
    # Calls 4 and -1 are streams, which declare room for a chunk. Others declare their request.
    assert declared[:4] + declared[5:-1] == firsts[:4] + firsts[5:-1]
    assert 16_000 < max(front.calls[4][1][:4]) <= declared[4] < 100_000
    assert 720_000 < max(front.calls[-1][1]) <= declared[-1] < 2**20


def test_a_traceparent_goes_with_every_call(relay):
    front = relay()
    with tdreduce.Client(front.address) as client:
        every_kind_of_call(client, traceparent=TRACEPARENT)
        assert {headers.get("traceparent") for headers in front.headers} == {TRACEPARENT}
        client.sum([1], traceparent=None)
        assert "traceparent" not in front.headers[-1]
        for wrong in ("", TRACEPARENT + "\n", TRACEPARENT.encode(), "é"):
            with pytest.raises(tdreduce.InvalidArgumentError, match="traceparent must be"):
                client.sum([1], traceparent=wrong)


def test_a_traceparent_reaches_the_log(start_server, wait_until):
    server = start_server("--log_level=debug")
    with tdreduce.Client(server.address) as client:
        client.sum(LARGE, traceparent=TRACEPARENT)
    wait_until(lambda: TRACEPARENT.split("-")[1] in server.log.read_text())


@contextlib.contextmanager
def resetting_server(error_code):
    """Speaks just enough HTTP/2 to reset each call. Gives its address and the calls' stream ids."""
    headers, reset, settings, streams = 1, 3, 4, []

    def frame(kind, flags, stream, payload=b""):
        return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload

    def serve():
        with (
            contextlib.suppress(OSError),
            listener.accept()[0] as peer,
            peer.makefile("rb") as sent,
        ):
            sent.read(24)  # The client's connection preface.
            peer.sendall(frame(settings, 0, 0) + frame(settings, 1, 0))
            while len(head := sent.read(9)) == 9:
                kind, _, stream = struct.unpack(">BBI", head[3:])
                sent.read(int.from_bytes(head[:3], "big"))
                if kind == headers:
                    streams.append(stream)
                    peer.sendall(frame(reset, 0, stream, struct.pack(">I", error_code)))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", streams


@pytest.mark.parametrize("data", [[1], LARGE], ids=["small", "large"])
@pytest.mark.parametrize(
    ("error_code", "error"),
    [(11, tdreduce.OverloadedError), (2, tdreduce.UnavailableError)],
    ids=["ENHANCE_YOUR_CALM", "INTERNAL_ERROR"],
)
def test_a_call_that_is_reset_is_repeated(either, data, error_code, error):
    with resetting_server(error_code) as (address, streams), pytest.raises(error) as caught:
        either(address, lambda client: client.sum(data), retries=1)
    assert (type(caught.value), len(streams)) == (error, 2)


def test_a_key_cannot_pass_for_a_reset(client):
    with pytest.raises(tdreduce.InvalidArgumentError, match="RST_STREAM"):
        client.sum({"RST_STREAM with error code 11": [1]}, dim=3)


@contextlib.contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_calls_leave_a_frozen_replica(start_server, wait_until):
    replicas = [start_server("--log_level=debug") for _ in range(2)]
    address = f"ipv4:{replicas[0].address},{replicas[1].address}"
    with tdreduce.Client(address, ping_interval=1, timeout=60) as client:
        wait_until(
            lambda: client.sum([1]) and all('"Reduce"' in r.log.read_text() for r in replicas)
        )
        with frozen(replicas[0]), ThreadPoolExecutor(4) as pool:
            totals = pool.map(client.sum, [[1], [2], LARGE, LARGE])
            assert list(totals) == [1, 2, LARGE.size, LARGE.size]


def test_a_frozen_server_gives_an_error(start_server):
    server = start_server()
    with tdreduce.Client(server.address, ping_interval=0.5, retries=0, timeout=60) as client:
        assert client.sum([1]) == 1
        with frozen(server), pytest.raises(tdreduce.UnavailableError):
            client.sum(LARGE)


def test_a_crowd_waits_its_turn(start_server):
    """Together they need several times the server's memory."""
    server = start_server("--max_memory_mb=128", "--threads=2")
    x = np.random.default_rng(0).standard_normal(2**21, np.float32)

    async def median():
        async with tdreduce.AsyncClient(server.address) as client:
            return await client.median(x)

    async def main():
        return await asyncio.gather(*(median() for _ in range(40)))

    assert asyncio.run(main()) == [np.median(x)] * 40
