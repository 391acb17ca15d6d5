"""CSV files. DuckDB finds their dialect and their types."""

import functools
import glob
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from ..._errors import InvalidArgumentError
from ..options import integer
from .columns import holds_numbers
from .csv_checks import Totals, check_header, check_points, check_text
from .files import join_files, naming
from .streams import Stream

_DEFAULTS = {
    # Left to guess these, DuckDB drops a row that begins with "#N/A" and rounds a late 1.5 to 2.
    "comment": "",
    "sample_size": -1,
    "header": True,
    "hive_partitioning": False,
    "auto_type_candidates": ["BOOLEAN", "BIGINT", "HUGEINT", "DOUBLE"],
    "nullstr": ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"],
}
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # Without a limit it keeps a whole file in memory. Each thread takes a buffer of 32 MB.
    "memory_limit": "256MB",
    "threads": 2,
    "temp_directory": "",
}
# What sniff_csv finds, as the options of read_csv.
_DIALECT = {"Delimiter": "delim", "Quote": "quote", "Escape": "escape", "SkipRows": "skip"}
_TYPE_OPTIONS = ("types", "dtypes", "column_types", "columns")
_REPLACED = (*_TYPE_OPTIONS, "sep", "separator", "names", "column_names")
_HEAD_ROWS = 2048
_BATCH_VALUES = 1 << 18


def open_csv(paths: Sequence[str], options: Mapping[str, Any]) -> Stream:
    connection = duckdb.connect(config=_SETTINGS)
    connection.execute("set enable_progress_bar = false")  # It would go to standard output.
    files = [_CsvFile(path, connection, dict(options)) for path in paths]
    if not any(file.count for file in files):
        raise InvalidArgumentError(f"{paths[0]!r} has no rows below {files[0].schema.names[:8]}")
    return join_files(files, defers_text=False)


class _CsvFile:
    """One file, checked for misreadings. An option that settles a doubt turns its check off."""

    def __init__(self, path: str, connection: Any, options: dict[str, Any]) -> None:
        self.path = path
        self._given = set(options)
        footer = max(0, integer("skipfooter", options.pop("skipfooter", 0)))
        with naming(path, duckdb.Error):
            if not (Path(path).is_file() and Path(path).stat().st_size):
                raise InvalidArgumentError("it is empty, or not a regular file")
            query = functools.partial(_query, connection, path)
            settled = _settled(query, _DEFAULTS | options)
            rows = query("read_csv", settled)
            ((count, *filled),) = rows.aggregate("count(*), count(columns(*))").fetchall()
            self.count = max(0, count - footer)
            self._rows = rows.limit(self.count) if footer else rows
            # A column without values is read as text, but goes with any type in another file.
            fields = zip(rows.limit(0).to_arrow_table().schema, filled, strict=True)
            self.schema = pa.schema(f if n else f.with_type(pa.null()) for f, n in fields)

            if self._given.isdisjoint(("header", "names", "columns")):
                check_header(self.schema.names)
            if self.count and not any(map(holds_numbers, self.schema.types)):
                self._refuse_text()
            if settled["delim"] == ";" and "decimal_separator" not in self._given:
                as_text = settled | {"columns": dict.fromkeys(self.schema.names, "VARCHAR")}
                check_points(query("read_csv", as_text).limit(_HEAD_ROWS).to_arrow_table())

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        totals, schema = Totals(), pa.schema(self.schema.field(name) for name in names)
        with naming(self.path, duckdb.Error):
            for batch in self._rows.to_arrow_reader(max(1, _BATCH_VALUES // len(self.schema))):
                totals.add(batch)
                wanted = batch.select(names)
                for place, field in enumerate(schema):
                    if pa.types.is_null(field.type):
                        wanted = wanted.set_column(place, field, pa.nulls(len(batch)))
                    elif self._given.isdisjoint(_TYPE_OPTIONS):
                        check_text(field.name, wanted.column(place))
                yield wanted
            if "skipfooter" not in self._given:
                totals.check()

    def _refuse_text(self) -> None:
        if len(self.schema) > 1 or not set(self.schema.names[0]) & set(",;|\t"):
            head = self._rows.limit(_HEAD_ROWS).to_arrow_table()
            for name, column in zip(head.column_names, head.columns, strict=True):
                check_text(name, column.combine_chunks())
        raise InvalidArgumentError(
            f"none of its columns {self.schema.names[:8]} holds numbers; delete the lines that "
            "have more or fewer fields than the header, or name the separator in sep="
        )


def _query(connection: Any, path: str, function: str, options: Mapping[str, Any]) -> Any:
    if odd := [name for name in options if not name.isidentifier()]:
        raise InvalidArgumentError(f"unknown option {odd[0]!r}")
    named = "".join(f', "{name}" = ?' for name in options)
    values = [glob.escape(path), *options.values()]
    return connection.sql(f"from {function}(?{named})", params=values)


def _settled(query: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Options that leave nothing to sniff again, which takes seven times as long as reading."""
    try:
        (found,) = query("sniff_csv", options).to_arrow_table().to_pylist()
    except duckdb.InvalidInputException as error:
        if "Error when sniffing" not in str(error):
            raise
        raise InvalidArgumentError(
            "its rows fit no one dialect: a quote may be left open, or lines may end in both LF "
            "and CRLF, which strict_mode=False allows"
        ) from None
    dialect = {
        name: "" if found[key] == "(empty)" else found[key] for key, name in _DIALECT.items()
    }
    columns = {column["name"]: column["type"] for column in found["Columns"]}
    rest = {name: value for name, value in options.items() if name not in _REPLACED}
    return rest | dialect | {"columns": columns, "auto_detect": False}
