"""The client's side of one Compute call."""

import collections
from collections.abc import Sequence

from ..._inputs.tree import Leaf
from ..._requests.plain import Reply, Result
from ..exchange import Exchange
from ..interface import Settings
from .boxes import ResultArrays, answer
from .decode import parse, read_layouts, read_metrics, read_results, read_spec
from .duplex import Duplex
from .framing import ProtocolError, fields, tag
from .schema import Message
from .status import AttemptFailedError

_WANTED, _OUTLINE, _RESULTS, _INPUT_READ, _SUMMARY = (
    tag("ComputeResponse", field)
    for field in ("wanted", "outline", "results", "input_read", "summary")
)


class Responses:
    """What the server has said so far."""

    def __init__(self, settings: Settings, *, wants_partial: bool) -> None:
        self.wanted: collections.deque[memoryview] = collections.deque()
        self.inputs_read = 0
        self._wants_partial = wants_partial
        self._arrays = ResultArrays()
        self._read_tensor = read_spec if settings.validate_only else self._arrays.allocate
        self._outline: list[dict[str, Result]] | None = None
        self._summary: Message = None

    def take(self, response: bytes) -> None:
        if self._summary is not None:
            raise ProtocolError("it sent a message after its summary")
        for kind, body in fields(memoryview(response)):
            if kind == _WANTED:
                self.wanted.append(body)
            elif kind == _RESULTS:
                self._arrays.store(body)
            elif kind == _INPUT_READ:
                self.inputs_read += 1
            elif kind == _OUTLINE:
                self._take_outline(parse("ResultOutline", body))
            elif kind == _SUMMARY:
                self._summary = parse("Summary", body)

    def reply(self) -> Reply:
        """The checked reply, once the call has ended without an error."""
        if (summary := self._summary) is None:
            raise ProtocolError("it ended the call without a summary")
        metrics = read_metrics(summary.metrics)
        if self._wants_partial and summary.HasField("partial"):
            return Reply(metrics, {}, partial=summary.partial.SerializeToString())
        if self._wants_partial or self._outline is None:
            raise ProtocolError("it ended the call without results")
        self._arrays.check_complete()
        results, gradients = self._outline
        return Reply(metrics, results, gradients, layouts=read_layouts(summary.layouts))

    def _take_outline(self, outline: Message) -> None:
        if self._outline is not None:
            raise ProtocolError("it sent a second outline")
        both = (outline.results, outline.gradients)
        self._outline = [read_results(each, self._read_tensor) for each in both]


class Upload:
    """Sends messages, and the boxes that the server wants of them, while it takes responses."""

    def __init__(self, duplex: Duplex, responses: Responses, settings: Settings) -> None:
        self._duplex = duplex
        self._responses = responses
        self._progress = settings.progress
        self._tensors: Sequence[Leaf] = ()

    def send(self, message: bytes, tensors: Sequence[Leaf] | None = None) -> Exchange[None]:
        """With `tensors`, which the message only outlines, it goes on until those are read."""
        duplex, responses = self._duplex, self._responses
        while duplex.has_news or not duplex.can_send:
            yield from self._step()
        duplex.send(message)
        if tensors is not None:
            self._tensors, earlier = tensors, responses.inputs_read
            while responses.inputs_read == earlier:
                yield from self._step()
            self._tensors = ()

    def finish(self) -> Exchange[Reply]:
        self._duplex.close_sending()
        while not self._duplex.has_ended:
            yield from self._step(may_end=True)
        return self._responses.reply()

    def _step(self, *, may_end: bool = False) -> Exchange[None]:
        duplex, wanted = self._duplex, self._responses.wanted
        if wanted and duplex.can_send:
            message, size = answer(wanted.popleft(), self._tensors)
            duplex.send(message)
            self._progress.count_bytes(size)
        elif (response := (yield from duplex.next_event())) is not None:
            self._responses.take(response)
        elif duplex.failure is not None:
            raise AttemptFailedError(duplex.failure)
        elif duplex.has_ended and not may_end:
            raise ProtocolError("it ended the call before it had read the input")
