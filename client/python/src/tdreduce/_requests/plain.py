"""What a transport is given and what it gives back: plain data, with tensors left where they lie.

Fields mean what their namesakes in proto/ do. An enum's value is its name, such as "float32".
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .._inputs.containers import Batch
from .._inputs.tree import Leaf, Node, Tree
from .reports import Metrics

Dims = tuple[int, ...]


class PartialBytes(Protocol):
    """A Partial message, or what the transport that gave it can make one of."""

    def __bytes__(self) -> bytes: ...

    def __len__(self) -> int:
        """About the size of the message."""


class Axes(NamedTuple):
    """Exactly one field is set."""

    scope: str | None = None
    dims: Dims = ()
    leaf_dims: Dims = ()
    names: tuple[str, ...] = ()


class Interval(NamedTuple):
    low: float
    high: float


class ReductionSpec(NamedTuple):
    name: str
    op: str
    axes: Axes
    keepdim: bool = False
    across_leaves: bool = False
    exclude: Sequence[Sequence[str]] = ()
    skip_nan: bool = False
    output_dtype: str | None = None
    correction: float | None = None
    p: float | None = None
    q: float | None = None
    quantiles: tuple[float, ...] = ()
    interpolation: str | None = None
    group_depth: int = 0
    group_separator: str = ""
    fill_value: float | int | None = None
    """An int only where a float would round it."""
    ignore_weights: bool = False
    mask_layout: str | None = None
    weights_layout: str | None = None
    approx: bool = False
    bias: bool | None = None
    fisher: bool | None = None
    reverse: bool = False
    discount: float | None = None
    bins: int | None = None
    range: Interval | None = None
    edges: tuple[float, ...] = ()
    k: int | None = None
    largest: bool | None = None


@dataclasses.dataclass(slots=True)
class Samples:
    """An input, with which of its elements count and how often. It is also a stream's chunk."""

    input: Tree
    mask: Tree | None = None
    weights: Tree | None = None
    reset: Tree | None = None

    def operands(self) -> dict[str, Tree]:
        """The mask, weights and reset that are set, by the name of their field."""
        each = {"mask": self.mask, "weights": self.weights, "reset": self.reset}
        return {name: operand for name, operand in each.items() if operand is not None}


@dataclasses.dataclass(slots=True)
class Segments:
    index: Leaf
    axis: Axes
    num_segments: int | None
    index_kind: str | None = None


@dataclasses.dataclass(slots=True)
class ReduceRequest:
    samples: Samples
    reductions: Sequence[ReductionSpec]
    segments: Segments | None = None
    return_partial: bool = False
    out: Sequence[Tree] = ()
    """For each reduction, where its result will end up. A transport may put it there at once."""
    may_stay_on_gpu: bool = False
    """Whether a result may be a Leaf on the GPU, as those of the other requests always may."""

    def trees(self) -> list[Tree]:
        index = [self.segments.index] if self.segments else []
        return [self.samples.input, *self.samples.operands().values(), *index]


@dataclasses.dataclass(slots=True)
class ScatterRequest:
    input: Tree
    index: Leaf
    src: Tree
    op: str
    dim: int
    exclude_self: bool
    index_shape: Dims = ()

    def trees(self) -> list[Tree]:
        return [self.input, self.index, self.src]


class GraphNode(NamedTuple):
    name: str
    kind: str
    """The field of the message Node that is set, such as "reshape"."""
    fields: Mapping[str, Any]


@dataclasses.dataclass(slots=True)
class Backward:
    output: str
    inputs: Sequence[str]
    cotangent: str | None = None


@dataclasses.dataclass(slots=True)
class EvaluateRequest:
    inputs: Node
    """Its keys are the names of the inputs."""
    nodes: Sequence[GraphNode]
    outputs: Sequence[str]
    backward: Backward | None = None

    def trees(self) -> list[Tree]:
        return [self.inputs]


@dataclasses.dataclass(slots=True)
class MergeRequest:
    partials: Sequence[PartialBytes]
    dim: int
    return_partial: bool
    fill_values: Mapping[str, float | int] = dataclasses.field(default_factory=dict)
    """By the name of the reduction."""

    def trees(self) -> list[Tree]:
        return []


Request = ReduceRequest | ScatterRequest | EvaluateRequest | MergeRequest

# A ResultDict, or a tensor: a NumPy array that the caller may keep, a TensorSpec or a Dask array.
# If the local engine has left it on a GPU, it is a Leaf.
Result = Any


@dataclasses.dataclass(slots=True)
class ResultDict:
    batch: Batch
    entries: dict[str, Result]


class LeafLayout(NamedTuple):
    """What the engine makes of a request on one leaf."""

    mask: Sequence[Dims]
    """The leaf's dims that a mask of lower rank stands for; several where they mean the same."""
    weights: Sequence[Dims]
    reduced: Sequence[Dims]
    """The leaf's dims that are reduced, for each reduction."""
    reset: Sequence[Dims]


@dataclasses.dataclass(slots=True)
class Reply:
    metrics: Metrics
    results: dict[str, Result]
    gradients: dict[str, Result] = dataclasses.field(default_factory=dict)
    partial: PartialBytes | None = None
    layouts: Sequence[LeafLayout] = ()
    """With `return_layouts`, one for each leaf of the input."""


def result_tensors(
    result: Result, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The tensors of a result in their order, each with its keys."""
    if isinstance(result, ResultDict):
        for key, entry in result.entries.items():
            yield from result_tensors(entry, (*path, key))
    else:
        yield path, result
