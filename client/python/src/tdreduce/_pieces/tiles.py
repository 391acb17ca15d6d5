"""Cuts the dims that are kept into tiles, whose results are independent.

A tile that fits a message is one Reduce. A larger one is a stream along its reduced dims.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from .._errors import LimitExceededError
from .._inputs.dtypes import WIRE_DTYPES
from .._requests.results import elements, tensors
from .._transport.exchange import Exchange
from .._transport.remote.schema import Message
from .boxes import ALL, Box, Shape, box_shape, boxes, count, others, sizes
from .courier import Courier, Request
from .sources import Source, assemble, bundles
from .sweeps import sweep
from .tasks import HELD_STATE_BYTES, Task

# A chunk's states are merged into those so far, which is cheap if each has had this many bytes.
_CHUNK_BYTES_PER_CELL = 128
# Columns narrower than this are slow to gather.
_WIDE_CELLS = 64
# What a tile of quantiles may hold on the server, unless one cell needs more.
_SORTED_BYTES = 64 << 20

_Tile = tuple[Task, Box]


def stream_cells(courier: Courier, states: int) -> int:
    """The most cells of a leaf for one stream that has so many states for each cell."""
    by_memory = courier.limits.max_memory_bytes // (4 * HELD_STATE_BYTES * states)
    return max(1, min(courier.piece // _CHUNK_BYTES_PER_CELL, by_memory))


def sorted_bytes(courier: Courier) -> int:
    return min(_SORTED_BYTES, courier.limits.max_memory_bytes // 8)


def run_tasks(
    courier: Courier, tasks: Iterable[Task], arrays: Sequence[NDArray[Any]]
) -> Exchange[None]:
    """Fills `arrays`, which are the outputs by number."""
    alike: dict[object, list[tuple[Task, Shape]]] = {}
    for task in tasks:
        if not all(math.prod(output.shape) for output in task.outputs):
            continue
        steps = _tile_shape(courier, task)
        if steps is None:
            yield from sweep(courier, task, [arrays[output.number] for output in task.outputs])
        elif task.keeps_shape or _tile_bytes(task, steps) <= courier.piece + _slack(courier):
            names = tuple(output.reduction.name for output in task.outputs)
            kind = (names, task.dims) if len(task.sources) == 1 else id(task)
            alike.setdefault(kind, []).append((task, steps))
        else:
            for box in boxes(task.sources[0].shape, steps, task.dims):
                _store([(task, box)], arrays, (yield from _stream(courier, task, box)))
    yield from courier.call_each(
        call for group in alike.values() for call in _calls(courier, group, arrays)
    )


def _slack(courier: Courier) -> int:
    """For keys and shapes, which the choice of a tile does not count."""
    return courier.piece // 16


def _result_bytes(task: Task) -> int:
    """Of all outputs, for one cell."""
    each = sum(math.prod(out.added) * WIRE_DTYPES[out.dtype].itemsize for out in task.outputs)
    return each * (count(task.sources[0].shape, task.dims) if task.keeps_shape else 1)


def _tile_bytes(task: Task, steps: Shape) -> int:
    box = next(boxes(task.sources[0].shape, steps, task.dims))
    return sum(source.cut(box).wire_bytes for source in task.sources)


def _tile_shape(courier: Courier, task: Task) -> Shape | None:
    """Only its kept dims count. None if a softmax or a running op has to be cut along its dims."""
    input_bytes = sum(each.width * count(each.shape, task.dims) for each in task.sources)
    result_bytes = _result_bytes(task)
    cell_bytes = max(input_bytes, result_bytes)
    cells = courier.piece // cell_bytes
    if task.keeps_shape:
        cells = max(cells, min(_WIDE_CELLS, min(8 * courier.piece, courier.room) // cell_bytes), 1)
        fits = cell_bytes <= courier.room
        return box_shape(task.sources[0].shape, task.dims, cells, None) if fits else None

    streamed = stream_cells(courier, len(task.sources) * len(task.outputs))
    streamed = min(streamed, courier.piece // result_bytes)
    if task.sorts:
        _refuse_unsortable(courier, task)
        streamed = min(streamed, sorted_bytes(courier) // max(1, input_bytes))
    cells = max(cells, streamed, 1)
    shapes = [
        box_shape(each.shape, task.dims, cells, courier.piece // each.width)
        for each in task.sources
    ]
    return tuple(map(min, zip(*shapes, strict=True)))


def _refuse_unsortable(courier: Courier, task: Task) -> None:
    needed = sum(
        count(each.shape, task.dims) * WIRE_DTYPES[each.planes["input"].dtype].itemsize
        for each in task.sources
    )
    if needed > courier.limits.max_memory_bytes:
        raise LimitExceededError(
            f"a quantile needs all its elements at once, which for {task.sources[0].describe()} "
            f"take {needed} bytes; the server's limit is {courier.limits.max_memory_bytes}. "
            "Use a sample, or raise its --max_memory_mb"
        )


def _calls(
    courier: Courier, group: Sequence[tuple[Task, Shape]], arrays: Sequence[NDArray[Any]]
) -> Iterator[tuple[Request, Callable[[Message], None]]]:
    """For tasks that ask the same. Small tiles share a call, unless they pool leaves."""
    first = group[0][0]
    fields = {"reductions": first.reductions()}
    most_bytes = courier.piece if len(first.sources) == 1 else 0
    tiles: list[_Tile] = []
    pieces: list[Source] = []

    def call() -> tuple[Request, Callable[[Message], None]]:
        inputs = assemble([piece.named(number) for number, piece in enumerate(pieces)])
        return Request("Reduce", fields, inputs), functools.partial(_store, tiles, arrays)

    size = 0
    for task, steps in group:
        for box in boxes(task.sources[0].shape, steps, task.dims):
            cut = [source.cut(box) for source in task.sources]
            cells = count(cut[0].shape, others(steps, task.dims))
            framing = (32 + 6 * len(steps)) * len(task.outputs)
            weight = max(
                cut[0].named(len(pieces)).wire_bytes, cells * _result_bytes(task) + framing
            )
            if tiles and size + weight > most_bytes:
                yield call()
                tiles, pieces, size = [], [], 0
            tiles.append((task, box))
            pieces += cut
            size += weight
    yield call()


def _stream(courier: Courier, task: Task, box: Box) -> Exchange[Message]:
    def chunks() -> Iterator[bytes]:
        rows = (
            piece
            for number, source in enumerate(task.sources)
            for piece in _rows(source.cut(box).named(number), task.dims, courier.piece)
        )
        return (courier.chunk(assemble(bundle)) for bundle in bundles(rows, courier.piece))

    return courier.stream(task.reductions([0, *(dim + 1 for dim in task.dims)]), chunks)


def _rows(tile: Source, dims: Sequence[int], most_bytes: int) -> Iterator[Source]:
    """Pieces that follow each other along a new first dim, in the order of their elements.

    That dim takes the place of the last reduced dim that is cut, before which a piece has size 1.
    """
    kept = others(tile.shape, dims)
    steps = box_shape(tile.shape, dims, count(tile.shape, kept), most_bytes // tile.width)
    cut = max((dim for dim in dims if steps[dim] < tile.shape[dim]), default=None)
    if cut is None or 0 in tile.shape:
        yield tile.relabel(lambda shape: (1, *shape))
        return
    for box in boxes(tile.shape, steps, kept):
        yield tile.cut(box).relabel(lambda shape: (shape[cut], *shape[:cut], 1, *shape[cut + 1 :]))


def _store(tiles: Sequence[_Tile], arrays: Sequence[NDArray[Any]], reply: Message) -> None:
    for number, result in enumerate(reply.results):
        for (task, box), (_, tensor) in zip(tiles, tensors(result.value), strict=True):
            output = task.outputs[number]
            shape = task.sources[0].shape
            if not task.keeps_shape:
                shape = tuple(1 if dim in task.dims else size for dim, size in enumerate(shape))
            piece = elements(tensor).reshape(output.added + sizes(shape, box))
            arrays[output.number].reshape(output.added + shape)[
                (ALL,) * len(output.added) + box
            ] = piece
