"""Rows as Markdown tables."""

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
_LIMITS = ("read", "sink")


def figure(value):
    """About three significant digits."""
    if value >= 1e6:
        return f"{value:.0e}"
    return f"{value:,.{0 if value >= 100 or value == 0 else 1 if value >= 10 else 2}f}"


def _time(row, name):
    return f"{figure(1e3 * row.median(name))} ±{row.spread(name):.0%}"


def _target(row):
    parts = [
        f"{least:.2g} of {name}" if name in _LIMITS else f"{least:g}x {NAMES[name]}"
        for name, least in row.targets.items()
    ]
    parts += [f"under {1e3 * row.max_seconds:g} ms"] if row.max_seconds else []
    parts += [f"under {row.max_bytes // _MIB} MiB"] if row.max_bytes else []
    return "; ".join(parts)


def _line(cells):
    return "| " + " | ".join(cells) + " |"


def table(header, body, text_columns):
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    left = [title in text_columns for title in header]
    rule = ["-" * (w - 1) + ("-" if text else ":") for w, text in zip(widths, left, strict=True)]
    return "\n".join(
        _line(
            cell.ljust(width) if text else cell.rjust(width)
            for cell, width, text in zip(cells, widths, left, strict=True)
        )
        for cells in (header, rule, *body)
    )


def _contenders(dicts):
    return [name for name in NAMES if any(name in found for found in dicts)]


def speed(rows):
    names = _contenders([row.seconds for row in rows])
    header = ["Case", *(f"{NAMES[name]} ms" for name in names)]
    header += [f"{'of' if name in _LIMITS else 'x'} {NAMES[name]}" for name in names[1:]]
    body = [
        [
            row.name,
            *(_time(row, name) if name in row.seconds else "" for name in names),
            *(figure(row.ratio(name)) if name in row.seconds else "" for name in names[1:]),
            _target(row),
            {True: "yes", False: "**no**", None: ""}[row.met()],
        ]
        for row in rows
    ]
    return table([*header, "Target", "Met"], body, ("Case", "Target", "Met"))


def memory_and_error(rows):
    rows = [row for row in rows if row.ulps]
    names = _contenders([row.ulps for row in rows])
    header = ["Case", *(f"{NAMES[name]} {unit}" for unit in ("MiB", "ULP") for name in names)]
    body = [
        [
            row.name,
            *(f"{row.peak_bytes[n] / _MIB:.0f}" if n in row.peak_bytes else "" for n in names),
            *(figure(row.ulps[n]) if n in row.ulps else "" for n in names),
        ]
        for row in rows
    ]
    return table(header, body, ("Case",))
