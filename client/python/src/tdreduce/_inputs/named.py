"""xarray's arrays, whose dims have names."""

from __future__ import annotations

import sys
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError
from .lazy import Box, LazyTensor


class NamedArray(LazyTensor):
    """A DataArray with its dims in the order of `dims`, and size 1 on those that it lacks."""

    def __init__(self, array: Any, dims: Sequence[Hashable] | None = None) -> None:
        self._array = array
        self.dims = tuple(array.dims if dims is None else dims)
        self.shape = tuple(array.sizes.get(dim, 1) for dim in self.dims)
        self.dtype = array.dtype

    def read(self, box: Box) -> NDArray[Any]:
        own = self._array.dims
        part = self._array.variable[tuple(box[self.dims.index(dim)] for dim in own)]
        order = [own.index(dim) for dim in self.dims if dim in own]
        lacking = tuple(place for place, dim in enumerate(self.dims) if dim not in own)
        return np.expand_dims(part.values.transpose(order), lacking)

    def share(self) -> Any:
        # `data` would load a file's array whole.
        return self.read(self.whole()) if type(self._array.variable._data) is np.ndarray else None

    def along(self, dims: Sequence[Hashable]) -> NamedArray:
        """The same array along `dims`, which must include all of its own."""
        return NamedArray(self._array, dims)

    def without_rows(self) -> Any:
        """A DataArray that is empty along the first of `dims`, and shares no memory."""
        return self._array.isel(
            dict.fromkeys(self.dims[:1], slice(0)), missing_dims="ignore"
        ).copy()

    def laid_on(self, data: NamedArray) -> NamedArray:
        """This array along the dims of `data`, as its mask or weights. Coordinates must agree."""
        for dim in self._array.dims:
            if dim not in data.dims:
                raise InvalidArgumentError(
                    f"it has the dim {dim!r}, which is not among {list(data.dims)}"
                )
            own, other = self._array.indexes.get(dim), data._array.indexes.get(dim)
            if own is not None and other is not None and not own.equals(other):
                raise InvalidArgumentError(
                    f"its coordinates on {dim!r} are not the data's; align the two first"
                )
        return self.along(data.dims)

    def label(
        self,
        result: NDArray[Any],
        changed: Collection[int],
        gone: Collection[int],
        quantiles: Sequence[float] = (),
        last: Sequence[str] = (),
    ) -> Any:
        """A result as a DataArray. The `changed` dims lose their coordinates; `last` are new."""
        source = self._array
        dims = [dim for at, dim in enumerate(self.dims) if at not in gone]
        first = ["quantile"] if quantiles else []
        labelled = sys.modules["xarray"].DataArray(
            result, dims=[*first, *dims, *last], name=source.name
        )
        labelled = labelled.squeeze([dim for dim in dims if dim not in source.dims])
        same = {
            dim
            for at, dim in enumerate(self.dims)
            if at not in changed and labelled.sizes.get(dim) == self.shape[at]
        }
        lost = [name for name, coord in source.coords.items() if not same.issuperset(coord.dims)]
        labelled = labelled.assign_coords(source.drop_vars(lost).coords)
        if quantiles:
            labelled = labelled.assign_coords(quantile=list(quantiles))
        return labelled.transpose(*first, *(dim for dim in source.dims if dim in dims), *last)

    def label_matrices(
        self, result: NDArray[Any], changed: Collection[int], gone: Collection[int]
    ) -> Any:
        """As `label`, where the last dim comes twice. Its twin's name ends in "_2"."""
        dim = self.dims[-1]
        twin = f"{dim}_2"
        labelled = self.label(result, changed, gone, last=[twin])
        if dim in labelled.indexes:
            return labelled.assign_coords({twin: labelled[dim].values})
        return labelled
