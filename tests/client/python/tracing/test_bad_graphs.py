"""Graphs that the server must refuse by naming the node, also those that no trace would make."""

import grpc
import numpy as np
import pytest
from google.protobuf import json_format

import tdreduce
from tdreduce._transport.remote.schema import message, method_path


def tensor(name, *values):
    fields = {"dtype": "DTYPE_FLOAT32", "shape": [len(values)], "float_values": values}
    return {"name": name, "value": {"tensor": fields}}


def add(name, *operands):
    return {
        "name": name,
        "elementwise": {"function": "FUNCTION_ADD", "operands": [{"name": x} for x in operands]},
    }


@pytest.fixture
def send(server):
    """Sends the inputs x and y, of different lengths, with other fields of an EvaluateRequest."""
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:

        def call(**fields):
            request = {
                "inputs": [tensor("x", 1, 2), tensor("y", 1, 2, 3)],
                "outputs": ["x"],
                **fields,
            }
            encoded = json_format.ParseDict(
                request, message("EvaluateRequest")()
            ).SerializeToString()
            reply = channel.unary_unary(method_path("Evaluate"))(encoded, timeout=60)
            return (
                message("EvaluateResponse").FromString(reply).results[0].value.tensor.float_values
            )

        yield call


@pytest.mark.parametrize(
    ("fields", "culprit", "cause"),
    [
        ({"nodes": [add("a", "x", "z")]}, 'node "a"', '"z" is not the name of an input'),
        ({"nodes": [add("a", "x", "b"), add("b", "x", "x")]}, 'node "a"', "an earlier node"),
        ({"nodes": [add("a", "x", "a")]}, 'node "a"', "an earlier node"),
        ({"nodes": [add("a", "x", "x")] * 2}, 'node "a"', "the same name"),
        ({"nodes": [add("y", "x", "x")]}, 'node "y"', "the same name"),
        ({"inputs": [tensor("x", 1)] * 2}, 'input "x"', "the same name"),
        ({"nodes": [add("a", "x", "y")]}, 'node "a"', "[2] and [3] do not broadcast"),
        ({"nodes": [add("a", "x")]}, 'node "a"', "takes 2 operands"),
        ({"nodes": [{"name": "a"}]}, 'node "a"', "kind"),
        (
            {"nodes": [{"name": "a", "create": {"fill": 1, "shape": [2**40] * 2}}]},
            'node "a"',
            "overflows",
        ),
        ({"outputs": ["z"]}, '"z"', "is not the name"),
        ({"backward": {"output": "x", "inputs": ["z"]}}, '"z"', "is not the name of an input"),
    ],
)
def test_a_bad_name_or_shape(send, fields, culprit, cause):
    with pytest.raises(grpc.RpcError) as refusal:
        send(**fields)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert culprit in refusal.value.details()
    assert cause in refusal.value.details()
    assert send(nodes=[add("a", "x", "x")], outputs=["a"]) == [2, 4]


def test_more_nodes_than_the_limit(client):
    limit = client.capabilities().limits.max_nodes
    with pytest.raises(tdreduce.LimitExceededError, match=f"{limit}.* is over the limit"):
        client.evaluate(lambda x: sum([x] * (limit + 1)), 1.0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: tdreduce.zeros(10**6, 10**6), r"shape \[1000000, 1000000\]"),
        (lambda x: x.segment_reduce(x.long(), num_segments=10**12), r"shape \[1000000000000\]"),
        (lambda x: tdreduce.randn(10**6, 10**6).sum(), "--max_work"),
        (lambda x: (x[:, None, None] * x[:, None] + x).sum(), "--max_work"),
    ],
)
def test_a_result_past_the_memory_or_hours_of_work(remote_client, function, cause):
    with pytest.raises(tdreduce.LimitExceededError, match=cause):
        remote_client.evaluate(function, np.zeros(30_000, np.float32))


@pytest.mark.parametrize("offset", [-1, 2])
@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize(
    ("function", "node"),
    [
        (lambda x, index: x.gather(0, index), "gather"),
        (lambda x, index: x.scatter_reduce(0, index, x), "scatter_reduce"),
        (lambda x, index: x.segment_reduce(index, "mean", 3), "mean"),
    ],
)
def test_an_index_out_of_range(client, function, node, computed, offset):
    index = np.array([0, 1, 0]) + offset
    with pytest.raises(tdreduce.InvalidArgumentError, match=f'node "{node}_.*index'):
        client.evaluate(
            lambda x, i: function(x, -(1 - i) + 1 if computed else i), np.ones(3), index
        )


@pytest.mark.parametrize("weights", [lambda x: x - 2, lambda x: 1 / (x - 1), lambda x: [1, -1]])
def test_a_bad_weight(client, weights):
    with pytest.raises(tdreduce.InvalidArgumentError, match=r'node "mean_.*weight'):
        client.evaluate(lambda x: x.mean(weights=weights(x)), [1.0, 3.0])
