"""Builds the Dask graph of a request. Dask runs it, and repeats what fails.

Each block becomes a partial result where it lies. Those are merged along one dim after another,
then across leaves, in a tree that depends on the chunks alone. What is reduced, where a mask lies
and what the results look like is all taken from the engine's plan.
"""

import dataclasses
import functools
import itertools
import math
import os
import pickle
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from ._errors import InvalidArgumentError, UnsupportedTypeError
from ._inputs.containers import MAPPING, Batch
from ._inputs.frameworks import DASK, TensorSpec, framework_of
from ._inputs.operands import BOOL_OPERANDS
from ._inputs.tree import Leaf, Node, Path, keyed_leaves
from ._ops import OPS
from ._requests.bins import refuse_open_range
from ._requests.layouts import map_operand, without_positions
from ._requests.plain import (
    Axes,
    Dims,
    MergeRequest,
    ReduceRequest,
    ReductionSpec,
    Reply,
    Request,
    ResultDict,
    Samples,
    Segments,
    result_tensors,
)
from ._transport.exchange import run_blocking
from ._transport.interface import Deadline, Settings, Transport

_FAN_IN = 8
# The most states for one partial, which then has some 16 MiB. A worker holds many.
_PARTIAL_STATES = 1 << 18
_SKETCH_STATES = 256  # A quantile sketch is as large as so many others.

_Key = tuple[Any, ...]
# A leaf of the input with its mask and weights, by field, all of one rank.
_Planes = dict[str, Any]


def check_request(request: ReduceRequest) -> None:
    if request.return_partial:
        raise UnsupportedTypeError("return_partial does not take Dask arrays")
    refuse_open_range(request.reductions, "a Dask array's blocks")
    segments = request.segments
    if segments and segments.num_segments is None and segments.index.framework is DASK:
        raise InvalidArgumentError("num_segments is needed when the index is a Dask array")


def build_graph(
    request: ReduceRequest, plan: Reply, transport: Transport, settings: Settings
) -> Reply:
    """Puts a Dask array in the place of each TensorSpec of the request's plan."""
    runner = _Runner(
        pickle.dumps(transport), settings.deadline.timeout, settings.device, settings.traceparent
    )
    planes = _planes(request.samples, plan)
    index = request.segments and _as_dask(request.segments.index)
    edges: list[tuple[_Output, tuple[Path, ...]]] = []
    for (members, dims, _), outputs in _tasks(request, plan, list(planes), edges).items():
        graph = _Graph(runner, [planes[path] for path in members], dims, outputs, index)
        for output, array in zip(outputs, graph.arrays(), strict=True):
            output.holder[output.key] = array
    for output, members in edges:
        output.holder[output.key] = _edges(runner, output, planes[members[0]]["input"].dtype)
    return plan


class _Output(NamedTuple):
    """A tensor of the plan, and its place there."""

    reduction: ReductionSpec
    spec: TensorSpec
    holder: dict[str, Any]
    key: str


def _planes(samples: Samples, plan: Reply) -> dict[Path, _Planes]:
    """Each leaf as a Dask array, with its operands laid out where the plan says that they lie."""
    planes = {path: {"input": _as_dask(leaf)} for path, leaf in keyed_leaves(samples.input)}
    layouts = dict(zip(planes, plan.layouts, strict=True))

    def note(field: str, path: Path, leaf: Leaf, operand: Leaf) -> Leaf:
        dims = next(iter(getattr(layouts[path], field)), range(len(operand.shape)))
        planes[path][field] = _as_dask(operand.spread(dims, len(leaf.shape)))
        return operand

    for field, operand in samples.operands().items():
        map_operand(operand, samples.input, functools.partial(note, field))
    return planes


def _tasks(
    request: ReduceRequest,
    plan: Reply,
    paths: Sequence[Path],
    edges: list[tuple[_Output, tuple[Path, ...]]],
) -> dict[tuple[tuple[Path, ...], Dims, bool], list[_Output]]:
    """The outputs by their leaves, dims and kind of op. Each list takes one upload of a block.

    Those that are bin edges take none, and go to `edges` with their leaves.
    """
    tasks: dict[tuple[tuple[Path, ...], Dims, bool], list[_Output]] = {}
    for number, (reduction, name) in enumerate(zip(request.reductions, plan.results, strict=True)):
        members: dict[tuple[int, str], tuple[_Output, dict[Path, Dims]]] = {}
        for path, layout in zip(paths, plan.layouts, strict=True):
            holder, key = _result_of(path, plan.results, name, reduction.group_separator)
            output = _Output(reduction, holder[key], holder, key)
            members.setdefault((id(holder), key), (output, {}))[1][path] = layout.reduced[number]
        for output, dims in members.values():
            if OPS[reduction.op].result == "edge":
                edges.append((output, tuple(dims)))
                continue
            task = (tuple(dims), max(dims.values(), key=len), OPS[reduction.op].keeps_shape)
            tasks.setdefault(task, []).append(output)
    return tasks


def _result_of(
    path: Path, holder: dict[str, Any], key: str, separator: str
) -> tuple[dict[str, Any], str]:
    """Where the tensor that a leaf goes into is. A group's key is the start of its leaves' keys."""
    for own in path:
        if not isinstance(result := holder[key], ResultDict):
            break
        holder, key = result.entries, own
        parts = own.split(separator) if separator else [own]
        while key not in holder:
            parts.pop()
            key = separator.join(parts)
    return holder, key


@dataclasses.dataclass(frozen=True)
class _Runner:
    """What a worker needs to make a call."""

    transport: bytes = dataclasses.field(repr=False)  # It may hold a token.
    timeout: float
    device: str | None
    traceparent: str | None

    def reduce(
        self,
        reductions: Sequence[ReductionSpec],
        segments: tuple[Axes, int | None] | None,
        fields: Mapping[int, Sequence[str]],
        partial: bool,
        *blocks: Any,
    ) -> Any:
        """`fields` says what the blocks are, for each leaf by its number. An index comes last."""
        leaves = map(_read_block, blocks)
        trees: dict[str, Node] = {}
        for number, own in fields.items():
            for field, leaf in zip(own, leaves, strict=False):
                leaf.dtype = "bool" if field in BOOL_OPERANDS else leaf.dtype
                trees.setdefault(field, Node(MAPPING, None, Batch(), {})).entries[number] = leaf
        by_index = segments and Segments(next(leaves), *segments)
        return self._run(ReduceRequest(Samples(**trees), reductions, by_index or None, partial))

    def merge(self, dim: int, partial: bool, *partials: bytes) -> Any:
        return self._run(MergeRequest(partials, dim, partial))

    def _run(self, request: Request) -> bytes | list[NDArray[Any]]:
        """The partial's bytes, or else the results."""
        settings = Settings(Deadline(self.timeout), self.device, traceparent=self.traceparent)
        try:
            reply = run_blocking(_transport(self.transport, os.getpid()).compute(request, settings))
        except InvalidArgumentError as error:  # The keys and positions are only those of a block.
            text = re.sub(r'key "\d+": ', "", str(without_positions(error)))
            raise type(error)(re.sub(r"^weights for .*?: ", "weights: ", text)) from None
        if reply.partial is not None:
            return bytes(reply.partial)
        return [array for each in reply.results.values() for _, array in result_tensors(each)]


@functools.lru_cache(maxsize=16)
def _transport(pickled: bytes, pid: int) -> Transport:
    """One transport for each process, so that its calls take turns among the replicas."""
    transport: Transport = pickle.loads(pickled)
    return transport


def _read_block(block: Any) -> Leaf:
    if (framework := framework_of(type(block))) is None:
        raise UnsupportedTypeError(f"cannot reduce a Dask block of type {type(block).__name__}")
    return Leaf.of(framework.to_numpy(framework.adopt(block)))


def _edges(runner: _Runner, output: _Output, dtype: Any) -> Any:
    """Lazy bin edges. Given a range they depend only on the dtype, so an empty leaf gives them."""
    reduction = output.reduction._replace(axes=Axes("all"), group_depth=0, group_separator="")
    reduce = functools.partial(runner.reduce, [reduction], None, {0: ["input"]}, False)
    edges = dask.delayed(reduce)(np.empty(0, dtype))[0]
    return dask.array.from_delayed(edges, output.spec.shape, output.spec.dtype)


def _pick(number: int, shape: Dims, results: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return results[number].reshape(shape)


class _Graph:
    """The layer for the outputs that come from the same leaves and dims."""

    def __init__(
        self,
        runner: _Runner,
        leaves: Sequence[_Planes],
        dims: Dims,
        outputs: Sequence[_Output],
        index: Any,
    ) -> None:
        self._runner = runner
        self._dims = dims
        self._outputs = outputs
        self._name = f"tdreduce-{uuid.uuid4().hex}"
        self._layer: dict[_Key, Any] = {}
        self._merges = all(OPS[each.op].merges(approx=each.approx) for each, *_ in outputs)

        # Leaves of different ranks are reduced together only over all their last dims.
        rank = max(planes["input"].ndim for planes in leaves)
        self._leaves = [
            {field: _padded(each, rank) for field, each in own.items()} for own in leaves
        ]
        self._kept = [dim for dim in range(rank) if dim not in dims]
        axes = Axes(leaf_dims=dims) if dims else Axes("none")
        along = dims[0] + bool(outputs[0].reduction.quantiles) if dims else 0
        self._segments: Any = None if index is None else (axes, outputs[0].spec.shape[along])
        if self._segments and OPS[outputs[0].reduction.op].keeps_shape:
            self._segments = (axes, None)
        self._reductions = [
            each.reduction._replace(
                axes=axes if index is None else Axes("all"),
                across_leaves=len(leaves) > 1,
                keepdim=False,
                group_depth=0,
                group_separator="",
            )
            for each in outputs
        ]
        self._chunks = self._kept_chunks()
        for planes in self._leaves:
            self._rechunk(planes)
        rows = self._leaves[0]["input"].chunks
        self._index = None if index is None else index.rechunk((rows[dims[0]],))

    def arrays(self) -> Iterator[Any]:
        """A Dask array for each output."""
        shape = self._leaves[0]["input"].shape
        grid = [range(len(self._chunks[dim])) for dim in self._kept]
        finals = {place: self._final(place) for place in itertools.product(*grid)}
        inputs = [array for planes in self._leaves for array in planes.values()]
        inputs += [] if self._index is None else [self._index]
        shared = HighLevelGraph.from_collections(self._name, self._layer, inputs)

        # Outputs are built with every dim of the input, and then lose those that they lack.
        keeps_shape = OPS[self._reductions[0].op].keeps_shape
        left = {dim: shape[dim] if keeps_shape else 1 for dim in self._dims}
        left = (
            left
            if keeps_shape or self._segments is None
            else dict.fromkeys(left, self._segments[1])
        )
        chunks = [(left[dim],) if dim in left else self._chunks[dim] for dim in range(len(shape))]
        for number, (reduction, spec, *_) in enumerate(self._outputs):
            name = f"{reduction.name}-{number}-{self._name}"
            at_dim, added = self._added_dim(reduction, spec)
            has_all = (
                len(spec.shape) == len(added) + len(shape) and OPS[reduction.op].kind != "wide"
            )
            dims = range(len(shape)) if has_all else self._kept
            layer = {}
            for place, final in finals.items():
                at = dict(zip(self._kept, place, strict=True))
                sizes = _inserted([chunks[dim][at.get(dim, 0)] for dim in dims], at_dim, added)
                key = (name, *_inserted([at.get(dim, 0) for dim in dims], at_dim, [0] * len(added)))
                layer[key] = (functools.partial(_pick, number, sizes), final)
            graph = HighLevelGraph(
                {**shared.layers, name: layer}, {**shared.dependencies, name: {self._name}}
            )
            own = _inserted([chunks[dim] for dim in dims], at_dim, [(size,) for size in added])
            array = dask.array.Array(graph, name, own, meta=np.empty((0,) * len(own), spec.dtype))
            yield array.reshape(spec.shape)

    def _added_dim(self, reduction: ReductionSpec, spec: TensorSpec) -> tuple[int, Dims]:
        """Where the dim of one cell's results stands among the kept ones, and its size if any."""
        if reduction.k is not None:
            return min(self._dims, default=len(self._kept)), (reduction.k,)
        if reduction.op == "histogram" or self._has_variables(reduction):
            return len(self._kept), spec.shape[-1:]
        return 0, spec.shape[:1] if reduction.quantiles else ()

    def _has_variables(self, reduction: ReductionSpec) -> bool:
        """Whether each sample is all of the last dim."""
        last = self._leaves[0]["input"].ndim - 1
        return OPS[reduction.op].gives_matrices and last in self._kept

    def _states_per_cell(self, output: _Output) -> int:
        if output.reduction.approx:
            return _SKETCH_STATES
        return math.prod(self._added_dim(output.reduction, output.spec)[1])

    def _kept_chunks(self) -> dict[int, Dims]:
        """The first leaf's chunks on the kept dims, cut if a partial or block would be too big."""
        data = self._leaves[0]["input"]
        if not self._merges and data.size and any(data.numblocks[dim] > 1 for dim in self._dims):
            data = data.rechunk({d: -1 if d in self._dims else "auto" for d in range(data.ndim)})
        chunks = {dim: data.chunks[dim] for dim in self._kept}
        divisible = list(self._kept)
        variables = 1
        if any(self._has_variables(each.reduction) for each in self._outputs):
            variables = data.shape[-1]
            chunks[divisible.pop()] = (variables,)
        if self._merges and not self._is_direct():
            per_cell = variables * sum(map(self._states_per_cell, self._outputs))
            states = per_cell * len(self._leaves) * (self._segments or (0, 1))[1]
            cells = _PARTIAL_STATES // max(1, states)
            for dim in reversed(divisible):
                step = max(1, min(cells, data.chunksize[dim]))
                chunks[dim], cells = _split(chunks[dim], step), cells // step
        return chunks

    def _is_direct(self) -> bool:
        """Whether one block holds all that goes into its results."""
        first, *more = self._leaves
        return not more and math.prod(first["input"].numblocks[dim] for dim in self._dims) == 1

    def _rechunk(self, planes: _Planes) -> None:
        data = planes["input"]
        whole = not self._merges
        chunks = [
            self._chunks.get(dim, (size,) if whole else data.chunks[dim])
            for dim, size in enumerate(data.shape)
        ]
        for field, array in planes.items():
            sizes = zip(array.shape, data.shape, chunks, strict=True)
            own = tuple(each if size == full else (1,) for size, full, each in sizes)
            # Dask leaves the chunks of an array without elements as they are.
            empty = dask.array.empty(array.shape, dtype=array.dtype, chunks=own)
            planes[field] = array.rechunk(own) if array.size else empty

    def _final(self, place: Sequence[int]) -> _Key:
        """The task that gives the results for one block of the kept dims."""
        at = dict(zip(self._kept, place, strict=True))
        if not self._merges or self._is_direct():
            return self._reduce(range(len(self._leaves)), at, partial=False)
        if len(self._leaves) == 1:
            return self._tree(0, at, self._dims, partial=False)
        each = [self._tree(leaf, at, self._dims, partial=True) for leaf in range(len(self._leaves))]
        return self._merge(each, 0, partial=False)

    def _tree(self, leaf: int, at: dict[int, int], dims: Sequence[int], *, partial: bool) -> _Key:
        """The task that merges a leaf's blocks along `dims`. `at` picks blocks on other dims."""
        if not dims:
            return self._reduce(range(leaf, leaf + 1), at, partial=partial)
        dim, blocks = dims[0], self._leaves[leaf]["input"].numblocks[dims[0]]
        if blocks == 1:
            return self._tree(leaf, at, dims[1:], partial=partial)
        parts = [self._tree(leaf, {**at, dim: n}, dims[1:], partial=True) for n in range(blocks)]
        return self._merge(parts, dim if self._index is None else 0, partial=partial)

    def _reduce(self, leaves: range, at: dict[int, int], *, partial: bool) -> _Key:
        blocks = [
            (array.name, *(at.get(dim, 0) % count for dim, count in enumerate(array.numblocks)))
            for leaf in leaves
            for array in self._leaves[leaf].values()
        ]
        if self._index is not None:
            blocks.append((self._index.name, at.get(self._dims[0], 0)))
        fields = {leaf: tuple(self._leaves[leaf]) for leaf in leaves}
        asked = (self._reductions, self._segments, fields, partial)
        return self._add(functools.partial(self._runner.reduce, *asked), blocks)

    def _merge(self, parts: Sequence[_Key], dim: int, *, partial: bool) -> _Key:
        while len(parts) > _FAN_IN:
            groups = [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)]
            parts = [self._merge(g, dim, partial=True) if len(g) > 1 else g[0] for g in groups]
        return self._add(functools.partial(self._runner.merge, dim, partial), parts)

    def _add(self, function: Any, inputs: Sequence[_Key]) -> _Key:
        key = (self._name, len(self._layer))
        self._layer[key] = (function, *inputs)
        return key


def _inserted(items: Sequence[Any], place: int, more: Sequence[Any]) -> tuple[Any, ...]:
    return (*items[:place], *more, *items[place:])


def _as_dask(leaf: Leaf) -> Any:
    return leaf.tensor if leaf.framework is DASK else dask.array.from_array(leaf.read(), name=False)


def _padded(array: Any, rank: int) -> Any:
    return array[(..., *[None] * (rank - array.ndim))]


def _split(chunks: Dims, step: int) -> Dims:
    return tuple(min(step, size - start) for size in chunks for start in range(0, size or 1, step))
