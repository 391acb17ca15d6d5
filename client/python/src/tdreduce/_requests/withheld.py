"""Entries that stay on the client, where leaving them out would make a result wrong."""

from collections.abc import Iterator, Sequence

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.classes import is_unbatched
from .._inputs.containers import Batch
from .._inputs.lists import Content, content_of
from .._inputs.selection import KeyPath, spell
from .._inputs.tree import Node, Tree, Withheld, leaves, read_tree
from .plain import ReductionSpec


def withheld_entries(tree: Tree, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Withheld]]:
    for key, entry in tree.entries.items() if isinstance(tree, Node) else ():
        if isinstance(entry, Withheld):
            yield (*path, key), entry
        elif isinstance(entry, Node):
            yield from withheld_entries(entry, (*path, key))


def refuse_echo(tree: Tree) -> None:
    """Refuses an input whose only numbers are withheld, which would come back as if reduced."""
    if next(leaves(tree), None) is None:
        for path, entry in withheld_entries(tree):
            if content_of(value := entry.value) is Content.SETTINGS:
                raise UnsupportedTypeError(
                    f"key {spell(path)}: cannot reduce the numbers in a {type(value).__name__}, "
                    "and the input has no others; give them as a dict"
                )


def refuse_unbatched(tree: Tree, where: str) -> None:
    for path, entry in withheld_entries(tree):
        if is_unbatched(type(entry.value)):
            raise InvalidArgumentError(
                f"key {spell(path)}: an UnbatchedTensor has no batch dims, so it cannot be "
                f"{where}; exclude it, or pass it on its own"
            )


def pool_unbatched(tree: Tree, reductions: Sequence[ReductionSpec], *, is_plain_call: bool) -> None:
    """As in tensordict, a result across leaves counts the elements of an UnbatchedTensor.

    That has a meaning only where batch dims have none: in a call without a mask, weights or other
    batches, whose results are all one number. Then `tree` loses its batch sizes and gains the leaf.
    """
    if not any(each.across_leaves for each in reductions):
        return
    if not (is_plain_call and all(map(_pools_everything, reductions))):
        refuse_unbatched(tree, "pooled with other leaves in this call")
    elif isinstance(tree, Node) and any(
        is_unbatched(type(each.value)) for _, each in withheld_entries(tree)
    ):
        _unbatch(tree)


def _pools_everything(reduction: ReductionSpec) -> bool:
    is_whole = reduction.axes.scope == "all" and not reduction.keepdim
    return bool(reduction.across_leaves and is_whole)


def _unbatch(node: Node) -> None:
    node.batch = Batch()
    for key, entry in node.entries.items():
        if isinstance(entry, Node):
            _unbatch(entry)
        elif isinstance(entry, Withheld) and is_unbatched(type(entry.value)):
            node.entries[key] = read_tree(entry.value, {})
