"""ServerPath, in every method that takes data."""

import asyncio
import json
import pickle
from pathlib import PurePosixPath

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce
from tdreduce import InvalidArgumentError, ServerPath
from tdreduce._transport.remote.transport import RemoteTransport

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(4, 4)), rng.normal(size=4)
VALID, GROUP = np.array([1, 0, 1, 1]), np.array([1, 0, 1, 2])
TABLE = ServerPath("table.npz")


def column(key):
    return ServerPath("table.npz", key=key)


@pytest.fixture
def remote(data_server, data_root):
    np.savez(data_root / "table.npz", x=X, y=Y, valid=VALID, group=GROUP)
    nested = {"obs": {"a": [1, 2], "b": [3, 5]}, "next": {"c": [7, 9]}, "r": [0, 1]}
    (data_root / "nested.json").write_text(json.dumps(nested))
    for day in range(3):
        np.savez(data_root / f"day{day}.npz", x=X + day)
    with tdreduce.Client(data_server.address, timeout=60) as connected:
        yield connected


def test_reductions(remote):
    assert remote.capabilities().has_data_root
    stats = remote.stats(TABLE, ["mean", "median"], dim=0)
    assert list(stats["mean"]) == ["x", "y", "valid", "group"]
    assert_allclose(stats["mean"]["x"], X.mean(0))
    assert_allclose(stats["median"]["y"], np.median(Y))
    assert remote.last_metrics.read_bytes > X.nbytes
    assert_allclose(remote.cumsum(column("x"), dim=1), X.cumsum(1))
    assert_array_equal(remote.max(column("x"), dim=1).indices, X.argmax(1))
    assert remote.sum(column("x"), dim=0, validate_only=True) == tdreduce.TensorSpec((4,), float)


def test_choosing_keys(remote):
    nested = ServerPath(PurePosixPath("nested.json"))
    expected = {"obs": {"b": 8}, "r": 1}
    assert remote.sum(nested, exclude=[("obs", "a"), "next"]) == expected
    assert remote.sum(nested, select=["*.b", "r"]) == expected
    assert remote.sum(ServerPath("nested.json", select=["obs", "r"], exclude="obs.a")) == expected
    assert remote.sum(ServerPath("nested.json", key="obs"), exclude="a") == {"b": 8}
    for key in ["next.c", ("next", "c")]:
        assert remote.sum(ServerPath("nested.json", key=key)) == 16
    assert remote.sum(nested, select="r", key_transform=str.upper) == {"R": 1}


def test_batch_dims(remote):
    batched = ServerPath("table.npz", select=["x", "y"], batch_dims=1)
    assert_allclose(remote.sum(batched, dim="feature")["x"], X.sum(1))
    assert_allclose(remote.sum(batched, dim=-1)["x"], X.sum(0))
    named = remote.sum(TABLE, dim="time", batch_size=[4], names=["time"])
    assert_allclose(named["x"], X.sum(0))


def test_operands_on_either_side(remote):
    weights = np.arange(4.0)
    expected = np.average(Y, weights=weights * VALID)
    assert_allclose(remote.mean(column("y"), mask=column("valid"), weights=weights), expected)
    assert_allclose(
        remote.mean(Y, mask=VALID, weights=column("group")), (Y[0] + Y[2] + 2 * Y[3]) / 4
    )
    by_key = remote.mean(TABLE, select="y", mask="valid", weights=weights)
    assert_allclose(by_key["y"], expected)
    own = remote.sum(ServerPath("nested.json"), weights=ServerPath("nested.json"), exclude="obs")
    assert own == {"next": {"c": 130}, "r": 1}


def test_a_large_upload_beside_files(remote):
    large = rng.normal(size=(1 << 16, 4))
    found = remote.sum({"far": column("x"), "near": large}, dim=1, mask=column("valid"))
    assert_allclose(found["far"], X @ VALID)
    assert_allclose(found["near"], large @ VALID, atol=1e-12)


def test_segments_and_scatter(remote):
    sums = np.bincount(GROUP, Y)
    assert_allclose(remote.segment_reduce(column("y"), column("group")), sums)
    assert_allclose(remote.scatter_reduce(np.ones(3), 0, column("group"), column("y")), 1 + sums)
    assert_allclose(remote.scatter_reduce(column("y"), 0, [2], [1.0]), Y + np.eye(4)[2])


def test_expressions(remote):
    found = remote.evaluate(lambda t, w: (t["x"] * w).sum(dim=1) - t["y"], TABLE, np.arange(4.0))
    assert_allclose(found, X @ np.arange(4) - Y)
    value, gradient = remote.value_and_grad(lambda y: y.square().sum(), column("y"), argnums=0)
    assert_allclose(value, Y @ Y)
    assert_allclose(gradient, 2 * Y)
    with pytest.raises(InvalidArgumentError, match="must be an argument"):
        remote.evaluate(lambda y: y * column("y"), Y)


def test_several_files(remote):
    days = [ServerPath(f"day{day}.npz") for day in range(3)]
    assert_allclose(remote.mean(days, dim=0, weights=[1, 0, 3])["x"], X + 1.5)
    assert_allclose(remote.mean(ServerPath("day*.npz", join="stack"), dim=0)["x"], X + 1)
    joined = ServerPath("day0.npz", "day[12].npz", join="concat")
    assert_allclose(remote.mean(joined, dim=0)["x"], X.mean(0) + 1)
    for unlike in [ServerPath("day*.npz"), ServerPath("day1.npz", select="x"), X]:
        with pytest.raises(InvalidArgumentError, match="is stacked"):
            remote.mean([days[0], unlike])


def test_streams_and_partials(remote):
    days = [ServerPath("day0.npz"), {"x": X + 1}, ServerPath("day2.npz")]
    rows = np.concatenate([X, X + 1, X + 2])
    assert_allclose(remote.stream(iter(days), ["var"], dim=0)["var"]["x"], rows.var(0, ddof=1))
    kept = remote.stream(days, ["sum"], dim=1, mask=lambda _: np.ones((4, 4)))
    assert_allclose(kept["sum"]["x"], rows.sum(1))
    partials = [remote.stats(day, ["mean"], dim=0, return_partial=True) for day in days]
    assert_allclose(remote.merge(partials)["mean"]["x"], rows.mean(0))


def test_describe(remote):
    assert_allclose(remote.describe(TABLE)["x"]["std"], X.std(ddof=1))


def test_asyncio(remote):
    async def main():
        async with tdreduce.AsyncClient(remote.address) as connected:
            return await connected.sum(column("y"))

    assert_allclose(asyncio.run(main()), Y.sum())


def test_an_unreadable_entry_must_be_left_out(remote, data_root):
    np.savez(data_root / "text.npz", x=[1, 2], label=["a", "b"])
    with pytest.raises(InvalidArgumentError, match=r"'label'.*exclude"):
        remote.sum(ServerPath("text.npz"))
    assert remote.sum(ServerPath("text.npz"), exclude="label") == {"x": 3}
    table = remote.describe(ServerPath("text.npz"))
    assert (list(table), list(table.skipped)) == (["x"], ["label"])


def test_files_that_gain_a_key_after_they_were_inspected(remote, data_root, monkeypatch):
    compute = RemoteTransport.compute

    def change_first(*arguments):
        np.savez(data_root / "day0.npz", x=X, late=Y)
        return compute(*arguments)

    monkeypatch.setattr(RemoteTransport, "compute", change_first)
    with pytest.raises(InvalidArgumentError, match="changed during the call"):
        remote.sum(ServerPath("day0.npz"), reduce=True)


def test_errors(remote, server):
    with pytest.raises(InvalidArgumentError, match=r"missing\.npy"):
        remote.sum(ServerPath("missing.npy"))
    with pytest.raises(InvalidArgumentError, match="outside"):
        remote.sum(ServerPath("../x.npy"))
    with pytest.raises(InvalidArgumentError, match="must be an argument"):
        remote.sum([{"a": TABLE, "b": 1.0}])
    with tdreduce.Client(server.address) as plain, pytest.raises(tdreduce.Error, match="data_root"):
        plain.sum(TABLE)


def test_a_local_client_has_no_server(local_client):
    with pytest.raises(InvalidArgumentError, match=r"own process.*pathlib\.Path"):
        local_client.sum(TABLE)


@pytest.mark.parametrize(
    "make",
    [
        ServerPath,
        lambda: ServerPath(b"x"),
        lambda: ServerPath(["a", "b"]),
        lambda: ServerPath("\udc80"),
        lambda: ServerPath("x", select=[]),
        lambda: ServerPath("x", exclude=[1]),
        lambda: ServerPath("x", join="zip"),
        lambda: ServerPath("x", orient="rows"),
        lambda: ServerPath("x", batch_dims=1.5),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(InvalidArgumentError):
        make()


def test_it_is_a_plain_value():
    path = ServerPath("a", "b", select="w*", batch_dims=0)
    assert repr(path) == "ServerPath('a', 'b', select=('w*',), batch_dims=0)"
    assert pickle.loads(pickle.dumps(path)) == path
