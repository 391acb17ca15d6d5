"""TensorDicts and DataLoaders past a server's message limit, against torch and tensordict."""

import pytest
import torch
from tensordict import NonTensorStack, TensorDict
from torch.utils.data import DataLoader, TensorDataset


@pytest.fixture(scope="module")
def td():
    torch.manual_seed(0)
    nested = TensorDict(state=torch.randn(600, 4, 2, 30).bfloat16(), batch_size=[600, 4, 2])
    return TensorDict(
        obs=torch.randn(100, 4, 600, requires_grad=True).permute(2, 1, 0),
        next=nested,
        task="walk",
        done=torch.rand(600, 4) > 0.5,
        batch_size=[600, 4],
        names=["env", "time"],
    )


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, TensorDict):
        assert (got.batch_size, got.names) == (expected.batch_size, expected.names)
        assert list(got.keys()) == list(expected.keys())
        for key in expected.keys():  # noqa: SIM118  Iterating gives rows.
            assert_same(got[key], expected[key])
    elif isinstance(expected, torch.Tensor):
        torch.testing.assert_close(got, expected, equal_nan=True)
    else:
        assert got == expected


@pytest.mark.parametrize("dim", [None, "env", "time", "batch", "feature"])
@pytest.mark.parametrize("op", ["var", "argmax", "median"])
def test_a_tensordict_in_pieces(client, small_client, td, op, dim):
    assert_same(getattr(small_client, op)(td, dim), getattr(client, op)(td, dim))


def test_against_tensordict(small_client, td):
    floats = td.select("obs").detach()
    torch.testing.assert_close(small_client.var(td, dim=0)["obs"], floats.var(dim=0)["obs"])
    torch.testing.assert_close(small_client.softmax(td, 0)["obs"], floats["obs"].softmax(0))


def test_labels_are_reduced_with_a_large_batch(client, small_client):
    data = TensorDict(x=torch.ones(3, 10**5), label=NonTensorStack("a", "b", "a"), batch_size=[3])
    assert_same(small_client.sum(data, "feature"), client.sum(data, "feature"))


def test_a_stream_of_tensordicts(client, small_client, td):
    expected = client.var(td.exclude("task"), "env", mask=td["done"])
    got = small_client.stream(td.split(256), ["var"], "env", mask=lambda batch: batch["done"])
    assert_same(got["var"], expected)
    partials = [
        client.stats(part, ["var"], "env", mask=part["done"], return_partial=True)
        for part in td.split(256)
    ]
    assert_same(client.merge(partials, like=td)["var"], expected)


def test_a_data_loader(client):
    torch.manual_seed(0)
    images, labels = torch.rand(100, 3, 8, 8), torch.arange(100) % 10
    loader = DataLoader(TensorDataset(images, labels), batch_size=32, shuffle=True)
    (std,) = client.stream(loader, ["std"], dim=(0, 2, 3), select=0)["std"]
    torch.testing.assert_close(std, images.std((0, 2, 3)))
    assert client.stream(loader, ["amax"])["amax"] == [images.max(), 9]
