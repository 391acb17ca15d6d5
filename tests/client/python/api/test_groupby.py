"""groupby on every route, first and last, and softmax within segments."""

import datetime
import json

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce
from tdreduce import InvalidArgumentError, ServerPath, TensorSpec

ROWS = 60
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 3))
POOLS = {
    "int64": np.array([2**63 - 1, -(2**63), 0, 10**15]),
    "uint64": np.array([2**64 - 1, 2**63, 5], np.uint64),
    "bool": np.array([True, False]),
    "float": np.float32([0.1, -np.inf, 3]),
    "text": np.array(["zürich", "", "z", "Zoo", "東京", "😀", "zü"]),
    "swapped text": np.array(["ĀB", "AĀ", "ÿ"], ">U2"),
    "days": np.array(["2026-01-01", "1969-12-31", "2026-01-02"], "M8[D]"),
    "durations": np.array([5, -5, 0], ">m8[ms]"),
}


def draw(kind):
    return POOLS[kind][np.random.default_rng(1).integers(len(POOLS[kind]), size=ROWS)]


def check(groups, by, x=X):
    keys, results = groups
    assert_array_equal(keys, np.unique(by))
    rows = [x[by == key] for key in np.unique(by)]
    assert_allclose(results["mean"], [each.mean(0) for each in rows], rtol=1e-12)
    assert_array_equal(results["last"], [each[-1] for each in rows])


@pytest.mark.parametrize("kind", POOLS)
def test_keys_of_every_kind(client, outlining_client, kind):
    by = draw(kind)
    for each in (client, outlining_client):
        groups = each.groupby(X, by, ["mean", "last"])
        check(groups, by)
        assert groups.keys.dtype == by.dtype.newbyteorder("=")
    check(client.groupby(X[::2], by[::2], ["mean", "last"]), by[::2], X[::2])


@pytest.mark.parametrize("kind", POOLS)
def test_keys_in_files(client, data_server, data_root, kind):
    by = draw(kind)
    np.save(data_root / "by.npy", by)
    for day, rows in enumerate([slice(0, 2), slice(2, None)]):
        own = np.array(by[rows].tolist()) if "text" in kind else by[rows]  # Widths differ.
        np.savez_compressed(data_root / f"day{day}.npz", x=X[rows], **{"meta.by": own})
    with tdreduce.Client(data_server.address) as remote:
        for each, name in [(remote, ServerPath), (client, lambda x: tdreduce.open(data_root / x))]:
            keys, results = each.groupby(name("day*.npz"), "meta.by", ["mean", "last"])
            assert list(results["mean"]) == ["x"]
            check((keys, {op: result["x"] for op, result in results.items()}), by)
            check(each.groupby(X, name("by.npy"), ["mean", "last"]), by)
        check(remote.groupby(X, ServerPath("day*.npz", key="meta.by"), ["mean", "last"]), by)


def test_text_in_json(client, data_server, data_root):
    rows = [{"at": {"city": city}, "x": x} for city, x in [("b", 1), (None, 2), ("é", 4), ("b", 8)]]
    (data_root / "rows.json").write_text(json.dumps(rows))
    with tdreduce.Client(data_server.address) as remote:
        for each, data in [(remote, ServerPath("rows.json")), (client, data_root / "rows.json")]:
            for by in ("at.city", ("at", "city")):
                keys, sums = each.groupby(data, by, "sum")
                assert (keys.tolist(), sums["x"].tolist()) == (["", "b", "é"], [2, 9, 4])


def test_missing_keys_are_one_group_that_comes_first(client):
    x, day = [1, 2, 4, 8], datetime.date(2026, 1, 1)
    assert client.groupby(x, ["b", None, float("nan"), "a"], "sum") == ([None, "a", "b"], [6, 8, 1])
    assert client.groupby(x, [day, None, day, day], "sum") == ([None, day], [2, 13])
    for by in (np.array([day, "NaT", "NaT", day], "M8[D]"), np.array([1, np.nan, -np.nan, 1])):
        keys, sums = client.groupby(x, by, "sum")
        assert (keys[0] != keys[0], keys[1], sums) == (True, by[0], [6, 9])


def test_pythons_objects_as_keys(client):
    assert client.groupby([1, 2, 4], [10**30, -1, 10**30], "sum") == ([-1, 10**30], [2, 5])
    pairs = [("a", 2), ("a", 1), ("a", 2)]
    assert client.groupby([1, 2, 4], pairs, "sum") == ([("a", 1), ("a", 2)], [2, 5])
    assert client.groupby({"x": [1, 2], "k": ["b", "a"]}, "k", "sum") == (["a", "b"], {"x": [2, 1]})
    assert client.groupby(np.ones(0), [], "sum").keys == []


def test_a_mask_leaves_out_elements_and_no_group(client):
    data = {"x": np.array([1.0, 2, 4]), "k": np.array([[7], [9], [7]]), "ok": np.array([1, 0, 1])}
    keys, results = client.groupby(data, "k", ["mean", "count"], mask="ok", fill_value=-1)
    assert keys.tolist() == [7, 9]
    assert (results["mean"]["x"].tolist(), results["count"]["x"].tolist()) == ([2.5, -1], [2, 0])


def test_another_dim_of_equal_size_and_weights(client):
    x = np.arange(9.0).reshape(3, 3)
    means = client.groupby(x, [5, 1, 5], "mean", axis=1, weights=[1, 1, 3]).results
    assert_allclose(means, np.stack([x[:, 1], (x[:, 0] + 3 * x[:, 2]) / 4], 1))


def test_asyncio_and_validation(either, server, client):
    by = draw("text")
    check(either(server.address, lambda each: each.groupby(X, by, ["mean", "last"])), by)
    keys, spec = client.groupby(
        TensorSpec(X.shape, "float32"), draw("int64"), "var", validate_only=True
    )
    assert (keys, spec) == (TensorSpec((4,), "int64"), TensorSpec((4, 3), "float32"))


@pytest.mark.parametrize("kind", ["int64", "text"])
def test_dask(client, kind):
    x, by = dask.array.from_array(X, (25, 2)), draw(kind)
    keys, results = client.groupby(x, dask.array.from_array(by, 7), ["mean", "last", "softmax"])
    (results,) = dask.compute(results)
    check((keys, results), by)
    totals = [np.exp(X[by == key]).sum(0) for key in by]
    assert_allclose(results["softmax"], np.exp(X) / totals, rtol=1e-12)


def test_many_rows_and_keys_in_little_memory(start_server, tmp_path):
    rng = np.random.default_rng(2)
    ids = np.unique(rng.integers(-(2**62), 2**62, 50_000))
    numbers = rng.integers(len(ids), size=3_000_000)
    np.savez(tmp_path / "big.npz", k=ids[numbers], x=np.ones(len(numbers), np.int8))
    np.save(tmp_path / "distinct.npy", np.arange(len(numbers)))
    server = start_server(f"--data_root={tmp_path}", "--max_memory_mb=64")
    with tdreduce.Client(server.address) as client:
        with pytest.raises(tdreduce.LimitExceededError, match=r"more than \d+ different keys"):
            client.groupby(ServerPath("big.npz", key="x"), ServerPath("distinct.npy"), "sum")
        keys, sums = client.groupby(ServerPath("big.npz"), "k", "sum")
    assert_array_equal(keys, ids)
    assert_array_equal(sums["x"], np.bincount(numbers))


@pytest.mark.parametrize(
    ("by", "options", "cause"),
    [
        ([1, 2], {}, "has size 3, but there are 2 keys"),
        ("y", {}, "by: the input has no key 'y'"),
        (np.ones((3, 3), int), {}, r"by has the shape \[3, 3\]; expected one key for each row"),
        (np.int64(1), {}, r"by has the shape \[\]"),
        (None, {}, "by: cannot reduce"),
        ({"x": [1, 2, 3]}, {}, "by must be one tensor"),
        (["a", 1, "b"], {}, "the keys cannot be sorted"),
        (np.array(["a" * 3000] * 3), {}, "the limit is 8192 bytes"),
        (np.ma.masked_array([1, 2, 3], [0, 1, 0]), {}, "has a mask"),
        ([1, 2, 3], {"ops": "cumsum"}, "cumsum is not available for segments"),
        ([1, 2, 3], {"ops": {"keys": "sum"}}, 'a reduction is named "keys"'),
        ([1, 2, 3], {"out": np.ones(3)}, "out does not go with groupby"),
        ([1, 2, 3], {"return_partial": True}, "unknown option 'return_partial'"),
    ],
)
def test_bad_input(client, by, options, cause):
    with pytest.raises(tdreduce.Error, match=cause):
        client.groupby({"x": np.ones(3)}, by, **{"ops": "sum", **options})


def test_bad_keys_in_files(client, tmp_path):
    for name, by in {"a": ["x"], "b": [1], "c": np.array([b"\xff"]), "d": [["x", "y"]]}.items():
        np.savez(tmp_path / f"{name}.npz", x=[1.0], by=by)
    np.savez(tmp_path / "e.npz", x=[1.0], by=[[1, 2]])
    for names, cause in {
        "[ab]": "its keys are numbers, but those of .*a.npz are text",
        "c": "not text in UTF-8",
        "d": "expected one for each row",
        "e": "expected one for each row",
    }.items():
        with pytest.raises(InvalidArgumentError, match=cause):
            client.groupby(tdreduce.open(tmp_path / f"{names}.npz"), "by", "sum")


def test_first_and_last(client):
    x = np.array([[np.nan, 1, 2], [3, 4, np.nan]])
    assert_array_equal(client.first(x, 1), [np.nan, 3])
    assert_array_equal(client.last(x, 0, skip_nan=True), [3, 4, 2])
    assert client.last([2**63 - 1, 2**62 + 1, 0], mask=[1, 1, 0]) == 2**62 + 1
    assert client.first({"a": np.ones(0), "b": [5, 6]}, reduce=True) == 5
    assert client.stream([x[:, 1], x[0], x[:0, 0]], ["first", "last"]) == {"first": 1, "last": 2}
    with pytest.raises(InvalidArgumentError, match="set fill_value"):
        client.first([1, 2], mask=[0, 0])


def test_gradients_go_to_the_element_that_was_taken(client):
    x, valid = np.ones((2, 3)), np.array([[1, 1, 0], [0, 1, 1]], bool)

    def gradient(function):
        return client.value_and_grad(lambda y: function(y).sum(), x, argnums=0)[1].tolist()

    assert gradient(lambda y: y.last(1, mask=valid)) == [[0, 1, 0], [0, 0, 1]]
    assert gradient(lambda y: y.first(mask=valid)) == [[1, 0, 0], [0, 0, 0]]
    assert gradient(lambda y: y.segment_reduce([1, 0, 1], "first", dim=1)) == [[1, 1, 0]] * 2
