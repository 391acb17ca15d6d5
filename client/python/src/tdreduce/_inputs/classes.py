"""Recognises the classes of libraries that the caller may not have installed."""

import functools
import sys
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


def once_per_class(lookup: Callable[[type], _T]) -> Callable[[type], _T]:
    """Caches a lookup that is made for every entry of the input."""
    return functools.lru_cache(lookup)


def derives_from(cls: type, module: str, name: str) -> bool:
    """Whether `cls` is a subclass of `module.name`, found without importing the module."""
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


def wraps_non_tensor(cls: type) -> bool:
    """Whether `cls` is one of tensordict's wrappers for other objects, which pose as dicts."""
    return bool(getattr(cls, "_is_non_tensor", False))


@once_per_class
def is_unbatched(cls: type) -> bool:
    """Whether `cls` is tensordict's wrapper for a tensor that has none of its dict's batch dims."""
    return derives_from(cls, "tensordict", "UnbatchedTensor")
