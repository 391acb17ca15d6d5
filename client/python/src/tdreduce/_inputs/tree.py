"""The caller's input as a tree of tensors, whatever libraries it came from."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .classes import is_unbatched
from .containers import FIELDS, Batch, Container
from .dtypes import DTYPES, dtype_name
from .files import FileArray, Files, dotted, verify
from .frameworks import DASK, NUMPY, TORCH, Framework, TensorSpec, framework_of
from .jagged import JAGGED
from .lazy import Box
from .lists import LISTS, Content, content_of, is_list, is_number_or_list, read_list
from .opener import Lists, Opener, find_container
from .opening import open_path
from .options import InputOptions, integers
from .selection import (
    EVERYTHING,
    MAX_DEPTH,
    KeyPath,
    Outline,
    Selection,
    Selector,
    key_text,
    operand_path,
    spell,
)
from .stacks import Stack, read

# The server's limit, and that of NumPy 1.
_MAX_RANK = 32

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

    @property
    def example(self) -> Any:
        """Its tensor, or the first of its Stack."""
        example = self.tensor
        while type(example) is Stack:
            example = example.members[0]
        return example

    def shares_gpu_with(self, other: Leaf) -> bool:
        """Whether both are tensors of one library on one GPU."""
        library = self.framework.on_gpu
        if library is None or self.framework is not other.framework:
            return False
        gpu = library.gpu_of(self.example)
        return gpu is not None and gpu == library.gpu_of(other.example)

    def like_this(self, result: NDArray[Any] | Leaf) -> Any:
        """Takes over `result` as a tensor of this one's library and device."""
        if isinstance(result, Leaf):
            if result.shares_gpu_with(self):
                return result.tensor
            result = np.require(result.read(), requirements="W")
        return self.framework.from_numpy(result, self.example)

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
            if isinstance(entry, Leaf):  # A generator for each leaf would triple the time.
                yield entry
            else:
                yield from leaves(entry)


def keyed_leaves(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    if isinstance(tree, Leaf):
        yield path, tree
    else:
        for key, entry in tree.sent().items():
            yield from keyed_leaves(entry, (*path, key_text(key)))


def read_tree(
    data: Any, options: InputOptions, *, with_fields: bool = False, with_nulls: bool = False
) -> Tree:
    """Reads shapes and dtypes, but no elements. Keys that are not selected are never loaded."""
    return read_keyed(data, options, {}, with_fields=with_fields, with_nulls=with_nulls)[0]


def read_keyed(
    data: Any,
    options: InputOptions,
    keys: Mapping[str, Hashable],
    *,
    with_fields: bool = False,
    with_nulls: bool = True,
    selector: Selector | None = None,
) -> tuple[Tree, dict[str, Any]]:
    """`read_tree`, and the entries that `keys` names for options such as "mask", set apart."""
    data = open_path(data)
    if type(data) is Files and data.key is None and not (data.select or with_fields):
        return _read_files(data, options, keys)
    opener, lists = Opener(), Lists.FIELDS if with_fields else Lists.STACK_IF_ALIKE
    container, source = opener.open(data, lists)
    if not (container and container.is_plain):
        _refuse(options, ("batch_size", "names"), "a plain dict", data)
    if not container:
        _refuse(options, ("select", "exclude"), "a dict", data)
        for name, key in keys.items():
            operand_path(name, key, None)
        return read_leaf(source, with_nulls), {}

    selector = selector or Selector(options)
    paths, selection = {}, EVERYTHING
    if keys or not selector.takes_everything:
        outline = opener.outline(container, source, lists, id(data))
        paths = {name: operand_path(name, key, outline) for name, key in keys.items()}
        selection = selector.within(outline, paths.values(), has_fixed_keys=container is FIELDS)
    arguments = (container, source, _given_batch(options), selection, (), lists)
    # A stream's results have no place for what passes through.
    reader = _Reader(opener, list(paths.values()), with_nulls, keeps_settings=not with_fields)
    tree = reader.node(*arguments)
    if reader.has_kept_settings and all(leaf.framework is LISTS for leaf in leaves(tree)):
        reader.keeps_settings = False
        tree = reader.node(*arguments)
    _share_unsigned(tree)
    operands = {}
    for name, path in paths.items():
        try:
            operands[name] = opener.fetch(data, path, lists)
        except InvalidArgumentError as error:
            raise type(error)(f"{name}: key {spell(path)}: {error}") from error.__cause__
    return tree, operands


def _read_files(
    files: Files, options: InputOptions, keys: Mapping[str, Hashable]
) -> tuple[Tree, dict[str, Any]]:
    """`read_keyed` for files. Their readers select, so what is left out need not be readable."""
    contents = files.narrowed(options).read(operand_keys=keys.values())
    operands = {
        name: dataclasses.replace(files, key=dotted(key), batch_dims=None)
        for name, key in keys.items()
    }
    return read_tree(contents, {**options, "select": None, "exclude": None}), operands


def verify_files(trees: Iterable[Tree], *, with_checksums: bool = True) -> None:
    """Comes after the last read of a call. It raises if a file has changed, or is damaged."""
    tensors = (leaf.tensor for tree in trees for leaf in leaves(tree))
    verify((x for x in tensors if isinstance(x, FileArray)), with_checksums=with_checksums)


def _share_unsigned(tree: Node) -> None:
    """If one list needs uint64, gives it to all that fit it: with int64 it would pool as floats."""
    numbers = [leaf for leaf in leaves(tree) if leaf.framework is LISTS]
    if any(leaf.dtype == "uint64" for leaf in numbers):
        for leaf in numbers:
            if leaf.dtype == "int64" and (leaf.tensor >= 0).all():
                leaf.dtype, leaf.tensor = "uint64", leaf.tensor.astype(np.uint64)


def selected(
    tree: Tree, options: InputOptions, keys: Mapping[str, Hashable]
) -> tuple[Tree, dict[str, KeyPath]]:
    """What `read_keyed` would leave of a tree that has been read, and the paths of the `keys`."""
    outline = _outline(tree)
    paths = {name: operand_path(name, key, outline) for name, key in keys.items()}
    if isinstance(tree, Leaf) or outline is None:
        _refuse(options, ("select", "exclude"), "a dict", getattr(tree, "tensor", None))
        return tree, paths
    return _select(tree, Selector(options).within(outline, paths.values()), ()), paths


def _outline(tree: Tree | Withheld) -> Outline | None:
    if not isinstance(tree, Node):
        return None
    return Outline(tree.entries, lambda key: _outline(tree.entries[key]), id(tree))


def _select(node: Node, selection: Selection, path: KeyPath) -> Node:
    if selection == EVERYTHING:
        return node
    entries: dict[Hashable, Leaf | Node | Withheld] = {}
    for key, below in selection.split(list(node.entries), path).items():
        entry = entries[key] = node.entries[key]
        if isinstance(entry, Node):
            entries[key] = _select(entry, below, (*path, key))
        else:
            below.split([], (*path, key))
    return dataclasses.replace(node, entries=entries)


@dataclasses.dataclass
class _Reader:
    opener: Opener
    operands: Sequence[KeyPath]
    """Entries that are read afterwards, though the selection may leave them out."""
    with_nulls: bool
    keeps_settings: bool
    """Whether a list of dicts of Python's numbers passes through, as it does beside arrays."""
    has_kept_settings: bool = False

    def node(
        self,
        container: Container,
        source: Any,
        inherited: Batch,
        selection: Selection,
        path: KeyPath,
        lists: Lists,
    ) -> Node:
        if len(path) > MAX_DEPTH:
            raise InvalidArgumentError(f"key {path[0]!r}: dicts nest more than {MAX_DEPTH} deep")
        entries, lists = container.entries(source), lists.within(container)
        kept = selection.split(list(entries), path)
        also = [each[len(path)] for each in self.operands if each[:-1][: len(path)] == path]
        node = Node(container, source, container.batch(source, inherited, [*kept, *also]), {})
        for key, below in kept.items():
            try:
                value = entries[key]
                framework = framework_of(type(value))
                if framework:
                    is_withheld = is_unbatched(type(value)) or not framework.holds_data(value)
                else:
                    is_withheld = self._withholds(value, below, lists)
                is_closed = framework or is_withheld
                nested, inner = (None, value) if is_closed else self.opener.open(value, lists)
                if not nested:
                    entry = Withheld(value) if is_withheld else read_leaf(inner, self.with_nulls)
                    node.entries[key] = entry
            except InvalidArgumentError as error:
                raise type(error)(f"key {spell((*path, key))}: {error}") from error.__cause__
            if nested:
                node.entries[key] = self.node(nested, inner, node.batch, below, (*path, key), lists)
            elif below is not EVERYTHING:
                below.split([], (*path, key))  # Refuses a path that goes on past a leaf.
        return node

    def _withholds(self, value: Any, below: Selection, lists: Lists) -> bool:
        """Whether an entry passes through. Unreadable numbers must not come back as a "result"."""
        if find_container(value, lists):
            return False
        content = content_of(value)
        if content is Content.SETTINGS and is_list(type(value)):
            keeps = self.keeps_settings and below == EVERYTHING
            self.has_kept_settings |= keeps
            return keeps
        return content is not Content.DATA


def read_leaf(value: Any, with_nulls: bool) -> Leaf:
    if framework := framework_of(type(value)):
        if with_nulls and framework is TORCH and value.is_nested:
            framework = JAGGED
        may_have_nulls = with_nulls and framework.is_lazy
        tensor = framework.adopt_with_nulls(value) if may_have_nulls else framework.adopt(value)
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


def _refuse(options: InputOptions, names: Sequence[str], needed: str, data: Any) -> None:
    for name in names:
        if options.get(name) is not None:
            raise InvalidArgumentError(f"{name} needs {needed}, not a {type(data).__name__}")


def _unsupported(value: Any) -> UnsupportedTypeError:
    cls = type(value)
    advice = "; stream takes an iterable of batches" if isinstance(value, Iterator) else ""
    if isinstance(value, str):
        advice = "; tdreduce.open takes the name of a file"
    return UnsupportedTypeError(
        f"cannot reduce a {cls.__module__}.{cls.__qualname__}; expected a tensor, a nested list, "
        f"a dict, a namedtuple, a TensorDict, a tensorclass or a table{advice}"
    )
