"""The program as an operator meets it: flags, signals, the log and the metrics."""

import re
import signal
import subprocess

import grpc
import pytest


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--no_such_flag", "no_such_flag"),
        ("stray", 'unexpected argument "stray"'),
        ("--device=tpu", "expected one of auto, cpu, cuda"),
        ("--threads=-1", "--threads is -1"),
        ("--threads=many", "many"),
        ("--max_memory_mb=1", "--max_memory_mb is 1"),
        ("--max_message_mb=4096", "--max_message_mb is 4096"),
        ("--shutdown_delay=-1s", "--shutdown_delay is -1s"),
        ("--data_root=missing", "--data_root missing: No such file"),
        ("--listen=50051", "expected HOST:PORT"),
        ("--listen=127.0.0.1:70000", "expected HOST:PORT"),
        ("--metrics_listen=9090", "expected HOST:PORT"),
        ("--tls_key=key.pem", "both --tls_cert and --tls_key"),
        ("--token_file=missing", "cannot read --token_file=missing"),
        ("--token_file=/dev/null", "must hold one token"),
    ],
)
def test_a_bad_flag_stops_start_up_with_one_line(start_up_error, flag, cause):
    assert cause in start_up_error(flag)


@pytest.mark.parametrize("flag", ["listen", "metrics_listen", "health_listen"])
def test_a_taken_port_stops_start_up_with_one_line(start_up_error, server, flag):
    line = start_up_error(f"--{flag}={server.address}")
    assert f"cannot listen on {server.address} (--{flag})" in line


def test_demanding_a_gpu_that_is_not_there_stops_start_up(start_up_error, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "--device=cuda: " in start_up_error("--device=cuda")


def test_version(server_binary):
    printed = subprocess.check_output([server_binary, "--version"], text=True)
    assert re.fullmatch(r"tdreduce-server \d+\.\d+\.\d+\n", printed)


def test_every_flag_is_documented(server_binary, root):
    usage = subprocess.run([server_binary, "--help"], capture_output=True, text=True).stdout
    manual = (root / "docs/operations.md").read_text()
    flags = set(re.findall(r"^    (--\w+) \(", usage, re.MULTILINE))
    assert flags == set(re.findall(r"^\| `(--\w+)`", manual, re.MULTILINE))


def test_sigterm_reports_not_serving_serves_on_and_ends_despite_a_watch(start_server, connect):
    server = start_server("--shutdown_delay=1h", "--shutdown_timeout=1h")
    wire = connect(server.address)
    watch = wire.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=60)
    assert next(watch) == wire.SERVING
    server.process.send_signal(signal.SIGTERM)
    assert next(watch) == wire.NOT_SERVING
    assert connect(server.address).sum() == 6
    server.process.send_signal(signal.SIGTERM)  # Cuts the delay short.
    assert server.process.wait(60) == 0
    assert server.process.stdout.read() == ""


def test_old_connections_are_replaced_without_losing_a_call(
    start_server, connect, read_log, wait_until
):
    server = start_server("--max_connection_age=200ms", "--log_level=debug")
    wire = connect(server.address)

    def seen_on_three_connections():
        assert wire.sum() == 6
        return len({line["peer"] for line in read_log(server) if "peer" in line}) >= 3

    wait_until(seen_on_three_connections)


def test_the_log_has_request_ids_and_nothing_of_the_payload(
    start_server, connect, read_log, wait_until
):
    server = start_server("--log_level=debug")
    wire = connect(server.address)
    assert wire.sum(b"private", metadata=[("x-request-id", 'job"7\\')]) == sum(b"private")
    with pytest.raises(grpc.RpcError) as caught:
        wire.reduce(b"\x0a\x0d\x12\x0b\x1a\x09\x0a\x07private")  # A key without a value.
    assert "private" in caught.value.details()
    generated = dict(caught.value.trailing_metadata())["x-request-id"]

    def codes():
        return {line["request_id"]: line["code"] for line in read_log(server) if "code" in line}

    wait_until(lambda: len(codes()) == 2)
    assert codes() == {'job"7\\': "OK", generated: "InvalidArgument"}
    assert "private" not in server.log.read_text()


def test_metrics_count_calls_in_a_fixed_and_documented_set_of_series(
    start_server, connect, scrape, wait_until, root
):
    server = start_server("--metrics_listen=127.0.0.1:0")
    before = scrape(server)
    wire = connect(server.address)
    wire.sum(b"12345")
    with pytest.raises(grpc.RpcError):
        wire.reduce(b"not a message")
    labels = 'grpc_method="Reduce",grpc_service="tdreduce.v1.ReductionService",grpc_type="unary"'
    expected = {
        f"grpc_server_started_total{{{labels}}}": 2,
        f"grpc_server_msg_received_total{{{labels}}}": 2,
        f"grpc_server_msg_sent_total{{{labels}}}": 1,
        f'grpc_server_handled_total{{grpc_code="OK",{labels}}}': 1,
        f'grpc_server_handled_total{{grpc_code="InvalidArgument",{labels}}}': 1,
        f"grpc_server_handling_seconds_count{{{labels}}}": 2,
        'tdreduce_reductions_total{device="cpu",op="sum"}': 1,
        'tdreduce_phase_seconds_count{phase="compute"}': 1,
        "tdreduce_input_bytes_total": 5,
        "tdreduce_output_bytes_total": 8,
    }
    assert all(before[name] == 0 for name in expected)
    wait_until(lambda: expected.items() <= scrape(server).items())
    assert scrape(server).keys() == before.keys()

    manual = (root / "docs/operations.md").read_text()
    families = {re.sub(r"(_bucket|_count|_sum)?(\{.*)?$", "", name) for name in before}
    assert [name for name in families if f"`{name}`" not in manual] == []
