"""What both clients know about gRPC: channel settings, when to retry, and what a status means."""

import contextlib
import dataclasses
import math
import numbers
import os
import random
import re
import time
from pathlib import Path
from typing import Any

import grpc

from . import _errors
from ._reports import Limits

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. Files are PEM."""

    ca: str | os.PathLike[str] | None = None
    """The authorities to trust. None trusts the public ones."""
    cert: str | os.PathLike[str] | None = None
    """The client's certificate chain, for a server that asks for one. Needs `key`."""
    key: str | os.PathLike[str] | None = None
    """The private key of `cert`."""
    server_name: str | None = None
    """The name to expect in the server's certificate, if it is not the host of the address."""


class Connection:
    """The checked arguments of a client, in a form that pickles."""

    limits: Limits | None = None
    """The server's, once a large call has needed them."""

    def __init__(
        self,
        address: str | None,
        timeout: float | None,
        retries: int,
        tls: Tls | bool,
        token: str | None,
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
        if token is None:
            token = os.environ.get("TDREDUCE_TOKEN") or None
        self.metadata = () if token is None else (("authorization", _bearer(token)),)
        self._options: dict[str, Any] = dict(_CHANNEL_OPTIONS)
        self._pems = None
        if tls is not False and tls is not None:
            settings = Tls() if tls is True else tls
            self._pems = _read_pems(settings)
            if settings.server_name:
                self._options["grpc.ssl_target_name_override"] = settings.server_name

    def open_channel(self, api: Any) -> Any:
        """`api` is the module `grpc` or `grpc.aio`."""
        options = list(self._options.items())
        if self._pems is None:
            return api.insecure_channel(self.address, options)
        return api.secure_channel(self.address, grpc.ssl_channel_credentials(*self._pems), options)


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


def _bearer(token: Any) -> str:
    text = token.strip() if isinstance(token, str) else ""  # Token files end in a newline.
    if not (text and text.isascii() and text.isprintable()):
        raise _errors.InvalidArgumentError("token must be a string of printable ASCII")
    return f"Bearer {text}"


def _read_pems(tls: Tls) -> list[bytes | None]:
    if not isinstance(tls, Tls):
        raise _errors.InvalidArgumentError(f"tls must be a bool or a Tls, not {type(tls).__name__}")
    if (tls.cert is None) != (tls.key is None):
        raise _errors.InvalidArgumentError("Tls needs both cert and key, or neither")
    if not isinstance(tls.server_name, str | None):
        raise _errors.InvalidArgumentError("Tls.server_name must be a string")
    return [_read_pem(tls, name) for name in ("ca", "key", "cert")]


def _read_pem(tls: Tls, field: str) -> bytes | None:
    path = getattr(tls, field)
    if path is None:
        return None
    # PEM text in place of a path may be a private key, which no message should repeat.
    if not isinstance(path, str | os.PathLike) or "-----BEGIN" in str(path):
        raise _errors.InvalidArgumentError(f"Tls.{field} must be the path of a file")
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise _errors.InvalidArgumentError(f"cannot read Tls.{field}: {error}") from None
