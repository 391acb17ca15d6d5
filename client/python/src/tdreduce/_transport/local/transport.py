"""Runs requests on the engine of this process."""

from __future__ import annotations

import dataclasses
import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ..._errors import DeadlineExceededError, InvalidArgumentError
from ..._extension import error_of, load_engine
from ..._inputs.dtypes import DTYPES
from ..._inputs.flat import FlatDict
from ..._inputs.selection import key_text
from ..._inputs.server_paths import ServerPath
from ..._inputs.tree import Leaf, Tree, leaves
from ..._ops import OPS
from ..._requests.plain import (
    EvaluateRequest,
    LeafLayout,
    MergeRequest,
    ReduceRequest,
    ReductionSpec,
    Reply,
    Request,
    Samples,
    ScatterRequest,
)
from ..._requests.reports import Capabilities, DeviceInfo, Limits, Metrics
from ..exchange import Exchange
from ..interface import Settings, StreamRequest
from . import values
from .partials import UnencodedPartial, parts_of
from .resident import Exporter, Site, find_site
from .steps import Step
from .values import result_of, value_of

if TYPE_CHECKING:
    from ..._native import Call, Runtime

# A smaller input shows no progress bar. Smaller leaves of `out` are not worth checking for overlap.
_LARGE_BYTES = 1 << 20
# Dask, joblib and torchrun set the second for each of their workers.
_THREAD_VARIABLES = ("TDREDUCE_NUM_THREADS", "OMP_NUM_THREADS")
_SEGMENT_FIELDS = ("axis", "num_segments", "index_kind")
# Why a GPU cannot be opened, as the metrics spell it. Any other failure is "device_unhealthy".
_REASONS = {"FAILED_PRECONDITION": "device_unavailable", "RESOURCE_EXHAUSTED": "out_of_memory"}

# Clients with the same settings share their threads, however many copies pickling makes.
_runtimes: weakref.WeakValueDictionary[tuple[int, int, str | None], Runtime]
_runtimes = weakref.WeakValueDictionary()


class LocalTransport:
    """It loads the engine at its first call. Nothing here takes a lock, so a fork is safe."""

    address = "local"

    def __init__(
        self, threads: int | None = None, max_memory_bytes: int = 0, device: str | None = None
    ) -> None:
        self._settings = threads, max_memory_bytes, device
        self._running: set[Call] = set()
        self._is_closed = False
        self._runtime: Runtime | None = None

    def __reduce__(self) -> tuple[type[LocalTransport], tuple[Any, ...]]:
        return LocalTransport, self._settings

    def start(self) -> Runtime:
        if self._is_closed:
            raise InvalidArgumentError("the client is closed")
        if (runtime := self._runtime) is None:
            threads, max_memory_bytes, device = self._settings
            key = (threads or _threads_from_environment(), max_memory_bytes, device)
            engine = _module()
            try:
                runtime = _runtimes.get(key) or _runtimes.setdefault(key, engine.Runtime(*key))
            except engine.Failure as failure:
                raise error_of(failure) from None
            self._runtime = runtime
        return runtime

    def close(self) -> None:
        self._is_closed, self._runtime = True, None
        for call in self._running.copy():
            call.cancel()

    def capabilities(self, settings: Settings) -> Exchange[Capabilities]:
        yield from ()
        runtime = self.start()
        return Capabilities(
            version=_module().VERSION,
            devices=tuple(DeviceInfo(**device) for device in runtime.devices()),
            ops=tuple(OPS),
            dtypes=tuple(DTYPES),
            limits=Limits(max_message_bytes=0, **runtime.limits()),
        )

    def inspect(self, path: ServerPath, settings: Settings) -> NoReturn:
        raise InvalidArgumentError(
            f"{path!r} names files on a server, but this call runs in your own process; "
            "use tdreduce.Client(address), or a pathlib.Path for files on this machine"
        )

    def compute(self, request: Request, settings: Settings) -> Exchange[Reply]:
        call = self._open(settings)
        try:
            if isinstance(request, MergeRequest):
                return (yield from self._merge(call, request, settings))
            exporter, refusal = self._open_gpu(find_site(_data_of(request)), settings)
            if exporter:
                step = _resident_step(call, request, exporter)
                refusal = exporter.refusal
            else:
                elements_of, read_box = _ways_to_read(request, settings)
                step = Step(_bind(call, request, elements_of), (read_box,))
            return _reply(self._checked((yield step), settings), refusal)
        finally:
            self._end(call)

    def reduce_flat(
        self, flat: FlatDict, reductions: Sequence[ReductionSpec], settings: Settings
    ) -> Exchange[Reply]:
        call = self._open(settings)
        try:
            samples = flat.value, None, None, None
            run = functools.partial(
                call.reduce, samples, reductions, False, None, None, [], values.read_box
            )
            return _reply((yield from self._step(run, settings)))
        finally:
            self._end(call)

    def stream(self, request: StreamRequest, settings: Settings) -> Exchange[Reply]:
        call = self._open(settings)
        elements_of = values.without_elements if settings.validate_only else values.shared
        try:
            start = functools.partial(call.start_stream, request.reductions, request.return_partial)
            yield from self._step(start, settings)
            first_refusal = None
            while (chunk := (yield from request.chunks.next())) is not None:
                exporter, refusal = self._open_gpu(find_site([chunk.input]), settings)
                samples = _samples(chunk, exporter.elements_of if exporter else elements_of)
                if exporter:
                    exporter.hand_over()
                    refusal = exporter.refusal
                first_refusal = first_refusal or refusal
                add = functools.partial(call.add_chunk, samples)
                self._checked((yield Step(add, (values.read_box,))), settings)
            return _reply((yield from self._step(call.finish, settings)), first_refusal)
        finally:
            self._end(call)

    def _merge(self, call: Call, request: MergeRequest, settings: Settings) -> Exchange[Reply]:
        def decode(number: int) -> Any:
            try:
                return parts_of(request.partials[number])
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"partials[{number}]: {error}") from None

        def merge() -> Any:
            reductions = decode(len(request.partials) - 1)[0] if request.fill_values else ()
            for each in reductions:
                if each.get("name") in request.fill_values:
                    each["fill_value"] = request.fill_values[each["name"]]
            call.start_merge(request.dim, reductions, request.return_partial)
            for number in range(len(request.partials)):
                call.add_partial(decode(number))
            return call.finish()

        return _reply((yield from self._step(merge, settings)))

    def _open_gpu(
        self, site: Site | None, settings: Settings
    ) -> tuple[Exporter | None, tuple[str, str] | None]:
        """What hands over the tensors at the site, or else the reason and the detail, if any."""
        device = settings.device or self._settings[2]
        if site is None or device == "cpu" or settings.validate_only:
            return None, None
        try:
            return Exporter(site, self.start().open_gpu(site.gpu)), None
        except _module().Failure as failure:
            if device == "cuda":
                raise error_of(failure) from None
            code, message = failure.args
            return None, (_REASONS.get(code, "device_unhealthy"), message.decode(errors="replace"))

    def _open(self, settings: Settings) -> Call:
        call: Call = _module().Call(
            self._runtime or self.start(),
            settings.device,
            settings.validate_only,
            settings.return_layouts,
            settings.deadline.seconds_left(),
        )
        self._running.add(call)
        if self._is_closed:  # Another thread has closed it just now.
            call.cancel()
        return call

    def _end(self, call: Call) -> None:
        call.cancel()  # Its thread may still be at work, if a task was cancelled.
        self._running.discard(call)

    def _step(self, run: Callable[[], Any], settings: Settings) -> Exchange[Any]:
        return self._checked((yield Step(run)), settings)

    def _checked(self, outcome: Any, settings: Settings) -> Any:
        """Raises what a Step gave, if it is an exception."""
        if not isinstance(outcome, Exception):
            return outcome
        if not isinstance(outcome, _module().Failure):
            raise outcome
        self.start()  # It raises if closing is what has cancelled the call.
        error = error_of(outcome)
        if isinstance(error, DeadlineExceededError):
            timeout = settings.deadline.timeout
            error = DeadlineExceededError(f"no result with a timeout of {timeout:g} s")
        raise error from None


@functools.cache
def _module() -> Any:
    return load_engine("computing in this process", "call a server with tdreduce.Client(address)")


def _threads_from_environment() -> int:
    """0 if nothing limits them."""
    for name in _THREAD_VARIABLES:
        count = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP's may be a list.
        if count.isdecimal() and 0 < int(count) < 2**31:
            return int(count)
        if count and name == _THREAD_VARIABLES[0]:
            raise InvalidArgumentError(f"${name} must be a positive integer, not {count!r}")
    return 0


def _data_of(request: ReduceRequest | ScatterRequest | EvaluateRequest) -> list[Tree]:
    """The trees that decide the device. A mask or an index follows the data."""
    if isinstance(request, ReduceRequest):
        return [request.samples.input]
    return [request.input, request.src] if isinstance(request, ScatterRequest) else request.trees()


def _resident_step(
    call: Call, request: ReduceRequest | ScatterRequest | EvaluateRequest, exporter: Exporter
) -> Step:
    run = _bind(call, request, exporter.elements_of)
    exporter.hand_over()
    if isinstance(request, ReduceRequest) and not request.may_stay_on_gpu:
        return Step(run, (values.read_box,))

    def run_on_gpu(read_box: Callable[..., Any], allocate: Callable[..., Any]) -> Any:
        call.allocate_with(allocate)
        return run(read_box)

    return Step(run_on_gpu, (values.read_box, exporter.allocate))


def _ways_to_read(
    request: ReduceRequest | ScatterRequest | EvaluateRequest, settings: Settings
) -> tuple[Callable[[Leaf], Any], Callable[..., Any]]:
    """The `elements_of` and `read_box` for a request on the host.

    A progress bar counts boxes, so with one no tensor is read in place.
    """
    if settings.validate_only:  # An index that decides a shape is read even so.
        segments = request.segments if isinstance(request, ReduceRequest) else None
        may_read = isinstance(request, EvaluateRequest) or (segments and not segments.num_segments)
        return values.by_box if may_read else values.without_elements, values.read_box
    progress = settings.progress
    total = 0
    if progress.is_enabled:
        total = sum(leaf.nbytes for tree in request.trees() for leaf in leaves(tree))
    if total < _LARGE_BYTES:
        return values.shared, values.read_box

    def read_and_count(*box: Any) -> Any:
        array = values.read_box(*box)
        progress.count_bytes(array.nbytes)
        return array

    progress.show_bytes(total)
    return values.by_box, read_and_count


def _samples(samples: Samples, elements_of: Callable[[Leaf], Any]) -> Any:
    mask, weights, reset = samples.mask, samples.weights, samples.reset
    return (
        value_of(samples.input, elements_of),
        mask and value_of(mask, elements_of),
        weights and value_of(weights, elements_of),
        reset and value_of(reset, elements_of),
    )


def _bind(
    call: Call,
    request: ReduceRequest | ScatterRequest | EvaluateRequest,
    elements_of: Callable[[Leaf], Any],
) -> Callable[..., Any]:
    """The call's method for the request, with all arguments but `read_box`."""
    if isinstance(request, ReduceRequest):
        segments = request.segments
        return functools.partial(
            call.reduce,
            _samples(request.samples, elements_of),
            request.reductions,
            request.return_partial,
            value_of(segments.index, elements_of) if segments else None,
            {name: getattr(segments, name) for name in _SEGMENT_FIELDS} if segments else None,
            _destinations(request.out) if request.out else [],
        )
    if isinstance(request, ScatterRequest):
        input_value, index, src = (value_of(tree, elements_of) for tree in request.trees())
        fields = {
            name: getattr(request, name) for name in ("op", "dim", "exclude_self", "index_shape")
        }
        return functools.partial(call.scatter_reduce, input_value, index, src, fields)
    checked = values.index_and_weight_sources(request.nodes)
    inputs = [
        (key_text(name), value_of(tree, elements_of), name in checked)
        for name, tree in request.inputs.sent().items()
    ]
    backward = dataclasses.asdict(request.backward) if request.backward else None
    return functools.partial(call.evaluate, inputs, request.nodes, request.outputs, backward)


def _destinations(out: Sequence[Tree]) -> list[values.Value]:
    sizes = [leaf.nbytes for tree in out for leaf in leaves(tree)]
    is_large = sum(sizes) >= _LARGE_BYTES * len(sizes)
    return [value_of(tree, values.shared) for tree in out] if is_large else []


def _reply(answer: Any, refusal: tuple[str, str] | None = None) -> Reply:
    costs, results, gradients, partial, layouts = answer
    device, reason, detail, input_bytes, output_bytes, workspace_bytes, transfer, compute = costs
    if refusal:
        reason, detail = refusal
    metrics = Metrics(
        device=device,
        fallback_reason=reason or None,
        fallback_detail=detail,
        input_bytes=input_bytes,
        output_bytes=output_bytes,
        workspace_bytes=workspace_bytes,
        queue_seconds=0.0,
        decode_seconds=0.0,
        transfer_seconds=transfer,
        compute_seconds=compute,
    )
    if partial is not None:
        return Reply(metrics, {}, partial=UnencodedPartial(partial))
    return Reply(
        metrics,
        {name: result_of(value) for name, value in results.items()},
        {name: result_of(value) for name, value in gradients.items()} if gradients else {},
        layouts=[LeafLayout(*layout) for layout in layouts] if layouts else (),
    )
