"""The boxes of a Compute call: slices those that the server wants, and stores those it sends."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import LimitExceededError
from ..._inputs.dtypes import DTYPES
from ..._inputs.lazy import Box
from ..._inputs.tree import Leaf
from .decode import parse, read_dtype
from .framing import Part, ProtocolError, fields, join, opening, tag
from .schema import Message

_BOXES = tag("ComputeRequest", "boxes")
_BOX = tag("Boxes", "boxes")
_DATA = tag("Boxes", "data")
_PRIME = 2**61 - 1

_Shape = tuple[int, ...]


def answer(wanted: memoryview, tensors: Sequence[Leaf]) -> tuple[bytes, int]:
    """The ComputeRequest that fills in a serialized Boxes, and the size of its elements."""
    parts: list[Part] = []
    size = 0
    for box in parse("Boxes", wanted).boxes:
        leaf, start, shape = _locate(box, tensors, "it asked for")
        parts.append((leaf.read(_slices(start, shape, leaf.shape)), leaf.dtype))
        size += math.prod(shape) * DTYPES[leaf.dtype].itemsize
    head = bytes(wanted) + opening(_DATA, size)
    head = opening(_BOXES, len(head) + size) + head
    return join([head, *parts], len(head) + size), size


class ResultArrays:
    """The tensors of a ResultOutline, as they fill up."""

    def __init__(self) -> None:
        self._arrays: list[NDArray[Any]] = []
        self._unwritten: list[int] = []

    def allocate(self, tensor: Message) -> NDArray[Any]:
        shape, dtype = tuple(tensor.shape[:]), read_dtype(tensor)
        if min(shape, default=0) < 0:
            raise ProtocolError(f"a result has the shape {list(shape)}")
        try:
            array = np.empty(shape, DTYPES[dtype])
        except (MemoryError, ValueError):
            raise LimitExceededError(
                f"a result of shape {list(shape)} and dtype {dtype} is more than this process "
                "can hold"
            ) from None
        self._arrays.append(array)
        self._unwritten.append(_fingerprint((0,) * len(shape), shape))
        return array

    def store(self, results: memoryview) -> None:
        """Takes a serialized Boxes, whose elements go straight to their places."""
        boxes, data = _split(results)
        offset = 0
        for box in boxes:
            array, start, shape = _locate(box, self._arrays, "it sent")
            end = offset + math.prod(shape) * array.itemsize
            if end > len(data):
                raise ProtocolError("it sent too few bytes for its boxes")
            sent = np.ndarray(shape, array.dtype.newbyteorder("<"), data, offset)
            array[_slices(start, shape, array.shape) or ...] = sent
            self._unwritten[box.tensor] -= _fingerprint(start, shape)
            offset = end
        if offset < len(data):
            raise ProtocolError("it sent too many bytes for its boxes")

    def check_complete(self) -> None:
        for number, unwritten in enumerate(self._unwritten):
            if unwritten % _PRIME:
                raise ProtocolError(f"it did not send each element of result tensor {number} once")


def _split(boxes: memoryview) -> tuple[Iterable[Message], memoryview]:
    """The Box messages of a Boxes, and a view of its data."""
    own = list(fields(boxes))
    data = [value for key, value in own if key == _DATA] or [boxes[:0]]
    return [parse("Box", value) for key, value in own if key == _BOX], data[-1]


def _locate(box: Message, tensors: Sequence[Any], deed: str) -> tuple[Any, _Shape, _Shape]:
    """The tensor that a Box lies within, and the box's start and shape."""
    number, start, shape = box.tensor, tuple(box.start[:]), tuple(box.shape[:])
    if not 0 <= number < len(tensors):
        raise ProtocolError(f"{deed} a box of tensor {number}, but there are {len(tensors)}")
    whole = tensors[number].shape
    if not _is_within(start, shape, whole):
        raise ProtocolError(
            f"{deed} a box of shape {list(shape)} at {list(start)}, which is not within tensor "
            f"{number} of shape {list(whole)}"
        )
    return tensors[number], start, shape


@functools.lru_cache(maxsize=1024)
def _is_within(start: _Shape, shape: _Shape, whole: _Shape) -> bool:
    return len(start) == len(shape) == len(whole) and all(
        0 <= first < first + size <= end
        for first, size, end in zip(start, shape, whole, strict=True)
    )


def _slices(start: _Shape, shape: _Shape, whole: _Shape) -> Box | None:
    """None for all of the tensor."""
    if shape == whole:
        return None
    return tuple(slice(first, first + size) for first, size in zip(start, shape, strict=True))


@functools.lru_cache(maxsize=1024)
def _fingerprint(start: _Shape, shape: _Shape) -> int:
    """A number that adds up over the parts of a box, modulo a prime.

    It is a multiple of the sum of one power for each element, so an element that is sent twice does
    not make up for one that is missing, as it would in a count.
    """
    product = 1
    for dim, (first, size) in enumerate(zip(start, shape, strict=True)):
        base = 1_000_003 + 2 * dim
        product = product * (pow(base, first + size, _PRIME) - pow(base, first, _PRIME)) % _PRIME
    return product
