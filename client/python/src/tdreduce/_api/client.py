"""The two clients: all that differs between blocking and asyncio."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from .._inputs.options import Dim, StatsOptions
from .._requests.reductions import Ops
from .._transport.exchange import Exchange, R, run_async, run_blocking
from .accumulator import Accumulator, AsyncAccumulator
from .describe import DescribeOperations
from .distribution_operations import DistributionOperations
from .expression_operations import ExpressionOperations
from .index_operations import IndexOperations
from .operation import Awaits, Blocks
from .operations import Operations
from .order_operations import OrderOperations
from .partial import Partial
from .stream_operations import StreamOperations

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class _Methods(
    Operations,
    OrderOperations,
    DistributionOperations,
    IndexOperations,
    StreamOperations,
    ExpressionOperations,
    DescribeOperations,
):
    pass


class Client(_Methods, Blocks):
    """A connection to a tdreduce server, or with `Client.local` the engine. Threads may share it.

    Each op takes a tensor of NumPy, torch, TensorFlow or JAX, a nested list, a TensorDict, a
    tensorclass, or nested dicts and namedtuples of these, and returns the same kind. It may
    have any size, and a Dask array gives a lazy one. Tables, and the arrays of xarray, h5py and
    zarr, are read part by part. The ops share these arguments:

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
        own. A string or a tuple of keys names an entry of the input, which then is not reduced.
    weights: For sum and the moments, such as mean and var: how often each element counts, laid out
        like `mask`. With `axis` they lie along those dims, as in `np.average`. Unless they are
        whole numbers, var, std and cov need a `correction`.
    reverse: For the running ops, such as cumsum: runs from the last element to the first.
    reset: For the running ops: where it is true they start over, so that nothing which they have
        passed reaches that element. It is laid out like `mask`.
    skip_nan: Leaves NaN elements out.
    fill_value: The result where no element is left.
    dtype: The dtype that the result is rounded to, in any library's spelling.
    key_transform: Renames each key of the result, at every level. A tuple adds nesting.
    select, exclude: A key, a tuple that is a path of keys, a dotted name, a pattern with * and ?,
        or a list of these. An exact key wins. What is left out is not sent.
    out: Tensors of NumPy or torch, laid out like the result. They are overwritten and returned.
    batch_size, names: The batch dims of a plain dict, and their names.
    device: "cpu" or "cuda", in place of the server's choice.
    timeout: Seconds for this call, retries included, in place of the client's.
    progress: Shows a bar on stderr while a large input is sent.
    traceparent: The W3C header of the caller's trace, which the server puts in its log line.
    validate_only: Sends shapes but no elements, and returns a `TensorSpec` for each tensor.
        `last_metrics` then gives the workspace that the call would need.
    """

    def accumulator(
        self,
        ops: Ops,
        dim: Dim = None,
        keepdim: bool = False,
        *,
        resume: Partial | None = None,
        **options: Unpack[StatsOptions],
    ) -> Accumulator:
        """`stream` for batches that are pushed in, by a forward hook or a training loop.

        The ops must be mergeable, and reduce dim 0. `resume` is what an earlier accumulator's
        `partial()` gave. Between updates, a server holds nothing.
        """
        return Accumulator(self, ops, dim, keepdim, resume, options)

    def close(self) -> None:
        """Closes the connection, and cancels the calls in flight."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, exchange: Exchange[R], caller: object) -> R:
        return run_blocking(exchange, self._reporter(caller))


class AsyncClient(_Methods, Awaits):
    """`Client` for asyncio: the same methods, to be awaited. Cancelling a task cancels its call."""

    def accumulator(
        self,
        ops: Ops,
        dim: Dim = None,
        keepdim: bool = False,
        *,
        resume: Partial | None = None,
        **options: Unpack[StatsOptions],
    ) -> AsyncAccumulator:
        """As `Client.accumulator`. It is the accumulator's methods that are awaited."""
        return AsyncAccumulator(self, ops, dim, keepdim, resume, options)

    async def close(self) -> None:
        """Closes the connection, and cancels the calls in flight."""
        await asyncio.to_thread(self._transport.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _run(self, exchange: Exchange[R], caller: object) -> R:
        return await run_async(exchange, self._reporter(caller))
