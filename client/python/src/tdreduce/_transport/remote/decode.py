"""Turns the server's messages into plain replies and reports."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from ..._errors import InvalidArgumentError
from ..._inputs.containers import Batch
from ..._inputs.dtypes import DTYPES
from ..._inputs.frameworks import TensorSpec
from ..._requests.plain import Dims, LeafLayout, Reply, Result, ResultDict
from ..._requests.reports import Capabilities, DeviceInfo, Limits, Metrics
from .framing import WIRE_DTYPES, ProtocolError
from .schema import DEVICE, DTYPE, FALLBACK_REASON, OP, Message, message

_Report = TypeVar("_Report", Metrics, DeviceInfo, Limits, Capabilities)


def parse(name: str, encoded: bytes | memoryview) -> Message:
    try:
        return message(name).FromString(bytes(encoded))
    except DecodeError:
        raise ProtocolError(f"it sent bytes that are no {name}") from None


def read_reply(response: Message, *, with_elements: bool) -> Reply:
    """The response of a unary call."""
    results = read_results(response.results, _read_array if with_elements else read_spec)
    layouts = read_layouts(getattr(response, "layouts", ()))
    return Reply(read_metrics(response.metrics), results, layouts=layouts)


def read_results(
    results: Iterable[Message], read_tensor: Callable[[Message], Any]
) -> dict[str, Result]:
    """`read_tensor` is given the tensors in their order."""

    def read(value: Message) -> Result:
        if value.HasField("tensor"):
            return read_tensor(value.tensor)
        own = value.dict
        batch = Batch(tuple(own.batch_size), tuple(name or None for name in own.dim_names))
        return ResultDict(batch, {entry.key: read(entry.value) for entry in own.entries})

    return {result.name: read(result.value) for result in results}


def read_dtype(tensor: Message) -> str:
    if (name := DTYPE.name(tensor.dtype)) not in DTYPES:
        raise ProtocolError(f"a result has the unknown dtype {name}")
    return name


def read_spec(tensor: Message) -> TensorSpec:
    return TensorSpec(tensor.shape[:], read_dtype(tensor))


def _read_array(tensor: Message) -> NDArray[Any]:
    dtype = read_dtype(tensor)
    try:
        # A slice of the shape is several times faster than iterating over it.
        sent = np.frombuffer(tensor.data, WIRE_DTYPES[dtype]).reshape(tensor.shape[:])
    except ValueError:
        raise ProtocolError("a result's elements do not match its shape") from None
    return sent.astype(DTYPES[dtype])  # The copy is writable, and in the machine's byte order.


def read_layouts(layouts: Iterable[Message]) -> list[LeafLayout]:
    def read(lists: Iterable[Message]) -> list[Dims]:
        return [tuple(dims.values) for dims in lists]

    return [
        LeafLayout(*(read(getattr(each, name)) for name in LeafLayout._fields)) for each in layouts
    ]


def read_partial_ops(encoded: bytes) -> dict[str, str]:
    """The op of each reduction, by name. Whether the partial is sound is for the engine to say."""
    try:
        partial = message("Partial").FromString(encoded)
    except DecodeError:
        partial = None
    if partial is None or not partial.version:
        raise InvalidArgumentError("the bytes are not a partial result, or are cut short")
    return {each.name: OP.name(each.op) for each in partial.reductions}


def read_metrics(metrics: Message) -> Metrics:
    reason = metrics.fallback_reason
    return _copy(
        Metrics,
        metrics,
        device=DEVICE.name(metrics.device),
        fallback_reason=FALLBACK_REASON.name(reason) if reason else None,
    )


def read_capabilities(response: Message) -> Capabilities:
    return _copy(
        Capabilities,
        response,
        devices=tuple(
            _copy(DeviceInfo, info, device=DEVICE.name(info.device)) for info in response.devices
        ),
        ops=tuple(map(OP.name, response.ops)),
        dtypes=tuple(map(DTYPE.name, response.dtypes)),
        limits=_copy(Limits, response.limits),
    )


def _copy(report: type[_Report], source: Message, **converted: Any) -> _Report:
    fields = {field.name: getattr(source, field.name) for field in dataclasses.fields(report)}
    return report(**fields | converted)
