"""The table of differences from tensordict in docs/python.md: each holds, and it lacks none."""

import itertools

import pytest
import torch
from tensordict import TensorDict, UnbatchedTensor
from torch.testing import assert_close

import tdreduce
from torch_bridge import layout

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore:.*degrees of freedom", "ignore:Passing a tuple as the dim"
)

EXTREMA = ("amin", "amax", "min", "max", "cummin", "cummax")
OPS = [
    *("sum", "nansum", "mean", "nanmean", "prod", "var", "std", "quantile"),
    *("norm", "logsumexp", "softmax", "all", "any", *EXTREMA),
]


@pytest.fixture
def td():
    torch.manual_seed(0)
    nested = TensorDict(c=torch.randn(3, 4, 5, 6), batch_size=[3, 4, 5])
    entries = {"a": torch.randn(3, 4, 2), "s": torch.randn(3, 4), "n": nested}
    return TensorDict(entries, [3, 4], names=["x", "y"])


@pytest.fixture
def pair(td):
    return TensorDict(a=td["a"], b=-2 * td["a"], batch_size=[3, 4])


def is_listed(op, dim=None, keepdim=False, reduce=False):
    """Whether a row of the table says that this call differs in more than nested batch sizes."""
    takes_first_dim = op in ("prod", "quantile", *EXTREMA)
    return (
        (takes_first_dim and dim in ((0, 1), (-1,)))
        or (op == "prod" and keepdim and dim is None)
        or (op == "logsumexp" and keepdim and dim == ())
        or (op.startswith("cum") and reduce)
        or (dim == "feature" and keepdim)
    )


@pytest.mark.parametrize("op", OPS)
def test_all_else_that_tensordict_takes_gives_the_same(client, td, pair, op):
    compared = 0
    dims = [{}, *({"dim": dim} for dim in (None, (), 0, -1, (0, 1), (-1,), "feature"))]
    for dim, keepdim, pool in itertools.product(dims, [{}, {"keepdim": True}], [False, True]):
        options = dim | keepdim | ({"reduce": True} if pool else {})
        data, q = pair if pool else td, [0.3] if op == "quantile" else []
        try:
            theirs = getattr(data, op)(*q, **options)
        except (RuntimeError, TypeError, ValueError, IndexError):
            continue
        if is_listed(op, **options):
            continue
        ours = getattr(client, op)(data, *q, **options)
        compared += 1
        parts = zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]
        for mine, twin in parts:
            if isinstance(twin, TensorDict):
                # tensordict gives extrema other nested batch sizes, so only the root's counts.
                told = slice(2 if op in EXTREMA else None)
                assert layout(mine)[told] == layout(twin)[told], options
                mine, twin = mine.to_dict(), twin.to_dict()
            assert_close(mine, twin, equal_nan=True)
    assert compared


@pytest.mark.parametrize("op", ["prod", "quantile", "amin", "amax", "min", "max"])
def test_a_tuple_of_dims(client, td, op):
    q = [0.3] if op == "quantile" else []
    ours, theirs = getattr(client, op)(td, *q, (0, 1)), getattr(td, op)(*q, (0, 1))
    if op in ("min", "max"):
        ours, theirs = ours.values, theirs.values
    assert (ours["s"].shape, theirs["s"].shape) == ((), (4,))


def test_a_negative_dim_in_a_tuple(client, td):
    assert (client.amax(td, (-1,))["a"].shape, td.amax((-1,))["a"].shape) == ((3, 2), (3, 4))


def test_keepdim_over_all_dims(client, td):
    assert client.prod(td, keepdim=True)["a"].shape == (1, 1, 1)
    assert td.prod(keepdim=True)["a"].shape == (1, 1)
    assert client.prod(td, keepdim=True, reduce=True).shape == ()
    assert td.prod(keepdim=True, reduce=True).shape == (1, 1)
    assert client.logsumexp(td, (), keepdim=True).batch_size == (1, 1)
    assert td.logsumexp((), keepdim=True).batch_size == (3, 4)


def test_nested_batch_sizes_of_extrema(client, td):
    assert (client.amax(td, 0)["n"].batch_size, td.amax(0)["n"].batch_size) == ((4, 5), (4,))


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("sum", {"dim": "feature", "keepdim": True, "reduce": True}),
        ("cummax", {"dim": 0, "reduce": True}),
        ("cummax", {"dim": (0, 1)}),
        ("sum", {"key_transform": lambda key: "same"}),
    ],
)
def test_what_only_tensordict_takes(client, pair, op, options):
    getattr(pair, op)(**options)
    with pytest.raises(tdreduce.InvalidArgumentError):
        getattr(client, op)(pair, **options)


def test_integers(client):
    small = TensorDict(a=torch.tensor([1, 2], dtype=torch.uint8), batch_size=[2])
    assert (client.all(small, 0)["a"].dtype, small.all(0)["a"].dtype) == (torch.bool, torch.uint8)
    assert client.logsumexp(small)["a"].dtype == torch.float64
    assert small.logsumexp()["a"].dtype == torch.float32
    mixed = TensorDict(a=torch.tensor([2**24 + 1]), b=torch.tensor([-(2.0**24)]))
    assert (client.sum(mixed, reduce=True), mixed.sum(reduce=True)) == (1, 0)


def test_an_unbatched_tensor(client):
    td = TensorDict(x=torch.ones(2), cfg=UnbatchedTensor(torch.ones(2)), batch_size=[2])
    assert client.softmax(td, 0)["cfg"].tolist() == client.all(td, 0)["cfg"].tolist() == [1, 1]
    assert (td.softmax(0)["cfg"].tolist(), td.all(0)["cfg"].tolist()) == ([0.5, 0.5], True)


def test_a_key_that_only_some_members_of_a_lazy_stack_have(client):
    stack = TensorDict.lazy_stack([TensorDict(a=1.0, b=1.0), TensorDict(a=1.0)])
    assert list(stack.sum().keys()) == ["a"]
    with pytest.raises(tdreduce.InvalidArgumentError, match="key 'b'"):
        client.sum(stack)
