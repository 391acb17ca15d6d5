"""Masks, weights and pooling by subtree on seeded random input, against NumPy and torch."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import oracle
from random_inputs import random_broadcastable, random_dict, random_dims, random_options
from torch_bridge import to_numpy

DTYPES = oracle.FLOATS * 2 + oracle.INTEGERS


def random_operand(rng, td, draw):
    """A mask or weights for `td` in one of their forms, and what that is for each leaf."""
    if rng.random() < 0.3:
        own = td.apply(lambda leaf: torch.tensor(draw(leaf.shape)))
        return own, {key: leaf.numpy() for key, leaf in own.items(True, True)}
    shared = torch.tensor(draw(random_broadcastable(rng, td.shape)))
    over_batch = shared.expand(td.shape)
    each = {
        key: over_batch[(..., *[None] * (leaf.ndim - td.ndim))].expand(leaf.shape).numpy()
        for key, leaf in td.items(True, True)
    }
    return over_batch if rng.random() < 0.5 else shared, each


def cells(result, *arrays, dims):
    """Each element of `result`, with the part of each array that went into it."""
    rows = [oracle.rows(array, dims) for array in arrays]
    assert result.shape == rows[0].shape[:-1]
    for cell in list(np.ndindex(result.shape))[:: 1 + result.size // 5]:
        yield result[cell], *(row[cell] for row in rows)


@pytest.mark.parametrize("op", oracle.OPS)
def test_a_mask_is_as_if_the_elements_were_not_there(client, op):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, DTYPES, specials=True)
        mask, masks = random_operand(rng, td, lambda shape, rng=rng: rng.random(shape) < 0.6)
        dims, options = (
            [dim % td.ndim for dim in random_dims(rng, td.ndim)],
            random_options(rng, op),
        )
        result = getattr(client, op)(td, dim=dims, where=mask, fill_value=1, **options)
        for key, leaf in td.items(True, True):
            for ours, x, kept in cells(
                to_numpy(result[key]), to_numpy(leaf), masks[key], dims=dims
            ):
                if not kept.any():
                    assert ours == 1
                elif op.startswith("arg"):
                    assert ours == np.flatnonzero(kept)[oracle.exact(op, x[kept])]
                else:
                    oracle.assert_meets_contract(ours, op, x[kept], **options)


@pytest.mark.parametrize("op", ["sum", "mean", "var", "std"])
def test_whole_weights_are_as_if_the_elements_were_repeated(client, op):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, [*oracle.FLOATS, "int16"], specials=True)
        given, weights = random_operand(rng, td, lambda shape, rng=rng: rng.integers(0, 4, shape))
        mask, masks = random_operand(rng, td, lambda shape, rng=rng: rng.random(shape) < 0.9)
        dims, options = (
            [dim % td.ndim for dim in random_dims(rng, td.ndim)],
            random_options(rng, op),
        )
        given = given.expand(td.shape) if torch.is_tensor(given) else given
        result = getattr(client, op)(td, dims, weights=given, where=mask, fill_value=7, **options)
        for key, leaf in td.items(True, True):
            values = to_numpy(leaf if leaf.is_floating_point() else leaf.double())
            counts = np.asarray(weights[key] * masks[key])
            for ours, x, times in cells(to_numpy(result[key]), values, counts, dims=dims):
                if times.any():
                    oracle.assert_meets_contract(ours, op, np.repeat(x, times), **options)
                else:
                    assert ours == 7


@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_real_weights_against_np_average(client, dtype, axis):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(5, 1, (33, 33, 33)).astype(dtype), rng.random(33)
    result = client.stats(x, ["mean", "var"], axis=axis, weights=weights, ddof=0, keepdims=True)
    mean = np.average(oracle.widen(x), axis, weights, keepdims=True)
    var = np.average((oracle.widen(x) - mean) ** 2, axis, weights, keepdims=True)
    rtol = max(float(ml_dtypes.finfo(dtype).eps), 1e-15)
    np.testing.assert_allclose(oracle.widen(result["mean"]), mean, rtol)
    np.testing.assert_allclose(oracle.widen(result["var"]), var, rtol)


def test_a_masked_mean_of_token_embeddings(client):
    torch.manual_seed(0)
    tokens = torch.randn(4, 9, 16)
    attention = (torch.arange(9) < torch.tensor([[9], [1], [4], [7]])).long()
    mask = attention[..., None].expand(tokens.shape)
    assert_close(client.mean(tokens, 1, mask=mask), (tokens * mask).sum(1) / mask.sum(1))
    assert client.last_metrics.input_bytes == tokens.nbytes + attention.numel()


@pytest.mark.parametrize("op", [*oracle.OPS, "median"])
def test_groups_are_their_leaves_joined(client, op):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        td = random_dict(rng, ["float32"], specials=True)
        depth, options = int(rng.integers(1, 4)), random_options(rng, op)
        dim, kept = ("feature", td.ndim) if seed % 2 else (None, 0)
        groups = {}
        for key, leaf in td.items(True, True):
            path = (key if isinstance(key, tuple) else (key,))[:depth]
            groups.setdefault(path, []).append(leaf.reshape(*leaf.shape[:kept], -1))
        result = getattr(client, op)(td, dim=dim, group_depth=depth, **options)
        assert result.batch_size == td.batch_size[:kept]
        assert len(list(result.keys(True, True))) == len(groups)
        for path, parts in groups.items():
            joined = torch.cat(parts, -1).numpy()
            oracle.assert_meets_contract(result[path].numpy(), op, joined, **options)


def test_gradient_norms_of_a_model(client):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16)
    model = torch.nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    model(torch.randn(5, 2, 8)).exp().sum().backward()
    grads = {name: parameter.grad for name, parameter in model.named_parameters()}
    expected = {
        f"layers.{i}": torch.nn.utils.get_total_norm([p.grad for p in each.parameters()])
        for i, each in enumerate(model.layers)
    }
    assert_close(client.norm(grads, group_depth=2, group_separator="."), expected)
