"""The arguments of `segment_reduce` and `scatter_reduce`, for a client and for a symbol alike."""

from collections.abc import Mapping
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.options import check_flags, integer
from .._inputs.tree import Leaf, Tree
from .._ops import OPS, takers
from .axes import dim_options, read_axes
from .plain import Axes, Segments

_SCATTER_OPS = {name: op for op in takers("scatter") for name in (op, OPS[op].alias) if name}
_SCATTER_OPS["multiply"] = "prod"


def read_segments(
    options: Mapping[str, Any], tree: Tree, index: Leaf, num_segments: int | None
) -> Segments:
    along = dim_options(options)
    axis = read_axes("sum", along, tree, pooled=False) if along else Axes(leaf_dims=(0,))
    count = None if num_segments is None else integer("num_segments", num_segments)
    return Segments(index, axis, count)


def scatter_fields(dim: int, op: str, include_self: bool) -> dict[str, Any]:
    check_flags(include_self=include_self)
    if not isinstance(op, str) or op not in _SCATTER_OPS:
        raise InvalidArgumentError(f"reduce must be one of {', '.join(_SCATTER_OPS)}, not {op!r}")
    return {
        "op": _SCATTER_OPS[op],
        "dim": integer("dim", dim),
        "exclude_self": include_self is not None and not include_self,
    }
