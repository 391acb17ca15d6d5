"""Finds a result's labels: those of a NonTensorStack's cells, and those of xarray's dims."""

import contextlib
import dataclasses
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._inputs.containers import Batch
from .._inputs.keys import number_keys
from .._inputs.named import NamedArray
from .._inputs.tree import Node, leaves
from .._ops import OPS
from .plain import Axes, ReductionSpec, Segments


class DimRule(NamedTuple):
    """What an op does to the dims of a leaf."""

    changed: Axes
    batch: Batch
    keeps_rank: bool
    spec: ReductionSpec

    def label(self, result: NDArray[Any], like: NamedArray) -> Any:
        axes, rank, batch_rank = self.changed, len(like.shape), len(self.batch.size)
        scopes = {
            "all": range(rank),
            "batch": range(batch_rank),
            "feature": range(batch_rank, rank),
        }
        dims = {
            *scopes.get(axes.scope or "", ()),
            *(dim % (batch_rank or rank or 1) for dim in axes.dims),
            *(dim % (rank or 1) for dim in axes.leaf_dims),
            *map(self.batch.names.index, axes.names),
        }
        gone = () if self.keeps_rank else sorted(dims)[self.spec.k is not None :]
        if OPS[self.spec.op].gives_matrices and rank and rank - 1 not in dims:
            return like.label_matrices(result, dims, gone)
        last = {"histogram": ["bin"], "topk": ["k"] * (not dims), "argtopk": ["k"] * (not dims)}
        return like.label(result, dims, gone, self.spec.quantiles, last.get(self.spec.op, ()))


@dataclasses.dataclass(frozen=True)
class LabelRule:
    """Which cells of the input's batch make one cell of the result's."""

    axes: Axes
    root: Batch
    keepdim: bool
    adds_first_dim: bool = False
    segments: Segments | None = None
    """If set, they group the rows along the one dim of `axes`."""

    def merge(self, stack: Any, holder: Node, result: Batch) -> Any:
        cells = _cells(stack.tolist(), tuple(stack.batch_size))
        size = result.size[self.adds_first_dim :]
        reduced = self._dims(holder)
        # The result's batch may also end early, as it does where leaves disagree on a leaf_dim.
        places = [dim for dim in range(cells.ndim) if self.keepdim or dim not in reduced]
        dims = [
            dim for dim in range(cells.ndim) if dim in reduced or dim not in places[: len(size)]
        ]
        if self.segments is not None and dims and dims[0] < len(size):
            merged = _merge_segments(cells, dims, self.segments, size)
        else:
            merged = _merge(cells, dims).reshape(size)
        return _stack(np.broadcast_to(merged, result.size))

    def _dims(self, holder: Node) -> list[int]:
        """The batch dims of `holder` that all its leaves lose."""
        rank = len(holder.batch.size)
        axes, root_rank = self.axes, len(self.root.size)
        if axes.scope:
            return list(range({"all": rank, "batch": root_rank}.get(axes.scope, 0)))
        dims = [dim % root_rank for dim in axes.dims]
        dims += map(self.root.names.index, axes.names)
        for dim in axes.leaf_dims:
            meant = {len(leaf.shape) + dim for leaf in leaves(holder)} if dim < 0 else {dim}
            dims += meant if len(meant) == 1 else ()
        return [dim for dim in dims if dim < rank]


def _cells(labels: Any, size: tuple[int, ...]) -> NDArray[Any]:
    flat = [labels]
    for _ in size:
        flat = [label for row in flat for label in row]
    return np.fromiter(flat, object, len(flat)).reshape(size)


def _merge(cells: NDArray[Any], dims: list[int]) -> NDArray[Any]:
    groups = np.moveaxis(cells, dims, range(-len(dims), 0))
    merged = np.empty(groups.shape[: cells.ndim - len(dims)], object)
    for cell in np.ndindex(merged.shape):
        merged[cell] = _common(groups[(*cell, ...)])
    return merged


def _merge_segments(
    cells: NDArray[Any], dims: list[int], segments: Segments, size: tuple[int, ...]
) -> NDArray[Any]:
    dim = dims[0]
    rows: list[list[int]] = [[] for _ in range(size[dim])]
    index = number_keys(segments.index)[1] if segments.index_kind else segments.index.read()
    for row, segment in enumerate(index.tolist()):
        if 0 <= segment < len(rows):  # Otherwise the mask leaves the row out.
            rows[segment].append(row)
    merged = np.empty(size, object)
    for segment, members in enumerate(rows):
        np.moveaxis(merged, dim, 0)[segment, ...] = _merge(cells.take(members, dim), dims)
    return merged


def _common(group: NDArray[Any]) -> Any:
    """The label that all cells have, or else the list of them."""
    labels = list(group.flat)
    with contextlib.suppress(ValueError, RuntimeError):  # Labels such as arrays do not compare.
        if labels and labels.count(labels[0]) == len(labels):
            return labels[0]
    return group.tolist()


def _stack(cells: NDArray[Any]) -> Any:
    tensordict = sys.modules["tensordict"]
    if not cells.ndim or not cells.size:
        return tensordict.NonTensorData(cells.item() if cells.size else [], batch_size=cells.shape)
    return tensordict.NonTensorStack(*(_stack(cells[row, ...]) for row in range(len(cells))))
