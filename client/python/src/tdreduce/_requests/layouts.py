"""Puts a mask or weights where the engine has said that they lie."""

import re
from collections.abc import Callable, Hashable

from .._errors import InvalidArgumentError
from .._inputs.containers import MAPPING, Batch
from .._inputs.selection import key_text
from .._inputs.tree import Leaf, Node, Path, Tree, Withheld


def map_operand(
    operand: Tree, data: Tree, place: Callable[[Path, Leaf, Leaf], Leaf], path: Path = ()
) -> Tree:
    """An operand with a tensor for each leaf of `data`: `place(path, leaf, its operand)`.

    Whatever does not match `data` stays, for the engine to refuse.
    """
    if isinstance(data, Leaf):
        return place(path, data, operand) if isinstance(operand, Leaf) else operand
    twins = {key_text(key): entry for key, entry in data.sent().items()}
    own = dict.fromkeys(twins, operand) if isinstance(operand, Leaf) else operand.sent()
    entries: dict[Hashable, Tree | Withheld] = {}
    for key, entry in own.items():
        text = key_text(key)
        is_known = text in twins
        entries[key] = map_operand(entry, twins[text], place, (*path, text)) if is_known else entry
    return Node(MAPPING, None, Batch(), entries)


def without_positions(error: InvalidArgumentError) -> InvalidArgumentError:
    """For a tensor that is not the caller's own, in which a position would mislead."""
    text = re.sub(r"the weight at \[[\d, ]*\]", "a weight", str(error))
    return type(error)(re.sub(r"the index at \[[\d, ]*\]", "an index", text))
