"""Rows as Markdown tables."""

import measure

_MIB = 1 << 20
NAMES = {
    "ours": "tdreduce",
    "read": "read",
    "sink": "sink",
    "upload": "upload",
    "jax": "jax.jit",
    "compiled": "compiled torch",
    "torch": "torch",
    "fast_histogram": "fast-histogram",
    "duckdb": "DuckDB",
    "polars": "polars",
    "numpy": "NumPy",
    "scipy": "SciPy",
    "python": "Python server",
    "tensordict": "tensordict",
}


def figure(value):
    """About three significant digits."""
    if value >= 1e6:
        return f"{value:.0e}"
    return f"{value:,.{0 if value >= 100 or value == 0 else 1 if value >= 10 else 2}f}"


def table(header, body, text_columns):
    """It leaves out the columns that are empty."""
    columns = [column for column in zip(header, *body, strict=True) if any(column[1:])]
    lines = list(zip(*columns, strict=True))
    lines.insert(1, ["---" if title in text_columns else "--:" for title in lines[0]])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _targets(row):
    """One that has no column of its own comes with what was reached."""
    parts = []
    for name, least in row.targets.items():
        if name in measure.LIMITS:
            parts.append(f"{least:.2g} of {name}")
        elif name in ("best", row.best_peer()):
            parts.append(f"{least:g}x")
        else:
            reached = f" ({figure(row.ratio(name))})" if name in row.seconds else ""
            parts.append(f"{least:g}x {NAMES[name]}{reached}")
    parts += [f"{1e3 * row.max_seconds:g} ms"] if row.max_seconds else []
    parts += [f"{row.max_bytes // _MIB} MiB"] if row.max_bytes else []
    return ", ".join(parts) + (": **missed**" if row.met() is False else "")


def _cells(row):
    peer = row.best_peer()
    limit = next((name for name in measure.LIMITS if name in row.seconds), None)
    return {
        "Case": row.name,
        "ms": f"{figure(1e3 * row.median('ours'))} ±{row.spread('ours'):.0%}",
        "Best peer, ms": f"{NAMES[peer]} {figure(1e3 * row.median(peer))}" if peer else "",
        "Ratio": figure(row.ratio(peer)) if peer else "",
        "Of limit": figure(row.ratio(limit)) if limit else "",
        "MiB": f"{row.peak_bytes['ours'] / _MIB:.0f}" if "ours" in row.peak_bytes else "",
        "ULP": " / ".join(figure(row.ulps[name]) for name in ("ours", peer) if name in row.ulps),
        "Target": _targets(row),
    }


def speed(rows):
    """Each row has tdreduce's figures beside those of its best peer."""
    cells = [_cells(row) for row in rows]
    body = [list(each.values()) for each in cells]
    return table(list(cells[0]), body, ("Case", "Best peer, ms", "Target"))
