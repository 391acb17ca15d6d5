"""Keys, dotted names and patterns, as `select`, `exclude` and a named mask have them."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import InvalidArgumentError
from .options import InputOptions

# Far past any server's limit. It stops a dict that holds itself.
MAX_DEPTH = 100

# The keys that lead to an entry, as the caller has them.
KeyPath = tuple[Hashable, ...]


def key_text(key: Hashable) -> str:
    """A key as the engine sees it."""
    if type(key) is str and key.isascii():
        return key
    return (key if isinstance(key, str) else repr(key)).encode(errors="backslashreplace").decode()


def spell(path: KeyPath) -> str:
    return repr(path[0] if len(path) == 1 else path)


def is_key(value: Any) -> bool:
    """Whether a mask, weights or an index are named rather than given. A number is a tensor."""
    return isinstance(value, str) or (
        type(value) is tuple and any(isinstance(part, str) for part in value)
    )


class Outline(NamedTuple):
    """The keys of a dict. `below(key)` outlines an entry, or gives None if that is no dict."""

    keys: Mapping[Hashable, Any]
    below: Callable[[Hashable], Outline | None]
    identity: int

    @classmethod
    def of(cls, entries: Mapping[Hashable, Any]) -> Outline:
        """For nested dicts with None for each leaf."""
        return cls(entries, lambda key: cls._below(entries[key]), id(entries))

    @classmethod
    def _below(cls, entry: Any) -> Outline | None:
        return None if entry is None else cls.of(entry)

    def find(self, key: Hashable, *, with_patterns: bool = True) -> list[KeyPath]:
        """The paths that `key` means. An exact key beats a dotted name, and that a pattern."""
        if isinstance(key, tuple):
            return [key] if self._has(key) else []
        if key in self.keys:
            return [(key,)]
        if not isinstance(key, str):
            return []
        pattern = _Pattern(key_text(key))
        found = list(self._matches(pattern, (), "", {self.identity}))
        exact = [path for path, name in found if name == pattern.text]
        return exact or [path for path, _ in found if with_patterns]

    def _has(self, path: KeyPath) -> bool:
        if path[0] not in self.keys or len(path) == 1:
            return path[0] in self.keys
        try:
            inner = self.below(path[0])
        except InvalidArgumentError:
            return True  # Reading the entry gives the same error, with its key.
        return inner is not None and inner._has(path[1:])

    def _matches(
        self, pattern: _Pattern, path: KeyPath, prefix: str, above: set[int]
    ) -> Iterator[tuple[KeyPath, str]]:
        for key in self.keys:
            name = prefix + key_text(key)
            if pattern.matches(name):
                yield (*path, key), name
            elif pattern.may_match_below(name) and len(path) < MAX_DEPTH:
                try:
                    inner = self.below(key)
                except InvalidArgumentError:
                    continue  # It does no harm unless it is selected.
                if inner is not None and inner.identity not in above:
                    place = ((*path, key), f"{name}.", above | {inner.identity})
                    yield from inner._matches(pattern, *place)


class _Pattern:
    """It matches a dotted name, or the part of one before a dot. Its wildcards are * and ?."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._start = re.split(r"[*?]", text)[0]
        first, *rest = (re.escape(part).replace(r"\?", ".") for part in text.split("*"))
        # Each inner part takes its first place and is never tried again, so time stays linear.
        inner = "".join(f"(?=(?P<p{n}>.*?{part}))(?P=p{n})" for n, part in enumerate(rest[:-1]))
        last = f".*{rest[-1]}" if rest else ""
        self._regex = re.compile(rf"{first}{inner}{last}(\.|\Z)", re.DOTALL)

    def matches(self, name: str) -> bool:
        return self._regex.match(name) is not None

    def may_match_below(self, name: str) -> bool:
        has_wildcard = self._start != self.text
        return self._start.startswith(f"{name}.") or (has_wildcard and name.startswith(self._start))


def given_keys(option: str, options: InputOptions) -> list[Hashable] | None:
    keys = options.get(option)
    if keys is None:
        return None
    is_several = isinstance(keys, Iterable) and not isinstance(keys, str | tuple)
    several: list[Any] = list(keys) if is_several else [keys]  # type: ignore[call-overload]
    paths = [key if isinstance(key, tuple) else (key,) for key in several]
    if not all(path and all(isinstance(key, Hashable) for key in path) for path in paths):
        raise InvalidArgumentError(f"{option} must be a key, a tuple of keys, or a list of these")
    return several


def operand_path(name: str, key: Hashable, outline: Outline | None) -> KeyPath:
    """The one entry that the option `name` means by a key, a path or a dotted name."""
    if outline is None:
        raise InvalidArgumentError(f"{name} names the key {key!r}, but the input is not a dict")
    is_valid = not isinstance(key, tuple) or all(isinstance(part, Hashable) for part in key)
    paths = outline.find(key, with_patterns=False) if is_valid else []
    if not paths:
        raise InvalidArgumentError(f"{name}: the input has no key {key!r}")
    if len(paths) > 1:
        raise InvalidArgumentError(f"{name}: {key!r} may be {paths[0]} or {paths[1]}; give one")
    return paths[0]


class Selector:
    """`select` and `exclude`, for one input or for the batches of a stream."""

    def __init__(self, options: InputOptions, *, is_spread: bool = False) -> None:
        """With `is_spread`, a dict may lack keys as long as some batch has them."""
        self._select = given_keys("select", options)
        self._exclude = given_keys("exclude", options) or []
        self._is_spread = is_spread
        self._unseen = dict.fromkeys([*(self._select or ()), *self._exclude])

    @property
    def takes_everything(self) -> bool:
        return self._select is None and not self._exclude

    def within(
        self, outline: Outline, operands: Iterable[KeyPath] = (), *, has_fixed_keys: bool = False
    ) -> Selection:
        """The selection in one dict. It leaves `operands` out, unless `select` names them."""
        may_lack = self._is_spread and not has_fixed_keys
        select = None if self._select is None else self._paths(self._select, outline, may_lack)
        exclude = self._paths(self._exclude, outline, may_lack)
        for path in operands:
            if not {path, ".".join(map(key_text, path))}.intersection(self._select or ()):
                exclude.append(path)
        return Selection(select, exclude)

    def check_all_seen(self) -> None:
        for key in self._unseen:
            raise InvalidArgumentError(f"no batch has the key {spell(_as_path(key))}")

    def _paths(self, keys: list[Hashable], outline: Outline, may_lack: bool) -> list[KeyPath]:
        paths: list[KeyPath] = []
        for key in keys:
            found = [key] if isinstance(key, tuple) and not may_lack else outline.find(key)
            if found:
                self._unseen.pop(key, None)
            elif not may_lack:
                raise InvalidArgumentError(f"the input has no key {key!r}")
            paths += found
        return paths


def _as_path(key: Hashable) -> KeyPath:
    return key if isinstance(key, tuple) else (key,)


class Selection(NamedTuple):
    """Key paths from one node down. A `select` of None takes everything."""

    select: list[KeyPath] | None
    exclude: list[KeyPath]

    def split(self, keys: Sequence[Hashable], path: KeyPath) -> dict[Hashable, Selection]:
        """The keys of the node to keep, each with the selection below it."""
        if self == EVERYTHING:
            return dict.fromkeys(keys, EVERYTHING)
        selected, excluded = _by_first_key(self.select or []), _by_first_key(self.exclude)
        for key in (selected.keys() | excluded.keys()).difference(keys):
            raise InvalidArgumentError(f"the input has no key {spell((*path, key))}")
        kept = {}
        for key in keys:
            select: list[KeyPath] | None = [()] if self.select is None else selected.get(key)
            exclude = excluded.get(key, [])
            if select and () not in exclude:
                kept[key] = Selection(None if () in select else select, exclude)
        return kept


EVERYTHING = Selection(None, [])


def _by_first_key(paths: list[KeyPath]) -> dict[Hashable, list[KeyPath]]:
    groups: dict[Hashable, list[KeyPath]] = {}
    for path in paths:
        groups.setdefault(path[0], []).append(path[1:])
    return groups
