"""Arrays are read where they lie, and results are the caller's own."""

import threading

import ml_dtypes
import numpy as np
import pytest

import tdreduce
from tdreduce._tracing.evaluation import Trace
from tdreduce._transport.local.values import index_and_weight_sources


def random_view(random, dtype, side):
    rank = random.integers(1, 5)
    shape = random.integers(1, int(side ** (4 / rank)) + 1, rank)
    x = random.integers(0, 100, shape).astype(dtype)
    x = x[tuple(slice(random.integers(n), None, random.choice([1, 1, 2, -1, -3])) for n in shape)]
    if random.random() < 0.3:
        x = np.broadcast_to(x, (3, *x.shape))
    return x.transpose(random.permutation(x.ndim))


@pytest.mark.parametrize("dtype", ["uint8", ml_dtypes.bfloat16, "float32", "int64", ">f8"])
def test_any_strides_give_each_element_its_place(dtype):
    random = np.random.default_rng(0)
    for _ in range(150):
        x = random_view(random, dtype, side=14)
        np.testing.assert_array_equal(tdreduce.amax(x, axis=()), x)


@pytest.mark.parametrize(
    "view",
    [np.transpose, lambda x: x[::-1, 3:, ::2], lambda x: x.transpose(0, 2, 1)[:, 1:]],
    ids=["reversed dims", "sliced", "last two swapped"],
)
def test_a_view_of_many_tiles_has_the_bits_of_its_copy(view, remote_client):
    x = view(np.random.default_rng(0).standard_normal((131, 157, 197), np.float32))
    for dim in range(3):
        got = tdreduce.var(x, dim=dim)
        np.testing.assert_allclose(got, x.var(dim, np.float64, ddof=1), rtol=1e-6)
        np.testing.assert_array_equal(got, remote_client.var(x.copy(), dim=dim))


def test_elements_that_are_not_aligned():
    records = np.zeros(1000, [("flag", "u1"), ("value", "f8")])
    records["value"] = np.arange(1000)
    shifted = np.frombuffer(b"x" + np.arange(1000.0).tobytes(), offset=1)
    assert tdreduce.sum({"a": records["value"], "b": shifted}) == {"a": 499500, "b": 499500}


# Writing 5 to clear_refs resets the peak of resident memory, VmHWM.
PEAK = """
import re
def kib(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
def mib_added(run):
    open("/proc/self/clear_refs", "w").write("5")
    before = kib("VmRSS")
    run()
    return (kib("VmHWM") - before) / 1024
"""


@pytest.mark.parametrize("view", ["x", "x.T", "x[::-1, 1::2]", "x.view('bfloat16')"])
def test_the_first_call_on_256_mib_takes_under_16_mib(python, view):
    code = f"""
x = np.ones((65536, 1024), np.float32)
print(mib_added(lambda: tdreduce.var({view}, dim=0)))"""
    assert float(*python(PEAK + code)) < 16


def test_a_large_result_is_made_once_and_with_out_not_at_all(python):
    code = """
x, out = np.ones((2, 16384, 1024), np.float32)
print(mib_added(lambda: tdreduce.softmax(x, dim=1, out=out)), out.sum(dtype=float))
print(mib_added(lambda: tdreduce.softmax(x, dim=1)))"""
    with_out, total, without = map(float, python(PEAK + code))
    assert (with_out < 16, total, 60 < without < 80) == (True, 16384, True)


def test_a_small_strided_leaf_of_out_beside_a_large_one():
    data = {"large": np.ones(1 << 19), "small": np.ones(1 << 15)}
    out = {"large": np.empty(1 << 19), "small": np.empty(1 << 16)[::2]}
    tdreduce.cumsum(data, dim=0, out=out)
    for leaf in out.values():
        np.testing.assert_array_equal(leaf, np.arange(1, len(leaf) + 1))


def test_results_are_writable_and_outlive_their_client():
    with tdreduce.Client.local(threads=3) as client:
        result = client.cumsum({"a": np.ones(300_000), "b": np.ones(3)}, dim=0)
    del client
    result["a"] += 1
    tdreduce.cumsum(np.zeros(300_000), dim=0)
    np.testing.assert_array_equal(result["a"], np.arange(2, 300_002))
    np.testing.assert_array_equal(result["b"], [1, 2, 3])


def test_results_that_no_process_could_hold_are_refused():
    with pytest.raises(tdreduce.LimitExceededError, match="more than this process can hold"):
        tdreduce.cumsum(np.broadcast_to(np.float32(1), (1 << 24, 1 << 24)), dim=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, index: tdreduce.segment_reduce(x, index, "sum", 4),
        lambda x, index: tdreduce.scatter_reduce(np.zeros(4), 0, index, x),
        lambda x, index: tdreduce.evaluate(lambda t, i: t.segment_reduce(i, "sum", 4), x, index),
    ],
    ids=["segments", "scatter", "expression"],
)
def test_an_index_that_another_thread_writes_gives_a_result_or_an_error(call):
    x, index = np.ones(400_000), np.zeros(400_000, np.int64)
    stop = threading.Event()

    def scribble():
        while not stop.wait(0.001):
            index[::1000] = 1 << 40
            stop.wait(0.0002)
            index[::1000] = 0

    writer = threading.Thread(target=scribble)
    writer.start()
    try:
        for _ in range(100):
            try:
                outcome = call(x, index).tolist()
            except tdreduce.InvalidArgumentError as error:
                outcome = str(error)
            assert outcome == [400_000, 0, 0, 0] or "expected less than 4" in outcome
    finally:
        stop.set()
        writer.join()


def test_only_inputs_that_may_be_an_index_or_weights_are_copied():
    def function(data, parts, weights):
        picked = data.gather(0, parts["rows"].reshape(2)) + data.gather(0, data.argmax(0, True))
        return picked.mean(weights=weights.detach())

    trace = Trace(function, (np.ones(2), {"rows": np.zeros((1, 2), int)}, np.ones(2)), {})
    names = index_and_weight_sources(trace.request.nodes)
    assert [name in names for name in trace.request.inputs.entries] == [False, True, True]
