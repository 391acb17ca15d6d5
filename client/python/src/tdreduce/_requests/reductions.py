"""Turns the spellings of torch, NumPy and tensordict into the wire's Reduction."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import InvalidArgumentError
from .._inputs.dtypes import dtype_name
from .._inputs.frameworks import DASK, framework_of
from .._inputs.options import AnyOpOptions, Dim, as_python, check_options, integer, integers, real
from .._inputs.tree import Leaf, Node, Tree, leaves
from .._transport.remote.schema import (
    DTYPE,
    INTERPOLATION,
    OP,
    OPERAND_LAYOUT,
    SCOPE,
    Message,
    message,
)
from .labels import Merge
from .norm import Ord, order, refuse_matrix_norm
from .results import Decoder

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NAN_SKIPPING = (
    *("sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax"),
    *("quantile", "median"),
)
_WIRE_OPS = {op: op for op in OP.numbers} | {"min": "amin", "max": "amax"}
_OPS = _WIRE_OPS | {f"nan{op}": _WIRE_OPS[op] for op in _NAN_SKIPPING}
SAME_SHAPE = (
    *("softmax", "log_softmax", "cumsum", "cumprod"),
    *("cummin", "cummax", "cumargmin", "cumargmax"),
)
# Their results are not values of the data's kind, so a fill value meant for those passes them by.
_COUNTING = ("count", "count_nonzero", "count_nonfinite", "argmin", "argmax", "all", "any")
_RUNNING_EXTREMA = ("cummin", "cummax")
# How often an element counts is nothing to these, or is not what they count. Any other op's result
# could pass for a weighted one, so it runs without the call's weights only if it is told to.
_UNWEIGHTED = (*_COUNTING, "amin", "amax", *_RUNNING_EXTREMA, "cumargmin", "cumargmax")

# Options that only some ops have.
_OP_OPTIONS = {
    "correction": ("var", "std"),
    "p": ("norm",),
    "q": ("quantile",),
    "interpolation": ("quantile", "median"),
    "weights": ("sum", "mean", "var", "std"),
}
_NUMPY_SPELLINGS = {
    "keepdims": "keepdim",
    "ddof": "correction",
    "ord": "p",
    "method": "interpolation",
    "where": "mask",
}
_DIM_OPTIONS = ("dim", "axis", "leaf_dim")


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
        if not isinstance(op, str) or op not in _OPS:
            raise InvalidArgumentError(f"unknown op {op!r}; expected one of {', '.join(_OPS)}")
        check_options(options, AnyOpOptions, keepdim=keepdim)
        self._op = _OPS[op]
        self._options = normalize({"dim": dim, "keepdim": keepdim, **options})
        if op not in _WIRE_OPS:
            self._options["skip_nan"] = True

    @property
    def _ignores_weights(self) -> bool:
        return self._op in _UNWEIGHTED or bool(self._options.get("ignore_weights"))

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"Reduction({self._op!r}{options})"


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
    if len(dims := [name for name in _DIM_OPTIONS if name in given]) > 1:
        raise InvalidArgumentError(f"give only one of {' and '.join(dims)}")
    return given


def dim_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that name dims."""
    return {name: options[name] for name in _DIM_OPTIONS if options.get(name) is not None}


class Segments(NamedTuple):
    """The rows that a SegmentReduce merges: their dim as an Axes message, and their index."""

    axis: Message
    ids: Leaf
    by_axis: bool
    """Whether the dim was given in NumPy's spelling."""


class Question:
    """A Reduction put to one input: its wire form, and how the answer is read."""

    def __init__(
        self, name: str, op: str, options: Mapping[str, Any], tree: Tree, segments: Segments | None
    ) -> None:
        self.name = name
        self._tree = tree
        self.key_transform = options.get("key_transform")
        if self.key_transform is not None and not callable(self.key_transform):
            raise InvalidArgumentError(f"key_transform is not callable: {self.key_transform!r}")
        same_shape = op in SAME_SHAPE
        needs_dim = same_shape and any(len(leaf.shape) > 1 for leaf in leaves(tree))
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

        self.message: Message = message("Reduction")(
            name=name,
            op=OP.numbers[op],
            axes=axes(op, options, tree, pooled),
            keepdim=bool(options.get("keepdim")),
            across_leaves=pooled,
            skip_nan=bool(options.get("skip_nan")),
            **_fill_fields(options),
            **_quantile_fields(options),
            **_group_fields(options, pooled),
        )
        if "correction" in options:
            self.message.correction = real("correction", options["correction"])
        if "mask_layout" in options:
            self.message.mask_layout = OPERAND_LAYOUT.numbers[options["mask_layout"]]
        if "weights" in options and ("axis" in options or (segments and segments.by_axis)):
            self.message.weights_layout = OPERAND_LAYOUT.numbers["reduced_dims"]  # As np.average.
        if "dtype" in options:
            self.message.output_dtype = DTYPE.numbers[dtype_name(options["dtype"])]
        if "p" in options:
            self.message.p = order(options["p"])
            if segments is None:
                refuse_matrix_norm(options["p"], self.message, tree)

        self._merge = None
        if segments and isinstance(tree, Node):
            self._merge = Merge(segments.axis, tree.batch, keepdim=True, index=segments.ids)
        elif not same_shape and isinstance(tree, Node):
            self._merge = Merge(
                self.message.axes, tree.batch, self.message.keepdim, bool(self.message.quantiles)
            )

    def answer(
        self,
        value: Message,
        *,
        with_elements: bool = True,
        arrays: Iterator[Any] | None = None,
        streamed: bool = False,
    ) -> Any:
        """A `streamed` answer may have keys that the tree lacks, and has only tensors."""
        result = Decoder(
            with_elements=with_elements,
            key_transform=self.key_transform,
            merge=self._merge,
            grouped=streamed or self.message.group_depth > 0,
            arrays=arrays,
        ).value(value, self._tree)
        is_known = with_elements and framework_of(type(result)) is not DASK
        return bool(result) if self._wants_bool and is_known else result


def pose(
    reductions: Mapping[str, Reduction],
    shared: Mapping[str, Any],
    tree: Tree,
    segments: Segments | None = None,
) -> list[Question]:
    """Gives each of the `shared` options to the reductions that have it and do not override it."""
    ops = {reduction._op for reduction in reductions.values()}
    for option, takers in _OP_OPTIONS.items():
        if option in shared and ops.isdisjoint(takers):
            raise InvalidArgumentError(f"the option {option} applies only to {', '.join(takers)}")
    if "weights" in shared and all(each._ignores_weights for each in reductions.values()):
        raise InvalidArgumentError("weights are given, but every op ignores them")
    takers_of = {**_OP_OPTIONS, "fill_value": _filled_ops(ops)}

    questions = []
    for name, reduction in reductions.items():
        op = reduction._op
        overridden = _DIM_OPTIONS if dim_options(reduction._options) else ()
        options = {
            option: value
            for option, value in shared.items()
            if option not in overridden and op in takers_of.get(option, (op,))
        } | reduction._options
        question = Question(name, op, options, tree, segments)
        question.message.ignore_weights = "weights" in shared and reduction._ignores_weights
        questions.append(question)
    return questions


def _filled_ops(ops: set[str]) -> set[str]:
    """Those that a call's `fill_value` is meant for."""
    return ops.difference(_COUNTING, SAME_SHAPE) | ops.intersection(_RUNNING_EXTREMA) or ops


def with_fill_value(reductions: Sequence[Message], fill_value: Any) -> list[Message]:
    """Copies of a partial's reductions, as if its call had been given `fill_value`."""
    filled = _filled_ops({OP.name(each.op) for each in reductions})
    fields = _fill_fields({"fill_value": fill_value})
    copies = [copy.deepcopy(each) for each in reductions]
    for each in copies:
        if OP.name(each.op) in filled:
            each.MergeFrom(message("Reduction")(**fields))
    return copies


def _fill_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    if "fill_value" not in options:
        return {}
    fill = as_python(options["fill_value"])
    if isinstance(fill, int) and -(2**63) <= fill < 2**64 and float(fill) != fill:
        return {"int_fill_value" if fill < 0 else "uint_fill_value": fill}
    return {"fill_value": real("fill_value", options["fill_value"])}


def _quantile_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    q = as_python(options.get("q"))
    if isinstance(q, Iterable) and not isinstance(q, str | bytes):
        fields["quantiles"] = [real("each q", each) for each in q]
    elif q is not None:
        fields["q"] = real("q", q)
    if (name := options.get("interpolation")) is not None:
        if not isinstance(name, str) or name not in INTERPOLATION.numbers:
            raise InvalidArgumentError(
                f"interpolation must be one of {', '.join(INTERPOLATION.numbers)}, not {name!r}"
            )
        fields["interpolation"] = INTERPOLATION.numbers[name]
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


def axes(op: str, options: Mapping[str, Any], tree: Tree, pooled: bool) -> dict[str, Any]:
    """The fields of an Axes message."""
    rule = options.get("negative_dim")
    if rule not in (None, "leaf", "batch"):
        raise InvalidArgumentError(f"negative_dim must be 'leaf' or 'batch', not {rule!r}")
    batch_rank = len(tree.batch.size) if isinstance(tree, Node) else 0

    option = next((name for name in _DIM_OPTIONS if name in options), None)
    if option is None:
        # tensordict's logsumexp, alone among its ops, defaults to the batch dims.
        return _scope("batch" if op == "logsumexp" and batch_rank and not pooled else "all")
    given = options[option]
    if option == "dim" and (named := _named_axes(given, tree)):
        return named
    dims = integers(option, given)
    if not dims:
        return _scope("all" if option == "dim" else "none")  # torch's rule, and NumPy's.

    if isinstance(tree, Leaf):
        return {"dims": {"values": dims}}
    if option == "leaf_dim" or (tree.container.is_plain and not batch_rank and rule != "batch"):
        return {"leaf_dims": {"values": dims}}
    if not pooled:
        if rule == "leaf":
            raise InvalidArgumentError("negative_dim='leaf' needs reduce=True; or use leaf_dim")
        return {"dims": {"values": dims}}
    # With reduce=True tensordict takes any dim of the leaves, not only batch dims.
    if rule == "batch":
        if min(dims) < -batch_rank:
            raise InvalidArgumentError(
                f"dim {min(dims)} is out of range for batch size {list(tree.batch.size)}"
            )
        dims = tuple(dim + batch_rank if dim < 0 else dim for dim in dims)
    return {"leaf_dims": {"values": dims}}


def _named_axes(dim: Any, tree: Tree) -> dict[str, Any] | None:
    if isinstance(dim, str):
        is_a_name = isinstance(tree, Node) and dim in tree.batch.names
        if dim == "feature" or (dim == "batch" and not is_a_name):
            return _scope(dim)
        dim = [dim]
    if isinstance(dim, list | tuple) and dim and all(isinstance(name, str) for name in dim):
        return {"names": {"values": dim}}
    return None


def _scope(name: str) -> dict[str, Any]:
    return {"scope": SCOPE.numbers[name]}
