"""Numbers the values of a column of text, dates or the like, which the engine cannot read."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# The number of each row's value, and the value for each number: ascending, after any null.
Labels = tuple[NDArray[Any], NDArray[Any]]

_WIDE_TYPES = (
    *((kind, pa.large_string()) for kind in (pa.null(), pa.string(), pa.string_view())),
    *((kind, pa.large_binary()) for kind in (pa.binary(), pa.binary_view())),
)


def number_labels(chunks: Iterable[pa.Array], kind: pa.DataType) -> Labels | None:
    """The column's Labels. None if Arrow cannot hash or sort its type, as with pandas' periods."""
    try:
        encoded = [_encode(chunk) for chunk in chunks] or [_encode(pa.nulls(0, kind))]
        united = _encode(pa.concat_arrays([each.dictionary for each in encoded]))
        order = pc.array_sort_indices(united.dictionary, null_placement="at_start")
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return None
    ranks = np.argsort(order.to_numpy()).astype(np.int32)[united.indices.to_numpy()]
    numbers = []
    for each in encoded:
        numbers.append(ranks[each.indices.to_numpy()])
        ranks = ranks[len(each.dictionary) :]
    return np.concatenate(numbers), united.dictionary.take(order).to_numpy(zero_copy_only=False)


def _encode(chunk: pa.Array) -> pa.DictionaryArray:
    if isinstance(chunk.type, pa.RunEndEncodedType):
        chunk = pc.run_end_decode(chunk)
    if isinstance(chunk.type, pa.DictionaryType):
        chunk = _widened(chunk.dictionary).take(chunk.indices)
    return _widened(chunk).dictionary_encode(null_encoding="encode")


def _widened(array: pa.Array) -> pa.Array:
    """With 64-bit offsets, since Arrow cannot sort views or bare nulls, and 32 may overflow."""
    return next((array.cast(wide) for kind, wide in _WIDE_TYPES if array.type == kind), array)
