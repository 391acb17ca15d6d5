"""Tensors of each framework go in and come back."""

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_array_equal

import tdreduce

CUBE = np.arange(1, 9, dtype=np.float32).reshape(2, 2, 2)
CONSTRUCTORS = {
    "numpy": np.array,
    "torch": torch.tensor,
    "tensorflow": tf.constant,
    "jax": jnp.array,
}


@pytest.fixture(params=CONSTRUCTORS)
def make(request):
    return CONSTRUCTORS[request.param]


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        (None, 4.5),
        (0, [[3, 4], [5, 6]]),
        (1, [[2, 3], [6, 7]]),
        ([0, 2], [3.5, 5.5]),
        ([-1, -2], [2.5, 6.5]),
    ],
)
def test_fastestimators_reduce_mean(client, make, axis, expected):
    tensor = make(CUBE)
    assert_array_equal(
        np.asarray(client.mean(tensor, axis=axis)), np.float32(expected), strict=True
    )
    kept = client.mean(tensor, axis=axis, keepdims=True)
    assert type(kept) is type(tensor)
    numpy_axis = tuple(axis) if isinstance(axis, list) else axis
    assert_array_equal(np.asarray(kept), CUBE.mean(numpy_axis, keepdims=True), strict=True)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float32"])
def test_dtypes_survive_inside_a_dict(client, make, dtype):
    tensor = make(CUBE.astype(dtype))
    result = client.amax({"n": {"x": tensor}}, 0, dtype=tensor.dtype)["n"]["x"]
    assert (type(result), result.dtype) == (type(tensor), tensor.dtype)
    assert_array_equal(np.asarray(result), CUBE.astype(dtype).max(0))


def test_bfloat16_in_and_out(client, make):
    narrow = client.sum(make(CUBE), 0, dtype="bfloat16")
    assert "bfloat16" in str(narrow.dtype)
    assert np.asarray(client.sum(narrow, 0, dtype="float32")).tolist() == [16, 20]


def test_a_list_of_tensors_is_stacked(client, make):
    rows = [[make(row) for row in plane] for plane in CUBE]
    result = client.sum({"rows": rows}, 0)["rows"]
    assert type(result) is type(make(CUBE))
    assert_array_equal(np.asarray(result), CUBE.sum(0), strict=True)
    unlike = client.sum([make(CUBE), make(CUBE[0])])
    assert [float(each) for each in unlike] == [CUBE.sum(), CUBE[0].sum()]


def test_torch_losses_and_return_types(client):
    losses = [torch.tensor(loss, dtype=torch.bfloat16, requires_grad=True) for loss in (1.0, 2.0)]
    torch.testing.assert_close(client.mean(losses), torch.stack(losses).mean())
    with pytest.raises(tdreduce.UnsupportedTypeError, match="mixes"):
        client.mean([*losses, 3.0])
    result = client.sum(torch.tensor([[1.0, 5.0], [7.0, 2.0]]).max(1))
    assert (type(result), result.values, result.indices) == (torch.return_types.max, 12, 1)


@pytest.mark.parametrize("arguments", [(1,), ("fro",), (3, 0), (1, (0, 2), True)])
def test_norm_has_torchs_parameters(client, arguments):
    x = torch.tensor(CUBE)
    torch.testing.assert_close(client.norm(x, *arguments), torch.norm(x, *arguments))


def test_complex_numbers_are_refused(client, make):
    with pytest.raises(tdreduce.UnsupportedTypeError, match="complex64"):
        client.sum(make(CUBE.astype(np.complex64)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_views_and_parameters(client, dtype):
    x = torch.tensor(CUBE).to(getattr(torch, dtype))
    for view in (x.permute(2, 0, 1), x[:, :1].expand(2, 3, 2), torch.nn.Parameter(x), x[1, 1, 1]):
        result = client.sum(view, 0)
        torch.testing.assert_close(result, view.sum(0))
        assert not result.requires_grad


def test_a_torch_state_dict(client):
    state = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).state_dict()
    result = client.amax(state)
    assert type(result) is type(state)
    torch.testing.assert_close(result, {key: value.max() for key, value in state.items()})


def test_torch_tensors_without_dense_elements_are_refused(client):
    with pytest.raises(tdreduce.UnsupportedTypeError, match="sparse"):
        client.sum(torch.eye(2).to_sparse())
    with pytest.raises(tdreduce.InvalidArgumentError, match="validate_only"):
        client.sum(torch.eye(2, device="meta"))


def test_tensorflow_variables_text_and_ragged_tensors(client):
    text = tf.constant("text")
    result = client.sum({"v": tf.Variable(CUBE), "t": text})
    assert tf.is_tensor(result["v"])
    assert (float(result["v"]), result["t"] is text) == (36, True)
    with pytest.raises(tdreduce.UnsupportedTypeError, match="RaggedTensor"):
        client.sum({"r": tf.ragged.constant([[1], [2, 3]])})


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_jax_never_truncates_a_result(client):
    assert client.sum(jnp.array([1, 2])) == 3
    with pytest.raises(tdreduce.InvalidArgumentError, match="jax_enable_x64"):
        client.sum(jnp.array([2**30] * 4))
    with pytest.raises(tdreduce.InvalidArgumentError, match="jax_enable_x64"):
        client.sum(jnp.array([3e38] * 2), dtype="float64")
