"""More work than fits in memory, and clients that stall. Crowds of SDK clients are in soak."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from stubs import END, Stub, chunk, header, op, refused, results, serialized

MIB = 1 << 20
UPLOADS = 'tdreduce_memory_bytes{use="uploads"}'
WATCHED = ["--metrics_listen=127.0.0.1:0"]
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED


def declared(size):
    return [("tdreduce-message-bytes", str(size))]


def rejections(reason):
    return f'tdreduce_rejections_total{{reason="{reason}"}}'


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
    """`stall(wire, **options)` opens a call that sends nothing until the test ends."""
    over = threading.Event()

    def nothing():
        over.wait()
        yield from ()

    yield lambda wire, **options: wire.channel.stream_unary(wire.REDUCE).future(
        nothing(), timeout=60, **options
    )
    over.set()


def test_forty_large_calls_of_undeclared_size_wait_their_turn(start_server, connect, large):
    server = start_server("--max_memory_mb=512")
    array, total = large
    probe = connect(server.address)
    request = probe.sum_request(array.tobytes())
    calls = [connect(server.address).reduce.future(request, timeout=120) for _ in range(40)]
    while not all(call.done() for call in calls):
        assert probe.health() == probe.SERVING
        assert probe.sum() == 6
    assert [probe.sum_in(call.result()) for call in calls] == [total] * 40
    assert server.peak_resident_mib() < 512 * 4 / 3


def test_streams_of_huge_chunks_of_undeclared_size_wait_their_turn(start_server, connect, large):
    server = start_server("--max_memory_mb=512")
    array = large[0][: 48 * MIB]
    messages = [header(op("sum")), *[serialized(chunk(array))] * 3, END]
    calls = [Stub(connect(server.address)).start(messages) for _ in range(8)]
    total = 3 * array.sum(dtype=np.int64)
    assert [results(call.result())["sum"] for call in calls] == [total] * 8
    assert server.peak_resident_mib() < 512 * 4 / 3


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
    assert server.peak_resident_mib() < 512 * 4 / 3


@pytest.mark.parametrize(
    ("leaves", "shape"), [(1, (1, 200_000)), (1, (8, 20_000)), (1, (3, 10)), (2_000, (1, 4))]
)
def test_a_steady_stream_never_outgrows_its_first_share(
    start_server, scrape, wait_until, leaves, shape
):
    import tdreduce

    server = start_server("--max_memory_mb=512", *WATCHED)
    batch = {f"leaf{i}": np.ones(shape, np.float32) for i in range(leaves)}
    shares = set()

    def batches():
        for _ in range(24):
            yield batch
            wait_until(lambda: scrape(server)["tdreduce_admitted_calls"] == 1)
            shares.add(scrape(server)['tdreduce_memory_bytes{use="work"}'])

    with tdreduce.Client(server.address) as client:
        means = client.stream(batches(), ["mean", "var"], dim=0)["mean"]
    assert np.array_equal(means["leaf0"], np.ones(shape[1]))
    assert len(shares) == 1


def test_stalled_callers_that_declare_nothing_get_a_bounded_share(
    start_server, connect, stall, scrape, wait_until
):
    server = start_server("--max_memory_mb=32", *WATCHED)  # Two uploads of 8 MiB at a time.
    wire = connect(server.address)
    calls = [stall(wire) for _ in range(5)]
    wait_until(lambda: scrape(server)["tdreduce_queued_calls"] == 3)
    assert scrape(server)[UPLOADS] == 16 * MIB
    assert wire.sum(b"\1" * 3 * MIB, metadata=declared(3 * MIB + 100)) == 3 * MIB
    assert not any(call.done() for call in calls)
    for call in calls:
        call.cancel()
    wait_until(lambda: scrape(server)[UPLOADS] == 0)


def test_stalled_callers_that_declare_little_hold_little_and_no_thread(
    start_server, connect, stall, scrape, wait_until
):
    server = start_server("--max_memory_mb=128", *WATCHED)
    wire = connect(server.address)
    calls = [stall(wire, metadata=declared(1000)) for _ in range(100)]
    wait_until(lambda: scrape(server)[UPLOADS] > 100 * (128 << 10))
    assert scrape(server)[UPLOADS] < 100 * (256 << 10)
    assert len(list(Path(f"/proc/{server.process.pid}/task").iterdir())) < 100
    assert wire.sum(b"\1" * 16 * MIB) == 16 * MIB
    assert not any(call.done() for call in calls)


def test_the_declared_size_is_checked_before_any_upload(start_server, connect, scrape, wait_until):
    server = start_server("--max_message_mb=1", *WATCHED)
    wire = connect(server.address)
    with refused("declares a message larger than max (1048577 vs. 1048576)", EXHAUSTED):
        wire.sum(metadata=declared(MIB + 1))
    for text in ["-1", "1e3", "1 MiB", "9" * 20]:
        with refused(f'tdreduce-message-bytes is "{text}"; expected a number of bytes'):
            wire.sum(metadata=declared(text))
    assert wire.sum(metadata=declared(MIB)) == 6
    assert wire.sum(b"\1" * 500_000, metadata=declared(0)) == 500_000
    wait_until(lambda: scrape(server)[rejections("over_limit")] == 1)


def test_an_oversized_message_is_refused_and_counted(start_server, connect, scrape, wait_until):
    server = start_server("--max_message_mb=1", *WATCHED)
    with refused("larger than max", EXHAUSTED):
        connect(server.address).sum(bytes(2 * MIB))
    # A current gRPC refuses it before the server sees it.
    either = [rejections("over_limit"), 'tdreduce_resets_total{reason="broken_upload"}']
    wait_until(lambda: sum(scrape(server)[name] for name in either) == 1)


def test_too_much_work_is_refused_from_its_shapes(start_server, connect):
    wire = connect(start_server("--max_work=1e6").address)
    with refused("elements; the limit is 1e+06 (the server's --max_work)", EXHAUSTED):
        wire.sum(bytes(2_000_000))
    assert wire.sum(b"\1" * 100_000) == 100_000


def test_a_wait_past_the_queue_timeout_is_overload(
    start_server, connect, stall, scrape, wait_until
):
    server = start_server("--max_memory_mb=32", "--queue_timeout=200ms", *WATCHED)
    wire = connect(server.address)
    holder = stall(wire, metadata=declared(8 * MIB))
    wait_until(lambda: scrape(server)[UPLOADS] > 16 * MIB)
    assert is_overload(wire.refusal(metadata=declared(4 * MIB)))
    assert wire.sum(metadata=declared(100)) == 6
    assert not holder.done()
    wait_until(lambda: scrape(server)[rejections("queue_timeout")] == 1)


def test_a_full_queue_refuses_at_once_with_a_hint(start_server, connect, stall, scrape, wait_until):
    server = start_server("--max_memory_mb=32", "--max_queued_calls=2", *WATCHED)
    wire = connect(server.address)
    calls = [stall(wire) for _ in range(12)]
    wait_until(lambda: any(call.done() for call in calls))
    turned_away = next(call for call in calls if call.done())
    assert is_overload(turned_away)
    assert "2 calls are waiting" in turned_away.details()
    for call in calls:
        call.cancel()
    idle = {UPLOADS: 0, "tdreduce_queued_calls": 0}
    wait_until(lambda: idle.items() <= scrape(server).items())
    assert wire.sum() == 6


def test_an_upload_that_never_comes_times_out(start_server, connect, stall, scrape, wait_until):
    server = start_server("--transfer_timeout=200ms", *WATCHED)
    call = stall(connect(server.address))
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert "server's limit of 0.2 s" in call.details()
    wait_until(lambda: scrape(server)[rejections("slow_upload")] == 1)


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
        dropped = {
            "tdreduce_output_bytes_total": 32 * MIB,
            'tdreduce_memory_bytes{use="work"}': 0,
            'tdreduce_resets_total{reason="unread_reply"}': 1,
        }
        wait_until(lambda: dropped.items() <= scrape(server).items())
        with pytest.raises(grpc.RpcError):
            next(call)
        assert call.code() == grpc.StatusCode.CANCELLED


def test_a_call_without_a_message_is_invalid(server, connect):
    wire = connect(server.address)
    with pytest.raises(grpc.RpcError, match="without a request message") as caught:
        wire.channel.stream_unary(wire.REDUCE)(iter([]), timeout=60)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
