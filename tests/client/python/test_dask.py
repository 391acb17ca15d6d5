"""Dask arrays: any chunks and dims, and a real cluster that loses a server."""

import re
import signal
import time
import uuid
from pathlib import Path

import dask
import dask.array as da
import distributed
import numpy as np
import pytest

import tdreduce

OPS = ["mean", "var", "amin", "argmax", "logsumexp"]
DATA = np.random.default_rng(0).integers(0, 50, (20, 6, 5)).astype(float)  # With ties.


def computed(results):
    """Computes lazy results on this thread. 0-D arrays become scalars, as NumPy's results are."""
    (results,) = dask.compute(results, scheduler="synchronous")
    return scalars(results)


def scalars(results):
    if isinstance(results, dict):
        return {key: scalars(each) for key, each in results.items()}
    return results[()] if isinstance(results, np.ndarray) else results


@pytest.mark.parametrize("chunks", [-1, (2, 6, 5), (7, 4, 2), ((0, 19, 1), (6,), (3, 0, 2))])
@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2), ()])
def test_any_chunks_and_dims(client, assert_same, chunks, axis):
    keepdims = axis == 1
    lazy = client.stats(da.from_array(DATA, chunks), OPS, axis=axis, keepdims=keepdims)
    got = computed(lazy)
    assert_same(got, client.stats(DATA, OPS, axis=axis, keepdims=keepdims))
    assert_same(got["mean"], DATA.mean(axis, keepdims=keepdims))
    for op in OPS:
        assert (lazy[op].shape, lazy[op].dtype) == (got[op].shape, got[op].dtype)


@pytest.mark.parametrize(
    "options",
    [
        {"dim": 0, "batch_size": [20]},
        {"dim": "feature", "batch_size": [20], "reduce": True},
        {"reduce": True},
        {"group_depth": 1},
        {"group_depth": 1, "group_separator": "o"},
        {"group_depth": 2, "group_separator": "o"},
    ],
)
def test_a_dict(client, assert_same, options):
    plain = {"x": DATA, "more": {"y": DATA[:, 0].astype(np.int8), "z": DATA[:, 1, 1]}, "id": "a"}
    lazy = {**plain, "x": da.from_array(DATA, 4)}
    lazy["more"] = {**plain["more"], "y": da.from_array(plain["more"]["y"], (9, 2))}
    ops = [*OPS, "median"]
    assert_same(computed(client.stats(lazy, OPS, **options)), client.stats(plain, OPS, **options))
    assert_same(computed(client.stats(lazy, ops, **options)), client.stats(plain, ops, **options))


def test_masks_and_weights(client, assert_same):
    x, weights = da.from_array(DATA, (6, 4, 5)), np.arange(20)
    got = client.var(
        x, axis=0, mask=da.from_array(DATA[0] > 9, 2), weights=da.from_array(weights, 3)
    )
    assert_same(computed(got), client.var(DATA, axis=0, mask=DATA[0] > 9, weights=weights))


def test_ops_that_need_whole_rows(client, assert_same):
    x = da.from_array(DATA, (6, 4, 2))
    assert_same(computed(client.quantile(x, [0.2, 0.7], 0)), np.quantile(DATA, [0.2, 0.7], 0))
    assert_same(computed(client.cumsum(x, 1)), DATA.cumsum(1))
    assert_same(computed(client.softmax(x, (0, 2))), client.softmax(DATA, (0, 2)))


def test_segments(client, assert_same):
    x, index = da.from_array(DATA, (3, 4, 5)), np.arange(20) % 7
    expected = client.segment_reduce(DATA, index, OPS)
    assert_same(computed(client.segment_reduce(x, index, OPS)), expected)
    assert_same(computed(client.segment_reduce(x, da.from_array(index, 8), OPS, 7)), expected)


def test_blocks_and_results_past_the_message_limit(small_client, assert_same):
    x = np.random.default_rng(0).standard_normal((4, 150_000))
    lazy = da.from_array(x, (2, -1))
    for axis in (0, 1, None):
        assert_same(computed(small_client.var(lazy, axis=axis)), x.var(axis, ddof=1))


def test_the_bits_do_not_depend_on_the_schedule(client):
    x = da.random.default_rng(0).standard_normal(10_000, chunks=137)
    lazy = client.var(x)
    assert lazy.compute(scheduler="threads", num_workers=4) == computed(lazy)


def test_nothing_is_computed_before_it_is_asked_for(client):
    def fail(block):
        raise KeyError("computed")

    lazy = client.all({"x": da.ones(4, chunks=2).map_blocks(fail, meta=np.ones(0))})
    with pytest.raises(KeyError, match="computed"):
        lazy.compute(scheduler="synchronous")


def test_mistakes_are_found_at_once(client):
    x = da.from_array(DATA, 4)
    for call, complaint in [
        (lambda: client.sum(x, 3), "out of range"),
        (lambda: client.sum(x[x > 0]), "compute_chunk_sizes"),
        (lambda: client.sum(DATA, mask=x > 0), r"compute\(\)"),
        (lambda: client.stats(x, ["sum"], return_partial=True), "does not take Dask"),
        (lambda: client.scatter_reduce(x, 0, DATA.astype(int), x), "does not take Dask"),
        (lambda: client.segment_reduce(x, da.arange(20)), "num_segments"),
    ]:
        with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
            call()


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes on loopback."""
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as local,
        distributed.Client(local, set_as_default=False) as connected,
    ):
        yield connected


def served(server):
    """How many calls it has answered. At the debug level it logs each."""
    return len(re.findall(r"\b(Reduce|Compute)\b", server.log.read_text()))


def unread_bytes(server):
    """The most bytes that one of its sockets has received and the server has not read."""
    port = f":{int(server.address.rpartition(':')[2]):04X}"
    tables = [path.read_text() for path in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return max(int(row[4].partition(":")[2], 16) for row in rows if row[1].endswith(port))


@pytest.mark.parametrize("kills", [False, True], ids=["both servers", "one server killed"])
def test_a_cluster_over_two_servers(cluster, start_server, wait_until, tmp_path, kills):
    doomed, survivor = (start_server("--log_level=debug") for _ in range(2))
    x = np.random.default_rng(0).standard_normal((6400, 16)) + 1e6
    blocks, go_on = 64, tmp_path / "go_on"

    def pause_halfway(block):
        """Whatever order the blocks come in, those of the second half wait for the test."""
        (tmp_path / f"block-{uuid.uuid4()}").touch()
        is_late = len(list(tmp_path.glob("block-*"))) > blocks // 2
        while is_late and not go_on.exists():
            time.sleep(0.01)
        return block

    lazy = da.from_array(x, (len(x) // blocks, 16)).map_blocks(pause_halfway, meta=x[:0])
    # Without retries of the client's own, it is Dask that repeats what fails.
    with tdreduce.Client(f"ipv4:{doomed.address},{survivor.address}", retries=0) as client:
        results = client.stats(lazy, ["mean", "var", "argmax"], 0)
    pending = cluster.compute(list(results.values()), retries=3)
    try:
        wait_until(lambda: min(served(doomed), served(survivor)) >= 8)
        if kills:
            doomed.process.send_signal(signal.SIGSTOP)
        before = served(doomed), served(survivor)
        assert sum(before) < blocks
        go_on.touch()
        if kills:
            wait_until(lambda: unread_bytes(doomed) > 1000)  # It takes a call down with it.
            assert not any(each.done() for each in pending)
    finally:
        go_on.touch()
        if kills:
            doomed.kill()

    mean, var, argmax = cluster.gather(pending)
    np.testing.assert_allclose(mean, x.astype(np.longdouble).mean(0).astype(float), rtol=1e-15)
    np.testing.assert_allclose(var, (x - 1e6).var(0, ddof=1), rtol=1e-13)
    np.testing.assert_array_equal(argmax, x.argmax(0))
    if kills:
        assert served(survivor) - before[1] >= blocks // 2
        assert "UnavailableError" in str(cluster.get_worker_logs())
    else:
        assert served(doomed) > before[0]
