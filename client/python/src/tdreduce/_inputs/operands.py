"""What travels beside the input: masks, weights, resets, indices and scatter's src."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import filterfalse
from typing import Any

from .._errors import InvalidArgumentError
from .containers import FIELDS, Batch
from .files import FileDict, Files
from .opener import Lists, Opener, find_container
from .opening import open_path
from .options import integers
from .per_leaf import align_dims, align_operand, leave_out_nulls
from .selection import Selector, is_key
from .stacks import Stack
from .tree import Leaf, Node, Tree, Withheld, leaves, read_keyed, read_tree

# The fields of Samples beside the input, and those of them that are read as bools.
OPERANDS = ("mask", "weights", "reset")
BOOL_OPERANDS = ("mask", "reset")
_NAMED = (*OPERANDS, "index", "by")


@dataclasses.dataclass(slots=True)
class _Transposed(Leaf):
    """Weights that were given in the order of `axis`, and are now in the data's."""

    dims: tuple[int, ...]
    """Where each of their own dims went."""


def named_operands(options: Mapping[str, Any]) -> dict[str, Any]:
    """The operands that are given as a key of the input, and not as a tensor."""
    named = {name: options[name] for name in _NAMED if is_key(options.get(name))}
    # One number cannot be the keys of rows, but pandas numbers columns that have no name.
    return named | {"by": options["by"]} if type(options.get("by")) is int else named


def read_input(
    data: Any, options: Any, *, with_fields: bool = False, selector: Selector | None = None
) -> tuple[Tree, dict[str, Any]]:
    """The input of a reduction, and the options with the entry for each operand that is a key.

    The input may have nulls, so `read_weighting` must follow.
    """
    keys = named_operands(options)
    tree, operands = read_keyed(data, options, keys, with_fields=with_fields, selector=selector)
    align_dims(tree, options.get("dim"))
    return tree, {**options, **operands}


def read_operand(
    name: str, value: Any, like: Tree | Withheld | None, *, with_nulls: bool = False
) -> Tree:
    """A tensor, or a dict with the keys of `like`, less those of the input that are not sent."""
    is_fields = isinstance(like, Node) and like.container is FIELDS
    contents = like.source if isinstance(like, Node) else getattr(like, "tensor", None)
    try:
        if type(value := open_path(value)) is Files:
            value = value.read(name, beside=contents)
        container = find_container(value, Lists.FIELDS if is_fields else Lists.STACK)
        if container is not FIELDS:
            container, value = Opener().open(value, Lists.STACK)
        if not container or container.is_stack or not isinstance(like, Node):
            return read_tree(value, {}, with_nulls=with_nulls)
    except InvalidArgumentError as error:
        raise type(error)(f"{name}: {error}") from None
    entries = container.entries(value)
    # Of files, the keys that were not selected are not even known.
    known = entries if isinstance(contents, FileDict) else like.container.entries(like.source)
    unsent = set(known.keys()).difference(like.sent())
    # The server goes by the input's batch size, which an unexpanded leaf would not begin with.
    node = Node(container, value, Batch(), {})
    for key in filterfalse(unsent.__contains__, entries):
        where = f"{name}[{key!r}]"
        try:
            entry = entries[key]
        except InvalidArgumentError as error:
            raise type(error)(f"{where}: {error}") from error.__cause__
        node.entries[key] = read_operand(where, entry, like.entries.get(key), with_nulls=with_nulls)
    return node


def read_index(value: Any, like: Tree | None = None) -> Leaf:
    """One tensor. If it and `like` are files with row labels, it is put in the order of `like`."""
    index = read_operand("index", value, like)
    if not isinstance(index, Leaf):
        raise InvalidArgumentError(f"index must be one tensor, not a {type(value).__name__}")
    return index


def read_weighting(options: Mapping[str, Any], tree: Tree) -> dict[str, Tree]:
    """The operands that are given, by the name of their field. A null counts as 0."""
    operands = {
        name: align_operand(name, read_operand(name, options[name], tree, with_nulls=True), tree)
        for name in OPERANDS
        if name in options
    }
    for name, operand in operands.items():
        if name in BOOL_OPERANDS:
            for leaf in leaves(operand):
                leaf.dtype = "bool"
        elif "axis" in options and isinstance(operand, Leaf) and isinstance(tree, Leaf):
            operand = operands[name] = _in_order(operand, integers("axis", options["axis"]), tree)
        _unexpand_within(operand, tree, (), is_weights=name == "weights")
    if (mask := leave_out_nulls(tree, operands.get("mask"))) is not None:
        operands["mask"] = mask
    return operands


def unexpanded(leaf: Leaf, targets: Iterable[tuple[int, ...]] = ()) -> Leaf:
    """`leaf` with size 1 on the dims that `expand` or `broadcast_to` made; itself if it has none.

    A dim that does not match all the `targets` to which the leaf is to be broadcast stays, so that
    the server sees the mistake. So do all where a target has more dims, since the server then goes
    by the sizes to find where the leaf lies.
    """
    rank = len(leaf.shape)
    strides = () if isinstance(leaf.tensor, Stack) else leaf.framework.strides(leaf.tensor)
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
    """Replaces each tensor of the operand by its `unexpanded` form, in place."""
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
    spread = weights.spread(dims, rank)
    return _Transposed(spread.framework, spread.tensor, spread.dtype, spread.shape, tuple(dims))


@contextlib.contextmanager
def positions_as_given(weights: Tree | None) -> Iterator[None]:
    """Has a refusal name a bad weight by its place before `read_weighting` transposed it."""
    try:
        yield
    except InvalidArgumentError as error:
        found = re.search(r"the weight at \[([\d, ]+)\]", str(error))
        if not (found and isinstance(weights, _Transposed)):
            raise
        place = found[1].split(", ")
        given = f"the weight at [{', '.join(place[dim] for dim in weights.dims)}]"
        raise type(error)(str(error).replace(found[0], given)) from None
