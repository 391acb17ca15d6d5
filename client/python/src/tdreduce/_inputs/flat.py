"""A shortcut for a flat dict of plain tensors in host memory, such as a state dict.

Each step here is one loop in C over all leaves. As a tree, a small leaf takes twice as long.
Whatever is in doubt is left to the tree, and so are all refusals.
"""

import functools
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from .containers import Batch, container_of
from .dtypes import DTYPES, ML_DTYPES, dtype_name
from .frameworks import TORCH
from .tree import Node, read_leaf

_DTYPE, _SHAPE = attrgetter("dtype"), attrgetter("shape")
# What the buffer protocol can carry, in this machine's byte order.
_NUMPY_DTYPES = {dtype for name, dtype in DTYPES.items() if name not in ML_DTYPES}


class FlatDict(NamedTuple):
    outline: Node
    """A stand-in for the dict when options are read. It has only the leaf with the most dims."""
    value: Any
    """The whole dict, with its entries as an iterator that the extension module reads once.

    A list of its entries would wake the garbage collector, at a cost that outgrows their number.
    """
    to_tensor: Callable[[NDArray[Any]], Any]

    def like_this(self, result: Any) -> Any:
        if isinstance(result, np.ndarray):
            return self.to_tensor(result)
        arrays = result.entries
        entries = dict(zip(arrays, map(self.to_tensor, arrays.values()), strict=True))
        return self.outline.container.build(entries, result.batch, self.outline.source)


def read_flat(data: Any) -> FlatDict | None:
    """None unless `data` is a flat dict that the shortcut can take."""
    kinds = dict, OrderedDict, getattr(sys.modules.get("tensordict"), "TensorDict", None)
    if type(data) not in kinds or not (container := container_of(type(data))):
        return None
    entries = data if container.is_plain else container.entries(data)
    keys: list[Any] = list(entries)
    tensors = list(entries.values())
    if set(map(type, keys)) != {str} or not "".join(keys).isascii():
        return None
    try:
        if (elements := _share(tensors)) is None:
            return None
        dtypes, shapes = list(map(_DTYPE, tensors)), map(_SHAPE, tensors)
        names = {dtype: dtype_name(dtype) for dtype in set(dtypes)}
        ranks = list(map(attrgetter("ndim"), tensors))
        example = read_leaf(tensors[ranks.index(max(ranks))], with_nulls=False)
    except (Error, RuntimeError, BufferError):
        return None
    batch = container.batch(data, Batch(), keys)
    leaves = zip(map(names.__getitem__, dtypes), shapes, elements, strict=True)
    to_tensor = functools.partial(example.framework.from_numpy, like=example.tensor)
    if example.framework is TORCH and set(names.values()).isdisjoint(ML_DTYPES):
        to_tensor = sys.modules["torch"].from_numpy
    return FlatDict(
        Node(container, data, batch, {"": example}),
        (batch.size, batch.names, zip(keys, leaves, strict=True)),
        to_tensor,
    )


def _share(tensors: list[Any]) -> Iterable[Any] | None:
    """`Framework.share` of each tensor. None unless all are plain ones of NumPy, or of torch."""
    classes = set(map(type, tensors))
    if classes == {np.ndarray}:
        is_native = set(map(_DTYPE, tensors)) <= _NUMPY_DTYPES
        return tensors if is_native and all(map(attrgetter("flags.aligned"), tensors)) else None
    torch = sys.modules.get("torch")
    if torch is None or classes != {torch.Tensor}:
        return None
    kinds = set(map(attrgetter("is_cpu", "is_nested", "layout"), tensors))
    if kinds != {(True, False, torch.strided)} or any(map(torch.Tensor.is_neg, tensors)):
        return None
    # With an offset, a storage that was freed would not show as a null address.
    views = filter(torch.Tensor.storage_offset, tensors)
    if not all(view.untyped_storage().data_ptr() for view in views):
        return None
    return list(map(torch.utils.dlpack.to_dlpack, tensors))
