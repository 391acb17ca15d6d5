"""The client reads its replies whatever form the request's tensors came in."""

import grpc
import numpy as np

import tdreduce
from tdreduce._transport.remote.schema import message, method_path


def test_a_partial_that_holds_lists_is_merged(server, client):
    request = message("ReduceRequest")(
        input={"tensor": {"dtype": "DTYPE_FLOAT64", "shape": [2], "data": np.ones(2).tobytes()}},
        reductions=[{"name": "sum", "op": "OP_SUM"}],
        options={"encoding": "ENCODING_LISTS"},
        return_partial=True,
    )
    with grpc.insecure_channel(server.address) as channel:
        reply = channel.unary_unary(method_path("Reduce"))(request.SerializeToString())
    partial = tdreduce.Partial(
        message("ReduceResponse").FromString(reply).partial.SerializeToString()
    )
    assert client.merge([partial, partial]) == {"sum": 4}
