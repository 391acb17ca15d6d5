"""Partial messages, to and from the tuples of the extension module, which has no protobuf."""

import math
import struct
import zlib
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ..._errors import InvalidArgumentError
from ..._inputs.dtypes import DTYPES
from ..._requests.plain import Axes, Interval
from .encode import ENUMS, message_fields
from .schema import DTYPE, SCOPE, Enum, Message, message

_VERSION = 1
_STATE_KINDS = set(Enum("StateKind").numbers.values())
_LISTS = {"f": "float_values", "i": "int_values", "u": "uint_values", "b": "bool_values"}
_WORD, _REAL = struct.Struct("<Q").pack, struct.Struct("<d").pack


def encode_partial(parts: Any) -> bytes:
    reductions, outline, weighted, segments, states = parts
    partial = message("Partial")(
        version=_VERSION,
        reductions=[_write_fields(each, "axes") for each in reductions],
        input=_write_value(outline),
        weighted=weighted,
        segments=segments and _write_fields(segments, "axis"),
    )
    for reduction, keys, kind, tensors in states:
        named = [{"name": name, **_write_value(tensor)} for name, tensor in tensors]
        partial.states.add(reduction=reduction, leaf={"keys": keys}, kind=kind, tensors=named)
        if not keys:
            partial.states[-1].ClearField("leaf")
    elements = [tensor[2] for *_, tensors in states for _, tensor in tensors]
    partial.checksum = _checksum(partial, elements)
    encoded: bytes = partial.SerializeToString()
    return encoded


def decode_partial(encoded: bytes) -> Any:
    """Whether the states suit the reductions is for the engine to say."""
    try:
        partial = message("Partial").FromString(encoded)
    except DecodeError:
        raise InvalidArgumentError("the bytes are not a partial result") from None
    if partial.version != _VERSION:
        raise InvalidArgumentError(
            f"the partial has the unknown version {partial.version}; expected {_VERSION}"
        )
    states = [_read_state(state) for state in partial.states]
    elements = [tensor[2] for *_, tensors in states for _, tensor in tensors]
    if partial.HasField("checksum") and partial.checksum != _checksum(partial, elements):
        raise InvalidArgumentError("the partial is damaged: its contents do not match its checksum")
    if not all(each.op for each in partial.reductions):
        raise InvalidArgumentError("the op of a reduction is not set")
    segments = _read_fields(partial.segments) if partial.HasField("segments") else None
    reductions = [_read_fields(each) for each in partial.reductions]
    return reductions, _read_outline(partial.input), partial.weighted, segments, states


def _write_fields(fields: dict[str, Any], axes: str) -> dict[str, Any]:
    return message_fields(fields | {axes: Axes(**fields[axes])})


def _write_value(value: Any) -> dict[str, Any]:
    first, second, third = value
    if isinstance(first, str):
        return {"tensor": {"dtype": DTYPE.numbers[first], "shape": second, "data": third}}
    entries = [{"key": key, "value": _write_value(entry)} for key, entry in third]
    return {"dict": {"batch_size": first, "dim_names": second, "entries": entries}}


def _read_outline(value: Message) -> Any:
    if value.HasField("tensor"):
        return _read_dtype(value.tensor), value.tensor.shape[:], None
    if not value.HasField("dict"):
        raise InvalidArgumentError("input: has no value; expected a tensor or a dict")
    entries = [(entry.key, _read_outline(entry.value)) for entry in value.dict.entries]
    return value.dict.batch_size[:], value.dict.dim_names[:], entries


def _read_dtype(tensor: Message) -> str:
    if (name := DTYPE.name(tensor.dtype)) not in DTYPES:
        raise InvalidArgumentError("a dtype is not set, or not known")
    return name


def _read_state(state: Message) -> Any:
    if state.kind not in _STATE_KINDS:
        raise InvalidArgumentError("the kind of a state is not set, or not known")
    tensors = [(named.name, _read_tensor(named.tensor)) for named in state.tensors]
    return state.reduction, state.leaf.keys[:], state.kind, tensors


def _read_tensor(tensor: Message) -> Any:
    name, shape = _read_dtype(tensor), tensor.shape[:]
    dtype, data = DTYPES[name], tensor.data
    try:
        if not data and dtype.kind in _LISTS:
            data = np.array(getattr(tensor, _LISTS[dtype.kind])[:], dtype).tobytes()
        if min(shape, default=0) >= 0:
            return name, shape, np.frombuffer(data, f"u{dtype.itemsize}").reshape(shape)
    except (OverflowError, ValueError):
        pass
    raise InvalidArgumentError(f"the elements of a state do not match its shape {shape} of {name}")


def _read_fields(source: Message) -> dict[str, Any]:
    """The fields that are set in a Reduction, a PartialSegments or an Axes, as plain values."""
    fields: dict[str, Any] = {}
    for field, value in source.ListFields():
        name = field.name
        if name in ENUMS or name == "scope":
            fields[name] = ENUMS.get(name, SCOPE).name(value)
        elif name in ("axes", "axis"):
            fields[name] = _read_fields(value) or None
        elif name in ("dims", "leaf_dims", "names"):
            fields[name] = value.values[:]
        elif name == "range":
            fields[name] = Interval(value.low, value.high)
        elif name in ("select", "exclude"):
            fields[name] = [path.keys[:] for path in value]
        else:
            fields["fill_value" if name.endswith("fill_value") else name] = value
    return fields


def _checksum(partial: Message, elements: list[Any]) -> int:
    """As docs/streaming.md defines it."""
    words: list[bytes] = []
    _add_words(partial, words)
    checksum = zlib.crc32(b"".join(words))
    for each in elements:
        checksum = zlib.crc32(each, checksum)
    return checksum


def _add_words(source: Message, words: list[bytes]) -> None:
    for field, values in source.ListFields():
        if field.name in ("checksum", "data", *_LISTS.values()):
            continue
        is_single = isinstance(values, str | int | float) or hasattr(values, "ListFields")
        for value in (values,) if is_single else values:
            words.append(_WORD(field.number))
            if isinstance(value, int):
                words.append(_WORD(value % 2**64))
            elif isinstance(value, float):
                words.append(_REAL(math.nan if math.isnan(value) else value))
            elif isinstance(value, str):
                words += _WORD(len(text := value.encode())), text
            else:
                _add_words(value, words)
    words.append(_WORD(0))
