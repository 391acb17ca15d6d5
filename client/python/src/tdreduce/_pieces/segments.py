"""SegmentReduce with results too large to merge: a call for each range of segments."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._requests.results import elements
from .._transport.exchange import Exchange
from .._transport.remote.schema import OP, Message
from .boxes import Box, along, box_shape, boxes, count, others
from .courier import Courier, Request
from .folding import Merger
from .runs import Runs, check_index
from .sources import Source, array_of, leaf_of
from .tasks import FILL_FIELDS, SENT_STATE_BYTES, Task, changed, put_empty, reduced_dims

_INDEX_BYTES = 4


def checked_rows(
    index: NDArray[Any], segments: int, sources: Sequence[Source], axis: Message
) -> NDArray[Any]:
    """The index, with 0 for the rows that name no segment and that the mask leaves out."""
    masked = [source for source in sources if "mask" in source.planes]
    if not masked or not (stray := (index < 0) | (index >= segments)).any():
        check_index(index, segments)
        return index
    for source in masked:
        mask = array_of(source.planes["mask"]).astype(bool, copy=False)
        stray &= ~mask.any(tuple(others(source.shape, reduced_dims(axis, source))))
    index = np.where(stray, index.dtype.type(0), index)
    check_index(index, max(segments, 1))
    return index


def run_segments(
    courier: Courier, task: Task, runs: Runs, arrays: Sequence[NDArray[Any]]
) -> Exchange[None]:
    """Fills the task's outputs among `arrays`."""
    (source,) = task.sources
    states = SENT_STATE_BYTES * len(task.outputs)
    steps = box_shape(source.shape, task.dims, max(1, courier.piece // (8 * states)), None)
    for box in boxes(source.shape, steps, task.dims):
        slab = _Slab(task, source.cut(box), box, runs, arrays)
        cells = count(slab.shape, others(slab.shape, task.dims))
        most_rows = max(1, courier.piece // (cells * source.width + _INDEX_BYTES))
        most_segments = max(1, courier.piece // (cells * 8 * len(task.outputs)))
        crowded: list[tuple[slice, range]] = []
        yield from courier.call_each(slab.calls(most_rows, most_segments, crowded))
        for segment, rows in crowded:
            merger = Merger(courier)
            for start in range(0, len(rows), most_rows):
                request = slab.request(segment, rows[start : start + most_rows])
                reply = yield from courier.call(request.but(return_partial=True))
                yield from merger.add(reply.partial)
            slab.store(segment, rows, (yield from merger.finish(partial=False)))


class _Slab:
    """All rows of a leaf, within a box of its other dims."""

    def __init__(
        self, task: Task, source: Source, box: Box, runs: Runs, arrays: Sequence[NDArray[Any]]
    ) -> None:
        self.shape = source.shape
        (self._dim,) = task.dims
        self._outputs = task.outputs
        self._planes = {name: (array_of(each), each.dtype) for name, each in source.planes.items()}
        self._box = box
        self._runs = runs
        self._arrays = arrays
        # Positions come back plain, since they have yet to become the caller's row numbers.
        self._reductions = [
            changed(out.reduction, *FILL_FIELDS, "output_dtype")
            if _gives_positions(out.reduction)
            else out.reduction
            for out in task.outputs
        ]

    def calls(
        self, most_rows: int, most_segments: int, crowded: list[tuple[slice, range]]
    ) -> Iterator[tuple[Request, Callable[[Message], None]]]:
        """Segments that have too many rows for one call are put into `crowded`."""
        for segments, rows in self._runs.cut(most_rows, most_segments):
            if len(rows) > most_rows:
                crowded.append((segments, rows))
            else:
                yield self.request(segments, rows), functools.partial(self.store, segments, rows)

    def request(self, segments: slice, rows: range) -> Request:
        inputs = {"index": leaf_of(self._runs.index(segments, rows))}
        for field, (array, dtype) in self._planes.items():
            is_repeated = array.shape[self._dim] != self.shape[self._dim]
            taken = array if is_repeated else self._runs.take(array, self._dim, rows)
            inputs[field] = leaf_of(taken, dtype)
        fields = {
            "reductions": self._reductions,
            "axis": {"dims": {"values": [self._dim]}},
            "num_segments": segments.stop - segments.start,
        }
        return Request("SegmentReduce", fields, inputs)

    def store(self, segments: slice, rows: range, reply: Message) -> None:
        for output, result in zip(self._outputs, reply.results, strict=True):
            values = elements(result.value.tensor)
            place = self._arrays[output.number][along(self._dim, segments, self._box)]
            if _gives_positions(output.reduction):
                found = values >= 0
                put_empty(output.reduction, -1, place, ~found)
                place[found] = self._runs.numbers(values[found], rows)
            else:
                place[...] = values


def _gives_positions(reduction: Message) -> bool:
    return OP.name(reduction.op) in ("argmin", "argmax")
