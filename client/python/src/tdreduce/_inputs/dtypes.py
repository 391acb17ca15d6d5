"""Dtypes. Within the package a dtype is its NumPy name, such as "bfloat16"."""

import functools
from typing import Any

import ml_dtypes
import numpy as np

from .._errors import UnsupportedTypeError

_FLOAT8 = [f"float8_{form}" for form in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")]
# NumPy knows these through ml_dtypes, whose older versions lack some.
ML_DTYPES = ("bfloat16", *(name for name in _FLOAT8 if hasattr(ml_dtypes, name)))
FLOATS = ("float16", "bfloat16", "float32", "float64", *ML_DTYPES[1:])  # In the engine's order.
_INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = {name: np.dtype(name) for name in ("bool", *_INTEGERS, *FLOATS)}


def dtype_name(dtype: Any) -> str:
    """Takes a dtype of NumPy, torch, TensorFlow or JAX, or anything that `np.dtype` does."""
    return _name(dtype) if type(dtype).__hash__ is None else _cached_name(dtype)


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
