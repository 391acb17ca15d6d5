"""Inputs and results past a server's message limit, against NumPy."""

import time
import tracemalloc

import grpc
import numpy as np
import pytest

import tdreduce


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


def test_variance_at_a_large_offset(small_client):
    small = np.arange(400_000) % 7
    assert_close(small_client.var(small + 1.7e15, ddof=0), small.var())


@pytest.mark.parametrize("dim", [0, 1])
def test_metrics(small_client, dim):
    x = normal(4000, 100)
    result = small_client.mean(x, dim)
    metrics = small_client.last_metrics
    assert (metrics.input_bytes, metrics.output_bytes) == (x.nbytes, result.nbytes)
    assert metrics.device == "cpu"
    assert metrics.compute_seconds > 0


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dim", [0, 1])
def test_mapped_strided_and_listed_inputs_are_never_made_whole(small_client, tmp_path, dim):
    stored = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", ">f4", (2048, 4096))
    stored[...] = np.arange(2048)[:, None] + np.arange(4096) % 3
    for view in (stored, stored.T, stored[::-1, ::2], list(stored), [{"x": row} for row in stored]):
        result, peak = peak_bytes(lambda view=view: small_client.amax(view, dim))
        is_dicts = isinstance(result, dict)
        expected = np.max(stored if is_dicts else view, dim)
        np.testing.assert_array_equal(result["x"] if is_dicts else result, expected)
        assert peak < stored.nbytes / 5


def test_a_small_strided_input_is_copied_once(client):
    x = np.ones((256, 256)).T
    total, peak = peak_bytes(lambda: client.sum(x))
    assert total == x.size
    assert peak < 1.1 * x.nbytes


def test_results_are_written_where_they_stay(client):
    x = np.broadcast_to(np.float32(1), (2**12, 2**12))
    result, peak = peak_bytes(lambda: client.cumsum(x, 1))
    assert (result == np.arange(1, 2**12 + 1)).all()
    assert peak < 1.4 * result.nbytes


def test_nested_lists_of_arrays_and_of_masks(small_client):
    x, mask = normal(3, 5, 300, 200), normal(3, 5, 300, 200, dtype=np.float32) > 0
    got = small_client.sum([list(row) for row in x], (0, 2), mask=list(mask))
    assert_close(got, x.sum((0, 2), where=mask))


def test_very_many_leaves(small_client):
    data = {f"{n}": np.full(40, n, np.float32) for n in range(20_000)}
    got = small_client.stats(data, ["sum", "amax", "cumsum"])
    assert [got["sum"][key] for key in data] == [40 * n for n in range(20_000)]
    assert all(got["cumsum"][key][-1] == got["sum"][key] == 40 * got["amax"][key] for key in data)


def test_a_large_result_of_a_small_request(small_client):
    assert small_client.sum(np.ones((0, 500_000)), 0).tolist() == [0] * 500_000
    assert small_client.segment_reduce(np.ones(2), [0, 499_999]).sum() == 2
    assert small_client.evaluate(lambda x: x + tdreduce.ones(500_000), np.ones(1)).sum() == 10**6


def test_a_result_that_this_process_cannot_hold(client):
    with pytest.raises(tdreduce.LimitExceededError):
        client.sum(np.ones((0, 2**50)), 0)


def test_one_upload_serves_several_ops(relay):
    front = relay()
    x = normal(4000, 100)
    with tdreduce.Client(front.address) as client:
        client.stats(x, {"columns": tdreduce.Reduction("var", dim=0), "peak": "amax"})
    (sizes,) = front.sizes("Compute")
    assert x.nbytes < sum(sizes) < 1.001 * x.nbytes


@pytest.fixture
def mean(either):
    """`mean(data, dim, address, **settings)` goes through a new client of each kind."""
    return lambda data, dim, address, **settings: either(
        address, lambda client: client.mean(data, dim), **settings
    )


@pytest.mark.parametrize("dim", [0, 1])
def test_a_call_that_breaks_starts_over(mean, relay, dim):
    faults = [grpc.StatusCode.UNAVAILABLE] * 2
    front = relay(lambda method, number: number == 3 and faults and faults.pop())
    x = normal(12_000, 100)
    assert_close(mean(x, dim, front.address), x.mean(dim))
    assert len(front.sizes("Compute")) == 3


def test_a_final_error_in_the_middle_of_a_call_keeps_its_status(mean, relay):
    front = relay(lambda method, number: number == 2 and grpc.StatusCode.INVALID_ARGUMENT)
    with pytest.raises(tdreduce.InvalidArgumentError, match="as arranged"):
        mean(np.broadcast_to(1.0, (2**20, 100)), 0, front.address)


@pytest.mark.parametrize("dim", [0, 1])
def test_one_timeout_covers_the_whole_upload(mean, relay, dim):
    front = relay(lambda method, number: time.sleep(0.02))
    with pytest.raises(tdreduce.DeadlineExceededError, match="timeout of 0.2 s"):
        mean(np.broadcast_to(1.0, (2**20, 100)), dim, front.address, timeout=0.2)


def test_a_progress_bar(small_client, capsys):
    small_client.sum(normal(4000, 100), 0)
    assert not capsys.readouterr().err
    small_client.sum(normal(4000, 100), 0, progress=True)
    assert "3.20M/3.20M" in capsys.readouterr().err
    small_client.evaluate(lambda x: (x - x.mean()).abs().sum(), normal(8000, 100), progress=True)
    assert "100%" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("dim", [0, 1])
def test_a_bad_weight_is_named_by_its_place_in_the_whole(small_client, dim):
    weights = np.ones((4000, 1))
    weights[3999] = -1
    with pytest.raises(tdreduce.InvalidArgumentError, match=r"weight at \[3999, 0\] is -1"):
        small_client.mean({"x": normal(4000, 100)}, dim, weights=weights)


def test_mistakes_in_shapes_are_found_before_the_upload(relay):
    front = relay()
    x = normal(4000, 100)
    with tdreduce.Client(front.address) as client:
        with pytest.raises(tdreduce.InvalidArgumentError, match=r"\[4001, 1\] cannot be broadcast"):
            client.sum(x, 0, mask=np.ones((4001, 1)))
        with pytest.raises(tdreduce.InvalidArgumentError, match="dim 2 is out of range"):
            client.sum(x, 2)
    assert sum(sum(sizes) for _, sizes in front.calls) < 2000


def test_a_bad_index_is_named_by_its_place_in_the_whole(small_client):
    x, index = normal(8000, 100), np.arange(8000)
    with pytest.raises(tdreduce.InvalidArgumentError, match=r"index at \[7999\] is 7999"):
        small_client.segment_reduce(x, index, "sum", 7999)
    with pytest.raises(tdreduce.InvalidArgumentError, match=r"index at \[0, 0\] is -1"):
        small_client.scatter_reduce(x, 0, np.broadcast_to(index[:, None] - 1, x.shape), x)


def test_one_cell_one_row_and_one_partial_past_the_message_limit(small_client):
    x = normal(2, 200_000)
    got = small_client.scatter_reduce(np.zeros(1), 0, np.zeros(x.size, int), x.ravel())
    assert_close(got, x.sum(keepdims=True)[0])
    assert_close(small_client.stream([x[:1], x[1:]], ["sum"], 0)["sum"], x.sum(0))
    partial = small_client.stats(x, ["var"], 0, return_partial=True)
    assert_close(small_client.merge([partial, partial])["var"], np.tile(x, (2, 1)).var(0, ddof=1))


def test_no_message_passes_the_servers_limit(relay):
    front = relay()
    keys = {f"{n:0100}": np.ones(1) for n in range(12_000)}
    with tdreduce.Client(front.address) as client:
        for call in (
            lambda: client.sum(keys),
            lambda: client.stream([keys], ["sum"]),
            lambda: client.stream([{"a": np.ones(1)}, keys], ["sum"]),
        ):
            with pytest.raises(tdreduce.LimitExceededError, match="limit of 1048576.*_message_mb"):
                call()
    assert max(size for _, sizes in front.calls for size in sizes) < 1000
