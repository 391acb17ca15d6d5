"""The method `describe`: which reductions it asks for, and how they become a Description."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .._errors import InvalidArgumentError
from .._inputs.files import FileDict, Files
from .._inputs.frameworks import DASK
from .._inputs.opening import open_path
from .._inputs.options import (
    DescribeOptions,
    as_python,
    check_options,
    integer,
    real,
)
from .._inputs.selection import spell
from .._inputs.server_paths import ServerDict
from .._inputs.tree import Leaf, Path, keyed_leaves
from .._requests.bins import FINITE_RANGE
from .._requests.plain import result_tensors
from .._requests.reductions import Reduction
from .._transport.exchange import Blocking, Exchange
from .description import Description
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
_DEFAULT_BINS = 16


class DescribeOperations(Reducing):
    @operation
    def describe(
        self,
        data: Any,
        *,
        zeros: bool = False,
        quantiles: Any = None,
        histogram: bool = False,
        bins: int | None = None,
        **options: Unpack[DescribeOptions],
    ) -> Exchange[Description]:
        """Summarises each tensor, as the command `tdreduce describe` does.

        Each gets `count`, `mean`, `std`, `min`, `max` and `count_nonfinite`, which take one pass.
        They are Python's numbers, with the mean, std and quantiles in float64. Those of an empty
        tensor are None, but for its counts. A lone tensor has the key "".

        Args:
            zeros: Adds `zeros`, the number of elements that are 0.
            quantiles: Adds these exact quantiles, from 0 to 1, under names such as "99.9%".
            histogram: Adds `histogram`, a dict of `counts` and `edges` for the finite elements,
                or None if there are none. The table draws it.
            bins: The number of its bins, by default 16. It implies `histogram`.
        """
        check_options(options, DescribeOptions, zeros=zeros, histogram=histogram)
        shared: Any = options
        percentiles = _by_percent(quantiles)
        reductions = dict(_STATISTICS)
        if zeros:
            reductions["nonzero"] = Reduction("count_nonzero")
        if percentiles:
            reductions["quantiles"] = Reduction(
                "quantile", q=list(percentiles.values()), dtype="float64"
            )
        if histogram or bins is not None:
            bins = _DEFAULT_BINS if bins is None else integer("bins", bins)
            for op in ("histogram", "edges"):
                reductions[op] = Reduction(op, bins=bins, range=FINITE_RANGE)

        if type(data := open_path(data)) is Files:
            data = dataclasses.replace(data, skips_unreadable=True)
        elif isinstance(data, ServerDict):
            data = data.skipping_unreadable()
        try:
            bound, reply = yield from self._reply(reductions, data, None, False, shared)
        except InvalidArgumentError as error:
            if not str(error).endswith("give a range, or the edges"):
                raise
            raise type(error)(
                "describe needs two passes for a histogram, but a Dask array or a stream of "
                "batches is read only once; load it first, or give the method histogram a range"
            ) from None
        found = dict(keyed_leaves(bound[0].tree))
        columns = {name: dict(result_tensors(result)) for name, result in reply.results.items()}
        if any(leaf.framework is DASK for leaf in found.values()):
            (columns,) = yield Blocking(lambda: sys.modules["dask"].compute(columns))
        description = _describe(found, columns, list(percentiles))
        if isinstance(contents := getattr(bound[0].tree, "source", None), FileDict | ServerDict):
            description.skipped = contents.skipped()
        return description


def _by_percent(quantiles: Any) -> dict[str, float]:
    """Each quantile under the name of its column, such as "99.9%"."""
    if (given := as_python(quantiles)) is None:
        return {}
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    named: dict[str, float] = {}
    for each in given if is_list else [given]:
        if isinstance(each, bool):
            raise InvalidArgumentError(f"quantiles is {each}; expected such as [0.01, 0.5, 0.99]")
        q = real("each quantile", each)
        named.setdefault(f"{100 * q + 0.0:.12g}%", q)
    return named


def _describe(
    found: Mapping[Path, Leaf], columns: Mapping[str, Mapping[Path, Any]], percents: list[str]
) -> Description:
    description = Description()
    description._columns = [
        *_STATISTICS,
        *["zeros"] * ("nonzero" in columns),
        *percents,
        *["histogram"] * ("histogram" in columns),
    ]
    for path, leaf in found.items():
        if (key := ".".join(path)) in description:
            raise InvalidArgumentError(
                f"two tensors have the dotted name {key!r}; exclude one, such as {spell(path)}"
            )
        own = {name: column[path].tolist() for name, column in columns.items()}
        row = description[key] = {name: own[name] for name in _STATISTICS}
        if "nonzero" in own:
            row["zeros"] = own["count"] - own["nonzero"]
        row.update(zip(percents, own.get("quantiles", ()), strict=True))
        if "histogram" in own:
            drawn = {"counts": own["histogram"], "edges": own["edges"]}
            row["histogram"] = drawn if any(own["histogram"]) else None
        if not row["count"]:
            nothing = None if 0 in leaf.shape else math.nan
            row.update(dict.fromkeys(("mean", "std", "min", "max", *percents), nothing))
        description._forms[key] = str(list(leaf.shape)), leaf.dtype
    return description
