"""One use of a client's method: its settings, its progress bar and its cost."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING

from .._errors import InvalidArgumentError
from .._inputs.files import are_any_open
from .._inputs.frameworks import DASK
from .._inputs.options import CallOptions, seconds
from .._inputs.tree import leaves, verify_files
from .._requests.plain import ReduceRequest, Reply, Request
from .._requests.reports import Metrics, add_metrics
from .._transport.exchange import Exchange
from .._transport.interface import Deadline, Settings, StreamRequest, Transport
from .._transport.progress import ProgressBar
from .jagged import is_jagged, reduce_jagged

if TYPE_CHECKING:
    from typing_extensions import Self

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]+)?")


class Call:
    """The timeout starts when a Call is made. As a context manager, it closes the progress bar."""

    def __init__(self, transport: Transport, timeout: float, options: CallOptions) -> None:
        if (own := options.get("timeout")) is not None:
            timeout = seconds("timeout", own)
        self.transport = transport
        self.settings = Settings(
            Deadline(timeout),
            read_device(options.get("device")),
            validate_only=bool(options.get("validate_only")),
            traceparent=_traceparent(options.get("traceparent")),
            progress=ProgressBar(bool(options.get("progress"))),
        )
        self._metrics: Metrics | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.settings.progress.close(is_done=error is None)

    @property
    def with_elements(self) -> bool:
        return not self.settings.validate_only

    def compute(self, request: Request) -> Exchange[Reply]:
        """Runs a request. With Dask arrays in its input it only builds a graph of lazy results."""
        if isinstance(request, ReduceRequest) and self.with_elements and _is_lazy(request):
            from .._dask import build_graph, check_request  # Here, since it imports Dask.

            check_request(request)
            plan = yield from self.plan(request)
            return build_graph(request, plan, self.transport, self.settings)
        if isinstance(request, ReduceRequest) and self.with_elements and is_jagged(request):
            return (yield from reduce_jagged(request, self.plan, self.compute))
        exchange = self.transport.compute(request, self.settings)
        if self.with_elements and are_any_open():
            exchange = _verified(exchange, request)
        return (yield from self.counted(exchange))

    def stream(self, request: StreamRequest) -> Exchange[Reply]:
        return self.counted(self.transport.stream(request, self.settings))

    def plan(self, request: ReduceRequest) -> Exchange[Reply]:
        """Has the engine check a request from its shapes, and say what it makes of each leaf."""
        asked = self.settings._replace(
            validate_only=True, return_layouts=True, progress=ProgressBar(enabled=False)
        )
        return self.transport.compute(request, asked)

    def counted(self, exchange: Exchange[Reply]) -> Exchange[Reply]:
        """Adds the exchange's cost to that of the call."""
        reply = yield from exchange
        earlier = self._metrics
        self._metrics = add_metrics(earlier, reply.metrics) if earlier else reply.metrics
        yield self._metrics
        return reply


def _verified(exchange: Exchange[Reply], request: Request) -> Exchange[Reply]:
    """Checks the input's files afterwards. A changed one voids a result, or explains a refusal."""
    try:
        reply = yield from exchange
    except InvalidArgumentError:
        verify_files(request.trees(), with_checksums=False)
        raise
    verify_files(request.trees())
    return reply


def _is_lazy(request: ReduceRequest) -> bool:
    return "dask.array" in sys.modules and any(
        leaf.framework is DASK for leaf in leaves(request.samples.input)
    )


def read_device(device: object) -> str | None:
    if device is None or (isinstance(device, str) and device in ("auto", "cpu", "cuda")):
        return None if device == "auto" else device
    raise InvalidArgumentError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")


def _traceparent(header: object) -> str | None:
    if header is None or (isinstance(header, str) and _TRACEPARENT.fullmatch(header)):
        return header
    raise InvalidArgumentError(
        "traceparent must be a W3C header, such as "
        f"'00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01', not {header!r}"
    )
