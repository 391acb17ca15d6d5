"""The keyword arguments that the ops share. `Client` documents them."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._errors import InvalidArgumentError

Ints = int | Sequence[int]
Dim = Ints | str | Sequence[str] | None
# A tuple is always one path into nested dicts, as in tensordict.
Key = str | int | tuple[str | int, ...]
Keys = Key | Iterable[Key]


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


class ReductionOptions(TypedDict, total=False):
    """What any op computes."""

    axis: Ints | None
    leaf_dim: Ints | None
    negative_dim: Literal["leaf", "batch"] | None
    keepdims: bool
    reduce: bool | None
    skip_nan: bool
    dtype: Any
    key_transform: Callable[[Any], Any] | None


class Options(InputOptions, CallOptions, ReductionOptions):
    """The options of every op."""


class _Correction(TypedDict, total=False):
    correction: float | None
    ddof: float | None


class _Order(TypedDict, total=False):
    p: float | None
    ord: float | None


class VarianceOptions(Options, _Correction):
    """The options of var and std."""


class NormOptions(Options, _Order):
    """The options of norm."""


class AnyOpOptions(ReductionOptions, _Correction, _Order):
    """The options of a `Reduction`."""


class StatsOptions(Options, _Correction, _Order):
    """The options of `stats`."""


def check_known(options: Mapping[str, object], known: type) -> None:
    """Does for a TypedDict of options what Python does for named parameters."""
    for name in options:
        if name not in known.__annotations__:
            raise InvalidArgumentError(f"unknown option {name!r}")


def integers(option: str, value: Any) -> tuple[int, ...]:
    """One integer or several, of any library, as Python's."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    items = list(plain) if isinstance(plain, Iterable) else [plain]
    if not isinstance(plain, str | bytes) and all(map(_is_int64, items)):
        return tuple(map(operator.index, items))
    raise InvalidArgumentError(f"{option} must be one or more 64-bit integers, not {value!r}")


def _is_int64(value: Any) -> bool:
    try:
        return not isinstance(value, bool) and -(2**63) <= operator.index(value) < 2**63
    except TypeError:
        return False
