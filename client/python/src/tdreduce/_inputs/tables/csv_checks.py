"""Refuses what a CSV reader takes without complaint, though it would give a wrong result."""

import math
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..._errors import InvalidArgumentError

_SPACES = "\\s\u00a0\u202f"
_MARK = f"[.,'\u2019_{_SPACES}]"
_WHOLE = f"([0-9]+|[0-9]{{1,3}}({_MARK}[0-9]{{2}})*({_MARK}[0-9]{{3}})+)"
_DIGITS = f"({_WHOLE}([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?"
# A number, with the signs, currencies and units that people type beside one.
_NUMBER = (
    f"^([A-Z]{{3}} )?[{_SPACES}'(+\u2212\\p{{Sc}}-]*{_DIGITS}"
    f"[{_SPACES})%\\p{{Sc}}-]*[\\pL°/²³]{{0,4}}$"
)
_TOTAL = re.compile(
    r"\s*(grand )?(totals?|sum|summe|gesamt|totale?|合计|合計|итого)\W*", re.IGNORECASE
)
# Fewer rows add up to the last by chance, as 1, 2 and 3 do.
_MIN_SUMMED_ROWS = 4


def check_header(names: list[str]) -> None:
    for name in names:
        if re.fullmatch(f"[-+]?{_DIGITS}", name):
            raise InvalidArgumentError(
                f"the row that was taken for the header has the number {name}; give header=False "
                "if the file has none, or header=True if that is it, and see that all rows have "
                "as many fields"
            )


def check_text(name: str, column: pa.Array) -> None:
    """Text passes through, so numbers that were read as text would go missing without a word."""
    if not pa.types.is_string(column.type):
        return
    values = column.drop_null().unique()
    if len(values) and 2 * pc.match_substring_regex(values, _NUMBER).true_count >= len(values):
        is_plain = pc.match_substring_regex(values, r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$")
        odd = values.filter(pc.invert(is_plain))
        raise InvalidArgumentError(
            f"the column {name!r} looks like numbers, but has {(odd or values)[0].as_py()!r}; "
            'exclude it, or say how to read it, as with decimal_separator=",", thousands=",", '
            f'nullstr=["", "-"], skip=2 or types={{{name!r}: "VARCHAR"}}'
        )


def check_points(texts: pa.Table) -> None:
    """Where fields end in semicolons, 1.200 is often twelve hundred."""
    for name, column in zip(texts.column_names, texts.columns, strict=True):
        values = column.drop_null().to_pylist()
        if all(re.fullmatch(r"\s*(0|-?[1-9]\d{0,2}(\.\d{3})?)\s*", each) for each in values):
            for example in (each for each in values if "." in each):
                raise InvalidArgumentError(
                    f"the point of {example} in the column {name!r} may mark thousands; give "
                    'decimal_separator=".", or decimal_separator="," with thousands="."'
                )


class Totals:
    """Notices a last row that sums up the others, by its label or by its numbers."""

    def __init__(self) -> None:
        self._rows = 0
        self._sums: dict[str, float] = {}
        self._last: dict[str, Any] = {}

    def add(self, batch: pa.RecordBatch) -> None:
        self._rows += len(batch)
        is_filled = pa.repeat(False, len(batch))
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            is_filled = pc.or_(is_filled, column.is_valid())
            if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
                total = pc.sum(column.cast(pa.float64(), safe=False), min_count=0).as_py()
                self._sums[name] = self._sums.get(name, 0.0) + total
        if len(filled := pc.indices_nonzero(is_filled)):
            (self._last,) = batch.slice(filled[-1].as_py(), 1).to_pylist()

    def check(self) -> None:
        is_labelled = any(isinstance(x, str) and _TOTAL.fullmatch(x) for x in self._last.values())
        last = {name: self._last[name] for name in self._sums if self._last.get(name) is not None}
        adds_up = (
            self._rows > _MIN_SUMMED_ROWS
            and any(abs(each) > 1 and math.isfinite(each) for each in last.values())
            and all(math.isclose(2 * each, self._sums[name]) for name, each in last.items())
        )
        if is_labelled or adds_up:
            raise InvalidArgumentError(
                f"its last row looks like totals: {list(self._last.values())[:8]}; "
                "give skipfooter=1 to leave it out, or skipfooter=0 to count it"
            )
