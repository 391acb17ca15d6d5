"""Paths and tdreduce.open, for the formats that the engine reads."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tdreduce
from tdreduce import InvalidArgumentError

pytestmark = pytest.mark.usefixtures("local_client")

X = np.arange(12, dtype=np.float32).reshape(4, 3)
KEEP = np.array([1, 0, 1, 1])


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.save("keep.npy", KEEP)
    np.savez_compressed("mixed.npz", x=X, keep=KEEP, note=np.array(["a"]))
    for number in (1, 2):
        save_file({"enc.w": number * X, "dec.w": -number * X}, f"step{number}.safetensors")


def test_a_path_is_read_and_a_str_is_not(client, assert_same):
    assert_same(client.var(Path("x.npy"), dim=0), X.var(0, ddof=1))
    with pytest.raises(tdreduce.UnsupportedTypeError, match=r"builtins\.str"):
        client.var("x.npy")
    assert client.sum({"a": [1], "b": Path("x.npy")}) == {"a": 1, "b": Path("x.npy")}
    assert client.sum({"a": [1], "b": tdreduce.open("x.npy")}) == {"a": 1, "b": 66}


def test_several_files_are_joined_or_stacked(client, assert_same):
    joined = client.sum(tdreduce.open("step*.safetensors"), dim=0, select="enc*")
    assert_same(joined, {"enc.w": 3 * X.sum(0)})
    steps = [Path("step1.safetensors"), Path("step2.safetensors")]
    assert_same(client.mean(steps, dim=0, weights=[1, 3], exclude="enc"), {"dec.w": -1.75 * X})
    streamed = client.stream(steps, ["amax"], dim=0, select="enc.w")
    assert_same(streamed, {"amax": {"enc.w": 2 * X[-1]}})


def test_operands_may_be_files_or_keys(client, assert_same):
    kept = X[KEEP > 0].sum(0)
    assert_same(client.sum(X, dim=0, mask=Path("keep.npy")), kept)
    assert_same(client.sum(X, dim=0, weights=tdreduce.open("mixed.npz", key="keep")), kept)
    assert_same(client.sum(Path("mixed.npz"), dim=0, mask="keep", exclude="note"), {"x": kept})
    masks = {"x": KEEP, "keep": KEEP}
    assert_same(client.sum(Path("mixed.npz"), dim=0, mask=masks, select="x"), {"x": kept})
    by_key = client.segment_reduce(Path("mixed.npz"), "keep", select="x")
    assert_same(by_key, {"x": np.stack([X[1], kept])})


def test_an_expression(client):
    steps = Path("step1.safetensors"), Path("step2.safetensors")
    assert client.evaluate(lambda a, b: (b - a).sum(), *steps, select="enc") == {"enc.w": 66}


def test_batch_dims_and_json(client):
    Path("rows.jsonl").write_text("".join(json.dumps({"a": n, "b": [n, 1]}) + "\n" for n in (1, 3)))
    sums = client.sum(tdreduce.open("rows.jsonl", batch_dims=1), dim="feature")
    assert {key: list(each) for key, each in sums.items()} == {"a": [1, 3], "b": [2, 4]}


def test_only_describe_goes_past_what_is_no_tensor(client):
    with pytest.raises(InvalidArgumentError, match=r"note.*exclude"):
        client.sum(Path("mixed.npz"))
    description = client.describe(Path("mixed.npz"))
    assert (description["x"]["mean"], list(description.skipped)) == (5.5, ["note"])
    assert "skipped note: " in repr(description)


def test_each_call_sees_the_file_as_it_then_is(client):
    files = tdreduce.open("x.npy")
    before = client.sum(files)
    np.save("x.npy", np.ones(5))
    assert (before, client.sum(files)) == (66, 5)


@pytest.mark.parametrize("change", ["cut", "rewritten"])
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_file_that_changes_during_a_call(client, change, is_stream):
    path = Path("long.npy")
    np.save(path, np.ones(1 << 19))
    os.utime(path, (0, 0))

    class Saboteur(dict):
        """A mask that changes the file as it is looked at, which is after the input is opened."""

        def __getitem__(self, key):
            with path.open("r+b") as file:
                file.truncate(4096) if change == "cut" else file.write(path.read_bytes())
            return True

    data, mask = {"a": tdreduce.open(path)}, Saboteur(a=None)
    with pytest.raises(InvalidArgumentError, match=r"long\.npy.*(changed|cut short)"):
        client.stream([data], ["sum"], mask=mask) if is_stream else client.sum(data, mask=mask)


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("absent.npy", {}, "absent.npy"),
        (os.fsdecode(b"\xff.npy"), {}, r"\.npy"),
        ("x.npy\0", {}, "null"),
        ("x.npy", {"join": "zip"}, "join must be one of"),
        ("x.npy", {"header": False}, "only CSV has the option 'header'"),
        ("mixed.npz", {"select": "y"}, '"y"'),
        ("mixed.npz", {"select": "x", "batch_dims": 3}, "batch_dims"),
    ],
)
def test_bad_files(client, path, options, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        client.sum(tdreduce.open(path, **options))


def test_a_large_file_takes_little_memory(client, run, monkeypatch):
    # Otherwise glibc keeps up to 45 MiB of freed messages, more or less from run to run.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "1000000")
    stored = np.lib.format.open_memmap("large.npy", "w+", np.float32, (65536, 1024))
    stored[-1] = 65536
    stored.flush()
    make = "Client.local()" if client.address == "local" else f"Client({client.address!r})"
    program = f"""
import pathlib, tdreduce
def peak_kib():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
client = tdreduce.{make}
client.sum(pathlib.Path("x.npy"))
before = peak_kib()
print(client.mean(pathlib.Path("large.npy"), dim=0).sum())
print((peak_kib() - before) / 1024)"""
    total, added_mib = map(float, run(sys.executable, "-c", program).split())
    assert total == 1024
    assert added_mib < 32
