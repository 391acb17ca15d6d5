"""Every code of each 8-bit float, from ml_dtypes, torch, JAX and the files that torch saves."""

import json

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from safetensors.torch import load_file, save_file

pytestmark = pytest.mark.parametrize(
    "name", [f"float8_{form}" for form in ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]]
)

CODES = np.repeat(np.arange(256, dtype="u1")[:, None], 3, axis=1)


def torch_codes(name):
    return torch.from_numpy(CODES).view(getattr(torch, name))


def widened(x):
    return x.double().numpy() if isinstance(x, torch.Tensor) else np.asarray(x).astype("f8")


@pytest.mark.parametrize(
    "make",
    [CODES.view, torch_codes, lambda name: jnp.asarray(CODES.view(name))],
    ids=["ml_dtypes", "torch", "jax"],
)
def test_every_code_comes_back(client, name, make):
    x = make(name)
    values = widened(x)[:, 0]
    for data, dim in [(x, 1), (x.T, 0)]:
        mean, largest = client.mean(data, dim), client.amax(data, dim)
        assert type(mean) is type(largest) is type(x)
        assert str(mean.dtype).endswith("float32")
        assert largest.dtype == x.dtype
        assert_array_equal(widened(mean), values)
        assert_array_equal(widened(largest), values)
    assert widened(client.amin(x[60])) == values[60]
    assert client.count_nonfinite(x) == 3 * np.sum(~np.isfinite(values))


def test_a_cast_rounds_as_ml_dtypes_does(client, name):
    values = widened(CODES[:, 0].view(name))
    values = np.unique(values[np.isfinite(values)])
    ties = (values[1:] + values[:-1]) / 2
    x = np.concatenate([values, ties, ties * 1.001, ties * 0.999, values * 1.1, [0, -1, np.inf]])
    ours = client.evaluate(lambda x: x.to(name), x)
    assert ours.dtype == name
    assert_array_equal(widened(ours), widened(x.astype(getattr(ml_dtypes, name))))


def test_gradients_and_partials_are_float32(client, name):
    x = np.array([[0.5, 128], [2, 128]]).astype(name)
    _, (gradient,) = client.value_and_grad(lambda x: (x * x).sum(), x)
    assert_array_equal(gradient, np.float32(2 * widened(x)), strict=True)
    halves = [client.stats(row[None], ["sum"], 0, return_partial=True) for row in x]
    assert_array_equal(client.merge(halves)["sum"], np.float32([2.5, 256]), strict=True)


def test_files(build_dir, run, tmp_path, name):
    x = torch_codes(name)
    save_file({"w": x}, tmp_path / "in.safetensors")

    def tdreduce(command, *more):
        binary = build_dir / "bin" / "tdreduce"
        return run(binary, command, "in.safetensors", "--local", *more, cwd=tmp_path)

    printed = json.loads(tdreduce("mean", "--dim", "1", "--dtype", "float64", "--json"))
    assert_array_equal(printed["w"], widened(x)[:, 0])
    tdreduce("amax", "--dim", "none", "-o", "out.safetensors")
    saved = load_file(tmp_path / "out.safetensors")["w"]
    assert saved.dtype == x.dtype
    assert_array_equal(widened(saved), widened(x))
    tdreduce("amax", "--dim", "none", "-o", "out.npy")
    assert_array_equal(np.load(tmp_path / "out.npy"), x.float().numpy(), strict=True)
