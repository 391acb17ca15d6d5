"""Chooses how a request travels, and repeats what fails."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from ..._errors import InvalidArgumentError, LimitExceededError, ServerError
from ..._inputs.server_paths import ServerDict, ServerPath, ServerTensor
from ..._inputs.tree import leaves
from ..._ops import OPS
from ..._requests.plain import EvaluateRequest, ReduceRequest, Reply, Request, ScatterRequest
from ..._requests.reports import Capabilities
from ..exchange import Blocking, Exchange, R, Sleep
from ..interface import Settings, StreamRequest
from .channel import Channel, UnaryCall
from .chunks import ChunkMessages
from .compute import Responses, Upload
from .decode import parse, read_capabilities, read_reply
from .duplex import Duplex
from .encode import Outgoing, encode_header, encode_request
from .files import encode_inspection, in_python_terms, read_outline
from .framing import ProtocolError
from .schema import message
from .status import AttemptFailedError, RetryPolicy

# Every server takes and gives a message of this size, so it needs no asking for limits.
_SMALL_BYTES = 896 << 10
# An upper bound on what a result adds to its leaf's framing, and on a message's own framing.
_SLACK_BYTES = 32
_END = message("ComputeRequest")(end=message("StreamEnd")()).SerializeToString()


class RemoteTransport:
    inline_bytes = _SMALL_BYTES
    """The most for a request or a chunk that goes with its elements."""

    def __init__(self, channel: Channel, retries: int) -> None:
        if not isinstance(retries, int) or retries < 0:
            raise InvalidArgumentError(f"retries must be 0 or more, not {retries!r}")
        self.address = channel.address
        self._channel = channel
        self._retries = retries

    def close(self) -> None:
        self._channel.close()

    def capabilities(self, settings: Settings) -> Exchange[Capabilities]:
        def attempt() -> Exchange[Capabilities]:
            return read_capabilities((yield from self._unary("GetCapabilities", b"", settings)))

        return self._repeating(attempt, settings)

    def inspect(self, path: ServerPath, settings: Settings) -> Exchange[ServerTensor | ServerDict]:
        def attempt() -> Exchange[ServerTensor | ServerDict]:
            response = yield from self._unary("InspectFiles", encode_inspection(path), settings)
            return read_outline(path, response)

        try:
            return (yield from self._repeating(attempt, settings))
        except InvalidArgumentError as error:
            raise type(error)(in_python_terms(str(error))) from None

    def compute(self, request: Request, settings: Settings) -> Exchange[Reply]:
        """A small request goes with its elements, and in a unary call if its reply is surely small
        too. Any other is outlined, and the server asks for what it needs."""
        outgoing = encode_request(request, settings)
        whole = None if settings.validate_only else outgoing.whole(self.inline_bytes)
        draft = whole or outgoing.outline()
        framing = draft.size - (outgoing.tensor_bytes if whole else 0)
        responses = functools.partial(Responses, settings, wants_partial=_wants_partial(request))
        attempt: Callable[[], Exchange[Reply]]
        if (
            (whole or settings.validate_only)
            and not outgoing.names_files  # Its size then tells nothing of the reply's.
            and max(draft.size, _reply_bound(request, framing, settings)) <= _SMALL_BYTES
        ):
            attempt = functools.partial(self._reduce_unary, outgoing, draft.encode(), settings)
            return (yield from self._repeating(attempt, settings))

        encoded = draft.encode(outgoing.field)
        yield from self._refuse_oversize(encoded, settings)

        def send_whole() -> Exchange[Reply]:
            return self._send_whole(encoded, responses(), settings)

        def send_outline() -> Exchange[Reply]:
            if isinstance(request, ReduceRequest | ScatterRequest | EvaluateRequest):
                settings.progress.show_bytes(outgoing.tensor_bytes)
            with self._upload(len(encoded), responses(), settings) as upload:
                yield from upload.send(encoded, outgoing.tensors)
                return (yield from upload.finish())

        return (yield from self._repeating(send_whole if whole else send_outline, settings))

    def stream(self, request: StreamRequest, settings: Settings) -> Exchange[Reply]:
        header = encode_header(request, settings)
        yield from self._refuse_oversize(header, settings)
        chunks = ChunkMessages(
            request.chunks, self.inline_bytes, with_elements=not settings.validate_only
        )

        def attempt() -> Exchange[Reply]:
            chunks.start_over()
            chunk = yield from chunks.next()
            first = len(chunk.encoded) if chunk else 0
            declared = max(len(header), first, chunks.declared_bytes + _SLACK_BYTES)
            yield from self._refuse_oversize(chunk.encoded if chunk else b"", settings)
            responses = Responses(settings, wants_partial=request.return_partial)
            with self._upload(declared, responses, settings) as upload:
                yield from upload.send(header)
                while chunk is not None:
                    if len(chunk.encoded) > declared:
                        yield from self._refuse_oversize(chunk.encoded, settings)
                    yield from upload.send(*chunk)
                    chunk = yield from chunks.next()
                yield from upload.send(_END)
                return (yield from upload.finish())

        return (yield from self._repeating(attempt, settings, chunks.obstacle))

    def _repeating(
        self,
        attempt: Callable[[], Exchange[R]],
        settings: Settings,
        obstacle: Callable[[], str | None] = lambda: None,
    ) -> Exchange[R]:
        policy = RetryPolicy(self.address, self._retries, settings.deadline)
        while True:
            try:
                return (yield from attempt())
            except ProtocolError as error:
                raise ServerError(f"tdreduce at {self.address} is at fault: {error}") from None
            except AttemptFailedError as error:
                failure = error.failure
            self._channel.check_open()
            yield Sleep(policy.pause_after(failure, obstacle()))

    def _refuse_oversize(self, encoded: bytes, settings: Settings) -> Exchange[None]:
        """Only very many keys, nodes or partials get this far, so the limit is not remembered."""
        if len(encoded) > _SMALL_BYTES + _SLACK_BYTES:
            limit = (yield from self.capabilities(settings)).limits.max_message_bytes
            if len(encoded) > limit:
                raise LimitExceededError(
                    f"even without its elements the request has {len(encoded)} bytes, over the "
                    f"limit of {limit} at {self.address}; send fewer tensors at once, or raise "
                    "the server's --max_message_mb"
                )

    def _unary(self, name: str, encoded: bytes, settings: Settings) -> Exchange[Any]:
        outcome = yield UnaryCall(self._channel, name, encoded, settings)
        if not isinstance(outcome, bytes):
            raise AttemptFailedError(outcome)
        return parse(f"{name}Response", outcome)

    def _reduce_unary(
        self, outgoing: Outgoing, encoded: bytes, settings: Settings
    ) -> Exchange[Reply]:
        name = outgoing.rest.DESCRIPTOR.name.removesuffix("Request")
        response = yield from self._unary(name, encoded, settings)
        return read_reply(response, with_elements=not settings.validate_only)

    def _send_whole(
        self, encoded: bytes, responses: Responses, settings: Settings
    ) -> Exchange[Reply]:
        """A Compute call of one message. With nothing more to send, it needs no Duplex."""
        call = self._channel.method("unary_stream", "Compute", settings, len(encoded))(encoded)

        def receive() -> Exception | None:
            try:
                for response in call:
                    responses.take(response)
                    if responses.wanted:
                        raise ProtocolError("it asked for elements that it had been sent")
            except grpc.RpcError as failure:
                return AttemptFailedError(failure)
            except ProtocolError as error:
                return error
            return None

        try:
            if (error := (yield Blocking(receive))) is not None:
                raise error
        finally:
            call.cancel()
        return responses.reply()

    @contextlib.contextmanager
    def _upload(self, declared: int, responses: Responses, settings: Settings) -> Iterator[Upload]:
        duplex = Duplex()
        try:
            duplex.start(self._channel.method("stream_stream", "Compute", settings, declared))
            yield Upload(duplex, responses, settings)
        finally:
            duplex.cancel()


def _wants_partial(request: Request) -> bool:
    return not isinstance(request, ScatterRequest | EvaluateRequest) and request.return_partial


def _reply_bound(request: Request, framing: int, settings: Settings) -> float:
    """The most bytes that a unary reply may have: quick to find, and mostly far too high.

    `framing` is the size of the request without its elements.
    """
    if isinstance(request, ScatterRequest):
        return framing + sum(leaf.nbytes for leaf in leaves(request.input))
    if not isinstance(request, ReduceRequest) or request.return_partial:
        return math.inf
    if any(OPS[each.op].kind == "wide" for each in request.reductions):
        return math.inf
    # Reducing a dim of size 0 makes elements where there were none.
    sizes = [math.prod(filter(None, leaf.shape)) for leaf in leaves(request.samples.input)]
    elements = 0 if settings.validate_only else sum(sizes)
    if (segments := request.segments) is not None:
        if segments.num_segments is None:
            return math.inf
        rows = max(1, math.prod(segments.index.shape))
        elements = elements * max(rows, segments.num_segments) // rows
    framing += _SLACK_BYTES * len(sizes)
    return sum(framing + 8 * elements * max(1, len(each.quantiles)) for each in request.reductions)
