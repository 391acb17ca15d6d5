"""What the front end needs of a transport."""

import dataclasses
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from .._inputs.server_paths import ServerDict, ServerPath, ServerTensor
from .._requests.plain import ReductionSpec, Reply, Request, Samples
from .._requests.reports import Capabilities
from .exchange import Exchange
from .progress import ProgressBar


class Deadline:
    """One timeout for all the calls, attempts and pauses of a method. It may be infinite."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._end = time.monotonic() + timeout

    def seconds_left(self) -> float:
        return self._end - time.monotonic()


class Settings(NamedTuple):
    """How a request is run."""

    deadline: Deadline
    device: str | None = None
    validate_only: bool = False
    return_layouts: bool = False
    traceparent: str | None = None
    progress: ProgressBar = ProgressBar(enabled=False)


class Chunks(Protocol):
    """The rows of a stream."""

    @property
    def can_rewind(self) -> bool: ...

    def rewind(self) -> None: ...

    def next(self) -> Exchange[Samples | None]:
        """None at the end. It may overwrite the elements of the chunk before."""


@dataclasses.dataclass(slots=True)
class StreamRequest:
    chunks: Chunks
    reductions: Sequence[ReductionSpec]
    return_partial: bool


class Transport(Protocol):
    """Threads share one, and it pickles as its settings.

    It reads tensors only on the thread that drives the exchange, whose state they may depend on.
    What reading raises reaches the caller as it is; its own failures are `tdreduce.Error`s.
    """

    address: str

    def capabilities(self, settings: Settings) -> Exchange[Capabilities]: ...

    def inspect(self, path: ServerPath, settings: Settings) -> Exchange[ServerTensor | ServerDict]:
        """What stands for the files in requests. `path` has no key."""

    def compute(self, request: Request, settings: Settings) -> Exchange[Reply]: ...

    def stream(self, request: StreamRequest, settings: Settings) -> Exchange[Reply]: ...

    def close(self) -> None:
        """Cancels the calls in flight, and refuses further ones."""
