"""Tokens and keys stay out of pickles, reprs, clear text and proxies."""

import copy
import pickle
import socket
import sys

import dask.array as da
import grpc
import numpy as np
import pytest

import tdreduce

TOKEN = "open-sesame"
SUM_IN_ANOTHER_PROCESS = """
import pickle, sys
client = pickle.loads(bytes.fromhex(sys.argv[1]))
print("loaded")
print(client.sum([1, 2]))
"""


@pytest.fixture
def guarded(start_server, keys):
    """The address of a server that wants the token."""
    return start_server(f"--token_file={keys / 'token'}").address


@pytest.fixture
def sum_elsewhere(run):
    def call(stored, **options):
        return run(sys.executable, "-c", SUM_IN_ANOTHER_PROCESS, stored.hex(), **options)

    return call


@pytest.mark.parametrize("source", ["variable", "token", "token_file"])
def test_no_pickle_or_repr_holds_a_secret(start_server, keys, monkeypatch, tmp_path, source):
    server = start_server(
        *(f"--tls_cert={keys / 'server.crt'}", f"--tls_key={keys / 'server.key'}"),
        *(f"--tls_client_ca={keys / 'client.crt'}", f"--token_file={keys / 'token'}"),
    )
    # One file may hold a key and its certificates.
    key = (keys / "client.key").read_text()
    (tmp_path / "ca.pem").write_text((keys / "server.crt").read_text() + key)
    (tmp_path / "both.pem").write_text((keys / "client.crt").read_text() + key)
    tls = tdreduce.Tls(
        ca=tmp_path / "ca.pem", cert=tmp_path / "both.pem", key=tmp_path / "both.pem"
    )
    if source != "token_file":
        monkeypatch.setenv("TDREDUCE_TOKEN", TOKEN)
    given = {"token": {"token": TOKEN}, "token_file": {"token_file": keys / "token"}}

    with tdreduce.Client(server.address, tls=tls, **given.get(source, {})) as client:
        lazy = client.sum(da.arange(10, chunks=5))
        stored = [pickle.dumps(client), pickle.dumps(lazy)]
        shown = [repr(client), repr(vars(client._transport._channel)), repr(dict(lazy.dask))]
    for secret in (TOKEN, key.splitlines()[1]):
        assert not any(secret.encode() in each for each in stored)
        assert not any(secret in each for each in shown)
    assert pickle.loads(stored[1]).compute(scheduler="synchronous") == 45
    for twin in (pickle.loads(stored[0]), copy.deepcopy(client)):
        with twin:
            assert twin.sum([1, 2]) == 3


def test_a_key_in_place_of_its_path_is_not_shown(keys):
    key = (keys / "client.key").read_text()
    for text in (key, key.splitlines()[1]):
        tls = tdreduce.Tls(cert=keys / "client.crt", key=text)
        with pytest.raises(tdreduce.InvalidArgumentError, match="Tls.key") as caught:
            tdreduce.Client(tls=tls)
        assert key.splitlines()[1] not in repr(tls) + repr(caught.value)


@pytest.mark.parametrize("source", ["variable", "token"])
def test_another_process_reads_its_own_variable(guarded, sum_elsewhere, monkeypatch, source):
    monkeypatch.setenv("TDREDUCE_TOKEN", TOKEN)
    stored = pickle.dumps(tdreduce.Client(guarded, token=TOKEN if source == "token" else None))
    assert sum_elsewhere(stored) == "loaded\n3\n"
    monkeypatch.delenv("TDREDUCE_TOKEN")
    assert "$TDREDUCE_TOKEN is not set in this process" in sum_elsewhere(stored, fails=True)


def test_a_token_with_no_other_source_travels_but_is_not_shown(guarded, sum_elsewhere):
    with tdreduce.Client(guarded, token=TOKEN) as client:
        assert sum_elsewhere(pickle.dumps(client)) == "loaded\n3\n"
        graph = client.sum(da.arange(10, chunks=5)).dask
        assert TOKEN not in repr([client, vars(client._transport._channel), dict(graph)])


def test_another_process_reads_the_token_file(guarded, sum_elsewhere, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "token").write_text(TOKEN)
    stored = pickle.dumps(tdreduce.Client(guarded, token_file="token"))
    assert sum_elsewhere(stored, cwd=tmp_path.parent) == "loaded\n3\n"
    (tmp_path / "token").unlink()
    twin = pickle.loads(stored)  # As on a scheduler, which makes no calls and has no files.
    with pytest.raises(tdreduce.InvalidArgumentError, match="token_file.*No such file"):
        twin.sum([1])


def test_public_authorities_travel_with_a_pickle(start_server, keys, tmp_path):
    server = start_server(f"--tls_cert={keys / 'server.crt'}", f"--tls_key={keys / 'server.key'}")
    (tmp_path / "ca").write_bytes((keys / "server.crt").read_bytes())
    stored = pickle.dumps(tdreduce.Client(server.address, tls=tdreduce.Tls(ca=tmp_path / "ca")))
    (tmp_path / "ca").unlink()
    with pickle.loads(stored) as twin:
        assert twin.sum([1, 2]) == 3


def test_a_dask_graph_does_not_reuse_an_earlier_clients_token(guarded, monkeypatch):
    monkeypatch.setenv("TDREDUCE_TOKEN", TOKEN)
    with tdreduce.Client(guarded) as first, tdreduce.Client(guarded) as second:
        graphs = [client.sum(da.arange(4)) for client in (first, second)]
    assert graphs[0].compute(scheduler="synchronous") == 6
    monkeypatch.setenv("TDREDUCE_TOKEN", "wrong")
    with pytest.raises(tdreduce.AuthenticationError):
        graphs[1].compute(scheduler="synchronous")


def test_a_token_file_as_windows_saves_it(guarded, tmp_path, monkeypatch):
    path = tmp_path / "token"
    path.write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")
    text = path.read_text(encoding="utf-8")
    monkeypatch.setenv("TDREDUCE_TOKEN", text)
    for given in ({}, {"token": text}, {"token_file": path}):
        with tdreduce.Client(guarded, **given) as client:
            assert client.sum([1, 2]) == 3
    path.write_text(TOKEN, encoding="utf-16")
    with pytest.raises(tdreduce.InvalidArgumentError, match="one line of printable ASCII"):
        tdreduce.Client(guarded, token_file=path)
    with pytest.raises(tdreduce.InvalidArgumentError, match="only one"):
        tdreduce.Client(guarded, token=TOKEN, token_file=path)


LOCAL = [
    *("127.0.0.1:1", "127.8.9.10:1", "localhost:1", "LocalHost", "[::1]:1", "0.0.0.0:1"),
    *("[::ffff:127.0.0.1]:1", "dns:///localhost:1", "dns:127.0.0.1:1", "ipv6:[::1]:1"),
    *("ipv4:127.0.0.1:1,127.0.0.2:1", "unix:socket", "unix:///run/socket", "unix-abstract:name"),
]
# Names and addresses that are reserved for examples. No channel is ever opened to one.
REMOTE = [
    *("host.invalid:1", "192.0.2.1:1", "[2001:db8::1]:1", "[::ffff:192.0.2.1]:1"),
    *("127.0.0.1.invalid:1", "localhost.invalid:1", "localhost:1@host.invalid", "unix.invalid:1"),
    *("ipv4:127.0.0.1:1,192.0.2.1:1", "dns://192.0.2.1/localhost:1", "dns:///host.invalid:1"),
]


@pytest.fixture
def channels(monkeypatch):
    """`channels(address)` sends every channel there, and gives the list of their options."""

    def divert(address):
        opened, connect = [], grpc.insecure_channel

        def diverted(target, options):
            opened.append(dict(options))
            return connect(address, {**dict(options), "grpc.enable_http_proxy": 0}.items())

        monkeypatch.setattr(grpc, "insecure_channel", diverted)
        return opened

    return divert


@pytest.mark.parametrize("address", REMOTE)
@pytest.mark.parametrize("kind", [tdreduce.Client, tdreduce.AsyncClient])
def test_a_token_needs_tls_to_leave_the_machine(kind, address, keys, monkeypatch):
    assert kind(address).address == kind(address, token=TOKEN, tls=True).address == address
    monkeypatch.setenv("TDREDUCE_TOKEN", TOKEN)
    monkeypatch.setenv("TDREDUCE_ALLOW_INSECURE_TOKEN", "0")
    for given in ({}, {"token": TOKEN}, {"token_file": keys / "token"}):
        with pytest.raises(tdreduce.InvalidArgumentError, match="allow_insecure_token") as caught:
            kind(address, **given)
        assert TOKEN not in str(caught.value)


def test_local_addresses_take_a_token_and_no_proxy(guarded, channels):
    opened = channels(guarded)
    for address in LOCAL:
        with tdreduce.Client(address, token=TOKEN) as client:
            assert client.sum([1, 2]) == 3
        assert opened.pop()["grpc.enable_http_proxy"] == 0, address


def test_opting_in_to_clear_text(guarded, channels, monkeypatch):
    opened = channels(guarded)
    with tdreduce.Client(REMOTE[0], token=TOKEN, allow_insecure_token=True) as client:
        assert client.sum([1, 2]) == 3
    monkeypatch.setenv("TDREDUCE_ALLOW_INSECURE_TOKEN", "1")
    with tdreduce.Client(REMOTE[0], token=TOKEN) as client:
        assert client.sum([1, 2]) == 3
    assert ["grpc.enable_http_proxy" in options for options in opened] == [False, False]
    for flag in (False, "no"):
        with pytest.raises(tdreduce.InvalidArgumentError, match="allow_insecure_token"):
            tdreduce.Client(REMOTE[0], token=TOKEN, allow_insecure_token=flag)


@pytest.mark.parametrize("variable", ["http_proxy", "https_proxy", "grpc_proxy"])
def test_loopback_is_never_proxied(server, monkeypatch, variable):
    for name in ("no_proxy", "no_grpc_proxy", "http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with tdreduce.Client(server.address, timeout=20, retries=0) as client:
            assert client.stream([np.ones(2)], ["sum"]) == {"sum": 2}
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
