"""Mixed, cancelled and invalid calls for a long time. Every answer is checked against NumPy."""

import asyncio
import collections
import contextlib
import statistics
import time
from pathlib import Path

import grpc
import numpy as np
import pytest

import tdreduce

MIB = 1 << 20
MAX_GROWTH_MIB = 8
WARM_UP_ROUNDS = 40  # The pool and the heap take this long to reach their working size.
MIN_ROUNDS = 12
# The pause after a round, as a multiple of the processor time that the client spent on it.
REST = 3
REDUCE = "/tdreduce.v1.ReductionService/Reduce"


def matrix(random):
    """From a few bytes to 4 MiB, so that each size of block and each kind of thread is used."""
    rows = int(2 ** random.uniform(1, 14))
    return random.random((rows, random.integers(1, 65)), dtype=np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-7)


async def statistics_of_columns(client, random):
    x = matrix(random)
    result = await client.stats(x, ["mean", "var", "argmax"], dim=0)
    assert_close(result["mean"], x.mean(0, dtype=np.float64))
    assert_close(result["var"], x.var(0, dtype=np.float64, ddof=1))
    assert np.array_equal(result["argmax"], x.argmax(0))


async def many_leaves(client, random):
    # New keys each time, so that anything kept by key would grow.
    tree = {f"{key:x}": {"x": np.array([key, 1])} for key in random.integers(1 << 60, size=50)}
    assert await client.sum(tree) == {key: {"x": int(key, 16) + 1} for key in tree}


async def median(client, random):
    x = matrix(random)
    assert_close(await client.median(x), np.median(x.astype(np.float64)))


async def large_reply(client, random):
    x = matrix(random)
    assert_close(await client.cumsum(x, dim=1), x.cumsum(1, dtype=np.float64))


async def segments(client, random):
    x = matrix(random).ravel()
    index = random.integers(100, size=x.size, dtype=np.int8)
    sums = await client.segment_reduce(x, index, num_segments=100)
    assert_close(sums, np.bincount(index, x, minlength=100))


async def scatter(client, random):
    index, src = random.integers(50, size=(2, 1000))
    result = await client.scatter_reduce(np.arange(50), 0, index, src)
    assert np.array_equal(result, np.arange(50) + np.bincount(index, src, minlength=50))


async def gradient(client, random):
    x = matrix(random)
    value, slopes = await client.value_and_grad(lambda x: (x * x).sum(), x, argnums=0)
    assert_close(value, np.square(x, dtype=np.float64).sum())
    assert_close(slopes, 2 * x)


async def stream(client, random):
    x = matrix(random)

    async def batches():
        for batch in np.array_split(x, 2):
            yield batch
            await asyncio.sleep(0.002)

    result = await client.stream(batches(), ["sum", "median"], dim=0)
    assert_close(result["sum"], x.sum(0, dtype=np.float64))
    assert_close(result["median"], np.median(x.astype(np.float64), 0))


async def merged_partials(client, random):
    x = matrix(random)
    partials = [
        await client.stats(half, ["var"], return_partial=True) for half in np.array_split(x, 2)
    ]
    assert_close((await client.merge(partials))["var"], x.var(dtype=np.float64, ddof=1))


VALID = [
    statistics_of_columns,
    many_leaves,
    median,
    large_reply,
    segments,
    scatter,
    gradient,
    stream,
    merged_partials,
]


async def cancelled(client, random):
    """At any point between the first byte and the last. If it is too late, the answer is right."""
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(random.choice(VALID)(client, random), 2 ** random.uniform(-12, -4))


async def past_its_deadline(client, random):
    x = matrix(random)
    with contextlib.suppress(tdreduce.DeadlineExceededError):
        assert await client.amax(x, timeout=2 ** random.uniform(-11, -5)) == x.max()


async def stream_given_up(client, random):
    """By then the server holds states, and the rows themselves for the median."""

    async def batches():
        yield matrix(random)
        await asyncio.sleep(0.02)
        raise EOFError

    with pytest.raises(EOFError):
        await client.stream(batches(), ["var", "median"], dim=0)


async def index_out_of_range(client, random):
    x = matrix(random)
    with pytest.raises(tdreduce.InvalidArgumentError, match="index"):
        await client.segment_reduce(x, np.arange(len(x)), num_segments=len(x) - 1)


async def too_much_work(client, _random):
    with pytest.raises(tdreduce.LimitExceededError):
        await client.evaluate(lambda x: (x + tdreduce.rand(2**23, 2**23)).sum(), 1.0)


async def malformed(channel, random):
    with pytest.raises(grpc.RpcError) as caught:
        await channel.unary_unary(REDUCE)(b"\xff" + matrix(random).tobytes(), timeout=60)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


async def abandoned(channel, random):
    """The call sends nothing, and its connection is then closed."""
    call = channel.stream_unary(REDUCE)(timeout=60)
    await channel.channel_ready()
    await asyncio.sleep(random.uniform(0, 0.01))
    assert not call.done()


THROUGH_THE_SDK = [
    *VALID,
    *[cancelled] * 3,
    past_its_deadline,
    stream_given_up,
    index_out_of_range,
    too_much_work,
]


async def run_round(client, address, random):
    """All kinds of call at once. The bare ones come on a new connection."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    async with grpc.aio.insecure_channel(address, options) as channel:
        calls = [call(client, random) for call in THROUGH_THE_SDK]
        await asyncio.gather(*calls, malformed(channel, random), abandoned(channel, random))


def by_code(series):
    """The calls that the server has finished."""
    counts = collections.Counter()
    for name, value in series.items():
        if name.startswith("grpc_server_handled_total"):
            counts[name.split('grpc_code="')[1].split('"')[0]] += int(value)
    return +counts


def holds_nothing(series):
    started = sum(value for name, value in series.items() if "grpc_server_started_total" in name)
    return (
        started == by_code(series).total()
        and series['tdreduce_memory_bytes{use="uploads"}'] == 0
        and series['tdreduce_memory_bytes{use="work"}'] == 0
        and series["tdreduce_queued_calls"] == 0
    )


def growth(samples):
    """From the second quarter of the samples to the last."""
    quarter = len(samples) // 4
    return statistics.median(samples[-quarter:]) - statistics.median(samples[quarter : 2 * quarter])


def test_answers_stay_right_and_memory_flat(start_server, scrape, wait_until, pytestconfig):
    server = start_server(
        "--max_memory_mb=256",
        "--max_message_mb=8",
        "--max_connection_age=2s",
        "--metrics_listen=127.0.0.1:0",
    )
    random = np.random.default_rng(0)
    resident_mib, open_files = [], []

    async def soak():
        async with tdreduce.AsyncClient(server.address, timeout=60) as client:
            for _ in range(WARM_UP_ROUNDS):
                await run_round(client, server.address, random)
            end = time.monotonic() + pytestconfig.getoption("--soak-seconds")
            while time.monotonic() < end or len(resident_mib) < MIN_ROUNDS:
                start = time.process_time()
                await run_round(client, server.address, random)
                await asyncio.sleep(REST * (time.process_time() - start))
                await asyncio.to_thread(wait_until, lambda: holds_nothing(scrape(server)))
                resident_mib.append(scrape(server)["process_resident_memory_bytes"] / MIB)
                open_files.append(len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())))

    asyncio.run(soak())
    codes = by_code(scrape(server))
    tenths = [round(float(np.median(part))) for part in np.array_split(resident_mib, 10)]
    print(
        f"\n{codes.total()} calls: {dict(codes)}\nResident MiB in each tenth of the run: {tenths}"
    )
    expected = {"OK", "Canceled", "InvalidArgument", "ResourceExhausted"}
    assert expected <= codes.keys() <= expected | {"DeadlineExceeded"}
    if not pytestconfig.getoption("--sanitized"):
        assert growth(resident_mib) < MAX_GROWTH_MIB
    assert growth(open_files) <= 2
