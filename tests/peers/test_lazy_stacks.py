"""Lazy stacks and lists of tensors are read where their members lie."""

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from tensordict import TensorDict, lazy_stack


def member(seed, rows=300):
    x = torch.randn(rows, 4, 100, generator=torch.Generator().manual_seed(seed))
    entries = {
        "x": x,
        "half": x.bfloat16(),
        "more": {"y": x[:, 0].T.contiguous().T, "z": x[:, 0, 0]},
    }
    return TensorDict(entries, batch_size=[rows])


@pytest.mark.parametrize("rows", [2, 300])
@pytest.mark.parametrize("stack_dim", [0, 1])
@pytest.mark.parametrize("nested", [False, True])
def test_a_lazy_stack_gives_what_its_dense_twin_does(small_client, rows, stack_dim, nested):
    stack = lazy_stack([member(seed, rows) for seed in range(5)], stack_dim)
    stack = lazy_stack([stack, stack.apply(torch.neg)], 1) if nested else stack
    dense = stack.contiguous()
    for dim in range(stack.ndim):
        peaks = small_client.amax(stack, dim)
        assert all(peaks[key].equal(x.amax(dim)) for key, x in dense.items(True, True))
    assert (small_client.evaluate(lambda td: td * 2, stack) == dense * 2).all()


def test_a_lazy_stack_is_never_made_dense(small_client, monkeypatch):
    stack = lazy_stack([member(seed) for seed in range(5)])
    expected = stack["x"].amax(0)
    monkeypatch.setattr(torch, "stack", None)
    assert small_client.amax(stack, 0)["x"].equal(expected)


@pytest.mark.parametrize("convert", [torch.from_numpy, jnp.asarray, tf.convert_to_tensor])
def test_a_long_list_of_one_librarys_tensors(small_client, convert):
    x = np.random.default_rng(0).standard_normal((6, 400, 300), np.float32)
    tensors = [convert(each) for each in x]
    got = small_client.amax(tensors, (0, 2))
    assert type(got) is type(tensors[0])
    np.testing.assert_array_equal(got, x.max((0, 2)))
