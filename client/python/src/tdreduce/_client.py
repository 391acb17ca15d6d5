"""The two clients: all that differs between blocking and asyncio."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, Any

import grpc

from ._connection import Attempts
from ._errors import InvalidArgumentError
from ._exchange import Call, Exchange, R
from ._expression_operations import ExpressionOperations
from ._index_operations import IndexOperations
from ._operations import Operations
from ._order_operations import OrderOperations

if TYPE_CHECKING:
    from typing_extensions import Self


class Client(Operations, OrderOperations, IndexOperations, ExpressionOperations):
    """A connection to a tdreduce server, which threads may share.

    Each op takes a tensor of NumPy, torch, TensorFlow or JAX, a nested list, a TensorDict, a
    tensorclass, or nested dicts and namedtuples of these, and returns the same kind. The ops share
    these arguments:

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
        broadcast to the batch size if it has no more dims than that, and otherwise to each leaf. A
        dict gives each key its own.
    weights: For sum, mean, var and std: how often each element counts, laid out like `mask`. For
        a tensor and one `axis`, 1-D weights lie along that axis, as in `np.average`.
    skip_nan: Leaves NaN elements out.
    fill_value: The result where no element is left.
    dtype: The dtype that the result is rounded to, in any library's spelling.
    key_transform: Renames each key of the result, at every level. A tuple adds nesting.
    select, exclude: A key, a tuple that is a path of keys, or a list of these. What is left out is
        not sent.
    batch_size, names: The batch dims of a plain dict, and their names.
    device: "cpu" or "cuda", in place of the server's choice.
    timeout: Seconds for this call, in place of the client's.
    validate_only: Sends shapes but no elements, and returns a `TensorSpec` for each tensor.
        `last_metrics` then gives the workspace that the call would need.
    """

    _grpc = grpc

    def close(self) -> None:
        """Closes the connection, and cancels the calls in flight."""
        if channel := self._detach_channel():
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, exchange: Exchange[R], caller: object) -> R:
        reply: Any = None
        while True:
            try:
                call = self._advance(exchange, reply, caller)
            except StopIteration as done:
                result: R = done.value
                return result
            reply = self._send(call)

    def _send(self, call: Call) -> Any:
        attempts = Attempts(self._connection, call.timeout)
        while True:
            try:
                return self._attempt(call, attempts)
            except grpc.RpcError as failure:
                self._check_open()
                time.sleep(attempts.pause_after(failure))


class AsyncClient(Operations, OrderOperations, IndexOperations, ExpressionOperations):
    """`Client` for asyncio: the same methods, to be awaited.

    It belongs to the event loop of its first call. Cancelling a task cancels its call.
    """

    _grpc = grpc.aio
    _loop: asyncio.AbstractEventLoop | None = None

    async def close(self) -> None:
        """Closes the connection, and cancels the calls in flight."""
        if channel := self._detach_channel():
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _run(self, exchange: Exchange[R], caller: object) -> R:
        reply: Any = None
        while True:
            try:
                call = self._advance(exchange, reply, caller)
            except StopIteration as done:
                result: R = done.value
                return result
            reply = await self._send(call)

    async def _send(self, call: Call) -> Any:
        self._loop = self._loop or asyncio.get_running_loop()
        if self._loop is not asyncio.get_running_loop():
            raise InvalidArgumentError(
                "an AsyncClient belongs to the event loop of its first call; "
                "make one for each asyncio.run"
            )
        attempts = Attempts(self._connection, call.timeout)
        while True:
            try:
                return await self._attempt(call, attempts)
            except grpc.RpcError as failure:
                self._check_open()
                await asyncio.sleep(attempts.pause_after(failure))
