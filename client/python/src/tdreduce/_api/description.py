"""What `describe` gives, and how it shows as text and in a notebook."""

from __future__ import annotations

import html
import itertools
import json
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

_FORM = ("key", "shape", "dtype")
_COLUMNS = ("count", "mean", "std", "min", "max", "count_nonfinite")
_BLOCKS = "·▁▂▃▄▅▆▇█"
_BAR_PIXELS = 6
_HEIGHT_PIXELS = 20
# These classes keep MathJax from reading a key with dollar signs as a formula.
_NO_MATH = 'class="tex2jax_ignore mathjax_ignore"'


class _Bar(NamedTuple):
    low: float
    high: float
    elements: int
    height: float


class Description(dict[str, dict[str, Any]]):
    """By dotted key, each tensor's statistics by name.

    It prints as a table, and shows as one in a notebook.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._forms: dict[str, tuple[str, str]] = {}
        self._columns: Sequence[str] = _COLUMNS
        self.skipped: dict[str, str] = {}
        """By dotted key, why an entry of a file is no tensor."""

    def __repr__(self) -> str:
        rows = [self._header(), *([_text(cell) for cell in row] for row in self._rows())]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

        def pad(cell: str, width: int, side: str) -> str:
            padding = " " * (width - _width(cell))
            return cell + padding if side == "left" else padding + cell

        lines = ["  ".join(map(pad, row, widths, self._sides())).rstrip() for row in rows]
        return "\n".join([*lines, *self._notes()])

    def _repr_html_(self) -> str:
        def line(tag: str, row: Sequence[str | list[_Bar]]) -> str:
            cells = (
                f'<{tag} style="text-align: {side}">{_markup(cell)}</{tag}>'
                for side, cell in zip(self._sides(), row, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "\n".join(line("td", row) for row in self._rows())
        return (
            f"<table {_NO_MATH}>\n"
            f"<thead>{line('th', self._header())}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
        ) + "".join(f"\n<p {_NO_MATH}>{html.escape(note)}</p>" for note in self._notes())

    def _header(self) -> list[str]:
        return [*_FORM, *(name.removeprefix("count_") for name in self._columns)]

    def _sides(self) -> list[str]:
        return ["left" if name in (*_FORM, "histogram") else "right" for name in self._header()]

    def _notes(self) -> list[str]:
        return [_printable(f"skipped {key}: {reason}") for key, reason in self.skipped.items()]

    def _rows(self) -> Iterator[list[str | list[_Bar]]]:
        for key, row in self.items():
            shape, dtype = self._forms.get(key, ("-", "-"))
            cells = (_cell(row.get(name), dtype) for name in self._columns)
            yield [_printable(key), shape, dtype, *cells]


def _cell(value: Any, dtype: str) -> str | list[_Bar]:
    if isinstance(value, Mapping):
        return _bars(value["counts"], value["edges"], is_whole="float" not in dtype)
    return _brief(value)


def _bars(counts: Sequence[int], edges: Sequence[float], *, is_whole: bool) -> list[_Bar]:
    """The bars of a histogram, of which the tallest has height 1.

    Equal bins hold unequal numbers of integers, which would draw flat data as a comb. So a bin that
    can hold none is left out, and the height of the others is their count for each integer.
    """
    bounds = [*map(math.ceil, edges[:-1]), math.floor(edges[-1]) + 1] if is_whole else edges
    bars = [
        _Bar(low, high - 1, count, count / (high - low))
        if is_whole
        else _Bar(low, high, count, count)
        for (low, high), count in zip(itertools.pairwise(bounds), counts, strict=True)
        if high > low
    ]
    tallest = max(bar.height for bar in bars)
    return [bar._replace(height=bar.height / tallest) for bar in bars]


def _text(cell: str | list[_Bar]) -> str:
    """A cell for a terminal. The heights of bars are rounded up, so that a lone outlier shows."""
    if isinstance(cell, str):
        return cell
    return "".join(_BLOCKS[math.ceil(bar.height * (len(_BLOCKS) - 1))] for bar in cell)


def _markup(cell: str | list[_Bar]) -> str:
    if isinstance(cell, str):
        return html.escape(cell)
    shapes = []
    for place, bar in enumerate(cell):
        height = math.ceil(bar.height * _HEIGHT_PIXELS)
        column = f'x="{place * _BAR_PIXELS}" width="{_BAR_PIXELS - 1}"'
        span = _brief(bar.low) + ("" if bar.low == bar.high else f" to {_brief(bar.high)}")
        # The faint rectangle shows an empty bin, and lets the pointer find a short bar.
        shapes.append(
            f"<g><title>{span}: {bar.elements}</title>"
            f'<rect {column} height="{_HEIGHT_PIXELS}" opacity="0.08"/>'
            f'<rect {column} y="{_HEIGHT_PIXELS - height}" height="{height}"/></g>'
        )
    size = f'width="{len(cell) * _BAR_PIXELS}" height="{_HEIGHT_PIXELS}"'
    return f'<svg {size} fill="currentColor" role="img">{"".join(shapes)}</svg>'


def _brief(number: Any) -> str:
    if number is None:
        return "-"
    return (
        f"{number:.6g}"
        if isinstance(number, float) and math.isfinite(number)
        else json.dumps(number)
    )


def _printable(text: str) -> str:
    """Escapes a key, so that it cannot move the cursor, reverse the line or pass for an escape."""
    return "".join(
        each if each.isprintable() and each != "\\" else each.encode("unicode_escape").decode()
        for each in text
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = (each for each in text if unicodedata.category(each) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in visible)
