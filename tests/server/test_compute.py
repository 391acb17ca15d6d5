"""Compute with a request: what it answers, and what it does with a peer that misbehaves."""

import grpc
import numpy as np
import pytest
from compute_client import Compute, Request, answer_to, reduce, shape_of, shapes
from numpy.testing import assert_allclose, assert_array_equal
from stubs import Stub, array, numbers, op, refused, results, value

MIB = 1 << 20
WORK = 'tdreduce_memory_bytes{use="work"}'
WATCHED = "--metrics_listen=127.0.0.1:0"


def data_bytes(wanted, itemsize):
    return sum(int(np.prod(box.shape)) for box in wanted.boxes) * itemsize


def test_an_input_of_many_messages_has_the_bits_of_a_unary_call(stub, small_stub):
    x = np.random.default_rng(0).normal(1e6, 1, (1500, 701))
    asked = op("var", [0]), op("argmax"), op("median", [1])
    call = reduce(small_stub, x, *asked)
    for name, whole in results(stub.reduce(x, *asked)).items():
        assert_array_equal(call.results[name], whole, strict=True)
    assert_allclose(call.results["var"], np.longdouble(x).var(0, ddof=1), rtol=1e-13)
    assert call.results["argmax"] == x.argmax()
    assert (call.summary.metrics.input_bytes, call.summary.metrics.output_bytes) == (
        x.nbytes,
        8 * (701 + 1 + 1500),
    )


def test_tensors_are_numbered_by_field_whether_or_not_they_came(small_stub):
    data = {"a": numbers(4, 3), "none": numbers(4, 0), "in": {"b": numbers(4, 1, dtype=np.int8)}}
    mask, weights = np.array([[True], [True], [False], [True]]), np.float64([[1], [2], [3], [4]])
    index = np.uint8([2, 0, 0, 2])
    request = {
        "input": shapes(data),
        "reductions": [op("sum")],
        "mask": value(mask),
        "weights": shapes(weights),
        "index": shape_of(index),
    }
    call = Compute(small_stub, segment_reduce=request).serve(data, mask, weights, index).finish()
    members = np.eye(3)[index].T * (mask * weights).T
    assert_array_equal(call.results["sum"]["a"], members @ data["a"])
    assert_array_equal(call.results["sum"]["in"]["b"], members @ data["in"]["b"])
    assert {box.tensor for wanted in call.wanted for box in wanted.boxes} == {0, 2, 4, 5}


def test_a_scatter_and_a_gradient(small_stub):
    into, src = numbers(1000), numbers(400_000)
    index = np.random.default_rng(0).integers(0, 1000, src.size)
    request = {"input": shapes(into), "index": shape_of(index), "src": shapes(src)}
    call = Compute(small_stub, scatter_reduce=request).serve(into, index, src).finish()
    assert_array_equal(call.results["sum"], into + np.bincount(index, src))

    square = {"function": "FUNCTION_SQUARE", "operands": [{"name": "x"}]}
    request = {
        "inputs": [{"name": "x", "value": shapes(src)}],
        "nodes": [
            {"name": "y", "elementwise": square},
            {"name": "loss", "reduce": {"input": "y", "reduction": op("sum")}},
        ],
        "outputs": ["loss"],
        "backward": {"output": "loss", "inputs": ["x"]},
    }
    call = Compute(small_stub, evaluate=request).serve(src).finish()
    assert call.results == {"loss": np.float32(np.square(src, dtype=np.float64).sum())}
    assert_array_equal(call.gradients["x"], 2 * src)


def test_a_client_with_one_thread_takes_results_while_it_answers(start_server, connect):
    server = start_server("--max_memory_mb=128")
    x = numbers(96 * MIB // 8, dtype=np.int64)
    call = reduce(Stub(connect(server.address)), x, op("cumsum", [0]))
    assert_array_equal(call.results["cumsum"], x.cumsum())
    assert max(call.result_sizes) <= 2 * MIB
    assert all(MIB <= data_bytes(wanted, 8) <= 4 * MIB for wanted in call.wanted)


def test_small_boxes_share_messages_both_ways(stub):
    data = {str(i): np.float32([i, 1, 2]) for i in range(5000)}
    call = reduce(stub, data, op("sum"))
    assert call.results["sum"] == {str(i): i + 3 for i in range(5000)}
    assert len(call.wanted) <= 5
    assert len(call.result_sizes) <= 5


def test_the_server_asks_only_so_far_ahead(start_server, connect):
    stub = Stub(connect(start_server("--transfer_timeout=500ms").address))
    x = np.broadcast_to(np.float32(1), (1 << 28,))
    call = Compute(stub, reduce={"input": shapes(x), "reductions": [op("sum")]})
    with refused("", grpc.StatusCode.DEADLINE_EXCEEDED):
        while call.read():
            pass
    assert len(call.wanted) >= 2
    assert sum(data_bytes(wanted, 4) for wanted in call.wanted) <= 16 * MIB


def test_a_client_that_sent_everything_may_close_at_once(stub):
    listed = {"tensor": {"dtype": "DTYPE_INT8", "shape": [2], "int_values": [1, 2]}}
    call = Compute(stub, reduce={"input": listed, "reductions": [op("sum")]}).finish()
    assert (call.results, call.wanted) == ({"sum": 3}, [])


def test_validate_only_reads_nothing_but_an_index_that_decides_a_shape(stub):
    x, index = np.broadcast_to(np.float32(1), (3, 1 << 20)), np.int64([0, 6, 1])
    request = {
        "input": shapes(x),
        "reductions": [op("mean")],
        "weights": shapes(np.ones(3)),
        "index": shape_of(index),
        "options": {"validate_only": True},
    }
    call = Compute(stub, segment_reduce=request).serve(x, np.ones(3), index).finish(complete=False)
    assert call.results["mean"].shape == (7, 1 << 20)
    assert [box.tensor for wanted in call.wanted for box in wanted.boxes] == [2]


def test_layouts_tell_how_the_request_applies_to_every_leaf(stub):
    data = {"a": np.ones((2, 3, 4)), "b": np.ones((2, 5))}
    request = {
        "input": shapes(data),
        "reductions": [op("sum", [-1, 0]), op("amax", [1], select=[{"keys": ["a"]}])],
        "mask": shapes(np.ones(2, bool)),
        "options": {"validate_only": True, "return_layouts": True},
    }
    summary = Compute(stub, reduce=request).finish(complete=False).summary
    assert summary.layouts == stub.call("Reduce", **request).layouts
    told = [[dims.values for dims in (*leaf.mask, *leaf.reduced)] for leaf in summary.layouts]
    assert told == [[[0], [0, 2], [1]], [[0], [0, 1], []]]


def test_a_partial_may_be_larger_than_a_message(small_stub):
    x = numbers(9, 50_000)
    call = reduce(small_stub, x, op("var", [0]), return_partial=True)
    assert call.results is None
    assert call.summary.partial.ByteSize() > 2 * MIB
    state = {named.name: array(named.tensor) for named in call.summary.partial.states[0].tensors}
    assert_allclose(state["mean"] + state["mean_error"], x.mean(0, np.float64), rtol=1e-15)


@pytest.mark.parametrize("return_partial", [False, True])
def test_a_bad_request_is_refused_before_any_upload(stub, return_partial):
    x = np.broadcast_to(np.float32(1), (1 << 28,))
    request = {"input": shapes(x), "weights": shapes(x), "return_partial": return_partial}
    call = Compute(stub, reduce={**request, "reductions": [op("sum", [1])]})
    with refused("dim 1"):
        call.serve(x, x)
    assert call.wanted == []


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("the call ended without a request message", None),
        ("an empty message came first", Request()),
        ("of kind `boxes` came first", Request(boxes={"data": b"1234"})),
        ("of kind `end` came first", Request(end={})),
    ],
)
def test_the_first_message_must_be_a_request(stub, text, first):
    call = Compute(stub)
    if first is not None:
        call.send(first)
    with refused(text):
        call.finish()


def changed(answer, change):
    change(answer.boxes)
    return [answer]


def shift(boxes):
    boxes.boxes[0].start[0] += 1


def lengthen(boxes):
    boxes.data += b"\0"


def shorten(boxes):
    boxes.data = boxes.data[:-4]


FAULTS = {
    "from [1] of tensor 0; expected shape": lambda a: changed(a, shift),
    "of tensor 7; expected": lambda a: changed(a, lambda b: setattr(b.boxes[0], "tensor", 7)),
    "is a box of over 32 dims": lambda a: changed(a, lambda b: b.boxes[0].shape.extend([1] * 99)),
    "it has 0 boxes": lambda a: changed(a, lambda b: b.ClearField("boxes")),
    "it has 2 boxes; expected 1": lambda a: changed(a, lambda b: b.boxes.append(b.boxes[0])),
    "far more fields": lambda a: changed(a, lambda b: b.boxes[0].start.extend([0] * 100_000)),
    "bytes, but data has 0": lambda a: changed(a, lambda b: b.ClearField("data")),
    "the answer to `wanted` 0: its boxes need": lambda a: changed(a, lengthen),
    "bytes, but data has": lambda a: changed(a, shorten),
    "nswer each `wanted` once": lambda a: [a, a],
    "it is a message of kind `end`; expected `boxes`": lambda a: [Request(end={})],
    "it is an empty message": lambda a: [Request()],
    "closed its side without an answer to `wanted` 0": lambda a: [],
}


@pytest.mark.parametrize("elements", [3, 3 * MIB])
def test_a_bad_answer_gives_an_error_and_frees_the_memory(
    start_server, connect, scrape, wait_until, elements
):
    server = start_server(WATCHED)
    stub, x = Stub(connect(server.address)), np.ones(elements, np.float32)
    for text, spoil in FAULTS.items():
        call = Compute(stub, reduce={"input": shapes(x), "reductions": [op("sum")]})
        for request in spoil(answer_to(call.read(), [x])):
            call.send(request)
        call.close()
        with refused(text):
            list(call.rpc)
        assert call.summary is None
    wait_until(lambda: scrape(server)[WORK] == 0)
    assert reduce(stub, x, op("sum")).results == {"sum": elements}


def test_an_answer_that_was_not_asked_for_gives_no_summary(stub):
    call = Compute(stub, reduce={"input": value([1.0]), "reductions": [op("sum")]})
    call.send(Request(boxes={"boxes": [{"start": [0], "shape": [1]}], "data": bytes(8)}))
    with refused("a message came after the last one that was asked for"):
        call.finish()
    assert call.summary is None


def test_a_fault_in_the_last_element_gives_no_summary(small_stub):
    x, mask = numbers(2 * MIB, 1, dtype=np.int8), np.ones((2 * MIB, 1), bool)
    mask[-1] = False
    request = {"input": shapes(x), "reductions": [op("amax", [1])], "mask": shapes(mask)}
    call = Compute(small_stub, reduce=request)
    with refused("no element is left"):
        call.serve(x, mask).finish()
    assert call.summary is None


def test_a_client_that_leaves_frees_its_memory(start_server, connect, scrape, wait_until):
    server = start_server(WATCHED, "--transfer_timeout=1h")
    x = np.broadcast_to(np.float32(1), (1 << 28,))
    for leave in (lambda wire, call: call.rpc.cancel(), lambda wire, call: wire.channel.close()):
        wire = connect(server.address)
        call = Compute(Stub(wire), reduce={"input": shapes(x), "reductions": [op("cumsum", [0])]})
        for _ in range(3):
            call.send(answer_to(call.read(), [x]))
        assert scrape(server)[WORK] > MIB
        leave(wire, call)
        wait_until(lambda: scrape(server)[WORK] == 0)
    assert scrape(server)["tdreduce_input_bytes_total"] == 0
