"""The reductions of a Symbol. They are the client's own, with the same options and spellings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

from .._errors import InvalidArgumentError
from .._inputs.frameworks import TensorSpec
from .._inputs.operands import BOOL_OPERANDS, named_operands, read_index, unexpanded
from .._inputs.options import (
    CallOptions,
    CumsumOptions,
    Dim,
    KurtosisOptions,
    NormOptions,
    Options,
    Order,
    QuantileOptions,
    RunningExtremumOptions,
    RunningOptions,
    SameShapeOptions,
    SegmentOptions,
    SkewOptions,
    StatsOptions,
    VarianceOptions,
    WeightedOptions,
    check_options,
    integer,
)
from .._inputs.selection import key_text
from .._inputs.tree import Leaf, Node, Tree, selected
from .._ops import OPS
from .._requests.axes import dim_options
from .._requests.indexing import read_segments, scatter_fields
from .._requests.plain import ReductionSpec
from .._requests.reductions import (
    BoundReduction,
    Extrema,
    Ops,
    Reduction,
    bind_reductions,
    by_name,
    extrema_reductions,
    normalize,
)
from . import shape_inference
from .graph import Traced
from .reduced_shapes import reduced, segmented

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound=Traced)

_OPTIONS_OF_THE_CALL = (*CallOptions.__annotations__, "batch_size", "names")


def _method(op: str, body: Callable[Concatenate[str, P], R]) -> Callable[P, R]:
    """`body` for one op, under the name that the client's method has."""

    def method(*args: P.args, **kwargs: P.kwargs) -> R:
        return body(op, *args, **kwargs)

    signature = inspect.signature(body)
    parameters = list(signature.parameters.values())[1:]
    method.__dict__["__signature__"] = signature.replace(parameters=parameters)
    method.__name__ = method.__qualname__ = op
    method.__doc__ = f"As `Client.{op}`, with the same options."
    return method


def _plain(
    op: str, self: S, /, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
) -> S:
    return _one(op, self, dim, keepdim, options)


def _weighted(
    op: str,
    self: S,
    /,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[WeightedOptions],
) -> S:
    return _one(op, self, dim, keepdim, options)


def _variance(
    op: str,
    self: S,
    /,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[VarianceOptions],
) -> S:
    return _one(op, self, dim, keepdim, options)


def _skew(
    op: str, self: S, /, dim: Dim = None, keepdim: bool = False, **options: Unpack[SkewOptions]
) -> S:
    return _one(op, self, dim, keepdim, options)


def _kurtosis(
    op: str, self: S, /, dim: Dim = None, keepdim: bool = False, **options: Unpack[KurtosisOptions]
) -> S:
    return _one(op, self, dim, keepdim, options)


def _norm(
    op: str,
    self: S,
    /,
    p: Order = None,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[NormOptions],
) -> S:
    return _one(op, self, dim, keepdim, {**options, "p": p})


def _median(
    op: str,
    self: S,
    /,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[QuantileOptions],
) -> S:
    return _one(op, self, dim, keepdim, options)


def _quantile(
    op: str,
    self: S,
    /,
    q: Any,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[QuantileOptions],
) -> S:
    return _reduce(self, {op: Reduction(op, q=q)}, dim, keepdim, options)[op]


def _running(op: str, self: S, /, dim: Dim = None, **options: Unpack[RunningOptions]) -> S:
    return _one(op, self, dim, False, options)


def _cumsum(op: str, self: S, /, dim: Dim = None, **options: Unpack[CumsumOptions]) -> S:
    return _one(op, self, dim, False, options)


def _extremum(
    op: str,
    self: S,
    /,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    return_indices: bool | None = None,
    **options: Unpack[Options],
) -> Any:
    if isinstance(dim, Traced):
        raise InvalidArgumentError(f"{op} takes a dim; for two tensors use {op}imum()")
    return _extrema(op, self, dim, keepdim, return_indices, dict(options))


def _running_extremum(
    op: str,
    self: S,
    /,
    dim: Dim = None,
    *,
    return_indices: bool | None = None,
    **options: Unpack[RunningExtremumOptions],
) -> Any:
    return _extrema(op, self, dim, False, return_indices, dict(options))


class Reductions(Traced):
    sum = _method("sum", _weighted)
    nansum = _method("nansum", _weighted)
    mean = _method("mean", _weighted)
    nanmean = _method("nanmean", _weighted)
    var = _method("var", _variance)
    nanvar = _method("nanvar", _variance)
    std = _method("std", _variance)
    nanstd = _method("nanstd", _variance)
    skew = _method("skew", _skew)
    kurtosis = _method("kurtosis", _kurtosis)
    norm = _method("norm", _norm)
    prod = _method("prod", _plain)
    nanprod = _method("nanprod", _plain)
    amin = _method("amin", _plain)
    nanmin = _method("nanmin", _plain)
    amax = _method("amax", _plain)
    nanmax = _method("nanmax", _plain)
    argmin = _method("argmin", _plain)
    nanargmin = _method("nanargmin", _plain)
    argmax = _method("argmax", _plain)
    nanargmax = _method("nanargmax", _plain)
    min = _method("min", _extremum)
    max = _method("max", _extremum)
    all = _method("all", _plain)
    any = _method("any", _plain)
    count = _method("count", _plain)
    count_nonzero = _method("count_nonzero", _plain)
    count_nonfinite = _method("count_nonfinite", _plain)
    quantile = _method("quantile", _quantile)
    nanquantile = _method("nanquantile", _quantile)
    median = _method("median", _median)
    nanmedian = _method("nanmedian", _median)
    cumsum = _method("cumsum", _cumsum)
    cumprod = _method("cumprod", _running)
    cummin = _method("cummin", _running_extremum)
    cummax = _method("cummax", _running_extremum)
    cumargmin = _method("cumargmin", _running)
    cumargmax = _method("cumargmax", _running)

    def logsumexp(self, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]) -> Self:
        """log(sum(exp(x))), by default along each tensor's last dim. `dim=()` takes all."""
        return _one("logsumexp", self, dim, keepdim, _or_last_dim(dim, options))

    def softmax(self, dim: Dim = None, **options: Unpack[SameShapeOptions]) -> Self:
        """exp(x) / sum(exp(x)), by default along each tensor's last dim."""
        return _one("softmax", self, dim, False, _or_last_dim(dim, options))

    def log_softmax(self, dim: Dim = None, **options: Unpack[SameShapeOptions]) -> Self:
        """The logarithm of `softmax`, accurate for logits of any size."""
        return _one("log_softmax", self, dim, False, _or_last_dim(dim, options))

    def sum_last_dim(self) -> Self:
        """The sum along each tensor's last dim."""
        return _one("sum", self, None, False, {"leaf_dim": -1})

    def stats(
        self, ops: Ops, dim: Dim = None, keepdim: bool = False, **options: Unpack[StatsOptions]
    ) -> dict[str, Self]:
        """Several ops by name, as for `Client.stats`."""
        return _reduce(self, by_name(ops), dim, keepdim, options)

    def segment_reduce(
        self,
        index: Any,
        reduce: str | Ops = "sum",
        num_segments: int | None = None,
        *,
        dim: int | str | None = None,
        **options: Unpack[SegmentOptions],
    ) -> Any:
        """As `Client.segment_reduce`. An `index` that is computed needs `num_segments`."""
        check_options(options, SegmentOptions)
        shared = normalize({"dim": dim, **options})
        operand = _Operand(self, shared)
        rows, ids = self._graph.lift_tensor("index", index)
        count = (
            _segment_count(ids) if num_segments is None else integer("num_segments", num_segments)
        )
        reductions = by_name([reduce] if isinstance(reduce, str) else reduce)
        segments = read_segments(shared, operand.form, ids, count)
        fields = {"index": rows, "num_segments": count, "axis": segments.axis}

        def form(source: Tree, reduction: ReductionSpec) -> Tree:
            return segmented(source, reduction, segments.axis, count)

        results = {
            each.spec.name: operand.reduce(each, form, "segment_reduce", **fields)
            for each in bind_reductions(reductions, shared, operand.form, segments)
        }
        return results[reduce] if isinstance(reduce, str) else results

    def scatter_reduce(
        self, dim: int, index: Any, src: Any, reduce: str = "sum", include_self: bool = True
    ) -> Self:
        """`torch.scatter_reduce`, as `Client.scatter_reduce`."""
        fields = scatter_fields(dim, reduce, include_self)
        if (
            not isinstance(index, Traced)
            and (sent := unexpanded(whole := read_index(index))) is not whole
        ):
            index, fields["index_shape"] = sent.tensor, whole.shape
        target, index, src = map(self._graph.lift, (self, index, src))
        fields |= {"input": target.name, "index": index.name, "src": src.name}
        form = shape_inference.retyped(target.form, None)
        return self._new(self._graph.add("scatter_reduce", lambda: form, scatter_reduce=fields))


# Every op that is not wide is a method. Those listed above are also known to type checkers.
for _op in OPS.values():
    for _name in filter(None, (_op.name, _op.nan_alias)):
        if _op.kind != "wide" and not hasattr(Reductions, _name):
            setattr(Reductions, _name, _method(_name, _running if _op.keeps_shape else _plain))


def _reduce(
    symbol: S,
    reductions: Mapping[str, Reduction],
    dim: Dim,
    keepdim: bool,
    options: Mapping[str, Any],
) -> dict[str, S]:
    check_options(options, StatsOptions, keepdim=keepdim)
    shared = normalize({"dim": dim, "keepdim": keepdim or None, **options})
    operand = _Operand(symbol, shared)
    return {
        each.spec.name: operand.reduce(each, reduced, "reduce")
        for each in bind_reductions(reductions, shared, operand.form)
    }


def _one(op: str, symbol: S, dim: Dim, keepdim: bool, options: Mapping[str, Any]) -> S:
    return _reduce(symbol, {op: Reduction(op)}, dim, keepdim, options)[op]


def _extrema(
    op: str,
    symbol: S,
    dim: Dim,
    keepdim: bool,
    return_indices: bool | None,
    options: dict[str, Any],
) -> S | Extrema:
    reductions = extrema_reductions(op, dim, return_indices, options)
    results = _reduce(symbol, reductions, dim, keepdim, options)
    return Extrema(*results.values()) if len(results) > 1 else results[op]


def _or_last_dim(dim: Dim, options: Mapping[str, Any]) -> Mapping[str, Any]:
    pools = options.get("reduce") or options.get("group_depth") is not None
    return options if pools or dim_options({"dim": dim, **options}) else {**options, "leaf_dim": -1}


def _segment_count(index: Leaf) -> int:
    """The largest index plus 1, found now since the function may ask for the result's shape."""
    if isinstance(index, shape_inference.Computed) or isinstance(index.tensor, TensorSpec):
        raise InvalidArgumentError("num_segments is needed unless the index is given as data")
    ids = index.read()
    largest = int(ids.max()) if ids.size and ids.dtype.kind in "iu" else -1
    return min(max(largest + 1, 0), 2**63 - 1)


class _Operand(Generic[S]):
    """A symbol that is about to be reduced, with its selection of keys, mask and weights."""

    def __init__(self, symbol: S, options: Mapping[str, Any]) -> None:
        for option in _OPTIONS_OF_THE_CALL:
            if option in options:
                raise InvalidArgumentError(f"give {option} to evaluate or value_and_grad")
        self._symbol = symbol
        graph = self._symbol._graph
        name, whole = graph.lift(symbol)
        selection: Any = {name: options.get(name) for name in ("select", "exclude")}
        self.form, paths = selected(whole, selection, named_operands(options))
        entries: Any = symbol
        options = {**options, **{option: entries[path] for option, path in paths.items()}}
        self._exclude = list(_left_out(whole, self.form))
        self._fields = {"input": name}
        for field in filter(options.__contains__, BOOL_OPERANDS):
            flags = self._symbol._new(graph.lift(options[field]))
            self._fields[field] = (
                flags if flags._is_bool else flags._apply("ne", flags, 0)
            )._named.name
        if "weights" in options:
            self._fields["weights"] = graph.lift(options["weights"]).name

    def reduce(
        self,
        bound: BoundReduction,
        form: Callable[[Tree, ReductionSpec], Tree],
        kind: str,
        **fields: Any,
    ) -> S:
        fields |= self._fields
        if bound.spec.ignore_weights:
            del fields["weights"]
        if "reset" not in OPS[bound.spec.op].options:
            fields.pop("reset", None)
        spec = bound.spec._replace(name="", ignore_weights=False, exclude=self._exclude)
        graph = self._symbol._graph
        named = graph.add(
            spec.op, lambda: form(self.form, spec), **{kind: {"reduction": spec, **fields}}
        )
        return type(self._symbol)(graph, named, bound.key_transform)


def _left_out(whole: Tree, part: Tree) -> Iterator[list[str]]:
    """The paths of what the server has in `whole` and not in `part`."""
    if whole is not part and isinstance(whole, Node) and isinstance(part, Node):
        kept = part.sent()
        for key, entry in whole.sent().items():
            for path in _left_out(entry, kept[key]) if key in kept else [[]]:
                yield [key_text(key), *path]
