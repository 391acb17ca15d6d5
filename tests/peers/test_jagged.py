"""torch's nested tensors, against torch on one sequence at a time."""

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close

import tdreduce

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")

# The number of sequences, the longest and the last dim are all 3, so a wrong dim would still fit.
LENGTHS = [3, 1, 2]


def sequences(*trailing, lengths=LENGTHS):
    generator = torch.Generator().manual_seed(len(trailing))
    return [torch.randn(n, *trailing, generator=generator, dtype=torch.float64) for n in lengths]


def nest(parts, layout=torch.jagged):
    return torch.nested.nested_tensor(parts, layout=layout)


def assert_nested(actual, parts):
    assert actual.is_nested
    assert_close(list(actual.unbind()), parts)


ALONG_A_SEQUENCE = {
    **{op: getattr(torch, op) for op in ("sum", "mean", "amax", "argmin", "logsumexp")},
    "first": lambda x, dim: x[0],
    "last": lambda x, dim: x[-1],
    "median": lambda x, dim: x.quantile(0.5, dim),
}


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@pytest.mark.parametrize("trailing", [(), (3,)])
def test_along_the_ragged_dim(client, layout, trailing):
    parts = sequences(*trailing)
    x = nest(parts, layout)
    found = client.stats(x, list(ALONG_A_SEQUENCE), dim=1)
    for op, reference in ALONG_A_SEQUENCE.items():
        assert_close(found[op], torch.stack([reference(part, 0) for part in parts]), msg=op)
    assert_close(client.sum(x, 1), found["sum"])
    assert_close(client.sum(x, 1, keepdim=True), found["sum"][:, None])
    assert_nested(client.softmax(x, 1), [part.softmax(0) for part in parts])
    assert_nested(client.cumargmax(x, 1), [part.cummax(0).indices for part in parts])
    returns = client.cumsum(x, 1, reverse=True)
    assert_nested(returns, [part.flip(0).cumsum(0).flip(0) for part in parts])
    assert returns.layout == layout


def test_other_dims(client):
    parts = sequences(2, 3)
    x, values = nest(parts), torch.cat(parts)
    assert_close(client.var(x, (0, 1)), values.var(0))
    assert_close(client.amax(x), values.amax())
    assert_close(client.sum(x, (1, 3)), torch.stack([part.sum((0, 2)) for part in parts]))
    assert_close(client.argmax(x, (1, 2, 3)), torch.stack([part.argmax() for part in parts]))
    assert_nested(client.softmax(x, (1, 3)), [(p - p.logsumexp((0, 2), True)).exp() for p in parts])
    assert_nested(x - client.mean(x, -1, keepdim=True), [p - p.mean(-1, True) for p in parts])
    assert client.histogram(x, 4).counts.tolist() == torch.histc(values, 4).tolist()
    assert client.describe(x)[""]["count"] == values.numel()


def test_empty_sequences_and_views(client):
    x = nest(sequences(lengths=[0, 2, 0]))
    assert client.count(x, 1).tolist() == [0, 2, 0]
    assert client.argmax(x, 1, fill_value=9)[[0, 2]].tolist() == [9, 9]
    assert client.mean(x, 1).isnan().tolist() == [True, False, True]
    padded, starts, lengths = (
        torch.arange(8.0).view(2, 4),
        torch.tensor([1, 0]),
        torch.tensor([2, 3]),
    )
    holed = torch.nested.narrow(padded, 1, starts, lengths, layout=torch.jagged)
    assert client.sum(holed, 1).tolist() == [3, 15]


def test_masks_and_weights(client):
    parts = sequences(3)
    x, keep = nest(parts), [part[:, 0] > 0 for part in parts]
    expected = torch.stack([part[own].sum(0) for part, own in zip(parts, keep, strict=True)])
    assert_close(client.sum(x, 1, mask=nest(keep)), expected)
    assert_close(client.sum(x, 1, weights=nest([own.double() for own in keep])), expected)
    padded = torch.nn.utils.rnn.pad_sequence(keep, batch_first=True)[..., None]
    assert_close(client.sum(x, 1, mask=padded), expected)


def test_leaves_of_a_tensordict(client):
    rewards, tokens = sequences(), sequences(2, lengths=[1, 1, 4])
    dense = torch.arange(6.0).view(3, 2)
    data = TensorDict({"next": {"reward": nest(rewards)}, "tokens": nest(tokens), "x": dense}, [3])
    expected = {
        "next": {"reward": torch.stack([part.sum() for part in rewards])},
        "tokens": torch.stack([part.sum(0) for part in tokens]),
        "x": dense.sum(1),
    }
    found = client.sum(data, leaf_dim=1)
    assert found.batch_size == (3,)
    assert_close(found.to_dict(), expected)
    assert_close(client.sum(data, "feature")["tokens"], expected["tokens"].sum(1))
    assert_close(client.sum(data, reduce=True), sum(x.sum() for x in found.values(True, True)))
    assert_nested(client.softmax(data, leaf_dim=1)["tokens"], [part.softmax(0) for part in tokens])


def test_a_tensordict_with_a_ragged_batch_dim(client):
    parts = sequences(2)
    x = nest(parts)
    data = TensorDict({"x": x}, x.shape[:2])
    assert_close(client.mean(data, dim=1)["x"], torch.stack([part.mean(0) for part in parts]))
    running = client.cumsum(data, dim=1)
    assert running.batch_size == data.batch_size
    assert_nested(running["x"], [part.cumsum(0) for part in parts])


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda client, x: client.sum(x, 0), "reduced only with its ragged dim"),
        (lambda client, x: client.sum(x.transpose(1, 2), 2), "must be ragged on dim 1"),
        (lambda client, x: client.topk(x, 1, 1), "not available for segments"),
        (lambda client, x: client.sum(x, 1, mask=nest(sequences(lengths=[1, 3, 2]))), "lengths"),
        (lambda client, x: client.stream([x], ["sum"]), "pass its values"),
        (lambda client, x: client.groupby(x, [1, 2, 3], "sum"), "pass its values"),
        (lambda client, x: client.evaluate(lambda y: y + 1, x), "nested tensor"),
    ],
)
def test_refusals(client, use, cause):
    with pytest.raises(tdreduce.Error, match=cause):
        use(client, nest(sequences(2)))
