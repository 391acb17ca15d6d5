"""Partial results in the engine's own form."""

from typing import Any

import numpy as np

from ..._extension import importing
from ..._inputs.dtypes import DTYPES
from ..._requests.plain import PartialBytes


class UnencodedPartial:
    """A partial that is encoded only on demand: that costs more than a small call does."""

    def __init__(self, parts: Any) -> None:
        self.parts = parts
        self._size = sum(len(data) for *_, tensors in parts[-1] for _, (_, _, data) in tensors)

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        with importing:  # Here, since it imports protobuf.
            from ..remote.partials import encode_partial

        return encode_partial(self.parts)


def parts_of(partial: PartialBytes) -> Any:
    """What the engine's `add_partial` takes. The caller may change the reductions."""
    if not isinstance(partial, UnencodedPartial):
        with importing:
            from ..remote.partials import decode_partial

        return decode_partial(bytes(partial))
    reductions, *description, states = partial.parts
    arrays = [
        (*place, [(name, _with_array(*tensor)) for name, tensor in tensors])
        for *place, tensors in states
    ]
    return [*map(dict, reductions)], *description, arrays


def _with_array(dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    return dtype, shape, np.ndarray(shape, DTYPES[dtype], data)
