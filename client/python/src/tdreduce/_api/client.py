"""The two clients: all that differs between blocking and asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import grpc

from .._errors import InvalidArgumentError
from .._transport.exchange import Call, Exchange, R, Upload, current_caller
from .._transport.remote.connection import Attempts
from .expression_operations import ExpressionOperations
from .index_operations import IndexOperations
from .operations import Operations
from .order_operations import OrderOperations
from .run import Run
from .stream_operations import StreamOperations

if TYPE_CHECKING:
    from typing_extensions import Self

# Besides the one being made. The next is then ready when gRPC has sent one.
_MESSAGES_IN_HAND = 1


class Client(Operations, OrderOperations, IndexOperations, StreamOperations, ExpressionOperations):
    """A connection to a tdreduce server, which threads may share.

    Each op takes a tensor of NumPy, torch, TensorFlow or JAX, a nested list, a TensorDict, a
    tensorclass, or nested dicts and namedtuples of these, and returns the same kind. A large input
    is sent in pieces, and a Dask array gives a lazy one. The ops share these arguments:

    dim: The dims to reduce; None and () mean all. For a dict with a batch size they are batch dims,
        by position or name, or "batch" or "feature". For a plain dict without one they are each
        leaf's own.
    axis: As `dim`, but () reduces nothing, as in NumPy.
    leaf_dim: Any dims of each leaf, whatever the batch size.
    keepdim, keepdims: Keeps each reduced dim, with size 1.
    reduce: Reduces all leaves together into one tensor.
    negative_dim: With `reduce`, whether negative dims count from the end of each "leaf" (the
        default) or of the "batch" dims.
    group_depth: Gives one result for each group of leaves whose key paths begin with the same this
        many keys. `group_separator`, such as ".", splits the keys of a flat dict first.
    mask, where: Elements where it is zero or false are left out, even NaN ones. A tensor is
        matched with the batch size if it has no more dims than that, and otherwise with each leaf.
        With fewer dims, `mask` lies along the last, the first or the reduced ones, and is refused
        if that is ambiguous; `where` lies along the last, as in NumPy. A dict gives each key its
        own.
    weights: For sum, mean, var and std: how often each element counts, laid out like `mask`. With
        `axis` they lie along those dims, as in `np.average`. Unless they are whole numbers, var
        and std need a `correction`.
    skip_nan: Leaves NaN elements out.
    fill_value: The result where no element is left.
    dtype: The dtype that the result is rounded to, in any library's spelling.
    key_transform: Renames each key of the result, at every level. A tuple adds nesting.
    select, exclude: A key, a tuple that is a path of keys, or a list of these. What is left out is
        not sent.
    batch_size, names: The batch dims of a plain dict, and their names.
    device: "cpu" or "cuda", in place of the server's choice.
    timeout: Seconds for this call, all its pieces together, in place of the client's.
    progress: Shows a bar on stderr while a large input is sent.
    validate_only: Sends shapes but no elements, and returns a `TensorSpec` for each tensor.
        `last_metrics` then gives the workspace that the call would need.
    """

    _grpc = grpc

    def close(self) -> None:
        """Closes the connection, and cancels the calls in flight."""
        for channel in self._detach_channels().values():
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, exchange: Exchange[R], caller: object) -> R:
        with Run(self, exchange, caller) as run:
            while (step := run.next_step()) is not None:
                assert isinstance(step, Call | Upload)
                outcome = self._try(step, run)
                if isinstance(outcome, bytes):
                    run.succeed(outcome)
                elif pause := run.fail(step, outcome):
                    time.sleep(pause)
            return run.result

    def _try(self, step: Call | Upload, run: Run[Any]) -> Any:
        """The reply or the RpcError."""
        if isinstance(step, Upload):
            return self._upload(step, run.attempts(step))
        if (pending := run.take_started(step)) is not None:
            return self._outcome(pending)
        try:
            return self._method(step, run.attempts(step))(step.request)
        except grpc.RpcError as failure:
            return failure

    def _start(self, call: Call, attempts: Attempts) -> Any:
        return self._method(call, attempts, future=True)(call.request)

    def _upload(self, upload: Upload, attempts: Attempts) -> Any:
        room = threading.Semaphore(_MESSAGES_IN_HAND)
        with self._open_upload(upload, attempts, room.release) as (pending, put):
            for message in upload.messages():
                if isinstance(message, Generator):
                    self._run(message, current_caller())
                    continue
                put(message)
                room.acquire()
                if pending.done():
                    break
            put(None)
            return self._outcome(pending)


class AsyncClient(
    Operations, OrderOperations, IndexOperations, StreamOperations, ExpressionOperations
):
    """`Client` for asyncio: the same methods, to be awaited.

    It belongs to the event loop of its first call. Cancelling a task cancels its call.
    """

    _grpc = grpc.aio
    _loop: asyncio.AbstractEventLoop | None = None

    async def close(self) -> None:
        """Closes the connection, and cancels the calls in flight."""
        for api, channel in self._detach_channels().items():
            await (asyncio.to_thread(channel.close) if api is grpc else channel.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _run(self, exchange: Exchange[R], caller: object) -> R:
        self._loop = self._loop or asyncio.get_running_loop()
        if self._loop is not asyncio.get_running_loop():
            raise InvalidArgumentError(
                "an AsyncClient belongs to the event loop of its first call; "
                "make one for each asyncio.run"
            )
        with Run(self, exchange, caller) as run:
            while (step := run.next_step()) is not None:
                if not isinstance(step, Call | Upload):
                    await step
                elif isinstance(outcome := await self._try(step, run), bytes):
                    run.succeed(outcome)
                elif pause := run.fail(step, outcome):
                    await asyncio.sleep(pause)
            return run.result

    async def _try(self, step: Call | Upload, run: Run[Any]) -> Any:
        if isinstance(step, Upload):
            return await self._upload(step, run.attempts(step))
        try:
            return await (run.take_started(step) or self._start(step, run.attempts(step)))
        except grpc.RpcError as failure:
            return failure

    def _start(self, call: Call, attempts: Attempts) -> Any:
        return self._method(call, attempts)(call.request)

    async def _upload(self, upload: Upload, attempts: Attempts) -> Any:
        loop, room = asyncio.get_running_loop(), asyncio.Semaphore(_MESSAGES_IN_HAND)

        def make_room() -> None:
            with contextlib.suppress(RuntimeError):  # The loop may end before a cancelled call.
                loop.call_soon_threadsafe(room.release)

        with self._open_upload(upload, attempts, make_room) as (pending, put):
            for message in upload.messages():
                if isinstance(message, Generator):
                    await self._run(message, current_caller())
                    continue
                if not isinstance(message, bytes):
                    await message
                    continue
                put(message)
                await room.acquire()
                if pending.done():
                    break
            put(None)
            while not pending.done():
                await room.acquire()
            return self._outcome(pending)
