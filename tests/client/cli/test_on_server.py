"""--on-server gives what the same command gives beside the files."""

import json

import numpy as np
import pytest

rng = np.random.default_rng(0)


@pytest.fixture
def remote(cli, data_server, data_root):
    """Fills the server's data root, and gives a Cli that runs in a folder without those files."""
    x = rng.normal(size=(4, 4))
    for day in range(2):
        columns = {"x": x + day, "half": np.float16([1, 2, 2, 9]), "group": [1, 0, 1, 2]}
        np.savez(data_root / f"day{day}.npz", valid=[1, 0, 1, 1], **columns)
    np.savez(data_root / "odd.npz", none=np.ones(0, int), x=x, label=["a"], last=[1, 5])
    for name, array in {"x": x, "none": x[:0], "row": x[0], "index": [2, 0, 0, 1]}.items():
        np.save(data_root / f"{name}.npy", array)
    (data_root / "rows.json").write_text(json.dumps({"v": {"0": 1.5, "1": 2, "2": 8}}))
    (data_root / "turned.json").write_text(json.dumps({"w": {"2": 1, "0": 0, "1": 3}}))
    return type(cli)(cli.binary, data_server.address, cli.folder)


@pytest.mark.parametrize(
    "command",
    [
        "describe day0.npz",
        "describe odd.npz",
        "describe none.npy",
        "describe odd.npz --zeros --quantiles 0.5 --histogram",
        "describe none.npy --zeros --quantiles 0.5 --histogram",
        "histogram,edges day0.npz --bins 3 --batch-dims 1 --mask valid --weights group",
        "topk,argtopk day0.npz --k 2 --batch-dims 1 --dim 0 --mask valid",
        "cumsum day0.npz --batch-dims 1 --dim 0 --reverse --discount 0.5 --reset valid",
        "mean,var day0.npz --dim 0",
        "mean 'day*.npz' --concat --batch-dims 1 --dim batch --mask valid --select x",
        "mean day0.npz day1.npz --stack --dim 0",
        "sum day0.npz --select half --select valid --weights valid",
        "mean row.npy --weights-file day0.npz --weights group",
        "mean rows.json --weights-file turned.json --weights w",
        "sum odd.npz --exclude label",
        "segment_reduce day0.npz --index group --reduce mean,count",
        "scatter_reduce row.npy --index-file index.npy --src-file row.npy --reduce amax",
    ],
)
def test_it_prints_the_same(remote, data_root, command):
    beside = type(remote)(remote.binary, remote.address, data_root).run(f"{command} --json")
    assert beside.returncode == 0, beside.stderr
    assert remote.text(f"{command} --json --on-server") == beside.stdout.decode()


def test_it_draws_the_same(remote, data_root):
    beside = type(remote)(remote.binary, None, data_root).text("histogram day0.npz")
    assert "█" in beside
    assert remote.text("histogram day0.npz --on-server") == beside


def test_output_is_written_here(remote, data_root):
    remote.text("cumsum x.npy --dim 0 --on-server -o out.npy")
    expected = np.load(data_root / "x.npy").cumsum(0)
    np.testing.assert_allclose(np.load(remote.folder / "out.npy"), expected)
    remote.text("sum x.npy --on-server -o out.partial")
    assert remote.json("merge out.partial") == pytest.approx(expected[-1].sum())


def test_errors(remote, server, data_root):
    assert "missing.npy" in remote.error(3, "sum missing.npy --on-server")
    assert "outside" in remote.error(3, "describe ../x.npy --on-server")
    assert "label" in remote.error(3, "sum odd.npz --on-server")
    assert "--data_root" in remote.error(4, f"sum x.npy --on-server --server {server.address}")
    (data_root / "whole.json").write_text("[0, 0, 0]")
    scatter = "scatter_reduce whole.json --index-file index.npy --src-file index.npy --reduce mean"
    assert "round the mean" in remote.error(4, f"{scatter} --on-server")
    for command in ["sum", "sum -", "merge a.partial", "info", "diff x.npy x.npy"]:
        assert "--on-server" in remote.error(2, f"{command} --on-server")


def test_info_tells_of_the_data_root(remote, server):
    assert remote.json("info")["has_data_root"] is True
    assert remote.json(f"info --server {server.address}")["has_data_root"] is False
