"""The rarer kinds of tensor and TensorDict give the right result or an error of the package."""

import astropy.table
import astropy.units
import astropy.utils.masked
import jax
import numpy as np
import pytest
import torch
from tensordict import TensorDict, UnbatchedTensor, lazy_stack, tensorclass
from torch.testing import assert_close

import tdreduce


@tensorclass
class Pair:
    a: torch.Tensor
    b: torch.Tensor = None


def both():
    return TensorDict(a=torch.zeros(2), b=torch.ones(2))


def only_a():
    return TensorDict(a=torch.zeros(2))


STACKS = {
    "first": lambda: lazy_stack([both(), only_a()]),
    "last": lambda: lazy_stack([only_a(), both()]),
    "list": lambda: [only_a(), both()],
    "of stacks": lambda: lazy_stack([lazy_stack([both(), only_a()]) for _ in range(2)]),
    "tensorclass": lambda: lazy_stack([Pair(**both()), Pair(**only_a())]),
    "view": lambda: lazy_stack([both(), only_a()])._get_sub_tensordict(slice(None)),
}


@pytest.mark.parametrize("kind", STACKS)
def test_a_key_that_only_some_members_have_is_named(client, kind):
    stack = STACKS[kind]()
    for call in (
        lambda: client.any(stack),
        lambda: client.evaluate(lambda td: td.sum(), stack),
    ):
        with pytest.raises(tdreduce.InvalidArgumentError, match="key 'b': member . of the 2"):
            call()
    assert client.any(stack, exclude="b") is client.any(stack, select="a") is False


def test_nested_keys_of_a_lazy_stack(client):
    stack = lazy_stack([TensorDict(n=both()), TensorDict(n=only_a())])
    for data in (stack, TensorDict(n=stack["n"], batch_size=[2])):
        with pytest.raises(tdreduce.InvalidArgumentError, match=r"batch 0: key \('n', 'b'\)"):
            client.stream([data], ["sum"])
        assert client.stream([data], ["count"], exclude=("n", "b"))["count"]["n", "a"] == 4


def test_a_ragged_key_is_loaded_only_if_it_is_selected(client):
    stack = lazy_stack([TensorDict(a=torch.ones(2), ragged=torch.ones(n)) for n in (1, 2)])
    assert client.sum(stack, exclude="ragged").to_dict() == {"a": 4}
    assert client.sum(stack, select="a", weights=stack).to_dict() == {"a": 4}
    with pytest.raises(tdreduce.InvalidArgumentError, match="key 'ragged'.*exclude"):
        client.sum(stack)


def test_a_lazy_stack_rounds_no_integer(client):
    def stack(number):
        return lazy_stack([TensorDict(t=torch.tensor(each)) for each in (number, 0.5)])

    assert client.amax(stack(2**24))["t"] == 2**24
    with pytest.raises(tdreduce.InvalidArgumentError, match="key 't'.*int64 with torch.float32"):
        client.amax(stack(2**24 + 1))


def test_a_list_of_tensordicts_is_stacked(client):
    rows = [TensorDict(a=torch.rand(2, 3), name=name, batch_size=[2]) for name in "pq"]
    result = client.mean(rows, 0)
    assert_close(result["a"], torch.stack(rows)["a"].mean(0))
    assert (result.batch_size, result[0]["name"]) == ((2,), ["p", "q"])
    for other in (rows[0][0], rows[0].to_dict()):
        with pytest.raises(tdreduce.InvalidArgumentError, match="the list mixes"):
            client.mean([rows[0], other])


def test_an_optimizers_settings_pass_through(client):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.Adam([{"params": [each]} for each in model.parameters()])
    model(torch.ones(2)).backward()
    optimizer.step()
    state = optimizer.state_dict()
    result = client.norm(state)
    assert result["param_groups"] is state["param_groups"]
    assert_close(result["state"][0]["exp_avg"], state["state"][0]["exp_avg"].norm())


@pytest.fixture(params=[[5.0, 6.0], [5.0, 6.0, 7.0]], ids=["the batch's size", "another size"])
def unbatched(request):
    config = UnbatchedTensor(torch.tensor(request.param))
    return TensorDict(x=torch.tensor([1.0, 3.0]), cfg=config, batch_size=[2])


@pytest.mark.parametrize("options", [{}, {"dim": 0}, {"dim": 0, "keepdim": True}])
@pytest.mark.parametrize("op", ["sum", "mean", "var", "amax"])
def test_an_unbatched_tensor_passes_through(client, unbatched, op, options):
    for td in (unbatched, lazy_stack([unbatched, unbatched])):
        ours, theirs = getattr(client, op)(td, **options), getattr(td.contiguous(), op)(**options)
        assert_close(ours["x"], theirs["x"])
        assert ours["cfg"].tolist() == theirs["cfg"].tolist() == unbatched["cfg"].tolist()
        assert (type(ours["cfg"]), ours["cfg"].batch_size) == (UnbatchedTensor, ours.batch_size)
    assert unbatched["cfg"].batch_size == (2,)


def test_an_unbatched_tensor_counts_where_all_is_pooled(client, unbatched):
    assert_close(client.mean(unbatched, reduce=True), unbatched.mean(reduce=True))
    assert client.any(unbatched > 4) is (unbatched > 4).any() is True
    assert client.sum(unbatched["cfg"]) == sum(unbatched["cfg"].tolist())
    for call in (
        lambda **options: client.sum(unbatched, 0, reduce=True, **options),
        lambda **options: client.sum(unbatched, reduce=True, mask=[1, 1], **options),
        lambda **options: client.stream([unbatched], ["sum"], reduce=True, **options)["sum"],
        lambda **options: client.evaluate(lambda td: td.sum(), unbatched, **options)["x"],
    ):
        with pytest.raises(tdreduce.InvalidArgumentError, match="key 'cfg': an UnbatchedTensor"):
            call()
        assert call(exclude="cfg") == 4


def test_astropys_masks_and_units_are_not_dropped(client):
    metres, kilometres = ([1.0, 99.0] * unit for unit in (astropy.units.m, astropy.units.km))
    masked = astropy.utils.masked.Masked([1.0, 99.0], mask=[False, True])
    column = astropy.table.Column([1.0, 99.0], unit="km")
    for data in (metres, [metres, kilometres], masked, {"rows": [masked]}, column):
        with pytest.raises(tdreduce.UnsupportedTypeError, match="has a (mask|unit)"):
            client.mean(data)
    assert client.mean(masked.unmasked, mask=~masked.mask) == masked.mean().unmasked
    assert client.mean(astropy.table.Column([1.0, 99.0])) == 50


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: torch.masked.masked_tensor(torch.ones(2), torch.ones(2) > 0), "key 'a'.*get_mask"),
        (lambda: torch.nn.LazyLinear(2).state_dict(), "'weight'.*run the module once"),
        (lambda: torch.nn.LazyBatchNorm1d().running_mean, "key 'a'.*run the module once"),
        (lambda: [torch.nn.LazyLinear(2).weight], "key 'a'.*run the module once"),
        (lambda: torch.ones([1] * 65), "key 'a'.*65 dims"),
        (lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(2)), "FakeTensor"),
        (lambda: jax.random.key(0), "key 'a'"),
        (lambda: torch.nn.Sequential(torch.nn.Linear(1, 1)), "key 'a'.*Sequential"),
    ],
)
def test_a_tensor_that_cannot_be_read_is_refused(client, make, complaint):
    with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
        client.sum({"a": make()})


def test_an_option_that_cannot_be_read_is_refused(client):
    for value in (torch.empty((), device="meta"), 1 * astropy.units.m):
        for option in ("dim", "fill_value"):
            with pytest.raises(tdreduce.InvalidArgumentError, match="an option cannot be"):
                client.sum([1.0], **{option: value})


def test_a_tensor_within_a_transform_is_refused(client):
    with pytest.raises(tdreduce.UnsupportedTypeError):
        torch.vmap(client.sum)(torch.ones(2, 2))
    with pytest.raises(tdreduce.UnsupportedTypeError):
        jax.jit(client.sum)(np.ones(2))
