"""The cases among which cliffs are sought."""

import dataclasses
import itertools

from cases import VIEWS, Case

_SQUARE = (2048, 2048)
_COMMON = ("sum", "var", "amax")
_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float64")


def _case(op, shape, dims=(), **options):
    case = Case("", (op,), dims, shape, **options)
    words = ["nan" * case.skip_nan + op, f"{case.dtype} {list(shape)}"]
    if case.groups:
        words += [case.call, f"{case.segments} segments", case.index]
    else:
        words.append(f"dims {list(dims)}" if dims else "all")
    words += [case.view, case.weighting, case.values * (case.values != "normal")]
    words += [f"{case.leaves} leaves" * (case.leaves > 1), "pooled" * case.pooled]
    return dataclasses.replace(case, name=", ".join(filter(None, words)))


def kind_of(case):
    """Cases of one kind win or lose for the same reason."""
    (op,) = case.ops
    if case.view:
        return "Strided views"
    if case.groups:
        return "Scatter and segments"
    if case.leaves > 1:
        return "Many small leaves"
    if op in ("amax", "argmax"):
        return "Extrema"
    if op in ("median", "quantile", "topk", "histogram"):
        return "Quantiles, top-k, histograms"
    if op == "cumsum":
        return "Running sums"
    if op == "sum" and "float" not in case.dtype:
        return "Integer sums"
    return "Arithmetic in float64"


def _shapes():
    """Pairs of a shape and its reduced dims."""
    for size in (1, 2, 3, 4, 7, 16, 33, 100, 1000):
        rest = (1 << 21) // size + size % 2
        for shape, dim in itertools.product(((size, rest), (rest, size)), (0, 1)):
            yield shape, (dim,)
    yield from [((1 << 24,), ()), ((1 << 24, 1), (1,)), ((2, 1 << 24), (0,))]
    for shape in ((127, 129, 131), (1 << 17, 5, 3), (3, 1 << 17, 5), (5, 3, 1 << 17)):
        yield from [(shape, (0, 2)), (shape, (1,))]
    for dims in ((0, 2, 4, 6), (1, 3, 5, 7), (3, 4)):
        yield (6, 5, 7, 6, 5, 7, 6, 8), dims


def _groups():
    for call, op in (
        ("ScatterReduce", "mean"),
        ("ScatterReduce", "amax"),
        ("SegmentReduce", "sum"),
    ):
        for shape in ((1 << 21,), (1 << 19, 4), (1 << 15, 64)):
            for segments in (16, 4096, shape[0]):
                yield _case(op, shape, call=call, segments=segments)
            for index in ("sorted", "Zipf", "90% in one"):
                yield _case(op, shape, call=call, segments=4096, index=index)


def speed_cases():
    """Each is over 1 MiB, and is compared with the better peer."""
    for shape, dims in _shapes():
        yield from (_case(op, shape, dims) for op in _COMMON)
    for op in ("mean", "argmax", "norm", "logsumexp", "softmax", "cumsum", "median"):
        for shape, dim in itertools.product(((4, 1 << 18), (1024, 1024), (1 << 18, 4)), (0, 1)):
            yield _case(op, shape, (dim,))
    for op in ("skew", "kurtosis", "quantile", "topk"):
        for shape, dim in itertools.product(((16, 1 << 16), (1024, 1024), (1 << 16, 16)), (0, 1)):
            yield _case(op, shape, (dim,))
    yield from (_case("histogram", _SQUARE, values=each) for each in ("normal", "constant"))
    yield from (_case("cov", shape, (0,)) for shape in ((1 << 18, 4), (1 << 14, 64), (1024, 1024)))
    for view, op, dim in itertools.product(filter(None, VIEWS), _COMMON, (0, 1)):
        yield _case(op, _SQUARE, (dim,), view=view)
    for dtype, op, dim in itertools.product(_DTYPES, _COMMON, (0, 1)):
        yield _case(op, _SQUARE, (dim,), dtype=dtype)
    for weighting, dim in (("mask", 0), ("mask", 1), ("row mask", 0)):
        yield from (_case(op, _SQUARE, (dim,), weighting=weighting) for op in _COMMON)
    yield from (_case("mean", _SQUARE, (dim,), weighting="weights") for dim in (0, 1))
    for values, dim in itertools.product(("normal", "1% NaN", "50% NaN"), (0, 1)):
        yield from (_case(op, _SQUARE, (dim,), values=values, skip_nan=True) for op in _COMMON)
    for values, dim in itertools.product(("50% NaN", "subnormal", "ascending", "constant"), (0, 1)):
        yield from (_case(op, _SQUARE, (dim,), values=values) for op in (*_COMMON, "argmax"))
        yield _case("median", (1024, 1024), (dim,), values=values)
    for values, op, dim in itertools.product(("50% NaN", "subnormal"), ("sum", "var"), (0, 1)):
        yield _case(op, (1024, 1024), (dim,), values=values, dtype="float64")
    yield from _groups()
    for leaves in (10, 100, 1000, 10_000, 100_000):
        yield _case("var", (max(2, 100_000 // leaves), 8), (0,), leaves=leaves)
        yield _case("sum", (max(2, 100_000 // leaves), 8), leaves=leaves, pooled=True)


def growth_pairs():
    """Pairs of cases, of which the second has ten times the data or the leaves."""

    def pair(op, shape, grown, dims=(), **options):
        larger = tuple(size * 10 if dim == grown else size for dim, size in enumerate(shape))
        return _case(op, shape, dims, **options), _case(op, larger, dims, **options)

    for op, dim, grown in itertools.product(("var", "median", "softmax", "cumsum"), (0, 1), (0, 1)):
        yield pair(op, (1024, 1024), grown, (dim,))
    for op, dim in (("kurtosis", 0), ("topk", 1)):
        yield from (pair(op, (1024, 1024), grown, (dim,)) for grown in (0, 1))
    yield pair("var", (1024, 1024), 0, (0,), view="transposed")
    yield pair("histogram", (1 << 20,), 0)
    yield pair("median", (1 << 20,), 0)
    yield pair("mean", (1 << 18, 4), 0, (1,))
    for index, shape in itertools.product(("uniform", "Zipf"), ((1 << 20,), (1 << 14, 64))):
        yield pair("mean", shape, 0, call="ScatterReduce", segments=4096, index=index)
    for leaves, pooled in itertools.product((1, 10, 100, 1000, 10_000), (False, True)):
        if leaves > 1 or not pooled:
            dims = () if pooled else (0,)
            yield tuple(
                _case("var", (16, 8), dims, leaves=count, pooled=pooled)
                for count in (leaves, 10 * leaves)
            )
