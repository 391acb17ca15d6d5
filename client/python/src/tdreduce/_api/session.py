"""The state of a client: its channel, and the metrics of its latest calls."""

import contextlib
import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from .._errors import InvalidArgumentError
from .._requests.reports import Metrics
from .._transport.credentials import Credentials, Tls
from .._transport.exchange import Call, Upload, current_caller
from .._transport.remote.connection import Attempts, Connection
from .._transport.remote.schema import method_path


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
        token_file: str | os.PathLike[str] | None = None,
        allow_insecure_token: bool | None = None,
    ) -> None:
        """Connects at the first call.

        Args:
            address: HOST:PORT, or any gRPC target. Calls take turns among the hosts that a name
                resolves to. The default is $TDREDUCE_SERVER, or else 127.0.0.1:50051.
            timeout: Seconds for each call, retries included. None waits without end.
            retries: How often to repeat a call that finds the server unreachable or busy.
            tls: True trusts the public authorities; a `Tls` names other files.
            token: A bearer token, by default $TDREDUCE_TOKEN. It needs `tls`, unless the address is
                loopback or a Unix socket.
            token_file: The file that holds the token.
            allow_insecure_token: Sends the token to any address without `tls`, as behind a service
                mesh. The default is whether $TDREDUCE_ALLOW_INSECURE_TOKEN is 1.
        """
        credentials = Credentials(tls, token, token_file)
        self.__setstate__(Connection(address, timeout, retries, credentials, allow_insecure_token))

    def __getstate__(self) -> Connection:
        """A pickled client is its settings, with secrets named by file or variable."""
        return self._connection

    def __setstate__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._channels: dict[Any, Any] = {}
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
        # In grpc.aio, a write that meets the end of the call replaces its status with INTERNAL.
        # So uploads always take a blocking channel, which shares the other's connections.
        is_upload = isinstance(step, Upload)
        api = grpc if is_upload else self._grpc
        with self._lock:
            self._check_open()
            if api not in self._channels:
                self._channels[api] = self._connection.open_channel(api)
            channel = self._channels[api]
            kind = channel.stream_unary if is_upload else channel.unary_unary
            method = kind(method_path(step.method))
        return functools.partial(
            method.future if future else method,
            timeout=attempts.time_left(),
            metadata=self._connection.credentials.secrets.metadata,
        )

    def _start(self, call: Call, attempts: Attempts) -> Any:
        """Makes one attempt without waiting for it."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _open_upload(
        self, upload: Upload, attempts: Attempts, make_room: Callable[[], None]
    ) -> Iterator[tuple[Any, Callable[[Any], None]]]:
        """Gives the call's future, and the function that takes each message and at last None.

        The caller makes the messages on its own thread, whose state a generator may rely on, while
        a thread of gRPC's sends them. That one calls `make_room` after each, and at the call's end.
        """
        outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def handed_over() -> Iterator[bytes]:
            for message in iter(outbox.get, None):
                yield message
                make_room()

        pending = self._method(upload, attempts, future=True)(handed_over())
        try:
            pending.add_done_callback(lambda _: make_room())
            yield pending, outbox.put
        finally:
            pending.cancel()
            outbox.put(None)

    def _outcome(self, pending: Any) -> Any:
        """Waits for a future of a blocking channel, and gives its reply or its RpcError."""
        try:
            return pending.result()
        except grpc.RpcError as failure:
            return failure
        except grpc.FutureCancelledError:
            self._check_open()
            raise
        finally:
            pending.cancel()

    def _detach_channels(self) -> dict[Any, Any]:
        """Refuses further calls, and hands over the channels, by their module, to be closed."""
        with self._lock:
            channels, self._channels, self._closed = self._channels, {}, True
        return channels
