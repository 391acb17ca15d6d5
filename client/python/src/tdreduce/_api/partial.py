"""A reduction that is stopped before its last step."""

from __future__ import annotations

import os
from pathlib import Path

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._extension import importing
from .files import write_atomically


class Partial:
    """What `return_partial=True` gives in place of results, and what `Client.merge` takes.

    It never changes, and refers to no server. `bytes(partial)` is a `tdreduce.v1.Partial` message,
    which `Partial(data)` reads again. It can be pickled, too.
    """

    __slots__ = ("_data",)

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise UnsupportedTypeError(
                f"a Partial is made from bytes, not a {type(data).__name__}; "
                "Partial.load reads a file"
            )
        self._data = bytes(data)
        self._ops()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Partial:
        """Reads a file that `save` or any other client has written."""
        try:
            return cls(Path(path).read_bytes())
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{os.fspath(path)!r}: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its bytes to a file, which is the old one or the new, whole, whatever happens."""
        write_atomically(path, self._data)

    def __bytes__(self) -> bytes:
        return self._data

    def __reduce__(self) -> tuple[type[Partial], tuple[bytes]]:
        return type(self), (self._data,)

    def __eq__(self, other: object) -> bool:
        return self._data == other._data if isinstance(other, Partial) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._data)

    def __repr__(self) -> str:
        return f"<Partial of {list(self._ops())}, {len(self._data)} bytes>"

    def _ops(self) -> dict[str, str]:
        """The op of each reduction, by name. It raises if the bytes are not a partial result."""
        with importing:  # Here, since it imports protobuf.
            from .._transport.remote.decode import read_partial_ops

        return read_partial_ops(self._data)
