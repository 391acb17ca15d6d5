"""Serializes requests, copying the elements of a tensor only once, whatever its layout.

protobuf would copy them three times: into `bytes`, into the message, and into the output. So the
framing of Values is written here, and a single `join` gathers it with the caller's own memory.
"""

import functools
import io
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..._errors import LimitExceededError
from ..._inputs.containers import Batch
from ..._inputs.dtypes import WIRE_DTYPES
from ..._inputs.tree import Leaf, Node, Tree, Withheld, key_text
from .schema import DTYPE, Message, message

# Neither protobuf nor gRPC goes further.
_MAX_MESSAGE_BYTES = 2**31 - 1
_LENGTH_DELIMITED = 2


class Draft:
    """A request that is laid out, but whose elements are not yet touched."""

    def __init__(
        self,
        request: Message,
        inputs: Mapping[str, Tree],
        *,
        with_elements: bool = True,
        within: tuple[str, str] | None = None,
    ) -> None:
        """Lays out `request` as if the Value and Tensor fields that `inputs` names held those.

        For a field of NamedInputs, the tree is a dict of them. `within` names a message and its
        field, if the request is to be wrapped in that.
        """
        writer = _Writer(with_elements)
        rest: bytes = request.SerializeToString()
        writer.parts.append(rest)
        size = len(rest)
        for field, tree in inputs.items():
            tag = _tag(request.DESCRIPTOR.name, field)
            kind = request.DESCRIPTOR.fields_by_name[field].message_type.name
            if kind == "Tensor" and isinstance(tree, Leaf):
                size += writer.tensor((tag,), tree)
            elif kind == "NamedInput" and isinstance(tree, Node):
                size += writer.entries(tag, tree)  # A NamedInput has the field numbers of an Entry.
            else:
                size += writer.value(tag, tree)
        opening = _opening(_tag(*within), size) if within else b""
        self._parts: list[bytes | Leaf] = [opening, *writer.parts]
        self.size = len(opening) + size

    def encode(self) -> bytes:
        if self.size > _MAX_MESSAGE_BYTES:
            raise LimitExceededError(
                f"the request takes {self.size} bytes; a message holds at most {_MAX_MESSAGE_BYTES}"
            )
        parts: list[Any] = []
        is_ready = True
        for part in self._parts:
            if isinstance(part, Leaf):
                array, dtype = part.framework.to_numpy(part.tensor), WIRE_DTYPES[part.dtype]
                if array.flags.c_contiguous and array.dtype == dtype:
                    parts.append(array)
                else:
                    parts.append((array, dtype))
                    is_ready = False
            else:
                parts.append(part)
        return b"".join(parts) if is_ready else _gather(parts, self.size)


def _gather(parts: list[Any], size: int) -> bytes:
    """`join`, where a part may also be an array and the dtype that it is to be stored in."""
    message = io.BytesIO(bytes(size))  # It lends its bytes for writing, and then parts with them.
    for part in parts:
        if isinstance(part, tuple):
            array, dtype = part
            with message.getbuffer() as memory:
                np.ndarray(array.shape, dtype, memory, message.tell())[...] = array
            message.seek(array.size * dtype.itemsize, io.SEEK_CUR)
        else:
            message.write(part)
    return message.getvalue()


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def _tag(message_name: str, field: str) -> bytes:
    number = message(message_name).DESCRIPTOR.fields_by_name[field].number
    return _varint(number << 3 | _LENGTH_DELIMITED)


@functools.lru_cache(maxsize=4096)
def _opening(tag: bytes, size: int) -> bytes:
    """What stands before a field's `size` bytes."""
    return tag + _varint(size)


_VALUE_TENSOR = _tag("Value", "tensor")
_VALUE_DICT = _tag("Value", "dict")
_TENSOR_DATA = _tag("Tensor", "data")
_DICT_ENTRY = _tag("TensorDict", "entries")
_ENTRY_KEY = _tag("Entry", "key")
_ENTRY_VALUE = _tag("Entry", "value")


class _Writer:
    """Lists the pieces of a message. A Leaf stands for its elements, which are not yet touched."""

    def __init__(self, with_elements: bool) -> None:
        self._with_elements = with_elements
        self.parts: list[bytes | Leaf] = []

    def tensor(self, tags: tuple[bytes, ...], leaf: Leaf) -> int:
        """Adds a Tensor within the given fields, innermost first, and returns their size."""
        head, data_size = _tensor_head(tags, leaf.dtype, leaf.shape, self._with_elements)
        self.parts.append(head)
        if self._with_elements:
            self.parts.append(leaf)
        return len(head) + data_size

    def value(self, tag: bytes, tree: Tree) -> int:
        """Adds a Value field, and returns its size."""
        if isinstance(tree, Leaf):
            return self.tensor((_VALUE_TENSOR, tag), tree)

        parts = self.parts
        dict_slot = len(parts)
        parts.append(b"")
        size = self.entries(_DICT_ENTRY, tree)
        head = _dict_head(tree.batch)
        head = _opening(_VALUE_DICT, len(head) + size) + head
        parts[dict_slot] = head = _opening(tag, len(head) + size) + head
        return len(head) + size

    def entries(self, tag: bytes, node: Node) -> int:
        """Adds a repeated Entry field, and returns its size."""
        size = 0
        for key, entry in node.entries.items():
            if not isinstance(entry, Withheld):
                size += self._entry(tag, key, entry)
        return size

    def _entry(self, tag: bytes, key: Hashable, tree: Tree) -> int:
        slot = len(self.parts)
        self.parts.append(b"")
        size = self.value(_ENTRY_VALUE, tree)
        text = key_text(key)
        head = _opening(_ENTRY_KEY, len(text)) + text
        self.parts[slot] = head = _opening(tag, len(head) + size) + head
        return len(head) + size


@functools.lru_cache(maxsize=4096)
def _tensor_head(
    tags: tuple[bytes, ...], dtype: str, shape: tuple[int, ...], with_elements: bool
) -> tuple[bytes, int]:
    """Nested fields up to their tensor's elements, and the size of those."""
    head = message("Tensor")(dtype=DTYPE.numbers[dtype], shape=shape).SerializeToString()
    size = 0
    if with_elements:
        size = abs(math.prod(shape)) * WIRE_DTYPES[dtype].itemsize
        head += _opening(_TENSOR_DATA, size)
    for tag in tags:
        head = _opening(tag, len(head) + size) + head
    return head, size


@functools.lru_cache
def _dict_head(batch: Batch) -> bytes:
    names = [name or "" for name in batch.names]
    head: bytes = message("TensorDict")(batch_size=batch.size, dim_names=names).SerializeToString()
    return head
