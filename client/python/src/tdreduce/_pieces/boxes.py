"""Cuts a shape into boxes, each a slice of every dim."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

Shape = tuple[int, ...]
Box = tuple[slice, ...]

ALL = slice(None)


def box_shape(shape: Shape, reduced: Collection[int], cells: int, elements: int | None) -> Shape:
    """The largest box within both bounds that takes the last dims whole, for long runs of memory.

    `cells` bounds the product of its kept dims, and `elements` that of all. Once a reduced dim is
    not taken whole, the dims before it get size 1.
    """
    sizes = []
    for dim in reversed(range(len(shape))):
        size = min(shape[dim], shape[dim] if elements is None else elements)
        size = max(1, size if dim in reduced else min(size, cells))
        cells //= 1 if dim in reduced else size
        elements = None if elements is None else elements // size
        sizes.append(size)
    return tuple(reversed(sizes))


def boxes(shape: Shape, steps: Shape, whole: Collection[int] = ()) -> Iterator[Box]:
    """In row-major order. The dims in `whole` are not cut."""
    cut = [dim for dim in range(len(shape)) if dim not in whole]
    box = [ALL] * len(shape)
    for starts in itertools.product(*(range(0, shape[dim], steps[dim]) for dim in cut)):
        for dim, start in zip(cut, starts, strict=True):
            box[dim] = slice(start, start + steps[dim])
        yield tuple(box)


def along(dim: int, part: slice, box: Sequence[slice]) -> Box:
    """`box`, but with `part` on one dim."""
    return (*box[:dim], part, *box[dim + 1 :])


def sizes(shape: Shape, box: Box) -> Shape:
    return tuple(len(range(size)[part]) for size, part in zip(shape, box, strict=True))


def others(shape: Shape, dims: Collection[int]) -> list[int]:
    return [dim for dim in range(len(shape)) if dim not in dims]


def count(shape: Shape, dims: Collection[int]) -> int:
    return math.prod(shape[dim] for dim in dims)
