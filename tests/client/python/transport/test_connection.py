"""Retries, timeouts, credentials and concurrency, with both clients."""

import asyncio
import contextlib
import copy
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import tdreduce

UNAVAILABLE = (grpc.StatusCode.UNAVAILABLE, None)
OVERLOADED = (grpc.StatusCode.RESOURCE_EXHAUSTED, "20")
STALL = (None, None)


class Front(grpc.GenericRpcHandler):
    """Answers with `failures`, which are (status, pushback), then relays to the real server."""

    def __init__(self, backend, failures):
        self._backend = backend
        self._failures = list(failures)
        self.calls = 0
        self.stalled = threading.Event()
        self.abandoned = threading.Event()
        self.server = grpc.server(ThreadPoolExecutor(4), [self])
        self.port = self.server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{self.port}"
        self.server.start()

    def service(self, details):
        def handle(request, context):
            self.calls += 1
            if not self._failures:
                return self._backend.unary_unary(details.method)(request)
            status, pushback = self._failures.pop(0)
            if status is None:
                context.add_callback(self.abandoned.set)
                self.stalled.set()
                self.abandoned.wait(60)
                return b""
            if pushback is not None:
                context.set_trailing_metadata([("grpc-retry-pushback-ms", pushback)])
            return context.abort(status, "as arranged")

        return grpc.unary_unary_rpc_method_handler(handle)


@pytest.fixture
def front(server):
    with contextlib.ExitStack() as running:
        backend = running.enter_context(grpc.insecure_channel(server.address))

        def start(*failures):
            started = Front(backend, failures)
            running.callback(started.server.stop, None)
            return started

        yield start


@pytest.fixture
def total(either):
    """`total(data, address, **settings)` sums through a new client of each kind."""
    return lambda data, address=None, **settings: either(
        address, lambda client: client.sum(data), **settings
    )


def test_the_address_comes_from_the_environment(total, server, monkeypatch):
    monkeypatch.setenv("TDREDUCE_SERVER", server.address)
    assert total([1, 2]) == 3
    monkeypatch.delenv("TDREDUCE_SERVER")
    assert tdreduce.Client().address == "127.0.0.1:50051"  # It makes no call.


def test_an_unreachable_server_gives_a_short_error(total, dead_address):
    with pytest.raises(tdreduce.UnavailableError) as caught:
        total([1], dead_address, retries=1)
    assert str(caught.value).startswith(f"cannot reach tdreduce at {dead_address}: ")
    assert "refused" in str(caught.value)
    cause, advice = str(caught.value).split(". ")
    assert len(cause) < 100
    assert "`tdreduce-server`" in advice
    assert "Client.local()" in advice
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_large_requests_are_retried_too(total, front):
    flaky = front(UNAVAILABLE, OVERLOADED)
    assert total(np.ones(2**16), flaky.address) == 2**16
    assert flaky.calls == 3


@pytest.mark.parametrize(
    ("failure", "error", "calls"),
    [
        (UNAVAILABLE, tdreduce.UnavailableError, 2),
        ((grpc.StatusCode.CANCELLED, None), tdreduce.UnavailableError, 2),
        (OVERLOADED, tdreduce.OverloadedError, 2),
        ((grpc.StatusCode.RESOURCE_EXHAUSTED, "-1"), tdreduce.OverloadedError, 1),
        ((grpc.StatusCode.RESOURCE_EXHAUSTED, "90000"), tdreduce.OverloadedError, 1),
        ((grpc.StatusCode.RESOURCE_EXHAUSTED, None), tdreduce.LimitExceededError, 1),
        ((grpc.StatusCode.INVALID_ARGUMENT, None), tdreduce.InvalidArgumentError, 1),
        ((grpc.StatusCode.INTERNAL, None), tdreduce.ServerError, 1),
    ],
)
def test_what_is_retried_within_the_timeout(total, front, failure, error, calls):
    failing = front(*[failure] * 5)
    with pytest.raises(error, match="as arranged") as caught:
        total([1], failing.address, retries=1, timeout=60)
    assert type(caught.value) is error
    assert failing.calls == calls


def test_pauses_grow_and_respect_pushback(front, monkeypatch):
    flaky = front(UNAVAILABLE, UNAVAILABLE, (grpc.StatusCode.RESOURCE_EXHAUSTED, "7000"))
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    with tdreduce.Client(flaky.address) as client:
        assert client.sum([1]) == 1
    assert 0.1 <= pauses[0] < 0.2 <= pauses[1] < 7 <= pauses[2]


def test_a_timeout(total, front):
    stalled = front(STALL)
    with pytest.raises(TimeoutError, match=f"{stalled.address} with a timeout of 0.1 s"):
        total([1], stalled.address, timeout=0.1)


def test_a_calls_timeout_overrides_the_clients(front):
    with (
        tdreduce.Client(front(STALL).address, timeout=600) as client,
        pytest.raises(tdreduce.DeadlineExceededError, match="0.1 s"),
    ):
        client.sum([1], timeout=0.1)


def test_calls_take_turns_among_hosts(front):
    fronts = [front(), front()]
    with tdreduce.Client(f"ipv4:{fronts[0].address},{fronts[1].address}") as client:
        for _ in range(1000):  # Until both connections are up.
            client.sum([1])
            if all(each.calls for each in fronts):
                break
        before = [each.calls for each in fronts]
        for _ in range(10):
            client.sum([1])
    assert [each.calls for each in fronts] == [calls + 5 for calls in before]


def test_a_dns_target(total, server):
    assert total([1, 2], f"dns:///{server.address}") == 3


def test_a_token(total, start_server, tmp_path, monkeypatch):
    token_file = tmp_path / "token"
    token_file.write_text("open-sesame-0123456789\n")
    address = start_server(f"--token_file={token_file}").address
    assert total([1, 2], address, token=token_file.read_text()) == 3
    for token in (None, "wrong"):
        with pytest.raises(tdreduce.AuthenticationError):
            total([1], address, token=token)
    monkeypatch.setenv("TDREDUCE_TOKEN", "open-sesame-0123456789")
    assert total([1, 2], address) == 3


def test_tls_against_a_plain_server(total, server):
    with pytest.raises(tdreduce.UnavailableError, match="TLS handshake failed.*not use TLS"):
        total([1], server.address, tls=True, retries=0)


def test_mutual_tls(total, start_server, keys):
    cert, key = keys / "named.crt", keys / "named.key"
    flags = (f"--tls_cert={cert}", f"--tls_key={key}", f"--tls_client_ca={cert}")
    address = start_server(*flags).address
    tls = tdreduce.Tls(ca=cert, cert=cert, key=key, server_name="tdreduce.test")
    assert total([1, 2], address, tls=tls) == 3
    for refused in (False, True, tdreduce.Tls(ca=cert, server_name="tdreduce.test")):
        with pytest.raises(tdreduce.UnavailableError, match=address):
            total([1], address, tls=refused, retries=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"address": ""},
        {"address": 50051},
        {"address": "http://127.0.0.1:1"},
        {"address": "https://127.0.0.1:1"},
        {"tls": ""},
        {"tls": tdreduce.Tls(ca="missing.pem")},
        {"tls": tdreduce.Tls(ca=3)},
        {"tls": tdreduce.Tls(ca="-----BEGIN secret")},
        {"tls": tdreduce.Tls(server_name=3)},
        {"retries": -1},
        {"ping_interval": 0},
        {"timeout": float("nan")},
        {"token": "secret\nline"},
        {"tls": "secret"},
        {"tls": tdreduce.Tls(cert="cert.pem")},
    ],
)
def test_bad_settings_are_refused_at_once(settings):
    with pytest.raises(
        tdreduce.InvalidArgumentError, match=f"(?i){next(iter(settings))}"
    ) as caught:
        tdreduce.Client(**settings)
    assert "secret" not in str(caught.value)


def test_a_closed_client(server):
    with tdreduce.Client(server.address) as client:
        assert client.last_metrics is None
        assert client.sum([1]) == 1
    client.close()
    with pytest.raises(tdreduce.Error, match="closed"):
        client.sum([1])


def test_closing_ends_a_call_without_a_retry(front):
    stalled = front(STALL)
    with ThreadPoolExecutor(1) as pool:
        with tdreduce.Client(stalled.address) as client:
            call = pool.submit(client.sum, [1])
            assert stalled.stalled.wait(60)
        with pytest.raises(tdreduce.Error, match="closed"):
            call.result()
    assert stalled.calls == 1


def test_a_client_serves_one_event_loop_after_another(server):
    client = tdreduce.AsyncClient(server.address)
    assert [asyncio.run(client.sum([n])) for n in (1, 2)] == [1, 2]
    asyncio.run(client.close())


def test_a_copy_has_a_connection_of_its_own(client):
    with copy.copy(client) as twin:
        assert twin.sum([1]) == 1
    assert client.sum([1]) == 1


def test_metrics_go_to_the_task_that_asked(server):
    async def main():
        async with tdreduce.AsyncClient(server.address) as client:
            await asyncio.wait_for(client.sum(np.ones(1, np.uint8)), 60)
            assert client.last_metrics.input_bytes == 1
            await asyncio.gather(client.max(np.ones(2, np.uint8)), client.sum(np.ones(2, np.uint8)))
            assert client.last_metrics.input_bytes == 2

    asyncio.run(main())


def test_threads_share_a_client_but_not_their_metrics(client):
    all_answered = threading.Barrier(4)

    def work(size):
        result = client.sum(np.ones(size, np.uint8))
        all_answered.wait(60)
        return result, client.last_metrics.input_bytes

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [(size, size) for size in range(4)]


def test_tasks_share_a_client_but_not_their_metrics(server):
    client = tdreduce.AsyncClient(server.address)  # Made before there is an event loop.
    all_answered = asyncio.Barrier(4)

    async def work(size):
        result = await client.stats(np.ones(size, np.uint8), ["sum"])
        await all_answered.wait()
        return result["sum"], client.last_metrics.input_bytes

    async def main():
        async with client:
            assert (await client.capabilities()).version == tdreduce.__version__
            return await asyncio.gather(*map(work, range(4)))

    assert asyncio.run(main()) == [(size, size) for size in range(4)]
