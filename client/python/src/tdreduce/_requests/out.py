"""`out=`: puts a result into the caller's own tensors."""

import functools
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError
from .._inputs.containers import container_of
from .._inputs.dtypes import DTYPES
from .._inputs.frameworks import framework_of
from .._inputs.selection import spell
from .._inputs.tree import Leaf, Tree, leaves, read_tree

_Path = tuple[Hashable, ...]
_Write = Callable[[], object]


def writable_tree(out: Any) -> Tree | None:
    """`out` as a tree that a transport may fill, or None. `write_out` reports any mistake."""
    try:
        tree = read_tree(out, {})
    except InvalidArgumentError:
        return None
    is_writable = all(leaf.framework.is_writable(leaf.tensor) for leaf in leaves(tree))
    return tree if is_writable else None


def write_out(result: Any, out: Any) -> Any:
    """Gives `out`. Its tensors are overwritten, keys that it lacks are added, and others stay."""
    for write in list(_writes(result, out, ())):  # Nothing is written unless all of it fits.
        write()
    return out


def _writes(result: Any, out: Any, path: _Path) -> Iterator[_Write]:
    if isinstance(result, tuple) and isinstance(out, tuple | list) and len(out) == len(result):
        for number, pair in enumerate(zip(result, out, strict=True)):
            yield from _writes(*pair, (*path, number))
    elif container := container_of(type(result)):
        for key, value in container.entries(result).items():
            yield from _entry_writes(value, out, (*path, key))
    else:
        source, target = _check_fits(result, out, path)
        if not target.framework.is_writable(out):
            raise _refusal(
                path,
                "cannot be written; expected a writable array of NumPy, or a "
                "tensor of torch that needs no gradient",
            )
        if source.shares_gpu_with(target):
            yield functools.partial(out.__setitem__, ..., result)
        else:
            yield lambda: target.framework.write(source.read(), out)


def _entry_writes(value: Any, out: Any, path: _Path) -> Iterator[_Write]:
    """`path` ends with the value's key in `out`."""
    container, key = container_of(type(out)), path[-1]
    if container is None or (container.is_plain and not isinstance(out, MutableMapping)):
        raise _refusal(path[:-1], f"is a {type(out).__name__}; expected a dict, like the result")
    there = container.entries(out).get(key)
    if container_of(type(there)) or (container.is_plain and framework_of(type(there))):
        yield from _writes(value, there, path)
    elif container.is_plain:
        yield functools.partial(out.__setitem__, key, value)
    else:  # tensordict knows how to reach the members of a lazy stack, or a file.
        if framework_of(type(there)):
            _check_fits(value, there, path)
        yield functools.partial(out.set, key, value, inplace=True)


def _check_fits(result: Any, out: Any, path: _Path) -> tuple[Leaf, Leaf]:
    source = read_tree(result, {})
    target = read_tree(out, {}) if framework_of(type(out)) else None
    if not (isinstance(source, Leaf) and isinstance(target, Leaf)):
        raise _refusal(
            path, f"is a {type(out).__name__}, but the result is a {type(result).__name__}"
        )
    if source.shape != target.shape:
        shapes = f"has the shape {list(target.shape)}, but the result has {list(source.shape)}"
        raise _refusal(path, shapes)
    dtype = DTYPES[target.dtype]
    if dtype.kind in "biu" and not np.can_cast(DTYPES[source.dtype], dtype):
        raise _refusal(
            path, f"has the dtype {dtype}, which cannot hold the result's {source.dtype}"
        )
    return source, target


def _refusal(path: _Path, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"out{f' at the key {spell(path)}' if path else ''} {problem}")
