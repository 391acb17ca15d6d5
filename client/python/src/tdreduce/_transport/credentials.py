"""A client's token and TLS files: where they come from, and what a pickle has of them."""

import dataclasses
import functools
import os
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import AuthenticationError, InvalidArgumentError

_TOKEN_VARIABLE = "TDREDUCE_TOKEN"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. Files are PEM."""

    ca: str | os.PathLike[str] | None = None
    """The authorities to trust. None trusts the public ones."""
    cert: str | os.PathLike[str] | None = None
    """The client's certificate chain, for a server that asks for one. Needs `key`."""
    key: str | os.PathLike[str] | None = dataclasses.field(default=None, repr=False)
    """The private key of `cert`."""
    server_name: str | None = None
    """The name to expect in the server's certificate, if it is not the host of the address."""


class Secrets(NamedTuple):
    """The token and the TLS files as gRPC takes them. Its repr shows neither."""

    metadata: tuple[tuple[str, str], ...]
    tls: tuple[bytes | None, ...]
    """The authorities, the key and the chain."""

    def __repr__(self) -> str:
        return "<secrets>"


class Credentials:
    """Pickles as the names of its secrets, which a copy reads when it first needs them.

    A token given as a string has no name, so it travels as it is.
    """

    def __init__(
        self, tls: Tls | bool | None, token: str | None, token_file: str | os.PathLike[str] | None
    ) -> None:
        if token is not None and token_file is not None:
            raise InvalidArgumentError("give only one of token and token_file")
        # Dask's workers reuse one client for equal pickles. This makes each pickle differ from
        # those of earlier clients, so that the workers read changed secrets anew.
        self._id = uuid.uuid4().hex
        self._token = token
        self._token_file = _absolute("token_file", token_file)
        self.has_token = token is not None or bool(token_file or os.environ.get(_TOKEN_VARIABLE))
        self.tls = _checked(tls)
        # Certificates are public, so a copy needs no file for them. But a key may share that file.
        authorities = _read("Tls.ca", self.tls.ca) if self.tls else None
        self._authorities = None if b"PRIVATE KEY" in (authorities or b"") else authorities
        self.secrets = self._read_secrets()
        if token == os.environ.get(_TOKEN_VARIABLE):
            self._token = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "secrets"}

    @functools.cached_property
    def secrets(self) -> Secrets:
        return self._read_secrets()

    def _read_secrets(self) -> Secrets:
        metadata = (("authorization", f"Bearer {self._read_token()}"),) if self.has_token else ()
        if self.tls is None:
            return Secrets(metadata, ())
        authorities = self._authorities or _read("Tls.ca", self.tls.ca)
        key, chain = _read("Tls.key", self.tls.key), _read("Tls.cert", self.tls.cert)
        return Secrets(metadata, (authorities, key, chain))

    def _read_token(self) -> str:
        if self._token is not None:
            return _plain_token("token", self._token)
        if (saved := _read("token_file", self._token_file)) is not None:
            return _plain_token(
                f"the token in {self._token_file!r}", saved.decode(errors="replace")
            )
        if token := os.environ.get(_TOKEN_VARIABLE):
            return _plain_token(f"the token in ${_TOKEN_VARIABLE}", token)
        raise AuthenticationError(
            f"a pickled client holds no token, and ${_TOKEN_VARIABLE} is not set in this process; "
            "set it on every worker, or make the client with a token_file that they can read"
        )


def _plain_token(name: str, token: object) -> str:
    """The token without the byte-order mark and the line end of a file that it came from."""
    text = token.removeprefix("\ufeff").strip() if isinstance(token, str) else ""
    if not (text and text.isascii() and text.isprintable()):
        raise InvalidArgumentError(f"{name} must be one line of printable ASCII")
    return text


def _checked(tls: object) -> Tls | None:
    if tls is None or isinstance(tls, bool):
        return Tls() if tls else None
    if not isinstance(tls, Tls):
        raise InvalidArgumentError(f"tls must be a bool or a Tls, not {type(tls).__name__}")
    if (tls.cert is None) != (tls.key is None):
        raise InvalidArgumentError("Tls needs both cert and key, or neither")
    if not isinstance(tls.server_name, str | None):
        raise InvalidArgumentError("Tls.server_name must be a string")
    files = {name: _absolute(f"Tls.{name}", getattr(tls, name)) for name in ("ca", "cert", "key")}
    return dataclasses.replace(tls, **files)


def _absolute(name: str, path: object) -> str | None:
    """The path made absolute, since a worker has a working directory of its own."""
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike) or "-----BEGIN" in str(path):
        raise InvalidArgumentError(f"{name} must be the path of a file")
    return str(Path(path).absolute())


def _read(name: str, path: str | os.PathLike[str] | None) -> bytes | None:
    try:
        return None if path is None else Path(path).read_bytes()
    except (OSError, ValueError) as error:
        # The path is not repeated, since it may be the secret itself, given in the wrong place.
        cause = getattr(error, "strerror", error)
        raise InvalidArgumentError(f"cannot read the file that {name} names: {cause}") from None
