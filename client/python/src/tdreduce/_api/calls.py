"""Reduce, SegmentReduce and ScatterReduce, from the caller's objects to the caller's objects."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.operands import read_index, read_operand, read_weighting, unexpanded
from .._inputs.options import (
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
from .._inputs.tree import Leaf, Tree, read_tree
from .._pieces.courier import Courier, Request
from .._pieces.routes import Answer, send
from .._requests.reductions import Question, Reduction, Segments, axes, dim_options, normalize, pose
from .._requests.results import Decoder
from .._requests.withheld import pool_unbatched, refuse_echo
from .._transport.exchange import Exchange
from .._transport.remote.connection import Connection
from .._transport.remote.schema import OP, Message, message
from .partial import Partial

_SCATTER_OPS = {op: op for op in ("sum", "prod", "mean", "amax", "amin")}
_SCATTER_OPS |= {"multiply": "prod", "max": "amax", "min": "amin"}


def reduce_call(
    connection: Connection,
    data: Any,
    reductions: Mapping[str, Reduction],
    dim: Dim,
    keepdim: bool,
    options: Options | SameShapeOptions,
    partial: bool = False,
) -> Exchange[Any]:
    """Gives the results by name. `dim`, `keepdim` and `options` are shared by the reductions."""
    check_options(options, StatsOptions, keepdim=keepdim, return_partial=partial)
    shared = normalize({"dim": dim, "keepdim": keepdim or None, **options})
    tree = read_tree(data, options)
    refuse_echo(tree)
    questions = pose(reductions, shared, tree)
    is_plain_call = not partial and shared.keys().isdisjoint(("mask", "weights"))
    pool_unbatched(tree, [question.message for question in questions], is_plain_call=is_plain_call)
    inputs = {"input": tree, **read_weighting(shared, tree)}
    return (yield from _ask(connection, questions, Request("Reduce", {}, inputs), options, partial))


def segment_call(
    connection: Connection,
    src: Any,
    index: Any,
    reductions: Mapping[str, Reduction],
    num_segments: int | None,
    dim: Dim,
    options: SegmentOptions,
    partial: bool,
) -> Exchange[Any]:
    check_options(options, SegmentOptions, return_partial=partial)
    shared = normalize({"dim": dim, **options})
    tree = read_tree(src, options)
    refuse_echo(tree)
    rows = read_index(index)
    inputs = {"input": tree, "index": rows, **read_weighting(shared, tree)}
    fields, axis, questions = pose_segments(reductions, shared, tree, rows, num_segments)
    request = Request("SegmentReduce", {**fields, "axis": axis}, inputs)
    return (yield from _ask(connection, questions, request, options, partial))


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
    segments = Segments(axis, rows, by_axis="axis" in along)
    return fields, axis, pose(reductions, shared | {"dim": ()}, tree, segments)


def scatter_call(
    connection: Connection,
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
    with Courier(connection, options) as courier:
        reply, arrays = yield from send(courier, Request("ScatterReduce", fields, inputs))
        yield from courier.report()
    decoder = Decoder(with_elements=not options.get("validate_only"), arrays=arrays)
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


def refuse_for_partial(questions: Sequence[Question], options: CallOptions, partial: bool) -> None:
    if partial and options.get("validate_only"):
        raise InvalidArgumentError("validate_only does not go with return_partial")
    if partial and any(question.key_transform for question in questions):
        raise InvalidArgumentError("a partial result keeps its keys; give key_transform to merge")


def read_answer(
    courier: Courier, questions: Sequence[Question], answer: Answer, *, streamed: bool = False
) -> Exchange[Any]:
    """The results by name, or the Partial."""
    yield from courier.report()
    reply, arrays = answer
    if reply.HasField("partial"):
        return Partial(reply.partial.SerializeToString())
    with_elements = not courier.options.get("validate_only")
    return {
        question.name: question.answer(
            result.value, with_elements=with_elements, arrays=arrays, streamed=streamed
        )
        for question, result in zip(questions, reply.results, strict=True)
    }


def _ask(
    connection: Connection,
    questions: Sequence[Question],
    request: Request,
    options: CallOptions,
    partial: bool,
) -> Exchange[Any]:
    refuse_for_partial(questions, options, partial)
    reductions = [question.message for question in questions]
    with Courier(connection, options) as courier:
        asked = request.but(reductions=reductions, return_partial=bool(partial))
        return (yield from read_answer(courier, questions, (yield from send(courier, asked))))
