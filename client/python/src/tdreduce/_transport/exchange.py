"""Lets everything but the waiting be written once, for blocking code and for asyncio.

An Exchange is a generator that never waits. It yields a Wait, and is sent what that gave. When the
caller is interrupted or cancelled it is closed, and so cleans up in its `finally` clauses.
"""

import asyncio
import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, Protocol, TypeVar

from .._requests.reports import Metrics

R = TypeVar("R")


class Wait(Protocol):
    def block(self) -> Any: ...

    async def wait(self) -> Any: ...


# Beside Waits it may yield Metrics, the call's cost so far, which go to the Report.
Exchange = Generator[Wait | Metrics, Any, R]
Report = Callable[[Metrics], object]


def run_blocking(exchange: Exchange[R], report: Report = lambda _: None) -> R:
    with contextlib.closing(exchange):
        outcome = None
        while True:
            try:
                step = exchange.send(outcome)
            except StopIteration as done:
                result: R = done.value
                return result
            outcome = report(step) if isinstance(step, Metrics) else step.block()


async def run_async(exchange: Exchange[R], report: Report) -> R:
    with contextlib.closing(exchange):
        outcome = None
        while True:
            try:
                step = exchange.send(outcome)
            except StopIteration as done:
                result: R = done.value
                return result
            outcome = report(step) if isinstance(step, Metrics) else await step.wait()


class Sleep(NamedTuple):
    seconds: float

    def block(self) -> None:
        time.sleep(self.seconds)

    async def wait(self) -> None:
        await asyncio.sleep(self.seconds)


class EventQueue:
    """Any thread puts items in. As a Wait, it gives the next one."""

    def __init__(self) -> None:
        self._items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._wake: Callable[[], object] | None = None

    def is_empty(self) -> bool:
        return self._items.empty()

    def put(self, item: object) -> None:
        self._items.put(item)
        if wake := self._wake:
            with contextlib.suppress(RuntimeError):  # The loop may end before a cancelled call.
                wake()

    def block(self) -> Any:
        return self._items.get()

    async def wait(self) -> Any:
        arrived = asyncio.Event()
        self._wake = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, arrived.set)
        if not self._items.empty():
            await asyncio.sleep(0)  # A busy call must not keep other tasks from running.
        while self._items.empty():
            await arrived.wait()
            arrived.clear()
        self._wake = None
        return self._items.get()


class Blocking(NamedTuple):
    """Gives the result of a function that blocks, which under asyncio gets a thread of its own."""

    function: Callable[[], Any]

    def block(self) -> Any:
        return self.function()

    async def wait(self) -> Any:
        done = EventQueue()

        def work() -> None:
            try:
                done.put((self.function(), None))
            except BaseException as error:
                done.put((None, error))

        # Not asyncio's pool, in which a few long calls would hold up all others.
        threading.Thread(target=work, name="tdreduce", daemon=True).start()
        result, error = await done.wait()
        if error is not None:
            raise error
        return result
