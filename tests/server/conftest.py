"""A bare gRPC client, so that these tests see exactly what the server sends."""

import contextlib
import struct

import grpc
import pytest

PATIENCE_SECONDS = 60


def _varint(value):
    head, rest = value & 0x7F, value >> 7
    return bytes([head | 0x80]) + _varint(rest) if rest else bytes([head])


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


class Wire:
    """One connection of its own to `address`."""

    REDUCE = "/tdreduce.v1.ReductionService/Reduce"
    SERVING, NOT_SERVING = _field(1, 1), _field(1, 2)

    def __init__(self, address, credentials=None):
        options = [
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
        ]
        if credentials is None:
            self.channel = grpc.insecure_channel(address, options)
        else:
            self.channel = grpc.secure_channel(address, credentials, options)
        self.reduce = self.channel.unary_unary(self.REDUCE)

    @staticmethod
    def sum_request(data):
        """A ReduceRequest for the sum of `data` as uint8."""
        tensor = _field(1, 6) + _field(2, len(data)) + _field(3, data)
        return _field(1, _field(1, tensor)) + _field(2, _field(2, 1))

    @staticmethod
    def sum_in(reply):
        """The int64 scalar in the reply to a `sum_request`."""
        (total,) = struct.unpack_from("<q", reply.split(_field(1, 5) + b"\x1a\x08", 1)[1])
        return total

    def sum(self, data=b"\1\2\3", **options):
        return self.sum_in(self.reduce(self.sum_request(data), timeout=PATIENCE_SECONDS, **options))

    def refusal(self, **options):
        with pytest.raises(grpc.RpcError) as caught:
            self.sum(**options)
        return caught.value

    def health(self, timeout=PATIENCE_SECONDS):
        return self.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=timeout)


@pytest.fixture
def connect():
    """`connect(address, credentials=None)` gives a Wire that is closed with the test."""
    with contextlib.ExitStack() as channels:

        def open_wire(address, credentials=None):
            wire = Wire(address, credentials)
            channels.callback(wire.channel.close)
            return wire

        yield open_wire
