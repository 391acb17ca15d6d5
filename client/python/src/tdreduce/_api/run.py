"""Takes an exchange from step to step: all of that which is the same for both clients."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Generic

from .._errors import Error
from .._requests.reports import Metrics
from .._transport.exchange import Ahead, Call, Exchange, R, Upload
from .._transport.remote.connection import Attempts
from .session import Session

if TYPE_CHECKING:
    from typing_extensions import Self


class Run(Generic[R]):
    """One method's calls. They share a timeout, while each has its own retries."""

    result: R

    def __init__(self, session: Session, exchange: Exchange[R], caller: object) -> None:
        self._session = session
        self._exchange = exchange
        self._caller = caller
        self._attempts: Attempts | None = None
        self._started: list[tuple[Call, Any]] = []
        self._outcome: Any = None
        self._repeated: Call | Upload | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for _, pending in self._started:
            pending.cancel()
        self._exchange.close()

    def next_step(self) -> Call | Upload | Awaitable[None] | None:
        """What to wait for next, which after a failure may be the same. None at the end."""
        if self._repeated is not None:
            repeated, self._repeated = self._repeated, None
            return repeated
        outcome, self._outcome = self._outcome, None
        try:
            failed = isinstance(outcome, Error)
            step = self._exchange.throw(outcome) if failed else self._exchange.send(outcome)
            while isinstance(step, Metrics | Ahead):
                if isinstance(step, Metrics):
                    self._session._metrics[self._caller] = step
                else:
                    pending = self._session._start(step.call, self.attempts(step.call))
                    self._started.append((step.call, pending))
                step = next(self._exchange)
        except StopIteration as done:
            self.result = done.value
            return None
        if isinstance(step, Call | Upload):
            self.attempts(step).start_over()
        return step

    def take_started(self, call: Call) -> Any:
        """The attempt that an `Ahead` began, if there is one."""
        is_next = self._started and self._started[0][0] is call
        return self._started.pop(0)[1] if is_next else None

    def attempts(self, step: Call | Upload) -> Attempts:
        """The clock starts with the first call."""
        self._attempts = self._attempts or Attempts(self._session._connection, step.timeout)
        return self._attempts

    def succeed(self, reply: bytes) -> None:
        self._outcome = reply

    def fail(self, step: Call | Upload, failure: Any) -> float:
        """Takes the RpcError of an attempt, and gives the seconds to wait before the next step."""
        obstacle = step.obstacle() if isinstance(step, Upload) else None
        try:
            self._session._check_open()
            pause = self.attempts(step).pause_after(failure, obstacle)
        except Error as error:
            self._outcome = error
            return 0
        self._repeated = step
        return pause
