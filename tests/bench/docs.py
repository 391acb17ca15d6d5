"""Rewrites the measured parts of docs/performance.md, and the chart."""

import re
from pathlib import Path

import chart
from route_rows import HEADLINE, ROUTES, row_name

_DOCS = Path(__file__).resolve().parents[2] / "docs"
_CHARTED = {
    "From Python in process, on 256 MiB of float32": (
        "mean, dim 0",
        "var, dim 0",
        "var, dim 1",
        "four statistics, dim 0",
        "softmax, dim 1",
    ),
    "On each route, beside a peer that already holds the data": tuple(
        row_name(HEADLINE, route) for route in ROUTES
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
