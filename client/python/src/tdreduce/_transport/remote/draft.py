"""Lays out a message around its tensors, so that its size is known before they are read."""

import functools
import math
from collections.abc import Hashable, Mapping

from ..._inputs.containers import Batch
from ..._inputs.dtypes import DTYPES
from ..._inputs.selection import key_text
from ..._inputs.tree import Leaf, Node, Tree, Withheld
from .files import files_of
from .framing import join, opening, tag
from .schema import DTYPE, Message, message

_VALUE_TENSOR = tag("Value", "tensor")
_VALUE_DICT = tag("Value", "dict")
_VALUE_FILES = tag("Value", "files")
_TENSOR_DATA = tag("Tensor", "data")
_DICT_ENTRY = tag("TensorDict", "entries")
_ENTRY_KEY = tag("Entry", "key")
_ENTRY_VALUE = tag("Entry", "value")


class Draft:
    """The message `rest`, as if each Value or Tensor field that `trees` names held its tree.

    For a field of NamedInputs, the tree is a dict of them.
    """

    def __init__(self, rest: Message, trees: Mapping[str, Tree], *, with_elements: bool) -> None:
        self._with_elements = with_elements
        head: bytes = rest.SerializeToString()
        self._parts: list[bytes | Leaf] = [head]  # A Leaf stands for its elements.
        self.size = len(head)
        for field, tree in trees.items():
            own = tag(rest.DESCRIPTOR.name, field)
            kind = rest.DESCRIPTOR.fields_by_name[field].message_type.name
            if kind == "Tensor" and (files := files_of(tree)) is not None:
                self.size += self._files((tag(rest.DESCRIPTOR.name, f"{field}_files"),), files)
            elif kind == "Tensor" and isinstance(tree, Leaf):
                self.size += self._tensor((own,), tree)
            elif kind == "NamedInput" and isinstance(tree, Node):
                self.size += self._entries(own, tree)  # It has the field numbers of an Entry.
            else:
                self.size += self._value(own, tree)

    def encode(self, compute_field: str | None = None) -> bytes:
        """The message alone, or as that field of a ComputeRequest."""
        head = opening(tag("ComputeRequest", compute_field), self.size) if compute_field else b""
        parts = [(p.read(), p.dtype) if isinstance(p, Leaf) else p for p in self._parts]
        return join([head, *parts], len(head) + self.size)

    # Each of these adds a field, and returns its size.

    def _tensor(self, tags: tuple[bytes, ...], leaf: Leaf) -> int:
        """The tensor is nested in the fields that `tags` lists, innermost first."""
        head, data_size = _tensor_head(tags, leaf.dtype, leaf.shape, self._with_elements)
        self._parts.append(head)
        if self._with_elements:
            self._parts.append(leaf)
        return len(head) + data_size

    def _files(self, tags: tuple[bytes, ...], files: Message) -> int:
        field: bytes = files.SerializeToString()
        for own in tags:
            field = opening(own, len(field)) + field
        self._parts.append(field)
        return len(field)

    def _value(self, own: bytes, tree: Tree) -> int:
        if (files := files_of(tree)) is not None:
            return self._files((_VALUE_FILES, own), files)
        if isinstance(tree, Leaf):
            return self._tensor((_VALUE_TENSOR, own), tree)
        slot = len(self._parts)
        self._parts.append(b"")
        size = self._entries(_DICT_ENTRY, tree)
        head = _dict_head(tree.batch)
        head = opening(_VALUE_DICT, len(head) + size) + head
        self._parts[slot] = head = opening(own, len(head) + size) + head
        return len(head) + size

    def _entries(self, own: bytes, node: Node) -> int:
        size = 0
        for key, entry in node.entries.items():
            if not isinstance(entry, Withheld):
                size += self._entry(own, key, entry)
        return size

    def _entry(self, own: bytes, key: Hashable, tree: Tree) -> int:
        slot = len(self._parts)
        self._parts.append(b"")
        size = self._value(_ENTRY_VALUE, tree)
        text = key_text(key).encode()
        head = opening(_ENTRY_KEY, len(text)) + text
        self._parts[slot] = head = opening(own, len(head) + size) + head
        return len(head) + size


@functools.lru_cache(maxsize=4096)
def _tensor_head(
    tags: tuple[bytes, ...], dtype: str, shape: tuple[int, ...], with_elements: bool
) -> tuple[bytes, int]:
    """Nested fields up to their tensor's elements, and the size of those."""
    head = message("Tensor")(dtype=DTYPE.numbers[dtype], shape=shape).SerializeToString()
    size = 0
    if with_elements:
        size = abs(math.prod(shape)) * DTYPES[dtype].itemsize
        head += opening(_TENSOR_DATA, size)
    for own in tags:
        head = opening(own, len(head) + size) + head
    return head, size


@functools.lru_cache
def _dict_head(batch: Batch) -> bytes:
    names = [name or "" for name in batch.names]
    head: bytes = message("TensorDict")(batch_size=batch.size, dim_names=names).SerializeToString()
    return head
