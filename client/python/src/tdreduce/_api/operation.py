"""Makes one exchange a method of both clients."""

from __future__ import annotations

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, overload

from .._requests.out import write_out
from .._transport.exchange import Exchange, R
from .server_paths import holds_server_paths, with_outlines

P = ParamSpec("P")


class Blocks:
    """A client whose methods give their results."""


class Awaits:
    """A client whose methods give coroutines."""


def current_caller() -> object:
    """The asyncio task that is running, or else the thread."""
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:  # No event loop is running.
        return threading.current_thread()


def _into(out: Any, exchange: Exchange[Any]) -> Exchange[Any]:
    return write_out((yield from exchange), out)


class operation(Generic[P, R]):
    """Makes an Exchange[R] a method that gives R on a Client, and a coroutine on an AsyncClient."""

    _inspects_paths = True

    def __init__(self, method: Callable[Concatenate[Any, P], Exchange[R]]) -> None:
        @functools.wraps(method)
        def run(client: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
            if self._inspects_paths and holds_server_paths((*args, *kwargs.values())):
                exchange = with_outlines(method, client, args, kwargs)
            else:
                exchange = method(client, *args, **kwargs)
            if kwargs.get("out") is not None and not kwargs.get("validate_only"):
                exchange = _into(kwargs["out"], exchange)
            # The caller is taken now, since wait_for and gather run a coroutine in another task.
            return client._run(exchange, current_caller())

        self._function = run

    @overload
    def __get__(self, client: None, owner: type) -> Callable[Concatenate[Any, P], Any]: ...
    @overload
    def __get__(self, client: Blocks, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: Awaits, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        function: Any = self._function
        return function.__get__(client, owner)


class inspecting_operation(operation[P, R]):
    """An operation that resolves ServerPaths itself, as `stream` must: its list is no stack."""

    _inspects_paths = False
