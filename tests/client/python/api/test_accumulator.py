"""Batches that are pushed in, against NumPy on all of them at once."""

import asyncio
import collections
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tdreduce
from tdreduce import InvalidArgumentError, Partial, Reduction

X = np.random.default_rng(0).normal(1000, 1, size=(600, 3))
OPS = ["mean", "var", "argmax", "count"]


def expected(x):
    return {
        "mean": x.mean(0),
        "var": x.var(0, ddof=1),
        "argmax": x.argmax(0),
        "count": np.full(3, len(x)),
    }


def test_results_so_far_from_a_buffer_that_is_used_again(client, assert_same):
    running = client.accumulator(OPS, dim=0)
    buffer = np.empty((2, 3))
    for row in range(0, len(X), 2):  # Enough for the waiting partials to be merged on the way.
        buffer[:] = X[row : row + 2]
        running.update(buffer)
        if row in (0, 10):
            assert_same(running.result(), expected(X[: row + 2]))
    buffer[:] = np.nan
    assert_same(running.result(), expected(X))
    assert len(running._partials._partials) < len(X) / 4


def test_saving_and_asking_change_no_bit(client, tmp_path):
    straight, monday = client.accumulator(OPS, dim=0), client.accumulator(OPS, dim=0)
    batches = np.split(X, 12)
    for batch in batches:
        straight.update(batch)
    for batch in batches[:5]:
        monday.update(batch)
        monday.result()
    monday.partial().save(tmp_path / "monday.partial")
    resumed = client.accumulator(OPS, dim=0, resume=Partial.load(tmp_path / "monday.partial"))
    for tuesday in (resumed, pickle.loads(pickle.dumps(monday))):
        assert tuesday.result()["count"].tolist() == [250] * 3
        for batch in batches[5:]:
            tuesday.update(batch)
        np.testing.assert_equal(tuesday.result(), straight.result())


def test_keys_may_come_one_at_a_time_and_numbers_count_as_rows(client, assert_same):
    running = client.accumulator(["mean", "max"])
    for step, loss in enumerate([4.0, 2.0, 3.0]):
        running.update({"loss": loss})
        running.update({"layer": {"out": X[: step + 1]}})
    rows = np.concatenate([X[:1], X[:2], X[:3]])
    assert_same(running.result()["mean"], {"loss": 3.0, "layer": {"out": rows.mean()}})
    assert running.result()["max"]["loss"] == 4


def test_masks_and_weights_of_a_batch_or_of_all(client):
    weighted = client.accumulator(["mean"])
    weighted.update(2.0, weights=3)
    weighted.update(6.0, weights=1)
    assert weighted.result() == {"mean": 3}
    for mask in ("valid", lambda batch: batch["valid"]):
        masked = client.accumulator(["sum"], select="x", mask=mask)
        masked.update({"x": [1, 2], "valid": [1, 0]})
        masked.update({"x": [10, 20], "valid": [1, 1]}, mask=[0, 1])
        assert masked.result() == {"sum": {"x": 21}}


def test_results_have_the_kind_of_the_batches_which_are_let_go(client):
    Step = collections.namedtuple("Step", "x y")
    running = client.accumulator({"top": Reduction("max")})
    batch = Step(X.copy(), np.arange(4))
    alive = weakref.ref(batch.x)
    running.update(batch)
    del batch
    gc.collect()
    assert alive() is None
    assert repr(running.result()["top"]) == repr(Step(X.max(), np.int64(3)))


@pytest.mark.parametrize(
    ("batch", "options", "cause"),
    [
        (np.ones((2, 4)), {}, "cannot join those before it.*does not continue"),
        (np.ones((2, 3), np.float32), {}, "the dtype is float32, but was float64"),
        ({"x": np.ones((2, 3))}, {}, "dim 0 is out of range"),
        (np.ones((2, 3)), {"mask": [1, 0, 1, 1]}, "cannot be broadcast"),
        (np.ones((2, 3)), {"weights": [1, 2]}, "weights"),
    ],
)
def test_a_bad_batch_is_refused_at_once_and_costs_nothing(
    client, assert_same, batch, options, cause
):
    running = client.accumulator(OPS, dim=0)
    for good in np.split(X[:300], 3):
        running.update(good)
    for _ in range(3):
        with pytest.raises(InvalidArgumentError, match=cause):
            running.update(batch, **options)
    running.update(X[300:])
    assert_same(running.result(), expected(X))


def test_a_batch_that_lacks_the_weights_of_those_before_is_refused_at_once(client):
    running = client.accumulator(["sum"])
    for value in (1.0, 2.0, 3.0):
        running.update(value, weights=10)
    with pytest.raises(InvalidArgumentError, match=r"cannot join.*it has no weights"):
        running.update(4.0)
    assert running.result() == {"sum": 60}


def test_bad_uses(client):
    with pytest.raises(InvalidArgumentError, match="no batch yet"):
        client.accumulator(["mean"]).result()
    with pytest.raises(InvalidArgumentError, match="median"):
        client.accumulator(["median"]).update(X)
    with pytest.raises(InvalidArgumentError, match="validate_only does not apply"):
        client.accumulator(["mean"], validate_only=True)
    with pytest.raises(InvalidArgumentError, match="resume has the ops"):
        client.accumulator(["mean"], resume=client.stats(X, ["var"], return_partial=True))
    with pytest.raises(tdreduce.UnsupportedTypeError, match=r"Partial\.load"):
        client.accumulator(["mean"], resume="monday.partial")
    by_row = client.accumulator(["mean"], dim=1)
    by_row.update(X)
    with pytest.raises(InvalidArgumentError, match="dim 0"):
        by_row.update(X)


@pytest.mark.parametrize("weights", [None, 1])
def test_threads_lose_no_batch(client, weights):
    total = client.accumulator(["sum"], dim=0)
    with ThreadPoolExecutor(4) as pool:
        # Rows this wide soon fill the room for waiting partials, so merges race with updates.
        list(pool.map(lambda n: total.update(np.full((1, 9000), n), weights=weights), range(60)))
    assert set(total.result()["sum"].tolist()) == {sum(range(60))}


def test_tasks_lose_no_batch(server):
    async def use():
        async with tdreduce.AsyncClient(server.address, timeout=60) as client:
            total = client.accumulator(["sum"])
            await asyncio.gather(*(total.update([n]) for n in range(8)))
            return await total.result()

    assert asyncio.run(use()) == {"sum": 28}
