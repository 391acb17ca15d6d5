"""The methods of both clients that give many results for each cell: histograms, top-k and cov."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._inputs.options import Dim, HistogramOptions, Options, VarianceOptions, WeightedOptions
from .._requests.axes import dim_options
from .._requests.reductions import Extrema, Histogram, Reduction
from .._transport.exchange import Exchange
from .operation import operation
from .reducing import Reducing

if TYPE_CHECKING:
    from typing_extensions import Unpack


class DistributionOperations(Reducing):
    @operation
    def histogram(
        self,
        data: Any,
        bins: Any = 10,
        range: Any = None,
        dim: Dim = None,
        keepdim: bool = False,
        **options: Unpack[HistogramOptions],
    ) -> Exchange[Histogram]:
        """`Histogram(counts, edges)`, as in NumPy. The counts have the kept dims, then the bins.

        `bins` is a number of equal bins, or their edges. Equal bins span `range`, which by default
        goes from the least to the greatest element of each leaf and takes one more pass to find.
        `range=(-inf, inf)` does so for the finite elements, and has an answer for any tensor.
        With `weights` the counts are their sums, as float64.
        """
        reductions = {
            "histogram": Reduction(
                "histogram", bins=bins, range=range, dtype=options.pop("dtype", None)
            ),
            "histogram_bin_edges": Reduction("histogram_bin_edges", bins=bins, range=range),
        }
        results = yield from self._several(reductions, data, dim, keepdim, options)
        return Histogram(*results.values())

    @operation
    def histogram_bin_edges(
        self, data: Any, bins: Any = 10, range: Any = None, **options: Unpack[HistogramOptions]
    ) -> Exchange[Any]:
        """The edges of `histogram` alone."""
        edges = {"histogram_bin_edges": Reduction("histogram_bin_edges", bins=bins, range=range)}
        results = yield from self._several(edges, data, None, False, options)
        return results["histogram_bin_edges"]

    @operation
    def topk(
        self, data: Any, k: int, dim: Dim = -1, largest: bool = True, **options: Unpack[Options]
    ) -> Exchange[Extrema]:
        """The `k` largest elements or the smallest, in order, as `Extrema(values, indices)`.

        As in torch, they take the place of `dim`, and NaN is above every number. Of equal elements
        the first comes first. Over several dims, or with None over all, indices count as `argmax`.
        """
        reductions = {
            "topk": Reduction("topk", k=k, largest=largest, dtype=options.pop("dtype", None)),
            "argtopk": Reduction("argtopk", k=k, largest=largest),
        }
        results = yield from self._several(reductions, data, _dim(dim, options), False, options)
        return Extrema(*results.values())

    @operation
    def argtopk(
        self, data: Any, k: int, dim: Dim = -1, largest: bool = True, **options: Unpack[Options]
    ) -> Exchange[Any]:
        """The indices of `topk` alone."""
        indices = {"argtopk": Reduction("argtopk", k=k, largest=largest)}
        results = yield from self._several(indices, data, _dim(dim, options), False, options)
        return results["argtopk"]

    @operation
    def cov(
        self, data: Any, dim: Dim = 0, keepdim: bool = False, **options: Unpack[VarianceOptions]
    ) -> Exchange[Any]:
        """The covariance matrix of the variables along the last dim, over the samples along `dim`.

        For a matrix it is `np.cov(data, rowvar=False)`, and for a vector its variance. `weights`
        has one for each sample. If `mask` or `skip_nan` leaves out a variable, its sample goes too.
        """
        return self._one("cov", data, _dim(dim, options, default=0), keepdim, options)

    @operation
    def corrcoef(
        self, data: Any, dim: Dim = 0, keepdim: bool = False, **options: Unpack[WeightedOptions]
    ) -> Exchange[Any]:
        """Pearson's correlation matrix, laid out as `cov`. It is NaN for a constant variable."""
        return self._one("corrcoef", data, _dim(dim, options, default=0), keepdim, options)


def _dim(dim: Dim, options: Options, default: int = -1) -> Dim:
    """None if `dim` is the method's default and `axis` or `leaf_dim` is given instead."""
    return None if dim_options(options) and dim == default else dim
