"""TLS, client certificates and the bearer token."""

import shutil

import grpc
import pytest

TOKEN = "correct-horse-battery"


def credentials(keys, trusted="server", identity=None):
    pair = [(keys / f"{identity}.{end}").read_bytes() for end in ["key", "crt"] if identity]
    return grpc.ssl_channel_credentials((keys / f"{trusted}.crt").read_bytes(), *pair)


def tls_flags(folder):
    return [f"--tls_cert={folder}/server.crt", f"--tls_key={folder}/server.key"]


def bearer(token):
    return [("authorization", f"Bearer {token}")]


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "token"
    path.write_text(f"{TOKEN}\r\n", encoding="utf-8-sig")  # As Notepad saves it.
    return path


@pytest.fixture
def locked(start_server, keys, token_file):
    """A server with mutual TLS and a token."""
    return start_server(
        *tls_flags(keys),
        f"--tls_client_ca={keys}/client.crt",
        f"--token_file={token_file}",
        "--health_listen=127.0.0.1:0",
        "--log_level=debug",
    )


def test_only_the_right_token_passes_and_none_is_logged(locked, connect, keys):
    wire = connect(locked.address, credentials(keys, identity="client"))
    assert wire.sum(metadata=bearer(TOKEN)) == 6
    assert wire.sum(metadata=[("authorization", f"bearer {TOKEN}")]) == 6
    for metadata in [
        [],
        bearer(""),
        bearer(TOKEN[:-1]),
        bearer(TOKEN + "x"),
        [("authorization", TOKEN)],
    ]:
        assert wire.refusal(metadata=metadata).code() == grpc.StatusCode.UNAUTHENTICATED
    locked.stop()
    assert "Unauthenticated" in locked.log.read_text()
    assert TOKEN[:-1] not in locked.log.read_text()


def test_plaintext_and_missing_or_foreign_certificates_are_refused(locked, connect, keys, read_log):
    for refused in [None, credentials(keys), credentials(keys, identity="stranger")]:
        error = connect(locked.address, refused).refusal(metadata=bearer(TOKEN))
        assert error.code() == grpc.StatusCode.UNAVAILABLE
    wire = connect(locked.address, credentials(keys, identity="client"))
    assert wire.sum(metadata=bearer(TOKEN)) == 6
    locked.stop()
    assert [line["code"] for line in read_log(locked) if "code" in line] == ["OK"]


def test_probes_need_neither_tls_nor_the_token_and_get_nothing_else(
    locked, connect, keys, read_log
):
    port = next(line["health_port"] for line in read_log(locked) if "health_port" in line)
    probe = connect(f"127.0.0.1:{port}")
    assert probe.health() == probe.SERVING
    assert probe.refusal(metadata=bearer(TOKEN)).code() == grpc.StatusCode.UNIMPLEMENTED
    assert connect(locked.address, credentials(keys, identity="client")).health() == probe.SERVING


def test_the_token_is_checked_before_any_payload_is_read(start_server, connect, token_file):
    server = start_server(f"--token_file={token_file}")
    wire = connect(server.address)
    # Were the server to read first, it would object to the missing message instead.
    with pytest.raises(grpc.RpcError) as caught:
        wire.channel.stream_unary(wire.REDUCE)(iter([]), timeout=60)
    assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert wire.refusal(data=bytes(32 << 20)).code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_rotated_certificate_and_token_take_effect(
    start_server, connect, keys, token_file, tmp_path, wait_until
):
    live = tmp_path / "live"
    live.symlink_to(keys)
    server = start_server(*tls_flags(live), f"--token_file={token_file}")
    old = connect(server.address, credentials(keys))
    assert old.sum(metadata=bearer(TOKEN)) == 6

    # The way Kubernetes updates a mounted secret: by swapping a link.
    (tmp_path / "new").mkdir()
    for end in ["crt", "key"]:
        shutil.copy(keys / f"renewed.{end}", tmp_path / "new" / f"server.{end}")
    (tmp_path / "next").symlink_to(tmp_path / "new")
    (tmp_path / "next").replace(live)
    token_file.write_text("second")

    def renewed():
        try:
            return connect(server.address, credentials(keys, "renewed")).sum(
                metadata=bearer("second")
            )
        except grpc.RpcError:
            return False

    wait_until(renewed)
    assert old.sum(metadata=bearer("second")) == 6
    assert old.refusal(metadata=bearer(TOKEN)).code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize(
    ("flag", "file"),
    [("tls_cert", "missing"), ("tls_key", "stranger.key"), ("tls_client_ca", "client.key")],
)
def test_an_unusable_file_stops_start_up(start_up_error, keys, flag, file):
    given = f"--{flag}={keys / file}"
    assert f"{given} is not" in start_up_error(*tls_flags(keys), given)
