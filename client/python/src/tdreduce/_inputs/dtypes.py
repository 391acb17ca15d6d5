"""Dtypes. Within the package a dtype is its NumPy name, such as "bfloat16"."""

import functools
from collections.abc import Hashable
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import numpy as np

from .._errors import UnsupportedTypeError

_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
)
DTYPES = {name: np.dtype(name) for name in _NAMES}


def dtype_name(dtype: Any) -> str:
    """Takes a dtype of NumPy, torch, TensorFlow or JAX, or anything that `np.dtype` does."""
    return _cached_name(dtype) if isinstance(dtype, Hashable) else _name(dtype)


def _name(dtype: Any) -> str:
    library = type(dtype).__module__.partition(".")[0]
    if library == "torch":
        name = str(dtype).removeprefix("torch.")
    elif library == "tensorflow":
        name = dtype.name
    else:
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError):
            name = repr(dtype)
    if name not in DTYPES:
        raise UnsupportedTypeError(
            f"dtype {name} is not supported; expected one of {', '.join(DTYPES)}"
        )
    return name


_cached_name = functools.lru_cache(typed=True)(_name)
