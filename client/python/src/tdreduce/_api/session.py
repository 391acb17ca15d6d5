"""The state of a client: its transport, and the metrics of its latest calls."""

from __future__ import annotations

import copy
import functools
import os
import weakref
from typing import TYPE_CHECKING, Literal

from .._errors import InvalidArgumentError
from .._inputs.options import CallOptions, integer, seconds
from .._requests.reports import Metrics
from .._transport.credentials import Credentials, Tls
from .._transport.exchange import Report
from .._transport.interface import Transport
from .._transport.local.transport import LocalTransport
from .call import Call, read_device
from .operation import current_caller

if TYPE_CHECKING:
    from typing_extensions import Self


class Session:
    def __init__(
        self,
        address: str | None = None,
        *,
        timeout: float | None = None,
        retries: int = 4,
        ping_interval: float | None = 10,
        tls: Tls | bool = False,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        allow_insecure_token: bool | None = None,
    ) -> None:
        """Connects at the first call.

        Args:
            address: HOST:PORT, or any gRPC target. Calls take turns among the hosts that a name
                resolves to. The default is $TDREDUCE_SERVER, or else 127.0.0.1:50051.
            timeout: Seconds for each call, retries included. None waits without end.
            retries: How often to repeat a call that finds the server unreachable or busy.
            ping_interval: Seconds between the pings that notice a dead or frozen server during a
                call. Raise it for a proxy that refuses frequent pings; None sends none.
            tls: True trusts the public authorities; a `Tls` names other files.
            token: A bearer token, by default $TDREDUCE_TOKEN. It needs `tls`, unless the address is
                loopback or a Unix socket.
            token_file: The file that holds the token.
            allow_insecure_token: Sends the token to any address without `tls`, as behind a service
                mesh. The default is whether $TDREDUCE_ALLOW_INSECURE_TOKEN is 1.
        """
        # Here, since they import grpcio and protobuf.
        from .._transport.remote.channel import Channel
        from .._transport.remote.transport import RemoteTransport

        credentials = Credentials(tls, token, token_file)
        channel = Channel(address, credentials, allow_insecure_token, ping_interval)
        self.__setstate__((RemoteTransport(channel, retries), seconds("timeout", timeout)))

    @classmethod
    def local(
        cls,
        threads: int | None = None,
        max_memory_mb: int | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        *,
        timeout: float | None = None,
    ) -> Self:
        """A client that computes in this process, on arrays where they lie.

        Args:
            threads: The most that compute at once. The default is $TDREDUCE_NUM_THREADS, or else
                $OMP_NUM_THREADS, or else the CPUs that the process may use.
            max_memory_mb: The most MiB that one call takes beside its inputs and results. The
                default is half the machine's memory, or three quarters of the cgroup's limit.
            device: With "auto", tensors on a GPU are reduced there and all others on the CPU.
            timeout: Seconds for each call. None waits without end.
        """
        transport = LocalTransport(
            None if threads is None else _positive("threads", threads),
            0 if max_memory_mb is None else _positive("max_memory_mb", max_memory_mb) << 20,
            read_device(device),
        )
        transport.start()
        return cls._of(transport, timeout)

    @classmethod
    def _of(cls, transport: Transport, timeout: float | None = None) -> Self:
        client = cls.__new__(cls)
        client.__setstate__((transport, seconds("timeout", timeout)))
        return client

    def __getstate__(self) -> tuple[Transport, float]:
        """A pickled client is its settings, with secrets named by file or variable."""
        return copy.deepcopy(self._transport), self._timeout  # So copy.copy shares no connection.

    def __setstate__(self, state: tuple[Transport, float]) -> None:
        self._transport, self._timeout = state
        self._metrics: weakref.WeakKeyDictionary[object, Metrics] = weakref.WeakKeyDictionary()

    def __repr__(self) -> str:
        is_local = isinstance(self._transport, LocalTransport)
        return type(self).__name__ + (".local()" if is_local else f"({self.address!r})")

    @property
    def address(self) -> str:
        """Where calls go: a gRPC target, or "local"."""
        return self._transport.address

    @property
    def last_metrics(self) -> Metrics | None:
        """The cost of the last to finish of the reductions that this thread or task asked for."""
        return self._metrics.get(current_caller())

    def _call(self, options: CallOptions) -> Call:
        return Call(self._transport, self._timeout, options)

    def _reporter(self, caller: object) -> Report:
        return functools.partial(self._metrics.__setitem__, caller)


def _positive(name: str, value: int) -> int:
    if not 0 < (number := integer(name, value)) < 2**31:
        raise InvalidArgumentError(f"{name} must be a positive 32-bit integer, not {value!r}")
    return number
