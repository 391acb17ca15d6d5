"""Every kind of input that needs no framework comes back as the same kind."""

import array
import collections
import dataclasses
import decimal
import re
import subprocess
import sys
import tracemalloc
import types

import ml_dtypes
import numpy as np
import pytest

import tdreduce

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", ml_dtypes.bfloat16, "float32", "float64"),
]
GRID = np.arange(24.0).reshape(2, 3, 4) ** 2
Step = collections.namedtuple("Step", ["obs", "reward"])


@dataclasses.dataclass
class Box:
    content: object


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_crosses_the_wire_unchanged(client, dtype):
    x = np.array([[0, 1, 100], [7, 0, 3]]).astype(dtype)
    result = client.amax(x, axis=())
    np.testing.assert_array_equal(result, x, strict=True)
    assert result.flags.writeable


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "x",
    [
        pytest.param(GRID[:, ::-1, ::2], id="strided"),
        pytest.param(np.asfortranarray(GRID), id="fortran"),
        pytest.param(GRID.astype(">f4"), id="big-endian"),
        pytest.param(GRID.astype(">i2").T, id="big-endian-transposed"),
        pytest.param(np.broadcast_to(GRID[0, 0], (5, 4)), id="broadcast"),
        pytest.param(unaligned(GRID), id="read-only-unaligned"),
        pytest.param(np.zeros((0, 3)), id="empty"),
        pytest.param(GRID.astype(np.longlong), id="longlong"),
    ],
)
def test_memory_layout_does_not_matter(client, x):
    np.testing.assert_array_equal(client.sum(x, dim=0), x.sum(0), strict=True)


def test_a_memory_map(client, tmp_path):
    np.save(tmp_path / "x.npy", GRID)
    assert client.sum(np.load(tmp_path / "x.npy", mmap_mode="r")) == GRID.sum()


def test_a_full_reduction_is_a_numpy_scalar(client):
    assert type(client.mean(GRID.astype(np.float32))) is np.float32
    assert type(client.sum(np.int8(3))) is np.int64


def test_lists_give_lists_and_python_numbers(client):
    assert client.sum([[1, 2], [3, 4.5]], dim=0) == [4.0, 6.5]
    assert client.sum(([1, 2], (3, 4)), dim=1) == [3, 7]
    assert client.sum([[np.float32(1), 2]], dim=0) == [1, 2]
    assert type(client.sum([1, 2])) is int
    assert client.all([True, False]) is False
    assert client.sum([]) == 0
    assert client.mean(2.5) == 2.5


@pytest.mark.parametrize(
    "x", [collections.deque([1, 2, 3]), range(1, 4), array.array("h", [1, 2, 3])], ids=repr
)
def test_other_sequences_are_read_as_lists(client, x):
    assert client.cumsum(x) == [1, 3, 6]
    assert client.sum({"a": x, "rows": [x, x], "x": [10.0]}, reduce=True) == 28


def test_a_list_of_arrays_is_stacked(client):
    rows = collections.deque(GRID)
    np.testing.assert_array_equal(client.sum({"a": rows}, 0)["a"], GRID.sum(0), strict=True)
    assert type(client.sum(list(GRID), 0)) is np.ndarray


def test_a_namedtuple_is_a_container(client):
    step = Step(obs=[[1, 2], [3, 4]], reward=[10, 20])
    for result in (client.sum(step, 0), client.sum({"s": step}, 0)["s"]):
        assert (type(result), result) == (Step, ([4, 6], 30))
    assert client.sum(step, "feature", batch_size=[2]) == ([3, 7], [10, 20])
    assert client.sum(step, mask=Step([[1, 0]], [0, 1])) == (4, 20)
    assert client.sum(step, select="reward") == {"reward": 30}
    assert client.sum(step, key_transform=str.upper) == {"OBS": 10, "REWARD": 30}


def test_endless_lists_are_refused_at_once(client):
    loop = [1]
    loop += [loop, loop]
    with pytest.raises(tdreduce.InvalidArgumentError, match="deep"):
        client.sum({"a": loop})
    with pytest.raises(tdreduce.LimitExceededError, match="range"):
        client.sum({"a": range(2**70)})


def test_dicts_keep_their_kind_order_and_keys(client):
    state = collections.OrderedDict(
        z=np.ones(2),
        nested=types.MappingProxyType({0: [1, 2], ("t", 1): [3], "": [4], "\udc80é": [5]}),
        a={},
    )
    result = client.sum(state)
    assert type(result) is collections.OrderedDict
    assert list(result.items()) == [
        ("z", 2.0),
        ("nested", {0: 3, ("t", 1): 3, "": 4, "\udc80é": 5}),
        ("a", {}),
    ]


def test_leaves_that_are_not_tensors_pass_through_in_place(client):
    others = {
        "text": "hello",
        "none": None,
        "object": object(),
        "words": [["a"], ["b"]],
        "labels": np.array(["a", "b"]),
        "groups": [{"lr": 0.1, "params": [0, 1]}],
        "config": Box((0.9, 0.99)),
        "tags": {"a", "b"},
        "bytes": b"12",
    }
    data = {"x": np.ones((2, 3)), **others, "y": [1, 2]}
    result = client.sum(data, dim=0, batch_size=[2])
    assert list(result) == list(data)
    assert all(result[key] is others[key] for key in others)
    assert result["y"] == 3
    assert client.sum(data, reduce=True) == 9


@pytest.mark.parametrize(
    ("data", "named"),
    [
        ("text", "builtins.str"),
        (None, "NoneType"),
        ({1, 2}, "builtins.set"),
        (np.ones(2, np.complex64), "complex64"),
        (np.array(["a"]), "str"),
        (np.ma.masked_array([1, 2], [0, 1]), "MaskedArray"),
        ([1, None], "list"),
        ([2**70], "64-bit"),
        ({"a": {"b": np.array([None])}}, "key ('a', 'b'): dtype object"),
        ({"a": [1, "x"]}, "key 'a'"),
        ({"a": Box(np.ones(2))}, "Box"),
        ({"a": [Box({"w": np.ones(2)})]}, "not a Box"),
        ({"a": types.SimpleNamespace(w=np.ones(2))}, "SimpleNamespace"),
        ({"a": {1, 2}}, "builtins.set"),
        ({"a": {"k": 1}.values()}, "dict_values"),
        ({"a": map(float, "12")}, "builtins.map"),
        ({"a": decimal.Decimal(1)}, "Decimal"),
        ({"a": [Step(1, 2), 3]}, "not a Step"),
        ({"a": [np.ma.masked_array([1, 2], [0, 1])]}, "MaskedArray has a mask"),
        ({"a": memoryview(b"12")}, "key 'a': cannot reduce a builtins.memoryview"),
    ],
)
def test_an_unsupported_type_is_named(client, data, named):
    with pytest.raises(tdreduce.UnsupportedTypeError, match=re.escape(named)) as caught:
        client.sum(data)
    assert isinstance(caught.value, ValueError)


def test_a_ragged_list_is_refused(client):
    with pytest.raises(tdreduce.InvalidArgumentError, match="key 'a'.*not a rectangular"):
        client.sum({"a": [[1, 2], [3]]})


def nest(depth, value):
    return {"k": nest(depth - 1, value)} if depth else value


def test_nesting_works_up_to_the_servers_limit(client):
    depth = client.capabilities().limits.max_depth
    assert client.sum(nest(depth, [1, 2])) == nest(depth, 3)
    with pytest.raises(ValueError, match=str(depth)):
        client.sum(nest(depth + 1, [1, 2]))


def test_a_dict_that_holds_itself_is_refused(client):
    data = {}
    data["self"] = data
    with pytest.raises(tdreduce.InvalidArgumentError, match="key 'self'.*deep"):
        client.sum(data)


@pytest.mark.parametrize("sizes", [range(100, 140), range(16_350, 16_390)])
def test_framing_holds_where_lengths_need_another_byte(client, sizes):
    data = {"k" * (size % 200): {"x": np.ones(size, np.uint8)} for size in sizes}
    assert [node["x"] for node in client.sum(data).values()] == list(sizes)


def test_a_hundred_thousand_leaves(client):
    rows = np.arange(200_000).reshape(-1, 2)
    result = client.sum({f"leaf{i}": row for i, row in enumerate(rows)})
    assert list(result.values()) == rows.sum(1).tolist()


def test_a_reply_over_four_megabytes(client):
    x = np.arange(2_000_000.0).reshape(1, -1)
    np.testing.assert_array_equal(client.sum(x, dim=0), x[0])


def test_the_input_is_copied_once(client):
    data = {"a": np.ones(2**20), "b": {"c": np.ones(2**22, ml_dtypes.bfloat16)}}
    tracemalloc.start()
    try:
        result = client.sum(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result == {"a": 2**20, "b": {"c": 2**22}}
    assert peak < 1.05 * client.last_metrics.input_bytes


def test_an_input_past_the_limits_is_refused_without_being_copied(remote_client):
    huge = np.broadcast_to(1.0, (2**23, 2**23))
    with pytest.raises(tdreduce.LimitExceededError, match="limit"):
        remote_client.evaluate(lambda x: x.sum(), huge)
    with pytest.raises(tdreduce.LimitExceededError, match="limit"):
        remote_client.median(huge)


def test_no_framework_is_imported(server):
    script = f"""
import sys

class Watch:
    def find_spec(self, name, path, target=None):
        if name in ("torch", "tensordict", "tensorflow", "jax"):
            sys.exit("imported " + name)

sys.meta_path.insert(0, Watch())
import tdreduce
print(tdreduce.Client({server.address!r}).sum({{"a": [1, 2], "b": object}}, reduce=True))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3\n"
