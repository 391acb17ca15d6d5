"""Lets a method be written once for both clients.

A method is a generator that does no I/O. It yields each Call or Upload that it needs and is sent
the reply, or thrown the error. Then it yields its Metrics and returns the result. `Client` drives
it with blocking calls, and `AsyncClient` with awaited ones, under one timeout for all of them.
"""

from __future__ import annotations

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    TypeVar,
    overload,
)

from .._requests.reports import Metrics

if TYPE_CHECKING:
    from .._api.client import AsyncClient, Client

P = ParamSpec("P")
R = TypeVar("R")


class Call(NamedTuple):
    method: str
    request: bytes
    timeout: float | None


class Ahead(NamedTuple):
    """Starts a call without waiting. Yielding the same call later gives its reply."""

    call: Call


class Upload(NamedTuple):
    """A call of many messages."""

    method: str
    messages: Callable[[], Iterator[UploadItem]]
    """Gives them from the first, for each attempt."""
    timeout: float | None
    obstacle: Callable[[], str | None] = lambda: None
    """Why the messages cannot be given again, once that is so."""


# Only an AsyncClient is given awaitables.
Step = Call | Ahead | Upload | Awaitable[None]
Exchange = Generator[Step | Metrics, bytes, R]
# A message, or what has to end before the next one can be made: a wait, or other calls.
UploadItem = bytes | Awaitable[None] | Exchange[None]


def current_caller() -> object:
    """The asyncio task that is running, or else the thread."""
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:  # No event loop is running.
        return threading.current_thread()


class operation(Generic[P, R]):
    """Makes an Exchange[R] a method that gives R on a Client, and a coroutine on an AsyncClient."""

    def __init__(self, method: Callable[Concatenate[Any, P], Exchange[R]]) -> None:
        @functools.wraps(method)
        def run(client: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
            # The caller is taken now, since wait_for and gather run a coroutine in another task.
            return client._run(method(client, *args, **kwargs), current_caller())

        self._function = run

    @overload
    def __get__(self, client: None, owner: type) -> Callable[Concatenate[Any, P], Any]: ...
    @overload
    def __get__(self, client: Client, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: AsyncClient, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        function: Any = self._function
        return function.__get__(client, owner)
