"""Builds the Dask graph of a request. Dask runs it, and repeats what fails.

Each block becomes a partial result on some replica. Those are merged along one dim after another,
then across leaves, in a tree that depends on the chunks alone.
"""

import dataclasses
import functools
import itertools
import math
import os
import pickle
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from ._api.client import Client
from ._errors import InvalidArgumentError, UnsupportedTypeError
from ._inputs.frameworks import DASK, framework_of
from ._inputs.options import CallOptions
from ._inputs.tree import Leaf
from ._pieces import routes
from ._pieces.boxes import Shape, box_shape, count, others
from ._pieces.courier import Courier, Request
from ._pieces.folding import Merger
from ._pieces.sources import Source, array_of, assemble, leaf_of, read_sources
from ._pieces.tasks import SENT_STATE_BYTES, Task, read_tasks, unplaced_errors
from ._requests.results import elements, result_tensors
from ._transport.exchange import Exchange, current_caller
from ._transport.remote.schema import Message, message

_FAN_IN = 8
# The most for one partial. A worker holds many.
_PARTIAL_BYTES = 16 << 20

_Chunks = tuple[int, ...]
_Key = tuple[Any, ...]


def build_graph(courier: Courier, request: Request) -> Exchange[tuple[Message, Iterator[Any]]]:
    """The reply's layout, and a Dask array for each of its tensors."""
    if request.method == "ScatterReduce" or request.fields.get("return_partial"):
        what = "scatter_reduce" if request.method == "ScatterReduce" else "return_partial"
        raise UnsupportedTypeError(f"{what} does not take Dask arrays")
    index = request.inputs.get("index")
    assert index is None or isinstance(index, Leaf)
    if index and index.framework is DASK and "num_segments" not in request.fields:
        raise InvalidArgumentError("num_segments is needed when the index is a Dask array")
    request = routes.with_segment_count(request)
    yield from courier.learn_limits()
    request, plan = yield from courier.lay_out(request)

    sources = [source for source in read_sources(request.inputs, request.layouts) if source.planes]
    axis = request.fields["axis"] if index else None
    arrays: dict[int, Any] = {}
    for task in read_tasks(sources, request.fields["reductions"], plan, axis):
        graph = _Graph(courier, task, index, request.fields.get("num_segments"))
        arrays |= graph.outputs()
    return plan, (arrays[number] for number in range(len(arrays)))


@dataclasses.dataclass(frozen=True)
class _Job:
    """What a worker needs to know. Messages travel as bytes, since their classes do not pickle."""

    client: bytes = dataclasses.field(repr=False)  # It may hold a token.
    options: CallOptions
    method: str
    reductions: tuple[bytes, ...]
    fields: dict[str, Any]

    def reduce(
        self, layout: Sequence[Sequence[str]], partial: bool, first: int, *blocks: Any
    ) -> Any:
        """`layout` has each leaf's fields, and `first` is the number of the first leaf."""
        planes = map(_read_block, blocks)
        sources = []
        for number, fields in enumerate(layout, first):
            own = {field: next(planes) for field in fields}
            if "mask" in own:
                own["mask"].dtype = "bool"
            sources.append(Source((), own["input"].shape, own).named(number))
        inputs = dict(assemble(sources))
        if self.method == "SegmentReduce":
            inputs["index"] = next(planes)
        reductions = [message("Reduction").FromString(each) for each in self.reductions]
        asked = {**self.fields, "reductions": reductions, "return_partial": partial}
        return self._run(lambda courier: routes.send(courier, Request(self.method, asked, inputs)))

    def merge(self, dim: int, partial: bool, *partials: bytes) -> Any:
        def exchange(courier: Courier) -> Exchange[routes.Answer]:
            yield from courier.learn_limits()
            merger = Merger(courier, dim)
            for each in partials:
                yield from merger.add(message("Partial").FromString(each))
            return routes.Answer((yield from merger.finish(partial=partial)))

        return self._run(exchange)

    def _run(self, exchange: Any) -> bytes | list[NDArray[Any]]:
        """The partial's bytes, or else the results."""
        client = _client(self.client, os.getpid())
        with Courier(client._connection, self.options) as courier, unplaced_errors():
            answer: routes.Answer = client._run(exchange(courier), current_caller())
        reply, arrays = answer
        if reply.HasField("partial"):
            return bytes(reply.partial.SerializeToString())
        if arrays is not None:
            return list(arrays)
        return [elements(tensor).copy() for tensor in result_tensors(reply)]


@functools.lru_cache(maxsize=16)
def _client(pickled_connection: bytes, pid: int) -> Client:
    """One for each process, so that its calls take turns among the replicas."""
    client = Client.__new__(Client)
    client.__setstate__(pickle.loads(pickled_connection))
    return client


def _read_block(block: Any) -> Leaf:
    if (framework := framework_of(type(block))) is None:
        raise UnsupportedTypeError(f"cannot reduce a Dask block of type {type(block).__name__}")
    return leaf_of(framework.to_numpy(framework.adopt(block)))


def _pick(number: int, shape: Shape, results: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return results[number].reshape(shape)


class _Graph:
    """The layer of one task."""

    def __init__(self, courier: Courier, task: Task, index: Leaf | None, segments: int | None):
        self._task = task
        self._segments = segments
        self._name = f"tdreduce-{uuid.uuid4().hex}"
        self._layer: dict[_Key, Any] = {}
        self._kept = others(task.sources[0].shape, task.dims)
        self._merges = not (task.keeps_shape or task.sorts)

        self._planes = [
            {field: _as_dask(plane) for field, plane in source.planes.items()}
            for source in task.sources
        ]
        self._chunks = self._kept_chunks(min(_PARTIAL_BYTES, courier.room // 2))
        for planes in self._planes:
            self._rechunk(planes)
        self._index = None
        fields: dict[str, Any] = {}
        reductions = [output.reduction for output in task.outputs]
        if index is None:
            reductions = task.reductions()
        else:
            self._index = _as_dask(index).rechunk((self._planes[0]["input"].chunks[task.dims[0]],))
            fields = {"axis": {"leaf_dims": {"values": task.dims}}, "num_segments": segments}
        self._job = _Job(
            pickle.dumps(courier.connection),
            {"device": courier.options.get("device"), "timeout": courier.options.get("timeout")},
            "Reduce" if index is None else "SegmentReduce",
            tuple(each.SerializeToString() for each in reductions),
            fields,
        )

    def outputs(self) -> dict[int, Any]:
        """The Dask arrays, by the number of their output."""
        task, shape = self._task, self._task.sources[0].shape
        grid = [range(len(self._chunks[dim])) for dim in self._kept]
        finals = {place: self._final(place) for place in itertools.product(*grid)}
        inputs = [array for planes in self._planes for array in planes.values()]
        inputs += [] if self._index is None else [self._index]
        shared = HighLevelGraph.from_collections(self._name, self._layer, inputs)

        # Outputs are built with every dim of the input, and then lose those that they lack.
        left = {dim: shape[dim] if task.keeps_shape else 1 for dim in task.dims}
        left = left if self._segments is None else dict.fromkeys(left, self._segments)
        chunks = [(left[dim],) if dim in left else self._chunks[dim] for dim in range(len(shape))]
        arrays = {}
        for number, output in enumerate(task.outputs):
            name = f"{output.reduction.name}-{number}-{self._name}"
            has_all = len(output.shape) == len(output.added) + len(shape)
            dims = list(range(len(shape))) if has_all else self._kept
            layer = {}
            for place, final in finals.items():
                at = dict(zip(self._kept, place, strict=True))
                sizes = output.added + tuple(chunks[dim][at.get(dim, 0)] for dim in dims)
                key = (name, *[0] * len(output.added), *(at.get(dim, 0) for dim in dims))
                layer[key] = (functools.partial(_pick, number, sizes), final)
            graph = HighLevelGraph(
                {**shared.layers, name: layer}, {**shared.dependencies, name: {self._name}}
            )
            own = (*((size,) for size in output.added), *(chunks[dim] for dim in dims))
            array = dask.array.Array(graph, name, own, meta=np.empty((0,) * len(own), output.dtype))
            arrays[output.number] = array.reshape(output.shape)
        return arrays

    def _kept_chunks(self, most_bytes: int) -> dict[int, _Chunks]:
        """Those of the first leaf, made smaller if their partials or blocks would be too large."""
        task, data = self._task, self._planes[0]["input"]
        if not self._merges:
            if any(data.numblocks[dim] > 1 for dim in task.dims) and data.size:
                data = data.rechunk(
                    {dim: -1 if dim in task.dims else "auto" for dim in range(data.ndim)}
                )
            return {dim: data.chunks[dim] for dim in self._kept}
        # An integer leaf may have two states while leaves are pooled.
        states = len(task.outputs) * (1 if len(task.sources) == 1 else 2 * len(task.sources))
        cells = most_bytes // (SENT_STATE_BYTES * states * max(1, self._segments or 1))
        if self._is_direct() or count(data.chunksize, self._kept) <= cells:
            return {dim: data.chunks[dim] for dim in self._kept}
        steps = box_shape(data.chunksize, task.dims, cells, None)
        return {dim: _split(data.chunks[dim], steps[dim]) for dim in self._kept}

    def _is_direct(self) -> bool:
        """Whether one block holds all that goes into its results."""
        (first, *more), dims = self._planes, self._task.dims
        return not more and math.prod(first["input"].numblocks[dim] for dim in dims) == 1

    def _rechunk(self, planes: dict[str, Any]) -> None:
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
            return self._reduce(range(len(self._planes)), at, partial=False)
        if len(self._planes) == 1:
            return self._tree(0, at, self._task.dims, partial=False)
        each = [
            self._tree(leaf, at, self._task.dims, partial=True) for leaf in range(len(self._planes))
        ]
        return self._merge(each, 0, partial=False)

    def _tree(self, leaf: int, at: dict[int, int], dims: Sequence[int], *, partial: bool) -> _Key:
        if not dims:
            return self._reduce(range(leaf, leaf + 1), at, partial=partial)
        dim, blocks = dims[0], self._planes[leaf]["input"].numblocks[dims[0]]
        if blocks == 1:
            return self._tree(leaf, at, dims[1:], partial=partial)
        parts = [self._tree(leaf, {**at, dim: n}, dims[1:], partial=True) for n in range(blocks)]
        return self._merge(parts, dim if self._index is None else 0, partial=partial)

    def _reduce(self, leaves: range, at: dict[int, int], *, partial: bool) -> _Key:
        blocks = [
            (array.name, *(at.get(dim, 0) % count for dim, count in enumerate(array.numblocks)))
            for leaf in leaves
            for array in self._planes[leaf].values()
        ]
        if self._index is not None:
            blocks.append((self._index.name, at.get(self._task.dims[0], 0)))
        layout = [tuple(self._planes[leaf]) for leaf in leaves]
        return self._add(functools.partial(self._job.reduce, layout, partial, leaves.start), blocks)

    def _merge(self, parts: Sequence[_Key], dim: int, *, partial: bool) -> _Key:
        while len(parts) > _FAN_IN:
            groups = [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)]
            parts = [self._merge(g, dim, partial=True) if len(g) > 1 else g[0] for g in groups]
        return self._add(functools.partial(self._job.merge, dim, partial), parts)

    def _add(self, function: Any, inputs: Sequence[_Key]) -> _Key:
        key = (self._name, len(self._layer))
        self._layer[key] = (function, *inputs)
        return key


def _as_dask(leaf: Leaf) -> Any:
    if leaf.framework is not DASK:
        return dask.array.from_array(array_of(leaf), name=False)
    # A plane's tensor lacks only dims of size 1, and adding those leaves the chunks alone.
    index: list[Any] = []
    for size in leaf.shape:
        own = leaf.tensor.shape[len(index) - index.count(None) :]
        index.append(slice(None) if own[:1] == (size,) else None)
    return leaf.tensor[tuple(index)] if None in index else leaf.tensor


def _split(chunks: _Chunks, step: int) -> _Chunks:
    return tuple(min(step, size - start) for size in chunks for start in range(0, size or 1, step))
