"""What the methods that reduce one input have in common."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError
from .._inputs.flat import read_flat
from .._inputs.frameworks import framework_of
from .._inputs.operands import positions_as_given, read_input, read_weighting
from .._inputs.options import (
    CallOptions,
    Dim,
    Options,
    SameShapeOptions,
    StatsOptions,
    check_options,
)
from .._inputs.selection import Selector
from .._inputs.tree import Leaf, read_leaf
from .._requests.out import writable_tree
from .._requests.plain import ReduceRequest, ReductionSpec, Reply, Samples, Segments
from .._requests.reductions import (
    BoundReduction,
    Extrema,
    Reduction,
    bind_reductions,
    extrema_reductions,
    normalize,
)
from .._requests.withheld import pool_unbatched, refuse_echo
from .._transport.exchange import Exchange
from .._transport.local.transport import LocalTransport
from .partial import Partial
from .session import Session
from .table_batches import TableBatches, as_stream


class Reducing(Session):
    def _one(
        self,
        op: str,
        data: Any,
        dim: Dim,
        keepdim: bool,
        options: Options | SameShapeOptions,
        q: Any = None,
    ) -> Exchange[Any]:
        framework = framework_of(type(data))
        is_array = framework and framework.has_elements and not framework.is_lazy
        is_bare = not options and q is None and type(keepdim) is bool
        if is_array and is_bare and (dim is None or type(dim) is int):
            # The commonest call. On a small array, the general way takes twice as long.
            leaf = read_leaf(data, with_nulls=True)
            request = ReduceRequest(Samples(leaf), _bare_specs(op, len(leaf.shape), dim, keepdim))
            request.may_stay_on_gpu = True
            reply = yield from self._call({}).compute(request)
            return leaf.like_this(reply.results[op])
        only = {op: Reduction(op, q=q)}
        results = yield from self._several(
            only, data, dim, keepdim, options, out=options.get("out")
        )
        return results[op]

    def _extrema(
        self,
        op: str,
        data: Any,
        dim: Dim,
        keepdim: bool,
        return_indices: bool | None,
        options: Options | SameShapeOptions,
    ) -> Exchange[Any]:
        reductions = extrema_reductions(op, dim, return_indices, options)
        out = options.get("out") if len(reductions) == 1 else None
        results = yield from self._several(reductions, data, dim, keepdim, options, out=out)
        return Extrema(*results.values()) if len(results) > 1 else results[op]

    def _several(
        self,
        reductions: Mapping[str, Reduction],
        data: Any,
        dim: Dim,
        keepdim: bool,
        options: Options | SameShapeOptions,
        partial: bool = False,
        out: Any = None,
    ) -> Exchange[Any]:
        """Gives the results by name. The reductions share `dim`, `keepdim` and `options`.

        `out` is laid out like the result of the only reduction, which may then be computed in it.
        """
        # These options ask nothing of the leaves' shapes, so a flat dict needs no tree.
        others = options.keys() - {"p", "correction"}
        pools_all = others == {"reduce"} and options.get("reduce") is True and dim is None
        is_bare = (not others or pools_all) and partial is False and type(keepdim) is bool
        if (
            is_bare
            and isinstance(self._transport, LocalTransport)
            and all(each._is_plain for each in reductions.values())
            and (flat := read_flat(data))
        ):
            shared = normalize({"dim": dim, "keepdim": keepdim or None, **options})
            specs = [each.spec for each in bind_reductions(reductions, shared, flat.outline)]
            call = self._call({})
            reply = yield from call.counted(self._transport.reduce_flat(flat, specs, call.settings))
            return {
                name: flat.like_this(result)
                for name, result in zip(reductions, reply.results.values(), strict=True)
            }
        bound, reply = yield from self._reply(
            reductions, data, dim, keepdim, options, partial, may_stay_on_gpu=True, out=out
        )
        return build_results(bound, reply, with_elements=not options.get("validate_only"))

    def _reply(
        self,
        reductions: Mapping[str, Reduction],
        data: Any,
        dim: Dim,
        keepdim: bool,
        options: Options | SameShapeOptions,
        partial: bool = False,
        may_stay_on_gpu: bool = False,
        out: Any = None,
    ) -> Exchange[tuple[list[BoundReduction], Reply]]:
        check_options(options, StatsOptions, keepdim=keepdim, return_partial=partial)
        shared = normalize({"dim": dim, "keepdim": keepdim or None, **options})
        data, is_streamed = as_stream(data, reductions, shared)
        selector = Selector(options)
        tree, given = read_input(data, shared, selector=selector)
        refuse_echo(tree)
        bound = bind_reductions(reductions, shared, tree)
        is_plain_call = not partial and shared.keys().isdisjoint(("mask", "weights"))
        pool_unbatched(tree, [each.spec for each in bound], is_plain_call=is_plain_call)
        samples = Samples(tree, **read_weighting(given, tree))
        if not is_streamed:
            return bound, (
                yield from self._reduce(
                    bound, samples, None, options, partial, may_stay_on_gpu, out
                )
            )
        refuse_for_partial(bound, options, partial)
        chunks, specs = TableBatches(data, samples, shared, selector), [each.spec for each in bound]
        with self._call(options) as call:
            return bound, (yield from chunks.reduce(call, specs, bool(partial)))

    def _reduce(
        self,
        bound: Sequence[BoundReduction],
        samples: Samples,
        segments: Segments | None,
        options: CallOptions,
        partial: bool,
        may_stay_on_gpu: bool = False,
        out: Any = None,
    ) -> Exchange[Reply]:
        refuse_for_partial(bound, options, partial)
        request = ReduceRequest(samples, [each.spec for each in bound], segments, bool(partial))
        request.may_stay_on_gpu = may_stay_on_gpu
        if out is not None and not bound[0].key_transform:
            request.out = list(filter(None, [writable_tree(out)]))
        with self._call(options) as call, positions_as_given(samples.weights):
            return (yield from call.compute(request))


@functools.lru_cache(maxsize=1024)
def _bare_specs(op: str, rank: int, dim: int | None, keepdim: bool) -> Sequence[ReductionSpec]:
    """The specs of a call without options on one array, which depend only on its rank."""
    shared = normalize({"dim": dim, "keepdim": keepdim or None})
    example = Leaf.of(np.empty((0,) * rank))
    return [each.spec for each in bind_reductions({op: Reduction(op)}, shared, example)]


def refuse_for_partial(
    bound: Sequence[BoundReduction], options: CallOptions, partial: bool
) -> None:
    if partial and options.get("validate_only"):
        raise InvalidArgumentError("validate_only does not go with return_partial")
    if partial and options.get("out") is not None:
        raise InvalidArgumentError("out does not go with return_partial")
    if partial and any(each.key_transform for each in bound):
        raise InvalidArgumentError("a partial result keeps its keys; give key_transform to merge")


def build_results(
    bound: Sequence[BoundReduction], reply: Reply, *, with_elements: bool, streamed: bool = False
) -> Any:
    """The results by name, or the Partial."""
    if reply.partial is not None:
        return Partial(bytes(reply.partial))
    return {
        each.spec.name: each.build(result, with_elements=with_elements, streamed=streamed)
        for each, result in zip(bound, reply.results.values(), strict=True)
    }
