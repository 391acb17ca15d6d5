"""An output file is the old one or all of the new one, whatever happens."""

import json
import os
import re
import signal
import stat
import subprocess
import time

import numpy as np
import pytest

CANNOT_WRITE = 8
FORMATS = ["json", "npy", "npz", "safetensors", "partial"]


@pytest.fixture(autouse=True)
def _files(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(2, 20_000)))


@pytest.mark.parametrize("output", ["missing/out.npy", "x.npy/out.npy", "folder.npy"])
def test_a_bad_output_is_found_before_the_upload(cli, dead_address, tmp_path, output):
    (tmp_path / "folder.npy").mkdir()
    assert output in cli.error(CANNOT_WRITE, f"sum x.npy -o {output} --server {dead_address}")


def test_output_replaces_a_file_whole_or_not_at_all(cli, tmp_path):
    (tmp_path / "out").mkdir()
    kept, link = tmp_path / "out" / "kept.npz", tmp_path / "link.npz"
    kept.write_bytes(b"old")
    kept.chmod(0o640)
    link.symlink_to(kept)
    colliding = b'{"a.b": 1, "a": {"b": 2}}'
    assert 'named "a.b"' in cli.error(CANNOT_WRITE, "sum -o link.npz", stdin=colliding)
    assert kept.read_bytes() == b"old"

    with kept.open("rb") as reader:
        assert cli.text("sum -o link.npz", stdin=b"[1, 2]") == "wrote link.npz\ndevice: cpu\n"
        assert reader.read() == b"old"
    assert np.load(kept)["sum"] == 3
    assert stat.S_IMODE(kept.stat().st_mode) == 0o640
    assert list(kept.parent.iterdir()) == [kept]


def test_output_follows_a_link_to_a_file_that_is_not_there_yet(cli, tmp_path):
    (tmp_path / "out").mkdir()
    link = tmp_path / "out" / "link.json"
    link.symlink_to("new.json")
    cli.text("sum -o out/link.json", stdin=b"[1, 2]")
    assert link.is_symlink()
    assert (tmp_path / "out" / "new.json").read_text() == "3\n"
    (tmp_path / "loop.json").symlink_to("loop.json")
    assert "symbolic links" in cli.error(CANNOT_WRITE, "sum -o loop.json", stdin=b"1")


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_output_leaves_no_file(cli, tmp_path, interrupt):
    # Its sums take long to print, so the signal comes while the file is being written.
    np.save(tmp_path / "hollow.npy", np.zeros((0, 16_000_000), "f2"))
    out = tmp_path / "out"
    out.mkdir()
    command = [cli.binary, "sum", "hollow.npy", "-d", "0", "-o", "out/sums.json", "--local"]
    with subprocess.Popen(["env", "--default-signal", *command], cwd=tmp_path) as process:
        while process.poll() is None and not any(out.iterdir()):
            time.sleep(0.001)
        process.send_signal(interrupt)
    assert (process.returncode, list(out.iterdir())) == (-interrupt, [])


def folder_contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("extension", FORMATS)
def test_a_failing_write_leaves_an_output_that_is_also_the_input(cli, tmp_path, extension):
    name = f"kept.{extension}"
    cli.text(f"sum x.npy --dim 0 -o {name}")
    before = folder_contents(tmp_path)
    command = f"merge {name} {name}" if extension == "partial" else f"cumsum {name} --dim 0"
    for size in [0, 100, len(before[name]) // 2]:
        message = cli.error(
            CANNOT_WRITE,
            f"{command} -o {name}",
            limit=f"--fsize={size}",
        )
        assert f"cannot write {name}: File too large" in message
        assert folder_contents(tmp_path) == before
    cli.text(f"{command} -o {name}")
    assert (tmp_path / name).read_bytes() != before[name]


def traced(cli, arguments, *options):
    """Runs the program under strace, which can make any system call fail or kill."""
    return subprocess.run(
        ["strace", "-qq", *options, cli.binary, *arguments.split(), "--local"],
        capture_output=True,
        cwd=cli.folder,
        env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"},  # LSan fails under ptrace.
        text=True,
        timeout=60,
    )


@pytest.mark.parametrize(
    ("step", "survivor"),
    [
        ("writev:when=1", "old"),
        ("fsync:when=1", "old"),
        ("/^rename", "old"),
        ("fsync:when=2", "new"),
    ],
)
def test_a_kill_at_each_step_leaves_a_whole_partial(cli, tmp_path, step, survivor):
    cli.text("sum x.npy --dim 0 -o all.partial")
    done = traced(
        cli, "merge all.partial all.partial -o all.partial", "-e", f"inject={step}:signal=KILL"
    )
    assert done.returncode == -signal.SIGKILL
    sums = np.load(tmp_path / "x.npy").sum(0) * {"old": 1, "new": 2}[survivor]
    np.testing.assert_array_equal(cli.json("merge all.partial"), sums)


def test_the_file_is_synced_before_the_rename_and_its_folder_after(cli, tmp_path):
    done = traced(cli, "sum x.npy -o out.json", "-y", "-e", "trace=fsync,/^rename")
    folder = re.escape(str(tmp_path.resolve()))
    steps = rf"fsync\(\d+<{folder}/\.tdreduce-\w+>.*\nrename.*out\.json.*\nfsync\(\d+<{folder}>.*\n"
    assert re.fullmatch(steps, done.stderr)


def test_a_failing_sync_says_which_file_is_in_place(cli, tmp_path):
    out = tmp_path / "out.json"
    out.write_text("0")
    done = traced(cli, "count x.npy -o out.json", "-e", "inject=fsync:error=ENOSPC:when=1")
    assert (done.returncode, out.read_text()) == (CANNOT_WRITE, "0")
    done = traced(cli, "count x.npy -o out.json", "-e", "inject=fsync:error=EIO:when=2")
    assert (done.returncode, json.loads(out.read_text())) == (CANNOT_WRITE, 40_000)
    assert "the new file is in place" in done.stderr


def test_a_replaced_file_keeps_its_group(cli, tmp_path):
    groups = {4321} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("this user has only one group")
    out = tmp_path / "out.json"
    out.write_text("0")
    os.chown(out, -1, min(groups))
    cli.text("count x.npy -o out.json")
    assert (out.read_text(), out.stat().st_gid) == ("40000\n", min(groups))
