"""The wire's options about keys, which the client does for itself and so never sends."""

import grpc
import pytest
from google.protobuf import json_format

from tdreduce._transport.remote.schema import message, method_path

DATA = {"a": 1, "n": {"b": 2, "c": 4}, "n.b": 8}


def to_value(data):
    if isinstance(data, dict):
        return {"dict": {"entries": [{"key": k, "value": to_value(v)} for k, v in data.items()]}}
    return {"tensor": {"dtype": "DTYPE_INT64", "shape": [1], "int_values": [data]}}


def from_value(value):
    if value.HasField("dict"):
        return {entry.key: from_value(entry.value) for entry in value.dict.entries}
    return value.tensor.int_values[0]


def paths(*keys):
    return [{"keys": path.split("/")} for path in keys]


@pytest.fixture
def summed(server):
    """`summed(**fields)` is the sum of DATA by a Reduction with those fields."""
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:

        def call(**fields):
            request = {"input": to_value(DATA), "reductions": [{"op": "OP_SUM", **fields}]}
            encoded = json_format.ParseDict(request, message("ReduceRequest")()).SerializeToString()
            reply = channel.unary_unary(method_path("Reduce"))(encoded, timeout=60)
            return from_value(message("ReduceResponse").FromString(reply).results[0].value)

        yield call


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"select": paths("n/b")}, {"n": {"b": 2}}),
        ({"select": paths("n.b", "a")}, {"a": 1, "n.b": 8}),
        ({"exclude": paths("n")}, {"a": 1, "n.b": 8}),
        ({"select": paths("n"), "exclude": paths("n/b")}, {"n": {"c": 4}}),
        ({"exclude": paths("n/c"), "across_leaves": True}, 11),
        ({"select": paths("n/c"), "key_prefix": "<", "key_suffix": ">"}, {"<n>": {"<c>": 4}}),
        (
            {"across_leaves": True, "group_depth": 1, "group_separator": ".", "key_suffix": "!"},
            {"a!": 1, "n!": 14},
        ),
    ],
)
def test_key_options(summed, fields, expected):
    assert summed(**fields) == expected


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"select": paths("n/z")}, "is not in the input"),
        ({"exclude": paths("a/z")}, "is not in the input"),
        ({"select": [{}]}, "key path is empty"),
        ({"key_prefix": "<", "across_leaves": True}, "the result has no keys"),
    ],
)
def test_bad_key_options(summed, fields, complaint):
    with pytest.raises(grpc.RpcError) as caught:
        summed(**fields)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert complaint in caught.value.details()
