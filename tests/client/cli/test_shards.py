"""Several files at once, and partial results saved in files."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

USAGE, BAD_INPUT, REFUSED = 2, 3, 4
X = np.random.default_rng(0).normal(1e6, 1, (900, 300))


def test_shards_of_any_formats_are_joined_along_dim_0(cli, small_server, tmp_path, assert_close):
    valid = X[:, 0] > 1e6
    np.savez(tmp_path / "a.npz", x=X[:500], valid=valid[:500])
    save_file({"valid": valid[:0], "x": X[:0]}, tmp_path / "b.safetensors")
    np.savez_compressed(tmp_path / "c.npz", valid=valid[500:], x=np.asfortranarray(X[500:]))
    command = "mean,argmax a.npz b.safetensors c.npz --batch-dims 1 --dim 0 --mask valid"
    argmax = np.where(valid[:, None], X, 0).argmax(0)
    expected = {"mean": {"x": X[valid].mean(0)}, "argmax": {"x": argmax}}
    assert_close(cli.json(command, says="joined 3 files"), expected)
    assert_close(cli.json(f"{command} --server {small_server.address}", says="joined"), expected)


def test_more_shards_than_the_limit_on_open_files(cli, tmp_path):
    names = [f"{i}.{['safetensors', 'npz', 'json'][i % 3]}" for i in range(3000)]
    for i, name in enumerate(names):
        if i % 3 == 0:
            save_file({"x": np.array([i])}, tmp_path / name)
        elif i % 3 == 1:
            np.savez_compressed(tmp_path / name, x=[i])
        else:
            (tmp_path / name).write_text(json.dumps({"x": [i]}))
    command = f"amax --dim none {' '.join(names)} -o out.npz"
    cli.text(command, says="joined 3000 files", limit="--nofile=1024")
    assert np.load(tmp_path / "out.npz")["x"].tolist() == list(range(3000))


def test_more_partials_than_the_limit_on_open_files(cli):
    cli.text("sum -o a.partial", stdin=b"[1, 2]")
    assert cli.json("merge" + " a.partial" * 100, limit="--nofile=64") == 300


def test_more_temporary_copies_than_the_limit_on_open_files(cli, small_server, tmp_path):
    x = np.random.default_rng(1).integers(0, 2, (24, 2, 66_000)) * np.arange(24)[:, None, None]
    for i, part in enumerate(x):
        np.savez_compressed(tmp_path / f"{i}.npz", x=part)
    files = " ".join(f"{i}.npz" for i in range(len(x)))
    command = f"median {files} --dim 0 -o out.npy -s {small_server.address}"
    cli.text(command, says="joined", limit="--nofile=32")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.median(np.vstack(x), 0))


def write(folder, *values):
    """Saves the values as JSON in the files a, b and c, and gives their names as arguments."""
    for name, value in zip("abc", values, strict=False):
        (folder / name).write_text(json.dumps(value))
    return " ".join("abc"[: len(values)])


def test_files_without_a_key_in_common_are_one_dict(cli, tmp_path):
    files = write(tmp_path, {"h": {"0": [3, 4]}, "step": 1}, {"h": {"1": [[12]]}, "head": [5]})
    assert (
        cli.text(f"sum {files} --json", says="joined the keys of 2 files (a and b)").split()
        == json.dumps({"h": {"0": 7, "1": 12}, "step": 1, "head": 5}, indent=2).split()
    )
    assert cli.json(f"norm {files} --select h --across-leaves", says="joined the keys") == 13
    assert cli.json(f"sum {files} --select head", says="joined the keys") == {"head": 5}
    assert "a to b: no key matches" in cli.error(BAD_INPUT, f"sum {files} --select tail")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([{"x": [1], "y": [1]}, {"x": [1]}], 'b: lacks key "y" of a, but key "x" is in several'),
        ([{"x": [1]}, {"y": [1], "x": [1]}], 'a: lacks key "y" of b'),
        ([{"x": [1]}, {}, {"x": [1]}], 'b: lacks key "x" of a, but it is in several'),
        ([[2**53 + 1], [1.5]], "a: float64 cannot hold 9007199254740993 exactly"),
        ([[2**63], [-1]], "b: uint64 cannot hold -1 exactly"),
        ([[[1]], [[1, 2]]], "b: shape [1, 2] cannot be joined along dim 0 to [1, 1] in a"),
        ([[[1]], [1]], "b: shape [1] cannot be joined"),
        ([{"step": 1}, {"step": 2}], 'a: key "step": is a scalar'),
        ([[1], {"x": [1]}], "b: holds keys, but one tensor in a"),
        ([[1], "text"], "b: "),
    ],
)
def test_files_that_do_not_go_together_are_named(cli, tmp_path, values, message):
    assert f"tdreduce: {message}" in cli.error(BAD_INPUT, f"sum {write(tmp_path, *values)}")


@pytest.mark.parametrize(
    ("values", "joined"),
    [
        ([{"x": [1, 2]}, {"x": [1.5, 2.5]}, {"x": []}], {"x": [1.0, 2.0, 1.5, 2.5]}),
        ([[], [2**53 + 1], [True]], [2**53 + 1, 1]),
        ([[2**63], [1]], [2**63, 1]),
        ([{"x": []}, {"x": [[1, 2]]}], {"x": [[1, 2]]}),
        ([[], [{"r": 1}], [{"r": 2.5}]], {"r": [1.0, 2.5]}),
        ([{"e": [{"r": 1}]}, {"e": []}], {"e": {"r": [1]}}),
        ([{"a": {}}, {"a": {"0": 1}}, {"a": {"1": 2, "2": 3}}], {"a": [1, 2, 3]}),
        ([[], []], []),
    ],
)
def test_json_shards_have_one_kind_of_number_and_may_lack_rows(cli, tmp_path, values, joined):
    got = cli.json(f"amax --dim none {write(tmp_path, *values)}", says="joined")
    assert json.dumps(got) == json.dumps(joined)


def test_an_empty_json_shard_with_a_mask_and_a_batch_size(cli, tmp_path):
    rows = {"x": [[1, 2], [3, 4]], "m": [[1, 0], [1, 1]]}
    files = write(tmp_path, {"x": [], "m": []}, rows, rows)
    assert cli.json(f"sum {files} --mask m --batch-dims 2", says="joined") == {"x": 16}


def test_json_takes_the_dtype_of_other_shards_if_that_changes_nothing(cli, tmp_path):
    np.save(tmp_path / "f4.npy", np.float32([1.5]))
    np.save(tmp_path / "f8.npy", np.float64([1.5]))
    write(tmp_path, [2], [0.1])
    cli.text("sum a f4.npy -o out.npy", says="joined")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.float32(3.5), strict=True)
    assert "b: float32 cannot hold 0.1 exactly" in cli.error(BAD_INPUT, "sum b f4.npy")
    assert "f8.npy: is float64, but float32 in f4" in cli.error(BAD_INPUT, "sum f4.npy f8.npy")


@pytest.fixture
def models(tmp_path):
    """Three checkpoints of one model, and their tensors stacked."""
    random = np.random.default_rng(2)
    shapes = {"bias": (3,), "conv": (3, 3, 3), "embedding": (700, 300)}
    stacked = {key: random.integers(-999, 999, (3, *shape)) / 8 for key, shape in shapes.items()}
    for i, name in enumerate("abc"):
        save_file({key: array[i] for key, array in stacked.items()}, tmp_path / name)
    return stacked


@pytest.mark.usefixtures("models")
def test_checkpoints_of_one_model_are_not_joined_unasked(cli, tmp_path):
    message = cli.error(BAD_INPUT, "mean a b --dim 0 -o soup.safetensors")
    assert 'key "bias" is [3] and key "embedding" is [700, 300]' in message
    assert "--stack" in message
    assert "--concat" in message
    assert not (tmp_path / "soup.safetensors").exists()
    assert "excludes" in cli.error(USAGE, "mean a b --stack --concat")


def test_stack_and_concat(cli, server, small_server, models, assert_close):
    for cli.address in [server.address, small_server.address]:
        got = cli.json("mean --stack a b c --dim 0", says="stacked 3 files (a to c) along a new")
        assert_close(got, {key: array.mean(0) for key, array in models.items()})
        got = cli.json("amax a b c --stack --dim -1", says="stacked")
        assert_close(got, {key: array.max(-1) for key, array in models.items()})
        got = cli.json("mean --concat a b c --dim 0", says="joined 3 files (a to c) along their")
        assert_close(got, {key: np.concatenate(array).mean(0) for key, array in models.items()})
    assert cli.json("describe --stack a", says="stacked 1 file")[0]["shape"] == [1, 3]


def test_stacked_files_are_weighted_by_a_key_of_each(cli, tmp_path):
    files = write(tmp_path, {"w": [[1, 2], [3, 4]], "n": 1}, {"w": [[5, 6], [7, 8.5]], "n": 3})
    (tmp_path / "weights").write_text("[1, 3]")
    for weights in ["--weights n", "--weights-file weights --exclude n"]:
        command = f"mean --stack {files} --batch-dims 1 --dim 0 {weights}"
        assert cli.json(command, says="stacked") == {"w": [[4, 5], [6, 7.375]]}


def test_tensors_of_other_lengths_in_each_file_can_only_be_concatenated(cli, tmp_path):
    files = write(tmp_path, {"x": [1], "y": [1, 2]}, {"x": [3, 4], "y": [5]})
    assert cli.json(f"sum {files}", says="joined") == {"x": 8, "y": 8}
    message = cli.error(BAD_INPUT, f"sum {files} --stack")
    assert 'b: key "x": shape [2] cannot be stacked on [1] in a' in message


@pytest.mark.parametrize("option", ["--stack", "--concat"])
def test_files_that_are_to_be_joined_need_the_same_keys(cli, tmp_path, option):
    files = write(tmp_path, {"x": [1]}, {"y": [1]})
    assert 'b: lacks key "x" of a; with --stack' in cli.error(BAD_INPUT, f"sum {files} {option}")


def test_each_shard_must_have_a_batch_size(cli, tmp_path):
    files = write(tmp_path, {"x": [1], "y": [1, 2]}, {"x": [1, 2], "y": [1]})
    assert 'a: key "y": shape [2]' in cli.error(BAD_INPUT, f"sum {files} --batch-dims 1")


def test_partials_are_saved_and_merged(cli, small_server, tmp_path, assert_close):
    cli.address = small_server.address
    for name, rows in {"a": X[:7], "b": X[7:800], "c": X[800:]}.items():
        np.savez(tmp_path / name, x=rows)
        cli.text(f"var,argmin {name}.npz --dim 0 -o {name}.partial")
    cli.text("merge a.partial b.partial -o a.partial")
    expected = {"var": {"x": (X - 1e6).var(0, ddof=1)}, "argmin": {"x": X.argmin(0)}}
    assert_close(cli.json("merge a.partial c.partial"), expected)


def test_partials_of_columns_and_of_segments(cli):
    for name, columns, groups in [("a", [[1], [5]], [0, 0]), ("b", [[2, 0], [3, 4]], [2, 0])]:
        cli.text(f"argmax --dim 1 -o {name}.partial", stdin=json.dumps(columns).encode())
        table = json.dumps({"x": [row[0] for row in columns], "g": groups}).encode()
        cli.text(f"segment_reduce --index g -o g{name}.partial", stdin=table)
    assert cli.json("merge a.partial b.partial --dim 1") == [1, 0]
    assert cli.json("merge ga.partial gb.partial") == {"x": [9, 0, 2]}


def test_what_cannot_be_merged_is_named(cli, tmp_path):
    files = write(tmp_path, [1, 2])
    cli.text(f"sum {files} -o sum.partial")
    cli.text(f"mean {files} -o mean.partial")
    assert "tdreduce: mean.partial: " in cli.error(REFUSED, "merge sum.partial mean.partial")
    assert "a: holds tensors" in cli.error(BAD_INPUT, "merge sum.partial a")
    assert "only merge takes" in cli.error(BAD_INPUT, "sum sum.partial")
    assert "median" in cli.error(REFUSED, f"median {files} -o median.partial")
    assert "takes no --skip-nan" in cli.error(USAGE, "merge sum.partial --skip-nan")
    whole = (tmp_path / "sum.partial").read_bytes()
    for size in range(0, len(whole), 7):
        (tmp_path / "cut.partial").write_bytes(whole[:size])
        done = cli.run("merge cut.partial")
        assert done.returncode in (BAD_INPUT, REFUSED), size
        assert done.stderr.startswith(b"tdreduce: cut.partial: "), size
