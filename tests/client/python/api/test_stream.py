"""`stream` and partial results, with their bad input and faults."""

import asyncio
import collections
import pickle
import threading
import time

import grpc
import numpy as np
import pytest

import tdreduce
from tdreduce._api import merging
from tdreduce._transport.remote.schema import message

OPS = ["mean", "var", "amin", "argmax", "count"]
DATA = np.random.default_rng(0).standard_normal((100, 4, 3))
BATCHES = np.split(DATA, [1, 1, 30, 64])
LARGE = np.ones((1000, 100))  # 800 kB


@pytest.fixture
def stream(either):
    """`stream(address, *arguments, **options)` goes through a new client of each kind."""
    return lambda address, *arguments, **options: either(
        address, lambda client: client.stream(*arguments, **options)
    )


@pytest.mark.parametrize("dim", [0, (0, 2), None, 1, (1, 2)])
def test_the_results_are_those_of_stats(stream, server, client, assert_same, dim):
    ops = {op: op for op in OPS} | {"q": tdreduce.Reduction("quantile", q=[0.1, 0.9])}
    got = stream(server.address, ({"x": {3: each}} for each in BATCHES), ops, dim)
    assert_same(got, client.stats({"x": {3: DATA}}, ops, dim))
    np.testing.assert_allclose(got["var"]["x"][3], DATA.var(dim, ddof=1), rtol=1e-13)


@pytest.mark.parametrize("dim", ["row", "feature"])
def test_masks_and_weights_for_each_batch(client, assert_same, dim):
    whole = {"x": DATA, "valid": DATA[:, 0, 0] > -1, "n": np.arange(100) % 3}
    batches = [
        {key: x[start : start + 32] for key, x in whole.items()} for start in range(0, 100, 32)
    ]
    options = {"dim": dim, "select": "x", "names": ["row"]}
    got = client.stream(
        batches,
        OPS,
        batch_size=[-1],
        mask=lambda b: b["valid"],
        weights=lambda b: b["n"],
        **options,
    )
    options |= {"batch_size": [100], "mask": whole["valid"], "weights": whole["n"]}
    assert_same(got, client.stats(whole, OPS, **options))


def test_one_mask_for_all_batches(client):
    got = client.stream(BATCHES, ["sum"], mask=[1, 0, 0])
    np.testing.assert_allclose(got["sum"], DATA[..., 0].sum(), rtol=1e-13)


def test_a_list_of_tensors_is_fields_as_from_a_data_loader(client):
    batches = [[np.full(2, n), np.full(2, 10 * n), ("a.png", "b.png")] for n in (1, 2)]
    assert client.stream(batches, ["sum"], 0) == {"sum": [6, 60]}
    assert client.stream([(np.ones(2),)] * 3, ["sum"], 0) == {"sum": (6,)}
    assert client.stream([[1, 2], [3]], ["sum"], 0) == {"sum": 6}
    pair = collections.namedtuple("pair", "x y")
    assert client.stream([pair([1], [2])] * 2, ["sum"])["sum"].y == 4


def test_shards_with_keys_of_their_own(client, assert_same):
    shards = [{"a": DATA, "name": "first"}, {"b": {1: [1, 2]}}, {"step": 5, "b": {2: DATA[0]}}]
    whole = {"a": DATA, "b": {1: [1, 2], 2: DATA[0]}, "step": 5}
    ops = {"each": "norm", "total": tdreduce.Reduction("norm", reduce=True)}
    assert_same(client.stream(iter(shards), ops), client.stats(whole, ops))


def test_a_key_whose_numbers_come_late_keeps_its_type_and_kind(client):
    assert client.stream([{7: None}, {7: [[1, 2]]}], ["sum"], dim=0) == {"sum": {7: [1, 2]}}


def test_select_and_exclude_apply_to_all_shards_together(client):
    shards = [{"a": [1, 2], "odd": {3}}, {"b": {"w": [4], "v": [8]}}, {"a": [16], "b": {"v": [32]}}]

    def sums(**options):
        return client.stream(iter(shards), ["sum"], **options)["sum"]

    assert sums(select=("b", "w")) == {"b": {"w": 4}}
    assert sums(select="b", reduce=True) == 44
    assert sums(exclude=["odd", ("b", "w")]) == {"a": 19, "b": {"v": 40}}
    for options in ({"select": ["a", "c"]}, {"exclude": ["odd", ("a", "c")]}):
        with pytest.raises(tdreduce.InvalidArgumentError, match="no batch has the key .*'c'"):
            sums(**options)


def test_batches_past_the_message_limit(small_client):
    batch = {"x": np.ones((3000, 100)), "y": np.ones(3000, np.uint8)}
    got = small_client.stream([batch] * 2, ["sum"], batch_size=[-1], weights=np.full(3000, 2))
    assert got == {"sum": {"x": 1_200_000, "y": 12_000}}


def test_batches_are_read_on_the_callers_thread_and_may_share_a_buffer(client):
    caller = threading.current_thread()

    def batches():
        buffer = np.empty(1000)
        for number in range(50):
            assert threading.current_thread() is caller
            buffer[:] = number
            yield buffer

    assert client.stream(batches(), ["mean"]) == {"mean": 24.5}
    assert client.last_metrics.input_bytes == 50 * 8000


@pytest.mark.parametrize("dim", [0, 1])
def test_an_asynchronous_iterable(server, client, assert_same, dim):
    async def batches():
        for each in BATCHES:
            await asyncio.sleep(0)
            yield each

    async def main():
        async with tdreduce.AsyncClient(server.address) as awaited:
            return await awaited.stream(batches(), OPS, dim)

    assert_same(asyncio.run(main()), client.stats(DATA, OPS, dim))
    with pytest.raises(tdreduce.UnsupportedTypeError, match="AsyncClient"):
        client.stream(batches(), OPS)


def test_a_progress_bar(client, capsys):
    client.stream(BATCHES, ["sum"], progress=True)
    assert "5/5" in capsys.readouterr().err


def test_planning_a_stream(client):
    batches = [tdreduce.TensorSpec((2**30, 3), "uint8")] * 2
    planned = client.stream(batches, ["var"], 0, validate_only=True)
    assert planned == {"var": tdreduce.TensorSpec((3,), "float64")}
    planned = client.stream(batches, ["var"], 1, validate_only=True)
    assert planned == {"var": tdreduce.TensorSpec((2**31,), "float64")}


@pytest.mark.parametrize(
    "error", [KeyError("x"), KeyboardInterrupt(), grpc.RpcError(), tdreduce.UnavailableError("x")]
)
def test_an_error_of_the_iterable_reaches_the_caller(stream, relay, error):
    front = relay()

    def batches():
        yield from [LARGE] * 20  # Enough for the call to have arrived.
        raise error

    with pytest.raises(type(error)) as caught:
        stream(front.address, batches(), ["sum"])
    assert caught.value is error
    assert front.ended.acquire(timeout=60)
    (sizes,) = front.sizes("Compute")
    assert min(sizes[1:]) > LARGE.nbytes  # No message said that the input was complete.


def failing_once(at):
    """A fault for `relay`: the first Compute call to reach message `at` is UNAVAILABLE."""
    faults = [grpc.StatusCode.UNAVAILABLE]
    return lambda method, number: method == "Compute" and number == at and faults and faults.pop()


def test_a_stream_that_is_refused_at_its_start_is_sent_again_in_full(stream, relay):
    front = relay(failing_once(at=0))
    got = stream(front.address, (LARGE * n for n in range(10)), ["sum"])
    assert got == {"sum": 45 * LARGE.size}
    assert len(front.sizes("Compute")) == 2


@pytest.mark.parametrize("at", [1, 3, 9])
def test_large_batches_in_one_buffer_are_sent_again_as_they_were(stream, relay, at):
    def batches():
        buffer = np.empty((2000, 100))
        for number in range(6):
            buffer[:] = number
            yield buffer

    front = relay(failing_once(at))
    assert stream(front.address, batches(), ["sum"]) == {"sum": 15 * 200_000}
    assert len(front.sizes("Compute")) == 2


def test_an_iterators_first_batch_of_any_size_is_sent_again(stream, relay):
    front = relay(failing_once(at=4))
    batches = iter([np.broadcast_to(1.0, (2**15, 100))])
    assert stream(front.address, batches, ["sum"]) == {"sum": 100 * 2**15}
    assert len(front.sizes("Compute")) == 2


def test_a_list_is_read_again(stream, relay):
    front = relay(failing_once(at=25))
    assert stream(front.address, [LARGE] * 30, ["sum"]) == {"sum": 30 * LARGE.size}
    assert len(front.sizes("Compute")) == 2


def test_a_consumed_iterator_is_not_retried(stream, relay):
    class Loader:
        """It looks as if it could be read again, but a second pass would go on from the first."""

        rest = iter([LARGE] * 100)

        def __iter__(self):
            yield from self.rest

    front = relay(failing_once(at=25))
    with pytest.raises(tdreduce.UnavailableError, match="cannot be read again"):
        stream(front.address, Loader(), ["sum"])
    assert len(front.sizes("Compute")) == 1


def test_a_server_that_dies(stream, start_server):
    doomed = start_server()

    def batches():
        yield from [LARGE] * 30
        doomed.kill()
        yield from [LARGE] * 30

    with pytest.raises(tdreduce.UnavailableError, match="cannot be read again"):
        stream(doomed.address, batches(), ["sum"])


def test_a_stalled_sender(stream, start_server):
    impatient = start_server("--transfer_timeout=100ms")

    def batches():
        for _ in range(100):
            yield LARGE
            time.sleep(0.3)

    with pytest.raises(tdreduce.DeadlineExceededError, match="gave up"):
        stream(impatient.address, batches(), ["sum"])


def test_an_error_stops_an_endless_iterable(stream, server):
    def batches():
        yield LARGE.astype(np.float32)
        while True:
            yield LARGE

    with pytest.raises(tdreduce.InvalidArgumentError, match="float32"):
        stream(server.address, batches(), ["sum"])


@pytest.mark.parametrize(
    ("batches", "options", "complaint"),
    [
        ([], {}, "no batches"),
        ([DATA, DATA.astype(np.float32)], {}, "float32"),
        ([DATA, DATA[:, :2]], {"dim": 0}, r"batch 1.*2, 3\]"),
        ([DATA, DATA[:, :2]], {"dim": 2}, "batch 1.*size after dim 0"),
        ([{"a": DATA}, {"b": DATA}], {"dim": 1}, "batch 1 has other keys"),
        ([{"a": DATA, "b": 1}] * 2, {"axis": ()}, "'b' of shape .. has no dim 0"),
        ([{"a": DATA}, DATA], {}, "tensor"),
        ([{"a": DATA, "b": DATA}, {"a": DATA}], {"batch_size": [-1]}, "200"),
        ([{"a": DATA, "b": DATA[:5]}], {"batch_size": [-1]}, "batch size"),
        ([DATA, {1j}], {}, "batch 1: cannot reduce"),
        ([DATA, np.ones((2**17, 4, 3))], {"mask": DATA > 0}, "batch 1: mask.*broadcast"),
        ([DATA], {"dim": 1, "return_partial": True}, "reduce dim 0"),
        ([DATA], {"ops": ["cumsum"], "dim": 0}, "cumsum .* cannot be streamed"),
        ([DATA], {"ops": {"a": "sum", "b": tdreduce.Reduction("sum", dim=1)}}, "dim 0"),
        (DATA, {}, "iterable of batches"),
        ({"a": DATA}, {}, "iterable of batches"),
        (5, {}, "iterable of batches"),
    ],
)
def test_bad_streams(client, batches, options, complaint):
    with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
        client.stream(batches, **{"ops": ["sum"], **options})


def test_partials_from_stats_and_streams_merge_in_any_tree(client, assert_same):
    first = client.stream(iter(BATCHES[:3]), OPS, 0, return_partial=True)
    rest = [client.stats(each, OPS, 0, return_partial=True) for each in BATCHES[3:]]
    got = client.merge([first, client.merge(rest, return_partial=True)])
    assert_same(got, client.stats(DATA, OPS, 0))
    assert_same(got["argmax"], DATA.argmax(0))


def test_any_number_of_partials(small_client):
    x = np.random.default_rng(0).standard_normal((3000, 70))
    partials = (small_client.stats(x[:, [n]], ["var"], 1, return_partial=True) for n in range(70))
    np.testing.assert_allclose(small_client.merge(partials, dim=1)["var"], x.var(1, ddof=1), 1e-13)


def test_partials_past_what_one_request_takes(client, monkeypatch):
    partials = [client.stats([n, n % 5], ["sum", "argmax"], return_partial=True) for n in range(11)]
    monkeypatch.setattr(merging, "_MOST_PARTIALS", 4)
    assert client.merge(partials) == {"sum": 75, "argmax": 20}
    monkeypatch.setattr(merging, "_HELD_BYTES", 1)
    assert client.merge(iter(partials)) == {"sum": 75, "argmax": 20}


def test_partials_of_segments(client):
    first = client.segment_reduce([1, 2, 6], [1, 0, 1], "mean", return_partial=True)
    second = client.segment_reduce([5, 4], [1, 3], "mean", return_partial=True)
    np.testing.assert_array_equal(client.merge([first, second])["mean"], [2, 4, np.nan, 4])


def test_merged_results_look_like_an_example(client, assert_same):
    data = collections.OrderedDict({5: [1, 3], "b": {"c": np.ones(2)}})
    partial = client.stats(data, ["mean"], return_partial=True)
    assert_same(client.merge(partial, like=data), client.stats(data, ["mean"]))
    renamed = client.merge(partial, key_transform=str.upper)
    assert_same(renamed, {"mean": {"5": np.float64(2), "B": {"C": np.float64(1)}}})


def test_a_partial_is_saved_and_loaded(client, tmp_path):
    partial = client.stats([1, 2, 6], ["mean", "var"], return_partial=True)
    partial.save(tmp_path / "saved")
    loaded = tdreduce.Partial.load(tmp_path / "saved")
    assert loaded == tdreduce.Partial(bytes(partial)) == pickle.loads(pickle.dumps(partial))
    assert client.merge(loaded) == {"mean": 3, "var": 7}
    assert "['mean', 'var']" in repr(loaded)


def test_pickled_results_name_no_private_module(client):
    results = [
        client.stats([1], ["sum"], return_partial=True),
        client.max([1, 2], 0),
        client.sum([1], validate_only=True),
        client.last_metrics,
        client.capabilities(),
    ]
    stored = pickle.dumps(results)
    assert b"tdreduce._" not in stored
    assert pickle.loads(stored) == results


def test_a_partial_that_is_cut_short_never_gives_a_wrong_result(client):
    whole = bytes(client.stats([1, 2, 6], ["mean", "var"], return_partial=True))
    # The checksum is the last field, and optional. So a cut just before it leaves a whole partial.
    unchecked = len(whole) - 5
    assert client.merge(tdreduce.Partial(whole[:unchecked])) == {"mean": 3, "var": 7}
    for size in set(range(len(whole))) - {unchecked}:
        with pytest.raises(tdreduce.InvalidArgumentError):
            client.merge(tdreduce.Partial(whole[:size]))


def test_bad_partials(client, tmp_path):
    mean, var = (client.stats([1, 2], [op], return_partial=True) for op in ("mean", "var"))
    future = message("Partial").FromString(bytes(mean))
    future.version = 99
    np.save(tmp_path / "x.npy", DATA)
    for call, complaint in [
        (lambda: client.merge([mean, var]), "reduction"),
        (lambda: client.merge([mean, tdreduce.Partial(future.SerializeToString())]), "version"),
        (lambda: client.merge([]), "no partials"),
        (lambda: client.merge([mean, bytes(mean)]), "not a bytes"),
        (lambda: tdreduce.Partial.load(tmp_path / "x.npy"), "x.npy.*not a partial"),
        (lambda: tdreduce.Partial("saved"), "Partial.load"),
        (lambda: client.stats([1], ["median"], return_partial=True), "median"),
        (
            lambda: client.stats({"a": 1}, ["sum"], return_partial=True, key_transform=str),
            "to merge",
        ),
        (lambda: client.sum([1], return_partial=True), "unknown option"),
    ]:
        with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
            call()


def test_a_client_is_pickled_as_its_settings(client):
    assert client.sum([1]) == 1
    with pickle.loads(pickle.dumps(client)) as copy:
        assert copy.sum([1, 2]) == 3
    assert client.sum([1]) == 1
