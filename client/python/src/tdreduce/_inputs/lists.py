"""Python's own numbers and collections: which are read as tensors, and which must not slip by."""

import array
import collections
import contextlib
import dataclasses
import enum
import io
import itertools
import numbers
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError, LimitExceededError, UnsupportedTypeError
from .classes import derives_from, once_per_class, wraps_non_tensor
from .containers import container_of, stack_dicts
from .files import Files
from .frameworks import NUMPY, Framework, framework_of
from .stacks import Stack, lazy_stack

_NUMBERS = (bool, int, float, complex)
# They hold nothing but numbers, so their items need no look.
_FLAT = (range, array.array)
# NumPy's limit. It stops a list that holds itself.
_MAX_RANK = 64
# A range is made an array whole, which at this length takes 2 GiB.
_MAX_RANGE = 2**28
# The most tensors that are taken from an iterator, which may have no end.
_MAX_GATHERED = 2**20
# float64 holds every integer up to here.
_MAX_EXACT = 2**53
_TEXT = (str, bytes, bytearray, collections.UserString)
_ARRAY_PROTOCOLS = (
    *("__array__", "__array_interface__", "__array_struct__", "__cuda_array_interface__"),
    *("__dlpack__", "__arrow_c_array__", "__arrow_c_stream__"),
)


class _Lists(Framework):
    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        return array.tolist()


LISTS = _Lists()


@once_per_class
def is_list(cls: type) -> bool:
    """Whether `cls` is a sequence of unnamed items, such as a tuple or a deque, and not text."""
    if issubclass(cls, (*_TEXT, memoryview)) or container_of(cls):
        return False
    return issubclass(cls, (Sequence, *_FLAT))


def is_number_or_list(cls: type) -> bool:
    return issubclass(cls, _NUMBERS) or is_list(cls)


def read_list(value: Any) -> tuple[Framework, Any]:
    """A number or a nested list as an adopted tensor. A list of tensors gives their library's."""
    name = type(value).__name__
    libraries: set[Framework] = set()
    classes = _item_types(value)
    for cls in classes:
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
    if any(cls is not np.ndarray and issubclass(cls, np.ndarray) for cls in classes):
        for item in _innermost(value):
            NUMPY.adopt(item)
    are_named = any(derives_from(cls, "xarray", "DataArray") for cls in classes)
    if are_named and len({item.dims for item in _innermost(value)}) > 1:
        raise InvalidArgumentError(f"the {name} mixes DataArrays whose dims differ")
    if LISTS not in libraries and (stack := _lazy_stack(value)):
        return stack.framework, stack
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
    if tensor.dtype == np.float64 and not classes <= {float, bool}:
        tensor = _with_exact_integers(value, tensor)
    return NUMPY if NUMPY in libraries else LISTS, tensor


def _with_exact_integers(value: Any, tensor: NDArray[Any]) -> NDArray[Any]:
    """Redoes or refuses an array in which NumPy may have rounded integers to float64.

    It does so with 64-bit integers beside floats, and with signed beside unsigned ones.
    """
    name = type(value).__name__
    if not tensor.size:
        return tensor
    if all(np.asarray(item).dtype.kind in "biu" for item in _innermost(value)):
        exact = [int(number) for number in np.array(value, object).flat]
        low, high = min(exact), max(exact)
        if low < 0 and high >= 2**63:
            raise UnsupportedTypeError(
                f"the {name} holds {low} and {high}, which no 64-bit integer dtype does; "
                "make them floats if they may be rounded"
            )
        return np.array(exact, np.int64 if high < 2**63 else np.uint64).reshape(tensor.shape)
    if not -_MAX_EXACT < tensor.min() <= tensor.max() < _MAX_EXACT:
        for item in _innermost(value):
            if not isinstance(item, float) and (part := np.asarray(item)).dtype.kind in "iu":
                for number in part.ravel().tolist():
                    if float(number) != number:
                        raise UnsupportedTypeError(
                            f"the {name} mixes floats with {number}, which float64 cannot hold; "
                            "make it a float if it may be rounded"
                        )
    return tensor


def _innermost(value: Any) -> Iterator[Any]:
    """The numbers and tensors in a nested list of bounded depth."""
    if is_list(type(value)):
        for item in value:
            yield from _innermost(item)
    else:
        yield value


def is_tensor(value: Any) -> bool:
    """Whether it is a tensor of any library. A scalar of NumPy counts as a number instead."""
    return framework_of(type(value)) is not None and not isinstance(value, np.generic)


def holds_unlike(value: Any) -> bool:
    """Whether it is a nested list of one library's tensors, and Nones, that cannot be stacked."""
    first = value
    for _ in range(_MAX_RANK):
        if is_list(type(first)):
            first = next(iter(first), 0)
    if first is value or not (first is None or is_tensor(first)):
        return False
    classes = _item_types(value)
    libraries = set(map(framework_of, classes - {type(None)}))
    if len(libraries) != 1 or not (library := libraries.pop()):
        return False
    if type(None) in classes:  # As among the gradients of a model with frozen layers.
        return any(map(is_tensor, _innermost(value)))
    return _form(library, value) is None


def _form(library: Framework, value: Any) -> Hashable | None:
    """The shape and dtype as one stack, or None if it is none. Only NumPy may mix dtypes."""
    if not is_list(type(value)):
        tensor = library.adopt_with_nulls(value)
        return tuple(tensor.shape), None if library is NUMPY else tensor.dtype
    forms: set[Any] = {_form(library, item) for item in value} or {((), None)}
    if len(forms) > 1 or None in forms:
        return None
    shape, dtype = forms.pop()
    return (len(value), *shape), dtype


@once_per_class
def is_gathered(cls: type) -> bool:
    """Whether `cls` may give tensors one by one, as `model.parameters()` does."""
    if issubclass(cls, io.IOBase):
        return False
    return issubclass(cls, (Iterator, ValuesView)) or derives_from(cls, "torch.nn", "ParameterList")


def gather_tensors(source: Iterable[Any]) -> list[Any] | dict[str, Any] | None:
    """Its tensors and Nones as a list, or as a dict if they have names. None for other items."""
    items = []
    for item in source:
        is_pair = type(item) is tuple and len(item) == 2 and isinstance(item[0], str)
        name, tensor = item if is_pair else (None, item)
        if not (tensor is None or is_tensor(tensor)):
            return None
        items.append((name, tensor))
        if len(items) > _MAX_GATHERED:
            raise LimitExceededError(
                f"the {type(source).__name__} has over {_MAX_GATHERED} tensors; "
                "stream takes any number of batches"
            )
    if not items and isinstance(source, Iterator):
        raise InvalidArgumentError(f"the {type(source).__name__} is empty; it may be used up")
    named = dict(items)
    if not any(isinstance(name, str) for name in named):
        return [tensor for _, tensor in items]
    if None in named or len(named) < len(items):
        raise InvalidArgumentError("each tensor needs a name of its own, if any has one")
    return named  # type: ignore[return-value]


def stacked_dicts(value: Any, depth: int = 0) -> Any:
    """A nested list of nothing but dicts, as one dict. None for any other value."""
    if depth == _MAX_RANK or not is_list(type(value)):
        return None
    members = []
    for item in value:
        member = item if container_of(type(item)) else stacked_dicts(item, depth + 1)
        if member is None:
            return None
        members.append(member)
    return stack_dicts(members) if members else None


class Content(enum.Enum):
    """What there is to reduce in a value."""

    NOTHING = enum.auto()
    SETTINGS = enum.auto()
    """Only Python's numbers within dicts or dataclasses, as in an optimizer's param_groups."""
    DATA = enum.auto()


def content_of(value: Any) -> Content:
    found = Content.NOTHING
    pending, seen = [(iter([value]), False)], {}
    while pending:
        items, are_settings = pending[-1]
        for item in items:
            cls = type(item)
            if framework := framework_of(cls):
                if framework.holds_data(item):
                    return Content.DATA
            elif issubclass(cls, (numbers.Number, range)):
                if not are_settings:
                    return Content.DATA
                found = Content.SETTINGS
            elif item is None or issubclass(cls, _TEXT) or id(item) in seen:
                continue
            elif _is_unreadable_data(cls):
                return Content.DATA
            elif (inner := _items_of(item)) is not None:
                seen[id(item)] = item
                named = not issubclass(cls, (Sequence, Set, ValuesView, *_FLAT))
                pending.append((iter(inner), are_settings or named))
                break
            elif _is_array_like(item):
                return Content.DATA
        else:
            pending.pop()
    return found


@once_per_class
def _is_unreadable_data(cls: type) -> bool:
    """Another library's array, files, or an iterator, which a look would use up."""
    if wraps_non_tensor(cls) or issubclass(cls, io.IOBase):
        return False
    return cls is Files or any(
        hasattr(cls, name) for name in ("shape", *_ARRAY_PROTOCOLS, "__next__")
    )


def _is_array_like(value: Any) -> bool:
    """Whether an object of no known kind has items, or offers its memory."""
    cls = type(value)
    if wraps_non_tensor(cls) or isinstance(value, type | enum.Enum | types.ModuleType | io.IOBase):
        return False
    own = getattr(value, "__dict__", {})
    if not own.keys().isdisjoint(_ARRAY_PROTOCOLS):
        return True
    is_sized = hasattr(cls, "__len__") or "shape" in own
    if is_sized and (hasattr(cls, "__getitem__") or hasattr(cls, "__iter__")):
        return True
    with contextlib.suppress(TypeError, ValueError), memoryview(value):
        return True
    return False


def _items_of(value: Any) -> Iterable[Any] | None:
    if wraps_non_tensor(type(value)):
        return None
    if isinstance(value, Mapping):
        return _values(value)
    if isinstance(value, Sequence | Set | ValuesView | array.array):
        return value
    if isinstance(value, types.SimpleNamespace):
        return vars(value).values()
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None


def _values(source: Mapping[Any, Any]) -> Iterator[Any]:
    """An entry that cannot be loaded counts as data, so that reading it gives the error."""
    try:
        yield from source.values()
    except Exception:
        yield np.empty(0)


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


def _lazy_stack(value: Any) -> Stack | None:
    return lazy_stack([_lazy_stack(item) if is_list(type(item)) else item for item in value])


def _stack(library: Framework, value: Any) -> Any:
    if not is_list(type(value)):
        return library.adopt(value)
    rows = [_stack(library, item) for item in value]
    if len(kinds := {f"{row.dtype} {list(row.shape)}" for row in rows}) > 1:
        raise ValueError(f"its tensors differ: {', '.join(sorted(kinds)[:2])}")
    return library.stack(rows)
