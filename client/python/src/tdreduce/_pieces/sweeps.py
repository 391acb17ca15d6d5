"""Softmax and running ops along dims so long that one row fits no message.

Each piece of the row goes with one more element in front, which stands for the other pieces.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._requests.results import elements
from .._transport.exchange import Exchange
from .._transport.remote.schema import DTYPE, OP, Message
from .boxes import box_shape, boxes, others
from .courier import Courier, Request
from .sources import Source, array_of, leaf_of
from .tasks import FILL_FIELDS, Task, changed, over, put_empty

# Of the widest request or reply, which is that of a running extremum with its positions.
_BYTES_PER_ELEMENT = 24

_Array = NDArray[Any]
# Gives for each piece of a row its elements, whether each counts, and where its results go.
_Pieces = Callable[[], Iterator[tuple[_Array, _Array, _Array]]]


def sweep(courier: Courier, task: Task, arrays: Sequence[_Array]) -> Exchange[None]:
    """Fills `arrays`, one for each output of the task."""
    (source,) = task.sources
    for output, array in zip(task.outputs, arrays, strict=True):
        reduction = changed(over(output.reduction, [0], pooled=False), skip_nan=False)
        op = OP.name(reduction.op)
        way = _normalize if "softmax" in op else _total if op in ("cumsum", "cumprod") else _extreme
        for row in boxes(source.shape, (1,) * len(source.shape), task.dims):
            pieces = _pieces(courier, source.cut(row), array[row], output.reduction.skip_nan)
            yield from way(courier, reduction, pieces)


def _pieces(courier: Courier, row: Source, results: _Array, skip_nan: bool) -> _Pieces:
    most_bytes = min(8 * courier.piece, courier.room)  # Fewer pieces mean fewer roundings.
    steps = box_shape(row.shape, others(row.shape, ()), 1, most_bytes // _BYTES_PER_ELEMENT)

    def pieces() -> Iterator[tuple[_Array, _Array, _Array]]:
        for box in boxes(row.shape, steps):
            planes = row.cut(box).planes
            values = array_of(planes["input"])
            counts = np.ones(values.shape, bool)
            if "mask" in planes:
                counts &= array_of(planes["mask"]).astype(bool)
            if skip_nan:
                counts &= values == values
            yield values.ravel(), counts.ravel(), results[box]

    return pieces


def _ask(
    courier: Courier, reductions: Sequence[Message], values: _Array, counts: _Array, before: Any
) -> Exchange[list[_Array]]:
    """The results for `values`, with `before` in front of them unless it is None."""
    head = np.zeros(1, values.dtype) if before is None else np.array([before], values.dtype)
    inputs = {
        "input": leaf_of(np.concatenate([head, values])),
        "mask": leaf_of(np.concatenate([[before is not None], counts])),
    }
    named = [changed(each, name=str(number)) for number, each in enumerate(reductions)]
    reply = yield from courier.call(Request("Reduce", {"reductions": named}, inputs))
    return [elements(result.value.tensor) for result in reply.results]


def _put(results: _Array, values: _Array) -> None:
    with np.errstate(over="ignore"):
        results[...] = values[1:].reshape(results.shape)


def _total(courier: Courier, reduction: Message, pieces: _Pieces) -> Exchange[None]:
    """The value so far is carried in 64 bits, as on the server."""
    carried = None
    for values, counts, results in pieces():
        wide = "float64"
        if results.dtype.kind in "biu":
            wide = "uint64" if values.dtype.name == "uint64" else "int64"
        asked = [changed(reduction, output_dtype=DTYPE.numbers[wide])]
        (totals,) = yield from _ask(courier, asked, values.astype(wide), counts, carried)
        carried = totals[-1]
        _put(results, totals)


def _extreme(courier: Courier, reduction: Message, pieces: _Pieces) -> Exchange[None]:
    op = OP.name(reduction.op)
    plain = changed(reduction, *FILL_FIELDS, "output_dtype")
    asked = [
        changed(plain, op=OP.numbers[f"cum{op[-3:]}"], fill_value=0),
        changed(plain, op=OP.numbers[f"cumarg{op[-3:]}"]),
    ]
    if reduction.output_dtype and "arg" not in op:
        asked.append(changed(asked[0], output_dtype=reduction.output_dtype))
    carried, position, start = None, -1, 0
    for values, counts, results in pieces():
        best, places, *rounded = yield from _ask(courier, asked, values, counts, carried)
        places = np.where(places > 0, places + (start - 1), position)
        position, start = places[-1], start + values.size
        carried = best[-1] if position >= 0 else None
        _put(results, places if "arg" in op else rounded[0] if rounded else best)
        if "arg" not in op:
            put_empty(reduction, np.nan, results, (places[1:] < 0).reshape(results.shape))


def _normalize(courier: Courier, reduction: Message, pieces: _Pieces) -> Exchange[None]:
    """A first pass finds each piece's logsumexp. That keeps its digits only near 0, so the largest
    element is subtracted here, in float64, as the server would."""
    largest = -np.inf
    for values, counts, _ in pieces():
        largest = max(largest, np.fmax.reduce(values[counts].astype(np.float64), initial=-np.inf))

    def shifted(values: _Array) -> _Array:
        with np.errstate(over="ignore"):
            return values.astype(np.float64) - (largest if np.isfinite(largest) else 0)

    asked = [changed(reduction, "output_dtype", op=OP.numbers["logsumexp"])]
    logs = [-np.inf]
    for values, counts, _ in pieces():
        (log,) = yield from _ask(courier, asked, shifted(values), counts, None)
        logs.append(float(log))
    logs.append(-np.inf)
    with np.errstate(invalid="ignore"):
        before, after = np.logaddexp.accumulate(logs), np.logaddexp.accumulate(logs[::-1])[::-1]
        rests = np.logaddexp(before[:-2], after[2:])
    for rest, (values, counts, results) in zip(rests, pieces(), strict=True):
        asked = [changed(reduction, output_dtype=DTYPE.numbers[results.dtype.name])]
        rest = None if rest == -np.inf else rest
        (shares,) = yield from _ask(courier, asked, shifted(values), counts, rest)
        _put(results, shares)
