"""Tensors whose elements are fetched box by box, such as those of h5py and zarr."""

from __future__ import annotations

import abc
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import UnsupportedTypeError

# A range on each dim.
Box = tuple[slice, ...]

# The most that is read ahead to reach the edges of a file's chunks.
_MAX_BLOCK_BYTES = 32 << 20


class LazyTensor(abc.ABC):
    shape: tuple[int, ...]
    dtype: Any

    @abc.abstractmethod
    def read(self, box: Box) -> NDArray[Any]:
        """The elements in a box, each range of which has a start and a stop within the shape."""

    def validity(self) -> LazyTensor | None:
        """Bools that are false at its nulls, which `read` gives as 0. None if it has no nulls."""
        return None

    def share(self) -> Any:
        """What the local engine can read without Python, if there is such a thing."""
        return None

    def whole(self) -> Box:
        return tuple(slice(0, size) for size in self.shape)


class StoredArray(LazyTensor):
    """An array that gives NumPy's for a slice.

    Its library unpacks every chunk that a box touches, so those are kept for the boxes that follow.
    """

    def __init__(self, array: Any) -> None:
        if array.shape is None:
            raise UnsupportedTypeError("the dataset has no shape and no elements; exclude it")
        self.shape, self.dtype = tuple(array.shape), np.dtype(array.dtype)
        self._array = array
        self._chunks: tuple[int, ...] | None = getattr(array, "chunks", None)
        self._kept: tuple[Box, NDArray[Any]] | None = None

    def read(self, box: Box) -> NDArray[Any]:
        kept, self._kept = self._kept, None
        if kept is None or not all(map(_is_within, box, kept[0])):
            block = self._block_around(box)
            kept = block, np.asarray(self._array[block])
        pairs = list(zip(box, kept[0], strict=True))
        # Boxes come in order, so the block is kept until its far corner has been read.
        if any(own.stop < outer.stop for own, outer in pairs):
            self._kept = kept
        place = tuple(slice(own.start - at.start, own.stop - at.start) for own, at in pairs)
        return np.asarray(kept[1][place])

    def _block_around(self, box: Box) -> Box:
        if not self._chunks:
            return box
        block = tuple(
            slice(own.start - own.start % step, min(own.stop + -own.stop % step, size))
            for own, step, size in zip(box, self._chunks, self.shape, strict=True)
        )
        size = math.prod(each.stop - each.start for each in block) * self.dtype.itemsize
        return block if size <= _MAX_BLOCK_BYTES else box


def _is_within(inner: slice, outer: slice) -> bool:
    return bool(outer.start <= inner.start and inner.stop <= outer.stop)
