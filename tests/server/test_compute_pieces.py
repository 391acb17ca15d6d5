"""Compute with a stream or a merge: chunks, results and partials of any size and number."""

import numpy as np
import pytest
from compute_client import Compute, Request, merge, reduce, shapes, stream
from numpy.testing import assert_allclose, assert_array_equal
from stubs import END, Stub, chunk, header, numbers, op, refused, results, tensor, value

MIB = 1 << 20


def test_a_row_and_the_results_may_be_larger_than_a_message(small_stub):
    x = numbers(7, 3, 110_000)
    chunks = [{"input": x[rows]} for rows in np.s_[:1, 1:1, 1:3, 3:]]
    got = stream(
        small_stub, chunks, op("sum", [0]), op("argmax", [0, 1]), op("median", [0])
    ).results
    assert_array_equal(got["sum"], x.sum(0))
    assert_array_equal(got["argmax"], x.reshape(21, -1).argmax(0))
    assert_array_equal(got["median"], np.median(x, 0))


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("inline", [False, True])
def test_each_chunk_brings_its_mask_and_weights(stub, rows, inline):
    x, weights = numbers(rows, 5, 4000, dtype=np.int16), numbers(rows, 5, 1) + 1
    mask = numbers(rows, 1, 4000) > 5
    chunks = [
        {"input": {"x": x[[i]], "y": -x[[i]]}, "mask": mask[[i]], "weights": weights[[i]]}
        for i in range(rows)
    ]
    asked = op("sum", [0]), op("count", [0, 1], ignore_weights=True, across_leaves=True)
    got = stream(stub, chunks, *asked, inline=inline).results
    assert_array_equal(got["sum"]["y"], -(x * mask * weights).sum(0))
    assert_array_equal(got["count"], 10 * mask.sum((0, 1)))


def test_a_streamed_op_has_the_same_bits_by_any_route_and_beside_any_other(stub):
    x = np.random.default_rng(0).normal(0, 1, (300, 4, 300))
    chunks = [{"input": {"x": rows, "other": rows}} for rows in np.split(x, 300)]
    var = op("var", [0], select=[{"keys": ["x"]}])
    alone = stream(stub, chunks, var).results["var"]["x"]
    assert_allclose(alone, np.longdouble(x).var(0, ddof=1), rtol=1e-14)
    others = op("median", [0]), op("mean", [0]), op("std"), op("argmin", [0, 1])
    assert_array_equal(stream(stub, chunks, *others, var, inline=True).results["var"]["x"], alone)
    unary = stub.stream(header(var), *(chunk(each["input"]) for each in chunks), END)
    assert_array_equal(results(unary)["var"]["x"], alone)


@pytest.mark.parametrize(("models", "limit_mib"), [(2, 80), (6, 320)])
def test_the_mean_of_a_few_huge_rows_takes_little_memory(start_server, connect, models, limit_mib):
    """The states of the mean take 96 MB, which is more than the smaller server has."""
    stub = Stub(connect(start_server(f"--max_memory_mb={limit_mib}").address))
    model = {key: numbers(1, 1000, 1000) + i for i, key in enumerate("abc")}
    chunks = ({"input": {key: x + 2 * i for key, x in model.items()}} for i in range(models))
    mean = stream(stub, chunks, op("mean", [0])).results["mean"]
    for key, x in model.items():
        assert_array_equal(mean[key], x[0] + models - 1)


def test_a_stream_of_deferred_rows_gives_a_partial(stub):
    x = numbers(5, 1000)
    asked = op("argmax", [0]), op("sum", [0])
    halves = [[{"input": x[[i]]} for i in rows] for rows in (range(2), range(2, 5))]
    partials = [stream(stub, half, *asked, return_partial=True).summary.partial for half in halves]
    got = merge(stub, partials).results
    assert_array_equal(got["argmax"], x.argmax(0))
    assert_array_equal(got["sum"], x.sum(0))


def test_a_bad_weight_is_named_by_its_chunk_and_position(small_stub):
    weights = np.ones(MIB)
    weights[-2] = -1
    chunks = [{"input": [1.0], "weights": [1.0]}, {"input": weights, "weights": weights}]
    with refused(f"chunk 1: weights: the weight at [{MIB - 2}] is -1"):
        stream(small_stub, chunks, op("mean"))


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        ("it is a message of kind `end`", [{"chunk": {"input": shapes([1.0])}}, END]),
        ("of kind `boxes` came after 1 chunks", [chunk([1.0]), {"boxes": {}}]),
        ("of kind `stream` came after 0 chunks", [{"stream": {}}]),
        ("a message came after the end", [chunk([1.0]), END, END]),
        ("cut short", [chunk([1.0])]),
    ],
)
def test_a_stream_out_of_order(stub, text, messages):
    call = Compute(stub, stream={"reductions": [op("sum")]})
    for fields in messages:
        call.send(Request(**fields))
    call.close()
    with refused(text):
        list(call.rpc)


def test_partials_merge_along_any_dim_with_positions_in_the_whole(small_stub):
    x = numbers(3, 9, 2, 5)
    asked = op("argmax", [0, 1, 3]), op("argmin", [1, 3]), op("sum", [1])
    partials = [small_stub.partial(piece, *asked) for piece in np.split(x, [0, 1, 5, 5, 7], axis=1)]
    got = merge(small_stub, partials, dim=1).results
    assert_array_equal(got["argmax"], np.moveaxis(x, 2, 0).reshape(2, -1).argmax(1))
    assert_array_equal(got["argmin"], np.moveaxis(x, 2, 1).reshape(3, 2, -1).argmin(2))
    assert_array_equal(got["sum"], x.sum(1))


def test_later_partials_may_bring_more_segments_and_a_fill_value(stub):
    def partial(data, index, **options):
        asked = [op("amax", **options)]
        fields = {
            "input": value(data),
            "index": tensor(index),
            "axis": {"leaf_dims": {"values": [1]}},
        }
        return stub.call("SegmentReduce", reductions=asked, return_partial=True, **fields).partial

    partials = [
        partial({"a": [[1], [2]]}, [0]),
        partial({"b": [[3, 8, 9]]}, [0, 1, 1]),
        partial({"a": [[4], [5]]}, [2]),
        partial({"a": [[6], [7]]}, [3], fill_value=-1),
    ]
    got = merge(stub, partials).results["amax"]
    assert got["a"].tolist() == [[1, -1, 4, 6], [2, -1, 5, 7]]
    assert got["b"].tolist() == [[3, 9, -1, -1]]


def test_a_merge_reads_more_partials_than_fit_in_memory(start_server, connect):
    server = start_server("--max_memory_mb=32", "--max_message_mb=1")
    stub, x = Stub(connect(server.address)), numbers(2, 40_000)
    partial = reduce(stub, x, op("sum", [0]), return_partial=True).summary.partial
    assert partial.ByteSize() > MIB
    assert_array_equal(merge(stub, [partial] * 64).results["sum"], 64 * x.sum(0))


def test_partials_with_different_keys_take_one_call_and_few_messages(stub):
    shards = [{f"{i}.{j}": np.float64([i, j]) for j in range(50)} for i in range(170)]
    call = merge(stub, [stub.partial(shard, op("sum")) for shard in shards])
    assert call.results["sum"] == {f"{i}.{j}": i + j for i in range(170) for j in range(50)}
    assert len(call.wanted) <= 3


def test_a_damaged_partial_is_named(stub):
    sound, damaged = (stub.partial([1.0, 2.0], op("sum")) for _ in range(2))
    damaged.states[0].tensors[0].tensor.data = np.float64(4).tobytes()
    with refused("partials[2]: the partial is damaged: its contents do not match its checksum"):
        merge(stub, [sound, sound, damaged, sound])
    cut = np.frombuffer(sound.SerializeToString()[:-1], np.uint8)
    with refused("partials[0]: Partial: the bytes are not a well-formed message"):
        Compute(stub, merge={"partial_sizes": [cut.size]}).serve(cut)
    for text, outline in [
        ("the request has no partials", {}),
        ("partials[1]: its size is 0", {"partial_sizes": [5, 0]}),
        ("partials[0]: its size is 4294967296", {"partial_sizes": [1 << 32]}),
        ("expected only their sizes", {"request": {"partials": [sound]}}),
    ]:
        with refused(text):
            Compute(stub, merge=outline).finish()
