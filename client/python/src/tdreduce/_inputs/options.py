"""The keyword arguments that the ops share. `Client` documents them."""

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args

import numpy as np

from .._errors import InvalidArgumentError

Ints = int | Sequence[int]
Dim = Ints | str | Sequence[str] | None
# A tuple is always one path into nested dicts, as in tensordict.
Key = str | int | tuple[str | int, ...]
Keys = Key | Iterable[Key]
Interpolation = Literal["linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf"]
INTERPOLATIONS = get_args(Interpolation)
Order = float | Literal["fro"] | None

_FLAGS = (
    *("keepdims", "reduce", "skip_nan", "ignore_weights", "bias", "fisher", "reverse"),
    *("approx", "largest", "validate_only", "progress"),
)


class InputOptions(TypedDict, total=False):
    """How the input is read."""

    batch_size: Ints | None
    names: Sequence[str | None] | None
    select: Keys | None
    exclude: Keys | None


class CallOptions(TypedDict, total=False):
    """How the call is run."""

    device: Literal["auto", "cpu", "cuda"] | None
    timeout: float | None
    validate_only: bool
    progress: bool
    traceparent: str | None
    out: Any


class _Mask(TypedDict, total=False):
    mask: Any
    where: Any


class _Weights(TypedDict, total=False):
    weights: Any


class _Common(TypedDict, total=False):
    axis: Ints | None
    leaf_dim: Ints | None
    skip_nan: bool
    dtype: Any
    key_transform: Callable[[Any], Any] | None


class _Fill(TypedDict, total=False):
    fill_value: float | None


class _Reducing(_Common, _Fill, total=False):
    negative_dim: Literal["leaf", "batch"] | None
    keepdims: bool
    reduce: bool | None
    group_depth: int | None
    group_separator: str | None


class _Correction(TypedDict, total=False):
    correction: float | None
    ddof: float | None


class _Bias(TypedDict, total=False):
    bias: bool


class _Fisher(_Bias, total=False):
    fisher: bool


class _Ord(TypedDict, total=False):
    ord: Order


class _Order(_Ord, total=False):
    p: Order


class _Interpolation(TypedDict, total=False):
    interpolation: Interpolation | None
    method: Interpolation | None
    approx: bool


class _Quantiles(_Interpolation, total=False):
    q: Any


class _Reverse(TypedDict, total=False):
    reverse: bool


class _Discount(_Reverse, total=False):
    discount: float | None


class _Reset(TypedDict, total=False):
    reset: Any


class _Wide(TypedDict, total=False):
    bins: Any
    range: Any
    k: int
    largest: bool


class ScatterOptions(InputOptions, CallOptions):
    """The options of `scatter_reduce`."""


class EvaluateOptions(InputOptions, CallOptions):
    """The options of `evaluate` and `value_and_grad`."""


class DescribeOptions(InputOptions, total=False):
    """The options of `describe`."""

    skip_nan: bool
    correction: float | None
    ddof: float | None
    device: Literal["auto", "cpu", "cuda"] | None
    timeout: float | None
    progress: bool
    traceparent: str | None


class SameShapeOptions(InputOptions, CallOptions, _Mask, _Common):
    """The options of softmax."""


class RunningOptions(SameShapeOptions, _Reverse, _Reset):
    """The options of the running ops."""


class CumsumOptions(RunningOptions, _Discount):
    """The options of cumsum."""


class RunningExtremumOptions(RunningOptions, _Fill):
    """The options of cummin and cummax."""


class Options(InputOptions, CallOptions, _Mask, _Reducing):
    """The options of every op that reduces."""


class WeightedOptions(Options, _Weights):
    """The options of sum and mean."""


class VarianceOptions(WeightedOptions, _Correction):
    """The options of var, std and cov."""


class SkewOptions(WeightedOptions, _Bias):
    """The options of skew."""


class KurtosisOptions(WeightedOptions, _Fisher):
    """The options of kurtosis."""


class NormOptions(Options, _Ord):
    """The options of norm."""


class QuantileOptions(WeightedOptions, _Interpolation):
    """The options of quantile and median."""


class HistogramOptions(WeightedOptions):
    """The options of histogram."""


class SegmentOptions(SameShapeOptions, _Weights, _Fill, _Correction, _Fisher, _Order, _Quantiles):
    """The options of `segment_reduce`."""


class AnyOpOptions(
    _Reducing, _Wide, _Correction, _Fisher, _Order, _Quantiles, _Discount, total=False
):
    """The options of a `Reduction`."""

    ignore_weights: bool


class StatsOptions(VarianceOptions, _Wide, _Fisher, _Order, _Quantiles, _Discount, _Reset):
    """The options of `stats`."""


def check_options(options: Mapping[str, object], known: type, **flags: object) -> None:
    """Refuses names that the TypedDict `known` lacks, and bad flags among the options or beside."""
    for name in options:
        if name not in known.__annotations__:
            raise InvalidArgumentError(f"unknown option {name!r}")
    check_flags(**{name: options[name] for name in _FLAGS if name in options}, **flags)


def check_flags(**flags: object) -> None:
    """A flag is a bool, or None for its default. Anything else is in the wrong place."""
    for name, value in flags.items():
        if value is not None and not isinstance(value, bool | np.bool_):
            raise InvalidArgumentError(f"{name} must be True or False, not {value!r}")


def as_python(value: Any) -> Any:
    """A tensor as Python's lists and numbers; anything else as it is."""
    try:
        return value.tolist() if hasattr(value, "tolist") else value
    except (RuntimeError, TypeError, ValueError) as error:  # It has a unit, or no elements.
        raise InvalidArgumentError(
            f"an option cannot be a {type(value).__name__}: {error}"
        ) from error


def real(option: str, value: Any) -> float:
    """A number of any library as Python's. An integer is never rounded."""
    plain = as_python(value)
    if not isinstance(plain, numbers.Real):
        raise InvalidArgumentError(f"{option} must be a number, not {value!r}")
    if isinstance(plain, int) and (plain.bit_length() > 64 or float(plain) != plain):
        raise InvalidArgumentError(f"{option} is sent as a float64, which cannot hold {plain}")
    return float(plain)


def seconds(option: str, value: Any) -> float:
    """A positive duration in seconds. None gives infinity."""
    if value is None:
        return math.inf
    if not (isinstance(value, numbers.Real) and float(value) > 0):
        raise InvalidArgumentError(f"{option} must be a positive number, not {value!r}")
    return float(value)


def integer(option: str, value: Any) -> int:
    if not _is_int64(value):
        raise InvalidArgumentError(f"{option} must be a 64-bit integer, not {value!r}")
    return operator.index(value)


def integers(option: str, value: Any) -> tuple[int, ...]:
    """One integer or several, of any library, as Python's."""
    plain = as_python(value)
    items = list(plain) if isinstance(plain, Iterable) else [plain]
    if not isinstance(plain, str | bytes) and all(map(_is_int64, items)):
        return tuple(map(operator.index, items))
    raise InvalidArgumentError(f"{option} must be one or more 64-bit integers, not {value!r}")


def _is_int64(value: Any) -> bool:
    try:
        return not isinstance(value, bool) and -(2**63) <= operator.index(value) < 2**63
    except TypeError:
        return False
