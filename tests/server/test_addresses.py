"""Listening on IPv6 and on Unix sockets."""

import http.client
import socket

import pytest


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")


def get(host, port, path="/metrics"):
    connection = http.client.HTTPConnection(host, port, timeout=60)
    connection.request("GET", path)
    with connection.getresponse() as response:
        page = response.read().decode()
    connection.close()
    return response, page


@needs_ipv6
def test_every_port_listens_on_ipv6(start_server, connect, read_log):
    server = start_server(
        *[f"--{flag}=[::1]:0" for flag in ["listen", "health_listen", "metrics_listen"]]
    )
    serving = read_log(server)[0]
    assert server.address.startswith("[::1]:")
    assert connect(server.address).sum() == 6
    probe = connect(f"[::1]:{serving['health_port']}")
    assert probe.health() == probe.SERVING
    assert "\ntdreduce_gpu_present 0\n" in get("::1", serving["metrics_port"])[1]


@pytest.mark.parametrize(
    "host",
    # The last shows, on loopback, what [::] relies on: an IPv6 socket takes IPv4 connections.
    ["127.0.0.1", "localhost", pytest.param("[::ffff:127.0.0.1]", marks=needs_ipv6)],
)
def test_metrics_are_served_to_ipv4(start_server, read_log, host):
    port = read_log(start_server(f"--metrics_listen={host}:0"))[0]["metrics_port"]
    response, page = get("127.0.0.1", port, "/metrics?from=prometheus")
    assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
    assert "\ntdreduce_gpu_present 0\n" in page
    assert get("127.0.0.1", port, "/")[0].status == 404


def test_a_scraper_that_stalls_or_speaks_no_http_delays_no_other(start_server, read_log):
    port = read_log(start_server("--metrics_listen=127.0.0.1:0"))[0]["metrics_port"]
    with (
        socket.create_connection(("127.0.0.1", port)) as stalled,
        socket.create_connection(("127.0.0.1", port), timeout=60) as mistaken,
    ):
        stalled.sendall(b"GET /met")
        mistaken.sendall(b"hello\r\n\r\n")
        assert b" 400 " in mistaken.recv(100)
        assert get("127.0.0.1", port)[0].status == 200


@pytest.fixture
def folder(tmp_path_factory):
    """Shorter than tmp_path, since a socket's path has 107 bytes at most."""
    return tmp_path_factory.mktemp("unix")


@pytest.mark.parametrize(
    "spelling", ["unix:{}/s", "unix://{}/s", "unix:{}/a:1", "unix-abstract:{}"]
)
def test_a_unix_socket_is_served_and_removed(start_server, connect, folder, spelling):
    address = spelling.format(folder)
    server = start_server(f"--listen={address}", f"--health_listen=unix:{folder}/health")
    assert server.address == address
    assert connect(address).sum() == 6
    probe = connect(f"unix:{folder}/health")
    assert probe.health() == probe.SERVING
    server.stop()
    assert list(folder.iterdir()) == []


def test_the_socket_of_a_live_server_is_kept_and_that_of_a_dead_one_replaced(
    start_server, start_up_error, connect, folder
):
    flag = f"--listen=unix:{folder}/s"
    first = start_server(flag)
    assert "the socket is taken" in start_up_error(flag)
    assert connect(first.address).sum() == 6
    first.kill()
    assert (folder / "s").is_socket()
    assert connect(start_server(flag).address).sum() == 6


def test_a_file_in_the_sockets_place_is_kept(start_up_error, folder):
    (folder / "s").write_text("data")
    assert "the name is taken" in start_up_error(f"--listen=unix:{folder}/s")
    assert (folder / "s").read_text() == "data"


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--listen=::1:0", "[IPV6]:PORT"),
        ("--listen=[::1]", "[IPV6]:PORT"),
        ("--metrics_listen=::1:0", "[IPV6]:PORT"),
        ("--metrics_listen=unix:{}/s", "expected HOST:PORT or"),
        ("--listen=unix:", "1 to 107 bytes"),
        ("--listen=unix:{}/" + "s" * 108, "1 to 107 bytes"),
        ("--listen=unix:{}/s#1", "no ?, # or %"),
        ("--listen=unix:{}/absent/s", "its folder is missing"),
    ],
)
def test_a_bad_address_is_refused_with_its_cause(start_up_error, folder, flag, cause):
    assert cause in start_up_error(flag.format(folder))
