"""Expressions against torch on special values, in every dtype, and at low precision."""

import math
import random

import pytest
import torch
from tensordict import TensorDict, tensorclass

import tdreduce

INF, NAN = math.inf, math.nan
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS]
SPECIAL = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1,
    -1,
    2,
    -2,
    3,
    -3,
    1e-300,
    -1e-300,
    1e300,
    -1e300,
    INF,
    -INF,
    NAN,
]

TO_FLOAT = ["sqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid"]
UNARY = ["neg", "abs", "square", "relu", "isnan", "isfinite", "logical_not", *TO_FLOAT]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
BINARY = ["add", "sub", "mul", "div", "pow", "minimum", "maximum", *COMPARISONS]
BINARY += ["logical_and", "logical_or"]


def assert_same(actual, expected, what=""):
    """Dtype, shape, NaN and infinities are exact, and other floats within two ULPs."""
    rtol = 2 * torch.finfo(expected.dtype).eps if expected.is_floating_point() else 0
    torch.testing.assert_close(
        actual, expected, rtol=rtol, atol=0, equal_nan=True, msg=lambda text: f"{what}: {text}"
    )


def sample(dtype, seed=0):
    """Small numbers, and an integer dtype's extremes."""
    numbers = torch.randint(-6, 7, [40], generator=torch.Generator().manual_seed(seed))
    if dtype in INTEGERS:
        numbers[seed : seed + 2] = torch.tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max])
    return (
        numbers > 0
        if dtype == torch.bool
        else (numbers / 4 if dtype in FLOATS else numbers).to(dtype)
    )


def beside_integers(dtype, tensors):
    """A half-precision result is float32 if an integer tensor went into it."""
    widens = dtype in FLOATS[:2] and any(x.dtype in INTEGERS for x in tensors)
    return torch.float32 if widens else dtype


def torchs(name, *operands):
    """torch's result, but for the documented differences. None where torch has none."""
    try:
        dtype = getattr(torch, name)(*operands).dtype
    except (RuntimeError, TypeError):
        return None
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    if dtype in FLOATS or name == "pow":
        if not any(x.is_floating_point() for x in tensors):
            dtype = torch.float64
        dtype = beside_integers(dtype, tensors)
        wide = (x.double() if isinstance(x, torch.Tensor) else x for x in operands)
        return getattr(torch, name)(*wide).to(dtype)
    return getattr(torch, name)(*operands)


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions_of_special_values(client, name):
    x = torch.tensor([*SPECIAL, 709, 711, -700, -750, 1e22, 2.0**-1074], dtype=torch.float64)
    actual, expected = client.evaluate(lambda x: getattr(x, name)(), x), getattr(x, name)()
    assert_same(actual, expected)
    if name != "relu":  # torch's gives either zero for -0, depending on the processor.
        assert (actual.signbit() == expected.signbit())[expected == 0].all()


@pytest.mark.parametrize("name", BINARY)
def test_binary_functions_of_special_values(client, name):
    x = torch.tensor(SPECIAL, dtype=torch.float64)
    expected = getattr(x[:, None], name)(x)
    assert_same(client.evaluate(lambda x, y: getattr(x, name)(y), x[:, None], x), expected)
    # A constant may be simplified away, as in x * 1 or x ** 0.5.
    by_scalar = client.evaluate(lambda x: [getattr(x, name)(y) for y in SPECIAL], x)
    assert_same(torch.stack(by_scalar, 1), expected)


def test_clamp_and_where_of_special_values(client):
    x = torch.tensor(SPECIAL, dtype=torch.float64)
    operands = x[:, None, None], x[:, None], x

    def function(x, y, z):
        return x.clamp(y, z), x.clamp(min=y), x.clamp(max=z), x.where(y < z, z)

    for actual, expected in zip(
        client.evaluate(function, *operands), function(*operands), strict=True
    ):
        assert_same(actual, expected)


@pytest.mark.parametrize("name", UNARY[:4] + TO_FLOAT)
def test_gradients_at_special_values(client, name):
    x = torch.tensor(SPECIAL[:-1], dtype=torch.float64, requires_grad=True)
    _, (actual,) = client.value_and_grad(lambda x: getattr(x, name)().sum(), x)
    getattr(x, name)().sum().backward()
    torch.testing.assert_close(actual, x.grad, rtol=1e-13, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", BINARY[:7])
def test_binary_gradients_at_zeros_ties_and_negative_numbers(client, name):
    grid = torch.tensor([-2, -1, -0.5, 0, 0.5, 1, 2, 3], dtype=torch.float64)
    x, y = (part.clone().requires_grad_() for part in torch.meshgrid(grid, grid, indexing="ij"))
    _, actual = client.value_and_grad(lambda x, y: getattr(x, name)(y).sum(), x, y)
    expected = torch.autograd.grad(getattr(x, name)(y).sum(), (x, y))
    torch.testing.assert_close(actual, expected, rtol=1e-14, atol=0, equal_nan=True)


def test_the_gradient_of_clamp_at_a_bound_differs_from_torchs(client):
    x = torch.tensor([0.0, 1.0], requires_grad=True)
    for bounds, share in (((0, 1), 0), ((torch.zeros(2), torch.ones(2)), 0.5)):
        _, (ours,) = client.value_and_grad(lambda x, bounds=bounds: x.clamp(*bounds).sum(), x)
        (theirs,) = torch.autograd.grad(x.clamp(*bounds).sum(), x)
        assert (ours.tolist(), theirs.tolist()) == ([1, 1], [share, share])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_unary_functions_in_every_dtype(client, dtype):
    x = sample(dtype)
    expected = {name: y for name in UNARY if (y := torchs(name, x)) is not None}
    if dtype == torch.bool:
        del expected["square"]  # torch goes by way of pow, and so to int64.
    actual = client.evaluate(lambda x: {name: getattr(x, name)() for name in expected}, x)
    for name in expected:
        assert_same(actual[name], expected[name], name)


@pytest.mark.parametrize("left", DTYPES, ids=str)
def test_binary_functions_promote_as_in_torch(client, left):
    for right in DTYPES:
        x, y = sample(left), sample(right, 1)
        expected = {name: z for name in BINARY if (z := torchs(name, x, y)) is not None}
        dtype = beside_integers(torch.promote_types(left, right), [x, y])
        expected["where"] = x.to(dtype).where(x > y, y.to(dtype))
        actual = client.evaluate(
            lambda x, y, names=tuple(expected)[:-1]: (
                {name: getattr(x, name)(y) for name in names} | {"where": x.where(x > y, y)}
            ),
            *(x, y),
        )
        for name in expected:
            assert_same(actual[name], expected[name], f"{name} with {right}")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("scalar", [True, 3, 0.1, -2.5])
def test_scalars_take_the_dtype_beside_them(client, dtype, scalar):
    x = torch.cat([sample(dtype), torch.tensor([scalar], dtype=torch.float64).to(dtype)])
    names = ["add", "sub", "mul", "div", "pow", *COMPARISONS]
    expected = {name: y for name in names if (y := torchs(name, x, scalar)) is not None}
    actual = client.evaluate(lambda x: {name: getattr(x, name)(scalar) for name in expected}, x)
    for name in expected:
        assert_same(actual[name], expected[name], name)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(client, source):
    x = sample(source)
    actual = client.evaluate(lambda x: [x.to(dtype) for dtype in DTYPES], x)
    for dtype, result in zip(DTYPES, actual, strict=True):
        by_way_of = x.long() if source in FLOATS and dtype in INTEGERS else x
        torch.testing.assert_close(result, by_way_of.to(dtype), rtol=0, atol=0)


def test_a_cast_rounds_within_a_chain_and_passes_the_gradient(client):
    x = torch.linspace(0.1, 3, 50, dtype=torch.float64, requires_grad=True)
    value, (gradient,) = client.value_and_grad(lambda x: (x.half().double() * 2).sum(), x)
    assert value == (x.half().double() * 2).sum()
    assert torch.equal(gradient, torch.full_like(x, 2))


INTEGER_STEPS = [
    lambda x, y: x + y,
    lambda x, y: x * y - 100,
    lambda x, y: -x.abs(),
    lambda x, y: x.square().relu(),
    lambda x, y: x.maximum(y).clamp(max=90),
    lambda x, y: x.where(x > y, y) * (x != 0),
    lambda x, y: x.to(torch.int8),
    lambda x, y: x.to(torch.uint8),
    lambda x, y: x.sum(0) + y,
    lambda x, y: x.amin(1, True) * y.prod(0),
    lambda x, y: x.cumsum(1).int(),
    lambda x, y: x.gather(1, y.argmax(0).expand(5, 8).clamp(0, 7)),
    lambda x, y: x.scatter_reduce(0, (y > 0).long(), x, "sum"),
    lambda x, y: x.scatter_reduce(1, (y < 0).long(), x, "amax", include_self=False),
]


@pytest.mark.parametrize("seed", range(20))
def test_random_integer_graphs_wrap_at_each_node(client, seed):
    def function(*inputs):
        rng, values = random.Random(seed), list(inputs)
        for _ in range(25):
            values.append(rng.choice(INTEGER_STEPS)(rng.choice(values[-4:]), rng.choice(values)))
        return values[len(inputs) :: 3]

    inputs = [sample(dtype, seed % 30).reshape(5, 8) for dtype in INTEGERS]
    torch.testing.assert_close(
        client.evaluate(function, *inputs), function(*inputs), rtol=0, atol=0
    )


EVERYDAY = {
    "squared_error": lambda x, y: (x - y).square().mean(),
    "cross_entropy": lambda x, y: -(x.log_softmax(1) * y.softmax(1)).sum(1).mean(),
    "layer_norm": lambda x, y: (x - x.mean(1, True)) / (x.var(1, keepdim=True) + 1e-5).sqrt() * y,
    "clipped": lambda x, y: x / x.norm(dim=0).clamp(min=1) + y.tanh(),
    "cosine": lambda x, y: (x * y).sum(1) / (x.norm(dim=1) * y.norm(dim=1)),
    "gated": lambda x, y: (x.sigmoid() * y.sin()).logsumexp(0),
}


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("function", EVERYDAY.values(), ids=EVERYDAY)
def test_narrow_floats_are_at_least_as_near_the_truth_as_torchs(client, function, dtype):
    generator = torch.Generator().manual_seed(0)
    inputs = [(3 * torch.randn(37, 211, generator=generator)).to(dtype) for _ in range(2)]
    cotangent = torch.randn(function(*inputs).shape, generator=generator).to(dtype)

    def by_torch(precision):
        leaves = [x.to(precision, copy=True).requires_grad_() for x in inputs]
        value = function(*leaves)
        return value.detach(), *torch.autograd.grad(value, leaves, cotangent.to(precision))

    value, gradients = client.value_and_grad(function, *inputs, cotangent=cotangent)
    for ours, theirs, truth in zip(
        (value, *gradients), by_torch(dtype), by_torch(torch.float64), strict=True
    ):
        assert ours.dtype == dtype
        # The last term allows for the rounding of the float64 result that stands for the truth.
        assert ((ours - truth).abs() <= (theirs - truth).abs() + 1e-14 * truth.abs().max()).all()


def test_ops_without_a_gradient_give_torchs_values(client):
    x = torch.randn(5, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    def function(x):
        y = x.sin() * 2
        q = torch.tensor([0.1, 0.6], dtype=torch.float64)
        return (
            *(y.cumsum(1) + 1, y.cumprod(0), *y.cummax(1), *y.cummin(0), *y.max(1), *y.min(0)),
            *(y.quantile(q, 1) * 2, y.median(), y.argmax(), y.argmin(1), y.relu().count_nonzero(0)),
            *((y > -1.9).all(1) & (y > 1).any(1), y.log().nansum(1), y.log().nanmean()),
        )

    torch.testing.assert_close(client.evaluate(function, x), function(x), rtol=1e-13, atol=0)


def test_results_are_of_the_inputs_kind(client):
    @tensorclass
    class Rollout:
        obs: torch.Tensor
        steps: torch.Tensor

    obs, steps = torch.arange(6.0).reshape(3, 2), torch.tensor([1, 2, 3])
    td = TensorDict(obs=obs, next={"steps": steps}, task="reach", batch_size=[3], names=["env"])
    centered = client.evaluate(lambda td: td - td.mean("env"), td)
    assert (type(centered), centered.names, centered["task"]) == (TensorDict, ["env"], "reach")
    assert torch.equal(centered["obs"], obs - obs.mean(0))

    value, (by_td, by_class) = client.value_and_grad(
        lambda td, rollout: (td["obs"].sum(1) * rollout.steps + rollout.obs.amax(1)).sum(),
        *(td, Rollout(obs, steps, batch_size=[3])),
    )
    assert torch.equal(value, torch.tensor(47.0))
    assert (by_td.batch_size, list(by_td.keys(True, True))) == (td.batch_size, ["obs"])
    assert by_td["obs"].tolist() == [[1, 1], [2, 2], [3, 3]]
    assert (type(by_class), by_class.obs.tolist()) == (Rollout, [[0, 1]] * 3)


@pytest.mark.parametrize(
    ("function", "size", "nested_size"),
    [
        (lambda td: td.mean(0, True) - td, (3, 4), (3, 4, 5)),
        (lambda td: td / td.norm(dim="feature"), (3, 4), (3, 4, 5)),
        (lambda td: td.gather(0, [2, 0]), (2, 4), (2, 4, 5)),
        (lambda td: td.segment_reduce([0, 1, 0]), (2, 4), (2, 4, 5)),
        (lambda td: td.unsqueeze(-1), (3, 4), (3, 4, 5)),
        (lambda td: td.quantile([0.1, 0.9], 0), (2, 4), (2, 4, 5)),
    ],
)
def test_batch_sizes_follow_the_leaves(client, function, size, nested_size):
    nested = TensorDict(c=torch.ones(3, 4, 5, 6), batch_size=[3, 4, 5])
    td = TensorDict(empty={}, a=torch.ones(3, 4, 2), nested=nested, batch_size=[3, 4])

    def sizes(td):
        return td.shape, td["empty"].shape, td["nested"].shape

    result, traced = client.evaluate(lambda td: (function(td), sizes(function(td))), td)
    assert sizes(result) == traced == (size, size, nested_size)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_unsqueeze_among_the_batch_dims_adds_one(client, dim):
    nested = TensorDict(c=torch.rand(3, 4, 5, 6), batch_size=[3, 4, 5])
    td = TensorDict(empty={}, a=torch.rand(3, 4, 2), nested=nested, batch_size=[3, 4])
    td.names = ["env", "time"]

    def sizes(td):
        return td.shape, td["empty"].shape, td["nested"].shape

    def function(td):
        wider = td.unsqueeze(dim)
        return wider, sizes(wider), wider["a"].shape, wider.sum("time")

    result, traced, leaf, sums = client.evaluate(function, td)
    expected = td.unsqueeze(dim)
    assert sizes(result) == traced == sizes(expected)
    assert (result.names, leaf) == (expected.names, expected["a"].shape)
    assert (result == expected).all()
    torch.testing.assert_close(sums["a"], expected["a"].sum(expected.names.index("time")))


def test_a_torch_tensor_on_the_left_of_a_symbol(client):
    a, x = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([2.0, 3.0])

    def function(x):
        return a + x, a - x, a * x, a / x, a**x, a @ x, a < x, a == x, (a > 1) & (x > 2)

    torch.testing.assert_close(client.evaluate(function, x), function(x))


def test_torchs_functions_say_what_to_use(client):
    for function in torch.exp, lambda x: torch.nn.functional.softmax(x, 0):
        with pytest.raises(tdreduce.UnsupportedTypeError, match="use the symbol's own methods"):
            client.evaluate(function, torch.ones(2))


@pytest.mark.parametrize("a", [[3], [2, 3], [4, 1, 2, 3]])
@pytest.mark.parametrize("b", [[3], [3, 2], [5, 3, 1]])
def test_matmul_of_every_rank(client, a, b):
    x, y = (torch.arange(math.prod(shape)).reshape(shape) for shape in (a, b))
    assert torch.equal(client.evaluate(lambda x, y: x @ y, x, y), x @ y)
