"""Where a mask or weights of lower rank lie, on every path. NumPy gives the expected values."""

import collections
import re

import dask.array as da
import grpc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tdreduce import InvalidArgumentError, Reduction
from tdreduce._transport.remote.schema import message, method_path

X = np.array([[1.0, 2.0], [3.0, 6.0]])


def test_weights_lie_along_the_dim_that_a_mean_reduces(client):
    assert client.mean(X, dim=0, weights=[1, 3]).tolist() == [2.5, 5]
    assert client.mean(X, dim=1, weights=[1, 3]).tolist() == [1.75, 5.25]
    assert client.mean({"w": X}, axis=0, weights=[1, 3])["w"].tolist() == [2.5, 5]


@pytest.mark.parametrize("spelling", ["dim", "axis"])
def test_three_models_with_a_3x3_convolution(client, outlining_client, spelling):
    rng = np.random.default_rng(0)
    models = {"conv": rng.normal(size=(3, 40, 3, 3, 3)), "bias": rng.normal(size=(3, 40))}
    for each in (client, outlining_client):
        merged = each.mean(models, weights=[1, 2, 5], **{spelling: 0})
        for key, stack in models.items():
            assert_allclose(merged[key], np.average(stack, 0, [1, 2, 5]), atol=1e-14)


@pytest.mark.parametrize("axis", [(0, 1), (1, 0), (0, 2), (-1, 0), (1, 2), (2, 1), 0, 1, -1])
@pytest.mark.parametrize("shape", [(2, 2, 2), (2, 3, 4)])
def test_axis_with_weights_is_np_average(client, axis, shape):
    x = np.arange(np.prod(shape), dtype=float).reshape(shape)
    sizes = [shape[dim] for dim in np.atleast_1d(axis)]
    weights = np.arange(1, 1 + np.prod(sizes)).reshape(sizes)
    mean, total = np.average(x, axis, weights, returned=True)
    assert_allclose(client.mean(x, axis=axis, weights=weights), mean)
    assert_allclose(client.sum(x, axis=axis, weights=weights), mean * total)


def test_axis_takes_no_other_layout(client):
    cube, weights = np.arange(8.0).reshape(2, 2, 2), [[1, 2], [3, 4]]
    with pytest.raises(InvalidArgumentError, match="cannot be broadcast"):
        client.mean(np.ones((2, 3)), axis=0, weights=[1, 2, 3])
    with pytest.raises(InvalidArgumentError, match="ascending order"):
        client.mean({"a": cube}, axis=(1, 0), weights=weights)
    own = client.stats(X, {"sum": Reduction("sum", axis=0)}, weights=[1, 3])
    assert own["sum"].tolist() == [10, 20]
    traced = client.evaluate(lambda x: x.sum(axis=(0, 1), weights=weights), cube)
    assert_allclose(traced, 10 * np.average(cube, (0, 1), weights))
    assert client.segment_reduce(X, [0, 0], axis=0, weights=[1, 3]).tolist() == [[10, 20]]


@pytest.mark.parametrize(
    ("shape", "batch_size", "axis", "remedy"),
    [
        ((2, 2, 2), [2, 2], (1, 0), r"transpose.*\[2, 2, 1\]"),
        ((2, 2, 2), [2, 2], (1, 2), r"\[1, 2, 2\]"),
        ((2, 2), [2], (1,), r"\[1, 2\]"),
        ((2, 2), [2], (-1,), r"\[1, 2\]"),
        ((3, 2, 2), [3, 2], (2,), r"\[1, 1, 2\]"),
        ((40, 40), [40], (1,), r"\[1, 40\]"),
    ],
)
def test_axis_against_the_batch_size_is_refused(
    client, outlining_client, shape, batch_size, axis, remedy
):
    x = np.arange(np.prod(shape), dtype=float).reshape(shape)
    sizes = [shape[dim] for dim in axis]
    weights = np.arange(1, 1 + np.prod(sizes)).reshape(sizes)
    expanded = np.broadcast_to(np.arange(1, 1 + sizes[-1]), sizes)
    options = {"batch_size": batch_size, "reduce": True}
    refused = f"ambiguous.*dim= in the place of axis=.*{remedy}"
    for each in (client, outlining_client):
        for given in (weights, expanded, {"a": weights}):
            with pytest.raises(InvalidArgumentError, match=refused):
                each.mean({"a": x}, axis=axis, weights=given, **options)
        with pytest.raises(InvalidArgumentError, match=refused):
            each.stream([{"a": x}], ["mean"], axis=axis, weights=weights, **options)
    with pytest.raises(InvalidArgumentError, match=refused):
        client.evaluate(
            lambda d: d.mean(axis=axis, weights=weights, reduce=True),
            {"a": x},
            batch_size=batch_size,
        )

    # Both remedies give what they promise.
    dims = [dim % x.ndim for dim in axis]
    as_numpy = spread(weights.transpose(np.argsort(dims)), dims, x.ndim)
    got = client.mean({"a": x}, axis=axis, weights=as_numpy, **options)
    assert_allclose(got, np.average(x, axis, weights))
    on_batch = spread(weights, range(len(batch_size))[-weights.ndim :], x.ndim)
    got = client.mean({"a": x}, dim=axis, weights=weights, **options)
    assert_allclose(got, np.average(x, axis, np.broadcast_to(on_batch, shape)))


def test_axis_with_the_batch_size_where_there_is_one_reading(client):
    x, weights = np.arange(12.0).reshape(2, 3, 2), np.arange(1, 7).reshape(2, 3)
    for axis in ((0, 1), (1, 0)):
        got = client.mean({"a": x}, batch_size=[2, 3], axis=axis, weights=weights)
        assert_allclose(got["a"], np.average(x, (0, 1), weights))
    square = client.mean({"a": X}, batch_size=[2, 2], axis=(1, 0), weights=X)
    assert_allclose(square["a"], np.average(X, (1, 0), X))
    with pytest.raises(InvalidArgumentError, match=r"cannot be broadcast.*\[1, 3, 1\]"):
        client.mean({"a": x}, batch_size=[2], axis=1, weights=[1, 2, 3], reduce=True)


def test_where_against_the_batch_size_is_refused_over_a_dim_of_the_leaves(client):
    data, keep, options = {"a": X}, [True, False], {"batch_size": [2], "reduce": True}
    with pytest.raises(InvalidArgumentError, match=r"mask= in the place of where=.*\[1, 2\]"):
        client.sum(data, axis=1, where=keep, **options)
    assert client.sum(data, axis=1, mask=keep, **options).tolist() == [3, 0]
    assert client.sum(data, axis=1, where=[keep], **options).tolist() == [1, 3]
    assert client.sum(data, axis=0, where=keep, **options).tolist() == [1, 2]


def test_where_broadcasts(client, outlining_client):
    x, where = np.arange(1600.0).reshape(40, 40), np.arange(40) % 3 == 0
    expected = np.sum(x, 0, where=where)
    for each in (client, outlining_client):
        assert_array_equal(each.sum(x, axis=0, where=where), expected)
        assert_array_equal(each.sum({"a": x, "b": x[0]}, dim=0, where=where)["a"], expected)
        assert_array_equal(each.stream([x, x], ["sum"], 0, where=where)["sum"], 2 * expected)
    assert_array_equal(client.evaluate(lambda x: x.sum(0, where=where), x), expected)
    with pytest.raises(InvalidArgumentError, match="cannot be broadcast"):
        client.sum(x[:, :3], axis=0, where=where)


def test_an_attention_mask_masks_tokens_or_is_refused(client):
    hidden = np.arange(24.0).reshape(2, 3, 4)
    mask = np.array([[1, 1, 0], [1, 0, 0]], bool)
    assert_allclose(client.mean(hidden, dim=1, mask=mask), hidden.mean(1, where=mask[..., None]))
    shapes = re.escape("[1, 3, 1] for dims 0, 1, or [1, 1, 3] for dims 1, 2")
    with pytest.raises(InvalidArgumentError, match=f"ambiguous.*{shapes}"):
        client.mean(hidden[:1, :, :3], dim=1, mask=mask[:1])


def test_an_expanded_mask_keeps_the_layout_of_its_sizes(client):
    x = np.arange(18.0).reshape(2, 3, 3)
    weights = np.broadcast_to([1, 2, 3], (3, 3))
    assert_allclose(client.mean(x, dim=1, weights=weights), x.mean(1))


def test_what_is_ambiguous_is_refused(client):
    columns, rows = Reduction("mean", dim=0), Reduction("mean", dim=1)
    for call in (
        lambda: client.sum(X, dim=0, weights=[1, 3]),
        lambda: client.mean(X, dim=0, mask=[True, False]),
        lambda: client.mean(X, weights=[1, 3]),
        lambda: client.stats(X, ["mean", "sum"], dim=0, weights=[1, 3]),
        lambda: client.stats(X, {"a": columns, "b": rows}, weights=[1, 3]),
        lambda: client.mean({"a": X, "b": X}, 0, reduce=True, weights={"a": [1, 3], "b": [3, 1]}),
    ):
        with pytest.raises(
            InvalidArgumentError, match=r"\[2, 1\] for dim 0, or \[1, 2\] for dim 1"
        ):
            call()


def test_a_batch_size_is_the_frame(client):
    x = np.arange(30.0).reshape(2, 3, 5)
    got = client.mean({"x": x}, dim=0, batch_size=[2, 3], weights=[1, 3])
    assert_allclose(got["x"], np.average(x, 0, [1, 3]))
    square = client.mean({"x": X}, dim=0, batch_size=[2], mask=[True, False])
    assert square["x"].tolist() == [1, 2]


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("sizes", [(7, 40, 40), (40, 7), (1, 7, 40)], ids=str)
def test_a_stream_keeps_its_first_layout(client, outlining_client, dim, sizes):
    rng = np.random.default_rng(1)
    batches = [rng.normal(size=(rows, 40)) for rows in sizes]
    whole = np.concatenate(batches)
    for each in (client, outlining_client):

        def run(each=each):
            return each.stream(batches, ["sum"], dim, mask=lambda batch: batch[:, 0] > 0)["sum"]

        if sizes[0] != 40:
            assert_allclose(run(), whole.sum(dim, where=whole[:, :1] > 0), atol=1e-12)
            continue
        # A square batch is ambiguous over dim 0. Over dim 1 it masks columns, as the next cannot.
        with pytest.raises(
            InvalidArgumentError, match=("batch 0.*ambiguous", "batch 1.*earlier")[dim]
        ):
            run()


def test_a_client_that_does_not_ask_for_layouts_is_not_left_to_cut(server):
    """0.1.0's clients plan with validate_only, and then cut along the last dims."""

    def plan(shape, **options):
        request = message("ReduceRequest")(
            input={"tensor": {"dtype": "DTYPE_FLOAT32", "shape": shape}},
            weights={"tensor": {"dtype": "DTYPE_FLOAT32", "shape": [3]}},
            reductions=[{"op": "OP_MEAN", "axes": {"dims": {"values": [0]}}}],
            options={"validate_only": True, **options},
        )
        with grpc.insecure_channel(server.address) as channel:
            reply = channel.unary_unary(method_path("Reduce"))(request.SerializeToString())
        return message("ReduceResponse").FromString(reply)

    assert not plan([2, 3]).layouts
    for shape in ([3, 3], [3, 2]):
        (layout,) = plan(shape, return_layouts=True).layouts
        assert [dims.values for dims in layout.weights] == [[0]]
        with pytest.raises(grpc.RpcError, match="needs return_layouts"):
            plan(shape)


def spread(operand, dims, rank):
    """The operand in `rank` dims, with its own on `dims` and a size of 1 on the others."""
    return np.expand_dims(operand, [dim for dim in range(rank) if dim not in dims])


def draw(rng):
    """An input with few distinct sizes, what to ask of it, and the dims meant for the operand."""
    rank = int(rng.integers(2, 5))
    common = {2: 24, 3: 9, 4: 5}[rank]
    shape = tuple(rng.choice([common, common + 1, 1], rank, p=[0.7, 0.2, 0.1]).tolist())
    dims = tuple(sorted(rng.choice(rank, rng.integers(1, rank + 1), replace=False).tolist()))
    own = int(rng.integers(1, rank))
    ways = [tuple(range(own)), tuple(range(rank - own, rank))] + [dims] * (len(dims) == own)
    meant = ways[rng.integers(len(ways))]
    field, op = rng.choice(["mask", "weights"]).item(), rng.choice(["sum", "mean", "var"]).item()
    sizes = [shape[dim] for dim in meant]
    operand = rng.random(sizes) < 0.7 if field == "mask" else rng.integers(1, 5, sizes) * 1.0
    readings = {
        spread(operand, way, rank).shape
        for way in ways
        if all(size in (1, shape[dim]) for size, dim in zip(sizes, way, strict=True))
    }
    full = spread(operand, meant, rank)
    # Two meanings lose to a rival without a refusal, so they are drawn again: a vector that lies
    # across the reduced last dim though it fits along it, and weights that change no average.
    last = spread(operand, (rank - 1,), rank).shape if own == 1 else None
    is_across = dims == (rank - 1,) and last in readings and full.shape != last
    is_idle = field == "weights" and op != "sum" and all(full.shape[dim] == 1 for dim in dims)
    if len(readings) > 1 and (is_across or is_idle):
        return draw(rng)
    return rng.normal(size=shape), dims, op, field, operand, full, len(readings) > 1


def by_numpy(x, dims, op, full):
    """The result, and the gradient of its sum, with `full` as the weights."""
    weights = np.broadcast_to(full, x.shape) * 1.0
    total = (weights * x).sum(dims, keepdims=True)
    with np.errstate(invalid="ignore"):
        count = weights.sum(dims, keepdims=True)
        mean = total / count
        var = (weights * (x - mean) ** 2).sum(dims, keepdims=True) / count
        slope = {"sum": weights, "mean": weights / count, "var": 2 * weights * (x - mean) / count}
    return {"sum": total, "mean": mean, "var": var}[op].squeeze(dims), np.nan_to_num(slope[op])


def paths(client, outlining, x, dims, op, options):
    def stream(each):
        return each.stream([x], [op], dims, **options)[op]

    def merged(each):
        return each.merge(each.stats(x, [op], dims, return_partial=True, **options))[op]

    def segments(each):
        index = np.zeros(x.shape[dims[0]], int)
        return each.segment_reduce(x, index, op, dim=dims[0], **options).squeeze(dims)

    def whole(each, data):
        return getattr(each, op)(data, dims, **options)

    yield "dask", lambda: whole(client, da.from_array(x, (4, *x.shape[1:]))).compute()
    yield "traced", lambda: client.evaluate(lambda t: getattr(t, op)(dims, **options), x)
    for name, each in (("whole", client), ("outlined", outlining)):
        yield f"{name} tensor", lambda each=each: whole(each, x)
        yield f"{name} dict", lambda each=each: whole(each, {"x": x})["x"]
        for path in (stream, merged, segments)[: 3 if len(dims) == 1 else 2]:
            yield f"{name} {path.__name__}", lambda each=each, path=path: path(each)


def test_the_meant_result_or_a_refusal_and_never_another_number(client, outlining_client):
    rng = np.random.default_rng(13)
    seen = collections.Counter()
    for _ in range(120):
        x, dims, op, field, operand, full, has_rivals = draw(rng)
        options = {field: operand} | ({"correction": 0} if op == "var" else {})
        expected, slope = by_numpy(x, dims, op, full)
        case = f"{op} of {x.shape} over {dims} with {field} {operand.shape} as {full.shape}"
        refused = set()
        for path, run in paths(client, outlining_client, x, dims, op, options):
            try:
                assert_allclose(run(), expected, atol=1e-12, err_msg=f"{path}: {case}")
                refused.add(False)
            except InvalidArgumentError as error:
                if not has_rivals or str(list(full.shape)) not in str(error):
                    pytest.fail(f"{path}: {case}: {error}")
                refused.add(True)
        assert len(refused) == 1, case
        seen[has_rivals, True in refused] += 1
        if refused == {False}:
            _, (gradient,) = client.value_and_grad(
                lambda t, op=op, dims=dims, options=options: getattr(t, op)(dims, **options),
                x,
                cotangent=np.ones_like(expected),
            )
            assert_allclose(gradient, slope, atol=1e-12, err_msg=case)
    assert min(seen[False, False], seen[True, False], seen[True, True]) >= 8, seen
