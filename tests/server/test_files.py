"""Requests that name files under --data_root."""

import json
import os
from pathlib import Path

import grpc
import numpy as np
import pytest
from compute_client import Compute, answer_to, shapes
from numpy.testing import assert_allclose, assert_array_equal
from stubs import END, Stub, files, header, op, refused, results, tensor, value

BYTES = {"encoding": "ENCODING_BYTES"}
DATA_LOSS = grpc.StatusCode.DATA_LOSS
rng = np.random.default_rng(0)
TABLE = {
    "x": rng.normal(size=(6, 6)),
    "y": rng.normal(size=6),
    "valid": np.array([1, 0, 1, 1, 0, 1]),
    "count": np.array([1, 2, 3, 4, 5, 6]),
    "group": np.array([0, 1, 1, 0, 2, 2]),
}


@pytest.fixture
def call(data_stub, data_root):
    """`call(method, **fields)` gives the results. The root has TABLE as table.npz."""
    np.savez(data_root / "table.npz", **TABLE)
    return lambda method, **fields: results(data_stub.call(method, options=BYTES, **fields))


def column(key):
    return files("table.npz", key=[key])


def test_an_input_a_mask_and_weights(call):
    found = call(
        "Reduce",
        input=files("table.npz", select=["y"]),
        mask=column("valid"),
        weights=column("count"),
        reductions=[op("mean")],
    )
    assert list(found["mean"]) == ["y"]
    assert_allclose(
        found["mean"]["y"], np.average(TABLE["y"], weights=TABLE["count"] * TABLE["valid"])
    )


def test_segments_and_scatter(call):
    index, sums = column("group")["files"], np.bincount(TABLE["group"], TABLE["y"])
    found = call("SegmentReduce", input=column("y"), index_files=index, reductions=[op("sum")])
    assert_allclose(found["sum"], sums)
    found = call("ScatterReduce", input=value(np.ones(3)), index_files=index, src=column("y"))
    assert_allclose(found["sum"], 1 + sums)
    with refused("both index and index_files"):
        call("SegmentReduce", input=column("y"), index=tensor([0]), index_files=index)
    with refused("name one tensor by its key"):
        call("SegmentReduce", input=column("y"), index_files={"paths": ["table.npz"]})


def test_expressions_and_files_within_a_dict(call):
    entries = [{"key": "far", "value": column("y")}, {"key": "near", "value": value(np.ones(6))}]
    inputs = [{"name": "a", "value": {"dict": {"entries": entries}}}]
    inputs.append({"name": "b", "value": column("count")})
    product = {"function": "FUNCTION_MUL", "operands": [{"name": "a"}, {"name": "b"}]}
    nodes = [{"name": "c", "elementwise": product}]
    found = call("Evaluate", inputs=inputs, nodes=nodes, outputs=["c"])["c"]
    assert_allclose(found["far"], TABLE["y"] * TABLE["count"])
    assert_array_equal(found["near"], TABLE["count"])


def test_the_chunks_of_a_stream(call, data_stub):
    chunks = [{"chunk": {"input": each}} for each in (column("y"), value([9.0]), column("y"))]
    reply = data_stub.stream(header(op("sum"), options=BYTES), *chunks, END)
    assert_allclose(results(reply)["sum"], 2 * TABLE["y"].sum() + 9)


def test_a_client_numbers_only_its_own_tensors(call, data_stub):
    index, weights = TABLE["group"], np.arange(6.0)
    request = {
        "input": files("table.npz", select=["x", "y"]),
        "mask": column("valid"),
        "weights": shapes(weights),
        "index": shapes(index)["tensor"],
        "reductions": [
            op("sum", weights_layout="OPERAND_LAYOUT_FIRST_DIMS", exclude=[{"keys": "x"}])
        ],
    }
    done = Compute(data_stub, segment_reduce=request).serve(weights, index).finish()
    assert {box.tensor for wanted in done.wanted for box in wanted.boxes} == {0, 1}
    assert_allclose(
        done.results["sum"]["y"], np.bincount(index, TABLE["y"] * weights * TABLE["valid"])
    )


def test_validating_reads_only_headers(data_stub, data_root):
    np.save(data_root / "x.npy", np.ones((1024, 1024), np.float32))
    options = {"validate_only": True}
    reply = data_stub.call(
        "Reduce", input=files("x.npy"), reductions=[op("sum", [0])], options=options
    )
    assert reply.results[0].value.tensor.shape == [1024]
    assert 0 < reply.metrics.read_bytes < 1 << 20
    with refused("needs its elements"):
        index = shapes(np.zeros(1024, int))["tensor"]
        fields = {"input": files("x.npy"), "index": index, "reductions": [op("sum")]}
        data_stub.call("SegmentReduce", options=options, **fields)


def test_an_outline_and_its_checksum(call, data_stub, data_root):
    path = data_root / "nested.json"
    path.write_text(json.dumps({"a": {"b": [1], "c": [2]}, "d": {"e": [3]}, "f": [4]}))
    checksum = data_stub.call("InspectFiles", **files(path.name)).outline_checksum

    def sums(**fields):
        given = files(path.name, outline_checksum=checksum, **fields)
        return call("Reduce", input=given, reductions=[op("sum")])["sum"]

    assert sums(omitted_entries=[1, 3]) == {"a": {"c": 2}, "f": 4}
    assert sums(key=["a"], omitted_entries=[2]) == {"b": 1}
    assert sums(key=["d", "e"]) == sums(key=["d.e"]) == 3
    for fields in [{"omitted_entries": [6]}, {"omitted_entries": [-1]}]:
        with refused("to omit"):
            sums(**fields)
    with refused('has no key "z"'):
        sums(key=["z"])
    path.write_text(path.read_text().replace("4", "5"))
    assert sums(key=["f"]) == 5
    path.write_text(path.read_text().replace("[5]", "[5, 5]"))
    with refused("changed during the call", DATA_LOSS):
        sums()


def test_unreadable_entries(call, data_stub, data_root):
    np.savez(data_root / "text.npz", x=[1, 2], label=["a", "b"])
    with refused("label"):
        call("Reduce", input=files("text.npz"), reductions=[op("sum")])
    reply = data_stub.call("InspectFiles", **files("text.npz", skip_unreadable=True))
    assert [entry.key for entry in reply.outline.dict.entries] == ["x"]
    assert [entry.key for entry in reply.unreadable] == [["label"]]
    assert call("Reduce", input=files("text.npz", key=["x"]), reductions=[op("sum")])["sum"] == 3


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (files(), "no paths"),
        (files(""), "a path is empty"),
        (files("missing.npy"), "missing.npy"),
        (files("*.missing"), "*.missing"),
        (files("table.npz", select=["z*"]), "z*"),
        (files("table.npz", batch_dims=-1), "batch_dims is -1"),
        (files("table.npz", batch_dims=2**32), "batch_dims is"),
        (files("table.npz", omitted_entries=[0]), "needs outline_checksum"),
    ],
)
def test_bad_files(call, given, text):
    with refused(text):
        call("Reduce", input=given, reductions=[op("sum")])


def test_a_small_request_cannot_ask_for_endless_opening(call):
    unlike = (
        files("./" * (n % 40) + "table.npz", select=["y"] * (1 + n // 40)) for n in range(1025)
    )
    entries = [{"key": str(n), "value": each} for n, each in enumerate(unlike)]
    with refused("1024 different Files", grpc.StatusCode.RESOURCE_EXHAUSTED):
        call("Reduce", input={"dict": {"entries": entries}}, reductions=[op("sum")])


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(bytes(8))


@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 200), overwrite])
def test_a_file_that_changes_during_the_call(data_stub, data_root, change):
    path, weights = data_root / "x.npy", np.ones(1 << 12)
    np.save(path, weights)
    os.utime(path, (1, 1))
    request = {"input": files("x.npy"), "weights": shapes(weights), "reductions": [op("sum")]}
    call = Compute(data_stub, reduce=request)
    wanted = call.read()  # The file is open by now, and weights are read first.
    change(path)
    with refused("x.npy", DATA_LOSS):
        call.send(answer_to(wanted, [weights]))
        call.serve(weights).finish()


def test_a_file_larger_than_the_servers_memory(
    start_server, connect, tmp_path, scrape, read_log, wait_until
):
    array = np.lib.format.open_memmap(tmp_path / "secret.npy", "w+", np.float32, (1 << 16, 1024))
    array[::4096] = np.arange(1024)
    array.flush()
    flags = ["--max_memory_mb=64", "--metrics_listen=127.0.0.1:0", "--log_level=debug"]
    server = start_server(f"--data_root={tmp_path}", *flags)
    stub, before = Stub(connect(server.address)), server.peak_resident_mib()
    reply = stub.call(
        "Reduce", input=files("secret.npy"), reductions=[op("sum", [0])], options=BYTES
    )
    assert_array_equal(results(reply)["sum"], 16 * np.arange(1024))
    assert server.peak_resident_mib() - before < 64
    assert array.nbytes < reply.metrics.read_bytes < array.nbytes + (1 << 20)
    assert reply.metrics.read_seconds > 0

    wait_until(lambda: any("read_bytes" in line for line in read_log(server)))
    assert "secret" not in server.log.read_text()
    descriptors = Path(f"/proc/{server.process.pid}/fd").iterdir()
    assert not [each for each in descriptors if each.resolve().name == "secret.npy"]
    wait_until(lambda: scrape(server)['tdreduce_memory_bytes{use="work"}'] == 0)
    series = scrape(server)
    assert series["tdreduce_read_bytes_total"] == reply.metrics.read_bytes
    assert series['tdreduce_phase_seconds_count{phase="read"}'] == 1

    (tmp_path / "long.json").write_text("[" + "1," * (32 << 20) + "1]")
    with refused("memory", grpc.StatusCode.RESOURCE_EXHAUSTED):
        stub.call("Reduce", input=files("long.json"), reductions=[op("sum")])
