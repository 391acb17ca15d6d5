"""The methods of both clients that sort or keep the shape: quantiles, softmax and running ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._inputs.options import (
    CumsumOptions,
    Dim,
    QuantileOptions,
    RunningExtremumOptions,
    RunningOptions,
    SameShapeOptions,
)
from .._transport.exchange import Exchange
from .operation import operation
from .reducing import Reducing

if TYPE_CHECKING:
    from typing_extensions import Unpack


class OrderOperations(Reducing):
    @operation
    def quantile(
        self,
        data: Any,
        q: Any,
        dim: Dim = None,
        keepdim: bool = False,
        **options: Unpack[QuantileOptions],
    ) -> Exchange[Any]:
        """The exact quantile `q`, from 0 to 1. A list of them adds a first dim, to batch sizes too.

        `interpolation`, also spelled `method`, is "linear" (the default), "lower", "higher",
        "nearest", "midpoint" or "inverted_cdf". Whole `weights` count as repeats; as in NumPy,
        others need "inverted_cdf".

        `approx=True` estimates it in one pass from a small sketch, which partial results can merge.
        """
        return self._one("quantile", data, dim, keepdim, options, q)

    @operation
    def nanquantile(
        self,
        data: Any,
        q: Any,
        dim: Dim = None,
        keepdim: bool = False,
        **options: Unpack[QuantileOptions],
    ) -> Exchange[Any]:
        """`quantile` without the NaNs; NaN where nothing is left."""
        return self._one("nanquantile", data, dim, keepdim, options, q)

    @operation
    def median(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[QuantileOptions]
    ) -> Exchange[Any]:
        """The quantile 0.5, as in NumPy. `interpolation="lower"` gives torch's values."""
        return self._one("median", data, dim, keepdim, options)

    @operation
    def nanmedian(
        self, data: Any, dim: Dim = None, keepdim: bool = False, **options: Unpack[QuantileOptions]
    ) -> Exchange[Any]:
        """`median` without the NaNs; NaN where nothing is left."""
        return self._one("nanmedian", data, dim, keepdim, options)

    @operation
    def softmax(
        self, data: Any, dim: Dim = None, **options: Unpack[SameShapeOptions]
    ) -> Exchange[Any]:
        """exp(x) / sum(exp(x)) along `dim`. An element that `mask` leaves out gives 0."""
        return self._one("softmax", data, dim, False, options)

    @operation
    def log_softmax(
        self, data: Any, dim: Dim = None, **options: Unpack[SameShapeOptions]
    ) -> Exchange[Any]:
        """The logarithm of `softmax`, accurate for logits of any size."""
        return self._one("log_softmax", data, dim, False, options)

    @operation
    def cumsum(self, data: Any, dim: Dim = None, **options: Unpack[CumsumOptions]) -> Exchange[Any]:
        """The running sum along one dim, with the dtypes of `sum`.

        With `discount`, from 0 to 1, the sum is multiplied by that at each step, and is a float.
        Discounted returns are `cumsum(reward, dim, reverse=True, discount=0.99, reset=done)`.
        """
        return self._one("cumsum", data, dim, False, options)

    @operation
    def cumprod(
        self, data: Any, dim: Dim = None, **options: Unpack[RunningOptions]
    ) -> Exchange[Any]:
        """The running product along one dim, with the dtypes of `sum`."""
        return self._one("cumprod", data, dim, False, options)

    @operation
    def cummin(
        self,
        data: Any,
        dim: Dim = None,
        *,
        return_indices: bool | None = None,
        **options: Unpack[RunningExtremumOptions],
    ) -> Exchange[Any]:
        """The running minimum, as `Extrema(values, indices)`. As in torch, the last tie wins.

        Along `axis` it gives values only. `return_indices` overrides either.
        """
        return self._extrema("cummin", data, dim, False, return_indices, options)

    @operation
    def cummax(
        self,
        data: Any,
        dim: Dim = None,
        *,
        return_indices: bool | None = None,
        **options: Unpack[RunningExtremumOptions],
    ) -> Exchange[Any]:
        """The running maximum, as `Extrema(values, indices)`. As in torch, the last tie wins.

        Along `axis` it gives values only. `return_indices` overrides either.
        """
        return self._extrema("cummax", data, dim, False, return_indices, options)

    @operation
    def cumargmin(
        self, data: Any, dim: Dim = None, **options: Unpack[RunningOptions]
    ) -> Exchange[Any]:
        """The indices of `cummin` alone."""
        return self._one("cumargmin", data, dim, False, options)

    @operation
    def cumargmax(
        self, data: Any, dim: Dim = None, **options: Unpack[RunningOptions]
    ) -> Exchange[Any]:
        """The indices of `cummax` alone."""
        return self._one("cumargmax", data, dim, False, options)
