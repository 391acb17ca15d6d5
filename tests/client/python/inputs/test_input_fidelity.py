"""Nothing is dropped, rounded or echoed on the way in, and only what is selected is loaded."""

import collections
import ctypes
import dataclasses
import enum
import os
import re
import sys
import types

import dask.array as da
import numpy as np
import pytest

import tdreduce

BIG = 2**63
EPISODES = [{"r": 1.0}, {"r": 3.0}]
Step = collections.namedtuple("Step", ["obs", "reward"])


@dataclasses.dataclass
class Box:
    content: object


@pytest.mark.parametrize(
    "numbers",
    [
        [5, BIG + 1, BIG + 2],
        (True, BIG + 1, BIG + 2),
        range(BIG - 1, BIG + 2),
        [np.int64(5), np.uint64(BIG + 1), np.uint64(BIG + 2)],
        [np.uint64(5), -(2**62) - 1, 2**62 + 1],
    ],
    ids=repr,
)
def test_integers_of_both_signednesses_stay_exact(client, numbers):
    exact = [int(number) for number in numbers]
    assert client.argmax(numbers) == exact.index(max(exact))
    assert client.amax({"rows": [numbers]}, dim=0) == {"rows": exact}
    assert client.stream([numbers], ["max"]) == {"max": max(exact)}


def test_the_integers_of_a_dict_stay_exact_when_pooled(client):
    data = {"a": BIG + 1, "b": [BIG + 2], "c": 5}
    assert client.stats(data, ["argmax", "max"], reduce=True) == {"argmax": 1, "max": BIG + 2}


def test_arrays_of_both_signednesses_stay_exact(client):
    rows = [np.array([-1, 2**62 + 1]), np.array([2**62 + 3, 0], np.uint64)]
    assert client.amax(rows, dim=1).tolist() == [2**62 + 1, 2**62 + 3]


@pytest.mark.parametrize(
    ("numbers", "named"),
    [
        ([-1, BIG + 1], f"-1 and {BIG + 1}"),
        ([0.5, 2**53 + 1], str(2**53 + 1)),
        ([[np.nan], [-(2**53) - 1]], str(-(2**53) - 1)),
        ([np.float32([1]), np.array([2**60 + 1])], str(2**60 + 1)),
        ([{"t": 0.5}, {"t": 2**53 + 1}], str(2**53 + 1)),
    ],
)
def test_an_integer_that_would_be_rounded_is_refused(client, numbers, named):
    with pytest.raises(tdreduce.UnsupportedTypeError, match=named):
        client.amax(numbers)


def test_integers_that_a_float_holds_mix_with_floats(client):
    assert client.amax([0.5, 2**53, 2**60, 1e300, np.inf], axis=())[:3] == [0.5, 2**53, 2**60]


def subclass(**attributes):
    return np.array([1.0, 99.0]).view(type("Special", (np.ndarray,), attributes))


def with_own_mask():
    array = subclass()
    array.mask = np.array([False, True])
    return array


@pytest.mark.parametrize(
    ("array", "complaint"),
    [
        (np.ma.masked_array([1.0, 99.0], [0, 1]), "MaskedArray has a mask.*mask="),
        (with_own_mask(), "Special has a mask"),
        (subclass(unit="km"), "Special has a unit"),
        (subclass(units="km"), "Special has a unit"),
        (subclass(__array_ufunc__=None), "Special has arithmetic of its own"),
    ],
    ids=["numpy.ma", "mask", "unit", "units", "ufunc"],
)
def test_a_subclass_that_means_more_than_its_elements_is_refused(client, array, complaint):
    blocks = da.zeros(2).map_blocks(lambda _: array, meta=np.empty(0))
    for call in (
        lambda: client.mean(array),
        lambda: client.mean({"a": [[np.ones(2)], [array]]}),
        lambda: client.mean([{"a": array}]),
        lambda: client.mean(np.ones(2), weights=array),
        lambda: client.stream([array], ["mean"]),
        lambda: client.evaluate(lambda x: x * array, np.ones(2)),
        lambda: client.mean(blocks).compute(scheduler="synchronous"),
    ):
        with pytest.raises(tdreduce.UnsupportedTypeError, match=complaint):
            call()


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_other_subclasses_are_plain_arrays(client):
    for array in (subclass(), subclass(unit=None, info="a note"), np.matrix([1.0, 99.0])):
        assert client.mean(array) == client.mean([array, array]) == 50


def test_like_dicts_in_a_list_are_stacked(client):
    assert client.mean({"episodes": EPISODES}) == {"episodes": {"r": 2}}
    assert client.mean(EPISODES) == client.mean(tuple(EPISODES), dim=0) == {"r": 2}
    assert client.mean({"e": EPISODES, "n": [6, 10]}, reduce=True) == 5
    assert client.mean(EPISODES, dim=0, batch_size=[2], weights=[1, 3]) == {"r": 2.5}
    assert client.mean(EPISODES, mask=[{"r": False}, {"r": True}]) == {"r": 3}
    assert client.sum([EPISODES, EPISODES, EPISODES], dim=1) == {"r": [4, 4, 4]}
    assert client.segment_reduce(EPISODES, [1, 0]) == {"r": [3, 1]}
    assert client.evaluate(lambda d: d["e"]["r"].mean(), {"e": EPISODES}) == 2


def test_a_stack_keeps_its_members_kind_and_lists_their_labels(client):
    rows = [
        collections.OrderedDict(name="a", step=Step(np.float32([1, 2]), 10), log=[{"t": 1}]),
        {"log": [{"t": 3}], "step": Step(np.float32([3, 6]), 30), "name": "b"},
    ]
    result = client.mean(rows, dim=0, exclude="log")
    assert (type(result), type(result["step"])) == (collections.OrderedDict, Step)
    assert (result["name"], result["step"].reward) == (["a", "b"], 20)
    np.testing.assert_array_equal(result["step"].obs, np.float32([2, 4]), strict=True)
    assert client.mean(rows, select="log") == {"log": {"t": 2}}


def test_a_key_that_some_dicts_lack_is_named(client):
    data = {"episodes": [{"r": 1.0}, {"r": 3.0, "bonus": 5.0}]}
    with pytest.raises(tdreduce.InvalidArgumentError, match="'bonus'.*member 0 of the 2"):
        client.mean(data)
    assert client.mean(data, exclude=("episodes", "bonus")) == {"episodes": {"r": 2}}


def test_settings_pass_through_only_beside_arrays(client):
    groups = [{"lr": 0.1, "params": [0, 1]}, {"lr": 0.3, "params": [2]}]
    optimizer = {"param_groups": groups, "state": {0: {"exp_avg": np.ones(2)}}}
    assert client.sum(optimizer) == {"param_groups": groups, "state": {0: {"exp_avg": 2}}}
    assert client.amax(optimizer, select=["state", ("param_groups", "lr")], reduce=True) == 1
    assert client.amax(optimizer, select=("param_groups", "lr")) == {"param_groups": {"lr": 0.3}}
    for alone in ([Box(1.0), Box(3.0)], Box([1.0, 3.0]), types.SimpleNamespace(r=1.0)):
        with pytest.raises(tdreduce.UnsupportedTypeError, match="key 'episodes'"):
            client.mean({"episodes": alone})


def test_a_streams_batch_may_be_a_list_of_rows(client):
    batches = [EPISODES, [{"r": 8.0, "note": 1}]]
    assert client.stream(batches, ["mean"], exclude="note") == {"mean": {"r": 4}}
    nested = [{"e": rows, "x": np.ones(len(rows))} for rows in batches]
    result = client.stream(nested, ["mean"], select=["x", ("e", "r")])
    assert result == {"mean": {"e": {"r": 4}, "x": 1}}
    pairs = [[{"x": np.ones(2)}, {"x": np.zeros(2)}]]  # As from a DataLoader.
    assert client.stream(pairs, ["mean"]) == {"mean": [{"x": 1}, {"x": 0}]}


def duck(own=(), **methods):
    """An object with `methods` on its class, and the attributes `own` on itself."""
    value = type("Duck", (), methods)()
    vars(value).update(own)
    return value


ONES = np.ones(2)
ARRAY_LIKE = {
    "interface": duck(__array_interface__=ONES.__array_interface__),
    "own interface": duck({"__array_interface__": ONES.__array_interface__}),
    "struct": duck(__array_struct__=ONES.__array_struct__),
    "dlpack": duck(__dlpack__=ONES.__dlpack__),
    "arrow": duck(__arrow_c_stream__=None),
    "sequence": duck(__len__=ONES.__len__, __getitem__=ONES.__getitem__),
    "collection": duck(__len__=ONES.__len__, __iter__=ONES.__iter__),
    "shaped": duck({"shape": (2,)}, __getitem__=ONES.__getitem__),
    "ctypes array": (ctypes.c_double * 2)(1, 1),
    "ctypes number": ctypes.c_double(1),
}


@pytest.mark.parametrize("kind", ARRAY_LIKE)
def test_an_array_like_object_is_never_echoed(client, kind):
    value = ARRAY_LIKE[kind]
    for entry in (value, [value], Box(value), [{"in": value}]):
        with pytest.raises(tdreduce.UnsupportedTypeError, match="key.*'a'"):
            client.sum({"a": entry, "x": ONES})


def test_other_objects_still_pass_through(client):
    mode = enum.Flag("Mode", "READ WRITE")
    others = [mode, mode.READ, np.float32, np, collections.UserString("ab"), duck({"shape": (2,)})]
    result = client.sum({"x": ONES, **dict(enumerate(others))})
    assert all(result[number] is other for number, other in enumerate(others))


def test_only_what_is_selected_is_loaded(client, tmp_path):
    np.savez(tmp_path / "x.npz", x=[1.0, 3.0], meta=np.array([{}, None], object))
    with np.load(tmp_path / "x.npz") as file:
        for options in ({"exclude": "meta"}, {"select": "x"}):
            assert client.mean(file, **options) == client.mean([file], **options) == {"x": 2}
            assert client.mean(file, weights=file, **options) == {"x": 2.5}
            assert client.stream([file], ["mean"], **options) == {"mean": {"x": 2}}
            assert client.evaluate(lambda d: d.mean(), file, **options) == {"x": 2}
        for data, key in ((file, "'meta'"), ({"f": [file]}, "('f', 'meta')")):
            with pytest.raises(tdreduce.InvalidArgumentError, match=re.escape(f"key {key}: ")):
                client.mean(data)
        with pytest.raises(tdreduce.InvalidArgumentError, match=r"weights\['meta'\].*pickle"):
            client.mean({"x": ONES, "meta": ONES}, weights=file)


def test_dasks_query_planning_is_refused(run, server):
    script = """
import sys, dask.array, tdreduce
try:
    tdreduce.Client(sys.argv[1]).mean(dask.array.ones(4, chunks=2))
except tdreduce.UnsupportedTypeError as error:
    print(error)
"""
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    assert "query-planning" in run(sys.executable, "-c", script, server.address, env=environment)
