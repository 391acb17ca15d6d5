"""What a gRPC status means, and whether the call is worth repeating."""

import contextlib
import math
import random
import re
from typing import Any

import grpc

from ... import _errors
from ..interface import Deadline

_FIRST_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 5.0
_PUSHBACK_TRAILER = "grpc-retry-pushback-ms"

_ERRORS: dict[grpc.StatusCode, type[_errors.Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT: _errors.InvalidArgumentError,
    grpc.StatusCode.DATA_LOSS: _errors.InvalidArgumentError,  # A file is damaged, or has changed.
    grpc.StatusCode.RESOURCE_EXHAUSTED: _errors.LimitExceededError,
    grpc.StatusCode.UNAUTHENTICATED: _errors.AuthenticationError,
    grpc.StatusCode.PERMISSION_DENIED: _errors.AuthenticationError,
}
# How gRPC words a stream that was reset. The server's own messages never begin like this.
_RESET = re.compile(r"Stream removed|(Received )?RST_STREAM")
# How it says that nobody listens, unlike a server that is there and turns the client away.
_NO_SERVER = re.compile(
    "connection refused|no such file|no route|unreachable|dns resolution|errors resolving", re.I
)
_ADVICE = ". Start a server with `tdreduce-server`, or compute in this process with Client.local()"


class AttemptFailedError(Exception):
    """Holds an RpcError of the transport's own, unlike one that the caller's iterable raises."""

    def __init__(self, failure: Any) -> None:
        self.failure = failure


class RetryPolicy:
    """Decides after each failed attempt at one call whether to try again, and when."""

    def __init__(self, address: str, retries: int, deadline: Deadline) -> None:
        self._address = address
        self._retries_left = retries
        self._deadline = deadline
        self._backoff = _FIRST_BACKOFF_SECONDS

    def pause_after(self, failure: Any, obstacle: str | None) -> float:
        """The seconds to wait before trying again after an RpcError. Raises if it is final.

        `obstacle` says why the call cannot be repeated, if it cannot.
        """
        pushback = _pushback_seconds(failure)
        error = self._explain(failure, overloaded=pushback is not None)
        pause = max(self._backoff, pushback or 0) * random.uniform(1, 1.5)
        if (
            not isinstance(error, _errors.UnavailableError)
            or self._retries_left == 0
            or pause >= self._deadline.seconds_left()
        ):
            raise error from None
        if obstacle:
            raise type(error)(f"{error}; {obstacle}") from None
        self._retries_left -= 1
        self._backoff = min(2 * self._backoff, _MAX_BACKOFF_SECONDS)
        return pause

    def _explain(self, failure: Any, *, overloaded: bool) -> _errors.Error:
        code, details = failure.code(), failure.details() or ""
        server = f"tdreduce at {self._address}"
        if code is grpc.StatusCode.UNAVAILABLE:
            advice = _ADVICE if _NO_SERVER.search(details) else ""
            return _errors.UnavailableError(
                f"cannot reach {server}: {_connection_failure(details)}{advice}"
            )
        # The caller's own cancellation never gets here. A server gives this one as it shuts down.
        if code is grpc.StatusCode.CANCELLED:
            return _errors.UnavailableError(f"{server} cancelled the call: {details}")
        if code is grpc.StatusCode.DEADLINE_EXCEEDED and self._deadline.seconds_left() > 1:
            return _errors.DeadlineExceededError(f"{server} gave up: {details}")
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return _errors.DeadlineExceededError(
                f"no result from {server} with a timeout of {self._deadline.timeout:g} s: {details}"
            )
        # A gRPC that is short of memory resets calls at random, and not those that are to blame.
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and (overloaded or _RESET.match(details)):
            return _errors.OverloadedError(f"{server} is busy: {details}")
        if code in _ERRORS:
            return _ERRORS[code](details)
        if code is grpc.StatusCode.UNIMPLEMENTED:
            details = details or "it lacks the call, so it may be older than this client"
        if _RESET.match(details):
            return _errors.UnavailableError(f"{server} reset the call: {details}")
        return _errors.ServerError(f"{code.name} from {server}: {details}")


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
