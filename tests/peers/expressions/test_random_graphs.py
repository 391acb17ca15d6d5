"""Values and gradients of random expressions, against torch's autograd in float64."""

import pytest
import torch
from tensordict import TensorDict
from torch.utils import _pytree as pytree

from random_dict_graphs import batch_of, dict_graph
from random_graphs import ELEMENTWISE, EVERY_KIND, large_graph, tensor_graph


def assert_agree(actual, expected, dtype, what):
    """Allows one rounding, and 1e-10 of the largest element, since sums may cancel."""
    leaves = [leaf.detach().flatten() for leaf in pytree.tree_leaves(expected)]
    scale = torch.cat([torch.ones(1), *leaves]).abs().max().item()
    torch.testing.assert_close(
        pytree.tree_map(
            torch.Tensor.double, actual.to_dict() if isinstance(actual, TensorDict) else actual
        ),
        expected,
        rtol=torch.finfo(dtype).eps / 2,
        atol=1e-10 * scale,
        msg=lambda text: f"{what}: {text}",
    )


def check(client, graph):
    """Differentiates every value that no other uses, and asks for some of the others too."""
    ends = [value for value in graph.pool if not value.used]
    shown = ends + [value for value in graph.pool if value.used and graph.chance(0.2)]
    cotangents = [pytree.tree_map(lambda x: graph.normal(x.shape), end.torch) for end in ends]
    as_one_loss = graph.chance(0.5)
    dtype = graph.choice([torch.float64, torch.float64, torch.float32])

    def send(data):
        if isinstance(data, dict):
            return TensorDict(data, batch_of(data)).to(dtype)
        return data.to(dtype) if data is not None and data.is_floating_point() else data

    def function(*symbols):
        known = graph.replay(symbols, send)
        for value in graph.pool:
            shape = batch_of(value) if isinstance(value.torch, dict) else value.shape
            assert list(known[value].shape) == shape
        outputs = [known[end] for end in ends]
        if as_one_loss:
            outputs = sum(
                (x * send(c)).sum(reduce=True) for x, c in zip(outputs, cotangents, strict=True)
            )
        return outputs, [known[value] for value in shown]

    (_, values), gradients = client.value_and_grad(
        function,
        *(send(value.torch) for value in graph.inputs),
        cotangent=None if as_one_loss else list(map(send, cotangents)),
        has_aux=True,
    )

    story = "\n".join(graph.log)
    for actual, value in zip(values, shown, strict=True):
        assert_agree(actual, value.torch, dtype, f"{story}\nvalue {graph.pool.index(value)}")
    pairs = zip(*map(pytree.tree_leaves, ([end.torch for end in ends], cotangents)), strict=True)
    sum(((x * c).sum() for x, c in pairs), torch.zeros((), requires_grad=True)).backward()
    for position, (actual, value) in enumerate(zip(gradients, graph.inputs, strict=True)):
        if isinstance(value.torch, torch.Tensor) and not value.torch.is_floating_point():
            assert actual is None
            continue
        expected = pytree.tree_map(lambda x: x * 0 if x.grad is None else x.grad, value.torch)
        assert_agree(actual, expected, dtype, f"{story}\nthe gradient by input {position}")


@pytest.mark.parametrize("seed", range(200))
def test_tensors(client, seed):
    check(client, tensor_graph(seed, EVERY_KIND, 1 + seed % 16))


@pytest.mark.parametrize("seed", range(6))
def test_elementwise_graphs_too_long_for_one_formula(client, seed):
    check(client, tensor_graph(seed, ELEMENTWISE, 150))


@pytest.mark.parametrize("seed", range(30))
def test_tensors_that_span_many_tiles(client, seed):
    check(client, large_graph(seed))


@pytest.mark.parametrize("seed", range(60))
def test_dicts(client, seed):
    check(client, dict_graph(seed, 1 + seed % 6))
