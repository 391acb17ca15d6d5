"""The reductions of a Symbol. They are the client's own, with the same options and spellings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from .._api.calls import pose_segments, scatter_fields
from .._api.dispatch import Extrema, extrema_reductions
from .._api.operations import Operations
from .._api.order_operations import OrderOperations
from .._errors import InvalidArgumentError
from .._inputs.frameworks import TensorSpec
from .._inputs.operands import read_index, segment_count, unexpanded
from .._inputs.options import (
    CallOptions,
    Dim,
    NormOptions,
    Options,
    Order,
    QuantileOptions,
    RunningExtremumOptions,
    SameShapeOptions,
    SegmentOptions,
    StatsOptions,
    VarianceOptions,
    WeightedOptions,
    check_options,
)
from .._inputs.tree import Leaf, Node, Tree, key_text, selected
from .._requests.reductions import Ops, Question, Reduction, by_name, dim_options, normalize, pose
from .._transport.remote.schema import OP, Message
from . import shape_inference
from .graph import Traced
from .reduced_shapes import reduced, segmented

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from .symbol import Symbol

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS_OF_THE_CALL = (*CallOptions.__annotations__, "batch_size", "names")


def _method(op: str, body: Callable[Concatenate[str, P], R]) -> Callable[P, R]:
    """`body` for one op, under the name and the description that the client's method has."""

    def method(*args: P.args, **kwargs: P.kwargs) -> R:
        return body(op, *args, **kwargs)

    signature = inspect.signature(body)
    parameters = list(signature.parameters.values())[1:]
    method.__dict__["__signature__"] = signature.replace(parameters=parameters)
    method.__name__ = method.__qualname__ = op
    method.__doc__ = getattr(Operations if hasattr(Operations, op) else OrderOperations, op).__doc__
    return method


def _plain(
    op: str, self: Any, /, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
) -> Symbol:
    return _one(op, self, dim, keepdim, options)


def _weighted(
    op: str,
    self: Any,
    /,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[WeightedOptions],
) -> Symbol:
    return _one(op, self, dim, keepdim, options)


def _variance(
    op: str,
    self: Any,
    /,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[VarianceOptions],
) -> Symbol:
    return _one(op, self, dim, keepdim, options)


def _norm(
    op: str,
    self: Any,
    /,
    p: Order = None,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[NormOptions],
) -> Symbol:
    return _one(op, self, dim, keepdim, {**options, "p": p})


def _median(
    op: str,
    self: Any,
    /,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[QuantileOptions],
) -> Symbol:
    return _one(op, self, dim, keepdim, options)


def _quantile(
    op: str,
    self: Any,
    /,
    q: Any,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[QuantileOptions],
) -> Symbol:
    return _reduce(self, {op: Reduction(op, q=q)}, dim, keepdim, options)[op]


def _running(op: str, self: Any, /, dim: Dim = None, **options: Unpack[SameShapeOptions]) -> Symbol:
    return _one(op, self, dim, False, options)


def _extremum(
    op: str,
    self: Any,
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
    self: Any,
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
    cumsum = _method("cumsum", _running)
    cumprod = _method("cumprod", _running)
    cummin = _method("cummin", _running_extremum)
    cummax = _method("cummax", _running_extremum)
    cumargmin = _method("cumargmin", _running)
    cumargmax = _method("cumargmax", _running)

    def logsumexp(
        self, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Symbol:
        """log(sum(exp(x))), by default along each tensor's last dim. `dim=()` takes all."""
        return _one("logsumexp", self, dim, keepdim, _or_last_dim(dim, options))

    def softmax(self, dim: Dim = None, **options: Unpack[SameShapeOptions]) -> Symbol:
        """exp(x) / sum(exp(x)), by default along each tensor's last dim."""
        return _one("softmax", self, dim, False, _or_last_dim(dim, options))

    def log_softmax(self, dim: Dim = None, **options: Unpack[SameShapeOptions]) -> Symbol:
        """The logarithm of `softmax`, accurate for logits of any size."""
        return _one("log_softmax", self, dim, False, _or_last_dim(dim, options))

    def sum_last_dim(self) -> Symbol:
        """The sum along each tensor's last dim."""
        return _one("sum", self, None, False, {"leaf_dim": -1})

    def stats(
        self, ops: Ops, dim: Dim = None, keepdim: bool = False, **options: Unpack[StatsOptions]
    ) -> dict[str, Symbol]:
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
        count = _segment_count(ids) if num_segments is None else num_segments
        reductions = by_name([reduce] if isinstance(reduce, str) else reduce)
        fields, axis, questions = pose_segments(reductions, shared, operand.form, ids, count)

        def form(source: Tree, reduction: Message) -> Tree:
            return segmented(source, reduction, axis, fields["num_segments"])

        results = {
            question.name: operand.ask(question, form, "segment_reduce", index=rows, **fields)
            for question in questions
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


def _reduce(
    symbol: Traced,
    reductions: Mapping[str, Reduction],
    dim: Dim,
    keepdim: bool,
    options: Mapping[str, Any],
) -> dict[str, Symbol]:
    check_options(options, StatsOptions, keepdim=keepdim)
    shared = normalize({"dim": dim, "keepdim": keepdim or None, **options})
    operand = _Operand(symbol, shared)
    return {
        question.name: operand.ask(question, reduced, "reduce")
        for question in pose(reductions, shared, operand.form)
    }


def _one(op: str, symbol: Traced, dim: Dim, keepdim: bool, options: Mapping[str, Any]) -> Symbol:
    return _reduce(symbol, {op: Reduction(op)}, dim, keepdim, options)[op]


def _extrema(
    op: str,
    symbol: Traced,
    dim: Dim,
    keepdim: bool,
    return_indices: bool | None,
    options: dict[str, Any],
) -> Symbol | Extrema:
    reductions = extrema_reductions(op, dim, return_indices, options)
    results = _reduce(symbol, reductions, dim, keepdim, options)
    return Extrema(*results.values()) if len(results) > 1 else results[op]


def _or_last_dim(dim: Dim, options: Mapping[str, Any]) -> Mapping[str, Any]:
    pools = options.get("reduce") or options.get("group_depth") is not None
    return options if pools or dim_options({"dim": dim, **options}) else {**options, "leaf_dim": -1}


def _segment_count(index: Leaf) -> int:
    if isinstance(index, shape_inference.Computed) or isinstance(index.tensor, TensorSpec):
        raise InvalidArgumentError("num_segments is needed unless the index is given as data")
    return segment_count(index)


class _Operand:
    """A symbol that is about to be reduced, with its selection of keys, mask and weights."""

    def __init__(self, symbol: Any, options: Mapping[str, Any]) -> None:
        for option in _OPTIONS_OF_THE_CALL:
            if option in options:
                raise InvalidArgumentError(f"give {option} to evaluate or value_and_grad")
        if "progress" in options:
            raise InvalidArgumentError("progress does not apply within a traced function")
        self._symbol: Symbol = symbol
        graph = self._symbol._graph
        name, whole = graph.lift(symbol)
        self.form = selected(
            whole, {"select": options.get("select"), "exclude": options.get("exclude")}
        )
        self._exclude = [{"keys": path} for path in _left_out(whole, self.form)]
        self._fields = {"input": name}
        if "mask" in options:
            mask = self._symbol._new(graph.lift(options["mask"]))
            self._fields["mask"] = (mask if mask._is_bool else mask != 0)._named.name
        if "weights" in options:
            self._fields["weights"] = graph.lift(options["weights"]).name

    def ask(
        self, question: Question, form: Callable[[Tree, Message], Tree], kind: str, **fields: Any
    ) -> Symbol:
        reduction = question.message
        fields |= self._fields
        if reduction.ignore_weights:
            del fields["weights"]
        reduction.name, reduction.ignore_weights = "", False
        for path in self._exclude:
            reduction.exclude.add(**path)
        graph = self._symbol._graph
        named = graph.add(
            OP.name(reduction.op),
            lambda: form(self.form, reduction),
            **{kind: {"reduction": reduction, **fields}},
        )
        return type(self._symbol)(graph, named, question.key_transform)


def _left_out(whole: Tree, part: Tree) -> Iterator[list[str]]:
    """The paths of what the server has in `whole` and not in `part`."""
    if whole is not part and isinstance(whole, Node) and isinstance(part, Node):
        kept = part.sent()
        for key, entry in whole.sent().items():
            for path in _left_out(entry, kept[key]) if key in kept else [[]]:
                yield [key_text(key).decode(), *path]
