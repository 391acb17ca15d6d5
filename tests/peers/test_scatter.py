"""scatter_reduce and segment_reduce: torch's rules one by one, then seeded random cases."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch import tensor
from torch.testing import assert_close

import oracle
import tdreduce
from random_inputs import random_dict, random_leaf, random_options, random_shape
from torch_bridge import to_numpy, to_torch

MODES = ["sum", "prod", "mean", "amax", "amin"]
NAN = torch.nan


@pytest.fixture
def into_one(client):
    """The cell that starts as `start` after it has received all of `values`."""

    def scatter(values, reduce, dtype=torch.float32, start=None):
        index, src = torch.zeros(len(values), dtype=torch.int64), tensor(values, dtype=dtype)
        cell = tensor([0 if start is None else start], dtype=dtype)
        result = client.scatter_reduce(cell, 0, index, src, reduce, start is not None)
        assert result.dtype == dtype
        return result.item()

    return scatter


def test_a_sum_of_integers_into_floats(client):
    target = torch.ones(3, 5)
    index = tensor([[0, 1, 2, 0, 0], [1, 2, 0, 1, 2], [2, 0, 1, 2, 0]])
    src = tensor([[1], [2], [3]]).repeat(1, 5)
    result = client.scatter_reduce(target, dim=0, index=index, src=src)
    assert_close(result, tensor([[2.0, 4, 3, 2, 5], [3, 2, 4, 3, 1], [4, 3, 2, 4, 3]]))
    result = client.scatter_reduce(target, 0, index, src, reduce="sum", include_self=False)
    assert_close(result, tensor([[1.0, 3, 2, 1, 4], [2, 1, 3, 2, 1], [3, 2, 1, 3, 2]]))
    assert_close(target, torch.ones(3, 5))


@pytest.mark.parametrize("reduce", ["prod", "multiply", "amax", "max", "amin", "min"])
def test_one_value_for_each_zero(client, reduce):
    zeros, index = torch.zeros(3, 3), tensor([[0], [1], [2]]).repeat(1, 3)
    src = torch.arange(2, 11).reshape(3, 3)
    with_self = src.float() if reduce.endswith("max") else zeros
    assert_close(client.scatter_reduce(zeros, 0, index, src, reduce), with_self)
    assert_close(client.scatter_reduce(zeros, 0, index, src, reduce, False), src.float())


def test_include_self(client, into_one):
    arguments = (tensor([1.0, 2, 3]), 0, tensor([0, 0, 0]), tensor([10.0, 20, 30]))
    assert client.scatter_reduce(*arguments, include_self=True).tolist() == [61, 2, 3]
    assert client.scatter_reduce(*arguments, include_self=False).tolist() == [60, 2, 3]
    assert into_one([2, 6], "mean", start=1) == 3


@pytest.mark.parametrize("reduce", MODES)
def test_nan(client, into_one, reduce):
    assert np.isnan(into_one([1, NAN, 2], reduce))
    assert np.isnan(into_one([1, 2], reduce, start=NAN))
    result = client.scatter_reduce(tensor([NAN, NAN]), 0, tensor([0]), tensor([5.0]), reduce, False)
    assert_close(result, tensor([5, NAN]), equal_nan=True)


@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.parametrize("first", [0.0, -0.0])
def test_the_first_zero_wins(into_one, reduce, first):
    assert np.signbit(into_one([first, -first], reduce)) == np.signbit(first)
    assert np.signbit(into_one([-first], reduce, start=first)) == np.signbit(first)


def test_an_integer_mean_floors_and_does_not_wrap(into_one):
    assert into_one([1, 2], "mean", torch.int64) == 1
    assert into_one([-1, -2], "mean", torch.int64) == -2
    assert into_one([200, 200], "mean", torch.uint8) == 200
    assert into_one([2**63 - 1, 2**63 - 2], "mean", torch.int64) == 2**63 - 2
    assert into_one([-(2**63)], "mean", torch.int64, start=1 - 2**63) == -(2**63)


def test_bools(into_one):
    for reduce, rule in (("sum", any), ("amax", any), ("prod", all), ("amin", all)):
        for values in ([False, False], [True, False], [True] * 256):
            assert into_one(values, reduce, torch.bool) is rule(values)
    with pytest.raises(tdreduce.InvalidArgumentError, match="mean of bool"):
        into_one([True], "mean", torch.bool)


def test_sums_are_wider_than_their_elements(into_one):
    assert into_one([1] * 5000, "sum", torch.float16) == 5000
    assert into_one([1] * 5000, "sum", torch.bfloat16) == 4992
    assert into_one([1e8, 1, -1e8], "sum") == into_one([1e8, -1e8, 1], "sum") == 1


@pytest.mark.parametrize(
    ("target", "dim", "index", "src"),
    [
        (torch.ones(3, 2), 0, tensor([[2], [2]]), torch.ones(2, 2)),  # Fills column 0 only.
        (torch.ones(3, 2), -1, tensor([[1, 1, 1]], dtype=torch.int32), torch.ones(4, 5)),
        (torch.ones(3, 2), 1, torch.zeros(0), torch.ones(7)),
        (torch.ones(0, 2), 0, torch.zeros(0, 2, dtype=torch.int64), torch.ones(0, 2)),
        (tensor(1.0), 0, tensor(0), tensor(2.0)),
        (tensor(1.0), -1, tensor([0, 0]), tensor([2.0, 3])),
        (torch.ones(3), 0, tensor(2), tensor(2.0)),
    ],
)
def test_odd_shapes_that_torch_takes(client, target, dim, index, src):
    for reduce in MODES:
        for include_self in (True, False):
            ours = client.scatter_reduce(target, dim, index, src, reduce, include_self)
            assert_close(
                ours, target.scatter_reduce(dim, index, src, reduce, include_self=include_self)
            )


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"reduce": "add"}, "reduce must be one of"),
        ({"reduce": "mul"}, "reduce must be one of"),
        ({"dim": 2}, "dim 2 is out of range"),
        ({"input": tensor(1.0), "index": tensor(0), "src": tensor(1.0), "dim": 1}, "out of range"),
        ({"index": tensor([[0, 0], [0, 3]])}, r"\[1, 1\] is 3"),
        ({"index": tensor([[0, -1]])}, r"\[0, 1\] is -1"),
        ({"index": tensor([0])}, "ranks"),
        ({"src": torch.ones(2)}, "ranks"),
        ({"index": tensor([[0, 0]] * 3)}, "larger than src on dim 0"),
        ({"index": tensor([[0, 0]]).expand(3, 2)}, "larger than src on dim 0"),
        ({"index": tensor([[0, 0, 0]]), "src": torch.ones(3, 3)}, "larger than input on dim 1"),
        ({"index": torch.zeros(2, 2)}, "integer"),
        ({"src": torch.ones(2, 2).double()}, "src is float64"),
        ({"src": torch.ones(2, 2).double(), "index": torch.zeros(0)}, "src is float64"),
        ({"input": torch.ones(3, 2).long()}, "src is float32"),
    ],
)
def test_what_torch_refuses(client, change, complaint):
    index = torch.zeros(2, 2, dtype=torch.int64)
    arguments = {"input": torch.ones(3, 2), "dim": 0, "index": index, "src": torch.ones(2, 2)}
    arguments |= {"reduce": "sum"} | change
    with pytest.raises((RuntimeError, IndexError)):
        torch.scatter_reduce(**arguments)
    with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
        client.scatter_reduce(**arguments)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", MODES)
def test_random_scatters_against_torch(client, reduce, include_self):
    for seed in range(80):
        rng = np.random.default_rng(seed)
        dtype = str(rng.choice([*oracle.FLOATS * 2, "int8", "uint8", "int16", "int32", "int64"]))
        shape = random_shape(rng, 1, 4)
        dim = int(rng.integers(-len(shape), len(shape)))
        target_shape, src_shape = np.add(shape, rng.integers(0, 2, (2, len(shape))) * (seed % 2))
        target_shape[dim] = rng.integers(1, 7)
        target, src = (
            to_torch(random_leaf(rng, each, [dtype], specials=True))
            for each in (target_shape, src_shape)
        )
        stored = [size if seed % 3 == 0 or rng.random() < 0.5 else 1 for size in shape]
        index = tensor(rng.integers(0, target_shape[dim], stored))
        index = index.to(torch.int32 if seed % 5 == 0 else torch.int64).expand(shape)

        # torch rounds, or wraps, at each step; in the widest dtype that hardly shows.
        wide = torch.float64 if target.is_floating_point() else torch.int64
        if reduce == "mean" and dtype == "int64":
            target, src = target // 16, src // 16
        torchs = target.to(wide).scatter_reduce(
            dim, index.long(), src.to(wide), reduce, include_self=include_self
        )
        ours = client.scatter_reduce(target, dim, index, src, reduce, include_self)
        rtol, atol = (torch.finfo(ours.dtype).eps, 1e-13) if dtype in oracle.FLOATS else (0, 0)
        assert_close(ours, torchs.to(target.dtype), rtol=rtol, atol=atol, equal_nan=True)


def test_an_expanded_index_is_sent_as_it_is_stored(client):
    torch.manual_seed(0)
    target, src, nodes = torch.zeros(50, 64), torch.randn(1000, 64), torch.randint(50, (1000,))
    index = nodes[:, None].expand_as(src)
    assert_close(
        client.scatter_reduce(target, 0, index, src, "amax"),
        target.scatter_reduce(0, index, src, "amax"),
    )
    assert client.last_metrics.input_bytes == target.nbytes + src.nbytes + nodes.nbytes


def test_scatter_between_tensordicts(client):
    torch.manual_seed(0)
    src = TensorDict({"x": torch.randn(9, 2), ("n", "y"): torch.arange(9)}, [9], names=["edge"])
    target = TensorDict({("n", "y"): torch.arange(4), "x": torch.ones(4, 2)}, [4], names=["node"])
    index = torch.randint(4, (9,))
    result = client.scatter_reduce(target, 0, index, src)
    assert (result.batch_size, result.names) == ((4,), ["node"])
    for key, leaf in target.items(True, True):
        assert_close(result[key], leaf.index_add(0, index, src[key]))


@pytest.mark.parametrize("op", oracle.OPS)
def test_random_segments_against_numpy(client, op):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, oracle.FLOATS * 2 + oracle.INTEGERS, specials=True)
        dim, options = int(rng.integers(td.ndim)), random_options(rng, op)
        index = rng.integers(0, 3, td.shape[dim]).astype(rng.choice(oracle.INTEGERS[1:]))
        if seed % 2:
            index.sort()
        kept = rng.random(len(index)) < 0.7 if seed % 3 == 0 else np.ones(len(index), bool)
        mask = kept.reshape(-1, *[1] * (td.ndim - dim - 1)) if seed % 3 == 0 else None
        result = client.segment_reduce(
            td, index, op, 4, dim=dim, where=mask, fill_value=1, **options
        )
        assert result.batch_size == (*td.shape[:dim], 4, *td.shape[dim + 1 :])
        assert result.names == td.names
        for key, leaf in td.items(True, True):
            x = np.moveaxis(to_numpy(leaf), dim, -1)
            for segment, ours in enumerate(np.moveaxis(to_numpy(result[key]), dim, 0)):
                rows = np.flatnonzero((index == segment) & kept)
                if not rows.size:
                    assert (ours == 1).all()
                elif op.startswith("arg"):
                    np.testing.assert_array_equal(ours, rows[oracle.exact(op, x[..., rows])])
                else:
                    oracle.assert_meets_contract(ours, op, x[..., rows], **options)


@pytest.mark.parametrize("features", [(), (3,), (70,)])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_one_huge_segment_among_small_ones_against_torch(client, features, is_sorted):
    torch.manual_seed(0)
    index = torch.randint(3000, (40_000,)).masked_fill(torch.rand(40_000) < 0.8, 17)
    index = index.sort().values if is_sorted else index
    src = torch.randn(40_000, *features, dtype=torch.float64)
    column = (-1, *[1] * len(features))
    zeros, spread = src.new_zeros(3000, *features), index.view(column).expand_as(src)
    ops = ["sum", "mean", "amax", "amin"]
    for op, ours in client.segment_reduce(src, index, ops, 3000, fill_value=0).items():
        assert_close(ours, zeros.scatter_reduce(0, spread, src, op, include_self=False))

    weights = torch.rand(40_000, dtype=torch.float64).view(column)
    ours = client.segment_reduce(src, index, "sum", 3000, weights=weights)
    assert_close(ours, zeros.index_add(0, index, src * weights))


def test_the_same_bits_in_every_run_and_with_any_number_of_threads(start_server):
    rng = np.random.default_rng(0)
    index = np.where(rng.random(200_000) < 0.5, 3, rng.integers(0, 500, 200_000))
    src = {"narrow": rng.normal(size=200_000), "wide": rng.normal(size=(200_000, 5))}
    target = {"narrow": np.ones(500), "wide": np.ones((500, 5))}
    full = rng.integers(0, 500, (200_000, 5))
    answers = set()
    for threads in (1, 2, 7):
        with tdreduce.Client(start_server(f"--threads={threads}").address) as client:
            for _ in range(2):
                results = [
                    *(client.scatter_reduce(target, 0, index, src, op) for op in ("sum", "mean")),
                    client.scatter_reduce(target, 0, full, src, select="wide"),
                    *client.segment_reduce(src, index, ["var", "logsumexp"]).values(),
                    *client.stats(src, ["cumsum", "softmax"], 0).values(),
                ]
                answers.add(b"".join(leaf.tobytes() for each in results for leaf in each.values()))
    assert len(answers) == 1
