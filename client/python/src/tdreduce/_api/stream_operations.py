"""The methods of both clients for data that comes in parts."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable
from typing import TYPE_CHECKING, Any

import grpc

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.options import Dim, StatsOptions, check_flags, check_options, integer
from .._inputs.tree import Leaf, read_tree
from .._pieces.courier import Courier
from .._pieces.folding import Merger
from .._requests.reductions import Ops, by_name, normalize, with_fill_value
from .._requests.results import Decoder
from .._transport.exchange import Exchange, operation
from .dispatch import Dispatch
from .partial import Partial
from .stream import stream_call

if TYPE_CHECKING:
    from typing_extensions import Unpack


class StreamOperations(Dispatch):
    @operation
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
        if isinstance(batches, AsyncIterable) and self._grpc is grpc:
            raise UnsupportedTypeError("an asynchronous iterable needs an AsyncClient")
        shared = normalize({"dim": dim, "keepdim": keepdim or None, **options})
        with Courier(self._connection, options) as courier:
            asked, partial = by_name(ops), bool(return_partial)
            return (yield from stream_call(courier, batches, asked, shared, partial=partial))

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
        example = read_tree({} if like is None else like, {}, with_fields=True)
        with Courier(self._connection, {"timeout": timeout}) as courier:
            merger = Merger(courier, integer("dim", dim))
            yield from courier.learn_limits()
            is_several = isinstance(partials, Iterable) and not isinstance(partials, str | bytes)
            last = None
            for each in partials if isinstance(partials, Iterable) and is_several else [partials]:
                if not isinstance(each, Partial):
                    raise UnsupportedTypeError(f"merge takes Partials, not a {type(each).__name__}")
                last = each._message()
                yield from merger.add(last)
            if last is None:
                raise InvalidArgumentError("there are no partials to merge")
            filled = () if fill_value is None else with_fill_value(last.reductions, fill_value)
            reply = yield from merger.finish(partial=bool(return_partial), reductions=filled)
            yield from courier.report()
        if return_partial:
            return Partial(reply.partial.SerializeToString())
        if isinstance(example, Leaf) and any(r.value.HasField("dict") for r in reply.results):
            raise InvalidArgumentError("the partials come from a dict, but like is a tensor")
        decoder = Decoder(with_elements=True, key_transform=key_transform, grouped=True)
        return {result.name: decoder.value(result.value, example) for result in reply.results}
