"""What travels beside the input: masks, weights, indices and scatter's src."""

import dataclasses
from collections.abc import Iterable, Mapping
from itertools import filterfalse
from typing import Any

from .._errors import InvalidArgumentError
from .._pieces.sources import Source, refuse_bad_weights
from .containers import FIELDS, Batch
from .frameworks import DASK, NUMPY, TensorSpec
from .options import integers
from .tree import Leaf, Node, Tree, Withheld, find_container, leaves, read_tree

_WEIGHTS_CHECKED_AT_ONCE = 1 << 18


def read_operand(name: str, value: Any, like: Tree | Withheld | None) -> Tree:
    """A tensor, or a dict with the keys of `like`, less those of the input that are not sent."""
    container = find_container(value, isinstance(like, Node) and like.container is FIELDS)
    if not container or not isinstance(like, Node):
        try:
            return read_tree(value, {})
        except InvalidArgumentError as error:
            raise type(error)(f"{name}: {error}") from None
    unsent = set(like.container.entries(like.source).keys()).difference(like.sent())
    # The server goes by the input's batch size, which an unexpanded leaf would not begin with.
    node = Node(container, value, Batch(), {})
    entries = container.entries(value)
    for key in filterfalse(unsent.__contains__, entries):
        where = f"{name}[{key!r}]"
        try:
            entry = entries[key]
        except InvalidArgumentError as error:
            raise type(error)(f"{where}: {error}") from error.__cause__
        node.entries[key] = read_operand(where, entry, like.entries.get(key))
    return node


def read_index(value: Any) -> Leaf:
    index = read_operand("index", value, None)
    if not isinstance(index, Leaf):
        raise InvalidArgumentError(f"index must be one tensor, not a {type(value).__name__}")
    return index


def segment_count(index: Leaf) -> int:
    """The largest element plus 1. What is wrong with the index is left for the server to say."""
    ids = index.framework.to_numpy(index.tensor)
    largest = int(ids.max()) if ids.size and ids.dtype.kind in "iu" else -1
    return min(max(largest + 1, 0), 2**63 - 1)


def read_weighting(options: Mapping[str, Any], tree: Tree) -> dict[str, Tree]:
    """The mask and the weights, where given, by the name of their field."""
    operands = {
        name: read_operand(name, options[name], tree)
        for name in ("mask", "weights")
        if name in options
    }
    for name, operand in operands.items():
        if name == "mask":
            for leaf in leaves(operand):
                leaf.dtype = "bool"
        elif "axis" in options and isinstance(operand, Leaf) and isinstance(tree, Leaf):
            operand = operands[name] = _in_order(operand, integers("axis", options["axis"]), tree)
        _unexpand_within(operand, tree, (), is_weights=name == "weights")
    return operands


def unexpanded(leaf: Leaf, targets: Iterable[tuple[int, ...]] = ()) -> Leaf:
    """`leaf` with size 1 on the dims that `expand` or `broadcast_to` made; itself if it has none.

    A dim that does not match all the `targets` to which the leaf is to be broadcast stays, so that
    the server sees the mistake. So do all where a target has more dims, since the server then goes
    by the sizes to find where the leaf lies.
    """
    rank = len(leaf.shape)
    strides = leaf.framework.strides(leaf.tensor)
    dims = {dim for dim, stride in enumerate(strides) if stride == 0 and leaf.shape[dim] > 1}
    for target in targets if dims else ():
        dims = {dim for dim in dims if len(target) == rank and target[dim] == leaf.shape[dim]}
    if not dims:
        return leaf
    tensor = leaf.tensor[tuple(slice(1 if dim in dims else None) for dim in range(rank))]
    return dataclasses.replace(leaf, tensor=tensor, shape=tuple(tensor.shape))


def _unexpand_within(
    operand: Tree, like: Tree, batch_size: tuple[int, ...], *, is_weights: bool
) -> None:
    if isinstance(like, Node):
        batch_size = like.batch.size
    if isinstance(operand, Leaf):
        follows_batch = len(operand.shape) <= len(batch_size)
        shapes = [leaf.shape for leaf in leaves(like)]
        targets = [batch_size] if follows_batch else shapes
        if follows_batch and is_weights:
            # Where a leaf has one of their sizes twice, `axis` may ask for another layout.
            targets += (each for each in shapes if any(each.count(n) > 1 for n in operand.shape))
        short = unexpanded(operand, targets)
        operand.tensor, operand.shape = short.tensor, short.shape
    elif isinstance(like, Node):
        for key, entry in operand.entries.items():
            twin = like.entries.get(key)
            if isinstance(entry, Leaf | Node) and isinstance(twin, Leaf | Node):
                _unexpand_within(entry, twin, batch_size, is_weights=is_weights)


def _in_order(weights: Leaf, axis: tuple[int, ...], data: Leaf) -> Leaf:
    """np.average takes the dims of weights in the order of `axis`, and the server in the data's."""
    rank = len(data.shape)
    dims = [dim % rank for dim in axis if -rank <= dim < rank]
    follows_axis = len(set(dims)) == len(axis) and weights.shape == tuple(
        data.shape[d] for d in dims
    )
    if not follows_axis or dims == sorted(dims) or weights.shape == data.shape:
        return weights
    shape = tuple(size if dim in dims else 1 for dim, size in enumerate(data.shape))
    if isinstance(weights.tensor, TensorSpec):
        return dataclasses.replace(weights, shape=shape)
    order = [dims.index(dim) for dim in sorted(dims)]
    if weights.framework is DASK:
        return dataclasses.replace(weights, tensor=weights.tensor.transpose(order), shape=shape)
    # The server would name a bad weight by its place after transposing.
    refuse_bad_weights([Source((), data.shape, {"weights": weights})], _WEIGHTS_CHECKED_AT_ONCE)
    array = weights.framework.to_numpy(weights.tensor).transpose(order)
    return Leaf(NUMPY, array.reshape(shape), weights.dtype, shape)
