"""The form of a node's value: its keys, shapes, batch sizes and kinds of Python object.

The server decides every result. Forms let a function ask for `x.shape`, give `dim` and `@` their
meaning, and tell what to make of the reply.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.containers import Batch
from .._inputs.frameworks import NUMPY
from .._inputs.lists import LISTS
from .._inputs.tree import Leaf, Node, Tree, Withheld, leaves

Shape = tuple[int, ...]


class Computed(Leaf):
    """A tensor that the server computes. `tensor` is one of its kind; `dtype` is "" if unknown."""


def computed(sources: Iterable[Leaf], shape: Shape, dtype: str = "") -> Computed:
    """A leaf of the first source's library. Lists give way to NumPy, and NumPy to the others."""
    kind = min(
        sources, key=lambda leaf: (leaf.framework is LISTS, leaf.framework is NUMPY), default=None
    )
    if kind is None:
        return Computed(NUMPY, None, dtype, shape)
    return Computed(kind.framework, kind.tensor, dtype, shape)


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
    """The same shapes with another dtype. None keeps each leaf's own."""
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
    roots = [form.batch.size if isinstance(form, Node) else None for form in operands]

    def walk(forms: Sequence[Tree], holders: Sequence[Batch]) -> Tree:
        if not (dicts := [form for form in forms if isinstance(form, Node)]):
            found = [form for form in forms if isinstance(form, Leaf)]
            shapes = _lined_up([leaf.shape for leaf in found], holders, roots)
            return computed(found, broadcast(list(shapes)), dtype)

        model = max(dicts, key=lambda node: len(node.batch.size))
        below = [form.sent() if isinstance(form, Node) else None for form in forms]
        keys = model.sent().keys()
        for own in below:
            for key in keys ^ (keys if own is None else own.keys()):
                raise InvalidArgumentError(f"only one of the dicts has the key {key!r}")
        batches = [form.batch if isinstance(form, Node) else Batch() for form in forms]
        entries = dict(model.entries)
        for key in keys:
            parts = [own[key] if own else form for own, form in zip(below, forms, strict=True)]
            if len({type(own[key]) is Node for own in below if own}) > 1:
                raise InvalidArgumentError(f"the key {key!r} is a tensor in only one of the dicts")
            entries[key] = walk(parts, batches)
        return Node(model.container, model.source, model.batch, entries)

    return _fitted(walk(operands, ()))


def _lined_up(
    shapes: Sequence[Shape], holders: Sequence[Batch], roots: Sequence[Shape | None]
) -> Iterator[Shape]:
    """Shapes that follow the batch dims gain the dims after them. A plain tensor has no root."""
    in_dicts = [at for at, root in enumerate(roots) if root is not None]
    widest = max(in_dicts, key=lambda at: len(shapes[at]), default=None)
    for at, shape in enumerate(shapes):
        if widest is not None and shape:
            batch = holders[widest].size if at in in_dicts else roots[widest] or ()
            if len(shape) <= min(len(batch), len(holders[at].size if at in in_dicts else shape)):
                shape += (1,) * (len(shapes[widest]) - len(batch))
        yield shape


def reshaped(form: Tree, shape: Shape) -> Tree:
    def new_shape(old: Shape) -> Shape:
        count, known = math.prod(old), -math.prod(shape)
        sizes = shape
        if shape.count(-1) == 1 and known > 0:
            sizes = tuple(count // known if size == -1 else size for size in shape)
        if math.prod(sizes) != count or min(sizes, default=0) < 0:
            raise InvalidArgumentError(f"the shape {list(old)} cannot become {list(shape)}")
        return sizes

    return _with_shapes(form, new_shape)


def unsqueezed(form: Tree, dim: int) -> Tree:
    def new_shape(old: Shape) -> Shape:
        place = wrap_dim(dim, len(old) + 1)
        return (*old[:place], 1, *old[place:])

    def new_batch(node: Node) -> Batch:
        size, names = node.batch
        if not size or not 0 <= dim <= len(size):
            return node.batch
        return Batch(new_shape(size), names and (*names[:dim], None, *names[dim:]))

    return _with_shapes(form, new_shape, new_batch)


def transposed(form: Tree, source: Shape, destination: Shape) -> Tree:
    if len(source) != len(destination):
        raise InvalidArgumentError(f"the dims {list(source)} cannot move to {list(destination)}")

    def reordered(items: tuple[Any, ...]) -> tuple[Any, ...]:
        old, new = ([wrap_dim(dim, len(items)) for dim in dims] for dims in (source, destination))
        if len(set(old)) < len(old) or len(set(new)) < len(new):
            raise InvalidArgumentError(
                f"a dim is repeated in {list(source)} or {list(destination)}"
            )
        order = [dim for dim in range(len(items)) if dim not in old]
        for place, dim in sorted(zip(new, old, strict=True)):
            order.insert(place, dim)
        return tuple(items[dim] for dim in order)

    def new_batch(node: Node) -> Batch:
        size, names = node.batch
        if all(0 <= dim < len(size) for dim in source + destination):
            return Batch(reordered(size), names and reordered(names))
        orders = [reordered(tuple(range(len(leaf.shape)))) for leaf in leaves(node)]
        moved = (place for order in orders for place, dim in enumerate(order) if place != dim)
        kept = min(moved, default=len(size))
        return Batch(size[:kept], names[:kept])

    return _with_shapes(form, reordered, new_batch)


def gathered(form: Tree, index: Shape) -> Tree:
    return _with_shapes(form, lambda old: index + old[max(len(index), 1) :])


def _with_shapes(
    form: Tree,
    new_shape: Callable[[Shape], Shape],
    new_batch: Callable[[Node], Batch] = lambda node: node.batch,
) -> Tree:
    def new_leaf(leaf: Leaf, _: Batch) -> Leaf:
        return computed([leaf], new_shape(leaf.shape), leaf.dtype)

    return _fitted(each_leaf(form, new_leaf, new_batch))


def _fitted(form: Tree) -> Tree:
    """Each dict with as many of its batch dims as its entries still agree on."""
    if isinstance(form, Leaf):
        return form
    filled = {key: _fitted(entry) for key, entry in form.sent().items() if any(leaves(entry))}
    size, names = form.batch
    shapes = [x.shape if isinstance(x, Leaf) else x.batch.size for x in filled.values()]
    columns = itertools.islice(zip(*shapes or [size], strict=False), len(size))
    fitted = tuple(sizes[0] for sizes in itertools.takewhile(lambda s: len(set(s)) == 1, columns))
    same = len(fitted) == len(size) and all(a in (1, b) for a, b in zip(size, fitted, strict=True))
    entries = form.entries | filled
    if fitted != size:
        for key, entry in form.sent().items():
            if key not in filled:  # A dict without leaves follows its parent.
                entries[key] = each_leaf(entry, lambda leaf, _: leaf, lambda _: Batch(fitted))
    return Node(form.container, form.source, Batch(fitted, names if same else ()), entries)
