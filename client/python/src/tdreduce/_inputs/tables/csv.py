"""A CSV file. DuckDB finds its dialect and types; this refuses the guesses that would mislead."""

import glob
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from ..._errors import InvalidArgumentError
from .columns import holds_numbers
from .files import naming

_DEFAULTS = {
    # Left to guess these, DuckDB drops a row that begins with "#N/A" and rounds a late 1.5 to 2.
    "comment": "",
    "sample_size": -1,
    "header": True,
    "hive_partitioning": False,
    "na_values": ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"],
}
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_BATCH_VALUES = 1 << 19
# A number as people write one, with signs, groups of digits, currencies and percents.
_NUMBER = (
    "^[\\s'(+−$€£¥-]*([0-9]+|[0-9]{1,3}([.,'’ \u00a0\u202f_][0-9]{3})+)?[.,]?[0-9]+"  # noqa: RUF001
    "([eE][-+]?[0-9]+)?[\\s\u00a0\u202f)%$€£¥-]*$"
)


def connect() -> Any:
    return duckdb.connect(config=_SETTINGS)


class CsvFile:
    def __init__(self, path: str, connection: Any, options: Mapping[str, Any]) -> None:
        self.path = path
        self._has_given_types = not options.keys().isdisjoint(("dtype", "columns"))
        with naming(path, duckdb.Error):
            literal = glob.escape(str(Path(path).absolute()))
            self._rows = connection.read_csv(literal, **{**_DEFAULTS, **options})
            self.schema = self._rows.limit(0).to_arrow_table().schema
            if options.keys().isdisjoint(("header", "names", "columns")):
                _check_header(self.schema.names)

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with naming(self.path, duckdb.Error):
            for batch in self._rows.to_arrow_reader(max(1, _BATCH_VALUES // len(self.schema))):
                wanted = batch.select(names)
                for name, column in zip(names, wanted.columns, strict=True):
                    if pa.types.is_string(column.type) and not self._has_given_types:
                        _check_text(name, column)
                if not any(map(holds_numbers, self.schema.types)):
                    raise InvalidArgumentError(
                        f"no column holds only numbers; they were read as {self.schema.names[:8]}. "
                        "Give every row as many fields as the header, or name the separator in sep="
                    )
                yield wanted


def _check_header(names: list[str]) -> None:
    for name in names:
        if re.search(_NUMBER, name):
            raise InvalidArgumentError(
                f"the row that was taken for the header has the number {name!r}; give "
                "header=False if the file has none, header=True if that row is one, or skiprows="
            )


def _check_text(name: str, column: pa.Array) -> None:
    """Text passes through, so numbers that were read as text would go missing without a word."""
    values = column.drop_null().unique()
    is_number = pc.match_substring_regex(values, _NUMBER)
    if len(values) and 2 * is_number.true_count >= len(values):
        plain = pc.match_substring_regex(values, r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$")
        odd = values.filter(pc.invert(plain))
        example = (odd if len(odd) else values)[0].as_py()
        raise InvalidArgumentError(
            f"the column {name!r} has numbers, but also {example!r}; exclude it, or say how to "
            'read it, as with decimal=",", thousands=",", na_values=["-"] or '
            f'dtype={{{name!r}: "VARCHAR"}}'
        )
