"""Reference results from NumPy in extended precision, and the numeric contract as an assertion."""

import math
import warnings

import ml_dtypes
import numpy as np

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOAT_OPS = ["mean", "var", "std", "norm", "logsumexp"]
OPS = [
    *("sum", "prod", *FLOAT_OPS, "amin", "amax", "argmin", "argmax"),
    *("all", "any", "count", "count_nonzero", "count_nonfinite"),
]


def rows(x, dims):
    """`x` with the given dims (None is all) flattened into a last one."""
    dims = range(x.ndim) if dims is None else sorted(dim % x.ndim for dim in dims)
    kept = [dim for dim in range(x.ndim) if dim not in dims]
    shape = [*(x.shape[dim] for dim in kept), math.prod(x.shape[dim] for dim in dims)]
    return x.transpose(*kept, *dims).reshape(shape)


def result_dtype(op, dtype):
    if op in ("all", "any"):
        return "bool"
    if op.startswith(("arg", "count")):
        return "int64"
    if dtype in FLOATS or op in ("amin", "amax"):
        return dtype
    if op in FLOAT_OPS:
        return "float64"
    return "uint64" if dtype == "uint64" else "int64"


def widen(x):
    return (x.astype(np.float64) if x.dtype.name in FLOATS else x).astype(np.longdouble)


def exact(op, x, correction=1, p=2, skip_nan=False):
    """`op` over the last dim of `x`."""
    if skip_nan:
        cells = x.reshape(-1, x.shape[-1])
        values = [_exact_without_nan(op, cell, correction, p) for cell in cells]
        return np.array(values).reshape(x.shape[:-1])
    if op in ("sum", "prod") and x.dtype.name in INTEGERS:
        return getattr(np, op)(x, -1, dtype=result_dtype(op, x.dtype.name))
    x = widen(x)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        match op:
            case "var" | "std":
                # The shift changes no variance, and keeps the digits that a large offset takes.
                return getattr(np, op)(x - x[..., :1], -1, ddof=correction)
            case "norm":
                return np.linalg.norm(x, p, -1)
            case "logsumexp":
                return np.logaddexp.reduce(x, -1)
            case "count":
                return np.ones(x.shape, int).sum(-1)
            case "count_nonfinite":
                return (~np.isfinite(x)).sum(-1)
            case _:
                return getattr(np, op)(x, axis=-1)


def _exact_without_nan(op, cell, correction, p):
    (present,) = np.nonzero(~np.isnan(widen(cell)))
    if op in ("argmin", "argmax"):
        return present[exact(op, cell[present])] if present.size else -1
    if op in ("amin", "amax") and not present.size:
        return np.nan
    return exact(op, cell[present], correction, p)


def assert_meets_contract(actual, op, x, dtype=None, **options):
    """Checks `actual` as `op` over the last dim of `x`: shape, dtype and accuracy."""
    actual = np.asarray(actual)
    expected = np.asarray(exact(op, x, **options))
    dtype = dtype or result_dtype(op, x.dtype.name)
    assert (actual.shape, actual.dtype.name) == (expected.shape, dtype)
    if dtype in INTEGERS:
        np.testing.assert_array_equal(actual, expected.astype(dtype))
        return

    with np.errstate(all="ignore"):
        rounded = widen(expected.astype(np.float64).astype(dtype))
        same = (widen(actual) == rounded) | (np.isnan(widen(actual)) & np.isnan(rounded))
        error = abs(widen(actual) - expected)
        allowed = _allowed_error(op, x, expected, dtype, options.get("skip_nan", False))
        wrong = ~(same | (np.isfinite(rounded) & (error <= allowed)))
    assert not wrong.any(), f"{op} gave {actual[wrong][:5]}, not {expected[wrong][:5]}"


def _allowed_error(op, x, expected, dtype, skip_nan):
    """One ULP of the result, and what float64 arithmetic may lose on the way."""
    info, eps = ml_dtypes.finfo(dtype), np.finfo(np.float64).eps
    # logsumexp's error is absolute near 0, in torch too.
    size = np.maximum(abs(expected), 1 if op == "logsumexp" else float(info.tiny))
    ulp = float(info.eps) * np.exp2(np.floor(np.log2(size)))
    if op in ("amin", "amax"):
        return 0
    if op in ("sum", "mean"):
        return ulp + 2 * eps * exact(op, abs(widen(x)), skip_nan=skip_nan)
    return ulp + (x.shape[-1] if op == "prod" else 4) * eps * size
