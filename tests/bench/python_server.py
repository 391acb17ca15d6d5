"""The server that a user would write instead, with grpcio and tensordict, for flat float32 dicts.

It speaks tdreduce's messages, and reduces dim 0. Its argument is the number of threads for torch.
"""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import grpc
import torch
from tensordict import TensorDict

from tdreduce._transport.remote.schema import DTYPE, OP, message


def _read(value):
    leaves = {}
    for entry in value.dict.entries:
        tensor = entry.value.tensor
        leaves[entry.key] = torch.frombuffer(tensor.data, dtype=torch.float32).view(*tensor.shape)
    return TensorDict(leaves, list(value.dict.batch_size))


def _write(results):
    reply = message("ReduceResponse")()
    for result in results:
        entries = reply.results.add().value.dict.entries
        for key, leaf in result.items():
            tensor = entries.add(key=key).value.tensor
            tensor.dtype, tensor.data = DTYPE.numbers["float32"], leaf.numpy().tobytes()
            tensor.shape.extend(leaf.shape)
    return reply.SerializeToString()


def _reduce(request, _):
    batch = _read(request.input)
    return _write(getattr(batch, OP.name(each.op))(dim=0) for each in request.reductions)


def _reduce_stream(requests, _):
    """Keeps running statistics, merged by Chan's formula."""
    ops = [OP.name(each.op) for each in next(requests).header.reductions]
    count = 0
    for request in requests:
        if not request.HasField("chunk"):
            continue
        batch = _read(request.chunk.input)
        rows = len(batch)
        new = {op: getattr(batch, op)(dim=0) for op in ("mean", "var", "amin", "amax")}
        if count == 0:
            stats, squares = new, new["var"] * (rows - 1)
        else:
            delta, share = new["mean"] - stats["mean"], rows / (count + rows)
            squares += new["var"] * (rows - 1) + delta * delta * (count * share)
            stats["mean"] += delta * share
            stats["amin"] = stats["amin"].minimum(new["amin"])
            stats["amax"] = stats["amax"].maximum(new["amax"])
        count += rows
    stats["var"] = squares / (count - 1)
    return _write(stats[op] for op in ops)


def main():
    warnings.filterwarnings("ignore", "The given buffer is not writable")
    torch.set_num_threads(int(sys.argv[1]))
    methods = {
        "Reduce": grpc.unary_unary_rpc_method_handler(_reduce, message("ReduceRequest").FromString),
        "ReduceStream": grpc.stream_unary_rpc_method_handler(
            _reduce_stream, message("ReduceStreamRequest").FromString
        ),
    }
    server = grpc.server(
        ThreadPoolExecutor(4),
        [grpc.method_handlers_generic_handler("tdreduce.v1.ReductionService", methods)],
        options=[("grpc.max_receive_message_length", -1)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
