"""Results for which no element is left, and weights that could not give the number returned."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tdreduce import InvalidArgumentError, Reduction

NAN = float("nan")
NEEDS_FILL = pytest.raises(InvalidArgumentError, match="no element is left.*set fill_value")


@pytest.fixture(params=["whole", "outlined", "stream", "merge", "dask", "traced"])
def reduce(request, client, outlining_client):
    """`reduce(op, x, **options)` over dim 0, by one path. A mask and weights have x's shape."""

    def run(op, x, **options):
        x = np.asarray(x)
        operands = {k: np.asarray(options.pop(k)) for k in ("mask", "weights") if k in options}
        if request.param in ("whole", "outlined"):
            each = client if request.param == "whole" else outlining_client
            return each.stats(x, [op], 0, **operands, **options)[op]
        if request.param == "traced":
            return client.evaluate(lambda t: t.stats([op], 0, **operands, **options)[op], x)
        half = len(x) // 2
        if request.param == "dask":
            lazy = da.from_array(x, (half, *x.shape[1:]))
            return client.stats(lazy, [op], 0, **operands, **options)[op].compute()
        halves = [
            {key: array[rows] for key, array in {"x": x, **operands}.items()}
            for rows in (slice(half), slice(half, None))
        ]
        if request.param == "stream":
            getters = {key: lambda batch, key=key: batch[key] for key in operands}
            return client.stream(halves, [op], 0, select="x", **getters, **options)[op]["x"]
        if op == "median":
            pytest.skip("a median has no partial result")
        partials = [
            client.stats(each.pop("x"), [op], 0, return_partial=True, **each, **options)
            for each in halves
        ]
        return client.merge(partials)[op]

    return run


def test_an_empty_segment_is_nan(client, outlining_client):
    assert_array_equal(client.segment_reduce([NAN, 5, 7], [0, 1, 1], "nanmean"), [NAN, 6])
    x, index = np.arange(1200.0), np.arange(1200) // 3 * 2
    for op, of in {"mean": np.mean, "amin": np.min, "amax": np.max, "std": np.std}.items():
        options = {"correction": 0} if op == "std" else {}
        expected = np.full(799, NAN)
        expected[::2] = of(x.reshape(-1, 3), 1)
        partial = client.segment_reduce(x, index, op, return_partial=True, **options)
        for got in (
            client.segment_reduce(x, index, op, **options),
            outlining_client.segment_reduce(x, index, op, **options),
            client.merge(partial)[op],
            client.evaluate(lambda t, op=op, o=options: t.segment_reduce(index, op, **o), x),
        ):
            assert_allclose(got, expected)
    assert client.segment_reduce([5.0], [1], "mean", fill_value=0) == [0, 5]
    assert client.scatter_reduce([0, 9], 0, [1], [5], "amax", include_self=False) == [0, 5]


def test_an_empty_segment_does_not_spoil_the_gradient(client):
    _, (gradient,) = client.value_and_grad(
        lambda t: t.segment_reduce([0, 0, 2], "mean").nansum(), [1.0, 2.0, 3.0]
    )
    assert gradient == [0.5, 0.5, 1]


@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool"])
@pytest.mark.parametrize("op", ["amin", "amax", "median"])
def test_an_integer_result_without_elements_needs_a_fill_value(reduce, op, dtype):
    x = np.ones((2400, 2), dtype)
    options = {"interpolation": "lower"} if op == "median" else {}
    mask = np.zeros(x.shape, bool)
    mask[-256:, 0] = True
    assert reduce(op, x, mask=mask, fill_value=0, **options).tolist() == [1, 0]
    assert_array_equal(reduce(op, x, mask=mask, dtype="float32", **options), [1, NAN])
    with NEEDS_FILL:
        reduce(op, x, mask=mask, **options)
    mask[0, 1] = True
    assert reduce(op, x, mask=mask, **options).tolist() == [1, 1]


def test_a_missing_position_does_not_wrap(client, reduce):
    with NEEDS_FILL:
        reduce("nanargmax", [[NAN, 1], [NAN, 2]], dtype="uint8")
    assert reduce("nanargmax", [[0, 1], [NAN, 2]], dtype="uint8").tolist() == [0, 1]
    with pytest.raises(InvalidArgumentError, match="uint8 cannot hold"):
        client.cumargmax([1, 2], mask=[0, 1], dtype="uint8")


def test_leaves_that_are_pooled_make_up_for_each_other(client):
    data, mask = {"a": [4], "b": [7]}, {"a": [False], "b": [True]}
    assert client.amin(data, mask=mask, reduce=True) == 7
    with pytest.raises(InvalidArgumentError, match=r'key "a".*fill_value'):
        client.amin(data, mask=mask)


@pytest.mark.parametrize("options", [{}, {"mask": np.ones(1200, bool)}], ids=["plain", "masked"])
def test_an_empty_segment_of_integers_needs_a_fill_value(client, outlining_client, options):
    x, index = np.arange(1200), np.arange(1200)
    partial = client.segment_reduce(x, index, "amax", 1201, return_partial=True, **options)
    for call in (
        lambda: client.segment_reduce(x, index, "amax", 1201, **options),
        lambda: outlining_client.segment_reduce(x, index, "amax", 1201, **options),
        lambda: outlining_client.segment_reduce(
            x, index, "argmax", 1201, dtype="uint16", **options
        ),
        lambda: client.merge(partial),
        lambda: client.evaluate(lambda t: t.segment_reduce(index, "amax", 1201, **options), x),
    ):
        with NEEDS_FILL:
            call()
    assert_array_equal(client.segment_reduce(x, index, "amax", **options), x)


def test_partials_may_be_given_their_fill_value_later(client):
    def partial(rows, index, **options):
        return client.segment_reduce(
            rows, index, ["amax", "argmax"], return_partial=True, **options
        )

    bare, filled = partial([1, 2], [0, 2]), partial([5], [0], fill_value=-7)
    with pytest.raises(InvalidArgumentError, match="fill_value"):
        client.merge(bare)
    got = client.merge(bare, fill_value=2**62 + 1)
    assert (got["amax"].tolist(), got["argmax"].tolist()) == ([1, 2**62 + 1, 2], [0, -1, 1])
    for partials in ([bare, filled], [filled, bare], [bare] * 70 + [filled]):
        assert client.merge(partials)["amax"].tolist() == [5, -7, 2]
    with pytest.raises(InvalidArgumentError, match="differs .* in fill_value"):
        client.merge([filled, bare], fill_value=0)


def test_a_running_extremum_of_integers_needs_a_fill_value(client, outlining_client):
    x, mask = np.arange(2000) * 7 % 1999, np.arange(2000) >= 700
    fill = -(2**53) - 1
    expected = np.concatenate([[fill] * 700, np.maximum.accumulate(x[700:])])
    for run in (
        client.cummax,
        outlining_client.cummax,
        lambda x, **options: client.evaluate(lambda t: t.cummax(**options), x),
    ):
        with NEEDS_FILL:
            run(x, mask=mask)
        values, indices = run(x, mask=mask, fill_value=fill)
        assert_array_equal(values, expected)
        assert (indices[:700] == -1).all()
        assert_array_equal(run(x, mask=~mask)[0][:700], np.maximum.accumulate(x[:700]))
        assert_array_equal(run(x * 1.0, mask=mask, fill_value=-1)[0][:700], -1)


@pytest.mark.parametrize(
    ("dtype", "fill"), [("int64", 2**53 + 1), ("int64", -(2**63) + 1), ("uint64", 2**64 - 1)]
)
@pytest.mark.parametrize("op", ["sum", "amax", "median"])
def test_an_integer_fill_value_is_exact(reduce, op, dtype, fill):
    options = {"interpolation": "lower"} if op == "median" else {}
    x = np.ones((600, 2), dtype)
    assert reduce(op, x, mask=x == 0, fill_value=fill, **options).tolist() == [fill] * 2


def test_a_fill_value_is_never_rounded(client):
    for op, x, fill in [("amax", [1], 2**63), ("amax", [1], 2**64 + 1), ("count", [1], 2**53 + 1)]:
        with pytest.raises(InvalidArgumentError, match=str(fill)):
            getattr(client, op)(x, mask=[False], fill_value=fill)
    partials = [
        client.stats([1], ["amax"], fill_value=2**62 + n, return_partial=True) for n in (0, 1)
    ]
    with pytest.raises(InvalidArgumentError, match="in fill_value"):
        client.merge(partials)


def test_shares_need_an_explicit_correction(reduce):
    x, thirds = np.float32([1, 2, 3]), np.float32([1 / 3] * 3)
    with pytest.raises(InvalidArgumentError, match="explicit correction; give 0"):
        reduce("std", x, weights=thirds)
    assert reduce("std", x, weights=thirds, correction=0) == pytest.approx(np.std([1, 2, 3]))
    x, weights = np.arange(1000.0), np.full(1000, 2.0)
    assert reduce("var", x, weights=weights) == pytest.approx(np.var(x.repeat(2), ddof=1))
    weights[-2:] = 1.5, 0.5  # The total stays whole, and only the last piece has fractions.
    with pytest.raises(InvalidArgumentError, match="explicit correction"):
        reduce("var", x, weights=weights)


def test_computed_shares_need_an_explicit_correction(client):
    x, counts = [1.0, 2.0, 4.0], [2.0, 4.0, 2.0]
    halved = client.evaluate(lambda x, w: x.var(weights=w / 2), x, counts)
    assert halved == pytest.approx(np.var([1, 2, 2, 4], ddof=1))
    for fn in (
        lambda x, w: x.var(weights=w / w.sum()),
        lambda x, w: x.segment_reduce([0, 0, 0], "std", weights=w / 4),
    ):
        with pytest.raises(InvalidArgumentError, match="explicit correction"):
            client.evaluate(fn, x, counts)
    with pytest.raises(InvalidArgumentError, match="explicit correction"):
        client.segment_reduce(x, [0, 0, 0], "var", weights=[0.5, 1, 1])


@pytest.mark.parametrize("op", ["norm", "prod", "logsumexp", "softmax", "cumsum"])
def test_an_op_does_not_pass_weights_by_unasked(client, op):
    x, weights = [1.0, 2.0, 3.0], [1, 1, 10]
    for call in (
        lambda: client.stats(x, ["mean", op], weights=weights),
        lambda: client.evaluate(lambda t: t.stats(["mean", op], weights=weights), x),
    ):
        with pytest.raises(InvalidArgumentError, match=f"not to {op}.*ignore_weights"):
            call()
    got = client.stats(x, {"mean": "mean", op: Reduction(op, ignore_weights=True)}, weights=weights)
    assert got["mean"] == 2.75
    assert_array_equal(got[op], getattr(client, op)(x))


def test_counts_extrema_and_positions_pass_weights_by(client):
    ops = ["mean", "count", "max", "argmin", "all", "any"]
    assert list(client.stats([1, 3], ops, weights=[3, 1]).values()) == [1.5, 2, 3, 0, True, True]


def exact_sum(x, weights):
    return sum(Fraction(value) * Fraction(weight) for value, weight in zip(x, weights, strict=True))


@pytest.mark.parametrize(
    ("x", "weights"),
    [
        ([1e300, 1e-300], [1e-300, 1e300]),
        ([1e-300, 1e300], [1e300, 1e-300]),
        ([0, 1e-300], [1e30, 1]),
        ([0.5, 0.25, 0.125, 0.125], [1.5e308] * 4),
        ([1, 1e300], [1e-320, 1e-310]),
    ],
)
def test_a_sum_takes_weights_of_any_range(reduce, x, weights):
    assert_allclose(reduce("sum", x, weights=weights), float(exact_sum(x, weights)), 1e-15)


@pytest.mark.parametrize("op", ["mean", "var"])
@pytest.mark.parametrize(
    ("x", "weights"),
    [
        ([[1e300], [1e-300]], [[1e-300], [1e300]]),
        ([[1, 1e-200], [3, 3e-200]], [[1, 1e-200], [1, 3e-200]]),
        ([[1, 1.1], [3, 3.3]], [[1e300, 0], [0, 1e-300]]),
    ],
)
def test_an_average_is_right_or_refused(reduce, op, x, weights):
    expected = []
    for values, own in zip(np.transpose(x).tolist(), np.transpose(weights).tolist(), strict=True):
        total = sum(map(Fraction, own))
        mean = exact_sum(values, own) / total
        squares = exact_sum([(Fraction(value) - mean) ** 2 for value in values], own)
        expected.append(float(mean if op == "mean" else squares / total))
    try:
        got = reduce(op, x, weights=weights, **({"correction": 0} if op == "var" else {}))
    except InvalidArgumentError as error:
        if "too far apart" not in str(error):
            raise
    else:
        assert_allclose(got, expected, 1e-14)


def test_weights_that_fade_to_nothing_are_taken(reduce):
    x, weights = np.arange(740.0), np.exp(-np.arange(740.0))
    assert reduce("mean", x, weights=weights) == pytest.approx(np.average(x, weights=weights))


@pytest.mark.parametrize("scale", [1e308, 1e-300])
def test_computed_weights_out_of_range_are_refused(client, scale):
    with pytest.raises(InvalidArgumentError, match="too far apart"):
        client.evaluate(lambda x, w: x.mean(weights=w * scale), [1e-100, 3e-100], [1.0, 1.0])


@pytest.mark.parametrize("other", [np.int64([5]), np.float32([5])])
def test_a_position_among_rounded_integers_is_refused(client, other):
    def paths(data):
        yield lambda: client.argmax(data, reduce=True)
        yield lambda: client.stream([data], ["argmax"], reduce=True)["argmax"]
        yield lambda: client.evaluate(lambda each: each.argmax(reduce=True), data)

    huge = {"a": np.uint64([2**63 + 1, 2**63 + 2]), "b": other}
    for run in paths(huge):
        with pytest.raises(InvalidArgumentError, match="cannot be told apart"):
            run()
    assert client.argmin(huge, reduce=True) == 2
    assert [run() for run in paths({"a": np.uint64([2**53 - 2, 2**53 - 1]), "b": other})] == [1] * 3


def test_light_segments_of_tiny_values_keep_their_mean(client):
    weights = [2.0**-100, 2.0**-100, 1]
    got = client.segment_reduce([2.0**-1000, 3 * 2.0**-1000, 5], [0, 0, 1], "mean", weights=weights)
    assert got == [2.0**-999, 5]


def test_huge_weighted_terms_cancel_in_segments(client):
    got = client.segment_reduce([1e300, 4, -1e300], [0, 1, 0], "sum", weights=[1e200, 2, 1e200])
    assert got == [0, 8]


def test_a_variance_that_merging_would_lose_is_refused(client):
    partials = [
        client.stats([x], ["var"], weights=[weight], correction=0, return_partial=True)
        for x, weight in [(1e283, 1e-34), (3e283, 1e-305), (1e283, 1e215)]
    ]
    with pytest.raises(InvalidArgumentError, match="too far apart"):
        client.merge(partials)
