"""Turns the spellings of torch, NumPy and tensordict into ReductionSpecs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import InvalidArgumentError
from .._inputs.containers import Batch
from .._inputs.dtypes import dtype_name
from .._inputs.frameworks import DASK, framework_of
from .._inputs.options import (
    INTERPOLATIONS,
    AnyOpOptions,
    Dim,
    as_python,
    check_flags,
    check_options,
    integer,
    integers,
    real,
)
from .._inputs.tree import Node, Tree, leaves
from .._ops import OPS, takers
from .axes import DIM_OPTIONS, dim_options, read_axes
from .bins import has_open_range, wide_fields
from .labels import DimRule, LabelRule
from .norm import Ord, order, refuse_matrix_norm
from .plain import Axes, ReductionSpec, Result, Segments
from .results import ResultBuilder

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Every name of an op, with the op and whether the name sets `skip_nan`.
_SPELLINGS = {
    spelling: (op.name, spelling == op.nan_alias)
    for op in OPS.values()
    for spelling in filter(None, (op.name, op.alias, op.nan_alias))
}
# Options that go only to the ops that take them, of which a call must have one.
_OP_OPTIONS = {option for op in OPS.values() for option in op.options} - {"fill_value"}
_NUMPY_SPELLINGS = {
    "keepdims": "keepdim",
    "ddof": "correction",
    "ord": "p",
    "method": "interpolation",
    "where": "mask",
}
_INDEX_OPS = {"min": "argmin", "max": "argmax", "cummin": "cumargmin", "cummax": "cumargmax"}


class Reduction:
    """An op with options of its own, for `Client.stats`. They override those of the call.

    `op` names a method of the client, such as "nanmean". The other arguments are that method's,
    by keyword, less those that concern the whole call, such as `select`, `mask` and `timeout`.
    With `ignore_weights=True` it runs without the call's weights.
    """

    def __init__(
        self,
        op: str,
        *,
        dim: Dim = None,
        keepdim: bool | None = None,
        **options: Unpack[AnyOpOptions],
    ) -> None:
        if not isinstance(op, str) or op not in _SPELLINGS:
            raise InvalidArgumentError(
                f"unknown op {op!r}; expected one of {', '.join(_SPELLINGS)}"
            )
        check_options(options, AnyOpOptions, keepdim=keepdim)
        self._op, skips_nan = _SPELLINGS[op]
        self._options = normalize({"dim": dim, "keepdim": keepdim, **options})
        if skips_nan:
            self._options["skip_nan"] = True

    @property
    def _ignores_weights(self) -> bool:
        return OPS[self._op].ignores_repeats or bool(self._options.get("ignore_weights"))

    @property
    def _is_plain(self) -> bool:
        """Whether it gives a dict a result for each leaf, and asks nothing of their shapes."""
        return self._op not in ("all", "any") and self._options.keys() <= {"skip_nan", "q"}

    def _merges_rows(self, shared: Mapping[str, Any]) -> bool:
        """Whether it surely reduces dim 0, with a state that is merged from batch to batch."""
        given = dim_options(self._options) or dim_options(shared)
        if not OPS[self._op].merges(approx=bool({**shared, **self._options}.get("approx"))):
            return False
        for option, dims in given.items():
            return dims == "batch" if isinstance(dims, str) else 0 in integers(option, dims)
        return True

    def _finds_range(self, shared: Mapping[str, Any]) -> bool:
        return has_open_range(self._op, wide_fields({**shared, **self._options}))

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"Reduction({self._op!r}{options})"


class Extrema(NamedTuple):
    """What `min`, `max`, `cummin` and `cummax` give along a dim, and `topk`."""

    values: Any
    indices: Any


class Histogram(NamedTuple):
    """What `histogram` gives."""

    counts: Any
    edges: Any


class Groups(NamedTuple):
    """What `groupby` gives: the keys that occur, and results with a row for each of them."""

    keys: Any
    results: Any


Ops = Iterable[str] | Mapping[str, str | Reduction]


def by_name(ops: Ops) -> dict[str, Reduction]:
    if isinstance(ops, str) or not isinstance(ops, Iterable):
        raise InvalidArgumentError(f"ops must be a list or a dict, not {ops!r}")
    named = ops.items() if isinstance(ops, Mapping) else ((op, op) for op in ops)
    reductions = {}
    for name, op in named:
        if not isinstance(name, str):
            raise InvalidArgumentError(f"a result's name must be a string, not {name!r}")
        reductions[name] = op if isinstance(op, Reduction) else Reduction(op)
    return reductions


def extrema_reductions(
    op: str, dim: Dim, return_indices: bool | None, options: Any
) -> dict[str, Reduction]:
    """The reductions for min, max and their running forms: the values, and maybe the indices.

    By default indices come with a dim, as in torch, but not with `axis`, as in NumPy.

    It takes `dtype` out of the options, since that is for the values alone.
    """
    check_flags(return_indices=return_indices)
    if return_indices is None:
        has_dim = op.startswith("cum") or bool(dim_options({"dim": dim, **options}))
        return_indices = has_dim and options.get("axis") is None
    index_op = _INDEX_OPS[op]
    values = {op: Reduction(op, dtype=options.pop("dtype", None))}
    return values | {index_op: Reduction(index_op)} if return_indices else values


def normalize(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, each under one spelling."""
    given = {name: value for name, value in options.items() if value is not None}
    if "ord" in given:
        given["ord"] = Ord(given["ord"])
    if "where" in given:
        given["mask_layout"] = "last_dims"
    for numpy_name, name in _NUMPY_SPELLINGS.items():
        if numpy_name in given:
            if name in given:
                raise InvalidArgumentError(f"{name} and {numpy_name} are one option; give only one")
            given[name] = given.pop(numpy_name)
    if len(dims := [name for name in DIM_OPTIONS if name in given]) > 1:
        raise InvalidArgumentError(f"give only one of {' and '.join(dims)}")
    return given


class BoundReduction:
    """A Reduction for one input: its spec, and how its result becomes the caller's."""

    def __init__(
        self, name: str, op: str, options: Mapping[str, Any], tree: Tree, segments: Segments | None
    ) -> None:
        self.tree = tree
        self.key_transform = options.get("key_transform")
        if self.key_transform is not None and not callable(self.key_transform):
            raise InvalidArgumentError(f"key_transform is not callable: {self.key_transform!r}")
        needs_dim = OPS[op].keeps_shape and any(len(leaf.shape) > 1 for leaf in leaves(tree))
        if needs_dim and not dim_options(options):
            raise InvalidArgumentError(f"{op} needs a dim")

        # As in tensordict, all(td) and any(td) are one Python bool for the whole dict.
        self._wants_bool = (
            op in ("all", "any")
            and isinstance(tree, Node)
            and not dim_options(options)
            and not options.get("keepdim")
            and options.keys().isdisjoint(("reduce", "group_depth", "key_transform", "dtype"))
        )
        pooled = isinstance(tree, Node) and (
            self._wants_bool or bool(options.get("reduce", "group_depth" in options))
        )
        self.spec = spec = _spec(name, op, options, tree, pooled)
        if "p" in options and segments is None:
            refuse_matrix_norm(options["p"], spec, tree)

        self._labels = None
        keeps_shape = OPS[op].keeps_shape
        changed = Axes("none") if keeps_shape else segments.axis if segments else spec.axes
        if not keeps_shape and isinstance(tree, Node):
            keepdim = bool(segments) or spec.keepdim
            self._labels = LabelRule(changed, tree.batch, keepdim, bool(spec.quantiles), segments)

        batch = tree.batch if isinstance(tree, Node) else Batch()
        keeps_rank = bool(segments) or keeps_shape or spec.keepdim
        self._dims = None
        if not pooled and OPS[op].result != "edge":
            self._dims = DimRule(changed, batch, keeps_rank, spec)
        # Edges have no rows, and the rows that top-k picks differ from leaf to leaf.
        self._with_withheld = OPS[op].result != "edge" and spec.k is None

    def build(self, result: Result, *, with_elements: bool, streamed: bool = False) -> Any:
        """A `streamed` result may have keys that the tree lacks, and has only tensors."""
        built = ResultBuilder(
            with_elements=with_elements,
            key_transform=self.key_transform,
            labels=self._labels,
            dims=self._dims,
            with_withheld=self._with_withheld,
            grouped=streamed or self.spec.group_depth > 0,
        ).build(result, self.tree)
        is_known = with_elements and framework_of(type(built)) is not DASK
        return bool(built) if self._wants_bool and is_known else built


def bind_reductions(
    reductions: Mapping[str, Reduction],
    shared: Mapping[str, Any],
    tree: Tree,
    segments: Segments | None = None,
) -> list[BoundReduction]:
    """Gives each of the `shared` options to the reductions that have it and do not override it."""
    ops = {reduction._op for reduction in reductions.values()}
    takers_of = {option: set(takers(option)) for option in shared if option in _OP_OPTIONS}
    for option, own in takers_of.items():
        if ops.isdisjoint(own):
            names = ", ".join(takers(option))
            raise InvalidArgumentError(f"the option {option} applies only to {names}")
    if "weights" in shared and all(each._ignores_weights for each in reductions.values()):
        raise InvalidArgumentError("weights are given, but every op ignores them")
    if "fill_value" in shared:
        takers_of["fill_value"] = filled_ops(ops)
    if segments:
        # The dim belongs to the segments. The reductions must name none, as dim=() does.
        layout = {"weights_layout": "reduced_dims"} if "axis" in shared else {}
        shared = {name: shared[name] for name in shared.keys() - DIM_OPTIONS} | layout | {"dim": ()}

    bound = []
    for name, reduction in reductions.items():
        op = reduction._op
        overridden = DIM_OPTIONS if dim_options(reduction._options) else ()
        options = {
            option: value
            for option, value in shared.items()
            if option not in overridden and op in takers_of.get(option, (op,))
        } | reduction._options
        options["ignore_weights"] = "weights" in shared and reduction._ignores_weights
        bound.append(BoundReduction(name, op, options, tree, segments))
    return bound


def filled_ops(ops: set[str]) -> set[str]:
    """The ops that a call's `fill_value` is meant for.

    It is a value of the data's kind, so ops that give counts, positions or bools get it only if no
    other op takes it.
    """
    return {op for op in ops.intersection(takers("fill_value")) if OPS[op].gives_values} or ops


def read_fill_value(value: Any) -> float | int:
    fill = as_python(value)
    if isinstance(fill, int) and -(2**63) <= fill < 2**64 and float(fill) != fill:
        return fill
    return real("fill_value", value)


def _spec(
    name: str, op: str, options: Mapping[str, Any], tree: Tree, pooled: bool
) -> ReductionSpec:
    fields = _quantile_fields(options) | wide_fields(options) | _group_fields(options, pooled)
    if "fill_value" in options:
        fields["fill_value"] = read_fill_value(options["fill_value"])
    if "correction" in options:
        fields["correction"] = real("correction", options["correction"])
    if "discount" in options:
        fields["discount"] = real("discount", options["discount"])
    if "p" in options:
        fields["p"] = order(options["p"])
    fields |= {
        flag: bool(options[flag])
        for flag in ("approx", "bias", "fisher", "reverse")
        if flag in options
    }
    if "dtype" in options:
        fields["output_dtype"] = dtype_name(options["dtype"])
    if "weights" in options:  # With `axis` they lie as in np.average.
        layout = "reduced_dims" if "axis" in options else options.get("weights_layout")
        fields["weights_layout"] = layout
    return ReductionSpec(
        name,
        op,
        read_axes(op, options, tree, pooled),
        keepdim=bool(options.get("keepdim")),
        across_leaves=pooled,
        skip_nan=bool(options.get("skip_nan")),
        ignore_weights=options["ignore_weights"],
        mask_layout=options.get("mask_layout"),
        **fields,
    )


def _quantile_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    q = as_python(options.get("q"))
    if isinstance(q, Iterable) and not isinstance(q, str | bytes):
        fields["quantiles"] = tuple(real("each q", each) for each in q)
    elif q is not None:
        fields["q"] = real("q", q)
    if (name := options.get("interpolation")) is not None:
        if not isinstance(name, str) or name not in INTERPOLATIONS:
            raise InvalidArgumentError(
                f"interpolation must be one of {', '.join(INTERPOLATIONS)}, not {name!r}"
            )
        fields["interpolation"] = name
    return fields


def _group_fields(options: Mapping[str, Any], pooled: bool) -> dict[str, Any]:
    separator = options.get("group_separator", "")
    if not isinstance(separator, str):
        raise InvalidArgumentError(f"group_separator must be a string, not {separator!r}")
    if "group_depth" not in options:
        return {"group_separator": separator}  # The server refuses one without a depth.
    if not pooled:
        raise InvalidArgumentError("group_depth needs a dict, and does not go with reduce=False")
    depth = integer("group_depth", options["group_depth"])
    return {"group_depth": depth, "group_separator": separator if depth else ""}
