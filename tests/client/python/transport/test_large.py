"""Inputs and results past a server's message limit, against NumPy."""

import asyncio
import time
import tracemalloc

import grpc
import numpy as np
import pytest

import tdreduce
from tdreduce._pieces import tasks


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-11, strict=True)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((4000, 100), 0),
        ((4000, 100), 1),
        ((4000, 100), None),
        ((2, 200_000), 0),  # A result and rows that fit no message.
        ((2, 200_000), 1),
        ((2, 200_000), None),
        ((40, 20_000), 0),
        ((2, 2, 150_000), (0, 2)),
    ],
)
def test_reductions(small_client, shape, axis):
    x = normal(*shape)
    got = small_client.stats(x, ["mean", "var", "median"], axis=axis, ddof=0)
    for op, result in got.items():
        assert_close(result, getattr(np, op)(x, axis))
    if not isinstance(axis, tuple):
        assert_close(small_client.argmax(x, axis=axis), x.argmax(axis))


@pytest.mark.parametrize("shape", [(300_000,), (3000, 100)])
def test_softmax_and_running_ops(small_client, shape):
    x = normal(*shape)
    assert_close(small_client.softmax(x, 0), np.exp(x) / np.exp(x).sum(0))
    assert_close(small_client.cumsum(x, 0), x.astype(np.longdouble).cumsum(0).astype(float))
    values, indices = small_client.cummax(x, 0)
    assert_close(values, np.maximum.accumulate(x))
    assert_close(np.take_along_axis(x, indices, 0), values)


def test_a_checkpoint_of_unequal_tensors(small_client):
    state = {f"layer.{n}": normal(n + 1, 50, dtype=np.float32) for n in range(150)}
    state |= {"step": np.int64(7), "table": normal(3000, 100), "name": "model"}
    ops = {"each": "norm", "total": tdreduce.Reduction("norm", reduce=True)}
    got = small_client.stats(state, ops, dtype="float64")
    norms = {key: np.linalg.norm(x.astype(float)) for key, x in state.items() if key != "name"}
    assert list(got["each"]) == list(state)
    assert_close([got["each"][key] for key in norms], list(norms.values()))
    assert_close(got["total"], np.linalg.norm(list(norms.values())))


def test_masks_and_weights(small_client):
    x, mask = normal(5000, 60), normal(5000, 60) > -1
    weights = np.arange(5000) % 5
    got = small_client.mean(x, axis=0, mask=mask, weights=weights)
    assert_close(got, np.average(x, 0, mask * weights[:, None]))


@pytest.mark.parametrize("segments", [5, 200_000])
def test_segments_and_scatter(small_client, segments):
    x = normal(250_000)
    index = np.random.default_rng(0).integers(0, segments, len(x))
    sums = np.bincount(index, x, segments)
    assert_close(small_client.segment_reduce(x, index, "sum", segments), sums)
    assert_close(small_client.scatter_reduce(np.ones(segments), 0, index, x), sums + 1)


def test_the_sizes_of_states_are_the_servers(client):
    ops, sizes = client.capabilities().ops, []
    for op in ops[: ops.index("count_nonfinite") + 1]:
        for dtype in (float, int):
            for pooled in (False, True):  # Pooled integers may have two states.
                x = {"x": np.ones((2, 5), dtype)}
                client.stats(x, [op], 0, reduce=pooled, return_partial=True)
                sizes.append(client.last_metrics.output_bytes / 5)
    assert (min(sizes), max(sizes)) == (tasks.LEAST_STATE_BYTES, tasks.SENT_STATE_BYTES)
    assert 2 * max(sizes) <= tasks.HELD_STATE_BYTES


def test_variance_at_a_large_offset(small_client):
    small = np.arange(400_000) % 7
    assert_close(small_client.var(small + 1.7e15, ddof=0), small.var())


@pytest.mark.parametrize("dim", [0, 1])
def test_metrics_add_up(small_client, dim):
    x = normal(4000, 100)
    result = small_client.mean(x, dim)
    metrics = small_client.last_metrics
    assert (metrics.input_bytes, metrics.output_bytes) == (x.nbytes, result.nbytes)
    assert metrics.device == "cpu"
    assert metrics.compute_seconds > 0


@pytest.mark.parametrize("dim", [0, 1])
def test_mapped_and_strided_inputs_are_never_made_whole(small_client, tmp_path, dim):
    stored = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", ">f4", (2048, 4096))
    stored[...] = 2
    tracemalloc.start()
    try:
        results = [small_client.mean(view, dim) for view in (stored, stored.T, stored[::-1, ::2])]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert all((result == 2).all() for result in results)
    assert peak < stored.nbytes / 5


def test_a_strided_input_is_copied_once(client):
    x = np.ones((1024, 1024), np.float32).T
    tracemalloc.start()
    try:
        assert client.sum(x) == x.size
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.05 * x.nbytes


def test_one_upload_serves_several_ops(relay):
    front = relay()
    x = normal(4000, 100)
    with tdreduce.Client(front.address) as client:
        client.stats(x, {"columns": tdreduce.Reduction("var", dim=0), "peak": "amax"})
    (sizes,) = front.sizes("ReduceStream")
    assert x.nbytes < sum(sizes) < 1.001 * x.nbytes


@pytest.fixture(params=["blocking", "asyncio"])
def mean(request):
    """`mean(data, dim, address, **settings)` goes through a new client of each kind."""

    def blocking(data, dim, address, **settings):
        with tdreduce.Client(address, **settings) as client:
            return client.mean(data, dim)

    async def awaited(data, dim, address, **settings):
        async with tdreduce.AsyncClient(address, **settings) as client:
            return await client.mean(data, dim)

    if request.param == "blocking":
        return blocking
    return lambda *arguments, **settings: asyncio.run(awaited(*arguments, **settings))


def test_a_stream_that_breaks_starts_over(mean, relay):
    faults = [grpc.StatusCode.UNAVAILABLE] * 2
    front = relay(lambda method, number: number == 3 and faults and faults.pop())
    x = normal(8000, 100)
    assert_close(mean(x, 0, front.address), x.mean(0))
    assert len(front.sizes("ReduceStream")) == 3


def test_each_piece_has_its_own_retries(mean, relay):
    faults = {3, 8}

    def fault(method, number):
        count = len(front.calls)
        return count in faults and not faults.remove(count) and grpc.StatusCode.UNAVAILABLE

    front = relay(fault)
    x = normal(12_000, 100)
    assert_close(mean(x, 1, front.address, retries=2), x.mean(1))


def test_a_final_error_in_the_middle_of_a_stream_keeps_its_status(mean, relay):
    front = relay(lambda method, number: number == 2 and grpc.StatusCode.INVALID_ARGUMENT)
    with pytest.raises(tdreduce.InvalidArgumentError, match="as arranged"):
        mean(np.broadcast_to(1.0, (2**20, 100)), 0, front.address)


@pytest.mark.parametrize("dim", [0, 1])
def test_one_timeout_covers_all_pieces(mean, relay, dim):
    front = relay(lambda method, number: time.sleep(0.02))
    with pytest.raises(tdreduce.DeadlineExceededError, match="timeout of 0.2 s"):
        mean(np.broadcast_to(1.0, (2**20, 100)), dim, front.address, timeout=0.2)


def test_a_progress_bar(small_client, capsys):
    small_client.sum(normal(4000, 100), 0)
    assert not capsys.readouterr().err
    small_client.sum(normal(4000, 100), 0, progress=True)
    assert "3.20M/3.20M" in capsys.readouterr().err


@pytest.mark.parametrize("dim", [0, 1])
def test_a_bad_weight_is_named_by_its_place_in_the_whole(small_client, dim):
    weights = np.ones((4000, 1))
    weights[3999] = -1
    with pytest.raises(tdreduce.InvalidArgumentError, match=r"'x'.*weight at \[3999, 0\] is -1"):
        small_client.mean({"x": normal(4000, 100)}, dim, weights=weights)


def test_mistakes_are_found_before_the_upload(relay):
    front = relay()
    x, index = normal(4000, 100), np.arange(4000)
    with tdreduce.Client(front.address) as client:
        with pytest.raises(tdreduce.InvalidArgumentError, match=r"\[4001, 1\] cannot be broadcast"):
            client.sum(x, 0, mask=np.ones((4001, 1)))
        with pytest.raises(tdreduce.InvalidArgumentError, match="dim 2 is out of range"):
            client.sum(x, 2)
        with pytest.raises(tdreduce.InvalidArgumentError, match=r"index at \[3999\] is 3999"):
            client.segment_reduce(x, index, "sum", 3999)
        with pytest.raises(tdreduce.InvalidArgumentError, match=r"index at \[0, 0\] is -1"):
            client.scatter_reduce(x, 0, np.broadcast_to(index[:, None] - 1, x.shape), x)
        with pytest.raises(tdreduce.LimitExceededError, match="partial result would have over"):
            client.stats(normal(2, 200_000), ["var"], 0, return_partial=True)
    assert sum(sum(sizes) for _, sizes in front.calls) < 2000


def test_what_cannot_be_cut_says_why(small_client):
    x = normal(200_000)
    with pytest.raises(tdreduce.LimitExceededError, match="rows of one destination.*_message_mb"):
        small_client.scatter_reduce([0.0], 0, np.zeros(len(x), int), x)
    with pytest.raises(tdreduce.LimitExceededError, match="at least one row"):
        small_client.stream([x[None]], ["sum"])
