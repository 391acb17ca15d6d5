"""Turns the spellings of torch, NumPy and tensordict into the wire's Reduction."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ._containers import MAPPING
from ._dtypes import dtype_name
from ._errors import InvalidArgumentError
from ._options import AnyOpOptions, Dim, check_known, integers
from ._schema import DTYPE, OP, SCOPE, Message, message
from ._tree import Leaf, Node, Tree

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NAN_SKIPPING = ("sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax")
_WIRE_OPS = {op: op for op in OP.numbers} | {"min": "amin", "max": "amax"}
_OPS = _WIRE_OPS | {f"nan{op}": _WIRE_OPS[op] for op in _NAN_SKIPPING}

# Options that only some ops have.
OP_OPTIONS = {"correction": ("var", "std"), "p": ("norm",)}
_NUMPY_SPELLINGS = {"keepdims": "keepdim", "ddof": "correction", "ord": "p"}
_DIM_OPTIONS = ("dim", "axis", "leaf_dim")


class Reduction:
    """An op with options of its own, for `Client.stats`. They override those of the call.

    `op` names a method of the client, such as "nanmean". The other arguments are that method's,
    less those that concern the whole call, such as `select` and `timeout`.
    """

    def __init__(
        self, op: str, dim: Dim = None, keepdim: bool | None = None, **options: Unpack[AnyOpOptions]
    ) -> None:
        if not isinstance(op, str) or op not in _OPS:
            raise InvalidArgumentError(f"unknown op {op!r}; expected one of {', '.join(_OPS)}")
        check_known(options, AnyOpOptions)
        self._op = _OPS[op]
        self._options = normalize({"dim": dim, "keepdim": keepdim, **options})
        if op not in _WIRE_OPS:
            self._options["skip_nan"] = True

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"Reduction({self._op!r}{options})"


def normalize(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, each under one spelling."""
    given = {name: value for name, value in options.items() if value is not None}
    for numpy_name, name in _NUMPY_SPELLINGS.items():
        if numpy_name in given and given.setdefault(name, given[numpy_name]) != given[numpy_name]:
            raise InvalidArgumentError(f"{name} and {numpy_name} are one option; give only one")
        given.pop(numpy_name, None)
    if len(dims := [name for name in _DIM_OPTIONS if name in given]) > 1:
        raise InvalidArgumentError(f"give only one of {' and '.join(dims)}")
    return given


def names_dims(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) is not None for name in _DIM_OPTIONS)


class Question:
    """A Reduction put to one input: its wire form, and what is left to do with the answer."""

    def __init__(
        self, name: str, reduction: Reduction, shared: Mapping[str, Any], tree: Tree
    ) -> None:
        self.op = op = reduction._op
        overridden = _DIM_OPTIONS if names_dims(reduction._options) else ()
        options = {
            option: value
            for option, value in shared.items()
            if option not in overridden and op in OP_OPTIONS.get(option, (op,))
        } | reduction._options

        self.key_transform = options.get("key_transform")
        if self.key_transform is not None and not callable(self.key_transform):
            raise InvalidArgumentError(f"key_transform is not callable: {self.key_transform!r}")

        # As in tensordict, all(td) and any(td) are one Python bool for the whole dict.
        self.wants_bool = (
            op in ("all", "any")
            and isinstance(tree, Node)
            and not names_dims(options)
            and not options.get("keepdim")
            and options.keys().isdisjoint(("reduce", "key_transform", "dtype"))
        )
        pooled = isinstance(tree, Node) and (self.wants_bool or bool(options.get("reduce")))

        self.message: Message = message("Reduction")(
            name=name,
            op=OP.numbers[op],
            axes=_axes(op, options, tree, pooled),
            keepdim=bool(options.get("keepdim")),
            across_leaves=pooled,
            skip_nan=bool(options.get("skip_nan")),
            **{key: _real(key, options[key]) for key in OP_OPTIONS if key in options},
        )
        if "dtype" in options:
            self.message.output_dtype = DTYPE.numbers[dtype_name(options["dtype"])]


def _axes(op: str, options: Mapping[str, Any], tree: Tree, pooled: bool) -> dict[str, Any]:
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
    if option == "leaf_dim" or (tree.container is MAPPING and not batch_rank and rule != "batch"):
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


def _real(option: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise InvalidArgumentError(f"{option} must be a number, not {value!r}")
    return float(value)
