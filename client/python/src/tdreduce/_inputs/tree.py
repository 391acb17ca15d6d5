"""The caller's input as a tree of tensors, whatever libraries it came from."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .classes import is_unbatched
from .containers import FIELDS, Batch, Container, container_of
from .dtypes import DTYPES, dtype_name
from .frameworks import DASK, NUMPY, Box, Framework, TensorSpec, framework_of
from .lists import LISTS, Content, content_of, is_list, is_number_or_list, read_list, stacked_dicts
from .options import InputOptions, integers
from .stacks import Stack, read

# Far past any server's limit. It stops a dict that holds itself.
_MAX_DEPTH = 100
# The server's limit, and that of NumPy 1.
_MAX_RANK = 32

_Path = tuple[Hashable, ...]
# The keys that lead to an entry, as the engine sees them.
Path = tuple[str, ...]


@dataclasses.dataclass(slots=True)
class Leaf:
    framework: Framework
    tensor: Any
    """One that the framework has adopted, or a Stack of them."""
    dtype: str
    """What its elements are to be converted to, which for a mask is not their own dtype."""
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: NDArray[Any]) -> Leaf:
        return cls(NUMPY, array, dtype_name(array.dtype), array.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize

    def read(self, box: Box | None = None) -> NDArray[Any]:
        """Its elements, or those in a box: in any layout, and without a copy if possible."""
        return read(self.framework, self.tensor, box)

    def like_this(self, array: NDArray[Any]) -> Any:
        """Takes over `array` as a tensor of this one's library and device."""
        example = self.tensor
        while isinstance(example, Stack):
            example = example.members[0]
        return self.framework.from_numpy(array, example)

    def spread(self, dims: Sequence[int], rank: int) -> Leaf:
        """A view of `rank` dims, with its own in the places `dims` and size 1 elsewhere."""
        sizes = dict(zip(dims, self.shape, strict=True))
        shape = tuple(sizes.get(dim, 1) for dim in range(rank))
        if isinstance(self.tensor, TensorSpec):
            return Leaf(self.framework, TensorSpec(shape, self.dtype), self.dtype, shape)
        if list(dims) == list(range(rank)):
            return self
        framework, tensor = (DASK, self.tensor) if self.framework is DASK else (NUMPY, self.read())
        ascending = tensor.transpose([dims.index(dim) for dim in sorted(dims)])
        view = ascending[tuple(slice(None) if dim in sizes else None for dim in range(rank))]
        return Leaf(framework, view, self.dtype, shape)


@dataclasses.dataclass(slots=True)
class Withheld:
    """An entry that is not to be reduced. It stays here and reappears in the result."""

    value: Any


@dataclasses.dataclass(slots=True)
class Node:
    container: Container
    source: Any
    batch: Batch
    entries: dict[Hashable, Leaf | Node | Withheld]

    def sent(self) -> dict[Hashable, Leaf | Node]:
        """The entries that the engine knows of."""
        return {key: each for key, each in self.entries.items() if not isinstance(each, Withheld)}


Tree = Leaf | Node


def leaves(tree: Tree | Withheld) -> Iterator[Leaf]:
    if isinstance(tree, Leaf):
        yield tree
    elif isinstance(tree, Node):
        for entry in tree.entries.values():
            yield from leaves(entry)


def keyed_leaves(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    if isinstance(tree, Leaf):
        yield path, tree
    else:
        for key, entry in tree.sent().items():
            yield from keyed_leaves(entry, (*path, key_text(key)))


def key_text(key: Hashable) -> str:
    """A key as the engine sees it."""
    if type(key) is str and key.isascii():
        return key
    return (key if isinstance(key, str) else repr(key)).encode(errors="backslashreplace").decode()


def find_container(value: Any, with_fields: bool) -> Container | None:
    """`with_fields`, a list or a tuple of tensors or dicts is a container, and is not stacked."""
    if with_fields and type(value) in (list, tuple):
        for cls in set(map(type, value)):
            if container_of(cls) or (framework_of(cls) and not issubclass(cls, np.generic)):
                return FIELDS
    return container_of(type(value))


def _holds_rows(value: Any) -> bool:
    """No DataLoader gives Python's numbers, so a list of dicts of them is not a list of fields."""
    return type(value) is list and content_of(value) is Content.SETTINGS


def _open(value: Any, with_fields: bool) -> tuple[Container | None, Any]:
    """The kind of dict that `value` is read as, if any, and that dict."""
    container = find_container(value, with_fields)
    if (container is None or _holds_rows(value)) and (stack := stacked_dicts(value)) is not None:
        return container_of(type(stack)), stack
    return container, value


def read_tree(data: Any, options: InputOptions, *, with_fields: bool = False) -> Tree:
    """Reads shapes and dtypes, but no elements. Keys that are not selected are never loaded."""
    container, source = _open(data, with_fields)
    if not (container and container.is_plain):
        _refuse(options, ("batch_size", "names"), "a plain dict", data)
    if not container:
        _refuse(options, ("select", "exclude"), "a dict", data)
        return _read_leaf(data)
    selection = _Selection(_paths("select", options), _paths("exclude", options) or [])
    arguments = (container, source, _given_batch(options), selection, (), with_fields)
    # A stream's results have no place for what passes through.
    reader = _Reader(keeps_settings=not with_fields)
    tree = reader.node(*arguments, is_stack=source is not data)
    if reader.has_kept_settings and all(leaf.framework is LISTS for leaf in leaves(tree)):
        tree = _Reader(keeps_settings=False).node(*arguments, is_stack=source is not data)
    _share_unsigned(tree)
    return tree


def _share_unsigned(tree: Node) -> None:
    """Python's integers take one dtype where they can. Pooled, int64 and uint64 would be floats."""
    numbers = [leaf for leaf in leaves(tree) if leaf.framework is LISTS]
    if any(leaf.dtype == "uint64" for leaf in numbers):
        for leaf in numbers:
            if leaf.dtype == "int64" and (leaf.tensor >= 0).all():
                leaf.dtype, leaf.tensor = "uint64", leaf.tensor.astype(np.uint64)


def selected(tree: Tree, options: InputOptions) -> Tree:
    """What `select` and `exclude` leave of a tree that has been read."""
    if isinstance(tree, Leaf):
        _refuse(options, ("select", "exclude"), "a dict", tree.tensor)
        return tree
    return _Selection(_paths("select", options), _paths("exclude", options) or []).of(tree, ())


class SpreadSelection:
    """`select` and `exclude` for an input that comes in batches, of which each may lack keys."""

    def __init__(self, options: InputOptions) -> None:
        self._paths = {
            option: paths
            for option in ("select", "exclude")
            if (paths := _paths(option, options)) is not None
        }
        self._unseen = dict.fromkeys(path for paths in self._paths.values() for path in paths)

    def within(self, batch: Any) -> dict[str, list[_Path]]:
        """The options for one batch. Only a dict may lack keys; a tuple's fields are fixed."""
        found = {}
        container = find_container(batch, with_fields=True)
        is_dict = container not in (None, FIELDS) or _holds_rows(batch)
        for option, paths in self._paths.items():
            found[option] = _present(batch, paths) if is_dict else paths
            for path in found[option]:
                self._unseen.pop(path, None)
        return found

    def check_all_seen(self) -> None:
        for path in self._unseen:
            raise InvalidArgumentError(f"no batch has the key {spell(path)}")


def _present(value: Any, paths: list[_Path], with_fields: bool = True) -> list[_Path]:
    """The paths that lead somewhere. What they end at is not loaded."""
    found: list[_Path] = []
    try:
        container, source = _open(value, with_fields)
        entries = container.entries(source) if container else {}
        for key, rests in _by_first_key(paths).items():
            if key in entries:
                found += [(key,)] if () in rests else []
                if deeper := [rest for rest in rests if rest]:
                    below = _present(entries[key], deeper, with_fields and source is value)
                    found += [(key, *rest) for rest in below]
    except InvalidArgumentError:
        return paths  # Reading the batch gives the same error, with its key.
    return found


class _Selection(NamedTuple):
    """Key paths from one node down. A `select` of None takes everything."""

    select: list[_Path] | None
    exclude: list[_Path]

    def split(self, keys: Sequence[Hashable], path: _Path) -> dict[Hashable, _Selection]:
        """The keys of the node to keep, each with the selection below it."""
        if self == _EVERYTHING:
            return dict.fromkeys(keys, _EVERYTHING)
        selected, excluded = _by_first_key(self.select or []), _by_first_key(self.exclude)
        for key in (selected.keys() | excluded.keys()).difference(keys):
            raise InvalidArgumentError(f"the input has no key {spell((*path, key))}")
        kept = {}
        for key in keys:
            select: list[_Path] | None = [()] if self.select is None else selected.get(key)
            exclude = excluded.get(key, [])
            if select and () not in exclude:
                kept[key] = _Selection(None if () in select else select, exclude)
        return kept

    def of(self, node: Node, path: _Path) -> Node:
        if self == _EVERYTHING:
            return node
        entries: dict[Hashable, Leaf | Node | Withheld] = {}
        for key, below in self.split(list(node.entries), path).items():
            entry = entries[key] = node.entries[key]
            if isinstance(entry, Node):
                entries[key] = below.of(entry, (*path, key))
            else:
                below.split([], (*path, key))
        return dataclasses.replace(node, entries=entries)


_EVERYTHING = _Selection(None, [])


@dataclasses.dataclass
class _Reader:
    keeps_settings: bool
    """Whether a list of dicts of Python's numbers passes through, as it does beside arrays."""
    has_kept_settings: bool = False

    def node(
        self,
        container: Container,
        source: Any,
        inherited: Batch,
        selection: _Selection,
        path: _Path,
        with_fields: bool,
        *,
        is_stack: bool,
    ) -> Node:
        if len(path) > _MAX_DEPTH:
            raise InvalidArgumentError(f"key {path[0]!r}: dicts nest more than {_MAX_DEPTH} deep")
        node = Node(container, source, container.batch(source, inherited), {})
        entries = container.entries(source)
        with_fields = with_fields and not is_stack  # A stack's lists hold rows.
        for key, below in selection.split(list(entries), path).items():
            try:
                value = entries[key]
                is_withheld = self._withholds(value, below, with_fields)
                nested, inner = (None, value) if is_withheld else _open(value, with_fields)
                if not nested:
                    node.entries[key] = Withheld(value) if is_withheld else _read_leaf(value)
            except InvalidArgumentError as error:
                raise type(error)(f"key {spell((*path, key))}: {error}") from error.__cause__
            if nested:
                place = (node.batch, below, (*path, key), with_fields)
                node.entries[key] = self.node(nested, inner, *place, is_stack=inner is not value)
            elif below is not _EVERYTHING:
                below.split([], (*path, key))  # Refuses a path that goes on past a leaf.
        return node

    def _withholds(self, value: Any, below: _Selection, with_fields: bool) -> bool:
        """Numbers that cannot be read are not withheld: they must not come back as a "result"."""
        cls = type(value)
        if framework := framework_of(cls):
            return is_unbatched(cls) or not framework.holds_data(value)
        if find_container(value, with_fields):
            return False
        content = content_of(value)
        if content is Content.SETTINGS and is_list(cls):
            keeps = self.keeps_settings and below == _EVERYTHING
            self.has_kept_settings |= keeps
            return keeps
        return content is not Content.DATA


def _read_leaf(value: Any) -> Leaf:
    if framework := framework_of(type(value)):
        tensor = framework.adopt(value)
    elif isinstance(value, Stack):
        framework, tensor = value.framework, value
    elif is_number_or_list(type(value)):
        framework, tensor = read_list(value)
    else:
        raise _unsupported(value)
    shape = tuple(tensor.shape)
    if len(shape) > _MAX_RANK:
        raise InvalidArgumentError(f"the tensor has {len(shape)} dims; the most is {_MAX_RANK}")
    return Leaf(framework, tensor, dtype_name(tensor.dtype), shape)


def _given_batch(options: InputOptions) -> Batch:
    size, names = options.get("batch_size"), options.get("names")
    if names is not None and (
        not isinstance(names, list | tuple) or not all(isinstance(n, str | None) for n in names)
    ):
        raise InvalidArgumentError(f"names must be a list of strings and Nones, not {names!r}")
    return Batch(() if size is None else integers("batch_size", size), tuple(names or ()))


def _paths(option: str, options: InputOptions) -> list[_Path] | None:
    keys = options.get(option)
    if keys is None:
        return None
    several = keys if isinstance(keys, Iterable) and not isinstance(keys, str | tuple) else [keys]
    paths = [key if isinstance(key, tuple) else (key,) for key in several]
    if not all(path and all(isinstance(key, Hashable) for key in path) for path in paths):
        raise InvalidArgumentError(f"{option} must be a key, a tuple of keys, or a list of these")
    return paths


def _by_first_key(paths: list[_Path]) -> dict[Hashable, list[_Path]]:
    groups: dict[Hashable, list[_Path]] = {}
    for path in paths:
        groups.setdefault(path[0], []).append(path[1:])
    return groups


def _refuse(options: InputOptions, names: Sequence[str], needed: str, data: Any) -> None:
    for name in names:
        if options.get(name) is not None:
            raise InvalidArgumentError(f"{name} needs {needed}, not a {type(data).__name__}")


def _unsupported(value: Any) -> UnsupportedTypeError:
    cls = type(value)
    return UnsupportedTypeError(
        f"cannot reduce a {cls.__module__}.{cls.__qualname__}; expected a tensor of NumPy, torch, "
        "TensorFlow or JAX, a nested list, a dict, a namedtuple, a TensorDict or a tensorclass"
    )


def spell(path: _Path) -> str:
    return repr(path[0] if len(path) == 1 else path)
