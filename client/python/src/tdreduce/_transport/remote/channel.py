"""The connection to a server: its checked settings, and the calls that are made over it."""

import math
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import grpc

from ..._errors import InvalidArgumentError
from ..._inputs.options import check_flags, seconds
from ..address import is_local
from ..credentials import Credentials
from ..exchange import EventQueue
from ..interface import Settings
from .schema import method_path

_DEFAULT_ADDRESS = "127.0.0.1:50051"
# gRPC's deadlines overflow long before a float does.
_MAX_TIMEOUT_SECONDS = 1e8
_MAX_MILLISECONDS = 2**31 - 1
# With a ping every 10 s, a frozen server is noticed within 20 s. A retry goes to another replica at
# once; if there is none, it waits for a new connection before it fails, at 25 s.
_PING_TIMEOUT_SECONDS = 10.0
_CONNECT_TIMEOUT_SECONDS = 5.0

_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.lb_policy_name": "round_robin",
    # gRPC's own retries skip requests over 256 KiB, so RetryPolicy does them all.
    "grpc.enable_retries": 0,
    # A call fails at once while its channel waits to reconnect, by default from 1 s to 2 minutes.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.min_reconnect_backoff_ms": int(1000 * _CONNECT_TIMEOUT_SECONDS),
}


class Channel:
    """It connects at the first call, and pickles as its settings."""

    def __init__(
        self,
        address: str | None,
        credentials: Credentials,
        allow_insecure_token: bool | None,
        ping_interval: float | None,
    ) -> None:
        if address is not None and not (isinstance(address, str) and address):
            raise InvalidArgumentError(f"address must be HOST:PORT, not {address!r}")
        address = address or os.environ.get("TDREDUCE_SERVER") or _DEFAULT_ADDRESS
        if address.lower().startswith(("http://", "https://")):
            raise InvalidArgumentError(
                f"the server's address {address!r} is a URL; expected HOST:PORT"
            )
        check_flags(allow_insecure_token=allow_insecure_token)
        if allow_insecure_token is None:
            allow_insecure_token = os.environ.get("TDREDUCE_ALLOW_INSECURE_TOKEN") == "1"
        is_private = credentials.tls is not None or is_local(address)
        if credentials.has_token and not (is_private or allow_insecure_token):
            raise InvalidArgumentError(
                f"the token would go to {address!r} in clear text; give tls=True, or, where "
                "a service mesh encrypts the traffic, allow_insecure_token=True or "
                "TDREDUCE_ALLOW_INSECURE_TOKEN=1. If that server needs no token, give none and "
                "unset TDREDUCE_TOKEN"
            )
        self.__setstate__((address, credentials, seconds("ping_interval", ping_interval)))

    def __getstate__(self) -> tuple[str, Credentials, float]:
        return self.address, self._credentials, self._ping_interval

    def __setstate__(self, state: tuple[str, Credentials, float]) -> None:
        self.address, self._credentials, self._ping_interval = state
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._methods: dict[tuple[str, str], Any] = {}
        self._closed = False

    def close(self) -> None:
        with self._lock:
            channel, self._channel, self._closed = self._channel, None, True
        if channel is not None:
            channel.close()

    def check_open(self) -> None:
        if self._closed:
            raise InvalidArgumentError("the client is closed") from None

    def method(
        self, kind: str, name: str, settings: Settings, message_bytes: int
    ) -> Callable[..., Any]:
        """What makes one attempt when it is given the request, or the requests.

        `kind` is gRPC's, such as "unary_unary", which with ".future" does not wait. The server
        makes room for `message_bytes`, the largest message that the call will send unasked.
        """
        kind, _, variant = kind.partition(".")
        with self._lock:
            self.check_open()
            if (kind, name) not in self._methods:
                self._channel = self._channel or self._connect()
                self._methods[kind, name] = getattr(self._channel, kind)(method_path(name))
            method = self._methods[kind, name]
        metadata = [("tdreduce-message-bytes", str(message_bytes))]
        metadata += self._credentials.secrets.metadata
        if settings.traceparent:
            metadata.append(("traceparent", settings.traceparent))
        left = settings.deadline.seconds_left()
        timeout = left if left < _MAX_TIMEOUT_SECONDS else None

        def start(request: Any) -> Any:
            try:
                return (method.future if variant else method)(request, timeout, metadata)
            except ValueError:
                self.check_open()  # Another thread may have closed it just now.
                raise

        return start

    def _connect(self) -> grpc.Channel:
        options: list[tuple[str, Any]] = [*(_OPTIONS | _ping_options(self._ping_interval)).items()]
        if is_local(self.address):
            options.append(("grpc.enable_http_proxy", 0))
        if (tls := self._credentials.tls) is None:
            return grpc.insecure_channel(self.address, options)
        if tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        credentials = grpc.ssl_channel_credentials(*self._credentials.secrets.tls)
        return grpc.secure_channel(self.address, credentials, options)


def _ping_options(interval: float) -> dict[str, int]:
    if math.isinf(interval):
        return {}
    timeout = math.ceil(1000 * min(interval, _PING_TIMEOUT_SECONDS))
    return {
        "grpc.keepalive_time_ms": min(math.ceil(1000 * interval), _MAX_MILLISECONDS),
        "grpc.keepalive_permit_without_calls": 0,
        "grpc.http2.max_pings_without_data": 0,  # A call that waits its turn sends none.
        # Older releases of gRPC go by the first, and newer ones by the second.
        "grpc.keepalive_timeout_ms": timeout,
        "grpc.http2.ping_timeout_ms": timeout,
    }


class UnaryCall(NamedTuple):
    """As a Wait, it gives the response or the RpcError."""

    channel: Channel
    name: str
    request: bytes
    settings: Settings

    def block(self) -> Any:
        try:
            return self._start("unary_unary")
        except grpc.RpcError as failure:
            return failure

    async def wait(self) -> Any:
        done = EventQueue()
        call = self._start("unary_unary.future")
        try:
            call.add_done_callback(done.put)
            await done.wait()
            return call.result() if call.code() is grpc.StatusCode.OK else call
        finally:
            call.cancel()

    def _start(self, kind: str) -> Any:
        return self.channel.method(kind, self.name, self.settings, len(self.request))(self.request)
