"""The methods of both clients: `stats`, and the ops whose partial results merge."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._inputs.options import (
    Dim,
    KurtosisOptions,
    NormOptions,
    Options,
    Order,
    SkewOptions,
    StatsOptions,
    VarianceOptions,
    WeightedOptions,
)
from .._requests.reductions import Ops, by_name
from .._requests.reports import Capabilities
from .._transport.exchange import Exchange
from .operation import operation
from .reducing import Reducing

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Operations(Reducing):
    @operation
    def capabilities(self, *, timeout: float | None = None) -> Exchange[Capabilities]:
        """The server's version, devices, ops, dtypes and limits."""
        return (yield from self._transport.capabilities(self._call({"timeout": timeout}).settings))

    @operation
    def stats(
        self,
        data: Any,
        ops: Ops,
        dim: Dim = None,
        keepdim: bool = False,
        *,
        return_partial: bool = False,
        **options: Unpack[StatsOptions],
    ) -> Exchange[Any]:
        """Runs several ops on one upload, and returns their results by name.

        `ops` lists methods, such as ["mean", "nanvar"], or maps names of your choice to methods or
        to `Reduction`s. Options such as `correction`, `p` and `q` go to the ops that have them,
        and the others run without. Ops that give counts, positions or bools get `fill_value` only
        if no other op takes it: with ["mean", "argmax"] it fills just the mean. Those ops and the
        extrema also run without `weights`; any other op that has none needs
        `Reduction(op, ignore_weights=True)`. Here "min", "max", "cummin" and "cummax" give values
        only. `return_partial` gives a `Partial` for `merge` in place of the results.
        """
        return self._several(by_name(ops), data, dim, keepdim, options, return_partial)

    @operation
    def sum(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[WeightedOptions]
    ) -> Exchange[Any]:
        """The sum. Integers and bools give 64-bit integers, which wrap."""
        return self._one("sum", data, dim, keepdim, options)

    @operation
    def prod(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The product, with the dtypes of `sum`."""
        return self._one("prod", data, dim, keepdim, options)

    @operation
    def mean(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[WeightedOptions]
    ) -> Exchange[Any]:
        """The mean. Integers and bools give float64."""
        return self._one("mean", data, dim, keepdim, options)

    @operation
    def var(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[VarianceOptions]
    ) -> Exchange[Any]:
        """The variance, with the divisor max(0, N - correction).

        `correction`, also spelled `ddof`, is 1 by default as in torch; NumPy's default is 0.
        """
        return self._one("var", data, dim, keepdim, options)

    @operation
    def std(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[VarianceOptions]
    ) -> Exchange[Any]:
        """The square root of `var`, with the same `correction`."""
        return self._one("std", data, dim, keepdim, options)

    @operation
    def skew(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[SkewOptions]
    ) -> Exchange[Any]:
        """The skewness, as `scipy.stats.skew`. `bias=False` corrects for the bias of a sample."""
        return self._one("skew", data, dim, keepdim, options)

    @operation
    def kurtosis(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[KurtosisOptions]
    ) -> Exchange[Any]:
        """The excess kurtosis, as `scipy.stats.kurtosis`, with the `bias` of `skew`.

        `fisher=False` leaves the 3 in, which is Pearson's definition.
        """
        return self._one("kurtosis", data, dim, keepdim, options)

    @operation
    def norm(
        self,
        data: Any,
        p: Order = None,
        dim: Dim = None,
        keepdim: bool = False,
        **options: Unpack[NormOptions],
    ) -> Exchange[Any]:
        """The vector norm of order `p`, as `torch.norm`: 2 (or "fro") by default, any real or ±inf.

        NumPy's spelling `ord` is refused over two dims, where it would mean a matrix norm.
        """
        with_order: Any = {**options, "p": p}
        return self._one("norm", data, dim, keepdim, with_order)

    @operation
    def logsumexp(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """log(sum(exp(x))). As in tensordict, `dim` defaults to a dict's batch dims, if any."""
        return self._one("logsumexp", data, dim, keepdim, options)

    @operation
    def amin(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The smallest element."""
        return self._one("amin", data, dim, keepdim, options)

    @operation
    def amax(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The largest element."""
        return self._one("amax", data, dim, keepdim, options)

    @operation
    def first(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The first element that the mask and `skip_nan` leave, in row-major order."""
        return self._one("first", data, dim, keepdim, options)

    @operation
    def last(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The last element that the mask and `skip_nan` leave, in row-major order."""
        return self._one("last", data, dim, keepdim, options)

    @operation
    def argmin(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The position of the first minimum or NaN, counted row-major through the reduced dims."""
        return self._one("argmin", data, dim, keepdim, options)

    @operation
    def argmax(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The position of the first maximum or NaN, counted row-major through the reduced dims."""
        return self._one("argmax", data, dim, keepdim, options)

    @operation
    def min(
        self,
        data: Any,
        dim: Dim = None,
        keepdim: bool = False,
        *,
        return_indices: bool | None = None,
        **options: Unpack[Options],
    ) -> Exchange[Any]:
        """The smallest element; along `dim`, `Extrema(values, indices)` as in torch.

        Along `axis` or with no dims it gives values only. `return_indices` overrides these rules.
        """
        return self._extrema("min", data, dim, keepdim, return_indices, options)

    @operation
    def max(
        self,
        data: Any,
        dim: Dim = None,
        keepdim: bool = False,
        *,
        return_indices: bool | None = None,
        **options: Unpack[Options],
    ) -> Exchange[Any]:
        """The largest element; along `dim`, `Extrema(values, indices)` as in torch.

        Along `axis` or with no dims it gives values only. `return_indices` overrides these rules.
        """
        return self._extrema("max", data, dim, keepdim, return_indices, options)

    @operation
    def all(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """Whether no element is zero. A dict gives one bool, unless dims or `reduce` are given."""
        return self._one("all", data, dim, keepdim, options)

    @operation
    def any(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """Whether some element is not zero. A dict gives one bool, as with `all`."""
        return self._one("any", data, dim, keepdim, options)

    @operation
    def count(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The number of elements; with `skip_nan`, of those that are not NaN."""
        return self._one("count", data, dim, keepdim, options)

    @operation
    def count_nonzero(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The number of elements that are not zero."""
        return self._one("count_nonzero", data, dim, keepdim, options)

    @operation
    def count_nonfinite(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The number of elements that are NaN or infinite."""
        return self._one("count_nonfinite", data, dim, keepdim, options)

    @operation
    def nansum(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[WeightedOptions]
    ) -> Exchange[Any]:
        """`sum` without the NaNs; 0 where nothing is left."""
        return self._one("nansum", data, dim, keepdim, options)

    @operation
    def nanprod(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """`prod` without the NaNs; 1 where nothing is left."""
        return self._one("nanprod", data, dim, keepdim, options)

    @operation
    def nanmean(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[WeightedOptions]
    ) -> Exchange[Any]:
        """`mean` without the NaNs; NaN where nothing is left."""
        return self._one("nanmean", data, dim, keepdim, options)

    @operation
    def nanvar(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[VarianceOptions]
    ) -> Exchange[Any]:
        """`var` without the NaNs."""
        return self._one("nanvar", data, dim, keepdim, options)

    @operation
    def nanstd(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[VarianceOptions]
    ) -> Exchange[Any]:
        """`std` without the NaNs."""
        return self._one("nanstd", data, dim, keepdim, options)

    @operation
    def nanmin(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """`amin` without the NaNs; NaN where nothing is left."""
        return self._one("nanmin", data, dim, keepdim, options)

    @operation
    def nanmax(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """`amax` without the NaNs; NaN where nothing is left."""
        return self._one("nanmax", data, dim, keepdim, options)

    @operation
    def nanargmin(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """`argmin` without the NaNs; -1 where nothing is left."""
        return self._one("nanargmin", data, dim, keepdim, options)

    @operation
    def nanargmax(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """`argmax` without the NaNs; -1 where nothing is left."""
        return self._one("nanargmax", data, dim, keepdim, options)
