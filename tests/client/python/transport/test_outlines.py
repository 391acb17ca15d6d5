"""Random calls give the same bits whether their elements are sent along or asked for."""

import numpy as np
import pytest

import tdreduce

FOLDING = ["sum", "nanmean", "var", "amin", "argmax", "nanargmin", "logsumexp", "any", "count"]
SWEEPING = ["softmax", "log_softmax", "cumsum", "cumprod", "cummin", "cummax", "cumargmax"]
DTYPES = ["float64", "float32", "bfloat16", "int64", "int8", "uint64", "bool"]
CASES = 14


def widened(result):
    """With bfloat16 as float64, since NumPy's assert_equal does not recognise bfloat16's NaN."""
    if isinstance(result, dict | tuple):
        return [widened(each) for each in (result.values() if isinstance(result, dict) else result)]
    return result.astype(float) if getattr(result, "dtype", None) == "bfloat16" else result


@pytest.fixture
def assert_same(assert_same):
    def exactly(got, expected):
        assert_same(got, expected)
        np.testing.assert_equal(widened(got), widened(expected))

    return exactly


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng, rank, elements):
    """Sizes of very different scales, so that any dim may be the long one."""
    shares = rng.dirichlet([0.5] * rank)
    return tuple(max(1, round(elements**share)) for share in shares)


def random_array(rng, shape, dtype=None):
    """With ties, now and then a NaN, and in any layout."""
    dtype = dtype or pick(rng, DTYPES)
    order = rng.permutation(len(shape))
    values = rng.integers(0, 9, [shape[dim] for dim in order]).astype(float)
    if "float" in dtype:
        values = 0.96 + values / 100
        if values.size and rng.random() < 0.3:
            values.flat[rng.integers(values.size)] = np.nan
    return np.asarray(values).astype(dtype).transpose(np.argsort(order))


def random_operand(rng, shape):
    own = [pick(rng, [size, size, 1]) for size in shape[rng.integers(len(shape) + 1) :]]
    return rng.integers(0, 4, own)


def random_dims(rng, rank):
    return tuple(
        int(dim) - pick(rng, [0, rank])
        for dim in rng.permutation(rank)[: rng.integers(1, rank + 1)]
    )


def random_ops(rng, shape, *, sorting):
    ops = {
        op: tdreduce.Reduction(op, ignore_weights=op == "logsumexp")
        for op in rng.choice(FOLDING, 2, replace=False)
    }
    options = {}
    if sorting and rng.random() < 0.3:
        ops["q"] = tdreduce.Reduction(
            "nanquantile", q=pick(rng, [0.3, [0.1, 0.5]]), ignore_weights=True
        )
    if rng.random() < 0.5:
        options |= {"mask": random_operand(rng, shape), "fill_value": 1}
    if rng.random() < 0.3:
        options["weights"] = random_operand(rng, shape)
        ops["mean"] = "mean"
    return ops, options


def random_dict(rng):
    batch = random_shape(rng, 2, pick(rng, [6, 300]))

    def leaf():
        return random_array(rng, batch + pick(rng, [(), (3,), (2, 5), (3000 // np.prod(batch),)]))

    return batch, {"a.x": leaf(), "note": "text", "b": {7: leaf(), "c": {}}, "a.y": leaf()}


@pytest.mark.parametrize("seed", range(CASES))
def test_reductions_of_an_array(client, outlining_client, assert_same, seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, rng.integers(1, 5), 4000)
    data = random_array(rng, shape)
    ops, options = random_ops(rng, shape, sorting=True)
    if rng.random() < 0.3:
        ops["other"] = tdreduce.Reduction("amax", axis=pick(rng, [(), -1]))
    options |= {"dim": random_dims(rng, len(shape)), "keepdim": pick(rng, [True, False])}
    assert_same(outlining_client.stats(data, ops, **options), client.stats(data, ops, **options))


@pytest.mark.parametrize("seed", range(CASES))
def test_reductions_of_a_dict(client, outlining_client, assert_same, seed):
    rng = np.random.default_rng(seed)
    batch, data = random_dict(rng)
    ops, options = random_ops(rng, batch, sorting=True)
    options |= {"batch_size": batch, "names": ["env", "time"]}
    pooling = pick(rng, [{"reduce": True}, {"group_depth": 1, "group_separator": "."}])
    options |= pick(
        rng,
        [
            {"dim": pick(rng, [None, 0, -1, "time", "batch", "feature"])},
            {"dim": pick(rng, [0, "env"]), "keepdim": True, "key_transform": str},
            {"leaf_dim": -1},
            {"dim": pick(rng, [None, "feature"]), **pooling},
        ],
    )
    assert_same(outlining_client.stats(data, ops, **options), client.stats(data, ops, **options))


@pytest.mark.parametrize("seed", range(CASES))
def test_softmax_and_running_ops(client, outlining_client, assert_same, seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, rng.integers(1, 4), 1500)
    op = SWEEPING[seed % len(SWEEPING)]
    data = random_array(rng, shape)
    dims = random_dims(rng, len(shape)) if "softmax" in op else int(np.argmax(shape))
    options = {"dim": dims, "skip_nan": pick(rng, [True, False])}
    options |= pick(rng, [{}, {"mask": random_operand(rng, shape)}])
    options |= pick(rng, [{}, {}, {"dtype": "float32"}])
    options |= {"fill_value": 1} if op in ("cummin", "cummax") else {}
    assert_same(
        getattr(outlining_client, op)(data, **options), getattr(client, op)(data, **options)
    )


@pytest.mark.parametrize("seed", range(CASES))
def test_segments(client, outlining_client, assert_same, seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, rng.integers(1, 4), 2000)
    dim = int(np.argmax(shape))
    data = {"x": random_array(rng, shape), "y": random_array(rng, shape)}
    segments = pick(rng, [2, 30, 300])
    index = (rng.random(shape[dim]) ** 4 * segments).astype(pick(rng, ["int64", "uint16"]))
    index = pick(rng, [index, np.sort(index)])
    ops, options = random_ops(rng, shape, sorting=False)
    options |= {"dim": dim, "num_segments": pick(rng, [None, segments])}
    has_nan = all("float" in leaf.dtype.name for leaf in data.values())
    options |= pick(rng, [{} if has_nan else {"fill_value": 0}, {"fill_value": 1}])
    expected = client.segment_reduce(data, index, ops, **options)
    assert_same(outlining_client.segment_reduce(data, index, ops, **options), expected)


@pytest.mark.parametrize("seed", range(CASES))
def test_scatter(client, outlining_client, assert_same, seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, rng.integers(1, 4), 2000)
    dim = int(rng.integers(len(shape)))
    dtype = pick(rng, ["float32", "int64"])
    target = random_array(
        rng, [40 if at == dim else size + 1 for at, size in enumerate(shape)], dtype
    )
    src = random_array(rng, [size + 2 for size in shape], dtype)
    stored = [size if at == dim else pick(rng, [1, size]) for at, size in enumerate(shape)]
    index = np.broadcast_to(rng.integers(0, 39, stored), shape)
    asked = (target, dim, index, src, pick(rng, ["sum", "mean", "amax"]), pick(rng, [True, False]))
    assert_same(outlining_client.scatter_reduce(*asked), client.scatter_reduce(*asked))


def test_scatter_into_a_dict(client, outlining_client, assert_same):
    rng = np.random.default_rng(0)
    target = {"x": np.ones((50, 4)), "y": {"z": np.ones(50, np.int32)}}
    src = {"y": {"z": np.arange(900, dtype=np.int32)}, "x": rng.random((900, 4))}
    asked = (target, 0, rng.integers(0, 50, 900), src)
    assert_same(outlining_client.scatter_reduce(*asked), client.scatter_reduce(*asked))


@pytest.mark.parametrize("seed", range(CASES))
def test_partials(client, outlining_client, assert_same, seed):
    rng = np.random.default_rng(seed)
    shape = list(random_shape(rng, 2, 2000))
    kept = int(rng.integers(3))
    shape.insert(kept, 2)
    data = {"x": random_array(rng, shape), "y": {"z": random_array(rng, shape)}}
    ops, options = random_ops(rng, shape, sorting=False)
    options |= {"dim": [dim for dim in range(3) if dim != kept]}
    options |= pick(rng, [{}, {"batch_size": shape}, {"reduce": True}])
    partial = outlining_client.stats(data, ops, return_partial=True, **options)
    assert_same(
        client.merge(partial), client.merge(client.stats(data, ops, return_partial=True, **options))
    )


@pytest.mark.parametrize("shape", [(0, 3000), (3000, 0), (2, 0, 3000)])
@pytest.mark.parametrize("dim", [0, 1, None])
def test_empty_leaves_beside_large_ones(client, outlining_client, assert_same, shape, dim):
    data = {"empty": np.zeros(shape), "full": np.ones((40, 40)), "none": {}}
    ops = ["sum", "mean", "median"]
    assert_same(outlining_client.stats(data, ops, dim), client.stats(data, ops, dim))
