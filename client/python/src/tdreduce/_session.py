"""The state of a client: its channel, and the metrics of its latest calls."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ._connection import Attempts, Connection, Tls
from ._errors import InvalidArgumentError
from ._exchange import Call, Upload, current_caller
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
        self.__setstate__(Connection(address, timeout, retries, tls, token))

    def __getstate__(self) -> Connection:
        """A pickled client is its settings, token and TLS key included. It connects anew."""
        return self._connection

    def __setstate__(self, connection: Connection) -> None:
        self._connection = connection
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

    def _check_open(self) -> None:
        if self._closed:
            raise InvalidArgumentError("the client is closed") from None

    def _method(
        self, step: Call | Upload, attempts: Attempts, *, future: bool = False
    ) -> Callable[..., Any]:
        """What makes one attempt when it is given the request, or the requests."""
        with self._lock:
            self._check_open()
            if self._channel is None:
                self._channel = self._connection.open_channel(self._grpc)
            kind = "stream_unary" if isinstance(step, Upload) else "unary_unary"
            method = getattr(self._channel, kind)(method_path(step.method))
        return functools.partial(
            method.future if future else method,
            timeout=attempts.time_left(),
            metadata=self._connection.metadata,
        )

    def _start(self, call: Call, attempts: Attempts) -> Any:
        """Makes one attempt without waiting for it."""
        raise NotImplementedError

    def _detach_channel(self) -> Any:
        """Refuses further calls, and hands over the channel, if there is one, to be closed."""
        with self._lock:
            channel, self._channel, self._closed = self._channel, None, True
        return channel
