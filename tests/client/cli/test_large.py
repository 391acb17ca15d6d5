"""Files that do not fit in a message: results, memory, the progress bar and faults midway."""

import contextlib
import fcntl
import os
import pty
import select
import socket
import struct
import subprocess
import termios
import threading

import grpc
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from stubs import SERVICE, message, op, results, value

pytestmark = pytest.mark.usefixtures("small_messages")

BAD_INPUT, REFUSED, UNAVAILABLE, TIMED_OUT, CANNOT_WRITE = 3, 4, 5, 6, 8
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(1000, 1, (600, 1100))  # Two tiles, in six messages.
WIDE = X.reshape(66, -1)  # Its columns are reduced in bands.


def softmax(x, axis):
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


OPS = {
    "var": lambda x, axis: x.var(axis, ddof=1),
    "argmax": np.argmax,
    "median": np.median,
    "softmax": softmax,
    "cumsum": np.cumsum,
}
SAVERS = {
    "npy": np.save,
    "fortran": lambda file, x: np.save(file, np.asfortranarray(x.astype(">f8"))),
    "stored": np.savez,
    "deflated": np.savez_compressed,
    "deflated-fortran": lambda file, x: np.savez_compressed(file, np.asfortranarray(x)),
    "safetensors": lambda file, x: save_file({"arr_0": x}, file.name),
}


@pytest.mark.parametrize("x", [X, WIDE], ids=["narrow", "wide"])
@pytest.mark.parametrize("saver", SAVERS)
def test_every_format_is_read_in_boxes_along_either_dim(cli, tmp_path, saver, x):
    with (tmp_path / "x").open("wb") as file:
        SAVERS[saver](file, x)
    for axis in [0, 1]:
        got = cli.arrays(f"{','.join(OPS)} x --dim {axis}")
        for (name, reduce), actual in zip(OPS.items(), got.values(), strict=True):
            np.testing.assert_allclose(
                actual, reduce(x, axis), rtol=1e-11, strict=True, err_msg=name
            )


def test_one_row_longer_than_a_message(cli, tmp_path):
    np.save(tmp_path / "x.npy", X.reshape(1, -1))
    for name, actual in cli.arrays(f"{','.join(OPS)} x.npy --dim 1").items():
        np.testing.assert_allclose(actual, OPS[name](X.reshape(1, -1), 1), rtol=1e-11, strict=True)


def test_a_wide_fortran_array(cli, tmp_path):
    x = np.asfortranarray(RANDOM.integers(0, 1 << 30, (9, 5, 20_000), "i4"))
    np.save(tmp_path / "x.npy", x)
    assert cli.json("argmax x.npy") == x.argmax()
    np.testing.assert_array_equal(cli.arrays("amax x.npy --dim none")["amax"], x)


def test_only_a_deflated_array_that_is_read_out_of_order_needs_a_temporary_file(cli, tmp_path):
    np.savez_compressed(tmp_path / "in.npz", x=np.ones((200, 20_000), "i1"))
    nowhere = {"TMPDIR": "absent"}
    assert cli.json("sum in.npz", env=nowhere) == {"x": 4_000_000}
    error = cli.error(BAD_INPUT, "sum in.npz --dim 0", env=nowhere)
    assert 'in.npz: key "x": needs a temporary copy in absent (set TMPDIR' in error


@pytest.mark.parametrize("joining", ["--stack", "--concat"])
def test_boxes_span_joined_files(cli, tmp_path, joining):
    parts = np.split(WIDE, 3)
    np.savez(tmp_path / "0.npz", x=parts[0])
    np.savez_compressed(tmp_path / "1.npz", x=np.asfortranarray(parts[1]))
    save_file({"x": parts[2]}, tmp_path / "2.safetensors")
    whole = np.stack(parts) if joining == "--stack" else WIDE
    for axis in [0, 1]:
        command = f"{','.join(OPS)} {joining} 0.npz 1.npz 2.safetensors --dim {axis} -o out.npz"
        assert cli.run(command).returncode == 0
        for name, reduce in OPS.items():
            actual = np.load(tmp_path / "out.npz")[f"{name}.x"]
            np.testing.assert_allclose(actual, reduce(whole, axis), rtol=1e-11, err_msg=name)


@pytest.mark.parametrize("x", [X, WIDE], ids=["narrow", "wide"])
def test_the_same_bits_alone_beside_other_ops_and_from_a_unary_call(cli, server, x):
    alone = cli.arrays("var x.npy --dim 0", x=x)["var"]
    beside = cli.arrays("median,var,cumsum,mean x.npy --dim 0")["var"]
    request = message("ReduceRequest")(input=value(x), reductions=[op("var", [0])])
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = channel.unary_unary(SERVICE + "Reduce")(request.SerializeToString(), timeout=60)
    unary = results(message("ReduceResponse").FromString(reply))["var"]
    assert alone.tobytes() == beside.tobytes() == unary.tobytes()


def test_running_ops_come_back_from_past_the_range(cli):
    x = np.zeros(1_200_000)
    x[[0, 1, -1]] = 1e308, 1e308, -1e308
    assert cli.arrays("cumsum x.npy --dim 0", x=x)["cumsum"][-1] == 1e308
    x = np.ones(1_200_000)
    x[[0, 1, -2]] = 1e200, 1e200, 0
    assert cli.arrays("cumprod x.npy --dim 0", x=x)["cumprod"][-1] == 0


def test_a_scatter_of_any_size(cli):
    index = RANDOM.integers(0, len(X), X.shape)
    expected = X.copy()
    np.maximum.at(expected, (index, np.arange(X.shape[1])), X[::-1])
    command = "scatter_reduce x.npy --index-file i.npy --src-file s.npy --reduce amax"
    np.testing.assert_array_equal(cli.arrays(command, x=X, i=index, s=X[::-1])["amax"], expected)


def test_partials_larger_than_a_message(cli):
    for day, rows in enumerate(np.split(X.reshape(6, -1), 3)):
        cli.save(x=rows)
        cli.text(f"var x.npy --dim 0 -o {day}.partial")
    merged = cli.arrays("merge 0.partial 1.partial 2.partial")["var"]
    np.testing.assert_allclose(merged, X.reshape(6, -1).var(0, ddof=1), rtol=1e-11)


def test_a_checkpoint_gives_what_one_call_gives(cli, server, tmp_path):
    tensors = {f"h.{i}.{name}": X[i : i + 9, : i + 1] for i in range(150) for name in "ab"}
    tensors |= {"embedding": X.astype("f4"), "step": np.array(7), "none": np.zeros((0, 3))}
    save_file({key: array.copy() for key, array in tensors.items()}, tmp_path / "in")
    for command in ["describe in", "norm,count in --group-depth 2 --dtype float32"]:
        assert cli.text(command) == cli.text(f"{command} --server {server.address}")
    flat = np.concatenate([array.ravel() for array in load_file(tmp_path / "in").values()])
    assert cli.json("median in --across-leaves --dtype float64") == np.median(flat)


def test_masks_and_weights_are_cut_with_their_tensors(cli, tmp_path):
    valid = RANDOM.integers(0, 2, X.shape)
    weights = RANDOM.random(len(X))
    np.savez(tmp_path / "in.npz", x=X, valid=valid, w=weights)
    command = "mean in.npz --batch-dims 1 --dim 0 --mask valid --weights w"
    expected = np.average(X, 0, valid * weights[:, None])
    np.testing.assert_allclose(cli.arrays(command)["x"], expected, rtol=1e-13)
    valid[555, 3] = 2
    np.savez(tmp_path / "in.npz", x=X, valid=valid, w=weights)
    assert 'in.npz: key "valid": the mask at [555, 3] is 2' in cli.error(BAD_INPUT, command)


@pytest.mark.parametrize("count", [3, 20_000])
def test_segments(cli, tmp_path, count):
    x = X.reshape(-1, 4)
    group = RANDOM.permutation(len(x)) % count
    np.savez(tmp_path / "in.npz", x=x, group=group)
    got = cli.arrays("segment_reduce in.npz --index group --reduce sum,argmax")
    sums, largest = np.zeros((2, count, 4))
    np.add.at(sums, group, x)
    np.maximum.at(largest, group, x)
    np.testing.assert_allclose(got["sum.x"], sums, rtol=1e-12)
    np.testing.assert_array_equal(np.take_along_axis(x, got["argmax.x"], 0), largest)
    error = cli.error(REFUSED, f"segment_reduce in.npz --index group --num-segments {count - 1}")
    assert f"the index at [{group.argmax()}] is {count - 1}; expected less than" in error


def test_what_cannot_be_cut_is_refused_with_a_remedy(cli, start_server, tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", (1 << 26,))
    tight = start_server("--max_memory_mb=256")
    assert "max_memory_mb" in cli.error(
        REFUSED, f"topk x.npy --k {1 << 24} --server {tight.address}"
    )


@pytest.mark.parametrize("saver", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("command", ["sum", "median --dim 0"])
def test_a_damaged_member_gives_no_result(cli, tmp_path, saver, command):
    saver(tmp_path / "in.npz", x=X)
    damaged = bytearray((tmp_path / "in.npz").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "in.npz").write_bytes(damaged)
    assert 'in.npz: key "x": is damaged' in cli.error(BAD_INPUT, f"{command} in.npz")


def test_a_damaged_member_is_noticed_though_only_its_start_is_needed(cli, tmp_path):
    np.savez(tmp_path / "src.npz", s=X.ravel())
    damaged = bytearray((tmp_path / "src.npz").read_bytes())
    damaged[damaged.index(X[0, 1].tobytes())] ^= 1
    (tmp_path / "src.npz").write_bytes(damaged)
    cli.save(x=np.zeros(3), i=np.arange(3))
    command = "scatter_reduce x.npy --index-file i.npy --src s --src-file src.npz"
    assert 'src.npz: key "s": is damaged' in cli.error(BAD_INPUT, command)


def peak_mib(cli, arguments, stdin=subprocess.DEVNULL):
    """The command's peak resident memory, mapped files included, and its output.

    A child inherits its parent's peak, so the small `time` starts it and not this process.
    """
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", cli.binary, *arguments.split(), "--server", cli.address],
        stdin=stdin,
        capture_output=True,
        cwd=cli.folder,
        check=True,
        timeout=60,
    )
    return int(done.stderr) / 1024, done.stdout.decode()


def test_memory_does_not_follow_the_size_of_the_input(cli, server, tmp_path):
    cli.address = server.address
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", (1 << 16, 1 << 10))  # 256 MiB.
    x[-1, -1] = 1 << 26
    x.flush()
    peak, table = peak_mib(cli, "describe x.npy")
    assert table.splitlines()[1].split()[-6:] == ["67108864", "1", "8192", "0", "6.71089e+07", "0"]
    assert peak < 100
    np.savez_compressed(tmp_path / "x.npz", x[-(1 << 15) :])
    assert peak_mib(cli, "sum x.npz")[0] < 100
    with subprocess.Popen(["cat", tmp_path / "x.npy"], stdout=subprocess.PIPE) as pipe:
        assert peak_mib(cli, "sum", pipe.stdout)[0] < 100


@pytest.mark.parametrize("output", ["out.npy", "out.npz", "out.safetensors"])
def test_a_large_output_is_not_held_in_memory(cli, server, tmp_path, output):
    cli.address = server.address
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "u1", (1 << 14, 1 << 10))
    mapped_mib = 128 if output == "out.npz" else 0  # It is made from a mapped temporary file.
    assert peak_mib(cli, f"cumsum x.npy --dim 1 -o {output}")[0] < mapped_mib + 100


def test_results_too_large_for_the_disk_are_refused_at_once(cli, tmp_path):
    np.save(tmp_path / "hollow.npy", np.zeros((0, 1 << 42), "f8"))
    error = cli.error(CANNOT_WRITE, "sum hollow.npy --dim 0 -o out.npy")
    assert "the results take 32 TiB, and its disk has room for" in error
    assert [file.name for file in tmp_path.iterdir()] == ["hollow.npy"]


def test_the_progress_bar_is_drawn_on_a_terminal_and_wiped(cli, tmp_path):
    np.save(tmp_path / "x.npy", X)
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 60, 0, 0))
    command = [cli.binary, "count_nonzero", "x.npy", "--json", "--server", cli.address]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, cwd=tmp_path, check=True, timeout=60
    )
    os.close(terminal)
    drawn = b""
    with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as file:
        while block := file.read(4096):
            drawn += block
    _, first, *_, last, wipe, rest = drawn.decode().split("\r")
    assert first.startswith("  0% [   ")
    assert last.startswith("100% [========================] 5.035 MiB of 5.035 MiB")
    assert (wipe, rest, done.stdout) == (" " * 59, "", b"660000\n")
    assert cli.run("count_nonzero x.npy").stderr == b""


@contextlib.contextmanager
def relay(server, midway):
    """Gives an address that leads to the server. After 8 MiB have gone there, `midway` is called
    once with the connection's two sockets."""
    listener = socket.create_server(("127.0.0.1", 0))
    target = tuple(server.address.split(":"))
    left = 8 << 20

    def carry(near, far):
        nonlocal left
        while True:
            for end in select.select([near, far], [], [])[0]:
                block = end.recv(1 << 16)
                if not block:
                    return
                (far if end is near else near).sendall(block)
                left -= len(block)
                if left < 0 <= left + len(block):
                    midway(near, far)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                near, _ = listener.accept()
                with near, contextlib.suppress(OSError), socket.create_connection(target) as far:
                    carry(near, far)

    thread = threading.Thread(target=serve)
    thread.start()
    with listener:
        try:
            yield f"--server 127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


@pytest.fixture
def ramp(tmp_path):
    """32 MiB, which are far more than the server asks for at once."""
    x = np.arange(1 << 22).reshape(-1, 1 << 10)
    np.save(tmp_path / "x.npy", x)
    return x


@pytest.mark.parametrize("axis", [0, 1])
def test_a_broken_connection_is_retried_and_no_row_counts_twice(cli, small_server, ramp, axis):
    broken = []
    with relay(small_server, lambda near, _: broken.append(near.shutdown(socket.SHUT_RDWR))) as to:
        assert cli.json(f"sum x.npy --dim {axis} {to}") == ramp.sum(axis).tolist()
    assert broken


@pytest.mark.usefixtures("ramp")
@pytest.mark.parametrize("axis", [0, 1])
def test_a_server_that_is_killed_midway_leaves_no_output(cli, start_server, tmp_path, axis):
    server = start_server()
    with relay(server, lambda *_: server.kill()) as to:
        error = cli.error(UNAVAILABLE, f"sum x.npy --dim {axis} -o out.npy --retries 1 {to}")
    assert "is unavailable" in error
    assert [file.name for file in tmp_path.iterdir()] == ["x.npy"]


@pytest.mark.usefixtures("ramp")
def test_the_timeout_holds_in_the_middle_of_a_stream(cli, small_server):
    def swallow(near, _):
        while near.recv(1 << 16):
            pass

    with relay(small_server, swallow) as to:
        assert "within 1s" in cli.error(TIMED_OUT, f"sum x.npy --timeout 1 {to}")


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_a_file_that_changes_midway_gives_a_message(cli, small_server, ramp, tmp_path, name):
    def overwrite(*_):
        with (tmp_path / name).open("r+b") as file:
            file.seek(1 << 20)
            file.write(b"\1")

    np.savez(tmp_path / "x.npz", ramp)
    with relay(small_server, overwrite) as to:
        assert f"{name}: was changed while" in cli.error(BAD_INPUT, f"sum {name} {to}")
    np.savez(tmp_path / "x.npz", ramp)
    with relay(small_server, lambda *_: os.truncate(tmp_path / name, 1 << 20)) as to:
        assert f"{name}: was cut short while" in cli.error(BAD_INPUT, f"sum {name} {to}")
