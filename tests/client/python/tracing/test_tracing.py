"""How evaluate and value_and_grad turn a function into a call, and the reply into results."""

import asyncio
import collections
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce
from tdreduce import InvalidArgumentError, Reduction, UnsupportedTypeError

X = np.array([[1, 5, 3], [4, 2, 6]], np.float32)
BATCH = {
    "a": X,
    "n": {"b": X[..., None] * [1, -1], "c.d": X > 2},
    7: X.astype(np.int16),
    "s": "text",
}
Pair = collections.namedtuple("Pair", "weight bias")


def spelled(value):
    """Kinds, keys, dtypes and elements, for comparing results."""
    if isinstance(value, dict):
        return type(value), [(key, spelled(item)) for key, item in value.items()]
    if isinstance(value, tuple):
        return type(value), [spelled(item) for item in value]
    return type(value), getattr(value, "dtype", None), repr(np.asarray(value).tolist())


def shapes(value):
    if isinstance(value, tuple):
        return [shapes(item) for item in value]
    if isinstance(value, dict) or "keys=" in repr(value):
        return {key: shapes(item) for key, item in value.items()}
    return getattr(value, "shape", ())


def test_results_come_back_in_the_structure_that_was_returned(client):
    def function(x):
        total = x.sum()
        return {"all": [total, (total, x)], "pair": Pair(x.amax(), None), "note": "kept"}

    assert client.evaluate(function, [1, 2]) == {
        "all": [3, (3, [1, 2])],
        "pair": Pair(2, None),
        "note": "kept",
    }


def test_results_are_of_the_inputs_kind(client):
    scaled, total, made = client.evaluate(
        lambda rate, x: (rate * x, rate + 1, tdreduce.ones(2)), 2, X
    )
    assert (spelled(scaled), spelled(total)) == (spelled(X * 2), spelled(3))
    assert spelled(made) == spelled(np.ones(2, np.float32))
    state = collections.OrderedDict({(1, 2): X, "pair": Pair(X, 2.0), "name": "text"})
    expected = state | {(1, 2): -X, "pair": Pair(-X, -2.0)}
    assert spelled(client.evaluate(lambda state: -state, state)) == spelled(expected)


def test_operators_are_numpys(client):
    y = np.array([2, 5, 1], np.float32)

    def function(x):
        compared = [x < y, x <= 3, x > y, x >= 3, x == y, x != y, y < x]
        return (
            *(x + y, y + x, 1 + x, x - y, y - x, 1 - x, y * x, 2 * x, x / y, y / x, 1 / x),
            *(x**y, y**x, 2**x, -x, +x, abs(-x), x @ y, y[:2] @ x, np.float32(2) * x, *compared),
            *((x > 1) & (y > 1), (y > 1) & (x > 1), (y > 2) | (x > 4), True & (x > 1), ~(x > 2)),
            *(np.square(x), np.maximum(3, x), np.isnan(x), x[None, :, None], x[..., None, :]),
        )

    assert spelled(client.evaluate(function, X)) == spelled(function(X))


def test_a_numpy_scalar_has_a_dtype_and_a_python_one_has_not(client):
    weak, strong = client.evaluate(lambda x: (0.5 * x, np.float64(0.5) * x), X)
    assert (weak.dtype, strong.dtype) == (np.float32, np.float64)


def test_data_that_the_function_closes_over_is_sent_once(client):
    y = X + 1
    value, (gradient,) = client.value_and_grad(lambda x: (y * x + x * y + y + x * X).sum(), X)
    assert client.last_metrics.input_bytes == X.nbytes + y.nbytes
    assert value == (2 * y * X + y + X * X).sum()
    assert_array_equal(gradient, 2 * y + X)  # The closure's X is a constant.


def test_constants_that_are_made_and_dropped_are_told_apart(client):
    assert client.evaluate(lambda x: sum(x * np.array([k]) for k in range(50)), [1]) == [1225]


def test_dicts_can_be_taken_apart_and_made(client):
    def function(batch, pair):
        weight, bias = pair
        assert (list(batch), len(batch), "n" in batch, batch["s"]) == (list(BATCH), 4, True, "text")
        assert (batch["n", "b"].shape, batch["n"]["b"].ndim, len(batch[7])) == ((2, 3, 2), 3, 2)
        made = tdreduce.as_symbol({"x": pair.weight * pair[1], "y": {"z": X}, "note": None})
        return weight + bias, made.sum(), (made["y"] + {"z": batch[7]})["z"].sum(reduce=True)

    assert client.evaluate(function, BATCH, Pair(3, 4)) == (
        7,
        {"x": 12, "y": {"z": 21}, "note": None},
        42,
    )


def test_a_namedtuple_counts_from_its_end_only_as_far_as_it_goes(client):
    assert client.evaluate(lambda pair: (pair[-1], pair[-2]), Pair(3, 4)) == (4, 3)
    with pytest.raises(InvalidArgumentError, match="there is no key -3"):
        client.evaluate(lambda pair: pair[-3], Pair(3, 4))


CALLS = [
    *(("sum", {}), ("mean", {"axis": -1, "keepdims": True}), ("nanmean", {"dim": [0, 1]})),
    *(("var", {"dim": 0, "ddof": 0}), ("std", {"axis": (), "correction": 0}), ("nanvar", {})),
    *(("norm", {"p": 1, "dim": 1}), ("norm", {"ord": 3, "axis": 0}), ("prod", {"leaf_dim": -1})),
    *(("min", {"dim": 1}), ("max", {"axis": 1}), ("max", {}), ("max", {"return_indices": True})),
    *(("argmax", {"dim": 0}), ("nanargmin", {}), ("any", {"dim": 0}), ("count_nonzero", {})),
    *(("quantile", {"q": [0.2, 0.7], "dim": 1, "method": "lower"}), ("median", {"dim": 0})),
    *(("logsumexp", {"dim": 1}), ("softmax", {"dim": 0}), ("cummax", {"dim": 1})),
    *(("cumsum", {"axis": 0}), ("sum", {"dtype": "float64", "skip_nan": True})),
]
WEIGHTED_CALLS = [
    ("mean", {"dim": 1, "where": [1, 0, 2], "weights": X}),
    ("amax", {"dim": 0, "mask": X > 4, "fill_value": 0}),
    (
        "stats",
        {
            "ops": {"m": "mean", "n": "count", "l1": Reduction("norm", p=1, ignore_weights=True)},
            "weights": X,
        },
    ),
    ("segment_reduce", {"index": [2, 0], "reduce": ["mean", "count"], "fill_value": 1}),
    ("segment_reduce", {"index": [0, 0, 1], "num_segments": 3, "dim": 1, "weights": X}),
]
DICT_CALLS = [
    *(("sum", {"dim": "feature"}), ("mean", {"dim": "t"}), ("amax", {"dim": "batch"})),
    *(("norm", {"reduce": True}), ("sum", {"dim": "feature", "reduce": True})),
    *(
        ("sum", {"select": [("n", "b"), 7, "s"]}),
        ("sum", {"exclude": "n", "dim": 0, "reduce": True}),
    ),
    *(("sum", {"group_depth": 1}), ("sum", {"group_depth": 2, "group_separator": "."})),
]


def check_like_the_client(client, data, op, arguments, **layout):
    expected = getattr(client, op)(data, **arguments, **layout)

    def function(symbol):
        result = getattr(symbol, op)(**arguments)
        assert shapes(result) == shapes(expected)
        return result

    assert spelled(client.evaluate(function, data, **layout)) == spelled(expected)


@pytest.mark.parametrize(
    ("op", "arguments"), [*CALLS, *WEIGHTED_CALLS, ("mean", {"axis": 0, "weights": [1, 3]})]
)
def test_a_tensors_reductions_are_the_clients(client, op, arguments):
    check_like_the_client(client, X, op, arguments)


@pytest.mark.parametrize(("op", "arguments"), CALLS)
def test_a_plain_dicts_reductions_are_the_clients(client, op, arguments):
    check_like_the_client(client, BATCH, op, arguments)


@pytest.mark.parametrize(("op", "arguments"), CALLS + WEIGHTED_CALLS + DICT_CALLS)
def test_a_batchs_reductions_are_the_clients(client, op, arguments):
    check_like_the_client(client, BATCH, op, arguments, batch_size=[2, 3], names=["env", "t"])


def test_symbols_have_every_op_of_the_client(client):
    wide = ("histogram", "histogram_bin_edges", "topk", "argtopk", "cov", "corrcoef")
    ops = [op for op in client.capabilities().ops if op not in wide]
    for op in [*ops, "nansum", "nanprod", "nanstd", "nanmin", "nanquantile"]:
        arguments = [0.5] if "quantile" in op else []
        check_like_the_client(
            client, X, op, {"axis": 0} | dict(zip(["q"], arguments, strict=False))
        )


def test_key_transform_renames_what_is_returned(client):
    assert client.evaluate(lambda d: d.sum(key_transform=str.upper), {"a": [1, 2]}) == {"A": 3}


def test_dfdxs_ops_go_leaf_by_leaf_along_the_last_dim(client):
    data = {"a": np.zeros((2, 4)), "b": np.zeros(2)}
    sums, totals = client.evaluate(
        lambda d: (d.softmax().sum_last_dim(), d.logsumexp().exp()), data
    )
    assert (sums["a"].tolist(), sums["b"]) == ([1, 1], 1)
    assert_allclose([*totals["a"], totals["b"]], [4, 4, 2])


def test_one_gradient_for_each_input(client):
    def function(x, count, params, unused):
        return (x * count * params["w"] * params["steps"]).sum()

    inputs = X, 2, {"w": 0.5, "steps": 3, "name": "text"}, np.ones(2, np.float16)
    value, gradients = client.value_and_grad(function, *inputs)
    assert value == 63
    assert spelled(gradients) == spelled(
        (np.full_like(X, 3), None, {"w": 126.0}, np.zeros(2, np.float16))
    )
    assert client.value_and_grad(function, *inputs, argnums=2)[1] == {"w": 126}
    assert client.value_and_grad(function, *inputs, argnums=(-2, 1, 2))[1] == (
        {"w": 126},
        None,
        {"w": 126},
    )
    assert client.value_and_grad(function, *inputs, argnums=1) == (63, None)


def test_cotangents_follow_the_structure_of_the_value(client):
    def function(x):
        return x * x, {"sum": x.sum(), "order": x.cumsum(0)}

    cotangent = [1, 10], {"order": None, "sum": 100}
    value, gradients = client.value_and_grad(function, [1.0, 2.0], cotangent=cotangent)
    assert (value, gradients) == (([1, 4], {"sum": 3, "order": [1, 3]}), ([102, 140],))
    data, cotangent = {"a": [1.0], "b": 2.0}, {"b": 5, "a": [7]}
    assert client.value_and_grad(lambda d: d * d, data, cotangent=cotangent)[1] == (
        {"a": [14], "b": 20},
    )


def test_an_auxiliary_output_is_not_differentiated(client):
    result = client.value_and_grad(lambda x: (x.sum(), {"m": x.median()}), [1.0, 2.0], has_aux=True)
    assert result == ((3, {"m": 1.5}), ([1, 1],))


def test_constructors(client):
    def function():
        counts = tdreduce.full((2,), 7)
        return (
            *(tdreduce.zeros(2, 1), tdreduce.ones([], dtype=np.uint8), counts),
            *(tdreduce.full(1, 0.1), tdreduce.full([1], True), tdreduce.zeros_like(counts)),
            *(tdreduce.ones_like({"x": X}), tdreduce.full_like(counts, 2.5, dtype="float16")),
        )

    expected = (
        *(np.zeros((2, 1), np.float32), np.uint8(1), np.array([7, 7]), np.float32([0.1])),
        *(np.array([True]), np.array([0, 0]), {"x": np.ones_like(X)}, np.float16([2.5, 2.5])),
    )
    assert spelled(client.evaluate(function)) == spelled(expected)


@pytest.mark.parametrize(
    ("name", "cdf"), [("rand", lambda x: x), ("randn", lambda x: (1 + math.erf(x / 2**0.5)) / 2)]
)
def test_random_constructors(client, name, cdf):
    make, make_like = getattr(tdreduce, name), getattr(tdreduce, f"{name}_like")

    def function():
        x = make(20_000, seed=2**64 - 1)
        return x, make_like(x, seed=2**64 - 1), make(20_000, seed=1), make(9), make(9)

    x, same, other, fresh, another = client.evaluate(function)
    assert_array_equal(x, same)
    assert not (fresh == another).any()
    # Chance passes each of these bounds less than once in a thousand draws.
    assert abs(np.sort(list(map(cdf, x))) - np.linspace(0, 1, x.size)).max() < 2 / x.size**0.5
    assert abs(np.corrcoef([x[1:], x[:-1], other[1:]]) - np.eye(3)).max() < 4 / x.size**0.5


def test_a_chain_as_long_as_the_server_allows(client):
    steps = client.capabilities().limits.max_nodes

    def function(x):
        for _ in range(steps):
            x = x.sin()
        return x

    expected, slope = 1.0, 1.0
    for _ in range(steps):
        expected, slope = math.sin(expected), slope * math.cos(expected)
    assert_allclose(client.value_and_grad(function, 1.0, argnums=0), (expected, slope), rtol=1e-9)


def test_validate_only_plans_from_shapes(client):
    x = tdreduce.TensorSpec((4096, 4096), "float32")
    planned = client.value_and_grad(lambda x, y: (x - y).square().mean(), x, x, validate_only=True)
    assert planned == (tdreduce.TensorSpec((), "float32"), (x, x))


def test_the_async_client(server):
    async def main():
        async with tdreduce.AsyncClient(server.address) as client:
            return await asyncio.gather(
                client.evaluate(lambda x: x + tdreduce.ones(1), [1.0]),
                client.value_and_grad(lambda x: x * x, 3.0),
            )

    assert asyncio.run(main()) == [[2], (9, (6,))]


def test_an_error_of_the_server_names_the_line(client):
    def function(x):
        return tdreduce.where(x + 1, x, 0)

    name = f"where_1 at test_tracing.py:{function.__code__.co_firstlineno + 1}"
    with pytest.raises(InvalidArgumentError, match=f'node "{name}": .*expected bool'):
        client.evaluate(function, X)


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"use tdreduce.where\(\) for if"),
        (lambda x: max(x, 0), r"maximum\(\) for min and max"),
        (lambda x: math.exp(x.sum()), r"use its own methods, such as exp\(\)"),
        (lambda x: np.asarray(x), "has no elements while the function is traced"),
        (lambda x: np.sum(x), r"numpy.sum cannot be traced; use the symbol's own methods"),
        (lambda x: np.arctan(x), "numpy.arctan cannot be traced"),
        (lambda x: X.copy().__iadd__(x), r"write a = a \+ b"),
        (lambda x: x[0], r"use gather\(\)"),
        (lambda x: x[x > 0], "or mask="),
        (lambda x: x.__setitem__(0, 1), r"use where\(\) or scatter_reduce\(\)"),
        (lambda x: sum(x), "reduce or gather them"),
        (lambda x: x // 2, r"\(x / y\).floor\(\)"),
        (lambda x: x.long() & 4, r"use logical_and\(\)"),
        (lambda x: x + "1", "cannot reduce a builtins.str"),
    ],
)
def test_what_cannot_be_traced_says_what_to_do(client, function, advice):
    with pytest.raises(UnsupportedTypeError, match=advice):
        client.evaluate(function, X)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (
            lambda x, d: x + X.T,
            r'node "add_0 at .*": the shapes \[2, 3\] and \[3, 2\] do not broadcast',
        ),
        (lambda x, d: x @ X[:1], r"@ cannot multiply the shapes \[2, 3\] and \[1, 3\]"),
        (lambda x, d: x.sum(2), 'node "sum_0 at .*": dim 2 is out of range'),
        (lambda x, d: x.reshape(4, -1), r"\[2, 3\] cannot become \[4, -1\]"),
        (lambda x, d: x.expand(2, 1), r"\[2, 3\] cannot grow to \[2, 1\]"),
        (lambda x, d: x.max(x), r"for two tensors use maximum\(\)"),
        (lambda x, d: x.clamp(), "clamp needs min, max or both"),
        (lambda x, d: x.sum(device="cpu"), "give device to evaluate"),
        (lambda x, d: x.sum(progress=True), "give progress to evaluate"),
        (lambda x, d: x.sum(axes=0), "unknown option 'axes'"),
        (lambda x, d: x.amax(weights=x), "weights applies only to"),
        (lambda x, d: x.segment_reduce(x.argmax(1)), "num_segments is needed"),
        (lambda x, d: x.gather(0, d), "index must be one tensor"),
        (lambda x, d: x * 2**64, "must be a 64-bit integer"),
        (lambda x, d: d["b"], r"there is no key 'b'; expected one of \['a'\]"),
        (lambda x, d: d + {"a": x, "b": x}, "only one of the dicts has the key 'b'"),
        (lambda x, d: d.sum(key_transform=str.upper) + 1, "can only be returned"),
        (lambda x, d: tdreduce.zeros(-1), "has a negative size"),
        (lambda x, d: tdreduce.rand(1, seed=-1), "seed must be"),
        (lambda x, d: None, "must return a symbol"),
    ],
)
def test_a_mistake_in_the_function_is_found_as_it_is_traced(function, cause):
    # The default address refuses connections in tests, so the error cannot be a server's.
    with tdreduce.Client(retries=0) as client, pytest.raises(InvalidArgumentError, match=cause):
        client.evaluate(function, X, {"a": X})


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda x: x, {}, "not a scalar, so it needs a cotangent"),
        (lambda x: x, {"cotangent": [1]}, r"the cotangent has the shape \[1\]"),
        (lambda x: (x, x), {"cotangent": [X]}, "must have the items of the tuple"),
        (lambda x: (x.sum(), x), {}, "give has_aux=True"),
        (lambda x: x.sum(), {"has_aux": True}, r"must return \(value, aux\)"),
        (lambda x: x.argmax(), {}, "only floats have gradients"),
        (lambda x: x.sum(), {"argnums": 1}, "argnums has 1, but there are 1 inputs"),
        (lambda x: x.sum(), {"batch_size": [2]}, "batch_size applies to none of the inputs"),
        (X, {}, "the first argument must be a function"),
    ],
)
def test_a_gradient_that_cannot_be_taken(client, function, options, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        client.value_and_grad(function, X, **options)


def test_symbols_and_constructors_belong_to_one_call(client):
    kept = []
    client.evaluate(lambda x: kept.append(x) or x, X)
    for function in (lambda x: x + kept[0], lambda x: kept[0].exp(), lambda x: kept[0]):
        with pytest.raises(InvalidArgumentError, match="belongs to another call"):
            client.evaluate(function, X)
    with pytest.raises(InvalidArgumentError, match="zeros works only within a function"):
        tdreduce.zeros(1)
    with pytest.raises(AttributeError, match="a symbol has no 'flip'; compose it"):
        client.evaluate(lambda x: x.flip(0), X)
