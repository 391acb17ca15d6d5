"""What a server tells about a call and about itself."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Metrics:
    """What a call cost on the server."""

    device: str
    """The device that gave the results, or with `validate_only` would: "cpu" or "cuda"."""
    fallback_reason: str | None
    """Why work meant for the GPU ran on the CPU, such as "out_of_memory"."""
    fallback_detail: str
    input_bytes: int
    output_bytes: int
    workspace_bytes: int
    """Scratch memory on the host and the device together."""
    queue_seconds: float
    decode_seconds: float
    transfer_seconds: float
    """Copies to and from the GPU, which may overlap the compute time."""
    compute_seconds: float
    read_bytes: int = 0
    """From files on the server, headers and further passes included."""
    read_seconds: float = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """A device that the server has found."""

    device: str
    name: str
    """The GPU's model, or the instruction set in use on the CPU."""
    healthy: bool
    problem: str
    """Why it takes no work, if it does not."""
    threads: int
    memory_bytes: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that one call may hold."""

    max_message_bytes: int
    max_memory_bytes: int
    max_entries: int
    max_result_entries: int
    max_depth: int
    max_rank: int
    max_key_bytes: int
    max_reductions: int
    max_quantiles: int
    max_nodes: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a server runs on and accepts."""

    version: str
    devices: tuple[DeviceInfo, ...]
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    limits: Limits
    has_data_root: bool = False
    """Whether it takes a `ServerPath`."""


def add_metrics(first: Metrics, second: Metrics) -> Metrics:
    """The cost of two calls, one after the other, that served one method."""
    sums = {
        field.name: getattr(first, field.name) + getattr(second, field.name)
        for field in dataclasses.fields(Metrics)
        if field.name.endswith(("put_bytes", "read_bytes", "_seconds"))
    }
    return dataclasses.replace(
        first if first.fallback_reason else second,
        device=second.device if first.device == "cpu" else first.device,
        workspace_bytes=max(first.workspace_bytes, second.workspace_bytes),
        **sums,
    )
