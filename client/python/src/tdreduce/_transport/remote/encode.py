"""Turns plain requests into messages."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._inputs.frameworks import SERVER
from ..._inputs.tree import Leaf, Tree, leaves
from ..._requests.plain import (
    Axes,
    EvaluateRequest,
    GraphNode,
    Interval,
    MergeRequest,
    ReduceRequest,
    ReductionSpec,
    Request,
    Samples,
    ScatterRequest,
)
from ..interface import Settings, StreamRequest
from .draft import Draft
from .schema import (
    DEVICE,
    DTYPE,
    FILL,
    FUNCTION,
    INDEX_KIND,
    INTERPOLATION,
    OP,
    OPERAND_LAYOUT,
    SCOPE,
    Message,
    message,
)

# The enum of each field that has one, by the field's name.
ENUMS = {
    "op": OP,
    "dtype": DTYPE,
    "output_dtype": DTYPE,
    "interpolation": INTERPOLATION,
    "mask_layout": OPERAND_LAYOUT,
    "weights_layout": OPERAND_LAYOUT,
    "function": FUNCTION,
    "fill": FILL,
}
_DEFAULTS = ReductionSpec("", "", Axes())


class Outgoing:
    """A request or a chunk whose tensors have yet to be laid out."""

    def __init__(
        self, field: str, rest: Message, trees: Mapping[str, Tree], apart: Sequence[Leaf] = ()
    ) -> None:
        """`trees` is in the order of the fields' numbers. Tensors `apart` have no field at all."""
        self.field = field
        """Its place in a ComputeRequest."""
        self.rest = rest
        tensors = [*apart, *(leaf for tree in trees.values() for leaf in leaves(tree))]
        self.tensors = [leaf for leaf in tensors if leaf.framework is not SERVER]
        """The tensors that the server may ask for, which it does by their positions here."""
        self.names_files = len(self.tensors) < len(tensors)
        self.tensor_bytes = sum(leaf.nbytes for leaf in self.tensors)
        self._trees = trees
        self._can_be_whole = not apart

    def whole(self, most_bytes: int) -> Draft | None:
        """The message with its elements, or None if it would then be over `most_bytes`."""
        if self.tensor_bytes > most_bytes or not self._can_be_whole:
            return None
        draft = Draft(self.rest, self._trees, with_elements=True)
        return draft if draft.size <= most_bytes else None

    def outline(self) -> Draft:
        return Draft(self.rest, self._trees, with_elements=False)


def encode_request(request: Request, settings: Settings) -> Outgoing:
    options = _call_options(settings)
    match request:
        case ReduceRequest():
            return _reduce(request, options)
        case ScatterRequest():
            rest = message("ScatterReduceRequest")(
                options=options,
                op=OP.numbers[request.op],
                dim=request.dim,
                index_shape=request.index_shape,
                exclude_self=request.exclude_self,
            )
            trees = {"input": request.input, "index": request.index, "src": request.src}
            return Outgoing("scatter_reduce", rest, trees)
        case EvaluateRequest():
            rest = message("EvaluateRequest")(
                options=options,
                nodes=[_node(node) for node in request.nodes],
                outputs=request.outputs,
                backward=request.backward and dataclasses.asdict(request.backward),
            )
            return Outgoing("evaluate", rest, {"inputs": request.inputs})
        case MergeRequest():
            return _merge(request, options)


def encode_header(request: StreamRequest, settings: Settings) -> bytes:
    header = message("StreamHeader")(
        reductions=[_reduction(each) for each in request.reductions],
        options=_call_options(settings),
        return_partial=request.return_partial,
    )
    encoded: bytes = message("ComputeRequest")(stream=header).SerializeToString()
    return encoded


def encode_chunk(chunk: Samples) -> Outgoing:
    return Outgoing("chunk", message("StreamChunk")(), {"input": chunk.input, **chunk.operands()})


def _call_options(settings: Settings) -> dict[str, Any]:
    return {
        "device": DEVICE.numbers[settings.device] if settings.device else 0,
        "validate_only": settings.validate_only,
        "return_layouts": settings.return_layouts,
    }


def _reduce(request: ReduceRequest, options: Mapping[str, Any]) -> Outgoing:
    trees = {"input": request.samples.input, **request.samples.operands()}
    fields = {
        "reductions": [_reduction(each) for each in request.reductions],
        "options": options,
        "return_partial": request.return_partial,
    }
    if (segments := request.segments) is None:
        return Outgoing("reduce", message("ReduceRequest")(**fields), trees)
    rest = message("SegmentReduceRequest")(
        axis=_axes(segments.axis),
        num_segments=segments.num_segments,
        index_kind=INDEX_KIND.numbers[segments.index_kind] if segments.index_kind else 0,
        **fields,
    )
    return Outgoing("segment_reduce", rest, trees | {"index": segments.index})


def _merge(request: MergeRequest, options: Mapping[str, Any]) -> Outgoing:
    merge = message("MergePartialsRequest")(
        dim=request.dim, options=options, return_partial=request.return_partial
    )
    if request.fill_values:
        merge.reductions.extend(
            message("Partial").FromString(bytes(request.partials[-1])).reductions
        )
        for each in merge.reductions:
            if each.name in request.fill_values:
                each.MergeFrom(message("Reduction")(**_fill(request.fill_values[each.name])))
    rest = message("MergeOutline")(request=merge, partial_sizes=map(len, request.partials))
    partials = [Leaf.of(np.frombuffer(bytes(each), np.uint8)) for each in request.partials]
    return Outgoing("merge", rest, {}, partials)


def _node(node: GraphNode) -> Message:
    return message("Node")(name=node.name, **{node.kind: message_fields(node.fields)})


def _reduction(spec: ReductionSpec) -> dict[str, Any]:
    items = zip(spec._fields, spec, _DEFAULTS, strict=True)
    return message_fields({name: value for name, value, default in items if value != default})


def message_fields(plain: Mapping[str, Any]) -> dict[str, Any]:
    """Plain fields as protobuf's constructors take them. Those that are None are left out."""
    fields: dict[str, Any] = {}
    for name, value in plain.items():
        if value is None:
            continue
        if name in ENUMS:
            fields[name] = ENUMS[name].numbers[value]
        elif isinstance(value, Axes):
            fields[name] = _axes(value)
        elif isinstance(value, ReductionSpec):
            fields[name] = _reduction(value)
        elif isinstance(value, Interval):
            fields[name] = value._asdict()
        elif name in ("select", "exclude"):
            fields[name] = [{"keys": path} for path in value]
        elif name == "fill_value":
            fields |= _fill(value)
        else:
            fields[name] = value
    return fields


def _axes(axes: Axes) -> dict[str, Any]:
    if axes.scope:
        return {"scope": SCOPE.numbers[axes.scope]}
    return {name: {"values": own} for name, own in zip(axes._fields, axes, strict=True) if own}


def _fill(value: float | int) -> dict[str, float | int]:
    if isinstance(value, int):
        return {"int_fill_value" if value < 0 else "uint_fill_value": value}
    return {"fill_value": value}
