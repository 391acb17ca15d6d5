"""The documented behaviour of TensorDict.var and of Ascend's aclnnVarCorrection.

The examples of FastEstimator's reduce_mean are in test_frameworks.py.
"""

import numpy as np
import pytest
import torch
from tensordict import TensorDict

import oracle
import tdreduce


def test_tensordict_var(client):
    torch.manual_seed(0)
    td = TensorDict(
        a=torch.randn(3, 4, 5),
        b=TensorDict(c=torch.randn(3, 4, 5, 6), batch_size=(3, 4, 5)),
        batch_size=(3, 4),
    )
    assert client.var(td, dim=0).batch_size == (4,)
    assert client.var(td, dim=0)["b", "c"].shape == (4, 5, 6)
    assert client.var(td)["a"].shape == ()
    assert client.var(td, dim="feature")["a"].shape == (3, 4)
    torch.testing.assert_close(client.var(td, reduce=True), torch.tensor(1.0535048))
    renamed = client.var(td, key_transform=lambda key: f"var_{key}")
    assert list(renamed.keys(True, True)) == ["var_a", ("var_b", "var_c")]


def test_tensordict_var_joins_the_leaves_first(client):
    td = TensorDict(a=torch.ones(3, 4), b=torch.ones(3, 4), batch_size=(3, 4))
    assert torch.equal(client.var(td, dim=0, reduce=True), torch.zeros(4))
    assert torch.equal(client.var(td, dim="feature", reduce=True), torch.zeros(3, 4))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("rank", [*range(9), 16])
def test_ascend_variance(client, dtype, rank):
    rng = np.random.default_rng(rank)
    x = rng.normal(size=rng.integers(1, 4, rank)).astype(dtype)
    some = tuple(range(-1, -rank - 1, -2))
    for dims in (None, (), some):
        for correction in (0, 1, 2, 10**9):
            rows = oracle.rows(x, dims or None)
            result = client.var(x, dims, correction=correction)
            oracle.assert_meets_contract(result, "var", rows, correction=correction)
    wide = client.var(x, some, dtype="float32")
    oracle.assert_meets_contract(wide, "var", oracle.rows(x, some), dtype="float32")

    planned = client.var(tdreduce.TensorSpec(x.shape, dtype), some, True, validate_only=True)
    assert planned == tdreduce.TensorSpec(x.sum(some, keepdims=True).shape, dtype)


@pytest.mark.parametrize("dims", [3, -4, (1, 1), (0, -3)])
def test_ascend_dims_are_unique_and_in_range(client, dims):
    with pytest.raises(tdreduce.InvalidArgumentError, match="out of range|repeated"):
        client.var(np.ones((2, 2, 2)), dims)


def test_results_have_the_same_bits_with_any_number_of_threads(start_server):
    rng = np.random.default_rng(0)
    data = {"wide": rng.normal(size=(1500, 1100)), "narrow": rng.normal(size=(400_000, 3))}
    ops = ["sum", "var", "norm", "logsumexp", "argmax"]
    answers = set()
    for threads in (1, 2, 7):
        with tdreduce.Client(start_server(f"--threads={threads}").address) as client:
            results = [client.stats(data, ops, dim) for dim in ((), 0, 1)]
        answers.add(
            b"".join(result[op][key].tobytes() for result in results for op in ops for key in data)
        )
    assert len(answers) == 1
