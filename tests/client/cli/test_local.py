"""Where a command is computed, and the options of computing in its own process."""

import socket

import numpy as np
import pytest

USAGE, REFUSED, UNAVAILABLE, TIMED_OUT = 2, 4, 5, 6
DEFAULT_ADDRESS = ("127.0.0.1", 50051)


def test_a_command_opens_no_socket_unless_a_server_is_named(cli, run, tmp_path):
    cli.save(x=np.float32([1, 2, 6]))
    command = ["strace", "-fqq", "-e", "trace=network", "-o", "trace", cli.binary, "var", "x.npy"]
    assert run("env", "-u", "TDREDUCE_SERVER", *command, "--json", cwd=tmp_path) == "7.0\n"
    assert (tmp_path / "trace").read_text() == ""


def test_the_environment_names_a_server_and_options_overrule_it(cli, dead_address):
    cli.address = dead_address
    assert dead_address in cli.error(UNAVAILABLE, "sum --retries 0", stdin=b"[1, 2]")
    for option in ["--local", "--threads 1", "--max-memory-mb 32", "--local --timeout 60"]:
        assert cli.json(f"sum {option}", stdin=b"[1, 2]") == 3


@pytest.mark.parametrize("command", ["info --retries 0", "sum --retries 0", "sum --timeout 0.5"])
def test_info_and_connection_options_call_the_default_address(cli, command):
    # Bound but not listening, it refuses connections, and so no real server can be called.
    with socket.socket() as held:
        try:
            held.bind(DEFAULT_ADDRESS)
        except OSError:
            pytest.skip("the default address is taken")
        cli.address = ""
        assert "127.0.0.1:50051 is unavailable" in cli.error(UNAVAILABLE, command, stdin=b"[1]")


def test_info_describes_this_process_on_request(cli):
    info = cli.json("info --threads 3 --max-memory-mb 64")
    assert info["server"] == "local"
    assert info["devices"][0]["threads"] == 3
    assert info["limits"]["max_memory_bytes"] == 64 << 20


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--local --server 127.0.0.1:1", "--local computes in this process; leave out --server"),
        ("--threads 2 --tls", "leave out --tls"),
        ("--threads 0", "--threads is 0"),
        ("--threads 5000", "expected 1 to 1024"),
        ("--max-memory-mb 0", "--max-memory-mb is 0"),
        ("--max-memory-mb 8", "at least 32 MiB"),
    ],
)
def test_bad_options(cli, options, cause):
    assert cause in cli.error(USAGE, f"sum {options}", stdin=b"[1]")


def test_an_input_past_the_memory_limit_is_read_in_pieces(cli):
    x = np.random.default_rng(0).integers(-100, 100, 6 << 20)
    cli.save(x=x)
    assert cli.json("sum x.npy --max-memory-mb 32") == x.sum()
    assert cli.json("median x.npy --max-memory-mb 32") == np.median(x)
    assert "memory" in cli.error(REFUSED, "topk x.npy --k 4000000 --max-memory-mb 32")
    cli.error(TIMED_OUT, "sum x.npy --local --timeout 0.000001")


def test_cuda_without_a_gpu_is_refused(cli):
    message = cli.error(
        REFUSED, "sum --device cuda", stdin=b"[1]", env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert any(word in message for word in ("CUDA", "GPU", "NVIDIA"))
