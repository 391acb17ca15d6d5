"""Parquet and CSV files as one table, the rows of each after those of the one before."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from ..._errors import Error, InvalidArgumentError
from ..entries import LazyEntries
from .frames import distinct
from .streams import BATCH_BYTES, Stream


class TableFile(Protocol):
    path: str
    schema: pa.Schema

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]: ...


@contextlib.contextmanager
def naming(path: str, *others: type[Exception]) -> Iterator[None]:
    """Makes a library's complaint about a file one of ours."""
    try:
        yield
    except (Error, OSError, pa.ArrowException, *others) as error:
        raise InvalidArgumentError(f"{path!r}: {error}") from None


class ParquetFile:
    """One Parquet file, which is open only while it is read."""

    def __init__(self, path: str) -> None:
        self.path = path
        with naming(path), pa.OSFile(path) as file:
            schema = pq.read_schema(file)
            distinct(schema.names)
        # pandas saves row labels that have no name under these.
        self.schema = pa.schema(
            f for f in schema if not re.fullmatch(r"__index_level_\d+__", f.name)
        )

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with naming(self.path), pa.OSFile(self.path) as source:
            file = pq.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
            for number in range(file.num_row_groups):
                rows = _rows_of_a_batch(file.metadata.row_group(number))
                for batch in file.iter_batches(rows, [number], names, use_threads=False):
                    yield batch.select(names)


def _rows_of_a_batch(group: pq.RowGroupMetaData) -> int:
    values = sum(group.column(number).num_values for number in range(group.num_columns))
    size = max(1, 8 * values, group.total_byte_size)
    return max(1, int(group.num_rows * BATCH_BYTES // size))


def join_files(files: Sequence[TableFile], *, defers_text: bool) -> Stream:
    """One table for all files. Columns are matched by name, and must agree only if read."""

    @functools.cache
    def type_of(name: str) -> pa.DataType:
        return _common_type(name, files)

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([(name, type_of(name)) for name in names])
        for file in files:
            for batch in file.read(names):
                with naming(file.path):
                    converted = batch.cast(schema) if names else batch
                yield converted

    types = LazyEntries((name for file in files for name in file.schema.names), type_of)
    return Stream(types, read, defers_text=defers_text)


def _common_type(name: str, files: Sequence[TableFile]) -> pa.DataType:
    found: dict[pa.DataType, str] = {}
    for file in files:
        if file.schema.get_field_index(name) < 0:
            raise InvalidArgumentError(f"{file.path!r} lacks the column {name!r}; exclude it")
        found.setdefault(file.schema.field(name).type, file.path)
    try:
        schemas = [pa.schema([(name, kind)]) for kind in found]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        kinds = " and ".join(f"{kind} in {path!r}" for kind, path in list(found.items())[:3])
        raise InvalidArgumentError(f"the column {name!r} is {kinds}; exclude it") from None
