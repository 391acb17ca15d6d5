"""Tables whose columns lie in memory."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import pyarrow as pa

from ..._errors import InvalidArgumentError
from ..entries import LazyEntries
from ..selection import KeyPath
from .columns import Column, element_type, holds_numbers, struct_field, to_arrow
from .table import Table


@dataclasses.dataclass(frozen=True)
class Origin:
    """What the columns of a table share, also from one batch of a stream to the next."""

    sizes: dict[KeyPath, list[int | None]] = dataclasses.field(default_factory=dict)
    release: Callable[[], object] = lambda: None


class Frame(Table):
    """A table in memory. A column is converted to Arrow only once it is asked for."""

    def __init__(
        self,
        keys: Sequence[Hashable],
        rows: int,
        column: Callable[[Any], Any],
        origin: Origin,
        path: KeyPath = (),
    ) -> None:
        self.keys = distinct(keys)
        self._rows = rows
        self._column = column
        self._origin = origin
        self._path = path

    def outline(self) -> LazyEntries:
        return LazyEntries(self.keys, lambda key: outline_of(to_arrow(self._column(key)).type))

    def load(self, keys: Iterable[Hashable]) -> int:
        return self._rows

    def entry(self, key: Hashable) -> Any:
        given = self._column(key)
        column, path, origin = to_arrow(given), (*self._path, key), self._origin
        if not holds_numbers(column.type):
            return given
        if (fields := outline_of(column.type)) is None:
            return Column(column, origin.sizes.setdefault(path, []), origin.release)

        def field(name: str) -> pa.ChunkedArray:
            chunks = column.chunks or [pa.nulls(0, column.type)]
            return pa.chunked_array([struct_field(chunk, name) for chunk in chunks])

        return Frame(list(fields), self._rows, field, origin, path)


def open_frame(frame: Any, origin: Origin | None = None) -> Frame:
    """Takes a table of pyarrow, pandas or polars."""
    keys = frame.column_names if isinstance(frame, pa.Table | pa.RecordBatch) else frame.columns
    return Frame(list(keys), len(frame), frame.__getitem__, origin or Origin())


def outline_of(kind: pa.DataType) -> LazyEntries | None:
    """A struct's outline. None for other types, and for a struct without numbers to reduce."""
    kind = element_type(kind)
    if not (isinstance(kind, pa.StructType) and holds_numbers(kind)):
        return None
    names = distinct([field.name for field in kind])
    return LazyEntries(names, lambda name: outline_of(kind.field(name).type))


def distinct(keys: Sequence[Hashable]) -> dict[Hashable, int]:
    counts = collections.Counter(keys)
    for key, count in counts.items():
        if count > 1:
            raise InvalidArgumentError(f"the table has {count} columns named {key!r}; rename them")
    return counts
