"""Rewrites the measured parts of docs/performance.md, and the chart."""

import re
from pathlib import Path

import chart
from wire_rows import HEADLINE

_DOCS = Path(__file__).resolve().parents[2] / "docs"
_CHARTED = {
    "Over the wire, on loopback": (HEADLINE, "var, 64 MiB, unary"),
    "The CPU engine alone, on 256 MiB of float32": (
        "sum, all",
        "var, dim 0",
        "mean + var + amin + amax, dim 1",
        "median, dim 1",
        "scatter mean, [1M, 64] into 65,536 rows",
    ),
}


def replace(blocks):
    """Puts each block between the page's comments `<!-- NAME -->` and `<!-- /NAME -->`."""
    page = _DOCS / "performance.md"
    text = page.read_text()
    for name, block in blocks.items():
        before, _, after = re.split(f"(?s)(<!-- {name} -->.*<!-- /{name} -->)", text)
        text = f"{before}<!-- {name} -->\n{block}\n<!-- /{name} -->{after}"
    page.write_text(text)


def draw_chart(rows, processor):
    by_name = {row.name: row for row in rows}
    sections = {heading: [by_name[name] for name in names] for heading, names in _CHARTED.items()}
    footnote = f"Medians on {processor}. Shorter is better; each case has its own scale."
    (_DOCS / "performance.svg").write_text(chart.draw(sections, footnote))
