"""A call in both directions, as one queue of events.

gRPC's blocking API sends on a thread of its own, and another one receives here. So the caller's
thread is free to make messages, and never waits for one direction while the other needs it.
grpc.aio is no help: a write that meets the end of the call replaces its status with INTERNAL.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import grpc

from ..exchange import EventQueue, Exchange

# In each direction. The next message is then ready as soon as one is done with.
_MESSAGES_IN_HAND = 2
_SENT = object()


class Duplex:
    has_ended = False
    failure: grpc.RpcError | None = None

    def __init__(self) -> None:
        self._events = EventQueue()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._unsent = 0
        self._room_to_receive = threading.Semaphore(_MESSAGES_IN_HAND)
        self._call: Future[Any] = Future()

    def start(self, make_call: Callable[[Iterator[bytes]], Any]) -> None:
        """The receiving thread makes the call: after a Ctrl-C in the midst of that, gRPC would
        never close the channel."""
        threading.Thread(target=self._run, args=[make_call], name="tdreduce", daemon=True).start()

    @property
    def can_send(self) -> bool:
        return self._unsent < _MESSAGES_IN_HAND

    @property
    def has_news(self) -> bool:
        return not self._events.is_empty()

    def send(self, message: bytes) -> None:
        self._unsent += 1
        self._outbox.put(message)

    def close_sending(self) -> None:
        self._outbox.put(None)

    def next_event(self) -> Exchange[bytes | None]:
        """A message, or None if one was sent or the call has ended."""
        event = yield self._events
        if isinstance(event, bytes):
            self._room_to_receive.release()
            return event
        if event is _SENT:
            self._unsent -= 1
        elif event is None or isinstance(event, grpc.RpcError):
            self.has_ended, self.failure = True, event
        else:
            raise event
        return None

    def cancel(self) -> None:
        """Ends the call, unless it has ended, and lets both threads go."""
        self._call.add_done_callback(lambda made: made.result().cancel())
        self._outbox.put(None)
        self._room_to_receive.release(_MESSAGES_IN_HAND)

    def _run(self, make_call: Callable[[Iterator[bytes]], Any]) -> None:
        failure = None
        try:
            self._call.set_result(make_call(_requests(self._outbox, self._events)))
            for message in self._call.result():
                self._events.put(message)
                self._room_to_receive.acquire()
        except Exception as error:
            failure = error
        finally:
            self._events.put(failure)


def _requests(outbox: queue.SimpleQueue[bytes | None], events: EventQueue) -> Iterator[bytes]:
    while (message := outbox.get()) is not None:
        yield message
        events.put(_SENT)
