"""The README's chart, as SVG."""

from html import escape

from measure import LIMITS
from tables import NAMES, figure

_WIDTH, _LABELS, _BARS = 820, 250, 290
_BAR, _GAP, _HEADING = 15, 13, 34
_COLOURS = {"ours": "#1a7f64", "read": "#d0d7de", "sink": "#d0d7de"}
_PEER_COLOUR, _INK, _FAINT_INK = "#8091a5", "#1f2328", "#59636e"


def _text(x, y, words, colour=_INK, style=""):
    return f'<text x="{x:.0f}" y="{y}" fill="{colour}"{style}>{escape(words)}</text>'


def _bars(row, top):
    """The elements for one row, on a linear scale of its own, and where they end."""
    names = [name for name in ("ours", row.best_peer(), *LIMITS) if name in row.seconds]
    slowest = max(map(row.median, names))
    elements = [_text(_LABELS - 10, top + 11, row.name, style=' text-anchor="end"')]
    for name in names:
        width = max(1, _BARS * row.median(name) / slowest)
        colour = _COLOURS.get(name, _PEER_COLOUR)
        size = f'width="{width:.1f}" height="{_BAR - 3}"'
        elements.append(f'<rect x="{_LABELS}" y="{top}" {size} fill="{colour}"/>')
        label = f"{NAMES[name]} {figure(1e3 * row.median(name))} ms"
        if name == "ours":
            style, ink = ' font-weight="600"', colour
        else:
            style, ink = "", _FAINT_INK
            label += (
                " (the limit)" if name in LIMITS else f", the best peer ({row.ratio(name):.1f}x)"
            )
        elements.append(_text(_LABELS + width + 6, top + 10, label, ink, style))
        top += _BAR
    return elements, top + _GAP


def draw(sections, footnote):
    """`sections` maps headings to rows. It has a ground of its own, so it reads on any page."""
    elements, top = [], 8
    for heading, rows in sections.items():
        elements.append(_text(16, top + 20, heading, style=' font-size="14" font-weight="600"'))
        top += _HEADING
        for row in rows:
            bars, top = _bars(row, top)
            elements += bars
    elements.append(_text(16, top + 10, footnote, _FAINT_INK))
    height = top + 26
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
            f'width="{_WIDTH}" font-family="Helvetica, Arial, sans-serif" font-size="12">',
            "<title>Times of tdreduce, its peers and its limits; shorter is better</title>",
            f'<rect x="0.5" y="0.5" width="{_WIDTH - 1}" height="{height - 1}" rx="6" fill="#fff" '
            'stroke="#d0d7de"/>',
            *elements,
            "</svg>\n",
        ]
    )
