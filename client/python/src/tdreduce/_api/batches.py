"""Reads the caller's iterable as the chunks of a stream."""

import contextlib
import dataclasses
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sized
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.containers import TABLE, Batch, container_of
from .._inputs.files import are_any_open
from .._inputs.frameworks import framework_of
from .._inputs.operands import OPERANDS, read_input, read_weighting
from .._inputs.options import integers
from .._inputs.per_leaf import check_same_dims
from .._inputs.selection import Selector
from .._inputs.tree import Leaf, Node, Tree, leaves, verify_files
from .._requests.plain import Samples
from .._transport.exchange import Exchange
from .call import Call
from .server_paths import Inspector, holds_server_paths

_END = object()


class _AsyncNext(NamedTuple):
    """A Wait for the next item."""

    items: AsyncIterator[Any]

    def block(self) -> NoReturn:
        raise UnsupportedTypeError("an asynchronous iterable needs an AsyncClient")

    async def wait(self) -> Any:
        return await anext(self.items, _END)


class Batches:
    """The caller's batches as `Chunks`. What the iterable raises reaches the caller as it is."""

    def __init__(self, batches: Any, options: Any, call: Call) -> None:
        cls = type(batches)
        library = framework_of(cls)
        is_dict = container_of(cls) not in (None, TABLE)  # A table may give its rows or batches.
        if is_dict or (library and not library.is_lazy) or issubclass(cls, str | bytes):
            raise UnsupportedTypeError(
                f"stream takes an iterable of batches, not a {cls.__name__}; "
                "stats takes any one input"
            )
        if not any(hasattr(cls, name) for name in ("__iter__", "__aiter__", "__getitem__")):
            raise UnsupportedTypeError(f"stream takes an iterable of batches, not a {cls.__name__}")
        self.can_rewind = isinstance(batches, list | tuple)
        self.count = 0
        self._batches = batches
        self._options = options
        self._selector = Selector(options, is_spread=True)
        self._call = call
        self._progress = call.settings.progress
        self._items: Iterator[Any] | AsyncIterator[Any]
        self._items = aiter(batches) if isinstance(batches, AsyncIterable) else iter(batches)
        self._first: Samples | None = None
        self._peeked: Samples | None = None
        self._of_files: list[Tree] = []
        total = None
        if options.get("progress") and isinstance(batches, Sized):
            with contextlib.suppress(TypeError):  # A DataLoader may have the method but no length.
                total = len(batches)
        self._progress.show_batches(total)

    def first(self) -> Exchange[Samples]:
        """Peeks at the first batch, which `next` gives again. Its tree gains later keys."""
        self._first = self._peeked = yield from self.next()
        if self._first is None:
            raise InvalidArgumentError("the stream has no batches")
        return self._first

    def rewind(self) -> None:
        self._progress.count_batches(-self.count)
        self._items, self.count = iter(self._batches), 0

    def next(self) -> Exchange[Samples | None]:
        if (peeked := self._peeked) is not None:
            self._peeked = None
            return peeked
        verify_files(self._of_files)  # The batch before has been read by now.
        self._of_files = []
        items = self._items
        batch = (yield _AsyncNext(items)) if isinstance(items, AsyncIterator) else next(items, _END)
        if batch is _END:
            if self.count:
                self._selector.check_all_seen()
            return None
        self.count += 1
        self._progress.count_batches(1)
        samples = yield from self._read(batch)
        if are_any_open():
            self._of_files = [samples.input, *samples.operands().values()]
        if self._first is not None:
            note_keys(self._first.input, samples.input)
        return samples

    @contextlib.contextmanager
    def naming_the_last(self) -> Iterator[None]:
        """Has a refusal say which batch it is about."""
        try:
            yield
        except InvalidArgumentError as error:
            raise type(error)(f"batch {self.count - 1}: {error}") from None

    def _inspected(self, value: Any) -> Exchange[Any]:
        if not holds_server_paths([value]):
            return value
        with self.naming_the_last():
            return (yield from Inspector(self._call).resolve(value))

    def _read(self, given: Any) -> Exchange[Samples]:
        batch = yield from self._inspected(given)
        options = yield from self._inspected(_with_operands_of(batch, self._options))
        with self.naming_the_last():
            samples = read_batch(batch, options, self._selector)
            check_same_dims(self._first.input if self._first else None, samples.input)
            return samples


def read_batch(batch: Any, options: Any, selector: Selector) -> Samples:
    options = _with_operands_of(batch, options)
    tree, options = read_input(batch, options, with_fields=True, selector=selector)
    batch_size = integers("batch_size", options.get("batch_size", ()))
    if batch_size[:1] == (-1,):
        _count_rows(tree, next(leaves(tree), None))
    return Samples(tree, **read_weighting(options, tree))


def _with_operands_of(batch: Any, options: Any) -> Any:
    """An operand that is a function gives way to what it makes of the batch."""
    options = dict(options)
    for field in OPERANDS:
        if callable(options.get(field)):
            options[field] = options[field](batch)
            if options[field] is None:
                del options[field]
    return options


def _count_rows(tree: Any, first: Leaf | None) -> None:
    """Puts the batch's own number of rows in the place of a -1."""
    if isinstance(tree, Node) and tree.container.is_plain:
        rows = first.shape[:1] if first else ()
        tree.batch = Batch((*(rows or (0,)), *tree.batch.size[1:]), tree.batch.names)
        for entry in tree.entries.values():
            _count_rows(entry, first)


def note_keys(known: Any, batch: Any) -> None:
    """Adds the keys that come late to the first batch's tree, without holding on to tensors."""
    if not (isinstance(known, Node) and isinstance(batch, Node)):
        return
    for key, entry in batch.entries.items():
        is_new = not isinstance(known.entries.get(key), Leaf | Node)
        if is_new and isinstance(entry, Leaf):
            known.entries[key] = dataclasses.replace(entry, tensor=entry.like_this(np.empty(0)))
        elif is_new and isinstance(entry, Node):
            known.entries[key] = dataclasses.replace(known, entries={})
        note_keys(known.entries.get(key), entry)
