"""What the client raises."""


class Error(Exception):
    """The base of every error of this package."""


class InvalidArgumentError(Error, ValueError):
    """The client or the server found the input or an option to be wrong."""


class UnsupportedTypeError(InvalidArgumentError, TypeError):
    """The input has a type or a dtype that cannot be reduced."""


class LimitExceededError(Error, ValueError):
    """The call is too large for the server, however often it is tried."""


class UnavailableError(Error, ConnectionError):
    """No server took the call, retries included."""


class OverloadedError(UnavailableError):
    """The server was too busy for the call, retries included."""


class DeadlineExceededError(Error, TimeoutError):
    """The call outlasted its timeout."""


class AuthenticationError(Error):
    """The server wants a token, or another one."""


class EngineMissingError(Error, ImportError):
    """The call needs the engine in this process, and the thin wheel is installed."""


class ServerError(Error):
    """The server or the engine failed in some other way. The message holds the gRPC status."""
