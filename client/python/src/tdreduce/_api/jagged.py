"""Answers a request that has nested tensors by requests on their values, which are never padded.

What is reduced, where a mask lies and what the results look like is taken from the engine's plan.
"""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.containers import Batch
from .._inputs.dtypes import DTYPES
from .._inputs.frameworks import NUMPY
from .._inputs.jagged import JAGGED, Jagged
from .._inputs.selection import key_text, spell
from .._inputs.tree import Leaf, Node, Path, Tree, keyed_leaves, leaves, read_leaf
from .._ops import OPS
from .._requests.layouts import map_operand, without_positions
from .._requests.plain import (
    Axes,
    Dims,
    LeafLayout,
    ReduceRequest,
    ReductionSpec,
    Reply,
    Samples,
    Segments,
    result_tensors,
)
from .._transport.exchange import Exchange

_Run = Callable[[ReduceRequest], Exchange[Reply]]
# A nested tensor's values, with its mask, weights and reset, by field and all of one rank.
_Planes = dict[str, Leaf]


def is_jagged(request: ReduceRequest) -> bool:
    return "torch" in sys.modules and _has_jagged([request.samples.input])


def _has_jagged(trees: Iterable[Tree]) -> bool:
    return any(leaf.framework is JAGGED for tree in trees for leaf in leaves(tree))


def reduce_jagged(request: ReduceRequest, make_plan: _Run, compute: _Run) -> Exchange[Reply]:
    if request.segments or request.return_partial:
        raise UnsupportedTypeError(
            "a nested tensor has no groups and no partial result; pass its values()"
        )
    if any(each.across_leaves for each in request.reductions):
        return (yield from compute(_pooled(request)))
    samples, reductions = request.samples, request.reductions
    for field, operand in samples.operands().items():
        if field != "reset" and _has_jagged([operand]):
            layout: dict[str, Any] = {f"{field}_layout": "first_dims"}
            reductions = [each._replace(**layout) for each in reductions]
    plan = yield from make_plan(ReduceRequest(samples, reductions))

    if any(leaf.framework is not JAGGED for leaf in leaves(samples.input)):
        trees = {"input": samples.input, **samples.operands()}
        dense = Samples(**{name: _dense_part(tree, samples.input) for name, tree in trees.items()})
        for name, result in (yield from compute(ReduceRequest(dense, reductions))).results.items():
            for path, array in result_tensors(result):
                holder, key = _place_of(plan, name, path)
                holder[key] = array

    operands = _operands(samples)
    for (path, leaf), layouts in zip(keyed_leaves(samples.input), plan.layouts, strict=True):
        if leaf.framework is not JAGGED:
            continue
        try:
            yield from _reduce_leaf(leaf, operands[path], layouts, reductions, compute, plan, path)
        except InvalidArgumentError as error:
            where = f"key {spell(path)}: " if path else ""
            raise type(error)(f"{where}{without_positions(error)}") from None
    return plan


def _pooled(request: ReduceRequest) -> ReduceRequest:
    """A request across leaves, with each nested tensor replaced by its values."""

    def flat(tree: Tree) -> Tree:
        if isinstance(tree, Leaf):
            return _values_of(tree) if tree.framework is JAGGED else tree
        entries: Any = {key: flat(entry) for key, entry in tree.sent().items()}
        return Node(tree.container, tree.source, Batch(), entries)

    is_whole = all(
        each.across_leaves and each.axes.scope == "all" and not each.keepdim
        for each in request.reductions
    )
    if not is_whole or request.samples.operands():
        raise UnsupportedTypeError(
            "nested tensors are pooled only over all dims, without a mask, weights or keepdim"
        )
    return ReduceRequest(Samples(flat(request.samples.input)), request.reductions)


def _values_of(leaf: Leaf) -> Leaf:
    return dataclasses.replace(read_leaf(leaf.tensor.values, with_nulls=False), dtype=leaf.dtype)


def _dense_part(tree: Tree, data: Tree) -> Tree:
    """The input or an operand, without the keys at which the input is nested."""
    if isinstance(tree, Leaf) or isinstance(data, Leaf):
        return tree
    twins = {key_text(key): entry for key, entry in data.sent().items()}
    entries: Any = {
        key: _dense_part(entry, twin)
        for key, entry in tree.sent().items()
        if not (isinstance(twin := twins[key_text(key)], Leaf) and twin.framework is JAGGED)
    }
    return dataclasses.replace(tree, entries=entries)


def _place_of(plan: Reply, name: str, path: Path) -> tuple[dict[str, Any], str]:
    """The dict and the key at which the plan has a reduction's result for one leaf."""
    holder, key = plan.results, name
    for own in path:
        holder, key = holder[key].entries, own
    return holder, key


def _operands(samples: Samples) -> dict[Path, _Planes]:
    found: dict[Path, _Planes] = {path: {} for path, _ in keyed_leaves(samples.input)}

    def note(field: str, path: Path, leaf: Leaf, operand: Leaf) -> Leaf:
        return found[path].setdefault(field, operand)

    for field, operand in samples.operands().items():
        map_operand(operand, samples.input, functools.partial(note, field))
    return found


def _reduce_leaf(
    leaf: Leaf,
    operands: _Planes,
    layouts: LeafLayout,
    reductions: Sequence[ReductionSpec],
    compute: _Run,
    plan: Reply,
    path: Path,
) -> Exchange[None]:
    """Puts the leaf's results in the place of the plan's."""
    jagged: Jagged = leaf.tensor
    planes = {"input": _values_of(leaf)}
    for field, operand in operands.items():
        dims = next(iter(getattr(layouts, field)), range(len(operand.shape)))
        planes[field] = _over_values(field, operand, dims, jagged)

    alike: dict[tuple[Dims, bool, bool], list[ReductionSpec]] = {}
    for reduction, reduced in zip(reductions, layouts.reduced, strict=True):
        op = OPS[reduction.op]
        dims = tuple(range(len(leaf.shape))) if op.result == "edge" else reduced
        alike.setdefault((dims, op.kind == "scan", reduction.reverse), []).append(reduction)
    for (dims, is_scan, _), group in alike.items():
        if 0 in dims and 1 not in dims:
            raise InvalidArgumentError(
                "dim 0 of a nested tensor is reduced only with its ragged dim"
            )
        own = {field: plane for field, plane in planes.items() if is_scan or field != "reset"}
        method = _across_sequences if 0 in dims or 1 not in dims else _within_sequences
        results = yield from method(jagged, own, group, dims, compute)
        for reduction, result in zip(group, results, strict=True):
            holder, key = _place_of(plan, reduction.name, path)
            if 1 in dims and not OPS[reduction.op].keeps_shape:
                holder[key] = result.reshape(holder[key].shape)
            elif reduction.quantiles:
                raise InvalidArgumentError("a list of q does not go with a ragged dim that is kept")
            else:
                holder[key] = jagged.with_values(result)


def _over_values(field: str, operand: Leaf, dims: Sequence[int], data: Jagged) -> Leaf:
    """An operand that lies on `dims` of a nested tensor, as one for its values."""
    rank = len(data.shape)
    if operand.framework is JAGGED:
        if not np.array_equal(operand.tensor.offsets, data.offsets):
            raise InvalidArgumentError(f"the sequences of the {field} have other lengths")
        rows = _values_of(operand).read()
        rows = rows.reshape(rows.shape + (1,) * (rank - 1 - rows.ndim))
    elif (padded := operand.spread(dims, rank).read()).shape[:2] == (1, 1):
        rows = padded[0]
    else:
        sequences = np.repeat(np.arange(len(data.lengths)), data.lengths)
        steps = np.arange(len(sequences)) - data.offsets[sequences]
        rows = padded[sequences % len(padded), steps % padded.shape[1]]
    return Leaf(NUMPY, rows, operand.dtype, rows.shape)


def _on_values(reduction: ReductionSpec, axes: Axes, **fields: Any) -> ReductionSpec:
    return reduction._replace(axes=axes, mask_layout=None, weights_layout=None, **fields)


def _across_sequences(
    jagged: Jagged, planes: _Planes, group: Sequence[ReductionSpec], dims: Dims, compute: _Run
) -> Exchange[list[NDArray[Any]]]:
    """For dims 0 and 1 together, or neither: it then does not matter where a sequence ends."""
    own = tuple(dim - 1 for dim in dims if dim > 0)
    axes = Axes(dims=own) if own else Axes("none")
    reply = yield from compute(
        ReduceRequest(Samples(**planes), [_on_values(x, axes) for x in group])
    )
    return list(reply.results.values())


def _within_sequences(
    jagged: Jagged, planes: _Planes, group: Sequence[ReductionSpec], dims: Dims, compute: _Run
) -> Exchange[list[NDArray[Any]]]:
    """For dim 1 without dim 0. Each sequence is a segment, or for a running op has a reset."""
    shape = planes["input"].shape
    reduced = [dim - 1 for dim in dims]
    order = [*reduced, *(dim for dim in range(len(shape)) if dim not in reduced)]
    offsets = jagged.offsets * math.prod(shape[dim] for dim in reduced[1:])
    if len(reduced) > 1:
        planes = {name: _folded(x, shape, order, len(reduced)) for name, x in planes.items()}
    starts, segments, axes = (
        offsets[:-1],
        Segments(Leaf.of(offsets), Axes(dims=(0,)), None, "offsets"),
        Axes("all"),
    )
    is_scan = OPS[group[0].op].kind == "scan"
    if is_scan:
        planes = planes | {"reset": _resets(jagged, planes.get("reset"), group[0].reverse)}
        starts, axes = np.repeat(starts, jagged.lengths), segments.axis

    # The engine counts positions through all sequences, so they get their fill and dtype here.
    plain = dict.fromkeys(("fill_value", "output_dtype"))
    asked = [
        _on_values(each, axes, keepdim=False, **(plain if _gives_positions(each) else {}))
        for each in group
    ]
    reply = yield from compute(
        ReduceRequest(Samples(**planes), asked, None if is_scan else segments)
    )
    results = []
    for reduction, result in zip(group, reply.results.values(), strict=True):
        if _gives_positions(reduction):
            results.append(_from_starts(result, starts, reduction))
        elif OPS[reduction.op].keeps_shape:
            results.append(
                result.reshape([shape[dim] for dim in order]).transpose(np.argsort(order))
            )
        else:
            results.append(result)
    return results


def _folded(plane: Leaf, shape: Dims, order: Sequence[int], count: int) -> Leaf:
    """The plane with its dims in this order, and the first `count` of them made one."""
    array = plane.read().transpose(order)
    sizes, rest = [shape[dim] for dim in order[:count]], array.shape[count:]
    array = np.broadcast_to(array, (*sizes, *rest)).reshape(math.prod(sizes), *rest)
    return Leaf(NUMPY, array, plane.dtype, array.shape)


def _resets(jagged: Jagged, given: Leaf | None, reverse: bool) -> Leaf:
    flags = np.zeros((len(jagged.values), *[1] * (len(jagged.shape) - 2)), bool)
    firsts = jagged.offsets[1:] - 1 if reverse else jagged.offsets[:-1]
    flags[firsts[jagged.lengths > 0]] = True
    return Leaf.of(flags if given is None else flags | given.read().astype(bool))


def _gives_positions(reduction: ReductionSpec) -> bool:
    return OPS[reduction.op].result == "position"


def _from_starts(
    found: NDArray[Any], starts: NDArray[Any], reduction: ReductionSpec
) -> NDArray[Any]:
    """Positions among all values, as positions within each sequence."""
    own = found - starts.reshape(-1, *[1] * (found.ndim - 1))
    fill = -1 if reduction.fill_value is None else int(reduction.fill_value)
    dtype = DTYPES[reduction.output_dtype or "int64"]
    if dtype.kind in "ub" and fill < 0 and (found < 0).any():
        raise InvalidArgumentError(
            f"no element is left for part of the result, and {dtype} has no value that says so; "
            "set fill_value"
        )
    return np.where(found < 0, fill, own).astype(dtype)
