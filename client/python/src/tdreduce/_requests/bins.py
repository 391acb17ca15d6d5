"""The options of histograms and top-k."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.options import as_python, integer, real
from .._ops import OPS
from .plain import Interval, ReductionSpec

# As a histogram's range, it asks for that of the finite elements.
FINITE_RANGE = Interval(-math.inf, math.inf)


def wide_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if "k" in options:
        fields["k"] = integer("k", options["k"])
    if "largest" in options:
        fields["largest"] = bool(options["largest"])
    bins = as_python(options.get("bins"))
    if isinstance(bins, Iterable):
        edges = () if isinstance(bins, str | bytes) else tuple(real("each edge", e) for e in bins)
        if not edges:
            raise InvalidArgumentError(f"bins must be a number or two or more edges, not {bins!r}")
        return fields | {"edges": edges}  # As in NumPy, a range then has no effect.
    if bins is not None:
        fields["bins"] = integer("bins", bins)
    if "range" in options:
        ends = as_python(options["range"])
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise InvalidArgumentError(f"range must be (low, high), not {options['range']!r}")
        fields["range"] = Interval(*map(_end_of_range, ends))
    return fields


def _end_of_range(end: Any) -> float:
    """A 64-bit integer, such as a timestamp, is rounded as the elements are."""
    end = as_python(end)
    is_rounded = isinstance(end, int) and end.bit_length() <= 64
    return real("each end of range", float(end) if is_rounded else end)


def has_open_range(op: str, fields: Mapping[str, Any]) -> bool:
    """Whether it takes a pass to find the range. `fields` are those of a ReductionSpec."""
    is_open = not fields.get("edges") and fields.get("range") in (None, FINITE_RANGE)
    return is_open and "range" in OPS[op].options


def refuse_open_range(specs: Iterable[ReductionSpec], pieces: str) -> None:
    """For an input whose `pieces` go to calls of their own, which would each find another range."""
    for spec in specs:
        if has_open_range(spec.op, spec._asdict()):
            raise InvalidArgumentError(
                f"{spec.op} reads each of {pieces} only once, so it cannot find their range "
                "first; give a range, or the edges"
            )
