"""Fixtures for the Python client: comparing results, and servers that stand in or relay."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import tdreduce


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


@pytest.fixture(scope="session")
def outlining_client(server):
    """A client that outlines every request, so that tiny inputs go the way that huge ones do."""
    with tdreduce.Client(server.address, timeout=60) as outlining:
        outlining._transport.inline_bytes = 0
        yield outlining


@pytest.fixture(params=["blocking", "asyncio"])
def either(request):
    """`either(address, use, **settings)` gives `use(client)` for a new client of each kind."""

    def blocking(address, use, **settings):
        with tdreduce.Client(address, **{"timeout": 60, **settings}) as client:
            return use(client)

    async def awaited(address, use, **settings):
        async with tdreduce.AsyncClient(address, **{"timeout": 60, **settings}) as client:
            return await use(client)

    if request.param == "blocking":
        return blocking
    return lambda *arguments, **settings: asyncio.run(awaited(*arguments, **settings))


class StandIn(grpc.GenericRpcHandler):
    """A server whose every call is `handle(method, requests, context)`, a generator of bytes."""

    def __init__(self, handle):
        self._handle = handle
        self.server = grpc.server(ThreadPoolExecutor(4), [self])
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def service(self, details):
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: self._handle(details.method, requests, context)
        )


@pytest.fixture
def stand_in():
    """`stand_in(handle)` starts a StandIn, and gives its address."""
    with contextlib.ExitStack() as running:

        def start(handle):
            started = StandIn(handle)
            running.callback(started.server.stop, None)
            return started.address

        yield start


class Relay:
    """Stands before a server, notes each call's messages, and fails the calls that it is told to.

    `fault(method, number)` is asked before each message of a call, and may give a status to fail it
    with. `ended` is released whenever a Compute call is over.
    """

    def __init__(self, backend, fault):
        self._backend = backend
        self._fault = fault
        self.calls = []
        self.headers = []
        self.ended = threading.Semaphore(0)

    def sizes(self, method):
        """For each call of the method, the sizes of the messages that arrived."""
        return [sizes for name, sizes in self.calls if name == method]

    def handle(self, path, requests, context):
        method, sizes, statuses = path.rpartition("/")[2], [], []
        self.calls.append((method, sizes))
        self.headers.append(dict(context.invocation_metadata()))
        started = threading.Event()

        def forwarded():
            started.wait()
            with contextlib.suppress(grpc.RpcError):
                for request in requests:
                    if status := self._fault(method, len(sizes)):
                        statuses.append(status)
                        break
                    sizes.append(len(request))
                    yield request
                else:
                    return
            call.cancel()

        call = self._backend.stream_stream(path)(forwarded())
        started.set()
        context.add_callback(call.cancel)
        if method == "Compute":
            context.add_callback(self.ended.release)
        try:
            yield from call
        except grpc.RpcError as failure:
            if statuses:
                context.abort(statuses[0], "as arranged")
            context.abort(failure.code(), failure.details())


@pytest.fixture
def relay(small_server, stand_in):
    """`relay(fault)` starts a Relay before the small server."""
    with grpc.insecure_channel(small_server.address) as backend:

        def start(fault=lambda method, number: None):
            started = Relay(backend, fault)
            started.address = stand_in(started.handle)
            return started

        yield start
