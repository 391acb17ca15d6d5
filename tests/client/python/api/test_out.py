"""`out=`, which writes results into the caller's own tensors and dicts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tdreduce import InvalidArgumentError

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_a_tensor_is_overwritten_and_returned(client):
    wide = np.zeros((3, 2))
    column = wide[:, 1]
    assert client.mean(X, dim=0, out=column) is column
    assert_array_equal(wide, [[0, 1.5], [0, 2.5], [0, 3.5]])


def test_a_dict_gains_the_keys_that_it_lacks_and_keeps_its_others(client):
    inner = np.zeros(2)
    out = {"other": "kept", "nested": {"b": inner}}
    assert client.sum({"a": X, "nested": {"b": -X, "label": "x"}}, dim=1, out=out) is out
    assert (out["other"], out["nested"]["label"], out["nested"]["b"] is inner) == (
        "kept",
        "x",
        True,
    )
    assert (out["a"].tolist(), inner.tolist()) == ([3, 12], [-3, -12])


def test_it_is_laid_out_like_any_methods_result(client):
    pair = np.zeros(2), np.zeros(2, np.int64)
    client.max(X, dim=1, out=pair)
    assert_array_equal(pair, [[2, 5], [2, 2]])
    named = {"sum": np.zeros(3), "amax": np.zeros(3)}
    client.stream([X, X], ["sum", "amax"], dim=0, out=named)
    assert_array_equal(list(named.values()), [[6, 10, 14], [3, 4, 5]])
    target = np.ones(2)
    client.scatter_reduce(target, 0, [1, 1], [2, 3], out=target)
    assert_array_equal(target, [1, 6])


def test_results_by_name_leave_alone_an_entry_with_a_key_of_the_data(client):
    data, kept = {"a": np.ones((2, 1 << 18))}, np.zeros(1 << 18)
    out = client.stats(data, ["sum"], 0, out={"a": kept})
    assert (out["sum"]["a"] == 2).all()
    out = client.segment_reduce(data, [0, 0], ["sum"], out={"a": kept.reshape(1, -1)})
    assert (out["sum"]["a"] == 2).all()
    assert not kept.any()


@pytest.mark.parametrize("layout", ["apart", "the input", "shifted", "stacked", "swapped keys"])
def test_a_large_one_may_overlap_the_input(client, layout):
    memory = np.random.default_rng(0).random((3, 1024, 1024))
    data = {"a": memory[0], "b": memory[1]}
    expected = {key: leaf.cumsum(0) for key, leaf in data.items()}
    if layout == "stacked":
        data = {key: list(leaf) for key, leaf in data.items()}
    out = {
        "apart": {"a": memory[2], "b": np.zeros((1024, 1024))},
        "shifted": {"a": memory.reshape(-1, 1024)[600:1624], "b": memory[2]},
        "swapped keys": {"b": memory[2], "a": np.zeros((1024, 1024))},
    }.get(layout, {"a": memory[1], "b": memory[0]})
    client.cumsum(data, dim=0, out=out)
    for key in "ab":
        assert_allclose(out[key], expected[key], rtol=1e-12)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (np.zeros(2), r"out at the key 'b' has the shape \[2\], but the result has \[3\]"),
        (np.zeros(3, int), "has the dtype int64, which cannot hold the result's float32"),
        (np.broadcast_to(0.0, 3), "cannot be written"),
        ({"c": np.zeros(3)}, "is a dict, but the result is a ndarray"),
    ],
)
def test_nothing_is_written_unless_all_fits(client, second, cause):
    first = np.zeros(3)
    with pytest.raises(InvalidArgumentError, match=cause):
        client.mean({"a": X, "b": X}, dim=0, out={"a": first, "b": second})
    assert not first.any()


def test_a_partial_has_no_out(client):
    with pytest.raises(InvalidArgumentError, match="out does not go with return_partial"):
        client.stats(X, ["sum"], return_partial=True, out={})
