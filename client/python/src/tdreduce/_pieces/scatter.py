"""ScatterReduce that fits no message: a call for each part of the result."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._inputs.operands import unexpanded
from .._inputs.tree import Leaf, Node, Tree, key_text
from .._requests.results import elements
from .._transport.exchange import Exchange
from .._transport.remote.schema import Message
from .boxes import ALL, along, box_shape, boxes, count, others
from .courier import Courier, Request
from .runs import Runs, check_index
from .sources import array_of, leaf_of

_Array = NDArray[Any]
_Calls = Iterator[tuple[Request, Callable[[Message], None]]]

_UNCUT = "scatter_reduce sends all the rows of one destination together, unlike segment_reduce"


def run_scatter(courier: Courier, request: Request, arrays: list[_Array]) -> Exchange[None]:
    """Fills `arrays`, one for each leaf of the input. The server has checked the shapes."""
    given = request.inputs["index"]
    assert isinstance(given, Leaf)
    index = np.atleast_1d(array_of(given))
    shape = tuple(request.fields.get("index_shape", index.shape))
    pairs = _pairs(request.inputs["input"], request.inputs["src"])
    for (target, src), result in zip(pairs, arrays, strict=True):
        result[...] = array_of(target)
        if 0 in shape:
            continue
        result, values = np.atleast_1d(result), np.atleast_1d(array_of(src))
        dim = request.fields["dim"] % len(shape)
        check_index(index, result.shape[dim])
        further = values.shape[len(shape) :]
        full = np.broadcast_to(index.reshape(index.shape + (1,) * len(further)), shape + further)
        used = tuple(map(slice, full.shape))
        calls = _calls(
            courier, request.but(dim=dim), result[along(dim, ALL, used)], full, values[used]
        )
        yield from courier.call_each(calls)


def _pairs(target: Tree, src: Tree) -> Iterator[tuple[Leaf, Leaf]]:
    if isinstance(target, Leaf) and isinstance(src, Leaf):
        yield target, src
    elif isinstance(target, Node) and isinstance(src, Node):
        twins = {key_text(key): entry for key, entry in src.sent().items()}
        for key, entry in target.sent().items():
            yield from _pairs(entry, twins[key_text(key)])


def _calls(
    courier: Courier, request: Request, result: _Array, index: _Array, src: _Array
) -> _Calls:
    """The three arrays agree on all dims but that of the scatter."""
    dim = request.fields["dim"]
    kept = others(index.shape, [dim])
    line_bytes = result.shape[dim] * result.itemsize
    line_bytes += src.shape[dim] * (src.itemsize + index.itemsize)
    if line_bytes <= courier.piece:
        steps = box_shape(index.shape, [dim], courier.piece // line_bytes, None)
        for box in boxes(index.shape, steps, [dim]):
            yield _call(request, result[box], index[box], src[box])
        return

    # Lines that share their index are sorted once, and travel together.
    shared = [at for at in kept if index.strides[at] == 0]
    for lines in boxes(index.shape, (1,) * index.ndim, [dim, *shared]):
        line = index[lines][tuple(ALL if at == dim else 0 for at in range(index.ndim))]
        runs = Runs(line, result.shape[dim])
        shape = src[lines].shape
        cell_bytes = runs.longest * src.itemsize + result.itemsize
        steps = box_shape(shape, [dim], courier.piece // cell_bytes, None)
        for box in boxes(shape, steps, [dim]):
            part, values = result[lines][box], src[lines][box]
            cells = count(values.shape, kept)
            most_rows = courier.piece // 2 // (cells * src.itemsize + 4)
            most_segments = courier.piece // 2 // (cells * result.itemsize)
            for segments, rows in runs.cut(most_rows, most_segments):
                if rows:
                    taken = runs.take(values, dim, rows)
                    places = np.broadcast_to(
                        np.expand_dims(runs.index(segments, rows), kept), taken.shape
                    )
                    yield _call(
                        request, part[along(dim, segments, [ALL] * index.ndim)], places, taken
                    )


def _call(
    request: Request, part: _Array, index: _Array, src: _Array
) -> tuple[Request, Callable[[Message], None]]:
    inputs = {"input": leaf_of(part), "index": unexpanded(leaf_of(index)), "src": leaf_of(src)}
    fields = {**request.fields, "index_shape": index.shape}
    return Request("ScatterReduce", fields, inputs, _UNCUT), functools.partial(_store, part)


def _store(part: _Array, reply: Message) -> None:
    part[...] = elements(reply.results[0].value.tensor)
