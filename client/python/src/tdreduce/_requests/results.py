"""Turns a result into the kind of object that the caller passed in."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError
from .._inputs.classes import derives_from
from .._inputs.containers import MAPPING, Batch, Container
from .._inputs.frameworks import NUMPY
from .._inputs.named import NamedArray
from .._inputs.selection import key_text
from .._inputs.tree import Leaf, Node, Tree, Withheld, leaves
from .labels import DimRule, LabelRule
from .plain import Result, ResultDict


@dataclasses.dataclass(kw_only=True)
class ResultBuilder:
    with_elements: bool = True
    """Without elements, it gives TensorSpecs in plain dicts."""
    key_transform: Callable[[Any], Any] | None = None
    labels: LabelRule | None = None
    """None if the result has the input's rows, so that entries that are not tensors fit it."""
    dims: DimRule | None = None
    """None if the names of a leaf's dims say nothing about the result's."""
    grouped: bool = False
    """The result's keys are those of groups of leaves, or otherwise not known beforehand."""
    with_withheld: bool = True
    """Whether entries that are not tensors reappear."""

    def build(self, result: Result, like: Tree) -> Any:
        if not isinstance(result, (np.ndarray, Leaf)):
            if isinstance(result, ResultDict) and isinstance(like, Node):
                return self._dict(result, like)
            return result  # It is a TensorSpec, or lazy.
        if isinstance(like, Leaf):
            if self.dims and type(like.tensor) is NamedArray:
                return self.dims.label(_on_host(result), like.tensor)
            return like.like_this(result)
        first = next(leaves(like), None)
        return first.like_this(result) if first else NUMPY.from_numpy(_on_host(result), None)

    def _dict(self, result: ResultDict, like: Node) -> Any:
        container, batch = like.container if self.with_elements else MAPPING, result.batch
        if self.grouped:
            entries = dict(self._groups(result, like))
        else:
            entries = dict(self._entries(result, like, container))
        if self.key_transform is not None:
            return _build(_rename(entries, self.key_transform), container, batch, like.source)
        return container.build(entries, batch, like.source)

    def _entries(
        self, result: ResultDict, like: Node, container: Container
    ) -> Iterator[tuple[Hashable, Any]]:
        for key, entry in like.entries.items():
            if not isinstance(entry, Withheld):
                if (own := result.entries.get(key_text(key))) is not None:  # A gradient lacks some.
                    yield key, self.build(own, entry)
            elif not self.with_withheld:
                continue
            elif self.labels is None or container.is_plain:
                yield key, entry.value
            elif derives_from(type(entry.value), "tensordict", "NonTensorStack"):
                yield key, self.labels.merge(entry.value, like, result.batch)
            else:
                yield key, container.carry_over(entry.value, result.batch)

    def _groups(self, result: ResultDict, like: Node) -> Iterator[tuple[Hashable, Any]]:
        sent = {key_text(key): (key, entry) for key, entry in like.sent().items()}
        for text, own in result.entries.items():
            # A key that is not in the input is the start of several that are.
            key, entry = sent.get(text, (text, like))
            is_alike = isinstance(entry, Node) or not isinstance(own, ResultDict)
            yield key, self.build(own, entry if is_alike else like)


def _on_host(result: NDArray[Any] | Leaf) -> NDArray[Any]:
    return result.read() if isinstance(result, Leaf) else result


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
