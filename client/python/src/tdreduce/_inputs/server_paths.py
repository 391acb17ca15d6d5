"""Files on a server: how a caller names them, and what stands for them once they are inspected."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from .._errors import InvalidArgumentError
from .options import integer

_Join = Literal["stack", "concat"]
_Orient = Literal["columns", "index", "keys"]
_Keys = str | tuple[str, ...]


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class ServerPath:
    """Files, folders or globs under the server's --data_root, as an input, mask, weights or index.

    The server reads them, and nothing is uploaded. Results are NumPy arrays, in dicts if the files
    have keys. A list of ServerPaths is stacked.

    Args:
        paths: Relative to the root. Several make one value, as they do on the command line.
        select, exclude: A dotted name, a pattern with * and ?, or a list of these.
        key: Stands for only the tensor or nested dict of this dotted name or tuple of keys.
        join: Has several files joined along a new first dim, or along the one that they have.
        batch_dims: The number of batch dims, in place of those that the files name.
        orient: For JSON's objects of objects: as in pandas, or "keys" for nested dicts.
    """

    paths: tuple[str, ...]
    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    join: _Join | None = None
    batch_dims: int | None = None
    orient: _Orient | None = None
    _as_keys: bool = False

    def __init__(
        self,
        *paths: str | os.PathLike[str],
        select: _Keys | Iterable[_Keys] | None = None,
        exclude: _Keys | Iterable[_Keys] | None = None,
        key: _Keys | None = None,
        join: _Join | None = None,
        batch_dims: int | None = None,
        orient: _Orient | None = None,
    ) -> None:
        if not paths:
            raise InvalidArgumentError("a ServerPath needs at least one path")
        if join not in (None, "stack", "concat"):
            raise InvalidArgumentError(f"join must be 'stack' or 'concat', not {join!r}")
        if orient not in (None, "columns", "index", "keys"):
            raise InvalidArgumentError(
                f"orient must be 'columns', 'index' or 'keys', not {orient!r}"
            )
        vars(self).update(
            paths=tuple(map(_path_text, paths)),
            select=_patterns("select", select),
            exclude=_patterns("exclude", exclude),
            key=() if key is None else _keys("key", key),
            join=join,
            batch_dims=None if batch_dims is None else integer("batch_dims", batch_dims),
            orient=orient,
        )

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in self._options().items())
        return f"ServerPath({', '.join([*map(repr, self.paths), *options])})"

    def _options(self) -> dict[str, Any]:
        """The keyword arguments that were given."""
        given = {name: value for name, value in vars(self).items() if value not in (None, ())}
        return {name: value for name, value in given.items() if name not in ("paths", "_as_keys")}


def _text(name: str, value: object) -> str:
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        raise InvalidArgumentError(f"{name} must be Unicode text, not {value!r}")
    return value


def _path_text(path: object) -> str:
    if isinstance(path, PurePath):
        path = path.as_posix()
    return _text("a path", os.fspath(path) if isinstance(path, os.PathLike) else path)


def _keys(name: str, keys: object) -> tuple[str, ...]:
    return tuple(_text(name, key) for key in (keys if isinstance(keys, tuple) else [keys]))


def _patterns(name: str, given: object) -> tuple[str, ...]:
    if given is None:
        return ()
    several = (
        given if isinstance(given, Iterable) and not isinstance(given, str | tuple) else [given]
    )
    patterns = tuple(".".join(_keys(name, each)) for each in several)
    if name == "select" and not patterns:
        raise InvalidArgumentError("select is empty; None selects everything")
    return patterns


def stacked(members: list[ServerPath] | tuple[ServerPath, ...]) -> ServerPath:
    """One path for several, along a new first dim."""
    first = members[0]
    for member in members:
        is_alike = type(member) is ServerPath and member._options() == first._options()
        if not is_alike or len(member.paths) > 1 or member.join or _is_glob(member.paths[0]):
            raise InvalidArgumentError(
                "a list of ServerPaths is stacked, so each must be one file or folder, with the "
                f"options of the first and no join; {member!r} is not"
            )
    return replaced(first, paths=tuple(member.paths[0] for member in members), join="stack")


def _is_glob(path: str) -> bool:
    return not set(path).isdisjoint("*?[")


def replaced(path: ServerPath, **fields: Any) -> ServerPath:
    copy = object.__new__(ServerPath)
    vars(copy).update(vars(path), **fields)
    return copy


def as_keys(path: ServerPath) -> ServerPath:
    """The same tensor as the keys of groups, which may be text or dates."""
    return replaced(path, batch_dims=None, _as_keys=True)


class Place(NamedTuple):
    """Where a tensor or a dict lies in files that have been inspected."""

    path: ServerPath
    outline_checksum: int
    keys: tuple[str, ...] = ()
    number: int = -1
    """Its position among the entries of the outline, depth first; -1 for the root."""


@dataclasses.dataclass(frozen=True)
class ServerTensor:
    place: Place
    shape: tuple[int, ...]
    dtype: str
    key_type: str = ""
    """What its integers stand for, if it was read `as_keys`."""


class Unreadable(NamedTuple):
    reason: str
    is_error: bool = True


@dataclasses.dataclass(frozen=True, eq=False)
class ServerDict(Mapping[str, "ServerTensor | ServerDict | None"]):
    place: Place
    entries: dict[str, ServerTensor | ServerDict | Unreadable]
    batch_size: tuple[int, ...] = ()
    names: tuple[str | None, ...] = ()

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __contains__(self, key: object) -> bool:
        return key in self.entries

    def __getitem__(self, key: str) -> ServerTensor | ServerDict | None:
        entry = self.entries[key]
        if not isinstance(entry, Unreadable):
            return entry
        if entry.is_error:
            raise InvalidArgumentError(f"{entry.reason}; exclude it")
        return None

    def skipping_unreadable(self, only: tuple[str, ...] = ()) -> ServerDict:
        """A copy whose unreadable entries, or those at the path `only`, pass through as None."""
        entries = dict(self.entries)
        for key, entry in entries.items():
            if only and key != only[0]:
                continue
            if isinstance(entry, ServerDict):
                entries[key] = entry.skipping_unreadable(only[1:])
            elif isinstance(entry, Unreadable):
                entries[key] = entry._replace(is_error=False)
        return dataclasses.replace(self, entries=entries)

    def find_unreadable(self, name: str) -> tuple[str, ...] | None:
        """The keys of the unreadable entry that has this dotted name, or stands for its dict."""
        for key, entry in self.entries.items():
            if isinstance(entry, Unreadable) and f"{name}.".startswith(f"{key}."):
                return (key,)
            rest = name.removeprefix(f"{key}.")
            if (
                isinstance(entry, ServerDict)
                and rest != name
                and (below := entry.find_unreadable(rest))
            ):
                return (key, *below)
        return None

    def skipped(self) -> dict[str, str]:
        """By dotted name, why an entry is no tensor."""
        reasons: dict[str, str] = {}
        for key, entry in self.entries.items():
            if isinstance(entry, ServerDict):
                reasons |= entry.skipped()
            elif isinstance(entry, Unreadable):
                reasons[".".join((*self.place.keys, key))] = entry.reason
        return reasons


class BatchedServerDict(ServerDict):
    """A ServerDict with batch dims, which `dim` then refers to, as in a TensorDict."""
