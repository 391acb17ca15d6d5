"""The state of a client: its channel, and the metrics of its latest calls."""

import threading
import weakref
from typing import Any

from ._connection import Attempts, Connection, Tls
from ._errors import InvalidArgumentError
from ._exchange import Call, Exchange, current_caller
from ._reports import Metrics
from ._schema import method_path


class Session:
    # The module `grpc` or `grpc.aio`.
    _grpc: Any

    def __init__(
        self,
        address: str | None = None,
        *,
        timeout: float | None = None,
        retries: int = 4,
        tls: Tls | bool = False,
        token: str | None = None,
    ) -> None:
        """Connects at the first call.

        Args:
            address: HOST:PORT, or any gRPC target. Calls take turns among the hosts that a name
                resolves to. The default is $TDREDUCE_SERVER, or else 127.0.0.1:50051.
            timeout: Seconds for each call, retries included. None waits without end.
            retries: How often to repeat a call that finds the server unreachable or busy.
            tls: True trusts the public authorities; a `Tls` names other files.
            token: A bearer token, by default $TDREDUCE_TOKEN. Without `tls` it is not encrypted.
        """
        self._connection = Connection(address, timeout, retries, tls, token)
        self._lock = threading.Lock()
        self._channel: Any = None
        self._closed = False
        self._metrics: weakref.WeakKeyDictionary[object, Metrics] = weakref.WeakKeyDictionary()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.address!r})"

    @property
    def address(self) -> str:
        """Where calls go."""
        return self._connection.address

    @property
    def last_metrics(self) -> Metrics | None:
        """The cost of the last to finish of the reductions that this thread or task asked for."""
        return self._metrics.get(current_caller())

    def _advance(self, exchange: Exchange[Any], reply: bytes, caller: object) -> Call:
        """The next call of `exchange`. At its end, StopIteration holds the result."""
        step = exchange.send(reply)
        while isinstance(step, Metrics):
            self._metrics[caller] = step
            step = next(exchange)
        return step

    def _check_open(self) -> None:
        if self._closed:
            raise InvalidArgumentError("the client is closed") from None

    def _attempt(self, call: Call, attempts: Attempts) -> Any:
        """The reply's bytes, or on an asyncio channel an awaitable of them."""
        with self._lock:
            self._check_open()
            if self._channel is None:
                self._channel = self._connection.open_channel(self._grpc)
            method = self._channel.unary_unary(method_path(call.method))
        return method(
            call.request, timeout=attempts.time_left(), metadata=self._connection.metadata
        )

    def _detach_channel(self) -> Any:
        """Refuses further calls, and hands over the channel, if there is one, to be closed."""
        with self._lock:
            channel, self._channel, self._closed = self._channel, None, True
        return channel
