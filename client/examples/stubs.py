"""The mean and variance of a TensorDict along dim 0, with nothing but generated stubs.

From the root of the checkout:

    pip install grpcio-tools
    mkdir -p build/stubs/tdreduce && touch build/stubs/tdreduce/__init__.py
    python -m grpc_tools.protoc -Iproto --python_out=build/stubs --grpc_python_out=build/stubs \\
        proto/tdreduce/v1/*.proto
    PYTHONPATH=build/stubs python client/examples/stubs.py
"""

import os
import struct

import grpc
from tdreduce.v1 import reduction_pb2, service_pb2, service_pb2_grpc, tensor_pb2

request = service_pb2.ReduceRequest()
request.input.dict.batch_size.append(3)

# Elements go in as little-endian bytes, which is the fast form, or as a list.
obs = tensor_pb2.Tensor(
    dtype=tensor_pb2.DTYPE_FLOAT32, shape=[3, 2], data=struct.pack("<6f", 1, 10, 2, 20, 3, 30)
)
reward = tensor_pb2.Tensor(dtype=tensor_pb2.DTYPE_INT32, shape=[3], int_values=[0, 1, 5])
request.input.dict.entries.add(key="obs", value=tensor_pb2.Value(tensor=obs))
request.input.dict.entries.add(key="reward", value=tensor_pb2.Value(tensor=reward))

dim_0 = reduction_pb2.Axes(dims=reduction_pb2.Dims(values=[0]))
request.reductions.add(op=reduction_pb2.OP_MEAN, axes=dim_0)
request.reductions.add(op=reduction_pb2.OP_VAR, axes=dim_0)
request.options.encoding = service_pb2.ENCODING_LISTS

address = os.environ.get("TDREDUCE_SERVER", "127.0.0.1:50051")
with grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)]) as channel:
    reply = service_pb2_grpc.ReductionServiceStub(channel).Reduce(request, timeout=30)

for result in reply.results:
    for entry in result.value.dict.entries:
        print(result.name, entry.key, list(entry.value.tensor.float_values))
