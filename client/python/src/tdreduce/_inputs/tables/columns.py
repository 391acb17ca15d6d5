"""An Arrow column as a tensor: its rows are dim 0, and each level of lists adds a dim."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..._errors import InvalidArgumentError, UnsupportedTypeError
from ..lazy import Box, LazyTensor

# Nulls, dictionaries and bools are unpacked into copies, so rows are taken a few at a time.
_STEP_ELEMENTS = 1 << 20

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def to_arrow(column: Any) -> pa.ChunkedArray:
    if isinstance(column, pa.ChunkedArray):
        return column
    try:
        if hasattr(column, "iloc"):  # As in pandas itself, NaN is missing.
            column = pa.array(column, from_pandas=True)
        return pa.chunked_array([column] if isinstance(column, pa.Array) else column)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise UnsupportedTypeError(f"Arrow has no type for the column: {error}") from None


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without its encoding. Extensions other than lists and bool8 stay as they are."""
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return _plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and isinstance(kind.storage_type, _LISTS):
        return kind.storage_type
    return pa.bool_() if isinstance(kind, pa.Bool8Type) else kind


def element_type(kind: pa.DataType) -> pa.DataType:
    """What its innermost lists hold."""
    kind = _plain_type(kind)
    is_list = isinstance(kind, _LISTS) and not isinstance(kind, pa.MapType)
    return element_type(kind.value_type) if is_list else kind


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def holds_numbers(kind: pa.DataType) -> bool:
    kind = element_type(kind)
    return _is_number(kind) or any(
        holds_numbers(kind.field(number).type) for number in range(kind.num_fields)
    )


def _plain(array: pa.Array) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.DictionaryType):
        return _plain(array.dictionary_decode())
    if isinstance(kind, pa.RunEndEncodedType):
        return _plain(pc.run_end_decode(array))
    if isinstance(kind, pa.BaseExtensionType):
        return array.storage.cast(_plain_type(kind))
    if pa.types.is_decimal(kind):
        return array.cast(_number_type(kind))
    return array


def _number_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal(kind):
        return pa.float64() if kind.scale else pa.int64()
    return kind


def struct_field(array: pa.Array, name: str) -> pa.Array:
    """One field of structs, within the same lists as they. It is null where its struct is."""
    array = _plain(array)
    if isinstance(array.type, pa.StructType):
        return pc.struct_field(array, [array.type.get_field_index(name)])
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], lengths.cumsum(dtype=np.int64)])
    values = struct_field(array.flatten(), name)
    return pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null())


def _levels(array: pa.Array) -> Iterator[pa.Array]:
    """Its lists, the outermost first, and then its numbers. A null list adds nothing below it."""
    while isinstance((array := _plain(array)).type, _LISTS):
        yield array
        array = array.flatten()
    yield array


def shows_lengths(array: pa.Array) -> bool:
    """False if some lists of numbers are all null, so that other rows must give their length."""
    if not holds_numbers(array.type) or _is_number(_plain_type(array.type)):
        return True
    array = _plain(array)
    if isinstance(array.type, pa.StructType):
        return all(map(shows_lengths, array.flatten()))
    is_list = isinstance(array.type, _LISTS) and not isinstance(array.type, pa.MapType)
    return not is_list or (array.null_count < len(array) and shows_lengths(array.flatten()))


def _is_dense(kind: pa.DataType) -> bool:
    """Whether its numbers lie in memory as NumPy has them."""
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return _is_dense(kind.value_type)
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _declared_sizes(kind: pa.DataType) -> list[int | None]:
    kind = _plain_type(kind)
    if not isinstance(kind, _LISTS):
        return []
    return [getattr(kind, "list_size", None), *_declared_sizes(kind.value_type)]


def _is_valid(array: pa.Array) -> NDArray[Any]:
    valid: NDArray[Any] = array.is_valid().to_numpy(zero_copy_only=False)
    return valid


def _numbers(array: pa.Array) -> NDArray[Any]:
    """Its numbers, with 0 for a null. It is a view, unless they are bools or have nulls."""
    if not array.null_count:
        numbers: NDArray[Any] = array.to_numpy(zero_copy_only=False)
        return numbers
    buffers = [None, array.buffers()[1]]
    numbers = _numbers(pa.Array.from_buffers(array.type, len(array), buffers, 0, array.offset))
    return np.where(_is_valid(array), numbers, numbers.dtype.type(0))


class Column(LazyTensor):
    """A column of numbers, or of lists of them. Making one checks the lengths of all its lists."""

    def __init__(
        self,
        column: pa.ChunkedArray,
        sizes: list[int | None] | None = None,
        release: Callable[[], object] = lambda: None,
    ) -> None:
        """`sizes` holds the lists' lengths from batch to batch. `release` follows each reading."""
        kind = element_type(column.type)
        if not _is_number(kind):
            advice = "; put it in a table" if isinstance(kind, pa.StructType) else ""
            raise UnsupportedTypeError(f"a column of {column.type} is not one of numbers{advice}")
        self.dtype = np.dtype(_number_type(kind).to_pandas_dtype())
        self._chunks = [chunk for chunk in column.chunks if len(chunk)]
        self._starts = [0, *itertools.accumulate(map(len, self._chunks))]
        self._release = release
        sizes = [] if sizes is None else sizes
        sizes[:] = sizes or _declared_sizes(column.type)
        try:
            self._has_nulls = self._survey(sizes)
        except pa.ArrowInvalid as error:
            raise InvalidArgumentError(f"a value of {kind} is past int64: {error}") from None
        self._sizes = [size or 0 for size in sizes]
        self.shape = (len(column), *self._sizes)
        self._order = list(range(len(self.shape)))
        if isinstance(column.type, pa.FixedShapeTensorType):
            self._unfold(column.type)

    def validity(self) -> LazyTensor | None:
        return _Validity(self) if self._has_nulls else None

    def read(self, box: Box) -> NDArray[Any]:
        return self.gather(box, _numbers, self.dtype)

    def share(self) -> Any:
        if len(self._chunks) != 1 or self._has_nulls or not _is_dense(self._chunks[0].type):
            return None
        return self._unpack(self._chunks[0], _numbers)

    def gather(
        self, box: Box, convert: Callable[[pa.Array], NDArray[Any]], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        """What `convert` makes of the innermost values in a box, with 0 below a null list."""
        self._release()
        rows, step = box[0], max(1, _STEP_ELEMENTS // max(1, math.prod(self._sizes)))
        result = np.empty([each.stop - each.start for each in box], dtype)
        done = 0
        for part in self._slices(rows.start, rows.stop, step):
            elements = self._unpack(part, convert)[(slice(None), *box[1:])]
            if len(part) == len(result):
                return elements
            result[done : done + len(part)] = elements
            done += len(part)
            self._release()
        return result

    def _slices(self, start: int, stop: int, step: int) -> Iterator[pa.Array]:
        while start < stop:
            number = bisect.bisect_right(self._starts, start) - 1
            part = self._chunks[number].slice(start - self._starts[number], min(step, stop - start))
            yield part
            start += len(part)

    def _survey(self, sizes: list[int | None]) -> bool:
        """Fills in the sizes, and says whether there are nulls."""
        has_nulls = False
        for chunk in self._chunks:
            step = max(1, _STEP_ELEMENTS * 4 * len(chunk) // max(1, chunk.nbytes))
            for start in range(0, len(chunk), step):
                for depth, level in enumerate(_levels(chunk.slice(start, step))):
                    has_nulls |= level.null_count > 0
                    if depth < len(sizes):
                        sizes[depth] = _one_length(level, sizes[depth])
            self._release()
        return has_nulls

    def _unfold(self, kind: pa.FixedShapeTensorType) -> None:
        """Gives the column the dims of its tensors, each of which Arrow keeps as one flat list."""
        self._order = [0, *(1 + dim for dim in kind.permutation or range(len(kind.shape)))]
        self.shape = (self.shape[0], *(kind.shape[dim - 1] for dim in self._order[1:]))

    def _unpack(self, rows: pa.Array, convert: Callable[[pa.Array], NDArray[Any]]) -> NDArray[Any]:
        *lists, values = _levels(rows)
        elements = convert(values)
        for level, size in zip(reversed(lists), reversed(self._sizes), strict=True):
            elements = elements.reshape(len(level) - level.null_count, size, *elements.shape[1:])
            if level.null_count:
                present, shape = elements, (len(level), *elements.shape[1:])
                elements = np.zeros(shape, present.dtype)
                elements[_is_valid(level)] = present
        stored = [self.shape[self._order.index(dim)] for dim in range(1, len(self.shape))]
        return elements.reshape(len(rows), *stored).transpose(self._order)


def _one_length(lists: pa.Array, known: int | None) -> int | None:
    extremes = pc.min_max(pc.list_value_length(lists)).as_py()
    lengths: set[Any] = {known, *extremes.values()} - {None}
    if len(lengths) > 1:
        raise InvalidArgumentError(
            f"its lists have the lengths {min(lengths)} and {max(lengths)}; "
            "exclude it, or pad them to one length with nulls"
        )
    return next(iter(lengths), None)


class _Validity(LazyTensor):
    def __init__(self, column: Column) -> None:
        self.shape, self.dtype = column.shape, np.dtype(bool)
        self._column = column

    def read(self, box: Box) -> NDArray[Any]:
        return self._column.gather(box, _is_valid, self.dtype)
