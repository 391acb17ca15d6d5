"""What a case is, and its data."""

import dataclasses
import functools
import math

import ml_dtypes
import numpy as np

FOUR = ("mean", "var", "amin", "amax")
_CACHE_LINE = 64
VIEWS = {
    "": lambda x: x,
    "transposed": lambda x: x.T,
    "every other row": lambda x: x[::2],
    "every other column": lambda x: x[:, ::2],
    "half of each row": lambda x: x[:, : x.shape[1] // 2],
}


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    ops: tuple
    dims: tuple = ()  # None at all means every dim.
    shape: tuple = (65_536, 1024)
    dtype: str = "float32"
    leaves: int = 1
    pooled: bool = False
    skip_nan: bool = False
    values: str = "normal"  # Or "1% NaN", "50% NaN", "subnormal", "ascending" or "constant".
    weighting: str = ""  # Or "mask", "row mask" or "weights".
    call: str = "Reduce"  # Or "ScatterReduce", "SegmentReduce", "SquaredError" or "CrossEntropy".
    segments: int = 65_536
    index: str = "uniform"  # Or "sorted", "Zipf" or "90% in one".
    view: str = ""  # One of VIEWS, which is taken of an array of `shape`.

    @property
    def groups(self):
        return self.call in ("ScatterReduce", "SegmentReduce")

    @property
    def axis(self):
        return self.dims[0] if len(self.dims) == 1 else self.dims or None

    @property
    def input_bytes(self):
        return self.leaves * math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def make_data(self):
        """The leaves, then any weighting or labels; for groups, the input, index and src."""
        count = self.leaves * math.prod(self.shape)
        dense = _elements(count, self.dtype, self.values).reshape(-1, *self.shape)
        leaves = [VIEWS[self.view](leaf) for leaf in dense]
        rng = np.random.default_rng(1)
        rows, *columns = self.shape
        per_row = (rows, *[1] * len(columns))
        if self.call == "CrossEntropy":
            return [*leaves, rng.integers(0, columns[0], per_row)]
        if self.groups:
            index = _index(rows, self.segments, self.index).reshape(per_row)
            return [np.zeros((self.segments, *columns), self.dtype), index, *leaves]
        if self.weighting == "weights":
            return [*leaves, rng.random(self.shape, np.float32)]
        if self.weighting:
            shape = per_row if self.weighting == "row mask" else self.shape
            return [*leaves, rng.integers(0, 4, shape, np.uint8) > 0]
        return leaves


@functools.lru_cache(maxsize=4)
def _elements(count, dtype, values):
    """They begin on a cache line, as the server's payloads and torch's own tensors do."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    elements = memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype)
    elements[:] = _draw(count, dtype, values)
    return elements


def _draw(count, dtype, values):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind in "biu":
        return rng.integers(0, {"bool": 2, "int8": 128}.get(dtype, 256), count, dtype)
    if (dtype, values) == ("float32", "normal"):
        return rng.standard_normal(count, np.float32) + 1
    elements = _elements(count, "float32", "normal").astype(dtype)
    if values.endswith("% NaN"):
        elements[rng.integers(0, 100, count, np.uint8) < int(values.removesuffix("% NaN"))] = np.nan
    elif values == "subnormal":
        elements *= ml_dtypes.finfo(dtype).smallest_normal / 16
    elif values == "ascending":
        elements.sort()
    elif values == "constant":
        elements[:] = elements[0]
    return elements


@functools.lru_cache(maxsize=1)
def _index(rows, segments, kind):
    rng = np.random.default_rng(2)
    if kind == "Zipf":  # The chance of a segment falls as one over its number.
        return ((segments + 1) ** rng.random(rows)).astype(np.int64) - 1
    index = rng.integers(0, segments, rows)
    if kind == "sorted":
        index.sort()
    elif kind == "90% in one":
        index[rng.random(rows) < 0.9] = segments // 2
    return index
