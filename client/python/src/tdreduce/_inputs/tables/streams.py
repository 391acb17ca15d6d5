"""Tables that are read from the first row to the last."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from ..._errors import InvalidArgumentError, UnsupportedTypeError
from ..entries import LazyEntries
from .columns import holds_numbers, shows_lengths
from .frames import Frame, Origin, distinct, open_frame, outline_of
from .spool import Spool
from .table import TableStream

# Smaller batches are joined, since each has a cost of its own for every column.
BATCH_BYTES = 4 << 20
_MAX_JOINED_BATCHES = 1024
_DATASET_BATCH_ROWS = 1024

# Gives the rows of the columns with these names, as pyarrow's tables or record batches.
Read = Callable[[list[str]], Iterable[Any]]


class Stream(TableStream):
    def __init__(self, types: Mapping[Any, pa.DataType], read: Read, *, defers_text: bool) -> None:
        """`defers_text` leaves what passes through unread, where `read` can fetch it later."""
        self.keys = self._types = types
        self._read = read
        self._defers_text = defers_text
        self._is_by_batch = False
        self._batches: Iterator[pa.Table] = iter(())
        self._frame: Frame | None = None
        self._origin = Origin()
        self._passing: list[Any] = []
        self._spool = Spool()

    def outline(self) -> LazyEntries:
        return LazyEntries(self.keys, lambda key: outline_of(self._types[key]))

    def load(self, keys: Iterable[Hashable]) -> int:
        return self._loaded(keys).load(())

    def entry(self, key: Hashable) -> Any:
        if self._is_deferred(key):
            return UnreadColumn(str(key), self._types[key], self._read)
        frame = self._loaded(self.keys)
        if key not in frame.keys:
            raise InvalidArgumentError("the stream has been read without it")
        return frame.entry(key)

    def go_batch_by_batch(self) -> None:
        self._is_by_batch = True

    def advance(self, passing: list[Any]) -> bool:
        self._passing = passing
        if kept := [each for each in passing if not isinstance(each, UnreadColumn)]:
            self._spool.add(pa.table(kept, names=[""] * len(kept)))
        if (batch := next(self._batches, None)) is not None:
            self._frame = open_frame(batch, self._origin)
        return batch is not None

    def passed(self) -> list[Any]:
        if all(isinstance(each, UnreadColumn) for each in self._passing):
            return self._passing
        whole = iter(self._spool.finish()[0].columns)
        return [each if isinstance(each, UnreadColumn) else next(whole) for each in self._passing]

    def _is_deferred(self, key: Hashable) -> bool:
        return self._defers_text and not holds_numbers(self._types[key])

    def _loaded(self, keys: Iterable[Hashable]) -> Frame:
        if self._frame is None:
            names = [str(key) for key in dict.fromkeys(keys) if not self._is_deferred(key)]
            schema = pa.schema([(name, self._types[name]) for name in names])
            self._batches = _joined(self._read(names), schema)
            first = next(self._batches)
            if self._is_by_batch and all(any(map(shows_lengths, x.chunks)) for x in first.columns):
                self._frame = open_frame(first, self._origin)
            else:
                rows = Spool()
                for batch in itertools.chain([first], self._batches):
                    rows.add(batch)
                whole, release = rows.finish()
                self._frame = open_frame(whole, Origin(release=release))
        return self._frame


def _joined(batches: Iterable[Any], schema: pa.Schema) -> Iterator[pa.Table]:
    """Joins batches up to about BATCH_BYTES. It gives at least one table, which may be empty."""
    pending: list[pa.RecordBatch] = []
    size, is_first = 0, True
    for each in batches:
        for batch in each.to_batches() if isinstance(each, pa.Table) else [each]:
            pending.append(batch)
            size += batch.nbytes
            if size >= BATCH_BYTES or len(pending) == _MAX_JOINED_BATCHES:
                yield _join(pending)
                pending, size, is_first = [], 0, False
    if pending or is_first:
        yield _join(pending) if pending else pa.Table.from_batches([], schema)


def _join(batches: list[pa.RecordBatch]) -> pa.Table:
    table = pa.Table.from_batches(batches)
    return table.combine_chunks() if len(batches) > 16 else table


class UnreadColumn:
    """A column of files that passed through. Iterating over it reads it, as does `to_pylist`."""

    def __init__(self, name: str, kind: pa.DataType, read: Read) -> None:
        self.name, self.type = name, kind
        self._read = read

    def __repr__(self) -> str:
        return f"<unread column {self.name!r} of {self.type}>"

    def __iter__(self) -> Iterator[Any]:
        for chunk in self.iterchunks():
            yield from chunk.to_pylist()

    def iterchunks(self) -> Iterator[pa.Array]:
        for batch in self._read([self.name]):
            yield batch.column(0)

    def to_pylist(self) -> list[Any]:
        return list(self)


def _types(schema: pa.Schema) -> dict[Any, pa.DataType]:
    return dict(zip(distinct(schema.names), schema.types, strict=True))


def open_arrow_stream(value: Any) -> Stream:
    is_reader = isinstance(value, pa.RecordBatchReader)
    try:  # Through the C interface, what a Python generator raises would become text.
        reader = value if is_reader else pa.RecordBatchReader.from_stream(value)
    except pa.ArrowException as error:
        raise UnsupportedTypeError(f"the {type(value).__name__} is no table: {error}") from None

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        is_empty = True
        for batch in reader:
            is_empty = False
            yield batch.select(names)
        if is_empty and isinstance(value, Iterator):
            raise InvalidArgumentError(
                f"the {type(value).__name__} has no batches; it can be read only once"
            )

    stream = Stream(_types(reader.schema), read, defers_text=False)
    stream.is_read_once = isinstance(value, Iterator)
    return stream


def open_dataset(dataset: Any) -> Stream:
    """Iterates over a Hugging Face dataset, since its own table ignores any shuffle or filter."""
    if getattr(dataset, "format", {}).get("type") == "custom":
        raise UnsupportedTypeError(
            "the Dataset has a transform, which would be lost; apply it with map, or drop it "
            "with with_format(None)"
        )
    arrow = dataset.with_format("arrow")
    if dataset.features is not None:
        schema = dataset.features.arrow_schema
    elif (first := next(arrow.iter(_DATASET_BATCH_ROWS), None)) is not None:
        schema = first.schema
    else:
        raise InvalidArgumentError("the dataset has neither features nor rows")

    def read(names: list[str]) -> Iterator[pa.Table]:
        wanted = pa.schema([schema.field(name) for name in names])
        for batch in arrow.iter(_DATASET_BATCH_ROWS):
            yield batch.select(names).cast(wanted)

    return Stream(_types(schema), read, defers_text=False)
