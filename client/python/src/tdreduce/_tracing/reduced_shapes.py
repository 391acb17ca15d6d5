"""The form of a reduction's result."""

import itertools
from collections.abc import Hashable, Sequence

from .._errors import InvalidArgumentError
from .._inputs.containers import Batch
from .._inputs.selection import key_text
from .._inputs.tree import Leaf, Node, Tree, Withheld, leaves
from .._ops import OPS
from .._requests.plain import Axes, ReductionSpec
from .shape_inference import Shape, computed, each_leaf, retyped, wrap_dim


def reduced(form: Tree, reduction: ReductionSpec) -> Tree:
    if OPS[reduction.op].keeps_shape:
        return each_leaf(form, lambda leaf, _: computed([leaf], leaf.shape))
    rule = _Rule(form, reduction.axes, 1 if reduction.keepdim else None, _first_dims(reduction))
    if reduction.across_leaves:
        return _typed(rule.pooled(reduction.group_depth, reduction.group_separator), reduction)
    return _typed(rule.by_leaf(), reduction)


def segmented(form: Tree, reduction: ReductionSpec, axis: Axes, count: int) -> Tree:
    if count < 0:
        raise InvalidArgumentError(f"num_segments is {count}; expected 0 or more")
    if OPS[reduction.op].keeps_shape:
        return form
    return _typed(_Rule(form, axis, count, _first_dims(reduction)).by_leaf(), reduction)


def _first_dims(reduction: ReductionSpec) -> Shape:
    return (len(reduction.quantiles),) if reduction.quantiles else ()


def _typed(form: Tree, reduction: ReductionSpec) -> Tree:
    is_bool = OPS[reduction.op].result == "bool" and not reduction.output_dtype
    return retyped(form, "bool") if is_bool else form


class _Rule:
    """What is left of `root` once the dims in `axes` are reduced."""

    def __init__(self, root: Tree, axes: Axes, size: int | None, prefix: Shape = ()) -> None:
        """Each reduced dim gets `size`, or with None goes. `prefix` is put before every shape."""
        self._root = root
        self._batch = root.batch if isinstance(root, Node) else None
        self._axes = axes
        self._size = size
        self._prefix = prefix

    def by_leaf(self) -> Tree:
        return each_leaf(self._root, self._leaf, self._new_batch)

    def pooled(self, depth: int, separator: str) -> Tree:
        if depth > 0 and isinstance(self._root, Node):
            return self._groups(self._root, depth, separator)
        return self._together(list(leaves(self._root)))

    def _dims(self, rank: int, holder: Batch) -> set[int]:
        axes = self._axes
        if axes.scope:
            batch_rank = len(self._batch.size) if self._batch else rank
            by_scope = {"batch": (0, batch_rank), "feature": (len(holder.size), rank), "none": (0,)}
            return set(range(*by_scope.get(axes.scope, (rank,))))
        if axes.names:
            names = self._batch.names if self._batch else ()
            for name in set(axes.names).difference(names):
                raise InvalidArgumentError(f"no batch dim is named {name!r}")
            return set(map(names.index, axes.names))
        if self._batch is None:
            rank = max(rank, 1)  # As in torch, a scalar takes dim 0 or -1.
        elif axes.dims:
            rank = len(self._batch.size)
        return {wrap_dim(dim, rank) for dim in axes.dims or axes.leaf_dims}

    def _left(self, shape: Shape, dims: set[int]) -> Shape:
        sizes = (self._size if dim in dims else size for dim, size in enumerate(shape))
        return self._prefix + tuple(size for size in sizes if size is not None)

    def _leaf(self, leaf: Leaf, holder: Batch) -> Leaf:
        return computed([leaf], self._left(leaf.shape, self._dims(len(leaf.shape), holder)))

    def _new_batch(self, node: Node) -> Batch:
        size, names = node.batch
        if self._axes.leaf_dims:
            each = [self._dims(len(leaf.shape), node.batch) for leaf in leaves(node)]
            dims = set.intersection(*each or [set(self._axes.leaf_dims)])
            # The batch ends at the first dim that only some of the leaves lose.
            size = size[: min(set().union(*each) - dims, default=None)]
        else:
            dims = self._dims(len(size), node.batch)
        stays = [self._size is not None or dim not in dims for dim in range(len(size))]
        names = (None,) * len(self._prefix) + tuple(itertools.compress(names, stays))
        return Batch(self._left(size, dims), names if any(names) else ())

    def _together(self, group: Sequence[Leaf]) -> Leaf:
        if not group or self._axes.scope == "all":
            return computed(group, self._prefix)
        return computed(group, self._leaf(group[0], self._batch or Batch()).shape)

    def _groups(self, node: Node, depth: int, separator: str) -> Node:
        entries: dict[Hashable, Tree | Withheld] = {}
        groups: dict[Hashable, list[Leaf]] = {}
        for key, entry in node.sent().items():
            text = key_text(key)
            parts = text.split(separator) if separator else [text]
            if len(parts) < depth and isinstance(entry, Node):
                entries[key] = self._groups(entry, depth - len(parts), separator)
            elif members := list(leaves(entry)):
                name = separator.join(parts[:depth]) if len(parts) > depth else key
                groups.setdefault(name, []).extend(members)
                entries[name] = entry  # It holds the group's place in the order.
        entries |= {name: self._together(group) for name, group in groups.items()}
        return Node(node.container, node.source, self._new_batch(node), entries)
