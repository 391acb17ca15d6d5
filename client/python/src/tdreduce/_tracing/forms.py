"""The form of a node's value: its keys, shapes, batch sizes and kinds of Python object.

The server decides every result. Forms let a function ask for `x.shape`, give `dim` and `@` their
meaning, and tell what to make of the reply.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence

from .._containers import Batch
from .._errors import InvalidArgumentError
from .._frameworks import NUMPY
from .._lists import LISTS
from .._tree import Leaf, Node, Tree, Withheld

Shape = tuple[int, ...]


class Computed(Leaf):
    """A tensor that the server computes. `tensor` is one of its kind; `dtype` is "" if unknown."""


def computed(sources: Iterable[Leaf], shape: Shape, dtype: str = "") -> Computed:
    """Of the first source's kind, except that lists give way to NumPy, and NumPy to the others."""
    kind = min(
        sources, key=lambda leaf: (leaf.framework is LISTS, leaf.framework is NUMPY), default=None
    )
    if kind is None:
        return Computed(NUMPY, None, dtype, shape)
    return Computed(kind.framework, kind.tensor, dtype, shape)


def tensors(node: Node) -> dict[Hashable, Tree]:
    """The entries that the server knows of."""
    return {key: entry for key, entry in node.entries.items() if not isinstance(entry, Withheld)}


def wrap_dim(dim: int, rank: int) -> int:
    if not -rank <= dim < rank:
        raise InvalidArgumentError(f"dim {dim} is out of range for {rank} dims")
    return dim % rank


def each_leaf(
    form: Tree,
    new_leaf: Callable[[Leaf, Batch], Leaf],
    new_batch: Callable[[Node], Batch] | None = None,
    batch: Batch = Batch(),  # noqa: B008  It is immutable.
) -> Tree:
    """`new_leaf` is also given the batch dims of the leaf's dict. Without `new_batch` rows stay."""
    if isinstance(form, Leaf):
        return new_leaf(form, batch)
    entries: dict[Hashable, Tree | Withheld] = {}
    for key, entry in form.entries.items():
        if not isinstance(entry, Withheld):
            entries[key] = each_leaf(entry, new_leaf, new_batch, form.batch)
        elif new_batch is None or form.container.is_plain:  # A TensorDict's labels go by row.
            entries[key] = entry
    return Node(form.container, form.source, new_batch(form) if new_batch else form.batch, entries)


def retyped(form: Tree, dtype: str | None) -> Tree:
    """The same shapes, and with None the same dtypes."""
    return each_leaf(form, lambda leaf, _: computed([leaf], leaf.shape, dtype or leaf.dtype))


def broadcast(shapes: Sequence[Shape]) -> Shape:
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(larger := set(sizes) - {1}) > 1:
            spelled = " and ".join(str(list(shape)) for shape in shapes)
            raise InvalidArgumentError(f"the shapes {spelled} do not broadcast")
        result.append(larger.pop() if larger else 1)
    return tuple(reversed(result))


def elementwise(operands: Sequence[Tree], dtype: str) -> Tree:
    return _elementwise([(operand, None) for operand in operands], Batch(), dtype)


def _elementwise(operands: Sequence[tuple[Tree, Batch | None]], batch: Batch, dtype: str) -> Tree:
    """Each operand comes with the batch dims of its dict, if it stands in one."""
    dicts = [form for form, _ in operands if isinstance(form, Node)]
    if not dicts:
        found = [(form, own) for form, own in operands if isinstance(form, Leaf)]
        rank = max((len(leaf.shape) for leaf, _ in found), default=0)
        shapes = [_lined_up(leaf.shape, own, batch, rank) for leaf, own in found]
        return computed((leaf for leaf, _ in found), broadcast(shapes), dtype)

    model = max(dicts, key=lambda node: len(node.batch.size))
    for other in dicts:
        for key in tensors(model).keys() ^ tensors(other).keys():
            raise InvalidArgumentError(f"only one of the dicts has the key {key!r}")
    batch = Batch(broadcast([node.batch.size for node in dicts]), model.batch.names)
    entries = dict(model.entries)
    for key in tensors(model):
        below = [
            (entry, form.batch) if isinstance(form, Node) else (form, own)
            for form, own in operands
            for entry in [form.entries[key] if isinstance(form, Node) else form]
            if not isinstance(entry, Withheld)
        ]
        entries[key] = _elementwise(below, batch, dtype)
    return Node(model.container, model.source, batch, entries)


def _lined_up(shape: Shape, own: Batch | None, batch: Batch, rank: int) -> Shape:
    if shape and len(shape) <= len((own or batch).size):
        return shape + (1,) * (rank - len(batch.size))
    return shape


def reshaped(form: Tree, shape: Shape) -> Tree:
    def new_leaf(leaf: Leaf, _: Batch) -> Leaf:
        count, known = math.prod(leaf.shape), -math.prod(shape)
        sizes = shape
        if shape.count(-1) == 1 and known > 0:
            sizes = tuple(count // known if size == -1 else size for size in shape)
        if math.prod(sizes) != count or min(sizes, default=0) < 0:
            raise InvalidArgumentError(f"the shape {list(leaf.shape)} cannot become {list(shape)}")
        return computed([leaf], sizes, leaf.dtype)

    return each_leaf(form, new_leaf, lambda node: Batch())


def unsqueezed(form: Tree, dim: int) -> Tree:
    def new_leaf(leaf: Leaf, _: Batch) -> Leaf:
        place = wrap_dim(dim, len(leaf.shape) + 1)
        return computed([leaf], (*leaf.shape[:place], 1, *leaf.shape[place:]), leaf.dtype)

    return each_leaf(form, new_leaf, lambda node: Batch())


def gathered(form: Tree, index: Shape) -> Tree:
    def new_leaf(leaf: Leaf, _: Batch) -> Leaf:
        return computed([leaf], index + leaf.shape[len(index) :], leaf.dtype)

    def new_batch(node: Node) -> Batch:
        size = node.batch.size
        return Batch((index + size[len(index) :])[: len(size)], node.batch.names)

    return each_leaf(form, new_leaf, new_batch)
