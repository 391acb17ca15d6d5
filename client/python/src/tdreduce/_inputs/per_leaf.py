"""What some leaves bring along: nulls, which join the mask, and names for their dims."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError
from .containers import MAPPING, Batch
from .frameworks import LAZY
from .lazy import Box, LazyTensor
from .named import NamedArray
from .selection import KeyPath, spell
from .tree import Leaf, Node, Tree, Withheld, leaves

# Takes an operand's tensor, the input's leaf that it serves, and the batch it is matched with.
_Fit = Callable[[Leaf, Leaf, Batch], Leaf]


def _fit_each(
    name: str, operand: Tree, data: Tree, fit: _Fit, batch: Batch | None = None, path: KeyPath = ()
) -> Tree:
    """The operand with a tensor for each leaf. A misfit stays, for the engine to refuse."""
    if isinstance(data, Leaf):
        try:
            return fit(operand, data, batch or Batch()) if isinstance(operand, Leaf) else operand
        except InvalidArgumentError as error:
            where = f"{name}, for key {spell(path)}" if path else name
            raise type(error)(f"{where}: {error}") from None
    twins = data.sent()
    own = dict.fromkeys(twins, operand) if isinstance(operand, Leaf) else operand.sent()
    if batch is None or isinstance(operand, Node):
        batch = data.batch
    entries: dict[Hashable, Tree | Withheld] = {
        key: _fit_each(name, entry, twins[key], fit, batch, (*path, key)) if key in twins else entry
        for key, entry in own.items()
    }
    return Node(MAPPING, None, Batch(), entries)


def _validity(leaf: Leaf) -> LazyTensor | None:
    return leaf.tensor.validity() if isinstance(leaf.tensor, LazyTensor) else None


def leave_out_nulls(data: Tree, mask: Tree | None) -> Tree | None:
    """The mask that also leaves out the input's nulls."""
    if not any(leaf.framework.is_lazy and _validity(leaf) for leaf in leaves(data)):
        return mask
    everything = Leaf.of(np.array(True))

    def fit(own: Leaf, leaf: Leaf, batch: Batch) -> Leaf:
        if (valid := _validity(leaf)) is None:
            return own
        both = valid if own is everything else _Both(valid, own, len(batch.size))
        return Leaf(LAZY, both, "bool", leaf.shape)

    return _fit_each("mask", everything if mask is None else mask, data, fit)


class _Both(LazyTensor):
    """True where a column is not null and the caller's mask is set."""

    def __init__(self, valid: LazyTensor, mask: Leaf, batch_rank: int) -> None:
        self.shape, self.dtype = valid.shape, valid.dtype
        self._valid, self._mask = valid, mask
        sizes = zip(mask.shape, self.shape, strict=False)
        fits_only_rows = len(mask.shape) == 1 and mask.shape[0] not in self.shape[1:]
        has_one_layout = fits_only_rows or len(mask.shape) in (0, batch_rank, len(self.shape))
        if not (has_one_layout and all(own in (1, size) for own, size in sizes)):
            raise InvalidArgumentError(
                f"the shape {list(mask.shape)} does not go with a column that has nulls and the "
                f"shape {list(self.shape)}; give it that shape, with 1 on the dims that repeat"
            )

    def read(self, box: Box) -> NDArray[Any]:
        sizes = zip(box, self._mask.shape, strict=False)
        own = tuple(slice(0, 1) if size == 1 else each for each, size in sizes)
        mask = np.asarray(self._mask.read(own or None))
        spread = mask.reshape(mask.shape + (1,) * (len(box) - mask.ndim))
        both: NDArray[Any] = self._valid.read(box) & spread.astype(bool, copy=False)
        return both


def _names_in(dim: Any) -> list[str]:
    names = dim if isinstance(dim, list | tuple) else [dim]
    return list(names) if all(isinstance(name, str) for name in names) else []


def _named_leaves(tree: Tree, names: list[str]) -> list[Leaf]:
    """All leaves, if the names are meant for xarray's dims, and otherwise none."""
    if not names or (isinstance(tree, Node) and set(names) <= set(tree.batch.names)):
        return []
    found = list(leaves(tree))
    # What an expression computes is a subclass, whose tensor only shows its kind.
    if not all(type(leaf) is Leaf and isinstance(leaf.tensor, NamedArray) for leaf in found):
        return []
    is_scope = names in (["batch"], ["feature"])
    return [] if is_scope and all(names[0] not in x.tensor.dims for x in found) else found


def align_dims(tree: Tree, dim: Any) -> None:
    """If `dim` names them, gives all leaves the same dims, so that each name has one position."""
    found = _named_leaves(tree, _names_in(dim))
    by_rank = sorted(found, key=lambda leaf: -len(leaf.shape))
    dims = dict.fromkeys(name for leaf in by_rank for name in leaf.tensor.dims)
    for leaf in found:
        leaf.tensor = leaf.tensor.along(tuple(dims))
        leaf.shape = leaf.tensor.shape


def named_dims(tree: Tree, dim: Any) -> tuple[int, ...] | None:
    """The positions of the dims of xarray that `dim` names, if that is what it does."""
    names = _names_in(dim)
    orders = {leaf.tensor.dims for leaf in _named_leaves(tree, names)}
    if not orders:
        return None
    if len(orders) > 1:
        raise InvalidArgumentError(
            "the arrays have different dims, which only the dim of a whole reducing call can name"
        )
    dims = orders.pop()
    for name in names:
        if name not in dims:
            raise InvalidArgumentError(f"no dim is named {name!r}; the names are {list(dims)}")
    return tuple(map(dims.index, names))


def check_same_dims(first: Tree | Withheld | None, later: Tree | Withheld) -> None:
    """Batches are joined by position, where xarray would match the names of their dims."""
    if isinstance(first, Node) and isinstance(later, Node):
        for key, entry in later.entries.items():
            check_same_dims(first.entries.get(key), entry)
    elif isinstance(first, Leaf) and isinstance(later, Leaf):
        one, other = first.tensor, later.tensor
        if isinstance(one, NamedArray) and isinstance(other, NamedArray) and one.dims != other.dims:
            raise InvalidArgumentError(
                f"its dims are {list(other.dims)}, but were {list(one.dims)}; transpose it"
            )


def check_broadcast_dims(inputs: Tree) -> None:
    """An expression broadcasts from the last dim, where xarray would match the names."""
    orders = {x.tensor.dims for x in leaves(inputs) if isinstance(x.tensor, NamedArray)}
    longest = max(orders, key=len, default=())
    for dims in orders:
        if longest[len(longest) - len(dims) :] != dims:
            raise InvalidArgumentError(
                f"an expression goes by position, so the dims {list(dims)} would not meet those "
                f"of their names in {list(longest)}; align the arrays with xarray.broadcast"
            )


def align_operand(name: str, operand: Tree, data: Tree) -> Tree:
    """A DataArray lies on another by the names of its dims."""
    if not any(isinstance(leaf.tensor, NamedArray) for leaf in leaves(operand)):
        return operand

    def fit(own: Leaf, leaf: Leaf, batch: Batch) -> Leaf:
        if not (isinstance(own.tensor, NamedArray) and isinstance(leaf.tensor, NamedArray)):
            return own
        tensor = own.tensor.laid_on(leaf.tensor)
        return dataclasses.replace(own, tensor=tensor, shape=tensor.shape)

    return _fit_each(name, operand, data, fit)
