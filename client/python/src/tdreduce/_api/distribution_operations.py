"""The methods of both clients that give many results for each cell: histograms and top-k."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._inputs.options import Dim, HistogramOptions, Options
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


def _dim(dim: Dim, options: Options) -> Dim:
    """The default gives way to `axis` and `leaf_dim`."""
    return None if dim_options(options) and dim == -1 else dim
