"""The methods of both clients for data that comes in parts."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable
from typing import TYPE_CHECKING, Any

from .._errors import InvalidArgumentError
from .._inputs.options import Dim, StatsOptions, check_flags, check_options, integer
from .._inputs.tree import Leaf, read_tree
from .._requests.plain import ResultDict
from .._requests.reductions import Ops, by_name, normalize
from .._requests.results import ResultBuilder
from .._transport.exchange import Exchange
from .merging import merge_partials
from .operation import inspecting_operation, operation
from .partial import Partial
from .session import Session
from .stream import reduce_stream

if TYPE_CHECKING:
    from typing_extensions import Unpack


class StreamOperations(Session):
    @inspecting_operation
    def stream(
        self,
        batches: Iterable[Any] | AsyncIterable[Any],
        ops: Ops,
        dim: Dim = None,
        keepdim: bool = False,
        *,
        return_partial: bool = False,
        **options: Unpack[StatsOptions],
    ) -> Exchange[Any]:
        """`stats` of the batches joined along dim 0, without ever holding them all.

        `batches` is a generator, a DataLoader or any other iterable; an AsyncClient also takes an
        asynchronous one. A list or a tuple of tensors in a batch is read as fields, such as (x, y).
        Entries that are not tensors are left out of the results. `mask` and `weights` may be
        functions that are given each batch, and `batch_size` may begin with -1 for its rows.

        What the iterable raises ends the call, and reaches the caller as it is.
        """
        check_options(options, StatsOptions, keepdim=keepdim, return_partial=return_partial)
        shared = normalize({"dim": dim, "keepdim": keepdim or None, **options})
        reductions, partial = by_name(ops), bool(return_partial)
        with self._call(options) as call:
            return (yield from reduce_stream(call, batches, reductions, shared, partial=partial))

    @operation
    def merge(
        self,
        partials: Partial | Iterable[Partial],
        dim: int = 0,
        *,
        return_partial: bool = False,
        fill_value: float | None = None,
        like: Any = None,
        key_transform: Callable[[Any], Any] | None = None,
        timeout: float | None = None,
        traceparent: str | None = None,
    ) -> Exchange[Any]:
        """The results, by name, for the pieces of any number of `partials` joined along `dim`.

        `return_partial` gives one Partial for them all. Results are NumPy arrays in dicts,
        or of the libraries and kinds of dict in `like`, which may be any one of the inputs.
        `fill_value` serves partials that were made without one.
        """
        check_flags(return_partial=return_partial)
        if key_transform is not None and not callable(key_transform):
            raise InvalidArgumentError(f"key_transform is not callable: {key_transform!r}")
        if return_partial and (like is not None or key_transform is not None):
            raise InvalidArgumentError("like and key_transform do not go with return_partial")
        example = read_tree({} if like is None else like, {}, with_fields=True, with_nulls=True)
        call = self._call({"timeout": timeout, "traceparent": traceparent})
        along, partial = integer("dim", dim), bool(return_partial)
        reply = yield from merge_partials(call, partials, along, fill_value, partial=partial)
        if reply.partial is not None:
            return Partial(bytes(reply.partial))
        results = reply.results
        if isinstance(example, Leaf) and any(isinstance(r, ResultDict) for r in results.values()):
            raise InvalidArgumentError("the partials come from a dict, but like is a tensor")
        builder = ResultBuilder(key_transform=key_transform, grouped=True)
        return {name: builder.build(result, example) for name, result in results.items()}
