"""The methods of both clients that group elements by an index."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.files import dotted
from .._inputs.frameworks import DASK, TensorSpec, framework_of
from .._inputs.keys import number_keys, read_keys
from .._inputs.operands import read_index, read_input, read_operand, read_weighting, unexpanded
from .._inputs.options import ScatterOptions, SegmentOptions, check_options
from .._inputs.selection import is_key
from .._inputs.server_paths import ServerDict, ServerPath, as_keys, replaced
from .._inputs.tree import Leaf, leaves, read_tree
from .._requests.indexing import read_segments, scatter_fields
from .._requests.plain import Samples, ScatterRequest
from .._requests.reductions import Groups, Ops, bind_reductions, by_name, normalize
from .._requests.results import ResultBuilder
from .._requests.withheld import refuse_echo
from .._transport.exchange import Blocking, Exchange
from .operation import inspecting_operation, operation
from .reducing import Reducing, build_results
from .server_paths import Inspector, holds_server_paths, with_outlines

if TYPE_CHECKING:
    from typing_extensions import Unpack


class IndexOperations(Reducing):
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
        check_options(options, ScatterOptions)
        fields = scatter_fields(dim, reduce, include_self)
        tree = read_tree(input, options)
        if not options.get("validate_only") and any(x.framework is DASK for x in leaves(tree)):
            raise UnsupportedTypeError("scatter_reduce does not take Dask arrays")
        source = read_operand("src", src, tree)
        whole = read_index(index, source)
        if (sent := unexpanded(whole)) is not whole:
            fields["index_shape"] = whole.shape
        request = ScatterRequest(tree, sent, source, **fields)
        with self._call(options) as call:
            (result,) = (yield from call.compute(request)).results.values()
        return ResultBuilder(with_elements=call.with_elements).build(result, tree)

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

        `reduce` is one op, or several as for `stats`, which give a dict of results; histograms,
        top-k and the running ops are not available. Rows lie along `dim`, by default the first
        of each leaf. In the result that dim has the size `num_segments`, by default the largest
        index plus 1. An empty segment gives `fill_value`; without one, what the op gives where no
        element is left, such as NaN for a mean. A row that the mask leaves out may have any index,
        such as -1. `return_partial` gives a `Partial` for `merge` in place of the results.
        """
        reductions = by_name([reduce] if isinstance(reduce, str) else reduce)
        check_options(options, SegmentOptions, return_partial=return_partial)
        shared = normalize({"dim": dim, **options})
        tree, shared = read_input(src, {**shared, "index": index})
        refuse_echo(tree)
        segments = read_segments(shared, tree, read_index(shared.pop("index"), tree), num_segments)
        samples = Samples(tree, **read_weighting(shared, tree))
        bound = bind_reductions(reductions, shared, tree, segments)
        out = options.get("out") if isinstance(reduce, str) else None
        reply = yield from self._reduce(
            bound, samples, segments, options, return_partial, may_stay_on_gpu=True, out=out
        )
        results = build_results(bound, reply, with_elements=not options.get("validate_only"))
        return results[reduce] if isinstance(reduce, str) and not return_partial else results

    @inspecting_operation
    def groupby(
        self,
        data: Any,
        by: Any,
        ops: str | Ops,
        *,
        dim: int | str | None = None,
        **options: Unpack[SegmentOptions],
    ) -> Exchange[Groups]:
        """Reduces the rows that have the same key, and gives `Groups(keys, results)`.

        `by` names an entry of the data, which then is not reduced, or has a key for each row: any
        numbers, dates or texts. `keys` holds those that occur, in ascending order. Missing ones,
        such as None and NaN, are one group, which comes first. A mask leaves out elements, but no
        group. `results` is as from `segment_reduce` with these `ops`, with a row for each key.
        """
        arguments = (data, as_keys(by) if type(by) is ServerPath else by, ops, dim)
        if holds_server_paths((*arguments, *options.values())):
            return with_outlines(IndexOperations._groupby, self, arguments, dict(options))
        return self._groupby(*arguments, **options)

    def _groupby(
        self,
        data: Any,
        by: Any,
        ops: str | Ops,
        dim: int | str | None,
        **options: Unpack[SegmentOptions],
    ) -> Exchange[Groups]:
        reductions = by_name([ops] if isinstance(ops, str) else ops)
        check_options(options, SegmentOptions)
        if options.get("out") is not None:
            raise InvalidArgumentError("out does not go with groupby, whose keys decide the shapes")
        path = None
        if isinstance(data, ServerDict) and is_key(by) and (at := data.find_unreadable(dotted(by))):
            # It may be text or dates, which the server reads only as keys.
            name = dotted((*data.place.keys, dotted(by)))
            path = replaced(data.place.path, key=(name,), select=(), exclude=())
            data, by = data.skipping_unreadable(at), at
        shared = normalize({"dim": dim, **options})
        tree, shared = read_input(data, {**shared, "by": by})
        refuse_echo(tree)
        by = shared.pop("by")
        if path is not None:
            by = yield from Inspector(self._call(options)).resolve(as_keys(path))
        elif framework_of(type(by)) is DASK:
            by = yield Blocking(by.compute)
        keys = read_keys(by, tree)

        segments = read_segments(shared, tree, keys.index, None)
        distinct = None
        if any(leaf.framework is DASK for leaf in leaves(tree)):
            # Each block is a call of its own, so the groups are numbered here, once for all.
            distinct, groups = number_keys(keys.index)
            segments.index, segments.num_segments = Leaf.of(groups), len(distinct)
        else:
            segments.index_kind = "keys"
        samples = Samples(tree, **read_weighting(shared, tree))
        bound = bind_reductions(reductions, shared, tree, segments)
        reply = yield from self._reduce(
            bound, samples, segments, options, partial=False, may_stay_on_gpu=True
        )
        found = reply.results.pop("keys") if distinct is None else distinct
        results = build_results(bound, reply, with_elements=not options.get("validate_only"))
        return Groups(
            TensorSpec(found.shape[:1], found.dtype)
            if isinstance(found, TensorSpec)
            else keys.restore(found),
            results[ops] if isinstance(ops, str) else results,
        )
