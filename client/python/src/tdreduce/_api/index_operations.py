"""The methods of both clients that group elements by an index."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._inputs.options import ScatterOptions, SegmentOptions
from .._requests.reductions import Ops, by_name
from .._transport.exchange import Exchange, operation
from .calls import scatter_call, segment_call
from .dispatch import Dispatch

if TYPE_CHECKING:
    from typing_extensions import Unpack


class IndexOperations(Dispatch):
    @operation
    def scatter_reduce(
        self,
        input: Any,
        dim: int,
        index: Any,
        src: Any,
        reduce: str = "sum",
        include_self: bool = True,
        **options: Unpack[ScatterOptions],
    ) -> Exchange[Any]:
        """`torch.scatter_reduce`: a copy of `input` with `src` folded in where `index` says.

        `reduce` is "sum", "prod" (or "multiply"), "mean", "amax" (or "max") or "amin" (or "min").
        An index made by `expand` or `broadcast_to` is sent without its repeats. `input` and `src`
        may be dicts with the same keys; `dim` then counts the dims of `index`, which is repeated
        along any further dims of a leaf.
        """
        return scatter_call(self._connection, input, dim, index, src, reduce, include_self, options)

    @operation
    def segment_reduce(
        self,
        src: Any,
        index: Any,
        reduce: str | Ops = "sum",
        num_segments: int | None = None,
        *,
        dim: int | str | None = None,
        return_partial: bool = False,
        **options: Unpack[SegmentOptions],
    ) -> Exchange[Any]:
        """Reduces the rows of `src` that have the same value in the 1-D `index`.

        `reduce` is one op, or several as for `stats`, which give a dict of results; quantiles,
        softmax and the running ops are not available. Rows lie along `dim`, by default the first
        of each leaf. In the result that dim has the size `num_segments`, by default the largest
        index plus 1. An empty segment gives `fill_value`; without one, what the op gives where no
        element is left, such as NaN for a mean. A row that the mask leaves out may have any index,
        such as -1. `return_partial` gives a `Partial` for `merge` in place of the results.
        """
        reductions = by_name([reduce] if isinstance(reduce, str) else reduce)
        results = yield from segment_call(
            self._connection, src, index, reductions, num_segments, dim, options, return_partial
        )
        return results[reduce] if isinstance(reduce, str) and not return_partial else results
