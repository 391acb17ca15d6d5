"""Protobuf's framing, written here so that elements are copied only once, whatever their layout.

protobuf would copy them three times: into `bytes`, into the message, and into its output. Here a
single `join` gathers the framing with the caller's own memory.
"""

import functools
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._inputs.dtypes import DTYPES
from .schema import message

WIRE_DTYPES = {name: dtype.newbyteorder("<") for name, dtype in DTYPES.items()}

_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5

# Bytes, or elements and the dtype that they are to be sent in.
Part = bytes | tuple[NDArray[Any], str]


class ProtocolError(Exception):
    """The server's messages make no sense."""


@functools.cache
def tag(message_name: str, field: str) -> bytes:
    """The encoded tag of a field that holds bytes or a message."""
    number = message(message_name).DESCRIPTOR.fields_by_name[field].number
    return _varint(number << 3 | _LENGTH_DELIMITED)


@functools.lru_cache(maxsize=4096)
def opening(tag: bytes, size: int) -> bytes:
    """What stands before a field's `size` bytes."""
    return tag + _varint(size)


def join(parts: Sequence[Part], size: int) -> bytes:
    ready: list[Any] = []
    for part in parts:
        if isinstance(part, tuple) and not _is_wire_form(*part):
            return _convert_and_join(parts, size)
        ready.append(part[0] if isinstance(part, tuple) else part)
    return b"".join(ready)


def _is_wire_form(array: NDArray[Any], dtype: str) -> bool:
    return array.flags.c_contiguous and array.dtype == WIRE_DTYPES[dtype]


def _convert_and_join(parts: Sequence[Part], size: int) -> bytes:
    joined = io.BytesIO(bytes(size))  # It lends its bytes for writing, and then parts with them.
    for part in parts:
        if isinstance(part, tuple):
            array, dtype = part[0], WIRE_DTYPES[part[1]]
            with joined.getbuffer() as memory:
                np.ndarray(array.shape, dtype, memory, joined.tell())[...] = array
            joined.seek(array.size * dtype.itemsize, io.SEEK_CUR)
        else:
            joined.write(part)
    return joined.getvalue()


def fields(encoded: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The tag and a view of each field that holds bytes or a message. Others are passed over."""
    at = 0
    while at < len(encoded):
        key, start = _read_varint(encoded, at)
        own, wire_type = encoded[at:start], key & 7
        if wire_type == _LENGTH_DELIMITED:
            size, start = _read_varint(encoded, start)
            at = start + size
            yield bytes(own), encoded[start:at]
        elif wire_type == _VARINT:
            _, at = _read_varint(encoded, start)
        elif wire_type in (_FIXED32, _FIXED64):
            at = start + (4 if wire_type == _FIXED32 else 8)
        else:
            raise ProtocolError(f"it sent a field of the wire type {wire_type}")
    if at > len(encoded):
        raise ProtocolError("it sent a field that is cut short")


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def _read_varint(encoded: memoryview, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for count, digit in enumerate(encoded[at : at + 10]):
        number |= (digit & 0x7F) << 7 * count
        if digit < 0x80:
            return number, at + count + 1
    raise ProtocolError("it sent a number that is cut short")
