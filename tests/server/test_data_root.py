"""No path leaves --data_root. What lies outside is in a folder that these tests make."""

import ctypes
import json
import os
import select
import socket
import threading
import time

import grpc
import numpy as np
import pytest
from grpc import StatusCode as Code
from stubs import Stub, files, op, refused

INSIDE, OUTSIDE = 3, 1000
IN_OPEN = 0x20
LEAVES = "leads outside the server's data root"


def save_safetensors(path, number):
    header = json.dumps({"w": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]}}).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(header).to_bytes(8, "little") + header + number.to_bytes(8, "little"))


def save_index(folder, shard):
    folder.mkdir(exist_ok=True)
    index = {"metadata": {}, "weight_map": {"w": str(shard)}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


@pytest.fixture
def outside(data_root):
    """A folder beside the root. Each has the same files, with other numbers.

    The test fails if one of those outside is so much as opened.
    """
    folder = data_root.parent / "private"
    for parent, number in [(data_root, INSIDE), (folder, OUTSIDE)]:
        save_safetensors(parent / "x.safetensors", number)
        save_safetensors(parent / "folder/x.safetensors", number)
    libc = ctypes.CDLL(None)
    with os.fdopen(libc.inotify_init1(os.O_CLOEXEC), "rb") as openings:
        for name in ["x.safetensors", "folder", "folder/x.safetensors"]:
            assert libc.inotify_add_watch(openings.fileno(), bytes(folder / name), IN_OPEN) > 0
        yield folder
        assert not select.select([openings], [], [], 0)[0]


def total(stub, *paths):
    reply = stub.call("Reduce", input=files(*paths), reductions=[op("sum", across_leaves=True)])
    (number,) = reply.results[0].value.tensor.int_values
    return number


@pytest.fixture
def error_for(data_stub, data_root):
    """`error_for(path)` is the text of the refusal, which never has the root's own name."""

    def error_for(path):
        with pytest.raises(grpc.RpcError) as caught:
            total(data_stub, path)
        assert caught.value.code() == Code.INVALID_ARGUMENT
        text = caught.value.details()
        assert data_root.name not in text.replace(path, "")
        return text

    return error_for


def test_files_are_off_by_default(stub, data_stub):
    assert not stub.call("GetCapabilities").has_data_root
    assert data_stub.call("GetCapabilities").has_data_root
    with refused("without --data_root", Code.FAILED_PRECONDITION):
        total(stub, "x.safetensors")
    with refused("without --data_root", Code.FAILED_PRECONDITION):
        stub.call("InspectFiles", **files("."))


@pytest.mark.parametrize(
    "path",
    [
        "..",
        "../private/x.safetensors",
        "./../private/folder",
        "folder/../../private/x.safetensors",
        "folder//..//..//private/x.safetensors",
        "../private/*.safetensors",
        "../*/x.safetensors",
        "*/../../private/x.safetensors",
        "**/../../private/x.safetensors",
        "../unlisted-root/x.safetensors",
    ],
)
def test_two_dots(outside, error_for, path):
    assert LEAVES in error_for(path)


def test_absolute_paths(outside, data_root, error_for):
    for folder in [outside, data_root, outside / "missing"]:
        for name in ["x.safetensors", "*.safetensors", ""]:
            assert "is absolute" in error_for(f"{folder}/{name}")


def test_a_nul_does_not_end_the_path(outside, error_for):
    assert "NUL" in error_for("x.safetensors\0.npy")


def test_a_url_is_only_a_path(outside, error_for):
    assert "No such file" in error_for(f"file://{outside}/x.safetensors")


def test_links_that_lead_outside(outside, data_root, error_for):
    links = {
        "relative.safetensors": "../private/x.safetensors",
        "absolute.safetensors": outside / "x.safetensors",
        "chain.safetensors": "relative.safetensors",
        "down-and-up.safetensors": "folder/../../private/x.safetensors",
        "through-root.safetensors": data_root / "../private/x.safetensors",
        "relative-folder": "../private/folder",
        "absolute-folder": outside / "folder",
        "parent": "..",
    }
    for name, target in links.items():
        (data_root / name).symlink_to(target)
    for name in links:
        assert LEAVES in error_for(name)
    for path in [
        "relative-folder/x.safetensors",
        "absolute-folder/*.safetensors",
        "parent/private/x.safetensors",
        f"parent/{data_root.name}/x.safetensors",  # It would confirm a guess at the root's name.
        "rel*.safetensors",
    ]:
        assert LEAVES in error_for(path)


def test_a_sibling_whose_name_begins_with_the_roots(outside, data_root, error_for):
    sibling = outside.rename(f"{data_root}-2")
    (data_root / "link").symlink_to(sibling / "x.safetensors")
    assert LEAVES in error_for("link")


def test_a_glob_does_not_descend_through_a_link_that_leads_outside(outside, data_root, data_stub):
    (data_root / "x.safetensors").unlink()
    (data_root / "escape").symlink_to(outside)
    for glob in ["**/x.safetensors", "f*/x.safetensors"]:
        assert total(data_stub, glob) == INSIDE


def test_index_files(outside, data_root, error_for):
    model = data_root / "model"
    for shard in ["../../private/x.safetensors", outside / "x.safetensors", "link.safetensors"]:
        save_index(model, shard)
        (model / "link.safetensors").unlink(missing_ok=True)
        (model / "link.safetensors").symlink_to(outside / "x.safetensors")
        for path in ["model", "model/model.safetensors.index.json"]:
            assert "expected a relative path" in error_for(path) or LEAVES in error_for(path)


def test_the_entries_of_a_memmap_folder(outside, data_root, error_for):
    (outside / "x.memmap").write_bytes(np.int64(OUTSIDE).tobytes())
    leaf = {"device": "cpu", "shape": [1], "dtype": "torch.int64", "is_nested": False}
    meta = {"shape": [], "device": "cpu", "_type": "<class 'tensordict._td.TensorDict'>"}
    (folder := data_root / "td").mkdir()
    (folder / "x.memmap").symlink_to(outside / "x.memmap")
    (folder / "meta.json").write_text(json.dumps(meta | {"x": leaf}))
    assert LEAVES in error_for("td")
    (folder / "meta.json").write_text(json.dumps(meta | {"../../private/x": leaf}))
    assert "private" in error_for("td")


def test_an_error_is_the_same_whatever_lies_outside(outside, data_root, error_for):
    (data_root / "link").symlink_to(outside / "thing")
    paths = ["link", "link/x", "link/*", "../private/thing", f"{outside}/thing", "../private/th*"]
    absent = [error_for(path) for path in paths]
    assert "private" not in absent[0]
    (outside / "thing").write_text("[1]")
    assert [error_for(path) for path in paths] == absent
    (outside / "thing").unlink()
    (outside / "thing/x").mkdir(parents=True)
    assert [error_for(path) for path in paths] == absent


def test_only_regular_files_are_opened(outside, data_root, error_for, monkeypatch):
    os.mkfifo(data_root / "pipe.npy")
    (data_root / "link.npy").symlink_to("pipe.npy")
    monkeypatch.chdir(data_root)  # A socket's path must be short.
    with socket.socket(socket.AF_UNIX) as unused:
        unused.bind("socket.npy")
        for path in ["pipe.npy", "link.npy", "socket.npy"]:
            assert "not a regular file" in error_for(path)


def test_loops_of_links_end(outside, data_root, error_for, data_stub):
    (data_root / "a").symlink_to("b")
    (data_root / "b").symlink_to("a")
    assert "symbolic links" in error_for("a")
    (data_root / "folder/again").symlink_to(".")
    assert total(data_stub, "folder/again/again/x.safetensors") == INSIDE


def test_links_that_stay_inside(outside, data_root, data_stub):
    links = {
        "relative": "folder/x.safetensors",
        "absolute": data_root / "folder/x.safetensors",
        "folder/up": "../x.safetensors",
        "chain": "folder/up",
        "out-and-back": f"../{data_root.name}/x.safetensors",
        "latest": data_root / "folder",
    }
    for name, target in links.items():
        (data_root / name).symlink_to(target)
    for path in [*links, "latest/x.safetensors", "latest/*.safetensors", "folder/../relative"]:
        assert total(data_stub, path) == INSIDE, path


def test_the_hugging_face_cache(data_root, data_stub):
    repository = data_root / "hub/models--a--b"
    snapshot = repository / "snapshots/0123"
    save_safetensors(repository / "blobs/aa", INSIDE)
    save_index(repository / "blobs", "model-00001-of-00001.safetensors")
    (repository / "blobs/model.safetensors.index.json").rename(repository / "blobs/bb")
    snapshot.mkdir(parents=True)
    (snapshot / "model-00001-of-00001.safetensors").symlink_to("../../blobs/aa")
    (snapshot / "model.safetensors.index.json").symlink_to("../../blobs/bb")
    assert total(data_stub, "hub/models--a--b/snapshots/0123") == INSIDE


def test_a_root_that_is_named_through_a_link(start_server, connect, tmp_path):
    save_safetensors(tmp_path / "real/x.safetensors", INSIDE)
    (tmp_path / "alias").symlink_to("real")
    for name in ["real", "alias"]:
        (tmp_path / f"real/by-{name}").symlink_to(tmp_path / name / "x.safetensors")
    stub = Stub(connect(start_server(f"--data_root={tmp_path}/alias/").address))
    assert total(stub, "by-real") == total(stub, "by-alias") == INSIDE


@pytest.mark.parametrize(
    ("swapped", "path"),
    [("x.safetensors", "x.safetensors"), ("folder", "folder/x.safetensors"), ("folder", "f*r/x*")],
)
def test_a_race_with_a_link_never_wins(outside, data_root, data_stub, swapped, path):
    """A thread keeps putting a link to the outside in the place of a file or a folder."""
    place, aside, link = (data_root / name for name in (swapped, ".aside", ".link"))
    link.symlink_to(outside / swapped)
    done = threading.Event()

    def swap():
        while not done.is_set():
            for source, target in [(place, aside), (link, place), (place, link), (aside, place)]:
                source.rename(target)

    def attempt():
        try:
            return total(data_stub, path)
        except grpc.RpcError as error:
            return error.code()

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        end = time.monotonic() + 1
        while time.monotonic() < end:
            assert attempt() in (INSIDE, Code.INVALID_ARGUMENT, Code.DATA_LOSS)
    finally:
        done.set()
        swapper.join()
    assert attempt() == INSIDE
