"""Recognises tables and their columns. pyarrow is imported only once one is read."""

from typing import Any

from numpy.typing import NDArray

from ..classes import derives_from
from ..lazy import LazyTensor
from .table import Table, require

_COLUMNS = (
    *(("pyarrow", "Array"), ("pyarrow", "ChunkedArray")),
    *(("pandas", "Series"), ("polars", "Series")),
)
# Their columns lie in memory, and are read there.
_FRAMES = (
    *(("pyarrow", "Table"), ("pyarrow", "RecordBatch")),
    *(("pandas", "DataFrame"), ("polars", "DataFrame")),
)
_DATASETS = (("datasets", "Dataset"), ("datasets", "IterableDataset"))


class TableSource:
    """What stands for a table that each call reads anew."""

    def open(self) -> Table:
        raise NotImplementedError


def _is_among(cls: type, kinds: tuple[tuple[str, str], ...]) -> bool:
    return any(derives_from(cls, *kind) for kind in kinds)


def is_column(cls: type) -> bool:
    return _is_among(cls, _COLUMNS)


def is_table(cls: type) -> bool:
    if issubclass(cls, (Table, TableSource)) or _is_among(cls, _FRAMES + _DATASETS):
        return True
    return callable(getattr(cls, "__arrow_c_stream__", None)) and not is_column(cls)


def open_table(value: Any) -> Table:
    if isinstance(value, Table):
        return value
    if isinstance(value, TableSource):
        return value.open()
    require("pyarrow", f"a {type(value).__name__}")
    from . import frames, streams

    if _is_among(type(value), _FRAMES):
        return frames.open_frame(value)
    if _is_among(type(value), _DATASETS):
        return streams.open_dataset(value)
    return streams.open_arrow_stream(value)


def holds_numbers(column: Any) -> bool:
    require("pyarrow", f"a {type(column).__name__}")
    from . import columns

    return columns.holds_numbers(columns.to_arrow(column).type)


def open_column(column: Any) -> LazyTensor:
    require("pyarrow", f"a {type(column).__name__}")
    from . import columns

    return columns.Column(columns.to_arrow(column))


def is_unread_column(value: Any) -> bool:
    return derives_from(type(value), f"{__package__}.streams", "UnreadColumn")


def number_column(column: Any) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """`number_labels` for a column that holds no numbers, be it in memory or unread."""
    from . import columns, labels

    own = column if is_unread_column(column) else columns.to_arrow(column)
    return labels.number_labels(own.iterchunks(), own.type)
