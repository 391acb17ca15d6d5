"""tensordict's rules for shapes, names, keys and dtypes, and ours where it has none."""

import math

import pytest
import torch
from tensordict import NonTensorData, TensorDict, lazy_stack, tensorclass
from torch.testing import assert_close

import oracle
import tdreduce
from torch_bridge import layout

pytestmark = pytest.mark.filterwarnings("ignore:.*counts a negative dim:FutureWarning")


@pytest.fixture
def td():
    torch.manual_seed(0)
    nested = TensorDict(c=torch.randn(3, 4, 5, 6), batch_size=[3, 4, 5])
    entries = {"a": torch.randn(3, 4, 2), "s": torch.randn(3, 4), "n": nested}
    return TensorDict(entries, [3, 4], names=["x", "y"])


def ones(*shapes, batch_size=()):
    return TensorDict({f"leaf{i}": torch.ones(shape) for i, shape in enumerate(shapes)}, batch_size)


# dim, keepdim, then the root's batch size and names, a's shape, n's batch size, and c's shape.
SHAPES = [
    (None, False, [], "", [], [], []),
    ((), False, [], "", [], [], []),
    (None, True, [1, 1], "xy", [1, 1, 1], [1, 1, 1], [1, 1, 1, 1]),
    ((), True, [1, 1], "xy", [1, 1, 1], [1, 1, 1], [1, 1, 1, 1]),
    (0, False, [4], "y", [4, 2], [4, 5], [4, 5, 6]),
    (0, True, [1, 4], "xy", [1, 4, 2], [1, 4, 5], [1, 4, 5, 6]),
    (-1, False, [3], "x", [3, 2], [3, 5], [3, 5, 6]),
    ((-1,), False, [3], "x", [3, 2], [3, 5], [3, 5, 6]),
    ("y", False, [3], "x", [3, 2], [3, 5], [3, 5, 6]),
    (-1, True, [3, 1], "xy", [3, 1, 2], [3, 1, 5], [3, 1, 5, 6]),
    ((0, 1), False, [], "", [2], [5], [5, 6]),
    ([0, 1], True, [1, 1], "xy", [1, 1, 2], [1, 1, 5], [1, 1, 5, 6]),
    ("feature", False, [3, 4], "xy", [3, 4], [3, 4, 5], [3, 4, 5]),
]


@pytest.mark.parametrize(("dim", "keepdim", "batch", "names", "a", "n", "c"), SHAPES)
def test_shapes_and_names_for_every_op(client, td, dim, keepdim, batch, names, a, n, c):
    nested = (n, [*names, *[None] * (len(n) - len(names))], [("c", c)])
    expected = (batch, list(names), [("a", a), ("s", batch), ("n", nested)])
    for op in [*oracle.OPS, "nansum", "nanmean", "median"]:
        if (op, dim) != ("logsumexp", None):
            assert (
                layout(getattr(client, op)(td, dim=dim, keepdim=keepdim, reduce=False)) == expected
            ), op


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"dim": 2}, "out of range"),
        ({"dim": -3}, "out of range"),
        ({"dim": (0, -2)}, "repeated"),
        ({"dim": "z"}, "named"),
        ({"dim": "feature", "keepdim": True}, "keepdim"),
        ({"dim": "feature", "keepdim": True, "reduce": True}, "keepdim"),
        ({"batch_size": [3]}, "plain dict"),
        ({"key_transform": lambda key: "same"}, "collides"),
        ({"key_transform": ord}, "strings"),
    ],
)
def test_errors(client, td, options, complaint):
    with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
        client.var(td, **options)


def test_a_tensordict_without_batch_dims_takes_no_dim(client):
    with pytest.raises(tdreduce.InvalidArgumentError, match="out of range"):
        client.sum(ones((2, 3)), 0)


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("dim", [0, 2, -1, (0, 1)])
@pytest.mark.parametrize("op", ["sum", "mean", "var", "std"])
def test_across_leaves(client, op, dim, keepdim):
    torch.manual_seed(0)
    td = TensorDict(a=torch.randn(3, 4, 2), b=torch.randn(3, 4, 2), batch_size=[3, 4])
    options = {"dim": dim, "keepdim": keepdim, "reduce": True}
    assert_close(getattr(client, op)(td, **options), getattr(td, op)(**options))


@pytest.mark.parametrize("options", [{}, {"dim": None}, {"dim": ()}, {"keepdim": True}])
def test_across_leaves_weighs_by_element(client, options):
    td = TensorDict(a=torch.zeros(2, 3), b=torch.full((2,), 4.0))
    assert_close(client.mean(td, reduce=True, **options), torch.tensor(1.0))


def test_across_leaves_only_the_kept_dims_must_agree(client):
    td = ones((3, 4), (3, 5), batch_size=[3])
    assert client.sum(td, (1, 0), reduce=True) == client.sum(td, (0, 1), reduce=True) == 27
    for uneven in (td, ones((3, 4), (3, 4, 1), batch_size=[3])):
        with pytest.raises(tdreduce.InvalidArgumentError, match="leaf1"):
            client.sum(uneven, 0, reduce=True)


def test_across_leaves_features_begin_after_the_roots_batch_dims(client, td):
    assert_close(client.count(td, "feature", reduce=True), torch.full((3, 4), 2 + 1 + 30))
    assert_close(client.count(td, "feature")["n", "c"], torch.full((3, 4, 5), 6))


def test_both_rules_for_negative_dims(client):
    x = torch.tensor([[[1, 2], [3, 4]]])
    td = TensorDict(a=x, b=10 * x, batch_size=[1, 2])
    assert client.sum(td, -1, reduce=True).tolist() == td.sum(-1, reduce=True).tolist()
    assert client.sum(td, -1, reduce=True, negative_dim="batch").tolist() == [[44, 66]]


def test_a_leaf_without_features_is_one_sample(client, td):
    result = client.stats(td, ["sum", "mean", "var"], "feature")
    assert torch.equal(result["sum"]["s"], td["s"])
    assert torch.equal(result["mean"]["s"], td["s"])
    assert result["var"]["s"].isnan().all()
    assert not client.var(td, "feature", correction=0)["s"].any()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16"])
def test_result_dtypes(client, dtype):
    td = TensorDict(a=torch.ones(2, 3, dtype=getattr(torch, dtype)), batch_size=[2])
    for op, result in client.stats(td, oracle.OPS, 0).items():
        assert result["a"].dtype == getattr(torch, oracle.result_dtype(op, dtype))
    assert client.mean(td, 0, dtype=torch.bfloat16)["a"].dtype == torch.bfloat16


@pytest.mark.parametrize(
    "dtypes",
    [
        *("float32 float64 float64", "float16 bfloat16 float32", "uint8 int8 int16"),
        *("bool int8 int8", "int64 float32 float32", "int32 float32 float32"),
        "int64 float16 float32",
    ],
)
def test_promotion_across_leaves(client, dtypes):
    a, b, promoted = (getattr(torch, name) for name in dtypes.split())
    td = TensorDict(a=torch.ones(2, dtype=a), b=torch.ones(2, dtype=b))
    assert_close(client.amax(td, reduce=True), torch.tensor(1, dtype=promoted))


def test_leaves_are_not_narrowed_before_they_are_pooled(client):
    td = TensorDict(a=torch.tensor([70_000]), b=torch.zeros(1, dtype=torch.float16))
    assert client.mean(td, reduce=True) == 35_000
    td = TensorDict(a=torch.tensor([16_777_217]), b=torch.tensor([-16_777_216.0]))
    assert client.sum(td, reduce=True) == 1


def test_an_empty_dict(client):
    empty = TensorDict(batch_size=[3, 4])
    assert layout(client.var(empty, 0)) == ([4], [None], [])
    assert layout(client.norm(empty)) == ([], [], [])
    assert client.all(empty) is True
    assert client.any(empty) is False
    with pytest.raises(tdreduce.InvalidArgumentError, match="no leaf"):
        client.sum(empty, reduce=True)


def test_an_empty_nested_dict(client):
    td = TensorDict(n=TensorDict(batch_size=[3, 4]), a=torch.ones(3), batch_size=[3])
    assert layout(client.sum(td, 0)) == layout(td.sum(0))
    assert client.sum(td, reduce=True) == 3


def test_dims_of_size_zero(client):
    td = ones((0, 2), (0, 0), batch_size=[0])
    for op, dim in (("sum", 0), ("mean", 0), ("sum", "feature")):
        ours, theirs = getattr(client, op)(td, dim), getattr(td, op)(dim)
        assert_close(ours.to_dict(), theirs.to_dict(), equal_nan=True)


def test_non_tensor_leaves_pass_through(client):
    td = TensorDict(note="hello", a=torch.ones(2, 3), batch_size=[2, 3])
    for result in (client.sum(td, 0), *client.max(td, 0)):
        assert (list(result.keys()), result["note"]) == (["note", "a"], "hello")
        assert result.get("note").batch_size == (3,)
    assert client.sum(td, reduce=True) == 6

    rows = [TensorDict(name=NonTensorData(name), a=torch.ones(())) for name in "pq"]
    assert client.sum(torch.stack(rows), 0).to_dict() == {"name": ["p", "q"], "a": 2}


def test_stacked_labels_follow_their_cells(client):
    rows = [TensorDict(s=f"s{i}", a=torch.ones(3), batch_size=[3]) for i in range(2)]
    ts = lazy_stack(rows)
    ts.names = ["env", "time"]
    both = ["s0", "s1"]
    for options in ({"dim": 1}, {"dim": -1}, {"dim": "time"}, {"leaf_dim": -1}):
        result = client.mean(ts, **options)
        assert [row["s"] for row in result] == both, options
    assert client.mean(ts, 1, keepdim=True).get("s").tolist() == [["s0"], ["s1"]]
    assert [row["s"] for row in client.mean(ts, 0)] == [both] * 3
    assert client.mean(ts, "feature")[1, 2]["s"] == "s1"
    assert client.quantile(ts, [0, 0.5, 1], 1).get("s").tolist() == [both] * 3
    assert client.mean(TensorDict(n=ts, batch_size=[2]), "batch")["n"][2]["s"] == both
    assert client.segment_reduce(ts, [2, 0]).get("s").tolist() == [["s1"] * 3, [[]] * 3, ["s0"] * 3]
    assert client.segment_reduce(ts, [0, 1, 0], dim=1).get("s").tolist() == [["s0"] * 2, ["s1"] * 2]
    # The last dim is a batch dim of one leaf only, so the batch size ends before it.
    ts["b"] = torch.ones(2, 3, 4)
    assert client.mean(ts, leaf_dim=-1).get("s").tolist() == both


def test_keys_keep_their_spelling_and_order(client):
    td = TensorDict({"z": 1.0, "a.b": 2.0, ("a", "b"): 3.0, "": 4.0})
    assert list(client.sum(td).items(True, True)) == list(td.items(True, True))
    assert client.sum(td, select="a.b", reduce=True) == 2
    assert client.sum(td, select=("a", "b"), reduce=True) == 3


def test_key_transform_may_add_nesting(client, td):
    options = {"dim": 0, "key_transform": lambda key: ("sum", key)}
    ours, theirs = client.sum(td, **options), td.sum(**options)
    assert_close(ours.to_dict(), theirs.to_dict())
    assert (ours["sum"].batch_size, ours["sum", "n"].batch_size) == ((4,), (4, 5))


def test_defaults_that_differ_between_ops(client, td):
    assert_close(client.norm(td).to_dict(), td.norm().to_dict())
    assert_close(client.logsumexp(td).to_dict(), td.logsumexp().to_dict())
    assert_close(client.max(td).to_dict(), td.max().to_dict())
    assert_close(client.any(td > 2, 0).to_dict(), (td > 2).any(0).to_dict())
    for flags in (td > 0, td > 99, td < 99):
        assert client.all(flags) is flags.all()
        assert client.any(flags) is flags.any()


def test_a_tuple_reduces_all_its_dims(client):
    td = TensorDict(a=torch.tensor([[1, 2], [3, 40]]), batch_size=[2, 2])
    result = client.stats(td, ["prod", "amin", "amax"], (0, 1))
    assert [each["a"] for each in result.values()] == [240, 1, 40]
    assert [each["a"] for each in client.max(td, (0, 1))] == [40, 3]
    assert client.prod(td, 0, keepdim=True)["a"].tolist() == [[3, 80]]


@pytest.mark.parametrize("op", ["min", "max"])
def test_indices_along_a_dim(client, td, op):
    result = getattr(client, op)(td, 1, keepdim=True)
    assert layout(result.values) == layout(result.indices) == layout(td.sum(1, keepdim=True))
    for key, leaf in td.items(True, True):
        assert_close([part[key] for part in result], getattr(leaf, op)(1, keepdim=True))

    pair = TensorDict(a=td["a"], b=-td["a"], batch_size=[3, 4])
    joined = getattr(torch.cat([pair["a"], pair["b"]]), op)(0)
    assert_close(getattr(client, op)(pair, 0, reduce=True), joined)
    assert_close(getattr(client, op)(pair, 0, reduce=True, return_indices=False), joined.values)


def assert_same_leaves(ours, theirs):
    assert_close(ours.to_dict(), theirs.to_dict())


@pytest.mark.parametrize(
    "options",
    [{}, {"dim": 0}, {"dim": -1, "keepdim": True}, {"dim": "feature", "interpolation": "higher"}],
)
def test_quantile(client, td, options):
    td = td.exclude("s")
    assert_same_leaves(client.quantile(td, 0.3, **options), td.quantile(0.3, **options))
    pair = TensorDict(a=td["a"], b=td["a"].exp(), batch_size=[3, 4])
    options = options | {"reduce": True}
    assert_close(client.quantile(pair, 0.3, **options), pair.quantile(0.3, **options))


def test_several_quantiles_add_a_batch_dim(client, td):
    q = torch.tensor([0.25, 0.5])
    result = client.quantile(td, q, 0, key_transform=str.upper)
    nested = ([2, 4, 5], [None, "y", None], [("C", [2, 4, 5, 6])])
    assert layout(result) == ([2, 4], [None, "y"], [("A", [2, 4, 2]), ("S", [2, 4]), ("N", nested)])
    assert_close(result["N", "C"], td["n", "c"].quantile(q, 0))
    assert_close(client.quantile(td, 0.3, (0, 1))["a"], td["a"].flatten(0, 1).quantile(0.3, 0))


@pytest.mark.parametrize("dim", [0, -1])
def test_softmax(client, td, dim):
    ours, theirs = client.softmax(td, dim), td.softmax(dim)
    assert layout(ours) == layout(theirs) == layout(td)
    assert_same_leaves(ours, theirs)
    assert_same_leaves(
        client.softmax(td, dim, dtype=torch.float64), td.softmax(dim, dtype=torch.float64)
    )


@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("op", ["cummin", "cummax"])
def test_running_extrema(client, td, op, dim):
    ours, theirs = getattr(client, op)(td, dim), getattr(td, op)(dim)
    assert layout(ours.values) == layout(ours.indices) == layout(td)
    assert_same_leaves(ours.values, theirs.values)
    assert_same_leaves(ours.indices, theirs.indices)
    assert_same_leaves(getattr(client, op)(td, dim, return_indices=False), theirs.values)


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "cumsum", "cumprod", "cummin", "cummax"])
def test_ops_that_keep_the_shape_need_a_dim_and_do_not_pool(client, td, op):
    for options, complaint in (
        ({}, "needs a dim"),
        ({"dim": 2}, "out of range"),
        ({"dim": 0, "reduce": True}, "across leaves does not apply"),
    ):
        with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
            getattr(client, op)(td, **options)


@pytest.mark.parametrize("dim", [(0, 1), "feature"])
def test_a_running_op_takes_exactly_one_dim(client, td, dim):
    with pytest.raises(tdreduce.InvalidArgumentError, match="exactly one dim"):
        client.cummax(td, dim)


def test_rows_keep_their_labels_where_the_shape_is_kept(client):
    rows = torch.stack([TensorDict(name=NonTensorData(name), a=torch.ones(())) for name in "pq"])
    assert client.cumsum(rows, 0)[1].to_dict() == {"name": "q", "a": 2}


@tensorclass
class Step:
    reward: torch.Tensor
    inner: TensorDict
    label: str
    extra: torch.Tensor = None


def test_a_tensorclass(client):
    inner = TensorDict(x=torch.ones(2, 3), batch_size=[2])
    step = Step(reward=torch.tensor([1.0, 3.0]), inner=inner, label="run", batch_size=[2])
    result = client.mean(step, 0)
    assert type(result) is Step
    assert (result.batch_size, result.reward, result.label, result.extra) == ((), 2, "run", None)
    assert_close(result.inner["x"], torch.ones(3))
    assert type(client.mean(TensorDict(step=step, batch_size=[2]), 0)["step"]) is Step
    assert client.sum(step, reduce=True) == 10
    assert client.sum(step, group_depth=1).inner == 6
    assert client.var(step, 0, key_transform=str.upper)["REWARD"] == 2


def test_lazy_locked_and_mapped_tensordicts(client, td, tmp_path):
    expected = td.sum(0).to_dict()
    for variant in (lazy_stack(list(td.unbind(0))), td.clone().lock_(), td.memmap(tmp_path)):
        assert_close(client.sum(variant, 0).to_dict(), expected)


def test_validate_only_gives_specs_in_plain_dicts(client, td):
    result = client.var(td.to("meta"), 0, validate_only=True)
    assert result["n"] == {"c": tdreduce.TensorSpec((4, 5, 6), torch.float32)}
    assert client.last_metrics.output_bytes == 4 * (8 + 4 + math.prod((4, 5, 6)))
