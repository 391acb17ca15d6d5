"""Turns a Value of a reply into the kind of object that the caller passed in."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError
from .._inputs.classes import derives_from
from .._inputs.containers import MAPPING, Batch, Container
from .._inputs.dtypes import WIRE_DTYPES
from .._inputs.frameworks import NUMPY, TensorSpec
from .._inputs.tree import Leaf, Node, Tree, Withheld, key_text, leaves
from .._transport.remote.schema import DTYPE, Message
from .labels import Merge


def elements(tensor: Message) -> NDArray[Any]:
    """Those of a Tensor message, to be read only."""
    shape = tensor.shape[:]  # Several times faster than iterating over the field.
    return np.ndarray(shape, WIRE_DTYPES[DTYPE.name(tensor.dtype)], tensor.data)


def tensors(
    value: Message, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Message]]:
    """The Tensors of a Value message in their order, each with its keys."""
    if value.HasField("tensor"):
        yield path, value.tensor
    for entry in value.dict.entries:
        yield from tensors(entry.value, (*path, entry.key))


def result_tensors(reply: Message) -> Iterator[Message]:
    """The Tensors of all results, in their order."""
    return (tensor for result in reply.results for _, tensor in tensors(result.value))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoder:
    """Reads the answer to one question."""

    with_elements: bool
    """Without elements, it gives TensorSpecs in plain dicts."""
    key_transform: Callable[[Any], Any] | None = None
    merge: Merge | None = None
    """None if the result has the input's rows, so that entries that are not tensors fit it."""
    grouped: bool = False
    """The result's keys are those of groups of leaves, or otherwise not known beforehand."""
    arrays: Iterator[Any] | None = None
    """The result's tensors in their order, where they were put together from several replies."""

    def value(self, value: Message, like: Tree) -> Any:
        if isinstance(like, Leaf):
            return self._tensor(value.tensor, like)
        if value.HasField("tensor"):
            return self._tensor(value.tensor, next(leaves(like), None))
        return self._dict(value.dict, like)

    def _tensor(self, tensor: Message, like: Leaf | None) -> Any:
        dtype = DTYPE.name(tensor.dtype)
        if not self.with_elements:
            return TensorSpec(tensor.shape, dtype)
        # astype makes the copy that is writable and in the machine's byte order.
        array = elements(tensor).astype(dtype) if self.arrays is None else next(self.arrays)
        if not isinstance(array, np.ndarray):
            return array  # It is lazy.
        if like is None:
            return NUMPY.from_numpy(array, None)
        return like.framework.from_numpy(array, like.tensor)

    def _dict(self, result: Message, like: Node) -> Any:
        container = like.container if self.with_elements else MAPPING
        batch = Batch(tuple(result.batch_size), tuple(name or None for name in result.dim_names))
        if self.grouped:
            entries = dict(self._groups(result, like))
        else:
            entries = dict(self._entries(result, like, container, batch))
        if self.key_transform is not None:
            return _build(_rename(entries, self.key_transform), container, batch, like.source)
        return container.build(entries, batch, like.source)

    def _entries(
        self, result: Message, like: Node, container: Container, batch: Batch
    ) -> Iterator[tuple[Hashable, Any]]:
        answers = iter(result.entries)
        for key, entry in like.entries.items():
            if not isinstance(entry, Withheld):
                yield key, self.value(next(answers).value, entry)
            elif self.merge is None or container.is_plain:
                yield key, entry.value
            elif derives_from(type(entry.value), "tensordict", "NonTensorStack"):
                yield key, self.merge.labels(entry.value, like, batch)
            else:
                yield key, container.carry_over(entry.value, batch)

    def _groups(self, result: Message, like: Node) -> Iterator[tuple[Hashable, Any]]:
        sent = {key_text(key): (key, entry) for key, entry in like.sent().items()}
        for answer in result.entries:
            # A key that is not in the input is the start of several that are.
            key, entry = sent.get(answer.key.encode(), (answer.key, like))
            yield key, self.value(answer.value, entry)


class _Group(dict[Hashable, Any]):
    """A level of nesting that a key_transform made by returning a tuple."""


def _rename(entries: dict[Hashable, Any], key_transform: Callable[[Any], Any]) -> _Group:
    renamed = _Group()
    for key, value in entries.items():
        new_key = key_transform(key)
        path = list(_flatten(new_key))
        if not path or not all(name is not None and isinstance(name, Hashable) for name in path):
            raise InvalidArgumentError(f"key_transform maps {key!r} to {new_key!r}, not to a key")
        group = renamed
        for name in path[:-1]:
            if isinstance(group, _Group):
                group = group.setdefault(name, _Group())
        if not isinstance(group, _Group) or path[-1] in group:
            raise InvalidArgumentError(
                f"key_transform maps {key!r} to {new_key!r}, which collides with another key"
            )
        group[path[-1]] = value
    return renamed


def _flatten(key: Any) -> Iterator[Any]:
    if isinstance(key, tuple):
        for part in key:
            yield from _flatten(part)
    else:
        yield key


def _build(group: _Group, container: Container, batch: Batch, like: Any) -> Any:
    entries = {
        key: _build(value, container, batch, like) if isinstance(value, _Group) else value
        for key, value in group.items()
    }
    return container.build(entries, batch, like)
