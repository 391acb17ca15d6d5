"""Addresses, timeouts, retries, TLS, tokens and what the CLI says about fallbacks."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

USAGE, BAD_INPUT, UNAVAILABLE, TIMED_OUT, DENIED = 2, 3, 5, 6, 7


@pytest.fixture(autouse=True)
def _call_a_server(cli, server):
    cli.address = server.address


def test_an_unreachable_server_is_one_short_line(cli, dead_address):
    assert cli.error(UNAVAILABLE, f"info --server {dead_address} --retries 1") == (
        f"tdreduce: {dead_address} is unavailable: Connection refused. "
        "Start a server with `tdreduce-server`, or do without one: use --local\n"
    )


def test_a_silent_server_times_out(cli):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert address in cli.error(TIMED_OUT, f"info --server {address} --timeout 0.2")


def test_retries_reach_a_server_that_starts_late(cli, start_server):
    with ThreadPoolExecutor() as pool:
        with socket.create_server(("127.0.0.1", 0)) as early:
            early.settimeout(60)
            address = f"127.0.0.1:{early.getsockname()[1]}"
            total = pool.submit(cli.json, f"sum -s {address} --retries 10", stdin=b"[1, 2]")
            early.accept()[0].close()
        start_server(f"--listen={address}")
        assert total.result() == 3


@pytest.mark.parametrize("seconds", ["4.9", "0", "nan"])
def test_pings_that_the_server_would_refuse(cli, seconds):
    assert "expected at least 5" in cli.error(USAGE, f"info --ping-interval {seconds}")
    assert cli.json("sum --ping-interval inf", stdin=b"[1, 2]") == 3


def test_a_token(cli, start_server, tmp_path):
    (tmp_path / "token").write_bytes(b"sesame\n")
    (tmp_path / "windows").write_bytes(b"sesame\r\n")
    command = f"sum --server {start_server(f'--token_file={tmp_path}/token').address}"
    assert cli.json(f"{command} --token-file windows", stdin=b"[1, 2]") == 3
    assert cli.json(command, stdin=b"[1, 2]", env={"TDREDUCE_TOKEN": "sesame\n"}) == 3
    cli.error(DENIED, command, stdin=b"[1, 2]")
    cli.error(DENIED, command, stdin=b"[1, 2]", env={"TDREDUCE_TOKEN": "barley"})
    assert "absent: No such file" in cli.error(USAGE, f"{command} --token-file absent")


def test_a_token_file_as_editors_save_it(cli, start_server, tmp_path):
    (tmp_path / "token").write_text("sesame\r\n", "utf-8-sig")
    (tmp_path / "wide").write_text("sesame\r\n", "utf-16")
    command = f"sum --server {start_server(f'--token_file={tmp_path}/token').address}"
    assert cli.json(f"{command} --token-file token", stdin=b"[1, 2]") == 3
    assert cli.json(command, stdin=b"[1, 2]", env={"TDREDUCE_TOKEN": "\ufeffsesame\r"}) == 3
    assert "tdreduce: wide: " in cli.error(USAGE, f"{command} --token-file wide")


def test_a_token_needs_tls_or_consent_unless_the_server_is_known_to_be_local(cli, dead_address):
    # This short spelling is not taken for loopback. The absent file ends the run before any call.
    command = f"sum absent --server ipv4:{dead_address.replace('127.0.0.1', '127.1')}"
    env = {"TDREDUCE_TOKEN": "sesame", "TDREDUCE_ALLOW_INSECURE_TOKEN": ""}
    message = cli.error(USAGE, command, env=env)
    assert "in clear text" in message
    assert "sesame" not in message
    for consent in ["--allow-insecure-token", "--tls"]:
        assert "absent: No such file" in cli.error(BAD_INPUT, f"{command} {consent}", env=env)


def test_a_secret_in_the_wrong_place_is_not_repeated(cli, keys, tmp_path):
    key = (keys / "client.key").read_text()
    (tmp_path / "two").write_text("sesame\nsesame\n")
    for options in ["--token=sesame", "--token sesame", "--token-file sesame", "--token-file two"]:
        message = cli.error(USAGE, f"info {options}", env={"TDREDUCE_TOKEN": "sesame"})
        assert "sesame" not in message
    message = cli.error(USAGE, f"info --tls-key='{key}'")
    assert key.splitlines()[1] not in message
    assert "a file's name" in message


def test_mutual_tls(cli, start_server, keys):
    cli.folder = keys
    secure = start_server(
        f"--tls_cert={keys}/server.crt",
        f"--tls_key={keys}/server.key",
        f"--tls_client_ca={keys}/client.crt",
    )
    command = f"sum --server {secure.address} --retries 0"
    identity = "--tls-cert client.crt --tls-key client.key"
    assert cli.json(f"{command} --tls-ca server.crt {identity}", stdin=b"[1, 2]") == 3
    for wrong in [
        "",
        "--tls-ca server.crt",
        f"--tls-ca client.crt {identity}",
        f"--tls {identity}",
    ]:
        assert secure.address in cli.error(UNAVAILABLE, f"{command} {wrong}", stdin=b"[1, 2]")
    assert "together" in cli.error(USAGE, f"{command} --tls-key client.key")


@contextlib.contextmanager
def mock_server(reduce):
    """Gives the address of a server whose Reduce is `reduce(request, context)`."""
    methods = {"Reduce": grpc.unary_unary_rpc_method_handler(reduce)}
    handler = grpc.method_handlers_generic_handler("tdreduce.v1.ReductionService", methods)
    mock = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{mock.add_insecure_port('127.0.0.1:0')}"
    mock.start()
    try:
        yield address
    finally:
        mock.stop(None).wait()


def test_tls_against_a_plain_server(cli):
    message = cli.error(UNAVAILABLE, "info --tls --retries 0")
    assert message.endswith("the server does not use TLS\n")


def test_a_failed_handshake_in_the_words_of_a_current_grpc(cli):
    details = (
        "failed to connect to all addresses; last error: UNKNOWN: ipv4:127.0.0.1:1: Tls handshake "
        "failed (TSI_PROTOCOL_FAILURE): SSL_ERROR_SSL: certificate verify failed: OK"
    )
    with mock_server(lambda _, context: context.abort(grpc.StatusCode.UNAVAILABLE, details)) as at:
        message = cli.error(UNAVAILABLE, f"sum --server {at} --retries 0", stdin=b"7")
    assert message.endswith("the TLS handshake failed: certificate verify failed\n")


def field(number, body):
    """A length-delimited Protobuf field, for a body of under 128 bytes."""
    return bytes([number << 3 | 2, len(body)]) + body


def test_a_fallback_is_reported(cli):
    uint8_seven = b"\x08\x06" + field(3, b"\x07")
    cpu_after_out_of_memory = b"\x08\x01\x10\x01" + field(3, b"cudaMalloc\n")
    result = field(1, b"sum") + field(2, field(1, uint8_seven))
    reply = field(1, result) + field(2, cpu_after_out_of_memory)
    with mock_server(lambda request, context: reply) as address:
        command = f"sum --server {address}"
        table, as_json = cli.run(command, stdin=b"7"), cli.run(f"{command} --json", stdin=b"7")
    line = b"device: cpu (fallback: the GPU is out of memory: cudaMalloc\\n)\n"
    assert table.stdout.endswith(line)
    assert (as_json.stdout, as_json.stderr) == (b"7\n", line)
