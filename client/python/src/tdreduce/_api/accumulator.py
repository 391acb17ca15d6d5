"""Statistics of batches that are pushed in one at a time."""

from __future__ import annotations

import dataclasses
import threading
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.containers import Batch, container_of
from .._inputs.named import NamedArray
from .._inputs.options import Dim, StatsOptions, check_options
from .._inputs.per_leaf import check_same_dims
from .._inputs.selection import Selector
from .._inputs.tree import Leaf, Node, Tree, read_tree
from .._requests.plain import MergeRequest, PartialBytes, ReduceRequest, Reply
from .._requests.reductions import BoundReduction, Ops, bind_reductions, by_name, normalize
from .._requests.results import ResultBuilder
from .._requests.withheld import pool_unbatched
from .._transport.exchange import Exchange, R
from .batches import note_keys, read_batch
from .call import Call
from .operation import Awaits, Blocks, inspecting_operation, operation
from .partial import Partial
from .reducing import build_results
from .server_paths import Inspector, holds_server_paths

# Partials wait until they are this large, or as large as what they are to be merged into.
_WAITING_BYTES = 1 << 20
# Each is counted as this much larger than it is, so that tiny ones do not pile up.
_BYTES_BESIDE_PARTIAL = 4096
# At this many forms of batch, all are forgotten, so that memory stays bounded.
_MOST_FORMS = 1 << 14


class _Partials:
    """The partials of the batches so far, in order. No lock is held while the engine works."""

    def __init__(self, partials: Sequence[PartialBytes]) -> None:
        self._lock = threading.Lock()
        self._partials = list(partials)
        self._waiting_bytes = 0
        self._merges = 0

    def __reduce__(self) -> tuple[type[_Partials], tuple[list[bytes]]]:
        return _Partials, ([bytes(each) for each in self._partials.copy()],)

    def add(self, call: Call, partial: PartialBytes, *, is_sure_to_fit: bool) -> Exchange[None]:
        """Merges the partial in, or lets it wait if it is sure to fit. Failure changes nothing."""
        has_tried = False
        while True:
            with self._lock:
                waiting = self._waiting_bytes + len(partial) + _BYTES_BESIDE_PARTIAL
                if is_sure_to_fit and (
                    has_tried or waiting < max(_WAITING_BYTES, len(self._partials[0]))
                ):
                    self._partials.append(partial)
                    self._waiting_bytes = waiting
                    return
                earlier, merges = self._partials.copy(), self._merges
            reply = yield from call.compute(MergeRequest([*earlier, partial], 0, True))
            assert reply.partial is not None
            with self._lock:
                if merges == self._merges:  # Otherwise another caller's merge has come first.
                    self._partials[: len(earlier)] = [reply.partial]
                    self._waiting_bytes = 0
                    self._merges += 1
                    return
            has_tried = True

    def merged(self, call: Call, *, partial: bool) -> Exchange[Reply]:
        if not (partials := self._partials.copy()):
            raise InvalidArgumentError("the accumulator has had no batch yet")
        return call.compute(MergeRequest(partials, 0, partial))


class _Accumulator:
    def __init__(
        self,
        client: Any,
        ops: Ops,
        dim: Dim,
        keepdim: bool,
        resume: Partial | None,
        options: StatsOptions,
    ) -> None:
        check_options(options, StatsOptions, keepdim=keepdim)
        for option in options.keys() & {"validate_only", "progress", "out"}:
            raise InvalidArgumentError(f"the option {option} does not apply to an accumulator")
        self._client = client
        self._reductions = by_name(ops)
        if not self._reductions:
            raise InvalidArgumentError("ops is empty; expected at least one")
        self._options: Any = normalize({"dim": dim, "keepdim": keepdim or None, **options})
        self._selector = Selector(options, is_spread=True)
        self._partials = _Partials([] if resume is None else [self._checked(resume)])
        self._is_resumed = resume is not None
        self._forget_batches()

    def _forget_batches(self) -> None:
        self._lock = threading.Lock()
        self._bound: list[BoundReduction] = []
        self._forms: Counter[Hashable] = Counter()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_bound": None, "_forms": None}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        self._forget_batches()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {list(self._reductions)} on {self._client!r}>"

    @inspecting_operation
    def update(self, batch: Any, *, mask: Any = None, weights: Any = None) -> Exchange[None]:
        """Adds a batch, as `stream` would take it. Nothing refers to it after the return.

        It may have only some of the keys, and a single number counts as one row. `mask` and
        `weights` are for this batch. If the call fails, the batch is not counted at all.
        """
        options = self._options | normalize({"mask": mask, "weights": weights})
        call = self._client._call(options)
        if holds_server_paths([batch, options]):
            inspector = Inspector(call)
            batch, options = (
                (yield from inspector.resolve(batch)),
                (yield from inspector.resolve(options)),
            )
        samples = read_batch(batch, options, self._selector)
        given, samples.input = samples.input, _with_rows(samples.input)
        bound = self._bound or bind_reductions(self._reductions, options, samples.input)
        check_same_dims(bound[0].tree, given)
        specs = [each.spec for each in bound]
        pool_unbatched(given, specs, is_plain_call=False)
        reply = yield from call.compute(ReduceRequest(samples, specs, return_partial=True))

        # A batch is merged at once, so that a misfit is refused now, until its form has been merged
        # onto itself. After that only the values of weights can keep it from fitting. Having
        # weights is part of the form, since batches with them and without never merge.
        form = _form(samples.input), samples.weights is None
        is_known = self._forms[form] > 1
        try:
            yield from self._partials.add(
                call, reply.partial, is_sure_to_fit=is_known and samples.weights is None
            )
        except InvalidArgumentError as error:
            cause = str(error).partition("]: ")[2] if str(error).startswith("partials[") else error
            raise type(error)(f"the batch cannot join those before it: {cause}") from None
        if not is_known:
            self._note(form, given, bound)

    @operation
    def result(self) -> Exchange[dict[str, Any]]:
        """The results so far, by name. More batches may follow."""
        reply = yield from self._partials.merged(self._client._call(self._options), partial=False)
        if not self._is_resumed:
            self._selector.check_all_seen()
        with self._lock:
            if self._bound:
                return dict(build_results(self._bound, reply, with_elements=True, streamed=True))
        builder = ResultBuilder(key_transform=self._options.get("key_transform"), grouped=True)
        plain = read_tree({}, {})
        return {name: builder.build(result, plain) for name, result in reply.results.items()}

    @operation
    def partial(self) -> Exchange[Partial]:
        """All batches so far, for `resume=` or for `merge`."""
        reply = yield from self._partials.merged(self._client._call(self._options), partial=True)
        assert reply.partial is not None
        return Partial(bytes(reply.partial))

    def _checked(self, resume: object) -> bytes:
        if not isinstance(resume, Partial):
            raise UnsupportedTypeError(
                f"resume takes a Partial, not a {type(resume).__name__}; Partial.load reads a file"
            )
        own = {name: reduction._op for name, reduction in self._reductions.items()}
        if list(own.items()) != list((theirs := resume._ops()).items()):
            raise InvalidArgumentError(f"resume has the ops {theirs}; expected {own}")
        return bytes(resume)

    def _note(self, form: Hashable, tree: Tree, bound: list[BoundReduction]) -> None:
        with self._lock:
            if len(self._forms) >= _MOST_FORMS:
                self._forms.clear()
            self._forms[form] += 1
            if self._bound:
                note_keys(self._bound[0].tree, tree)
                return
            emptied, _ = _emptied(tree)
            for each in bound:
                each.tree = emptied
            self._bound = bound


class Accumulator(_Accumulator, Blocks):
    """What `Client.accumulator` gives. Threads may share it, and it can be pickled."""

    def _run(self, exchange: Exchange[R], caller: object) -> Any:
        return self._client._run(exchange, caller)


class AsyncAccumulator(_Accumulator, Awaits):
    """`Accumulator` for asyncio: the same methods, to be awaited."""

    async def _run(self, exchange: Exchange[R], caller: object) -> Any:
        return await self._client._run(exchange, caller)


def _with_rows(tree: Tree) -> Tree:
    """The entries that are sent, with each single number made one row."""
    if isinstance(tree, Leaf):
        return tree if tree.shape else tree.spread((), 1)
    entries: dict[Hashable, Any] = {key: _with_rows(entry) for key, entry in tree.sent().items()}
    return Node(tree.container, tree.source, tree.batch, entries)


def _form(tree: Tree) -> Hashable:
    """All that the engine knows of a batch, but for its elements and its number of rows."""
    if isinstance(tree, Leaf):
        return tree.dtype, tree.shape[1:]
    size, names = tree.batch
    return len(size), size[1:], names, *((key, _form(each)) for key, each in tree.sent().items())


def _emptied(tree: Tree) -> tuple[Tree, Any]:
    """A tree that gives results of the same kinds, and the data without rows that it stands for.

    It holds on to none of the batch's memory, nor to an autograd graph.
    """
    if isinstance(tree, Leaf):
        if isinstance(tree.tensor, NamedArray):
            empty = tree.tensor.without_rows()
            return dataclasses.replace(tree, tensor=NamedArray(empty, tree.tensor.dims)), empty
        empty = tree.like_this(np.empty(0, np.float32))
        return dataclasses.replace(tree, tensor=empty), empty
    pairs = {key: _emptied(entry) for key, entry in tree.sent().items()}
    source = tree.container.build(
        {key: each for key, (_, each) in pairs.items()}, Batch(), tree.source
    )
    entries: dict[Hashable, Any] = {key: entry for key, (entry, _) in pairs.items()}
    return Node(container_of(type(source)) or tree.container, source, tree.batch, entries), source
