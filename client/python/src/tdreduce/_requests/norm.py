"""The order of a norm. It is always a vector norm, as in `torch.norm` and unlike NumPy's."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.options import real
from .._inputs.tree import Leaf, Node, Tree, Withheld
from .plain import ReductionSpec


@dataclasses.dataclass(frozen=True)
class Ord:
    """An order given under NumPy's name, which over two dims asks for a matrix norm."""

    value: Any


def order(p: Any) -> float:
    value = p.value if isinstance(p, Ord) else p
    if isinstance(value, str) and value != "fro":
        raise InvalidArgumentError(f"p must be a number or 'fro', not {value!r}")
    return 2.0 if isinstance(value, str) else real("p", value)


def refuse_matrix_norm(p: Any, reduction: ReductionSpec, tree: Tree) -> None:
    if isinstance(p, Ord) and not isinstance(p.value, str) and 2 in _dim_counts(reduction, tree):
        raise InvalidArgumentError(
            f"over two dims, NumPy's ord={p.value!r} is a matrix norm, which tdreduce does not "
            f"compute; p={p.value!r} gives the vector norm of the elements"
        )


def _dim_counts(reduction: ReductionSpec, tree: Tree) -> Iterator[int]:
    """The number of dims that are reduced: for each leaf, or once if it is the same for all."""
    axes = reduction.axes
    if not axes.scope:
        yield len(axes.dims or axes.leaf_dims or axes.names)
    elif axes.scope == "batch":
        yield len(tree.batch.size) if isinstance(tree, Node) else 0
    elif axes.scope != "none" and not reduction.across_leaves:  # Pooled leaves are one vector.
        yield from _ranks(tree, 0, features_only=axes.scope == "feature")


def _ranks(tree: Tree | Withheld, batch_rank: int, *, features_only: bool) -> Iterator[int]:
    if isinstance(tree, Leaf):
        yield len(tree.shape) - (batch_rank if features_only else 0)
    elif isinstance(tree, Node):
        for entry in tree.entries.values():
            yield from _ranks(entry, len(tree.batch.size), features_only=features_only)
