"""Numbers the values of a column of text, dates or the like, which the engine cannot read."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..._errors import UnsupportedTypeError

_WIDE_TYPES = {
    **dict.fromkeys((pa.null(), pa.string(), pa.string_view()), pa.large_string()),
    **dict.fromkeys((pa.binary(), pa.binary_view()), pa.large_binary()),
}


def number_labels(
    chunks: Iterable[pa.Array], kind: pa.DataType
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The number of each row's value, and the value for each number: ascending, after any null."""
    try:
        encoded = [_encode(chunk) for chunk in chunks] or [_encode(pa.nulls(0, kind))]
        united = _encode(pa.concat_arrays([each.dictionary for each in encoded]))
        order = pc.array_sort_indices(united.dictionary, null_placement="at_start")
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise UnsupportedTypeError(f"by: a column of {kind} cannot be sorted into groups") from None
    ranks = np.argsort(order.to_numpy()).astype(np.int32)[united.indices.to_numpy()]
    starts = np.cumsum([0, *(len(each.dictionary) for each in encoded)])
    numbers = [
        ranks[start:][each.indices.to_numpy()] for each, start in zip(encoded, starts, strict=False)
    ]
    return np.concatenate(numbers), united.dictionary.take(order).to_numpy(zero_copy_only=False)


def _encode(chunk: pa.Array) -> pa.DictionaryArray:
    if isinstance(chunk.type, pa.RunEndEncodedType):
        chunk = pc.run_end_decode(chunk)
    if isinstance(chunk.type, pa.DictionaryType):
        chunk = _widened(chunk.dictionary).take(chunk.indices)
    elif isinstance(chunk.type, pa.BaseExtensionType):
        chunk = chunk.storage
    return _widened(chunk).dictionary_encode(null_encoding="encode")


def _widened(array: pa.Array) -> pa.Array:
    """Arrow cannot sort views or bare nulls, and short offsets may overflow."""
    return array.cast(_WIDE_TYPES[array.type]) if array.type in list(_WIDE_TYPES) else array
