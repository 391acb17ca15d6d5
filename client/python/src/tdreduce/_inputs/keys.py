"""The keys of `groupby` as numbers that sort as they do, and the way back."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .classes import wraps_non_tensor
from .files import FileArray
from .frameworks import LAZY, framework_of
from .lazy import Box, LazyTensor
from .lists import is_tensor
from .operands import read_operand
from .server_paths import ServerTensor
from .tables.kinds import holds_numbers, is_column, is_unread_column, number_column
from .tree import Leaf, Tree

# NumPy's kinds of dtype for text, objects, dates and durations.
_NOT_NUMBERS = ("S", "U", "T", "O", "M", "m")


@dataclasses.dataclass
class Keys:
    """A missing key, such as None, NaN or NaT, sorts before all others."""

    index: Leaf
    """A number for each row, or a list of integers."""
    restore: Callable[[NDArray[Any]], Any]
    """Gives some rows of the index as the caller's keys."""


def read_keys(value: Any, like: Tree) -> Keys:
    if is_unread_column(value) or (is_column(type(value)) and not holds_numbers(value)):
        if (labels := number_column(value)) is not None:
            return Keys(Leaf.of(labels[0]), labels[1].__getitem__)
        items = value.to_pylist() if hasattr(value, "to_pylist") else list(value)
        value = np.fromiter(items, object, len(items))
    if wraps_non_tensor(type(value)):
        value = value.tolist()
    if isinstance(value, list | tuple | range) and not (value and _is_array(value[0])):
        index, objects = _number_objects(value)
        return Keys(index, lambda numbers: objects[numbers].tolist())
    dtype = getattr(value, "dtype", None)
    is_foreign = not framework_of(type(value)) and hasattr(value, "__array__")
    if not isinstance(value, np.ma.MaskedArray) and (
        is_foreign or (isinstance(dtype, np.dtype) and dtype.kind in _NOT_NUMBERS)
    ):
        value = np.asarray(value)
        if value.dtype.kind in _NOT_NUMBERS:
            _check_shape(value.shape)
            return _from_numpy(value.reshape(-1))
    return _from_tensor(read_operand("by", value, like, with_nulls=True))


def number_keys(index: Leaf) -> tuple[NDArray[Any], NDArray[Any]]:
    """What the engine makes of an index: the keys that occur, and the group of each row."""
    keys = index.read()
    if keys.ndim > 1 and keys.shape[1] > 1:
        distinct, groups = np.unique(keys, axis=0, return_inverse=True)
        return distinct, groups.reshape(-1)
    distinct, groups = np.unique(keys.reshape(-1), return_inverse=True)
    if len(distinct) and distinct[-1] != distinct[-1]:  # NumPy puts NaN last.
        distinct, groups = np.roll(distinct, 1), (groups + 1) % len(distinct)
    return distinct.reshape(-1, *keys.shape[1:]), groups


def _is_array(value: Any) -> bool:
    return is_tensor(value) or isinstance(value, list)


def _check_shape(shape: tuple[int, ...]) -> None:
    if not shape or shape[1:] not in ((), (1,)):
        raise InvalidArgumentError(
            f"by has the shape {list(shape)}; expected one key for each row. To group along "
            "several dims, reshape them into one"
        )


def _from_tensor(leaf: Tree) -> Keys:
    if not isinstance(leaf, Leaf):
        raise InvalidArgumentError("by must be one tensor or column, not a dict")
    tensor, key_type = leaf.tensor, ""
    if isinstance(tensor, FileArray):
        key_type = tensor.origin.dataset.key_type()
    elif isinstance(tensor, ServerTensor):
        key_type = tensor.key_type
    if key_type == "text":
        return Keys(leaf, lambda rows: np.char.decode(_as_text("S", rows), "utf-8").astype(str))
    _check_shape(leaf.shape)
    if key_type:
        return Keys(leaf, lambda ticks: ticks.reshape(-1).view(key_type))
    if isinstance(tensor, LazyTensor) and (valid := tensor.validity()) is not None:
        return _with_nulls(tensor, valid)
    return Keys(leaf, lambda keys: leaf.like_this(keys.reshape(-1)))


def _as_text(kind: str, rows: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(rows).view(f"{kind}{rows.shape[1]}").reshape(-1)


def _from_numpy(keys: NDArray[Any]) -> Keys:
    kind = keys.dtype.kind
    if kind in "TO":
        index, objects = _number_objects(keys.tolist())
        return Keys(index, lambda numbers: objects[numbers].astype(keys.dtype))
    native = keys.dtype.newbyteorder("=")
    if kind in "Mm":
        return Keys(
            Leaf.of(keys.astype(native, copy=False).view(np.int64)), lambda x: x.view(native)
        )
    letters = np.ascontiguousarray(keys, native)[:, None].view(
        np.uint32 if kind == "U" else np.uint8
    )
    return Keys(Leaf.of(letters), functools.partial(_as_text, kind))


def _is_missing(key: Any) -> bool:
    is_same = key == key  # For pandas' NA it is no bool.
    return key is None or not isinstance(is_same, bool | np.bool_) or not is_same


def _number_objects(keys: Sequence[Any]) -> tuple[Leaf, NDArray[Any]]:
    """The number of each key, and an array with the object for each number."""
    try:
        numbers = dict.fromkeys(keys, 0)
        distinct = [None, *sorted(key for key in numbers if not _is_missing(key))]
    except TypeError as error:
        raise UnsupportedTypeError(f"by: the keys cannot be sorted into groups: {error}") from None
    numbers.update((key, number) for number, key in enumerate(distinct))
    index = np.fromiter(map(numbers.__getitem__, keys), np.int32, len(keys))
    return Leaf.of(index), np.fromiter(distinct, object, len(distinct))


class _Nullable(LazyTensor):
    """A column of integers or bools as pairs: whether each is there, and its value."""

    def __init__(self, column: LazyTensor, valid: LazyTensor) -> None:
        self.shape = (column.shape[0], 2)
        self.dtype = np.dtype(np.uint8) if column.dtype == bool else column.dtype
        self._parts = valid, column

    def read(self, box: Box) -> NDArray[Any]:
        parts = [each.read((box[0], *each.whole()[1:])).reshape(-1) for each in self._parts]
        return np.stack(parts, 1).astype(self.dtype, copy=False)[:, box[1]]


class _NullsAsNan(LazyTensor):
    def __init__(self, column: LazyTensor, valid: LazyTensor) -> None:
        self.shape, self.dtype = column.shape, column.dtype
        self._column, self._valid = column, valid

    def read(self, box: Box) -> NDArray[Any]:
        return np.where(self._valid.read(box), self._column.read(box), self.dtype.type("nan"))


def _with_nulls(column: LazyTensor, valid: LazyTensor) -> Keys:
    def restore(pairs: NDArray[Any]) -> NDArray[Any]:
        keys = pairs[:, 1].astype(column.dtype).astype(object)
        keys[pairs[:, 0] == 0] = None
        return keys

    is_float = column.dtype.kind == "f"
    tensor = _NullsAsNan(column, valid) if is_float else _Nullable(column, valid)
    return Keys(
        Leaf(LAZY, tensor, tensor.dtype.name, tensor.shape), np.ravel if is_float else restore
    )
