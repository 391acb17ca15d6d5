"""Turns `dim`, `axis` and `leaf_dim` into Axes, which the engine resolves for each leaf."""

from collections.abc import Mapping
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.options import integers
from .._inputs.per_leaf import named_dims
from .._inputs.tree import Leaf, Node, Tree
from .plain import Axes

DIM_OPTIONS = ("dim", "axis", "leaf_dim")


def dim_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that name dims."""
    return {name: options[name] for name in DIM_OPTIONS if options.get(name) is not None}


def read_axes(op: str, options: Mapping[str, Any], tree: Tree, pooled: bool) -> Axes:
    rule = options.get("negative_dim")
    if rule not in (None, "leaf", "batch"):
        raise InvalidArgumentError(f"negative_dim must be 'leaf' or 'batch', not {rule!r}")
    batch_rank = len(tree.batch.size) if isinstance(tree, Node) else 0

    option = next((name for name in DIM_OPTIONS if name in options), None)
    if option is None:
        # tensordict's logsumexp, alone among its ops, defaults to the batch dims.
        return Axes("batch" if op == "logsumexp" and batch_rank and not pooled else "all")
    given = options[option]
    if option == "dim" and (places := named_dims(tree, given)) is not None:
        return Axes(dims=places) if isinstance(tree, Leaf) else Axes(leaf_dims=places)
    if option == "dim" and (named := _named_axes(given, tree)):
        return named
    dims = integers(option, given)
    if not dims:
        return Axes("all" if option == "dim" else "none")  # torch's rule, and NumPy's.

    if isinstance(tree, Leaf):
        return Axes(dims=dims)
    if option == "leaf_dim" or (tree.container.is_plain and not batch_rank and rule != "batch"):
        return Axes(leaf_dims=dims)
    if not pooled:
        if rule == "leaf":
            raise InvalidArgumentError("negative_dim='leaf' needs reduce=True; or use leaf_dim")
        return Axes(dims=dims)
    # With reduce=True tensordict takes any dim of the leaves, not only batch dims.
    if rule == "batch":
        if min(dims) < -batch_rank:
            raise InvalidArgumentError(
                f"dim {min(dims)} is out of range for batch size {list(tree.batch.size)}"
            )
        dims = tuple(dim + batch_rank if dim < 0 else dim for dim in dims)
    return Axes(leaf_dims=dims)


def _named_axes(dim: Any, tree: Tree) -> Axes | None:
    if isinstance(dim, str):
        is_a_name = isinstance(tree, Node) and dim in tree.batch.names
        if dim == "feature" or (dim == "batch" and not is_a_name):
            return Axes(dim)
        dim = [dim]
    if isinstance(dim, list | tuple) and dim and all(isinstance(name, str) for name in dim):
        return Axes(names=tuple(dim))
    return None
