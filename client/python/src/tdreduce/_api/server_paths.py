"""Replaces the ServerPaths among a method's arguments by the outlines of what they hold.

The methods then work on those as on any other input, and the transport names the files again.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.server_paths import ServerDict, ServerPath, replaced, stacked
from .._transport.exchange import Exchange, R
from .call import Call

_SEARCHED = frozenset({ServerPath, dict, list, tuple})


def holds_server_paths(values: Sequence[Any]) -> bool:
    """Every call pays for this, so it looks only into plain dicts, and at a list's first item."""
    pending, seen = [values], set()
    while pending:
        if _SEARCHED.isdisjoint(map(type, items := pending.pop())):
            continue
        for item in items:
            if type(item) is dict and id(item) not in seen:
                seen.add(id(item))
                pending.append(list(item.values()))
            elif type(item) is ServerPath or _is_stack(item):
                return True
    return False


def _is_stack(value: Any) -> bool:
    return type(value) in (list, tuple) and bool(value) and type(value[0]) is ServerPath


class Inspector:
    """Replaces ServerPaths by their outlines, and asks the server about each path only once."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._outlines: dict[ServerPath, Any] = {}
        self._dicts: dict[int, dict[Any, Any]] = {}

    def resolve(self, value: Any) -> Exchange[Any]:
        if _is_stack(value):
            value = stacked(value)
        if type(value) is ServerPath:
            return (yield from self._inspect(value))
        if type(value) is not dict or not holds_server_paths([value]):
            return value
        if id(value) not in self._dicts:  # A dict that holds itself is refused when it is read.
            resolved = self._dicts[id(value)] = {}
            for key, entry in value.items():
                resolved[key] = yield from self.resolve(entry)
        return self._dicts[id(value)]

    def _inspect(self, path: ServerPath) -> Exchange[Any]:
        # What lies beside a key need not be readable, nor fit to be joined.
        select = path.select or ((".".join(path.key),) if path.key else ())
        whole = replaced(path, key=(), select=select)
        if whole not in self._outlines:
            self._outlines[whole] = yield from self._call.transport.inspect(
                whole, self._call.settings
            )
        return _at_key(self._outlines[whole], path) if path.key else self._outlines[whole]


def _at_key(outline: Any, path: ServerPath) -> Any:
    holders = dict(_holders(outline, ()))
    is_dotted = path.key not in holders and len(path.key) == 1
    found = [keys for keys in holders if ((".".join(keys),) if is_dotted else keys) == path.key]
    if len(found) != 1:
        raise InvalidArgumentError(f"{path!r}: {len(found) or 'no'} entries have that key")
    return holders[found[0]][found[0][-1]]


def _holders(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], ServerDict]]:
    """The keys of each entry, with the dict that it stands in."""
    if isinstance(value, ServerDict):
        for key, entry in value.entries.items():
            yield (*keys, key), value
            yield from _holders(entry, (*keys, key))


def with_outlines(
    method: Callable[..., Exchange[R]], client: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Exchange[R]:
    """Runs the method. One timeout covers it and the inspecting."""
    call = client._call({name: kwargs.get(name) for name in ("timeout", "traceparent")})
    inspector = Inspector(call)
    by_position = yield from inspector.resolve(dict(enumerate(args)))
    by_name = yield from inspector.resolve(kwargs)
    if math.isfinite(left := call.settings.deadline.seconds_left()):
        by_name = by_name | {"timeout": max(left, 1e-3)}
    return (yield from method(client, *by_position.values(), **by_name))
