"""Results that would change if a large call were cut into independent pieces, and its memory."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce

# The size of each input in test_expressions_and_gradients_in_bounded_memory.
MIB = 1024 if os.environ.get("TDREDUCE_LONG_TESTS") else 160


def test_a_long_cumsum_comes_back_from_past_the_range(client):
    x = np.zeros(6_000_000)
    x[:2], x[-1] = 1e308, -1e308
    got = client.cumsum(x)
    assert (got[0], got[-1]) == (1e308, 1e308)
    assert np.isposinf(got[1:-1]).all()


def test_a_long_cumprod_that_meets_a_zero_past_the_range(client):
    x = np.ones(2_000_000)
    x[:2], x[-5] = 1e200, 0
    got = client.cumprod(x)
    assert np.isposinf(got[1:-5]).all()
    assert got[-5:].tolist() == [0] * 5


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 1e30, 0])
def test_special_values_in_long_rows(client, special):
    x = np.ones((2, 700_000), np.float32)
    x[0, 600_000] = x[1, 100:] = special
    wide = x.astype(float)
    with np.errstate(all="ignore"):
        shares = np.exp(wide - wide.max(1, keepdims=True))
        assert_allclose(client.softmax(x, 1), shares / shares.sum(1, keepdims=True), 2e-7)
        assert_allclose(client.cumsum(x, 1), wide.cumsum(1), 2e-7)
    assert_array_equal(client.cummax(x, axis=1), np.maximum.accumulate(x, 1))


def test_the_same_bits_alone_beside_others_and_from_the_cli(
    client, small_client, server, build_dir, run, tmp_path
):
    x = np.random.default_rng(0).standard_normal((10_000, 1024))
    alone = client.var(x, 0)
    assert_allclose(alone, x.var(0, ddof=1), 1e-13)
    rows = tdreduce.Reduction("amax", dim=1)
    for ops in (["var", "median"], ["mean", "std", "var", "amin"], {"var": "var", "rows": rows}):
        assert_array_equal(client.stats(x, ops, 0)["var"], alone)
    assert_array_equal(small_client.var(np.asfortranarray(x), 0), alone)

    np.save(tmp_path / "x.npy", x)
    cli = (build_dir / "bin/tdreduce", "var", "x.npy", "--dim", "0", "-o", "var.npy")
    run(*cli, "--server", server.address, cwd=tmp_path)
    assert_array_equal(np.load(tmp_path / "var.npy"), alone)


def test_partials_with_keys_of_their_own_merge_in_one_call(client, relay):
    shards = [{f"{n}.{k}": np.full((2, 8), n + k) for k in range(50)} for n in range(170)]
    partials = [client.stats(shard, ["mean", "var"], 0, return_partial=True) for shard in shards]
    front = relay()
    with tdreduce.Client(front.address) as merging:
        means = merging.merge(partials)["mean"]
    assert [(key, mean[0]) for key, mean in means.items()] == [
        (key, leaf[0, 0]) for shard in shards for key, leaf in shard.items()
    ]
    (sizes,) = front.sizes("Compute")
    assert sum(sizes) < 1.01 * sum(len(bytes(each)) for each in partials)


def checkpoint(seed):
    rng = np.random.default_rng(seed)
    shapes = {"embedding": (6000, 768), "bias": (768,), **{f"h.{n}": (768, 768) for n in range(4)}}
    return {key: rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}


@pytest.fixture
def modest_client(start_server):
    """A client of a server with only 128 MiB of memory for its calls."""
    with tdreduce.Client(start_server("--max_memory_mb=128").address) as client:
        yield client


def test_expressions_over_checkpoints(modest_client):
    a, b = checkpoint(0), checkpoint(1)
    kurtoses, differences = modest_client.evaluate(
        lambda a, b: (((a - a.mean()) ** 4).mean() / a.var(correction=0) ** 2, a - b), a, b
    )
    for key, leaf in a.items():
        centred = leaf - leaf.mean(dtype=float)
        assert_allclose(kurtoses[key], (centred**2 * centred**2).mean() / centred.var() ** 2, 2e-7)
        assert_array_equal(differences[key], leaf - b[key])


def test_the_mean_of_models_that_come_one_to_a_batch(start_server):
    a, b = checkpoint(0), checkpoint(1)
    batches = ({key: leaf[None] for key, leaf in model.items()} for model in (a, b))
    with tdreduce.Client(start_server("--max_memory_mb=256").address) as client:
        means = client.stream(batches, ["mean"], 0)["mean"]
    for key in a:
        assert_array_equal(means[key], (a[key] + b[key]) / 2)


def test_expressions_and_gradients_in_bounded_memory(start_server):
    """Each input is larger than the server's memory. Their rows repeat, so they take none here."""
    server = start_server("--max_memory_mb=128")
    row_x, row_y = np.random.default_rng(0).standard_normal((2, 2**18), np.float32)
    x, y = (np.broadcast_to(row, (MIB, 2**18)) for row in (row_x, row_y))
    with tdreduce.Client(server.address) as client:
        deviation = client.evaluate(lambda x, y: ((x - y) - (x - y).mean()).abs().mean(), x, y)
        total, (gradient,) = client.value_and_grad(lambda x: x.square().sum(), x)
    difference = row_x.astype(float) - row_y
    assert_allclose(deviation, abs(difference - difference.mean()).mean(), 2e-7)
    assert_allclose(total, MIB * (row_x.astype(float) ** 2).sum(), 2e-7)
    assert all((row == 2 * row_x).all() for row in gradient)
    assert server.peak_resident_mib() < 200
