"""What the methods of both clients have in common."""

from typing import Any, NamedTuple

from .._inputs.options import Dim, Options, SameShapeOptions, check_flags
from .._requests.reductions import Reduction, dim_options
from .._transport.exchange import Exchange
from .calls import reduce_call
from .session import Session

_INDEX_OPS = {"min": "argmin", "max": "argmax", "cummin": "cumargmin", "cummax": "cumargmax"}


class Extrema(NamedTuple):
    """What `min`, `max`, `cummin` and `cummax` give along a dim."""

    values: Any
    indices: Any


class Dispatch(Session):
    def _one(
        self,
        op: str,
        data: Any,
        dim: Dim,
        keepdim: bool,
        options: Options | SameShapeOptions,
        q: Any = None,
    ) -> Exchange[Any]:
        reductions = {op: Reduction(op, q=q)}
        results = yield from reduce_call(self._connection, data, reductions, dim, keepdim, options)
        return results[op]

    def _extrema(
        self,
        op: str,
        data: Any,
        dim: Dim,
        keepdim: bool,
        return_indices: bool | None,
        options: Options | SameShapeOptions,
    ) -> Exchange[Any]:
        reductions = extrema_reductions(op, dim, return_indices, options)
        results = yield from reduce_call(self._connection, data, reductions, dim, keepdim, options)
        return Extrema(*results.values()) if len(results) > 1 else results[op]


def extrema_reductions(
    op: str, dim: Dim, return_indices: bool | None, options: Any
) -> dict[str, Reduction]:
    """Unless told, it asks for indices as torch does, but not for a caller who speaks NumPy.

    It takes `dtype` out of the options, since that is for the values alone.
    """
    check_flags(return_indices=return_indices)
    if return_indices is None:
        has_dim = op.startswith("cum") or bool(dim_options({"dim": dim, **options}))
        return_indices = has_dim and options.get("axis") is None
    index_op = _INDEX_OPS[op]
    values = {op: Reduction(op, dtype=options.pop("dtype", None))}
    return values | {index_op: Reduction(index_op)} if return_indices else values
