"""Reduces the batches of an iterable as if they were joined along dim 0."""

import dataclasses
import itertools
import re
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Generator,
    Iterator,
    Mapping,
    Sequence,
    Sized,
)
from contextlib import suppress
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.containers import Batch, container_of
from .._inputs.frameworks import framework_of
from .._inputs.operands import read_weighting
from .._inputs.options import integers
from .._inputs.tree import Leaf, Node, SpreadSelection, leaves, read_tree
from .._pieces.courier import Courier, Request
from .._pieces.layout_history import LayoutHistory
from .._pieces.routes import Answer, send
from .._pieces.sources import (
    Inputs,
    Source,
    UnknownLayoutError,
    assemble,
    read_sources,
    refuse_bad_weights,
)
from .._pieces.tasks import FILL_FIELDS, changed, dims_of, keeps_shape
from .._requests.reductions import Question, Reduction, pose
from .._requests.results import elements, result_tensors, tensors
from .._requests.withheld import pool_unbatched
from .._transport.exchange import Exchange, UploadItem
from .._transport.remote.schema import OP, Message
from .calls import read_answer, refuse_for_partial

# The start of an iterator's stream is kept, since that is where a busy server refuses it.
_REPLAY_BYTES = 16 << 20
_CONSUMED = "the stream is not repeated, since its batches cannot be read again"

_END = object()


class _Batches:
    """Reads the caller's iterable."""

    def __init__(self, courier: Courier, batches: Any, options: Any) -> None:
        self._courier = courier
        self._options = options
        self._selection = SpreadSelection(options)
        self._batches = batches
        self._items: Iterator[Any] | AsyncIterator[Any]
        self._items = aiter(batches) if isinstance(batches, AsyncIterable) else iter(batches)
        self.can_start_over = isinstance(batches, list | tuple)
        self.count = 0

    def start_over(self) -> None:
        self._courier.bar.count_batches(-self.count)
        self._items, self.count = iter(self._batches), 0

    def next(self) -> Generator[Awaitable[None], Any, Inputs | None]:
        """None at the end. What the iterable raises is not touched."""
        items, taken = self._items, []
        if isinstance(items, AsyncIterator):

            async def take() -> None:
                taken.append(await anext(items, _END))

            yield take()
        else:
            taken.append(next(items, _END))
        if taken[0] is _END:
            if self.count:
                self._selection.check_all_seen()
            return None
        self.count += 1
        self._courier.bar.count_batches(1)
        return self._read(taken[0])

    def _read(self, batch: Any) -> Inputs:
        options = self._options | self._selection.within(batch)
        for field in ("mask", "weights"):
            if callable(options.get(field)):
                options[field] = options[field](batch)
                if options[field] is None:
                    del options[field]
        try:
            tree = read_tree(batch, options, with_fields=True)
            batch_size = integers("batch_size", options.get("batch_size", ()))
            if batch_size[:1] == (-1,):
                _count_rows(tree, next(leaves(tree), None))
            return {"input": tree, **read_weighting(options, tree)}
        except InvalidArgumentError as error:
            raise type(error)(f"batch {self.count - 1}: {error}") from None


def _count_rows(tree: Any, first: Leaf | None) -> None:
    """Puts the batch's own number of rows in the place of a -1."""
    if isinstance(tree, Node) and tree.container.is_plain:
        rows = first.shape[:1] if first else ()
        tree.batch = Batch((*(rows or (0,)), *tree.batch.size[1:]), tree.batch.names)
        for entry in tree.entries.values():
            _count_rows(entry, first)


def stream_call(
    courier: Courier,
    batches: Any,
    reductions: Mapping[str, Reduction],
    shared: Mapping[str, Any],
    *,
    partial: bool,
) -> Exchange[Any]:
    cls = type(batches)
    if framework_of(cls) or container_of(cls) or issubclass(cls, str | bytes):
        raise UnsupportedTypeError(
            f"stream takes an iterable of batches, not a {cls.__name__}; stats takes any one input"
        )
    if not any(hasattr(cls, name) for name in ("__iter__", "__aiter__", "__getitem__")):
        raise UnsupportedTypeError(f"stream takes an iterable of batches, not a {cls.__name__}")
    yield from courier.learn_limits()
    total = None
    if courier.options.get("progress") and isinstance(batches, Sized):
        with suppress(TypeError):  # A DataLoader has the method even where it has no length.
            total = len(batches)
    courier.bar.show_batches(total)

    reader = _Batches(courier, batches, shared)
    first = yield from reader.next()
    if first is None:
        raise InvalidArgumentError("the stream has no batches")
    tree = first["input"]
    questions = pose(reductions, shared, tree)
    refuse_for_partial(questions, courier.options, partial)
    sources = [source for source in read_sources({"input": tree}) if source.planes and source.shape]
    asked = [question.message for question in questions]
    pool_unbatched(tree, asked, is_plain_call=False)
    if sources and not any(0 in dims_of(each, source) for each in asked for source in sources):
        if partial:
            raise InvalidArgumentError("a stream's partial result needs ops that reduce dim 0")
        answer = yield from _concatenate(courier, reader, first, questions)
    else:
        for each in filter(keeps_shape, asked):
            raise InvalidArgumentError(
                f"{OP.name(each.op)} cannot run across the batches of a stream; join them first"
            )
        answer = yield from _fold(courier, reader, first, asked, partial=partial)
    return (yield from read_answer(courier, questions, answer, streamed=True))


def _fold(
    courier: Courier, reader: _Batches, first: Inputs, asked: Sequence[Message], *, partial: bool
) -> Exchange[Answer]:
    """Where dim 0 is reduced, the batches are the chunks of one stream."""
    # Unlike the stream, a batch may lack elements, which a fill value makes up for.
    filled = [changed(each, *FILL_FIELDS, fill_value=0) for each in asked]
    layouts = LayoutHistory(courier, filled)
    try:
        yield from layouts.learn(first)
    except InvalidArgumentError as error:
        raise type(error)(f"batch 0: {error}") from None
    chunks = _Chunks(courier, reader, first, layouts)
    try:
        reply = yield from courier.stream(asked, chunks, partial=partial, obstacle=chunks.obstacle)
    except InvalidArgumentError as error:
        if re.match(r"chunk \d+: ", str(error)):
            raise type(error)(str(error).replace("chunk", "batch", 1)) from None
        raise
    return Answer(reply)


class _Chunks:
    """The chunks of a stream, from the first, as often as that can be done.

    A list is simply read again. Anything else may give other batches the second time, or only the
    rest of them, so there it takes the very messages that were sent.
    """

    def __init__(
        self, courier: Courier, reader: _Batches, first: Inputs, layouts: LayoutHistory
    ) -> None:
        self._courier = courier
        self._layouts = layouts
        self._refusal: InvalidArgumentError | None = None
        self._reader = reader
        self._tree = first["input"]
        self._fresh = self._make(first)
        self._sent: list[bytes] | None = []
        self._sent_bytes = 0

    def obstacle(self) -> str | None:
        return _CONSUMED if self._sent is None and not self._reader.can_start_over else None

    def __call__(self) -> Iterator[UploadItem]:
        if self._sent is None:
            self._reader.start_over()
            self._fresh = self._make(None)
        yield from list(self._sent or ())
        for chunk in self._fresh:
            if isinstance(chunk, bytes) and self._sent is not None:
                self._sent.append(chunk)
                self._sent_bytes += len(chunk)
                self._sent = self._sent if self._sent_bytes <= _REPLAY_BYTES else None
            yield chunk

    def _make(self, batch: Inputs | None) -> Iterator[UploadItem]:
        reader = self._reader
        batch = batch or (yield from reader.next())
        while batch is not None:
            _note_keys(self._tree, batch["input"])
            if len(batch) > 1:
                yield self._learn(batch)
            try:
                yield from self._courier.chunks(batch, self._layouts.known)
            except InvalidArgumentError as error:
                cause = (isinstance(error, UnknownLayoutError) and self._refusal) or error
                raise InvalidArgumentError(f"batch {reader.count - 1}: {cause}") from None
            batch = yield from reader.next()

    def _learn(self, batch: Inputs) -> Exchange[None]:
        """What is refused here is left for the stream to judge, unless the batch must be cut."""
        self._refusal = None
        try:
            yield from self._layouts.learn(batch)
        except InvalidArgumentError as error:
            self._refusal = error


def _note_keys(known: Any, batch: Any) -> None:
    """Adds the keys that come late to the first batch's tree, without holding on to tensors."""
    if not (isinstance(known, Node) and isinstance(batch, Node)) or known is batch:
        return
    for key, entry in batch.entries.items():
        is_new = not isinstance(known.entries.get(key), Leaf | Node)
        if is_new and isinstance(entry, Leaf):
            empty = entry.framework.from_numpy(np.empty(0), entry.tensor)
            known.entries[key] = dataclasses.replace(entry, tensor=empty)
        elif is_new and isinstance(entry, Node):
            known.entries[key] = dataclasses.replace(known, entries={})
        _note_keys(known.entries.get(key), entry)


def _concatenate(
    courier: Courier, reader: _Batches, first: Inputs, questions: Sequence[Question]
) -> Exchange[Answer]:
    """Where dim 0 is kept, each batch is a call of its own, and the results are joined."""
    fields = {"reductions": [question.message for question in questions]}
    whole = read_sources({"input": first["input"]})
    parts: list[list[Any]] = []
    layouts = LayoutHistory(courier, fields["reductions"])
    batch: Inputs | None = first
    while batch is not None:
        if batch is not first:
            more = read_sources({"input": batch["input"]})
            whole = _extended(whole, more, fields["reductions"], reader.count - 1)
        try:
            yield from layouts.learn(batch)
            reply, arrays = yield from _send_batch(courier, fields, batch, layouts)
        except InvalidArgumentError as error:
            raise type(error)(f"batch {reader.count - 1}: {error}") from None
        if not courier.options.get("validate_only"):
            parts.append(list(arrays or map(elements, result_tensors(reply))))
        batch = yield from reader.next()

    inputs = dict(assemble(whole))
    if "weights" in first:
        inputs["weights"] = Leaf(whole[0].planes["input"].framework, None, "uint8", ())
    plan = yield from courier.plan(Request("Reduce", fields, inputs))
    dims = [
        int(bool(question.message.quantiles))
        for question, result in zip(questions, plan.results, strict=True)
        for _ in tensors(result.value)
    ]
    columns = zip(*parts, strict=True)
    return Answer(plan, itertools.starmap(np.concatenate, zip(columns, dims, strict=False)))


def _send_batch(
    courier: Courier, fields: Mapping[str, Any], batch: Inputs, layouts: LayoutHistory
) -> Exchange[Answer]:
    """The call has no history, so the mask and the weights get the rank of each leaf."""
    sources = read_sources(batch, layouts.known) if layouts.known else []
    inputs = assemble(sources, batch) if sources else batch
    try:
        return (yield from send(courier, Request("Reduce", fields, inputs)))
    except InvalidArgumentError as error:
        if "the weight at" in str(error):
            refuse_bad_weights(sources, courier.piece)
        raise


def _extended(
    whole: Sequence[Source], more: Sequence[Source], reductions: Sequence[Message], number: int
) -> list[Source]:
    """The shapes of `whole` with the rows of `more`, and the larger size where they may differ."""

    def form(source: Source) -> object:
        loose = [_loose_dims(each, source) for each in reductions] if source.planes else []
        sizes = [
            None if all(dim in dims for dims in loose) else size
            for dim, size in enumerate(source.shape)
        ]
        return sizes[1:], [plane.dtype for plane in source.planes.values()]

    if [source.path for source in whole] != [source.path for source in more]:
        raise InvalidArgumentError(
            f"batch {number} has other keys than the first, or another order of them, which is "
            "possible only where dim 0 is reduced"
        )
    longer = []
    for old, new in zip(whole, more, strict=True):
        if old.planes and not old.shape:
            raise InvalidArgumentError(f"{old.describe()} has no dim 0 to be joined along")
        if form(old) != form(new) or len(old.shape) != len(new.shape):
            raise InvalidArgumentError(
                f"batch {number}: {new.describe()} differs from the first batch in its dtype, or "
                "in a size after dim 0 that the results depend on"
            )
        longer.append(_joined(old, new) if old.shape else old)
    return longer


def _loose_dims(reduction: Message, source: Source) -> tuple[int, ...]:
    """Those on which padding with elements that are left out would change no result."""
    dims = dims_of(reduction, source)
    is_position = OP.name(reduction.op) in ("argmin", "argmax")
    counts_rows = is_position and (len(dims) > 1 or reduction.across_leaves)
    return () if keeps_shape(reduction) or counts_rows else dims


def _joined(old: Source, new: Source) -> Source:
    shape = (old.shape[0] + new.shape[0], *map(max, old.shape[1:], new.shape[1:]))
    return old.relabel(lambda _: shape)
