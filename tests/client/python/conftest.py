import contextlib
import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import tdreduce
from tdreduce._pieces import routes


def _assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert list(got) == list(expected)
        for key in expected:
            _assert_same(got[key], expected[key])
    elif isinstance(expected, tuple | list):
        for each, twin in zip(got, expected, strict=True):
            _assert_same(each, twin)
    elif not isinstance(expected, np.ndarray | np.generic):
        assert got == expected
    elif expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected, strict=True)
    else:
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        # An ULP for each side; in float64, the roundings of sums of numbers near 1.
        tolerance = {"float64": 1e-13, "float32": 2**-22, "float16": 2**-9, "bfloat16": 2**-6}
        np.testing.assert_allclose(
            got.astype(float), expected.astype(float), tolerance[got.dtype.name], atol=1e-12
        )


@pytest.fixture(scope="session")
def assert_same():
    """Compares results in kinds, keys, order, shapes, dtypes and values."""
    return _assert_same


@pytest.fixture
def cutting_client(server, client, monkeypatch):
    """Takes the message limit to be 4 KiB, so that tiny inputs go every way that huge ones do."""
    monkeypatch.setattr(routes, "_SMALL_BYTES", 0)
    limits = dataclasses.replace(client.capabilities().limits, max_message_bytes=4096)
    with tdreduce.Client(server.address, timeout=60) as cutting:
        cutting._connection.limits = limits
        yield cutting


class Relay(grpc.GenericRpcHandler):
    """Stands before a server, notes each call's messages, and fails the calls that it is told to.

    `fault(method, number)` is asked before each message of a call, and may give a status.
    """

    def __init__(self, backend, fault):
        self._backend = backend
        self._fault = fault
        self.calls = []
        self.ended = threading.Semaphore(0)
        self.server = grpc.server(ThreadPoolExecutor(4), [self])
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def sizes(self, method):
        """For each call of the method, the sizes of the messages that arrived."""
        return [sizes for name, sizes in self.calls if name == method]

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def handle(requests, context):
            sizes, messages = [], []
            self.calls.append((method, sizes))
            if method == "ReduceStream":
                context.add_callback(self.ended.release)
            for request in requests:
                if status := self._fault(method, len(sizes)):
                    context.abort(status, "as arranged")
                sizes.append(len(request))
                messages.append(request)
            try:
                return self._backend.stream_unary(details.method)(iter(messages))
            except grpc.RpcError as failure:
                return context.abort(failure.code(), failure.details())

        return grpc.stream_unary_rpc_method_handler(handle)


@pytest.fixture
def relay(small_server):
    """`relay(fault)` starts a Relay before the small server."""
    with contextlib.ExitStack() as running:
        backend = running.enter_context(grpc.insecure_channel(small_server.address))

        def start(fault=lambda method, number: None):
            started = Relay(backend, fault)
            running.callback(started.server.stop, None)
            return started

        yield start
