"""What both clients know about gRPC: channel settings, when to retry, and what a status means."""

import contextlib
import math
import numbers
import os
import random
import re
import time
from typing import Any

import grpc

from ... import _errors
from ..._inputs.options import check_flags
from ..._requests.reports import Limits
from ..address import is_local
from ..credentials import Credentials

_DEFAULT_ADDRESS = "127.0.0.1:50051"
_FIRST_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 5.0
# gRPC's deadlines overflow long before a float does.
_MAX_TIMEOUT_SECONDS = 1e8
_PUSHBACK_TRAILER = "grpc-retry-pushback-ms"

_CHANNEL_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.lb_policy_name": "round_robin",
    # gRPC's own retries skip requests over 256 KiB, so `Attempts` does them all.
    "grpc.enable_retries": 0,
    # A call fails at once while its channel waits to reconnect, by default from 1 s to 2 minutes.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    # Servers allow a ping every five minutes. Turning pings on also sets TCP_USER_TIMEOUT, which
    # bounds the wait for a write to a peer that has stopped reading.
    "grpc.keepalive_time_ms": 360_000,
    "grpc.keepalive_timeout_ms": 20_000,
}

_ERRORS: dict[grpc.StatusCode, type[_errors.Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT: _errors.InvalidArgumentError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: _errors.LimitExceededError,
    grpc.StatusCode.UNAUTHENTICATED: _errors.AuthenticationError,
    grpc.StatusCode.PERMISSION_DENIED: _errors.AuthenticationError,
}


class Connection:
    """The checked arguments of a client, in a form that can be pickled."""

    limits: Limits | None = None
    """The server's, once a large call has needed them."""

    def __init__(
        self,
        address: str | None,
        timeout: float | None,
        retries: int,
        credentials: Credentials,
        allow_insecure_token: bool | None,
    ) -> None:
        if address is not None and not (isinstance(address, str) and address):
            raise _errors.InvalidArgumentError(f"address must be HOST:PORT, not {address!r}")
        if not isinstance(retries, int) or retries < 0:
            raise _errors.InvalidArgumentError(f"retries must be 0 or more, not {retries!r}")
        self.address = address or os.environ.get("TDREDUCE_SERVER") or _DEFAULT_ADDRESS
        if self.address.lower().startswith(("http://", "https://")):
            raise _errors.InvalidArgumentError(
                f"the server's address {self.address!r} is a URL; expected HOST:PORT"
            )
        self.timeout = _seconds(timeout)
        self.retries = retries
        self.credentials = credentials
        check_flags(allow_insecure_token=allow_insecure_token)
        if allow_insecure_token is None:
            allow_insecure_token = os.environ.get("TDREDUCE_ALLOW_INSECURE_TOKEN") == "1"
        is_private = credentials.tls is not None or is_local(self.address)
        if credentials.has_token and not (is_private or allow_insecure_token):
            raise _errors.InvalidArgumentError(
                f"the token would go to {self.address!r} in clear text; give tls=True, or, where "
                "a service mesh encrypts the traffic, allow_insecure_token=True or "
                "TDREDUCE_ALLOW_INSECURE_TOKEN=1. If that server needs no token, give none and "
                "unset TDREDUCE_TOKEN"
            )

    def open_channel(self, api: Any) -> Any:
        """`api` is the module `grpc` or `grpc.aio`."""
        options = list(_CHANNEL_OPTIONS.items())
        if is_local(self.address):
            options.append(("grpc.enable_http_proxy", 0))
        if (tls := self.credentials.tls) is None:
            return api.insecure_channel(self.address, options)
        if tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        return api.secure_channel(self.address, self.credentials.secrets.tls, options)


class Attempts:
    """The retry policy for one method. Its timeout covers all calls, attempts and pauses."""

    def __init__(self, connection: Connection, timeout: float | None) -> None:
        self._address = connection.address
        self._retries = connection.retries
        self._timeout = connection.timeout if timeout is None else _seconds(timeout)
        self._deadline = time.monotonic() + self._timeout
        self.start_over()

    def start_over(self) -> None:
        """Gives the next call of the method its own retries."""
        self._retries_left = self._retries
        self._backoff = _FIRST_BACKOFF_SECONDS

    def time_left(self) -> float | None:
        """The timeout for the next attempt."""
        left = self._deadline - time.monotonic()
        return left if left < _MAX_TIMEOUT_SECONDS else None

    def pause_after(self, failure: Any, obstacle: str | None = None) -> float:
        """The seconds to wait before trying again after an RpcError. Raises if it is final.

        `obstacle` says why the call cannot be repeated, if it cannot.
        """
        pushback = _pushback_seconds(failure)
        error = self._explain(failure, overloaded=pushback is not None)
        pause = max(self._backoff, pushback or 0) * random.uniform(1, 1.5)
        if (
            not isinstance(error, _errors.UnavailableError)
            or self._retries_left == 0
            or time.monotonic() + pause >= self._deadline
        ):
            raise error from None
        if obstacle:
            raise type(error)(f"{error}; {obstacle}") from None
        self._retries_left -= 1
        self._backoff = min(2 * self._backoff, _MAX_BACKOFF_SECONDS)
        return pause

    def _explain(self, failure: Any, *, overloaded: bool) -> _errors.Error:
        code, details = failure.code(), failure.details() or ""
        if code is grpc.StatusCode.UNAVAILABLE:
            return _errors.UnavailableError(
                f"cannot reach tdreduce at {self._address}: {_connection_failure(details)}"
            )
        # The caller's own cancellation never gets here. A server gives this one as it shuts down.
        if code is grpc.StatusCode.CANCELLED:
            return _errors.UnavailableError(
                f"tdreduce at {self._address} cancelled the call: {details}"
            )
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and overloaded:
            return _errors.OverloadedError(f"tdreduce at {self._address} is busy: {details}")
        # gRPC refuses an oversized request before the server sees it.
        sizes = re.search(r"larger than max \((\d+) vs\. (\d+)\)", details)
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and sizes:
            return _errors.LimitExceededError(
                f"the request has {sizes[1]} bytes, over the limit of {sizes[2]} at "
                f"{self._address}; send fewer tensors at once, or raise the server's "
                "--max_message_mb"
            )
        if code is grpc.StatusCode.DEADLINE_EXCEEDED and time.monotonic() + 1 < self._deadline:
            return _errors.DeadlineExceededError(f"tdreduce at {self._address} gave up: {details}")
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return _errors.DeadlineExceededError(
                f"no result from tdreduce at {self._address} "
                f"with a timeout of {self._timeout:g} s: {details}"
            )
        if code in _ERRORS:
            return _ERRORS[code](details)
        return _errors.ServerError(f"{code.name} from tdreduce at {self._address}: {details}")


def _connection_failure(details: str) -> str:
    """gRPC puts the cause last, after a paragraph on how it went about connecting."""
    if "last error: " not in details:
        return details
    cause = details.removesuffix(": OK").rpartition(": ")[2]
    words = details.lower().replace("_", " ")  # OpenSSL and BoringSSL spell them differently.
    if "wrong version number" in words:
        return "the TLS handshake failed: the server does not use TLS"
    return f"the TLS handshake failed: {cause}" if "handshake failed" in words else cause


def _pushback_seconds(failure: Any) -> float | None:
    """How long the server asks to be left alone. In gRPC a bad or negative value means forever."""
    for key, value in failure.trailing_metadata() or ():
        if key == _PUSHBACK_TRAILER:
            with contextlib.suppress(ValueError):
                if int(value) >= 0:
                    return int(value) / 1000
            return math.inf
    return None


def _seconds(timeout: Any) -> float:
    if timeout is None:
        return math.inf
    if not (isinstance(timeout, numbers.Real) and float(timeout) > 0):
        raise _errors.InvalidArgumentError(f"timeout must be a positive number, not {timeout!r}")
    return float(timeout)
