"""The options of histograms and top-k."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.options import as_python, integer, real
from .._ops import OPS
from .plain import Interval, ReductionSpec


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
        fields["range"] = Interval(*(real("each end of range", end) for end in ends))
    return fields


def refuse_open_range(specs: Iterable[ReductionSpec], pieces: str) -> None:
    """For an input whose `pieces` go to calls of their own, which would each find another range."""
    for spec in specs:
        if "range" in OPS[spec.op].options and not (spec.range or spec.edges):
            raise InvalidArgumentError(
                f"{spec.op} reads each of {pieces} only once, so it cannot find their range "
                "first; give a range, or the edges"
            )
