"""torch's nested tensors, whose sequences along dim 1 differ in length."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import UnsupportedTypeError
from .frameworks import TORCH, Framework


class Jagged:
    """A nested tensor as values and offsets. Its size on dim 1 is the longest sequence's, or 1."""

    def __init__(self, nested: Any) -> None:
        torch = sys.modules["torch"]
        self._nested = nested
        is_jagged = nested.layout is torch.jagged
        if is_jagged and isinstance(nested.shape[1], int):
            raise UnsupportedTypeError("a nested tensor must be ragged on dim 1; transpose it")
        ends = nested.offsets()[[0, -1]].tolist() if is_jagged else None
        self._is_packed = (
            is_jagged and nested.lengths() is None and ends == [0, len(nested.values())]
        )
        if self._is_packed:
            self.values, offsets = nested.values().detach(), nested.offsets().numpy(force=True)
        else:
            parts = [part.detach() for part in nested.unbind()]
            if len({part.shape[1:] for part in parts}) != 1 or not parts[0].dim():
                raise UnsupportedTypeError(
                    "a nested tensor must have sequences, and be ragged on dim 1 alone"
                )
            self.values, offsets = torch.cat(parts), np.cumsum([0, *map(len, parts)])
        self.offsets: NDArray[np.int64] = offsets.astype(np.int64)
        self.lengths = np.diff(self.offsets)
        self.dtype = nested.dtype
        self.shape = (len(self.lengths), int(self.lengths.max(initial=1)), *self.values.shape[1:])

    def with_values(self, values: NDArray[Any]) -> Any:
        """A nested tensor like this one, with these rows."""
        nest = sys.modules["torch"].nested
        rows = TORCH.from_numpy(values, self.values)
        if self._is_packed:  # torch takes ragged dims as equal only if they share their offsets.
            return nest.nested_tensor_from_jagged(rows, self._nested.offsets())
        parts = list(rows.split(self.lengths.tolist()))
        return nest.as_nested_tensor(parts, layout=self._nested.layout)


class _Jagged(Framework):
    has_elements = False

    def adopt(self, value: Any) -> Any:
        return Jagged(value)

    def to_numpy(self, tensor: Any) -> NDArray[Any]:
        raise UnsupportedTypeError(
            "a nested tensor can be reduced only by itself, in one call; pass its values() here"
        )

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        return TORCH.from_numpy(array, like.values) if isinstance(array, np.ndarray) else array


JAGGED = _Jagged()
