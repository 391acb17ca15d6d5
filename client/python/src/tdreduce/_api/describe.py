"""`describe`, and the table that it shows."""

from __future__ import annotations

import dataclasses
import html
import json
import math
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .._errors import InvalidArgumentError
from .._inputs.files import FileDict, Files
from .._inputs.frameworks import DASK
from .._inputs.opening import open_path
from .._inputs.options import DescribeOptions, check_options
from .._inputs.selection import spell
from .._inputs.server_paths import ServerDict
from .._inputs.tree import Leaf, Path, keyed_leaves
from .._requests.plain import result_tensors
from .._requests.reductions import Reduction
from .._transport.exchange import Blocking, Exchange
from .operation import operation
from .reducing import Reducing

if TYPE_CHECKING:
    from typing_extensions import Unpack

# An extremum of no integers would fail the call, so it gets a value that every dtype holds.
_STATISTICS = {
    "count": Reduction("count"),
    "mean": Reduction("mean", dtype="float64"),
    "std": Reduction("std", dtype="float64"),
    "min": Reduction("amin", fill_value=1),
    "max": Reduction("amax", fill_value=1),
    "count_nonfinite": Reduction("count_nonfinite", skip_nan=False),
}
_HEADER = ("key", "shape", "dtype", "count", "mean", "std", "min", "max", "nonfinite")
_TEXT_COLUMNS = 3


class Description(dict[str, dict[str, Any]]):
    """By dotted key, each tensor's count, mean, std, min, max and count_nonfinite.

    It prints as a table, and shows as one in a notebook.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._forms: dict[str, tuple[str, str]] = {}
        self.skipped: dict[str, str] = {}
        """By dotted key, why an entry of a file is no tensor."""

    def __repr__(self) -> str:
        rows = [_HEADER, *self._rows()]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

        def pad(column: int, cell: str) -> str:
            padding = " " * (widths[column] - _width(cell))
            return cell + padding if column < _TEXT_COLUMNS else padding + cell

        lines = ["  ".join(map(pad, range(len(row)), row)) for row in rows]
        return "\n".join([*lines, *self._notes()])

    def _repr_html_(self) -> str:
        def line(tag: str, row: tuple[str, ...]) -> str:
            sides = ["left"] * _TEXT_COLUMNS + ["right"] * (len(row) - _TEXT_COLUMNS)
            cells = (
                f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "\n".join(line("td", row) for row in self._rows())
        # The classes keep MathJax from reading a key with dollar signs as a formula.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">\n'
            f"<thead>{line('th', _HEADER)}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
        ) + "".join(f'\n<p class="tex2jax_ignore">{html.escape(x)}</p>' for x in self._notes())

    def _notes(self) -> list[str]:
        return [_printable(f"skipped {key}: {reason}") for key, reason in self.skipped.items()]

    def _rows(self) -> Iterator[tuple[str, ...]]:
        for key, row in self.items():
            numbers = (_brief(row.get(name)) for name in _STATISTICS)
            yield _printable(key), *self._forms.get(key, ("-", "-")), *numbers


def _brief(number: Any) -> str:
    if number is None:
        return "-"
    return (
        f"{number:.6g}"
        if isinstance(number, float) and math.isfinite(number)
        else json.dumps(number)
    )


def _printable(text: str) -> str:
    """A key cannot move the cursor, turn the line around, or pass for an escape."""
    return "".join(
        each if each.isprintable() and each != "\\" else each.encode("unicode_escape").decode()
        for each in text
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = (each for each in text if unicodedata.category(each) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in visible)


class DescribeOperations(Reducing):
    @operation
    def describe(self, data: Any, **options: Unpack[DescribeOptions]) -> Exchange[Description]:
        """Summarises each tensor in one pass, as the command `tdreduce describe` does.

        The statistics are Python's numbers, with the mean and std in float64. Those of an empty
        tensor are None, but for its counts. A lone tensor has the key "".
        """
        check_options(options, DescribeOptions)
        shared: Any = options
        if type(data := open_path(data)) is Files:
            data = dataclasses.replace(data, skips_unreadable=True)
        elif isinstance(data, ServerDict):
            data = data.skipping_unreadable()
        bound, reply = yield from self._reply(_STATISTICS, data, None, False, shared)
        found = dict(keyed_leaves(bound[0].tree))
        columns = {name: dict(result_tensors(result)) for name, result in reply.results.items()}
        if any(leaf.framework is DASK for leaf in found.values()):
            (columns,) = yield Blocking(lambda: sys.modules["dask"].compute(columns))
        description = _describe(found, columns)
        if isinstance(contents := getattr(bound[0].tree, "source", None), FileDict | ServerDict):
            description.skipped = contents.skipped()
        return description


def _describe(found: Mapping[Path, Leaf], columns: Mapping[str, Mapping[Path, Any]]) -> Description:
    description = Description()
    for path, leaf in found.items():
        if (key := ".".join(path)) in description:
            raise InvalidArgumentError(
                f"two tensors have the dotted name {key!r}; exclude one, such as {spell(path)}"
            )
        row = description[key] = {name: columns[name][path].item() for name in _STATISTICS}
        if not row["count"]:
            nothing = None if 0 in leaf.shape else math.nan
            row.update(dict.fromkeys(("mean", "std", "min", "max"), nothing))
        description._forms[key] = str(list(leaf.shape)), leaf.dtype
    return description
