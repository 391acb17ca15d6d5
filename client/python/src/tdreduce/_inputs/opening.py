"""`tdreduce.open`: paths and globs as an input."""

import dataclasses
import glob
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .files import open_files
from .tables.kinds import TableSource
from .tables.table import Table, require

_Name = str | os.PathLike[str]
_SUFFIXES = {
    "parquet": re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE),
    "csv": re.compile(r"\.(csv|tsv)(\.gz|\.zst)?$", re.IGNORECASE),
}


@dataclasses.dataclass(frozen=True)
class TableFiles(TableSource):
    paths: tuple[str, ...]
    format: str
    options: Mapping[str, Any]

    def __repr__(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"<{self.format} table in {self.paths[0]!r}{more}>"

    def open(self) -> Table:
        if self.format == "csv":
            from .tables.csv import open_csv

            return open_csv(self.paths, self.options)
        from .tables.files import ParquetFile, join_files

        return join_files([ParquetFile(path) for path in self.paths], defers_text=True)


def open(  # noqa: A001
    path: _Name | Iterable[_Name], format: Literal["parquet", "csv"] | None = None, **options: Any
) -> Any:
    """Files as an input. Each call that is given it reads what it needs of them.

    Args:
        path: A file, a folder or a glob, or a list of these.
        format: "parquet" or "csv", for files whose names do not say so.
        options: For CSV, those of DuckDB's SQL function `read_csv`, such as `header=False` or
            `decimal_separator=","`, and `skipfooter`, the number of last rows to leave out.
            For formats other than CSV and Parquet:

            select, exclude: As for a call. What is left out need not be readable.
            key: Stands for only the tensor of this dotted name, as for a mask.
            join: "stack" joins several files along a new first dim, and "concat" along the one
                that they have. By default their keys and shapes decide.
            batch_dims: The number of batch dims, in place of those that the files name.
            orient: For JSON's objects of objects: "columns" or "index" as in pandas, or "keys".
    """
    given: Any = [path] if isinstance(path, str | os.PathLike) else path
    names = list(given) if isinstance(given, Iterable) else []
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise UnsupportedTypeError(f"open takes a path or a list of paths, not {path!r}")
    if format is not None and format not in tuple(_SUFFIXES):
        raise InvalidArgumentError(f"format must be 'parquet' or 'csv', not {format!r}")
    patterns = [os.fsdecode(name) for name in names]
    found = [_table_files(pattern, format) for pattern in patterns]
    if format is None and not any(found):
        return open_files(patterns, **options)
    for pattern, files in zip(patterns, found, strict=True):
        if not files:
            raise InvalidArgumentError(f"{pattern!r} names no {format or 'Parquet or CSV'} file")
    paths = tuple(file for files in found for file in files)
    return _open_tables(paths, format, options)


def open_path(data: Any) -> Any:
    """A whole input may be a path, or a list of them to be stacked.

    One within a dict passes through, and a str is never a path.
    """
    if type(data) in (list, tuple) and data and all(isinstance(x, os.PathLike) for x in data):
        return open(data, join="stack")
    return open(data) if isinstance(data, os.PathLike) else data


def _open_tables(paths: tuple[str, ...], format: str | None, options: Any) -> TableFiles:
    formats = {format or _format_of(path): path for path in paths}
    if len(formats) > 1 or not (kind := next(iter(formats))):
        one, other = list(formats.values())[:2]
        raise InvalidArgumentError(f"{one!r} and {other!r} are not of one format")
    if "join" in options:
        raise InvalidArgumentError(
            "the rows of Parquet and CSV files follow each other, and are never stacked; "
            "give tdreduce.open the list, without join"
        )
    require("pyarrow", f"{kind} files")
    if kind == "csv":
        require("duckdb", "csv files")
    elif options:
        raise InvalidArgumentError(f"Parquet has no option {next(iter(options))!r}")
    return TableFiles(paths, kind, options)


def _format_of(path: str) -> str | None:
    return next((name for name, suffix in _SUFFIXES.items() if suffix.search(path)), None)


def _table_files(pattern: str, format: str | None) -> list[str]:
    """What a path or a glob names, in order; nothing if no table is among that."""
    is_literal = Path(pattern).exists()
    found = [pattern] if is_literal else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    if is_literal and Path(pattern).is_dir():
        # A folder is a table only if Parquet is all that it holds, but for notes such as _SUCCESS.
        below = glob.glob(f"{glob.escape(pattern)}/**/[!_]*", recursive=True)  # noqa: PTH207
        files = sorted(name for name in below if Path(name).is_file())
        tables = [name for name in files if _format_of(name) == (format or "parquet")]
        found = tables if format or tables == files else []
    files = [str(Path(name).absolute()) for name in found if not Path(name).is_dir()]
    return files if format or any(map(_format_of, files)) else []
