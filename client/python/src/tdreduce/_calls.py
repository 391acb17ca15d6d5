"""The RPCs that compute, each from the caller's objects to the caller's objects."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._decode import Decoder
from ._encode import encode_request
from ._errors import InvalidArgumentError
from ._exchange import Call, Exchange
from ._operands import read_index, read_operand, read_weighting, unexpanded
from ._options import (
    CallOptions,
    Dim,
    Options,
    SameShapeOptions,
    ScatterOptions,
    SegmentOptions,
    StatsOptions,
    check_flags,
    check_options,
    integer,
)
from ._reduction import Question, Reduction, Segments, axes, dim_options, normalize, pose
from ._reports import read_metrics
from ._schema import DEVICE, OP, Message, message
from ._tree import Leaf, Tree, read_tree

_SCATTER_OPS = {op: op for op in ("sum", "prod", "mean", "amax", "amin")}
_SCATTER_OPS |= {"multiply": "prod", "max": "amax", "min": "amin"}


def reduce_call(
    data: Any,
    reductions: Mapping[str, Reduction],
    dim: Dim,
    keepdim: bool,
    options: Options | SameShapeOptions,
) -> Exchange[dict[str, Any]]:
    """Gives the results by name. `dim`, `keepdim` and `options` are shared by the reductions."""
    check_options(options, StatsOptions, keepdim=keepdim)
    shared = normalize({"dim": dim, "keepdim": keepdim or None, **options})
    tree = read_tree(data, options)
    questions = pose(reductions, shared, tree)
    inputs = {"input": tree, **read_weighting(shared, tree)}
    return (yield from _ask("Reduce", questions, {}, inputs, options))


def segment_call(
    src: Any,
    index: Any,
    reductions: Mapping[str, Reduction],
    num_segments: int | None,
    dim: Dim,
    options: SegmentOptions,
) -> Exchange[dict[str, Any]]:
    check_options(options, SegmentOptions)
    shared = normalize({"dim": dim, **options})
    tree = read_tree(src, options)
    rows = read_index(index)
    inputs = {"input": tree, "index": rows, **read_weighting(shared, tree)}
    fields, _, questions = pose_segments(reductions, shared, tree, rows, num_segments)
    return (yield from _ask("SegmentReduce", questions, fields, inputs, options))


def pose_segments(
    reductions: Mapping[str, Reduction],
    shared: Mapping[str, Any],
    tree: Tree,
    rows: Leaf,
    num_segments: int | None,
) -> tuple[dict[str, Any], Message, list[Question]]:
    """The request's own fields, the Axes along which the rows lie, and the questions."""
    fields: dict[str, Any] = {}
    if num_segments is not None:
        fields["num_segments"] = integer("num_segments", num_segments)
    # The dim belongs to the request. The reductions must name none, which is what dim=() sends.
    if along := dim_options(shared):
        fields["axis"] = axes("sum", along, tree, pooled=False)
    shared = {option: value for option, value in shared.items() if option not in along}
    axis = message("Axes")(**fields.get("axis", {"leaf_dims": {"values": [0]}}))
    return fields, axis, pose(reductions, shared | {"dim": ()}, tree, Segments(axis, rows))


def scatter_call(
    target: Any,
    dim: int,
    index: Any,
    src: Any,
    op: str,
    include_self: bool,
    options: ScatterOptions,
) -> Exchange[Any]:
    check_options(options, ScatterOptions)
    fields = scatter_fields(dim, op, include_self)
    tree = read_tree(target, options)
    full_index = read_index(index)
    sent_index = unexpanded(full_index)
    if sent_index is not full_index:
        fields["index_shape"] = full_index.shape
    inputs = {"input": tree, "index": sent_index, "src": read_operand("src", src, tree)}
    reply = yield from exchange("ScatterReduce", fields, inputs, options)
    decoder = Decoder(with_elements=not options.get("validate_only"))
    return decoder.value(reply.results[0].value, tree)


def scatter_fields(dim: int, op: str, include_self: bool) -> dict[str, Any]:
    check_flags(include_self=include_self)
    if not isinstance(op, str) or op not in _SCATTER_OPS:
        raise InvalidArgumentError(f"reduce must be one of {', '.join(_SCATTER_OPS)}, not {op!r}")
    return {
        "op": OP.numbers[_SCATTER_OPS[op]],
        "dim": integer("dim", dim),
        "exclude_self": include_self is not None and not include_self,
    }


def _ask(
    method: str,
    questions: Sequence[Question],
    fields: Mapping[str, Any],
    inputs: Mapping[str, Tree],
    options: CallOptions,
) -> Exchange[dict[str, Any]]:
    reductions = [question.message for question in questions]
    reply = yield from exchange(method, {**fields, "reductions": reductions}, inputs, options)
    with_elements = not options.get("validate_only")
    return {
        question.name: question.answer(result.value, with_elements=with_elements)
        for question, result in zip(questions, reply.results, strict=True)
    }


def exchange(
    method: str, fields: Mapping[str, Any], inputs: Mapping[str, Tree], options: CallOptions
) -> Exchange[Message]:
    request = message(f"{method}Request")(options=_call_options(options), **fields)
    encoded = encode_request(request, inputs, with_elements=not request.options.validate_only)
    encoded = yield Call(method, encoded, options.get("timeout"))
    reply = message(f"{method}Response").FromString(encoded)
    yield read_metrics(reply.metrics)
    return reply


def _call_options(options: CallOptions) -> Message:
    devices = {"auto": 0, **DEVICE.numbers}
    device = options.get("device")
    if device is None:
        device = "auto"
    if not isinstance(device, str) or device not in devices:
        raise InvalidArgumentError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
    return message("CallOptions")(
        device=devices[device], validate_only=bool(options.get("validate_only"))
    )
