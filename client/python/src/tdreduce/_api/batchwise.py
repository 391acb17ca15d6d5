"""A stream that keeps dim 0: each batch is a call of its own, and the results are concatenated."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError
from .._inputs.containers import Batch
from .._inputs.frameworks import TensorSpec
from .._inputs.selection import key_text, spell
from .._inputs.tree import Leaf, Path, Tree, keyed_leaves
from .._ops import OPS
from .._requests.bins import refuse_open_range
from .._requests.layouts import map_operand, without_positions
from .._requests.plain import (
    Dims,
    LeafLayout,
    ReduceRequest,
    ReductionSpec,
    Reply,
    Result,
    ResultDict,
    Samples,
)
from .._transport.exchange import Exchange
from .batches import Batches
from .call import Call


def reduce_batchwise(
    call: Call, batches: Batches, specs: Sequence[ReductionSpec], layouts: Sequence[LeafLayout]
) -> Exchange[Reply]:
    """Reduces each batch by itself. `layouts` is the engine's plan for the first batch."""
    refuse_open_range(specs, "a stream's batches")
    history = _LayoutHistory(call, specs)
    form: _Form | None = None
    replies = []
    while (batch := (yield from batches.next())) is not None:
        if form is None:
            form = _Form(batch.input, specs, layouts)
        else:
            form.check(batch.input, batches.count - 1)
        with batches.naming_the_last():
            placed = yield from history.place(batch)
            try:
                replies.append((yield from call.compute(ReduceRequest(placed, specs))))
            except InvalidArgumentError as error:
                raise (error if placed is batch else without_positions(error)) from None
    results = {
        name: _concatenate([reply.results[name] for reply in replies], int(bool(spec.quantiles)))
        for name, spec in zip(replies[0].results, specs, strict=True)
        if OPS[spec.op].result != "edge"  # Every batch has the same.
    }
    return dataclasses.replace(replies[0], results=replies[0].results | results)


class _Form:
    """What every batch must have in common with the first."""

    def __init__(
        self, first: Tree, specs: Sequence[ReductionSpec], layouts: Sequence[LeafLayout]
    ) -> None:
        self._keys = _keys(first)
        self._leaves = [(leaf.dtype, leaf.shape) for _, leaf in keyed_leaves(first)]
        for (path, leaf), layout in zip(keyed_leaves(first), layouts, strict=True):
            for spec, reduced in zip(specs, layout.reduced, strict=True):
                if OPS[spec.op].gives_matrices and len(leaf.shape) == 1 and not reduced:
                    raise InvalidArgumentError(
                        f"{spec.op} takes the elements of {_describe(path, leaf.shape)} for its "
                        "variables, which cannot come batch by batch; reduce dim 0"
                    )
        self._free_dims = [
            set.intersection(*map(_paddable_dims, specs, layout.reduced)) | {0}
            for layout in layouts
        ]

    def check(self, batch: Tree, number: int) -> None:
        if _keys(batch) != self._keys:
            raise InvalidArgumentError(
                f"batch {number} has other keys than the first, or another order of them, which "
                "is possible only where dim 0 is reduced"
            )
        known = zip(keyed_leaves(batch), self._leaves, self._free_dims, strict=True)
        for (path, leaf), (dtype, shape), free in known:
            if not shape:
                raise InvalidArgumentError(
                    f"{_describe(path, shape)} has no dim 0 to be joined along"
                )
            is_alike = (leaf.dtype, len(leaf.shape)) == (dtype, len(shape)) and all(
                dim in free or size == leaf.shape[dim] for dim, size in enumerate(shape)
            )
            if not is_alike:
                raise InvalidArgumentError(
                    f"batch {number}: {_describe(path, leaf.shape)} differs from the first batch "
                    "in its dtype, or in a size after dim 0 that the results depend on"
                )


def _keys(tree: Tree) -> Any:
    if isinstance(tree, Leaf):
        return None
    return [(key_text(key), _keys(entry)) for key, entry in tree.sent().items()]


def _paddable_dims(spec: ReductionSpec, reduced: Dims) -> set[int]:
    """The dims whose size may vary by batch, since masked padding there would change no result."""
    op = OPS[spec.op]
    counts_rows = op.result == "position" and (len(reduced) > 1 or spec.across_leaves)
    return set() if op.keeps_shape or counts_rows else set(reduced)


def _describe(path: Path, shape: Dims) -> str:
    return f"{f'key {spell(path)}' if path else 'the tensor'} of shape {list(shape)}"


class _LayoutHistory:
    """Keeps a mask or weights of lower rank where they lay in the first batch.

    The engine says where that is. While dims of size 1 leave several layouts, it is asked again.
    """

    def __init__(self, call: Call, specs: Sequence[ReductionSpec]) -> None:
        self._call = call
        self._specs = specs
        # The layouts that all batches so far allow, by field, leaf and the operand's rank.
        self._known: dict[tuple[str, Path, int], Sequence[Dims]] = {}

    def place(self, batch: Samples) -> Exchange[Samples]:
        """The batch with operands of each leaf's rank; itself if they have that already."""
        lower: list[tuple[str, Path, int]] = []
        for field, operand in batch.operands().items():
            map_operand(operand, batch.input, functools.partial(_note_if_lower, lower, field))
        if not lower:
            return batch
        if unsettled := [key for key in lower if len(self._known.get(key, ())) != 1]:
            yield from self._ask(batch, unsettled)
        placed = {
            field: map_operand(operand, batch.input, functools.partial(self._spread, field))
            for field, operand in batch.operands().items()
        }
        return Samples(batch.input, **placed)

    def _ask(self, batch: Samples, unsettled: Sequence[tuple[str, Path, int]]) -> Exchange[None]:
        paths = [path for path, _ in keyed_leaves(batch.input)]
        # A leaf whose layouts are settled may be ambiguous in this batch alone.
        settled = list(set(paths).difference(path for _, path, _ in unsettled))
        specs = [spec._replace(exclude=settled) for spec in self._specs]
        plan = yield from self._call.plan(ReduceRequest(batch, specs))
        layouts = dict(zip(paths, plan.layouts, strict=True))
        for key in unsettled:
            field, path, rank = key
            found = getattr(layouts[path], field) or [tuple(range(rank))]  # It has the batch size.
            earlier = self._known.get(key, found)
            self._known[key] = [dims for dims in found if dims in earlier] or earlier

    def _spread(self, field: str, path: Path, leaf: Leaf, operand: Leaf) -> Leaf:
        if not _is_lower(leaf, operand):
            return operand
        spread = (
            operand.spread(dims, len(leaf.shape))
            for dims in self._known[field, path, len(operand.shape)]
        )
        fitting = {
            each.shape: each
            for each in spread
            if all(own in (1, size) for own, size in zip(each.shape, leaf.shape, strict=True))
        }
        if len(fitting) != 1:
            raise InvalidArgumentError(
                f"{field} of shape {list(operand.shape)} cannot be broadcast to "
                f"{_describe(path, leaf.shape)} along the dims that it had earlier in the stream"
            )
        return fitting.popitem()[1]


def _is_lower(leaf: Leaf, operand: Leaf) -> bool:
    return 0 < len(operand.shape) < len(leaf.shape)


def _note_if_lower(
    found: list[tuple[str, Path, int]], field: str, path: Path, leaf: Leaf, operand: Leaf
) -> Leaf:
    if _is_lower(leaf, operand):
        found.append((field, path, len(operand.shape)))
    return operand


def _concatenate(parts: Sequence[Result], dim: int) -> Result:
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, ResultDict):
        size = _joined([part.batch.size for part in parts], dim)
        entries = {key: _concatenate([p.entries[key] for p in parts], dim) for key in first.entries}
        return ResultDict(Batch(size, first.batch.names), entries)
    if isinstance(first, TensorSpec):
        return TensorSpec(_joined([part.shape for part in parts], dim), first.dtype)
    return np.concatenate(parts, dim)


def _joined(shapes: Sequence[Dims], dim: int) -> Dims:
    """The shapes concatenated along `dim`, cut to the length of the shortest."""
    columns = enumerate(zip(*shapes, strict=False))
    return tuple(sum(sizes) if at == dim else sizes[0] for at, sizes in columns)
