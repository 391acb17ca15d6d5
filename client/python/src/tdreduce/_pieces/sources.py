"""A leaf with its own mask and weights: the thing that is cut. And the way back to trees."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError
from .._inputs.containers import MAPPING, Batch
from .._inputs.dtypes import WIRE_DTYPES
from .._inputs.frameworks import NUMPY, TensorSpec
from .._inputs.tree import Leaf, Node, Tree, Withheld, key_text, spell
from .._transport.remote.schema import Message
from .boxes import ALL, Box, Shape, boxes, sizes

# The tensors of a request, by field.
Inputs = Mapping[str, Tree]
Path = tuple[Hashable, ...]
# By leaf and field, the dims on which the server has found that a mask or weights of lower rank
# may lie. Reading sources strikes out those that do not fit, for the sake of a stream's next batch.
Layouts = Mapping[tuple[Path, str], list[tuple[int, ...]]]
# Gives an operand its leaf's rank. It takes the leaf's path, the field, the operand, the number of
# the leaf's dims that the operand is matched with, and the leaf's shape.
_Align = Callable[[Path, str, Leaf, int, Shape], Leaf]

_OPERANDS = ("mask", "weights")
# No less than the tags, lengths and dtype around an entry, and than a size in a shape.
_ENTRY_BYTES = 32
_SIZE_BYTES = 6


class UnknownLayoutError(InvalidArgumentError):
    """The server has yet to say where a mask or weights of lower rank lie."""


def read_layouts(plan: Message, tree: Tree) -> Layouts:
    """`plan` is the reply to a `validate_only` call with this input."""
    if not getattr(plan, "layouts", None):
        return {}
    paths = [source.path for source in read_sources({"input": tree}) if source.planes]
    return {
        (paths[layout.leaf], field): [tuple(dims.values) for dims in getattr(layout, field)]
        for layout in plan.layouts
        for field in _OPERANDS
    }


def leaf_bytes(leaf: Leaf) -> int:
    return math.prod(leaf.shape) * WIRE_DTYPES[leaf.dtype].itemsize


def leaf_of(array: NDArray[Any], dtype: str | None = None) -> Leaf:
    return Leaf(NUMPY, array, dtype or array.dtype.name, array.shape)


def array_of(leaf: Leaf) -> NDArray[Any]:
    """A view, if the leaf is in host memory."""
    return leaf.framework.to_numpy(leaf.tensor).reshape(leaf.shape)


@dataclasses.dataclass(frozen=True, slots=True)
class Source:
    """Without planes it stands for a dict that holds no tensors, and `shape` is its batch size."""

    path: Path
    shape: Shape
    planes: Mapping[str, Leaf]
    """By field. All have the rank of `shape`, and size 1 where they are broadcast. A plane's tensor
    has the plane's sizes, give or take dims of size 1."""
    holders: tuple[Batch, ...] = ()
    """Of the dicts that lead to it, from the root."""

    @property
    def width(self) -> int:
        """The most bytes that one element takes, with its mask and weight."""
        return sum(WIRE_DTYPES[plane.dtype].itemsize for plane in self.planes.values())

    @property
    def wire_bytes(self) -> int:
        framing = sum(len(key_text(key)) + _ENTRY_BYTES for key in self.path)
        framing += _SIZE_BYTES * len(self.shape)
        return framing + sum(leaf_bytes(plane) + framing for plane in self.planes.values())

    def cut(self, box: Box) -> Source:
        shape = sizes(self.shape, box)
        if shape == self.shape:
            return self
        planes = {field: _cut(plane, box) for field, plane in self.planes.items()}
        return Source(self.path, shape, planes, self.holders)

    def rows(self, most_bytes: int) -> Iterator[Source]:
        """Cuts along dim 0, into pieces of about `most_bytes` or of one row."""
        total = sum(map(leaf_bytes, self.planes.values()))
        if total <= most_bytes or not self.shape or self.shape[0] <= 1:
            yield self
            return
        fixed = sum(leaf_bytes(plane) for plane in self.planes.values() if plane.shape[0] == 1)
        step = max(1, (most_bytes - fixed) // max(1, (total - fixed) // self.shape[0]))
        for box in boxes(self.shape, (step,), range(1, len(self.shape))):
            yield self.cut(box)

    def relabel(self, reshape: Callable[[Shape], Shape]) -> Source:
        """The same elements under a shape that adds, drops or moves dims of size 1."""
        planes = {
            field: Leaf(plane.framework, plane.tensor, plane.dtype, reshape(plane.shape))
            for field, plane in self.planes.items()
        }
        return Source(self.path, reshape(self.shape), planes, self.holders)

    def named(self, number: int) -> Source:
        """As an entry of a flat dict without a batch size."""
        return Source((str(number),), self.shape, self.planes, (Batch(),))

    def describe(self) -> str:
        shape = f"shape {list(self.shape)}"
        return f"key {spell(self.path)} of {shape}" if self.path else f"the tensor of {shape}"


def _cut(plane: Leaf, box: Box) -> Leaf:
    box = tuple(ALL if size == 1 else part for size, part in zip(plane.shape, box, strict=True))
    parts = (part for size, part in zip(plane.shape, box, strict=True) if size != 1)
    index = tuple(ALL if size == 1 else next(parts) for size in plane.tensor.shape)
    has_parts = index and not isinstance(plane.tensor, TensorSpec)  # The encoder refuses a spec.
    tensor = plane.tensor[index] if has_parts else plane.tensor
    return Leaf(plane.framework, tensor, plane.dtype, sizes(plane.shape, box))


def read_sources(inputs: Inputs, layouts: Layouts | None = None) -> list[Source]:
    """In the order of the input. It refuses the mismatches that cutting would hide."""
    return _read_sources(inputs, functools.partial(_aligned, layouts or {}))


def open_layouts(inputs: Inputs, layouts: Layouts) -> set[tuple[Path, str, Shape, Shape]]:
    """The operands of lower rank that have no layout yet, or several: the path of the leaf, the
    field, and the shapes of both."""
    found = set()

    def note(path: Path, field: str, operand: Leaf, rank: int, shape: Shape) -> Leaf:
        own = operand.shape
        with contextlib.suppress(UnknownLayoutError):
            _aligned(layouts, path, field, operand, rank, shape)
        known = sum(len(dims) == len(own) for dims in layouts.get((path, field), ()))
        if 0 < len(own) < rank and known != 1:
            found.add((path, field, own, shape))
        return operand

    _read_sources(inputs, note)
    return found


def _read_sources(inputs: Inputs, align: _Align) -> list[Source]:
    operands = {field: (inputs[field], 0) for field in _OPERANDS if field in inputs}
    return list(_sources(inputs["input"], operands, align, (), ()))


def _sources(
    tree: Tree,
    operands: Mapping[str, tuple[Tree | None, int]],
    align: _Align,
    path: Path,
    holders: tuple[Batch, ...],
) -> Iterator[Source]:
    """Each operand comes with the batch rank of the dict at which it was given."""
    where = f"key {spell(path)}: " if path else ""
    shape = tree.shape if isinstance(tree, Leaf) else tree.batch.size
    if holders and shape[: len(holders[-1].size)] != holders[-1].size:
        raise InvalidArgumentError(
            f"{where}{list(shape)} does not begin with the batch size {list(holders[-1].size)}"
        )
    if isinstance(tree, Leaf):
        planes = {"input": tree}
        for field, (operand, batch_rank) in operands.items():
            if not isinstance(operand, Leaf):
                raise InvalidArgumentError(f"{where}the {field} dict has no tensor for it")
            rank = batch_rank if len(operand.shape) <= batch_rank else len(shape)
            planes[field] = align(path, field, operand, rank, shape)
        yield Source(path, shape, planes, holders)
        return

    holders = (*holders, tree.batch)
    sent = tree.sent()
    for field, (operand, _) in operands.items():
        for key in operand.entries.keys() - sent.keys() if isinstance(operand, Node) else ():
            raise InvalidArgumentError(f"{field}: the input has no key {spell((*path, key))}")
    if not sent:
        yield Source(path, shape, {}, holders)
    for key, entry in sent.items():
        below: dict[str, tuple[Tree | None, int]] = {}
        for field, (operand, rank) in operands.items():
            if isinstance(operand, Node):
                own = operand.entries.get(key)
                holder = entry.batch if isinstance(entry, Node) else tree.batch
                below[field] = (None if isinstance(own, Withheld) else own, len(holder.size))
            else:
                below[field] = (operand, rank if path else len(shape))
        yield from _sources(entry, below, align, (*path, key), holders)


def _aligned(
    all_layouts: Layouts, path: Path, field: str, operand: Leaf, rank: int, shape: Shape
) -> Leaf:
    own = operand.shape
    is_lower = 0 < len(own) < rank
    layouts = all_layouts.get((path, field), [])
    known = [dims for dims in layouts if len(dims) == len(own)]
    known = known if is_lower else [tuple(range(len(own)))]
    fitting = {
        dims: tuple(own[dims.index(dim)] if dim in dims else 1 for dim in range(len(shape)))
        for dims in known
        if all(dim < rank and size in (1, shape[dim]) for size, dim in zip(own, dims, strict=True))
    }
    where = f"key {spell(path)}: " if path else ""
    described = f"{where}{field} of shape {list(own)}"
    if known and not fitting:
        earlier = " along the dims that it had earlier in the stream" if is_lower else ""
        raise InvalidArgumentError(
            f"{described} cannot be broadcast to {list(shape[:rank])}{earlier}"
        )
    if is_lower and fitting:
        layouts[:] = [dims for dims in layouts if dims in fitting or dims not in known]
    if len(shapes := set(fitting.values())) != 1:
        raise UnknownLayoutError(
            f"{described} cannot be cut into messages, since the batches so far do not show where "
            f"it lies; give it dims of size 1 to match {list(shape[:rank])}"
        )
    return dataclasses.replace(operand, shape=shapes.pop())


def bundles(sources: Iterable[Source], most_bytes: int) -> Iterator[list[Source]]:
    """Runs of sources that go into one message: within `most_bytes`, or else alone, and with one
    batch size for each dict."""
    bundle: list[Source] = []
    size = 0
    for source in sources:
        weight = source.wire_bytes
        if bundle and (size + weight > most_bytes or not _go_together(bundle[-1], source)):
            yield bundle
            bundle, size = [], 0
        bundle.append(source)
        size += weight
    if bundle:
        yield bundle


def _go_together(before: Source, after: Source) -> bool:
    if before.path == after.path:
        return False
    shared = 0
    while before.path[shared] == after.path[shared]:
        shared += 1
    rank = len(before.holders[shared].size)
    return before.shape[:rank] == after.shape[:rank]


def assemble(bundle: Sequence[Source], fields: Iterable[str] = ()) -> Inputs:
    """The trees that hold just these sources. They have `fields` even if no source does."""
    if not bundle[0].holders:
        return bundle[0].planes
    trees: dict[str, Node] = {}
    for field in {"input": None, **dict.fromkeys(fields), **bundle[0].planes}:
        root = trees[field] = _dict_for(bundle[0], 0, field)
        for source in bundle:
            node = root
            for depth, key in enumerate(source.path, 1):
                if depth < len(source.holders):
                    entry = node.entries.get(key)
                    if not isinstance(entry, Node):
                        entry = node.entries[key] = _dict_for(source, depth, field)
                    node = entry
                else:
                    node.entries[key] = source.planes[field]
    return trees


def _dict_for(source: Source, depth: int, field: str) -> Node:
    size, names = source.holders[depth]
    batch = Batch(source.shape[: len(size)], names) if field == "input" else Batch()
    return Node(MAPPING, None, batch, {})


def refuse_bad_weights(sources: Iterable[Source], most_elements: int) -> None:
    """Names a bad weight by its place in the whole, where the server knows only that in a piece."""
    for source in sources:
        if (plane := source.planes.get("weights")) is None:
            continue
        weights = plane.framework.to_numpy(plane.tensor)
        for start in range(0, weights.size, most_elements):
            run = weights.flat[start : start + most_elements].astype(np.float64)
            for bad in np.flatnonzero(~(np.isfinite(run) & (run >= 0)))[:1]:
                place = [int(at) for at in np.unravel_index(start + bad, weights.shape)]
                raise InvalidArgumentError(
                    f"weights for {source.describe()}: the weight at {place} is {run[bad]:g}; "
                    "expected a finite number that is not negative"
                ) from None
