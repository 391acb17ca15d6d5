"""Trees and results, to and from the values of the extension module."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._inputs.containers import Batch
from ..._inputs.dtypes import DTYPES, dtype_name
from ..._inputs.frameworks import TensorSpec
from ..._inputs.selection import key_text
from ..._inputs.stacks import Stack
from ..._inputs.tree import Leaf, Tree, Withheld
from ..._requests.plain import GraphNode, Result, ResultDict

Value = tuple[Any, Any, Any]

# Neither DLPack nor the buffer protocol of NumPy knows the dtypes of ml_dtypes.
_CARRIERS = {
    name: np.dtype(f"u{dtype.itemsize}") for name, dtype in DTYPES.items() if dtype.isbuiltin == 2
}


def shared(leaf: Leaf) -> Any:
    """The leaf's memory if the engine can read it there, and otherwise the leaf, for `read_box`."""
    memory = leaf.tensor
    if type(memory) is not np.ndarray:
        if type(memory) is Stack or dtype_name(memory.dtype) != leaf.dtype:
            return leaf
        memory = leaf.framework.share(memory)
        if not isinstance(memory, np.ndarray):
            return leaf if memory is None else memory
    if memory.dtype != DTYPES[leaf.dtype] or not memory.flags.aligned:
        return leaf
    return memory.view(_CARRIERS[leaf.dtype]) if leaf.dtype in _CARRIERS else memory


def by_box(leaf: Leaf) -> Leaf:
    return leaf


def without_elements(leaf: Leaf) -> None:
    return None


def read_box(leaf: Leaf, start: tuple[int, ...], shape: tuple[int, ...]) -> NDArray[Any]:
    box = tuple(slice(first, first + size) for first, size in zip(start, shape, strict=True))
    array = np.require(
        leaf.read(None if shape == leaf.shape else box), DTYPES[leaf.dtype], ["A", "E"]
    )
    return array.view(_CARRIERS[leaf.dtype]) if leaf.dtype in _CARRIERS else array


def value_of(tree: Tree, elements_of: Any) -> Value:
    """A tree as the extension's value. `elements_of`, such as `shared`, hands over each leaf."""
    if isinstance(tree, Leaf):
        return tree.dtype, tree.shape, elements_of(tree)
    entries = [
        (key_text(key), value_of(entry, elements_of))
        for key, entry in tree.entries.items()
        if not isinstance(entry, Withheld)
    ]
    return tree.batch.size, tree.batch.names, entries


def result_of(value: Value) -> Result:
    first, second, third = value
    if type(first) is not str:
        batch = Batch(first, tuple(name or None for name in second))
        return ResultDict(batch, {key: result_of(entry) for key, entry in third})
    if third is None:
        return TensorSpec(second, first)
    return third if type(third) is Leaf else np.ndarray(second, DTYPES[first], third)


def index_and_weight_sources(nodes: Sequence[GraphNode]) -> set[Hashable]:
    """The names whose elements may reach an index or weights as they are."""
    names: set[Hashable] = set()
    for name, kind, fields in reversed(nodes):
        names.update(fields[role] for role in ("index", "weights") if role in fields)
        if name in names and kind != "reduce":
            names.update(fields[role] for role in ("input", "src") if role in fields)
            names.update(fields.get("values", ()))
            names.update(operand.get("name") for operand in fields.get("operands", ()))
    return names
