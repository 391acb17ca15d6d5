"""Folders, globs, checkpoints, skipped keys and formats that are only named."""

import bz2
import gzip
import json
import lzma
import os
import shlex
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

BAD_INPUT = 3
W = np.float32([[1, 2], [4, 8]])
SHARDS = {"a.w": "model-00001-of-00002.safetensors", "b.w": "model-00002-of-00002.safetensors"}
INDEX = "model.safetensors.index.json"
MEANS = {"a.w": 3.75, "b.w": 7.5}


def write_index(folder, weight_map):
    index = {"metadata": {"total_size": 32}, "weight_map": weight_map}
    (folder / INDEX).write_text(json.dumps(index))


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for factor, (key, name) in enumerate(SHARDS.items(), 1):
        save_file({key: factor * W}, folder / name, metadata={"format": "pt"})
    write_index(folder, SHARDS)
    (folder / "config.json").write_text('{"hidden_size": 2}')
    (folder / "._model.safetensors").write_bytes(b"\0\5\x16\7")
    return folder


def test_a_checkpoint_by_its_folder_or_its_index(cli, model):
    for path in ["model", "model/", f"model/{INDEX}", model]:
        assert cli.json(f"mean {path}") == MEANS
    save_file({"a.w": 0 * W}, model / "consolidated.safetensors")
    assert cli.json("mean model") == MEANS
    assert cli.json("mean --stack model model --dim 0,1,2", says="stacked 2 files") == MEANS


def test_a_checkpoint_without_an_index(cli, model):
    (model / INDEX).unlink()
    assert cli.json("mean model") == MEANS
    shutil.copy(model / SHARDS["a.w"], model / "older.safetensors")
    assert 'both have key "a.w"' in cli.error(BAD_INPUT, "mean model")
    (model / "older.safetensors").unlink()
    (model / SHARDS["a.w"]).unlink()
    assert "only 1 of the checkpoint's 2 files" in cli.error(BAD_INPUT, "mean model")


def test_the_hugging_face_cache(cli, model, tmp_path):
    repository = tmp_path / "models--org--name"
    for folder in ["blobs", "refs", "snapshots/0ld", "snapshots/abc"]:
        (repository / folder).mkdir(parents=True)
    for blob, path in enumerate(sorted(model.iterdir())):
        path.rename(repository / f"blobs/{blob}")
        (repository / "snapshots/abc" / path.name).symlink_to(f"../../blobs/{blob}")
    assert "refs/main names none" in cli.error(BAD_INPUT, f"mean {repository}")
    (repository / "refs/main").write_text("abc")
    for path in ["", "snapshots/abc", f"snapshots/abc/{INDEX}"]:
        assert cli.json(f"mean {repository / path}") == MEANS


def test_a_shard_that_is_missing_matters_only_if_it_is_wanted(cli, model):
    (model / SHARDS["b.w"]).unlink()
    assert f'"{SHARDS["b.w"]}": No such file' in cli.error(BAD_INPUT, "mean model")
    assert cli.json("mean model --select a") == {"a.w": 3.75}
    (model / SHARDS["b.w"]).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in cli.error(BAD_INPUT, "mean model")


def test_an_index_that_is_wrong(cli, model, tmp_path):
    save_file({"b.w": W}, tmp_path / "outside.safetensors")
    os.mkfifo(model / "pipe.safetensors")
    for name, cause in {
        "../outside.safetensors": "expected a relative path without ..",
        str(tmp_path / "outside.safetensors"): "expected a relative path without ..",
        SHARDS["a.w"]: 'lacks key "b.w", which the index puts there',
        "pipe.safetensors": "is not a regular file",
        "pytorch_model-00001-of-00002.bin": "never loaded",
        "a\0.safetensors": "NUL",
    }.items():
        write_index(model, SHARDS | {"b.w": name})
        assert cause in cli.error(BAD_INPUT, "mean model")


def test_other_folders_are_refused_with_a_way_forward(cli, tmp_path):
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data/pytorch_model.bin").touch()
    assert "pickles are never loaded" in cli.error(BAD_INPUT, "sum 'my data'")
    np.save(tmp_path / "my data/x.npy", W)
    advice = cli.error(BAD_INPUT, "sum 'my data'").partition("as in ")[2]
    assert cli.json(f"sum {advice}") == 15


def test_globs(cli, tmp_path):
    names = [
        "a/10.json",
        "a/2.json",
        "a/b/3.json",
        "a/.4.json",
        "a/.b/5.json",
        "[6].json",
        "6.json",
    ]
    for value, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"[{value}]")
    (tmp_path / "a/b/loop").symlink_to("..")
    for pattern, values in {
        "a/*.json": [0, 1],
        "?/[1-9].json": [1],
        "a/**/*.json": [0, 1, 2],
        "**/**/3.json": [2],
        f"{tmp_path}/*/b/3.json": [2],
        "[6].json": [5],
    }.items():
        assert cli.json(f"amax --dim none {pattern}", says="joined" * (len(values) > 1)) == values
    assert "none matches as a glob" in cli.error(BAD_INPUT, "sum a/*.npy")
    (tmp_path / "a/lost.json").symlink_to("nowhere")
    assert "a/lost.json: No such file" in cli.error(BAD_INPUT, "sum a/*.json")


def test_an_exact_key_wins_over_a_pattern(cli):
    text = json.dumps({"w.scale": 1, "w": 2, "a*": 3, "ab": 4, "é.x": 5, "v.1": 6}).encode()
    for options, keys in {
        "--select w": ["w"],
        "--select w*": ["w.scale", "w"],
        "--select a*": ["a*"],
        "--select a?": ["a*", "ab"],
        "--select ?.x --select v": ["é.x", "v.1"],
        "--exclude w --exclude a*": ["w.scale", "ab", "é.x", "v.1"],
    }.items():
        assert list(cli.json(f"sum {options}", stdin=text)) == keys


def write_with_text(path):
    np.savez(path, x=np.arange(4.0), label=["a"], day=np.array(["2020"], "M8[Y]"), meta={"lr": 1})


def write_macos_zip(path):
    np.savez(path, x=np.arange(4.0))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/._x.npy", b"\0\5\x16\7" + bytes(200))
        archive.writestr("my notes", b"")


def write_records(path):
    rows = [
        {"x": x, "name": "a", "tokens": [1] * x, **({"rare": 1} if x else {})} for x in range(4)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    ("write", "skipped"),
    [
        (write_with_text, ["label", "day", "meta"]),
        (write_macos_zip, ["__MACOSX/._x", "my notes"]),
        (write_records, ["name", "tokens", "rare"]),
    ],
)
def test_describe_lists_what_it_skips_and_others_say_how_to(cli, tmp_path, write, skipped):
    write(tmp_path / "in.npz")
    (tmp_path / "in.npz").rename(tmp_path / "in")
    rows = cli.json("describe in")
    assert [(row["key"], row.get("mean")) for row in rows] == [("x", 1.5)] + [
        (key, None) for key in skipped
    ]
    assert all(row["skipped"] for row in rows[1:])
    assert cli.text("describe in").count("skipped") == len(skipped)
    advice = cli.error(BAD_INPUT, "mean in").partition("To read the rest, add ")[2]
    assert shlex.split(advice) == [word for key in skipped for word in ("--exclude", key)]
    assert cli.json(f"mean in {advice}") == {"x": 1.5}


def test_many_skipped_keys_are_counted(cli):
    text = json.dumps({f"k{i}": "text" for i in range(50_000)}).encode()
    assert "There are 49984 more" in cli.error(BAD_INPUT, "sum", stdin=text)


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("table.csv", b"a,b\n1,2\n", "is CSV"),
        ("column.CSV", b"0\n1.5\n2.5\n", "is CSV"),
        ("table.txt", b"\xef\xbb\xbfa;b\r\n1,5;2\r\n", "is CSV"),
        ("table.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0), "is CSV"),
        ("table", b"PAR1\x15\x04", "is Parquet"),
        ("table.h5", b"\x89HDF\r\n\x1a\n", "is HDF5"),
        ("table.feather", b"ARROW1\0\0", "is an Arrow file"),
        ("model.gguf", b"GGUF\3\0\0\0", "is GGUF"),
        ("x.json.bz2", bz2.compress(b"[1]"), "bzip2 -dk x.json.bz2"),
        ("x.json.xz", lzma.compress(b"[1]"), "xz -dk x.json.xz"),
        ("obs.memmap", b"1234", "name its folder"),
    ],
)
def test_other_formats_are_named(cli, tmp_path, name, content, named):
    (tmp_path / name).write_bytes(content)
    assert named in cli.error(BAD_INPUT, f"sum {name}")


def test_the_commands_that_convert_a_file_work(cli, tmp_path):
    np.savetxt(tmp_path / "it's.txt", W, header="a b")
    (tmp_path / "x y.json.gz").write_bytes(gzip.compress(b"[7, 8]", mtime=0))
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for name, converted in [("it's.txt", "it's.txt.npy"), ("x y.json.gz", "x y.json")]:
        command = cli.error(BAD_INPUT, f"sum {shlex.quote(name)}").partition("run: ")[2]
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=env)
        assert cli.json(f"sum {shlex.quote(converted)}") == 15


@pytest.fixture
def memmap(tmp_path):
    """Gives a function that writes the meta.json of a folder with the file x.memmap."""
    (tmp_path / "td").mkdir()
    W.tofile(tmp_path / "td/x.memmap")

    def write(**entries):
        meta = {"shape": [2], "_type": "<class 'tensordict._td.TensorDict'>", **entries}
        (tmp_path / "td/meta.json").write_text(json.dumps(meta))

    return write


def test_a_damaged_memmap_folder(cli, memmap, tmp_path):
    def tensor(*shape):
        return {"shape": shape, "dtype": "torch.float32"}

    memmap(x=tensor(2, 2))
    assert cli.json("sum td --dim -1") == {"x": [5, 10]}
    assert cli.json("sum td --batch-dims 2 --dim -1") == {"x": [3, 12]}
    W.tofile(tmp_path / "outside.memmap")
    (tmp_path / "td/loop").symlink_to(".")
    for entries, cause in [
        ({"x": tensor(2, 3)}, 'key "x": is truncated'),
        ({"x": tensor(4)}, "does not begin with the batch size [2]"),
        ({"x": tensor(2, 2**62, 4)}, "overflows"),
        ({"y": tensor(2, 2)}, '"td/y.memmap": No such file'),
        ({"../outside": tensor(2, 2)}, '"td/..%2Foutside.memmap": No such file'),
        ({"..": {"type": "TensorDict"}}, '"td/%2E%2E/meta.json": No such file'),
        ({"loop": {"type": "TensorDict"}}, "symbolic links"),
        ({"_format_version": 2}, "has version 2"),
    ]:
        memmap(**entries)
        assert cause in cli.error(BAD_INPUT, "sum td")


def test_files_past_a_limit_are_refused_unread(cli, memmap, tmp_path):
    memmap()
    os.truncate(tmp_path / "td/meta.json", 100_000_001)
    assert "the limit for this JSON is 100000000" in cli.error(BAD_INPUT, "sum td")
    (tmp_path / "x.json").write_text("[")
    os.truncate(tmp_path / "x.json", 2**32 + 1)
    assert "the limit for this JSON is 4294967296" in cli.error(BAD_INPUT, "sum x.json")
    count, size = 10**7, 46 * 10**7
    with (tmp_path / "x.npz").open("wb") as file:
        file.seek(size)
        file.write(struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, 0))
        file.write(struct.pack("<4sIQI", b"PK\6\7", 0, size, 1) + b"PK\5\6" + bytes(18))
    assert "has over 250000 members" in cli.error(BAD_INPUT, "sum x.npz")
