"""Python's own numbers and collections: which are read as tensors, and which must not slip by."""

import array
import dataclasses
import io
import itertools
import numbers
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._containers import container_of
from ._errors import InvalidArgumentError, LimitExceededError, UnsupportedTypeError
from ._frameworks import NUMPY, Framework, framework_of
from ._types import once_per_class, wraps_non_tensor

_NUMBERS = (bool, int, float, complex)
# They hold nothing but numbers, so their items need no look.
_FLAT = (range, array.array)
# NumPy's limit. It stops a list that holds itself.
_MAX_RANK = 64
# It is made an array whole, which at this length takes 2 GiB.
_MAX_RANGE = 2**28


class _Lists(Framework):
    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        return array.tolist()


LISTS = _Lists()


@once_per_class
def is_list(cls: type) -> bool:
    """Whether `cls` is a sequence of unnamed items, such as a tuple or a deque, and not text."""
    if issubclass(cls, (str, bytes, bytearray, memoryview)) or container_of(cls):
        return False
    return issubclass(cls, (Sequence, *_FLAT))


def is_number_or_list(cls: type) -> bool:
    return issubclass(cls, _NUMBERS) or is_list(cls)


def read_list(value: Any) -> tuple[Framework, Any]:
    """A number or a nested list as an adopted tensor. A list of tensors gives their library's."""
    name = type(value).__name__
    libraries: set[Framework] = set()
    for cls in _item_types(value):
        if issubclass(cls, (*_NUMBERS, *_FLAT, np.generic)):
            libraries.add(LISTS)
        elif library := framework_of(cls):
            libraries.add(library)
        else:
            raise UnsupportedTypeError(
                f"the {name} must hold only numbers or tensors, not a {cls.__name__}"
            )
    stacked = libraries - {LISTS, NUMPY}
    if stacked and len(libraries) > 1:
        raise UnsupportedTypeError(f"the {name} mixes one library's tensors with other numbers")
    try:
        for library in stacked:
            return library, _stack(library, value)
        tensor = np.asarray(value)
    except InvalidArgumentError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidArgumentError(f"the {name} is not a rectangular array: {error}") from None
    if tensor.dtype.kind in "OSU":
        raise UnsupportedTypeError(f"the {name} must hold only floats, bools and 64-bit integers")
    return NUMPY if NUMPY in libraries else LISTS, tensor


def holds_data(value: Any) -> bool:
    """Whether there is something to reduce in a value that is neither a tensor nor a dict.

    Python's numbers within a dict or a dataclass are settings, as in an optimizer's param_groups.
    """
    pending, seen = [(iter([value]), False)], {}
    while pending:
        items, are_settings = pending[-1]
        for item in items:
            cls = type(item)
            if framework := framework_of(cls):
                if framework.holds_data(item):
                    return True
            elif issubclass(cls, (numbers.Number, range)):
                if not are_settings:
                    return True
            elif _is_unreadable_data(cls):
                return True
            elif id(item) not in seen and (inner := _items_of(item)) is not None:
                seen[id(item)] = item
                named = not issubclass(cls, (Sequence, Set, ValuesView, *_FLAT))
                pending.append((iter(inner), are_settings or named))
                break
        else:
            pending.pop()
    return False


def _is_unreadable_data(cls: type) -> bool:
    """Another library's array, or an iterator, which a look would use up."""
    if wraps_non_tensor(cls) or issubclass(cls, io.IOBase):
        return False
    return hasattr(cls, "shape") or hasattr(cls, "__array__") or issubclass(cls, Iterator)


def _items_of(value: Any) -> Iterable[Any] | None:
    if isinstance(value, str | bytes | bytearray) or wraps_non_tensor(type(value)):
        return None
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, Sequence | Set | ValuesView | array.array):
        return value
    if isinstance(value, types.SimpleNamespace):
        return vars(value).values()
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None


def _item_types(value: Any) -> set[type]:
    """The classes of the innermost items, found a level at a time for speed."""
    found: set[type] = set()
    level = [value]
    for _ in range(_MAX_RANK + 1):
        classes = set(map(type, level))
        if range in classes and any(item[_MAX_RANGE:] for item in level if type(item) is range):
            raise LimitExceededError(f"a range of over {_MAX_RANGE} numbers is too long")
        nested = {cls for cls in classes if is_list(cls) and not issubclass(cls, _FLAT)}
        found |= classes - nested
        if not nested:
            return found
        rows = {id(item): item for item in level if type(item) in nested}
        level = list(itertools.chain.from_iterable(rows.values()))
    raise InvalidArgumentError(f"lists nest more than {_MAX_RANK} deep")


def _stack(library: Framework, value: Any) -> Any:
    if not is_list(type(value)):
        return library.adopt(value)
    rows = [_stack(library, item) for item in value]
    if len(kinds := {f"{row.dtype} {list(row.shape)}" for row in rows}) > 1:
        raise ValueError(f"its tensors differ: {', '.join(sorted(kinds)[:2])}")
    return library.stack(rows)
