"""Makes the calls of one method, and keeps its accounts."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import InvalidArgumentError, LimitExceededError
from .._inputs.options import CallOptions
from .._requests.reports import Limits, Metrics, add_metrics, read_capabilities, read_metrics
from .._transport.exchange import Ahead, Call, Exchange, Upload, UploadItem
from .._transport.remote.connection import Connection
from .._transport.remote.encode import Draft
from .._transport.remote.schema import DEVICE, Message, message
from .progress import ProgressBar
from .sources import (
    Inputs,
    Layouts,
    UnknownLayoutError,
    assemble,
    bundles,
    read_layouts,
    read_sources,
)

if TYPE_CHECKING:
    from typing_extensions import Self

# Messages of 1 to 4 MiB move about three times as fast as one of 64 MiB.
_PIECE_BYTES = 2 << 20
# The client makes one request while the server works on another.
_CALLS_AHEAD = 2
_END = message("ReduceStreamRequest")(end=message("StreamEnd")()).SerializeToString()


@dataclasses.dataclass(frozen=True)
class Request:
    """A unary call: its RPC, its tensors by field, and its other fields."""

    method: str
    fields: Mapping[str, Any]
    inputs: Inputs
    uncut: str = "the input cannot be cut any finer"
    """Why it is not smaller, for the error if it is too large."""
    layouts: Layouts | None = None
    """Set before it is cut."""

    def but(self, inputs: Inputs | None = None, **fields: Any) -> Request:
        inputs = self.inputs if inputs is None else inputs
        return dataclasses.replace(self, fields={**self.fields, **fields}, inputs=inputs)


def call_options(options: CallOptions) -> Message:
    devices = {"auto": 0, **DEVICE.numbers}
    device = options.get("device")
    if device is None:
        device = "auto"
    if not isinstance(device, str) or device not in devices:
        raise InvalidArgumentError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
    return message("CallOptions")(
        device=devices[device],
        validate_only=bool(options.get("validate_only")),
        encoding="ENCODING_BYTES",  # Else a partial that holds lists is answered in lists.
    )


class Courier:
    """As a context manager, it closes the progress bar."""

    limits: Limits
    """Known after `learn_limits`, as are the two sizes."""
    room: int
    """The most tensor bytes for a message that has to be large."""
    piece: int
    """The tensor bytes to aim for otherwise."""

    def __init__(self, connection: Connection, options: CallOptions) -> None:
        self.connection = connection
        self.options = options
        self.bar = ProgressBar(bool(options.get("progress")))
        self._wire_options = call_options(options)
        self._timeout = options.get("timeout")
        self._metrics: Metrics | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, LimitExceededError):
            self.connection.limits = None  # The server may have been restarted with others.
        self.bar.close(is_done=error is None)

    def learn_limits(self) -> Exchange[None]:
        limits = self.connection.limits
        if limits is None:
            reply = yield Call("GetCapabilities", b"", self._timeout)
            limits = read_capabilities(message("GetCapabilitiesResponse").FromString(reply)).limits
        self.limits = self.connection.limits = limits
        # A call also holds its decoded input, its workspace and its results.
        self.room = min(limits.max_message_bytes * 7 // 8, limits.max_memory_bytes // 4)
        self.piece = min(_PIECE_BYTES, self.room)

    def report(self) -> Exchange[None]:
        """Hands in the cost of all calls, as the method's last step."""
        if self._metrics is not None:
            yield self._metrics

    def draft(self, request: Request) -> Draft:
        return self._draft(request, validate_only=self._wire_options.validate_only)

    def _draft(self, request: Request, *, validate_only: bool) -> Draft:
        fields = message(f"{request.method}Request")(options=self._wire_options, **request.fields)
        fields.options.validate_only = validate_only
        is_weighted = "mask" in request.inputs or "weights" in request.inputs
        fields.options.return_layouts = validate_only and is_weighted
        return Draft(fields, request.inputs, with_elements=not validate_only)

    def lay_out(self, request: Request) -> Exchange[tuple[Request, Message]]:
        """The request with its layouts, ready to be cut, and its plan."""
        plan = yield from self.plan(request)
        layouts = read_layouts(plan, request.inputs["input"])
        return dataclasses.replace(request, layouts=layouts), plan

    def plan(self, request: Request) -> Exchange[Message]:
        """Has the server check the whole request from shapes, and lay out its reply."""
        encoded = self._draft(request, validate_only=True).encode()
        reply = yield Call(request.method, encoded, self._timeout)
        return message(f"{request.method}Response").FromString(reply)

    def call(self, request: Request, draft: Draft | None = None) -> Exchange[Message]:
        return (yield from self._finish(self._prepare(request, draft), request))

    def call_each(
        self, work: Iterable[tuple[Request, Callable[[Message], None]]]
    ) -> Exchange[None]:
        """Makes the calls, a few at a time, and gives each reply to its function, in order."""
        started: collections.deque[tuple[Call, Request, Callable[[Message], None]]]
        started = collections.deque()

        def finish_oldest() -> Exchange[None]:
            call, request, take = started.popleft()
            take((yield from self._finish(call, request)))

        for request, take in work:
            call = self._prepare(request)
            yield Ahead(call)
            started.append((call, request, take))
            while len(started) > (_CALLS_AHEAD if len(call.request) < 2 * _PIECE_BYTES else 0):
                yield from finish_oldest()
        while started:
            yield from finish_oldest()

    def stream(
        self,
        reductions: Sequence[Message],
        chunks: Callable[[], Iterator[UploadItem]],
        *,
        partial: bool = False,
        obstacle: Callable[[], str | None] = lambda: None,
    ) -> Exchange[Message]:
        """One ReduceStream. `chunks` gives those of `chunk` from the first, for each attempt."""
        header = {
            "reductions": reductions,
            "options": self._wire_options,
            "return_partial": partial,
        }
        sent_before = self.bar.sent_bytes

        def messages() -> Iterator[UploadItem]:
            self.bar.move_to(sent_before)
            yield message("ReduceStreamRequest")(header=header).SerializeToString()
            yield from chunks()
            yield _END

        reply = yield Upload("ReduceStream", messages, self._timeout, obstacle)
        return self._read("ReduceStream", reply)

    def chunks(self, inputs: Inputs, layouts: Layouts | None) -> Iterator[bytes]:
        """The messages for the next rows of a stream: one if they are few, else an outline and then
        leaf after leaf."""
        draft = self._draft_chunk(inputs)
        sources = None
        if draft.size > min(2 * self.piece, self.room):
            try:
                sources = read_sources(inputs, layouts)
            except UnknownLayoutError:
                if draft.size > self.limits.max_message_bytes:
                    raise
        if sources is None:
            yield self._encode_chunk(draft, inputs)
            return
        yield self._draft_chunk(inputs, "outline").encode()
        rows = (part for each in sources for part in each.rows(self.piece))
        for bundle in bundles(rows, self.piece):
            yield self.chunk(assemble(bundle, inputs), "piece")

    def chunk(self, inputs: Inputs, kind: str = "chunk") -> bytes:
        return self._encode_chunk(self._draft_chunk(inputs, kind), inputs)

    def _draft_chunk(self, inputs: Inputs, kind: str = "chunk") -> Draft:
        return Draft(
            message("StreamChunk")(),
            inputs,
            with_elements=not self._wire_options.validate_only and kind != "outline",
            within=("ReduceStreamRequest", kind),
        )

    def _encode_chunk(self, draft: Draft, inputs: Inputs) -> bytes:
        self._refuse_oversize(draft, "each message of a stream holds at least one row of a leaf")
        self.bar.count_bytes(inputs)
        return draft.encode()

    def _prepare(self, request: Request, draft: Draft | None = None) -> Call:
        draft = draft or self.draft(request)
        self._refuse_oversize(draft, request.uncut)
        return Call(request.method, draft.encode(), self._timeout)

    def _finish(self, call: Call, request: Request) -> Exchange[Message]:
        reply = yield call
        self.bar.count_bytes(request.inputs)
        return self._read(call.method, reply)

    def _read(self, method: str, encoded: bytes) -> Message:
        reply = message(f"{method}Response").FromString(encoded)
        metrics = read_metrics(reply.metrics)
        self._metrics = add_metrics(self._metrics, metrics) if self._metrics else metrics
        return reply

    def _refuse_oversize(self, draft: Draft, reason: str) -> None:
        limits = self.connection.limits
        if limits and draft.size > limits.max_message_bytes:
            raise LimitExceededError(
                f"a message would have {draft.size} bytes, over the limit of "
                f"{limits.max_message_bytes} at {self.connection.address}: {reason}; "
                "raise the server's --max_message_mb"
            )
