"""A partial's checksum: what it covers, and what it survives."""

import math
import struct
import zlib

import grpc
import numpy as np
import pytest
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from stubs import PATIENCE_SECONDS, SERVICE, message, op, refused, results, tensor, value

X = np.array([[1.5, np.nan], [-0.0, -np.nan], [4, np.inf]])
AS_BYTES = message("MergePartialsRequest")(
    options={"encoding": "ENCODING_BYTES"}
).SerializeToString()


@pytest.fixture(params=["plain", "weighted segments"])
def partial(request, stub):
    if request.param == "plain":
        data = {"batch_size": [3], "dim_names": ["t"], "a": {"batch_size": [3], "b": X}}
        return stub.partial(data, op("prod", [0]), op("argmin", [0], skip_nan=True), op("amax"))
    return stub.call(
        "SegmentReduce",
        input=value(X[:, 0]),
        reductions=[op("var", correction=0, fill_value=-math.nan)],
        weights=value([1, 2, 3]),
        index=tensor([2, 0, 2]),
        return_partial=True,
    ).partial


def summed(proto):
    """The first part of what docs/streaming.md says is summed."""
    left_out = {"checksum", "data"}
    words = b""
    for field, values in proto.ListFields():
        if field.name in left_out:
            continue
        is_single = isinstance(values, str | int | float) or hasattr(values, "ListFields")
        for each in [values] if is_single else values:
            words += struct.pack("<q", field.number)
            if isinstance(each, str):
                words += struct.pack("<q", len(each.encode())) + each.encode()
            elif isinstance(each, float):
                words += struct.pack("<d", math.nan if math.isnan(each) else each)
            else:
                words += struct.pack("<q", each) if isinstance(each, int) else summed(each)
    return words + bytes(8)


def test_the_checksum_is_the_documented_one(partial):
    elements = b"".join(named.tensor.data for state in partial.states for named in state.tensors)
    assert partial.checksum == zlib.crc32(summed(partial) + elements)


def merged(stub, data):
    """The serialized results of merging these very bytes, or None if they are refused."""
    request = b"\x0a" + bytes([len(data) & 0x7F | 0x80, len(data) >> 7]) + data + AS_BYTES
    try:
        reply = stub.channel.unary_unary(SERVICE + "MergePartials")(request, PATIENCE_SECONDS)
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED):
            return None
        raise
    parsed = message("MergePartialsResponse").FromString(reply)
    return [result.SerializeToString() for result in parsed.results]


def rewritten(data):
    """As a client would send it after loading it, or unchanged if it does not parse."""
    try:
        return message("Partial").FromString(data).SerializeToString()
    except DecodeError:
        return data


def test_every_flipped_bit_and_every_cut_is_refused_or_changes_nothing(stub, partial):
    data = partial.SerializeToString()
    expected = merged(stub, data)
    assert expected
    for at in range(len(data)):
        flips = [data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :] for bit in range(8)]
        for damaged in {data[:at], *flips, *map(rewritten, flips)}:
            assert merged(stub, damaged) in (None, expected), f"byte {at}"


def test_a_changed_partial_is_merged_only_without_its_checksum(stub):
    partial = stub.partial([1.0, 2.0], op("sum"))
    partial.states[0].tensors[0].tensor.data = struct.pack("<d", 5)
    with refused("partials[0]: the partial is damaged: its contents do not match its checksum"):
        stub.merge(partial)
    partial.ClearField("checksum")
    assert results(stub.merge(partial)) == {"sum": 5}


def test_the_checksum_survives_lists_and_json(stub, partial):
    listed = stub.merge(partial, return_partial=True, options={"encoding": "ENCODING_LISTS"})
    again = json_format.Parse(json_format.MessageToJson(listed.partial), message("Partial")())
    assert again.HasField("checksum")
    for state in again.states:
        for named in state.tensors:
            values = named.tensor.float_values
            values[:] = [-math.nan if math.isnan(each) else each for each in values]
    got = results(stub.merge(again, options={"encoding": "ENCODING_BYTES"}))
    np.testing.assert_equal(got, results(stub.merge(partial)))
