"""Seeded random nested dicts, for every op, against NumPy, torch and tensordict."""

import numpy as np
import pytest
import scipy.special
import torch
from tensordict import TensorDict

import oracle
from random_inputs import random_dict, random_dims, random_options
from torch_bridge import layout, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")

ROUNDS = 40


def holder(td, key):
    """The TensorDict that has the leaf `key` as one of its own entries."""
    return td[key[:-1]] if isinstance(key, tuple) else td


@pytest.mark.parametrize("op", oracle.OPS)
def test_each_leaf_against_numpy(client, op):
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, oracle.FLOATS * 2 + oracle.INTEGERS, specials=True)
        options = random_options(rng, op) | {"skip_nan": seed % 5 == 0}
        dim = [(), "feature", random_dims(rng, td.ndim)][min(seed % 4, 2)]
        result = getattr(client, op)(td, dim=dim, **options)
        for key, leaf in td.items(True, True):
            if dim == "feature":
                dims = range(holder(td, key).ndim, leaf.ndim)
            else:
                dims = [d % td.ndim for d in dim] or None
            x = oracle.rows(to_numpy(leaf), dims)
            oracle.assert_meets_contract(to_numpy(result[key]), op, x, **options)


@pytest.mark.parametrize("op", oracle.OPS)
def test_across_leaves_against_numpy(client, op):
    families = [["float16", "bfloat16", "float32"], ["float64", "int16"], ["int8", "uint8", "bool"]]
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, families[seed % 3], specials=True)
        options = random_options(rng, op)
        dim, kept = ("feature", td.ndim) if seed % 2 else (None, 0)
        joined = torch.cat([x.reshape(*x.shape[:kept], -1) for x in td.values(True, True)], -1)
        result = getattr(client, op)(td, dim=dim, reduce=True, **options)
        oracle.assert_meets_contract(to_numpy(result), op, to_numpy(joined), **options)


TORCH = {
    **{op: getattr(torch, op) for op in ("sum", "nansum", "mean", "nanmean", "var", "std")},
    **{op: getattr(torch, op) for op in ("amin", "amax", "logsumexp", "all", "any")},
    "norm": lambda x, dim, keepdim, p: torch.linalg.vector_norm(x, p, dim, keepdim),
    "count_nonzero": lambda x, dim, keepdim: (x != 0).sum(dim, keepdim),
}
TORCH_ONE_DIM = {op: getattr(torch, op) for op in ("prod", "argmin", "argmax", "min", "max")}


@pytest.mark.parametrize("op", TORCH | TORCH_ONE_DIM)
def test_leaf_dims_against_torch(client, op):
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, ["float64"], specials=True)
        dims = random_dims(rng, min(leaf.ndim for leaf in td.values(True, True)))
        dims = tuple(dim for dim in dims if (dim < 0) == (dims[0] < 0))
        dims = dims[0] if op in TORCH_ONE_DIM else dims
        options = random_options(rng, op) | {"keepdim": bool(seed % 2)}
        result = getattr(client, op)(td, leaf_dim=dims, **options)
        for key, leaf in td.items(True, True):
            ours = [part[key] for part in result] if op in ("min", "max") else result[key]
            torchs = (TORCH | TORCH_ONE_DIM)[op](leaf, dim=dims, **options)
            torch.testing.assert_close(ours, torchs, rtol=1e-12, atol=1e-12, equal_nan=True)


@pytest.mark.parametrize("op", ["sum", "nansum", "mean", "nanmean", "var", "std"])
def test_whole_results_against_tensordict(client, op):
    """These are the ops and arguments for which tensordict is sound."""
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, ["float64"], specials=True)
        dims = random_dims(rng, td.ndim)
        for arguments in (
            {},
            {"reduce": True},
            {"dim": "feature"},
            {"dim": "feature", "reduce": True},
            {"dim": dims},
            {"dim": dims[0], "keepdim": True},
        ):
            options = arguments | random_options(rng, op)
            if not op.startswith("nan") and seed % 2:
                options["key_transform"] = lambda key: f"{op}_{key}"
            ours, theirs = getattr(client, op)(td, **options), getattr(td, op)(**options)
            assert layout(ours) == layout(theirs), (seed, options)
            if isinstance(ours, TensorDict):
                ours, theirs = ours.to_dict(), theirs.to_dict()
            torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=1e-12, equal_nan=True)


def test_logsumexp_against_scipy(client):
    x = np.random.default_rng(0).normal(0, 300, (33, 1025))
    for axis in (0, 1, None):
        expected = scipy.special.logsumexp(x, axis)
        np.testing.assert_allclose(client.logsumexp(x, axis=axis), expected, rtol=1e-15)


def test_an_op_gives_the_same_bits_alone_as_beside_others(client):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, [*oracle.FLOATS, "int64"], specials=True)
        dims = random_dims(rng, td.ndim)
        for op, together in client.stats(td, oracle.OPS, dims).items():
            alone = getattr(client, op)(td, dim=dims).to_dict()
            torch.testing.assert_close(together.to_dict(), alone, rtol=0, atol=0, equal_nan=True)
