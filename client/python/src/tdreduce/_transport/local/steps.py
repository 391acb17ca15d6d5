"""Waits for the engine, which may ask for boxes meanwhile."""

import functools
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ..exchange import EventQueue


class Step(NamedTuple):
    """A Wait that gives what `run(read_box)` returns, or the Exception that it raises.

    Under asyncio `run` gets a thread of its own, but `read_box` stays on the event loop's.
    """

    run: Callable[[Callable[..., Any]], Any]
    read_box: Callable[..., Any]

    def block(self) -> Any:
        return _outcome(self.run, self.read_box)

    async def wait(self) -> Any:
        events = EventQueue()
        boxes: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def ask_for_box(*box: Any) -> Any:
            events.put(functools.partial(_outcome, self.read_box, *box))
            if isinstance(answer := boxes.get(), Exception):
                raise answer
            return answer

        def work() -> None:
            events.put(_outcome(self.run, ask_for_box))

        threading.Thread(target=work, name="tdreduce", daemon=True).start()
        try:
            while isinstance(event := await events.wait(), functools.partial):
                boxes.put(event())
            return event
        finally:
            boxes.put(InterruptedError("the task was cancelled"))


def _outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error
