"""A bare gRPC client, so that these tests see exactly what the server sends."""

import contextlib
import subprocess

import grpc
import numpy as np
import pytest
from stubs import PATIENCE_SECONDS, SERVICE, Stub, message, op, results, value


class Wire:
    """One connection of its own to `address`."""

    REDUCE = SERVICE + "Reduce"
    SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"  # Two HealthCheckResponses.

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
        fields = {"input": value(np.frombuffer(data, np.uint8)), "reductions": [op("sum")]}
        return message("ReduceRequest")(**fields).SerializeToString()

    @staticmethod
    def sum_in(reply):
        """The int64 scalar in the reply to a `sum_request`."""
        return int(results(message("ReduceResponse").FromString(reply))["sum"])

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


@pytest.fixture
def stub(server, connect):
    """The RPCs of the shared server."""
    return Stub(connect(server.address))


@pytest.fixture
def small_stub(small_server, connect):
    """The RPCs of the server whose messages hold 1 MiB."""
    return Stub(connect(small_server.address))


@pytest.fixture
def data_stub(data_server, connect):
    """The RPCs of the server that has a data root."""
    return Stub(connect(data_server.address))


@pytest.fixture
def start_up_error(server_binary):
    """`start_up_error(*flags)` is the one line with which the server refuses to start."""

    def start_up_error(*flags):
        quiet = ["--listen=127.0.0.1:0", "--metrics_listen=", "--device=cpu"]
        command = [server_binary, *quiet, *flags]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (ended.returncode, ended.stdout) == (1, "")
        (line,) = ended.stderr.splitlines()
        return line

    return start_up_error
