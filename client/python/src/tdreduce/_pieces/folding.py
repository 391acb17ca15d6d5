"""Cuts along a dim that is reduced, asks for each piece's partial result, and merges those."""

from collections.abc import Sequence

from .._inputs.tree import Leaf
from .._transport.exchange import Exchange
from .._transport.remote.schema import Message
from .boxes import count, others
from .courier import Courier, Request
from .sources import Source, assemble, bundles, read_sources
from .tasks import SENT_STATE_BYTES, dims_of, reduced_dims

# A piece should outweigh its partial by this much, since that crosses the wire twice.
_PIECE_PER_PARTIAL = 8
_PARTIALS_PER_MERGE = 64


class Merger:
    """Merges any number of partials in their order, in calls that fit a message."""

    def __init__(self, courier: Courier, dim: int = 0) -> None:
        self._courier = courier
        self._dim = dim
        self._pending: list[Message] = []
        self._bytes = 0

    def add(self, partial: Message) -> Exchange[None]:
        size = partial.ByteSize()
        is_full = self._bytes + size > self._courier.piece
        if len(self._pending) >= (2 if is_full else _PARTIALS_PER_MERGE):
            merged = (yield from self.finish(partial=True)).partial
            self._pending, self._bytes = [merged], merged.ByteSize()
        self._pending.append(partial)
        self._bytes += size

    def finish(self, *, partial: bool, reductions: Sequence[Message] = ()) -> Exchange[Message]:
        """A reply with the results, or with the partial. `reductions` may add fill values."""
        fields = {"partials": self._pending, "dim": self._dim, "return_partial": partial}
        fields["reductions"] = reductions
        uncut = "two partials must fit one message, so make them for fewer cells or ops"
        return self._courier.call(Request("MergePartials", fields, {}, uncut))


def state_bytes(request: Request, source: Source) -> int:
    """The most that a partial takes for one leaf."""
    reductions = request.fields["reductions"]
    if "index" in request.inputs:
        kept = others(source.shape, _common_dims(request, source))
        cells = len(reductions) * request.fields["num_segments"] * count(source.shape, kept)
    else:
        shape = source.shape
        cells = sum(count(shape, others(shape, dims_of(each, source))) for each in reductions)
    return SENT_STATE_BYTES * int(cells) if source.planes else 0


def fold(courier: Courier, request: Request) -> Exchange[Message]:
    """Answers a Reduce or a SegmentReduce, which must give `num_segments`."""
    uncut = "a partial result can only be gathered along dims that all its ops reduce"
    piece = Request(
        request.method, {**request.fields, "return_partial": True}, request.inputs, uncut
    )
    merger = Merger(courier)
    index = request.inputs.get("index")
    assert index is None or isinstance(index, Leaf)
    for bundle in bundles(read_sources(request.inputs, request.layouts), courier.piece):
        yield from merger.add((yield from _fold(courier, piece, bundle, index)))
    return (yield from merger.finish(partial=bool(request.fields.get("return_partial"))))


def _fold(
    courier: Courier, request: Request, bundle: Sequence[Source], index: Leaf | None
) -> Exchange[Message]:
    """The partial of leaves that are small together, or of one of any size."""
    first = next((source for source in bundle if source.planes), bundle[0])
    states = sum(state_bytes(request, source) for source in bundle)
    most_bytes = min(max(courier.piece, _PIECE_PER_PARTIAL * states), courier.room)
    size = sum(source.wire_bytes for source in bundle)
    rows = None if index is None else Source((), index.shape, {"index": index})
    index_bytes = 0 if rows is None else rows.wire_bytes
    dim = next((dim for dim in _common_dims(request, first) if first.shape[dim] > 1), None)
    if dim is None or size + index_bytes <= most_bytes + courier.piece // 16:
        fields = [field for field in request.inputs if field != "index"]
        inputs = {**assemble(bundle, fields), **({} if rows is None else rows.planes)}
        return (yield from courier.call(request.but(inputs))).partial

    # With segments, small leaves may have to be cut for the sake of their index.
    merger = Merger(courier, dim if rows is None else 0)
    step = max(1, first.shape[dim] * most_bytes // (size + index_bytes))
    for start in range(0, first.shape[dim], step):
        part = slice(start, start + step)
        cut = [_cut(source, dim if rows is None else None, part, request) for source in bundle]
        cut_index = None if rows is None else rows.cut((part,)).planes["index"]
        yield from merger.add((yield from _fold(courier, request, cut, cut_index)))
    return (yield from merger.finish(partial=True)).partial


def _cut(source: Source, dim: int | None, part: slice, request: Request) -> Source:
    dims = _common_dims(request, source) if dim is None else [dim]
    return source.cut(tuple(part if at in dims else slice(None) for at in range(len(source.shape))))


def _common_dims(request: Request, source: Source) -> list[int]:
    if "index" in request.inputs:
        return list(reduced_dims(request.fields["axis"], source))
    each = [set(dims_of(reduction, source)) for reduction in request.fields["reductions"]]
    return sorted(set.intersection(*each))
