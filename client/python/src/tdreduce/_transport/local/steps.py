"""Waits for the engine, which may ask for boxes meanwhile."""

import functools
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ..exchange import EventQueue


class Step(NamedTuple):
    """A Wait that gives what `run(*callbacks)` returns, or the Exception that it raises.

    Under asyncio `run` gets a thread of its own, but the callbacks stay on the event loop's.
    """

    run: Callable[..., Any]
    callbacks: tuple[Callable[..., Any], ...] = ()

    def block(self) -> Any:
        return _outcome(self.run, *self.callbacks)

    async def wait(self) -> Any:
        events = EventQueue()
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def ask(*call: Any) -> Any:
            events.put(functools.partial(_outcome, *call))
            if isinstance(answer := answers.get(), Exception):
                raise answer
            return answer

        def work() -> None:
            asks = (functools.partial(ask, callback) for callback in self.callbacks)
            events.put(_outcome(self.run, *asks))

        threading.Thread(target=work, name="tdreduce", daemon=True).start()
        try:
            while isinstance(event := await events.wait(), functools.partial):
                answers.put(event())
            return event
        finally:
            answers.put(InterruptedError("the task was cancelled"))


def _outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error
