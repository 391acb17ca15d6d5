"""Cuts the rows of a segment or scatter call by where they go, so that results are independent."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError

_Array = NDArray[Any]


def check_index(index: _Array, bound: int) -> None:
    """Pieces carry an index of their own, in which the server could not see the mistake."""
    if index.size == 0:
        return
    for place, expected in ((index.argmin(), "0 or more"), (index.argmax(), f"less than {bound}")):
        position = [int(at) for at in np.unravel_index(place, index.shape)]
        if not 0 <= (value := int(index[tuple(position)])) < bound:
            raise InvalidArgumentError(f"the index at {position} is {value}; expected {expected}")


class Runs:
    """The rows of a checked 1-D index, by segment and then in their order."""

    def __init__(self, index: _Array, segments: int) -> None:
        self._index = index
        is_sorted = bool((index[:-1] <= index[1:]).all())
        narrow = np.min_scalar_type(segments)  # NumPy sorts up to 16 bits by radix.
        self._order = None if is_sorted else np.argsort(index.astype(narrow), kind="stable")
        counts = np.bincount(index.astype(np.intp, copy=False), minlength=segments)
        self._ends = counts.cumsum()
        self.longest = int(counts.max(initial=0))

    def cut(self, most_rows: int, most_segments: int) -> Iterator[tuple[slice, range]]:
        """Ranges of segments, each with that of its sorted rows. A single one may have more."""
        first = start = 0
        while first < len(self._ends):
            end = int(np.searchsorted(self._ends, start + most_rows, "right"))
            end = max(first + 1, min(end, first + most_segments))
            stop = int(self._ends[end - 1])
            yield slice(first, end), range(start, stop)
            first, start = end, stop

    def take(self, array: _Array, dim: int, rows: range) -> _Array:
        """`array` at these sorted rows. It is a view if the index is sorted."""
        part = slice(rows.start, rows.stop)
        chosen = part if self._order is None else self._order[part]
        return array[(*[slice(None)] * dim, chosen)]

    def index(self, segments: slice, rows: range) -> _Array:
        """The index of these rows, counted from the first of the segments."""
        if segments.stop - segments.start == 1:
            return np.broadcast_to(np.uint8(0), (len(rows),))
        index: _Array = self.take(self._index, 0, rows).astype(np.int64) - segments.start
        return index.astype(np.int32)

    def numbers(self, positions: _Array, rows: range) -> _Array:
        """The caller's numbers of the rows at these positions among `rows`."""
        return (
            positions + rows.start if self._order is None else self._order[positions + rows.start]
        )
