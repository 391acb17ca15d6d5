"""Takes a request apart into tasks that have no keys, batch sizes or dim names."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError
from .._inputs.tree import key_text
from .._requests.reductions import SAME_SHAPE
from .._requests.results import tensors
from .._transport.remote.schema import DTYPE, OP, SCOPE, Message, message
from .boxes import Shape
from .sources import Source

# For each reduction and cell of a leaf's result. A Partial has the most for var, and the least for
# an integer sum. A server holds a state twice while it folds a stream, and a little besides.
SENT_STATE_BYTES = 48
LEAST_STATE_BYTES = 9
HELD_STATE_BYTES = 100

FILL_FIELDS = ("fill_value", "int_fill_value", "uint_fill_value")


def keeps_shape(reduction: Message) -> bool:
    return OP.name(reduction.op) in SAME_SHAPE


def sorts(reduction: Message) -> bool:
    return OP.name(reduction.op) in ("quantile", "median")


def changed(reduction: Message, *cleared: str, **fields: object) -> Message:
    copy = message("Reduction")()
    copy.CopyFrom(reduction)
    for field in (*cleared, *fields):
        copy.ClearField(field)
    copy.MergeFrom(message("Reduction")(**fields))
    return copy


def put_empty(reduction: Message, own: float, results: NDArray[Any], empty: NDArray[Any]) -> None:
    """Writes what the server would where no element is left: the fill value, or else the op's
    `own`, which is NaN or -1, if the dtype has that."""
    if not empty.any():
        return
    fills = [getattr(reduction, field) for field in FILL_FIELDS if reduction.HasField(field)]
    kind = results.dtype.kind
    if not fills and (kind in "bu" or (kind == "i" and np.isnan(own))):
        raise InvalidArgumentError(
            f"no element is left for part of the result, and {results.dtype} has no value that "
            "says so; set fill_value"
        )
    results[empty] = np.array(fills[0] if fills else own).astype(results.dtype)


@contextlib.contextmanager
def unplaced_errors() -> Iterator[None]:
    """Takes out of refusals the keys, numbers and positions that only a task's pieces have."""
    try:
        yield
    except InvalidArgumentError as error:
        text = re.sub(r'(chunk \d+|key "\d+"): ', "", str(error))
        text = re.sub(r"^weights for .*?: ", "weights: ", text)
        text = re.sub(r"the weight at \[[\d, ]*\]", "a weight", text)
        raise type(error)(re.sub(r"the index at \[[\d, ]*\]", "an index", text)) from None


def over(reduction: Message, dims: Sequence[int], *, pooled: bool) -> Message:
    """The same question about a flat dict of sources."""
    axes = {"leaf_dims": {"values": dims}} if dims else {"scope": SCOPE.numbers["none"]}
    cleared = ("keepdim", "group_depth", "group_separator")
    return changed(reduction, *cleared, axes=axes, across_leaves=pooled)


def reduced_dims(axes: Message, source: Source, *, pooled: bool = False) -> tuple[int, ...]:
    """What the server makes of `axes` for this leaf, if it accepts them."""
    rank = len(source.shape)
    root_rank = len(source.holders[0].size) if source.holders else rank
    kind = axes.WhichOneof("kind")
    if kind == "dims":
        dims = [dim % max(1, root_rank) for dim in axes.dims.values]
    elif kind == "leaf_dims":
        dims = [dim % max(1, rank) for dim in axes.leaf_dims.values]
    elif kind == "names":
        names = source.holders[0].names if source.holders else ()
        dims = [dim for dim, name in enumerate(names) if name in axes.names.values]
    else:
        features = root_rank if pooled or not source.holders else len(source.holders[-1].size)
        ranges = {"batch": range(root_rank), "feature": range(features, rank), "none": range(0)}
        dims = list(ranges.get(SCOPE.name(axes.scope), range(rank)))
    return tuple(sorted(dim for dim in dims if dim < rank))


def dims_of(reduction: Message, source: Source) -> tuple[int, ...]:
    return reduced_dims(reduction.axes, source, pooled=reduction.across_leaves)


@dataclasses.dataclass(frozen=True)
class Output:
    """A tensor of the reply."""

    number: int
    """Its place among all tensors of the reply."""
    reduction: Message
    shape: Shape
    dtype: str

    @property
    def added(self) -> Shape:
        """The dim that a list of quantiles puts first."""
        return self.shape[:1] if self.reduction.quantiles else ()


@dataclasses.dataclass(frozen=True)
class Task:
    """The outputs that come from the same leaves and dims, and so from one upload."""

    sources: Sequence[Source]
    """Several if they are reduced together. They have one rank, and agree on the kept dims."""
    dims: tuple[int, ...]
    outputs: list[Output]

    @property
    def keeps_shape(self) -> bool:
        return keeps_shape(self.outputs[0].reduction)

    @property
    def sorts(self) -> bool:
        return any(sorts(output.reduction) for output in self.outputs)

    def reductions(self, dims: Sequence[int] | None = None) -> list[Message]:
        dims = self.dims if dims is None else dims
        return [over(each.reduction, dims, pooled=len(self.sources) > 1) for each in self.outputs]


def read_tasks(
    sources: Sequence[Source], reductions: Sequence[Message], plan: Message, axis: Message = None
) -> list[Task]:
    """`plan` is the reply to a `validate_only` call. `axis` is that of segments."""
    tasks: dict[object, Task] = {}
    number = 0
    for reduction, result in zip(reductions, plan.results, strict=True):
        groups = _groups(sources, reduction)
        for path, tensor in tensors(result.value):
            group = [sources[member] for member in groups[path]]
            widest = max(group, key=lambda source: len(source.shape))
            dims = dims_of(reduction, widest) if axis is None else reduced_dims(axis, widest)
            key = (tuple(groups[path]), dims, keeps_shape(reduction))
            if key not in tasks:
                tasks[key] = Task([_padded(each, len(widest.shape)) for each in group], dims, [])
            shape, dtype = tuple(tensor.shape), DTYPE.name(tensor.dtype)
            tasks[key].outputs.append(Output(number, reduction, shape, dtype))
            number += 1
    return list(tasks.values())


def _padded(source: Source, rank: int) -> Source:
    """Leaves of different ranks are reduced together only over all their last dims."""
    padding = (1,) * (rank - len(source.shape))
    return source.relabel(lambda shape: shape + padding) if padding else source


def _groups(sources: Sequence[Source], reduction: Message) -> Mapping[tuple[str, ...], list[int]]:
    """For the keys of each result, the numbers of the sources that go into it."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for number, source in enumerate(sources):
        path = [key_text(key).decode() for key in source.path]
        if reduction.across_leaves:
            path = _cut_off(path, reduction.group_depth, reduction.group_separator)
        groups.setdefault(tuple(path), []).append(number)
    return groups


def _cut_off(path: list[str], depth: int, separator: str) -> list[str]:
    kept = []
    for key in path:
        if depth > 0:
            parts = key.split(separator) if separator else [key]
            kept.append(separator.join(parts[:depth]))
            depth -= len(parts)
    return kept
