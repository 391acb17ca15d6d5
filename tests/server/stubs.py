"""A client on messages generated from proto/, so that tests can send whatever the wire allows."""

import contextlib
import queue
import tempfile
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc

PATIENCE_SECONDS = 120
SERVICE = "/tdreduce.v1.ReductionService/"
END = {"end": {}}


def _compile():
    proto = Path(__file__).resolve().parents[2] / "proto"
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "schema"
        arguments = [f"-I{proto}", "--include_imports", f"-o{out}", "tdreduce/v1/service.proto"]
        assert protoc.main(["protoc", *arguments]) == 0
        files = descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file
    return message_factory.GetMessages(list(files))


_MESSAGES = _compile()


def message(name):
    return _MESSAGES[f"tdreduce.v1.{name}"]


_DTYPES = message("Tensor").DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number


def numbers(*shape, dtype=np.float32):
    """Small whole numbers, so that sums have the same bits in any order."""
    return np.random.default_rng(shape).integers(0, 50, shape).astype(dtype)


def tensor(array):
    array = np.asarray(array)
    dtype = f"DTYPE_{array.dtype.name.upper()}"
    return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


def value(data):
    """An array or a dict as a Value. The keys `batch_size` and `dim_names` describe their dict."""
    if not isinstance(data, dict):
        return {"tensor": tensor(data)}
    described = {key: data[key] for key in ("batch_size", "dim_names") if key in data}
    entries = [{"key": key, "value": value(data[key])} for key in data if key not in described]
    return {"dict": {**described, "entries": entries}}


def files(*paths, **fields):
    """A Value that names files on the server."""
    return {"files": {"paths": paths, **fields}}


def array(proto):
    dtype = _DTYPES[proto.dtype].name.removeprefix("DTYPE_").lower()
    return np.frombuffer(proto.data, dtype).reshape(tuple(proto.shape))


def _unpack(proto):
    if proto.HasField("tensor"):
        return array(proto.tensor)
    return {entry.key: _unpack(entry.value) for entry in proto.dict.entries}


def results(reply):
    return {result.name: _unpack(result.value) for result in reply.results}


def op(kind, dims=None, **options):
    axes = {} if dims is None else {"axes": {"leaf_dims": {"values": dims}}}
    return {"op": f"OP_{kind.upper()}", **axes, **options}


def header(*reductions, **fields):
    return {"header": {"reductions": reductions, **fields}}


def chunk(data, **weighting):
    return {"chunk": {"input": value(data), **{k: value(v) for k, v in weighting.items()}}}


@contextlib.contextmanager
def refused(text, code=grpc.StatusCode.INVALID_ARGUMENT):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert text in caught.value.details()
    assert caught.value.code() == code


class Stub:
    """The RPCs, on a Wire's channel. Messages are given as dicts of their fields."""

    def __init__(self, wire):
        self.channel = wire.channel

    def call(self, method, **fields):
        request = message(f"{method}Request")(**fields).SerializeToString()
        reply = self.channel.unary_unary(SERVICE + method)(request, timeout=PATIENCE_SECONDS)
        return message(f"{method}Response").FromString(reply)

    def reduce(self, data, *reductions, **fields):
        return self.call("Reduce", input=value(data), reductions=reductions, **fields)

    def partial(self, data, *reductions, **fields):
        return self.reduce(data, *reductions, return_partial=True, **fields).partial

    def merge(self, *partials, **fields):
        return self.call("MergePartials", partials=partials, **fields)

    def start(self, messages, **options):
        """A ReduceStream of these messages, which may also be bytes, as a future."""
        method = self.channel.stream_unary(
            SERVICE + "ReduceStream", serialized, message("ReduceStreamResponse").FromString
        )
        return method.future(iter(messages), timeout=PATIENCE_SECONDS, **options)

    def stream(self, *messages, **options):
        return self.start(messages, **options).result()

    def open(self, *messages):
        """Sends these and leaves the stream open. `send` sends more, and None closes it."""
        outbox = queue.SimpleQueue()
        call = self.start(iter(outbox.get, None))
        call.add_done_callback(lambda _: outbox.put(None))
        call.send = lambda *more: [outbox.put(each) for each in more]
        call.send(*messages)
        return call


def serialized(fields):
    if isinstance(fields, bytes):
        return fields
    return message("ReduceStreamRequest")(**fields).SerializeToString()
