"""Several files at once, and partial results saved in files."""

import json
import resource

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
    assert_close(cli.json(command), expected)
    assert_close(cli.json(f"{command} --server {small_server.address}"), expected)


def test_more_shards_than_the_usual_limit_on_open_files(cli, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 512))

    names = [f"{i}.npy" for i in range(100)]
    for i, name in enumerate(names):
        np.save(tmp_path / name, np.array([i]))
    got = cli.json(f"amax --dim none {' '.join(names)}", preexec_fn=limit_files)
    assert got == list(range(100))


def write(folder, *values):
    for name, value in zip("abc", values, strict=False):
        (folder / name).write_text(json.dumps(value))
    return " ".join("abc"[: len(values)])


def test_files_without_a_key_in_common_are_one_dict(cli, tmp_path):
    files = write(tmp_path, {"h": {"0": [3, 4]}, "step": 1}, {"h": {"1": [[12]]}, "head": [5]})
    assert (
        cli.text(f"sum {files} --json").split()
        == json.dumps({"h": {"0": 7, "1": 12}, "step": 1, "head": 5}, indent=2).split()
    )
    assert cli.json(f"norm {files} --select h --across-leaves") == 13
    assert cli.json(f"sum {files} --select head") == {"head": 5}
    assert "a to b: no key matches" in cli.error(BAD_INPUT, f"sum {files} --select tail")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([{"x": [1], "y": [1]}, {"x": [1]}], 'b: lacks key "y" of a, but key "x" is in several'),
        ([{"x": [1]}, {"y": [1], "x": [1]}], 'a: lacks key "y" of b'),
        ([{"x": [1]}, {}, {"x": [1]}], 'b: lacks key "x" of a, but it is in several'),
        ([{"x": [1]}, {"x": [1.5]}], 'b: key "x": is float64, but int64 in a'),
        ([[[1]], [[1, 2]]], "b: shape [1, 2] cannot be joined along dim 0 to [1, 1] in a"),
        ([[[1]], [1]], "b: shape [1] cannot be joined"),
        ([{"step": 1}, {"step": 2}], 'a: key "step": is a scalar'),
        ([[1], {"x": [1]}], "b: holds keys, but one tensor in a"),
        ([[1], "text"], "b: "),
    ],
)
def test_files_that_do_not_go_together_are_named(cli, tmp_path, values, message):
    assert f"tdreduce: {message}" in cli.error(BAD_INPUT, f"sum {write(tmp_path, *values)}")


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


def test_partials_of_columns_and_of_segments(cli, tmp_path):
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
