"""round, floor, ceil, sign, log1p, expm1 and transposes in expressions, against torch."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from tdreduce import InvalidArgumentError

SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -1, -2.7, 1e-20, 2**52 + 1, 709, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["round", "floor", "ceil", "sign", "log1p", "expm1"])
def test_values(client, name, dtype):
    x = torch.tensor(SPECIAL, dtype=torch.float64).to(dtype)
    ours, expected = client.evaluate(lambda x: getattr(x, name)(), x), getattr(x, name)()
    tolerance = 4 * torch.finfo(dtype).eps if name in ("log1p", "expm1") else 0
    torch.testing.assert_close(ours, expected, rtol=tolerance, atol=0, equal_nan=True)
    assert torch.equal(ours.signbit() | ours.isnan(), expected.signbit() | expected.isnan())


@pytest.mark.parametrize("name", ["round", "floor", "ceil", "sign"])
def test_integers_keep_their_dtype_and_their_bits(client, name):
    for x in (np.array([-(2**62) - 1, 0, 7]), np.array([2**64 - 1, 0], np.uint64), np.int8([-128])):
        ours = client.evaluate(lambda x: getattr(x, name)(), x)
        np.testing.assert_array_equal(ours, np.sign(x) if name == "sign" else x, strict=True)


FUNCTIONS = {
    "floor of a float32 product": lambda x: (x.detach() * 0 + 0.7).float().mul(10).floor() * x,
    "straight through": lambda x: x + (x.round() - x).detach(),
    "decimals": lambda x: x.round(decimals=2) * x + (x * 1000).round(decimals=-1),
    "symlog": lambda x: x.sign() * x.abs().log1p(),
    "expm1": lambda x: (x * 1e-9).expm1() * x.ceil(),
    "transpose": lambda x: x.exp().transpose(0, -1).softmax(1),
    "permute": lambda x: x.permute(1, 2, 0).reshape(9, 3).sin(),
    "movedim": lambda x: x.movedim(0, 2) * x,
    "gram": lambda x: x.sum(0).T @ x.mT.mean(0),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_values_and_gradients(client, function):
    torch.manual_seed(0)
    x = torch.randn(3, 3, 3, dtype=torch.float64, requires_grad=True)
    expected = function(x)
    cotangent = torch.randn_like(expected)
    ours = client.value_and_grad(function, x, cotangent=cotangent)
    gradients = torch.autograd.grad(expected, x, cotangent)
    torch.testing.assert_close(ours, (expected, gradients), rtol=1e-12, atol=1e-20)


def test_decimals_do_not_overflow_a_narrow_float(client):
    x = np.float16([60000, 1.234])
    assert client.evaluate(lambda x: round(x, 2), x).tolist() == np.float16([60000, 1.23]).tolist()


def test_numpy_s_spellings(client):
    x = np.arange(24.0).reshape(2, 3, 4) / 4
    for function in (
        lambda x: x.transpose(),
        lambda x: x.transpose((2, 0, 1)),
        lambda x: x.transpose(1, 0, 2).swapaxes(1, -1),
        lambda x: np.rint(x) + np.floor(x) * np.sign(x),
    ):
        np.testing.assert_array_equal(client.evaluate(function, x), function(x), strict=True)


def test_batch_dims_move_with_their_names(client):
    td = TensorDict(a=torch.rand(3, 3, 2, 5), b=torch.rand(3, 3, 4), batch_size=[3, 3])
    td.names = ["env", "time"]
    ours, expected = client.evaluate(lambda td: td.transpose(0, 1), td), td.transpose(0, 1)
    assert (ours == expected).all()
    assert ours.names == expected.names == ["time", "env"]
    ours = client.evaluate(lambda td: td.mT, td)
    assert (ours.batch_size, ours.names) == ((3,), ["env"])
    assert torch.equal(ours["b"], td["b"].mT)


def test_a_transpose_larger_than_a_tile_and_a_message(client, small_client):
    x = np.random.default_rng(0).random((20_011, 37), np.float32)
    for each in (client, small_client):
        np.testing.assert_array_equal(each.evaluate(lambda x: x.T, x), x.T)
        value, (gradient,) = each.value_and_grad(lambda x: x.T, x, cotangent=x.T)
        np.testing.assert_array_equal(gradient, value.T)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.transpose(0, 2), "dim 2 is out of range"),
        (lambda x: x.permute(0, 0), "repeated"),
        (lambda x: x.permute(0), "no order of the dims"),
        (lambda x: x.movedim((0, 1), 0), "cannot move"),
    ],
)
def test_bad_dims(client, function, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        client.evaluate(function, np.ones((2, 2)))
