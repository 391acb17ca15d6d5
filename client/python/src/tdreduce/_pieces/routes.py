"""Chooses how a request travels: in one message, as one stream, or in independent parts."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError, LimitExceededError
from .._inputs.frameworks import DASK
from .._inputs.operands import segment_count
from .._inputs.tree import Leaf, leaves
from .._requests.results import result_tensors
from .._transport.exchange import Exchange
from .._transport.remote.encode import Draft
from .._transport.remote.schema import DTYPE, Message
from .boxes import count, others
from .courier import Courier, Request
from .folding import fold, state_bytes
from .runs import Runs
from .scatter import run_scatter
from .segments import checked_rows, run_segments
from .sources import Source, array_of, leaf_bytes, read_sources, refuse_bad_weights
from .tasks import (
    HELD_STATE_BYTES,
    LEAST_STATE_BYTES,
    SENT_STATE_BYTES,
    dims_of,
    keeps_shape,
    read_tasks,
    sorts,
    unplaced_errors,
)
from .tiles import run_tasks, sorted_bytes, stream_cells

# Every server takes and gives this much, so the call need not ask for its limits.
_SMALL_BYTES = 896 << 10
# Up to this many pieces' worth, one message is as fast as several.
_PIECES_IN_ONE = 4
# Cutting takes about as long for each leaf as it saves on this many bytes.
_BYTES_PER_LEAF = 64 << 10


class Answer(NamedTuple):
    reply: Message
    arrays: Iterator[Any] | None = None
    """If set, the reply's tensors have no elements, and these are theirs."""


def send(courier: Courier, request: Request) -> Exchange[Answer]:
    """Answers a Reduce, a SegmentReduce or a ScatterReduce of any size."""
    draft = courier.draft(request)
    if courier.options.get("validate_only"):
        return Answer((yield from courier.call(request, draft)))
    inputs = list(leaves(request.inputs["input"]))
    is_lazy = "dask.array" in sys.modules and any(leaf.framework is DASK for leaf in inputs)
    if is_lazy:
        from .._dask import build_graph  # Here, since it imports Dask.

        return Answer(*(yield from build_graph(courier, request)))

    request = with_segment_count(request)
    reply_bytes = _reply_bound(request, inputs, draft)
    if max(draft.size, reply_bytes) > _SMALL_BYTES:
        yield from courier.learn_limits()
        if draft.size > _one_message(courier, len(inputs)) or reply_bytes > courier.room:
            return (yield from _send_large(courier, request, draft, len(inputs)))
    return Answer((yield from courier.call(request, draft)))


def _one_message(courier: Courier, leaf_count: int = 1) -> int:
    return min(max(_PIECES_IN_ONE * courier.piece, _BYTES_PER_LEAF * leaf_count), courier.room)


def with_segment_count(request: Request) -> Request:
    index = request.inputs.get("index")
    if request.method != "SegmentReduce" or "num_segments" in request.fields:
        return request
    assert isinstance(index, Leaf)
    return request.but(num_segments=segment_count(index))


def _reply_bound(request: Request, inputs: Sequence[Leaf], draft: Draft) -> int:
    """Quick to find, and mostly far too high."""
    if request.method == "ScatterReduce":
        return draft.size
    elements = sum(math.prod(leaf.shape) or math.prod(filter(None, leaf.shape)) for leaf in inputs)
    if isinstance(index := request.inputs.get("index"), Leaf):
        rows = max(1, math.prod(index.shape))
        elements = elements * max(rows, request.fields["num_segments"]) // rows
    reductions = request.fields["reductions"]
    width = 2 * SENT_STATE_BYTES if request.fields.get("return_partial") else 8
    framing = draft.size - sum(map(leaf_bytes, inputs))
    return sum(framing + elements * width * max(1, len(each.quantiles)) for each in reductions)


def _send_large(
    courier: Courier, request: Request, draft: Draft, leaf_count: int
) -> Exchange[Answer]:
    request, plan = yield from courier.lay_out(request)
    sizes = (draft.size, plan.metrics.output_bytes + draft.size - plan.metrics.input_bytes)
    if max(sizes) <= _one_message(courier, leaf_count):
        return Answer((yield from courier.call(request, draft)))
    fits = max(*sizes, plan.metrics.workspace_bytes) <= courier.room
    sent = request.inputs["src" if request.method == "ScatterReduce" else "input"]
    courier.bar.show_bytes(sum(map(leaf_bytes, leaves(sent))))
    if request.method == "ScatterReduce":
        if fits:  # Sorting the rows here would take longer than one large message.
            return Answer((yield from courier.call(request, draft)))
        arrays = _allocate(plan)
        yield from run_scatter(courier, request, arrays)
        return Answer(plan, iter(arrays))

    sources = [source for source in read_sources(request.inputs, request.layouts) if source.planes]
    try:
        if request.method == "Reduce":
            return (yield from _reduce(courier, request, sources, plan))
        return (yield from _segment(courier, request, sources, plan, fits))
    except InvalidArgumentError:
        refuse_bad_weights(sources, courier.piece)
        raise


def _reduce(
    courier: Courier, request: Request, sources: Sequence[Source], plan: Message
) -> Exchange[Answer]:
    reductions = request.fields["reductions"]
    partial = bool(request.fields.get("return_partial"))
    if partial:
        _refuse_large_partial(courier, request, sources)
    if _suits_a_stream(courier, reductions, sources, plan, partial):
        reply = yield from courier.stream(
            reductions,
            lambda: courier.chunks(request.inputs, request.layouts),
            partial=partial,
        )
        return Answer(reply)
    if partial:
        return Answer((yield from fold(courier, request)))
    arrays = _allocate(plan)
    tasks = read_tasks(sources, reductions, plan)
    sent = (source.planes["input"] for task in tasks for source in task.sources)
    courier.bar.show_bytes(sum(map(leaf_bytes, sent)))
    with unplaced_errors():
        yield from run_tasks(courier, tasks, arrays)
    return Answer(plan, iter(arrays))


def _suits_a_stream(
    courier: Courier,
    reductions: Sequence[Message],
    sources: Sequence[Source],
    plan: Message,
    partial: bool,
) -> bool:
    """Whether the input can be sent as it is, row after row, and would be fast that way."""
    if any(map(keeps_shape, reductions)):
        return False
    if any(map(sorts, reductions)) and plan.metrics.input_bytes > sorted_bytes(courier):
        return False
    if not partial and plan.ByteSize() + plan.metrics.output_bytes > _one_message(courier):
        return False
    most_cells = stream_cells(courier, len(reductions))
    # The reductions of one call mostly share their dims.
    distinct = {(each.axes.SerializeToString(), each.across_leaves): each for each in reductions}
    states = 0
    for source in sources:
        if source.width * math.prod(source.shape[1:]) > courier.piece:
            return False
        cells = 1
        for reduction in distinct.values() if source.shape else ():
            dims = dims_of(reduction, source)
            if 0 not in dims:
                return False
            cells = max(cells, count(source.shape, others(source.shape, dims)))
        if cells > most_cells and not partial:
            return False
        states += cells * len(reductions)
    return states * HELD_STATE_BYTES <= courier.limits.max_memory_bytes // 4


def _segment(
    courier: Courier, request: Request, sources: Sequence[Source], plan: Message, fits: bool
) -> Exchange[Answer]:
    index, segments = request.inputs["index"], request.fields["num_segments"]
    assert isinstance(index, Leaf)
    rows = checked_rows(array_of(index), segments, sources, request.fields["axis"])
    partial = request.fields.get("return_partial")
    if partial:
        _refuse_large_partial(courier, request, sources)
    if sum(state_bytes(request, source) for source in sources) <= courier.piece // 4:
        return Answer((yield from fold(courier, request)))
    if fits:  # Large partials, or sorting the rows here, would take longer than one large message.
        return Answer((yield from courier.call(request)))
    if partial:
        return Answer((yield from fold(courier, request)))
    arrays = _allocate(plan)
    runs = Runs(rows, segments)
    axis = request.fields["axis"]
    for task in read_tasks(sources, request.fields["reductions"], plan, axis):
        yield from run_segments(courier, task, runs, arrays)
    return Answer(plan, iter(arrays))


def _refuse_large_partial(courier: Courier, request: Request, sources: Sequence[Source]) -> None:
    """Before the upload, if even the leanest states would be too much."""
    states = sum(state_bytes(request, source) for source in sources) // SENT_STATE_BYTES
    least = states * LEAST_STATE_BYTES
    if least > courier.limits.max_message_bytes:
        raise LimitExceededError(
            f"the partial result would have over {least} bytes, but it is one message, of at most "
            f"{courier.limits.max_message_bytes}; make one for each part of the dims that are kept"
        )


def _allocate(plan: Message) -> list[NDArray[Any]]:
    try:
        return [np.empty(each.shape[:], DTYPE.name(each.dtype)) for each in result_tensors(plan)]
    except MemoryError:
        raise LimitExceededError(
            f"the results take {plan.metrics.output_bytes} bytes, which this process cannot hold"
        ) from None
