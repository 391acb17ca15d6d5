"""Reduces the batches of an iterable as if they were joined along dim 0."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.operands import positions_as_given
from .._inputs.tree import leaves
from .._requests.plain import LeafLayout, ReduceRequest, ReductionSpec, Samples
from .._requests.reductions import Reduction, bind_reductions
from .._requests.withheld import pool_unbatched
from .._transport.exchange import Exchange
from .._transport.interface import StreamRequest
from .batches import Batches
from .batchwise import reduce_batchwise
from .call import Call
from .reducing import build_results, refuse_for_partial


def reduce_stream(
    call: Call, iterable: Any, reductions: Mapping[str, Reduction], shared: Any, *, partial: bool
) -> Exchange[Any]:
    batches = Batches(iterable, shared, call)
    first = yield from batches.first()
    bound = bind_reductions(reductions, shared, first.input)
    refuse_for_partial(bound, shared, partial)
    specs = [each.spec for each in bound]
    pool_unbatched(first.input, specs, is_plain_call=False)
    with batches.naming_the_last():
        layouts = yield from _layouts_if_rows_are_kept(call, first, specs)

    with positions_as_given(first.weights):
        if layouts and partial:
            raise InvalidArgumentError("a stream's partial result needs ops that reduce dim 0")
        if layouts:
            reply = yield from reduce_batchwise(call, batches, specs, layouts)
        else:
            try:
                reply = yield from call.stream(StreamRequest(batches, specs, partial))
            except InvalidArgumentError as error:
                if re.match(r"chunk \d+: ", str(error)):
                    raise type(error)(str(error).replace("chunk", "batch", 1)) from None
                raise
    return build_results(bound, reply, with_elements=call.with_elements, streamed=True)


def _layouts_if_rows_are_kept(
    call: Call, first: Samples, specs: Sequence[ReductionSpec]
) -> Exchange[Sequence[LeafLayout]]:
    """The first batch's layouts if no reduction reduces dim 0 of any leaf, and otherwise none."""
    if any(each.axes.scope == "all" or 0 in each.axes.dims + each.axes.leaf_dims for each in specs):
        return ()  # Dim 0 is named outright, so the engine need not be asked.
    # The first batch may be empty though the stream is not. Some ops refuse that, but no count.
    counts = [
        ReductionSpec(
            s.name,
            "count",
            s.axes,
            across_leaves=s.across_leaves,
            group_depth=s.group_depth,
            group_separator=s.group_separator,
        )
        for s in specs
    ]
    layouts = (yield from call.plan(ReduceRequest(Samples(first.input), counts))).layouts
    has_rows = any(leaf.shape for leaf in leaves(first.input))
    is_reduced = any(0 in dims for layout in layouts for dims in layout.reduced)
    return layouts if has_rows and not is_reduced else ()
