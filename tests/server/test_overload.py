"""More work than fits in memory, and clients that stall."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

MIB = 1 << 20
UPLOADS = 'tdreduce_memory_bytes{use="uploads"}'
WATCHED = ["--metrics_listen=127.0.0.1:0"]


def is_overload(error):
    return (
        error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        and int(dict(error.trailing_metadata())["grpc-retry-pushback-ms"]) > 0
    )


@pytest.fixture(scope="module")
def large():
    """64 MiB of bytes, and their sum."""
    array = np.random.default_rng(0).integers(0, 256, 64 * MIB, dtype=np.uint8)
    return array, int(array.sum(dtype=np.int64))


@pytest.fixture
def stall():
    """`stall(wire)` opens a call that sends nothing until the test ends."""
    over = threading.Event()

    def nothing():
        over.wait()
        yield from ()

    yield lambda wire: wire.channel.stream_unary(wire.REDUCE).future(nothing(), timeout=60)
    over.set()


def test_forty_large_calls_at_once_stay_within_memory(start_server, connect, large):
    server = start_server("--max_memory_mb=512")
    array, total = large
    probe = connect(server.address)
    request = probe.sum_request(array.tobytes())
    calls = [connect(server.address).reduce.future(request, timeout=120) for _ in range(40)]
    while not all(call.done() for call in calls):
        assert probe.health() == probe.SERVING
        assert probe.sum() == 6
    for call in calls:
        assert is_overload(call) if call.exception() else probe.sum_in(call.result()) == total
    assert server.peak_resident_mib() < 768


def test_forty_large_calls_all_succeed_through_the_sdk(start_server, large):
    import tdreduce

    # The queue is short, so that some are refused and must come back.
    server = start_server("--max_memory_mb=512", "--max_queued_calls=16")
    array, total = large

    def call(_):
        with tdreduce.Client(server.address, timeout=120, retries=20) as client:
            return int(client.sum(array))

    with ThreadPoolExecutor(40) as threads:
        assert list(threads.map(call, range(40))) == [total] * 40
    assert server.peak_resident_mib() < 768


def test_stalled_uploads_do_not_shut_others_out(start_server, connect, stall, scrape, wait_until):
    server = start_server("--max_memory_mb=32", *WATCHED)  # Two uploads of 8 MiB at a time.
    wire = connect(server.address)
    first = stall(wire)
    wait_until(lambda: scrape(server)[UPLOADS] == 8 * MIB)
    second = stall(wire)
    wait_until(lambda: scrape(server)[UPLOADS] == 16 * MIB)
    assert wire.sum() == 6
    assert is_overload(second)
    assert not first.done()
    first.cancel()
    wait_until(lambda: scrape(server)[UPLOADS] == 0)
    assert scrape(server)['tdreduce_rejections_total{reason="slow_upload"}'] == 1


def test_a_full_queue_refuses_at_once_with_a_hint(start_server, connect, stall, scrape, wait_until):
    server = start_server("--max_memory_mb=32", "--max_queued_calls=2", *WATCHED)
    wire = connect(server.address)
    calls = [stall(wire) for _ in range(12)]
    wait_until(lambda: any(call.done() for call in calls))
    refused = next(call for call in calls if call.done())
    assert is_overload(refused)
    assert "2 calls are waiting" in refused.details()
    for call in calls:
        call.cancel()
    idle = {UPLOADS: 0, "tdreduce_queued_calls": 0}
    wait_until(lambda: idle.items() <= scrape(server).items())
    assert wire.sum() == 6


def test_an_upload_that_never_comes_times_out(start_server, connect, stall):
    server = start_server("--transfer_timeout=200ms")
    call = stall(connect(server.address))
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert "server's limit of 0.2 s" in call.details()


def test_a_reply_that_is_never_read_is_dropped(start_server, scrape, wait_until):
    server = start_server("--transfer_timeout=500ms", "--max_memory_mb=256", *WATCHED)
    options = [
        ("grpc.http2.bdp_probe", 0),
        ("grpc.enable_http_proxy", 0),
        ("grpc.max_receive_message_length", -1),
    ]
    # The sums down the columns of uint8 [0, 2^22]: 32 MiB of int64.
    request = bytes.fromhex("0a0b 0a09 0806 1000 1080808002 1208 1001 1a04 1202 0800")
    with grpc.insecure_channel(server.address, options) as channel:
        # A streaming stub takes the reply only when asked for it.
        call = channel.unary_stream("/tdreduce.v1.ReductionService/Reduce")(request, timeout=20)
        dropped = {"tdreduce_output_bytes_total": 32 * MIB, 'tdreduce_memory_bytes{use="work"}': 0}
        wait_until(lambda: dropped.items() <= scrape(server).items())
        with pytest.raises(grpc.RpcError):
            next(call)
        assert call.code() == grpc.StatusCode.CANCELLED


def test_a_call_without_a_message_is_invalid(server, connect):
    wire = connect(server.address)
    with pytest.raises(grpc.RpcError, match="without a request message") as caught:
        wire.channel.stream_unary(wire.REDUCE)(iter([]), timeout=60)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
