"""Between the messages about files on the server and what stands for those files here."""

import itertools
from collections.abc import Iterator
from typing import Any

from ..._inputs.containers import Batch
from ..._inputs.server_paths import (
    BatchedServerDict,
    Place,
    ServerDict,
    ServerPath,
    ServerTensor,
    Unreadable,
)
from ..._inputs.tree import Leaf, Node, Tree
from .decode import read_dtype
from .schema import JOINING, ORIENT, Message, message

# The server's errors advise fields of the message Files.
_OPTION_NAMES = {f"JOINING_{name.upper()}": f'join="{name}"' for name in JOINING.numbers} | {
    f"ORIENT_{name.upper()}": f'orient="{name}"' for name in ORIENT.numbers
}


def in_python_terms(error: str) -> str:
    for field, option in _OPTION_NAMES.items():
        error = error.replace(field, option)
    return error


def encode_inspection(path: ServerPath) -> bytes:
    encoded: bytes = message("InspectFilesRequest")(files=_files(path)).SerializeToString()
    return encoded


def _files(path: ServerPath, **fields: Any) -> Message:
    return message("Files")(
        paths=path.paths,
        select=path.select,
        exclude=path.exclude,
        joining=JOINING.numbers[path.join] if path.join else 0,
        orient=ORIENT.numbers[path.orient] if path.orient else 0,
        batch_dims=path.batch_dims,
        as_keys=path._as_keys,
        skip_unreadable=True,  # They are refused here, unless the call's options leave them out.
        **fields,
    )


def read_outline(path: ServerPath, response: Message) -> ServerTensor | ServerDict:
    numbers = itertools.count()

    def read(value: Message, place: Place) -> ServerTensor | ServerDict:
        if value.HasField("tensor"):
            shape = tuple(value.tensor.shape[:])
            return ServerTensor(place, shape, read_dtype(value.tensor), response.key_type)
        own = value.dict
        kind = BatchedServerDict if own.batch_size else ServerDict
        found = kind(place, {}, tuple(own.batch_size), tuple(n or None for n in own.dim_names))
        for entry in own.entries:
            below = place._replace(keys=(*place.keys, entry.key), number=next(numbers))
            found.entries[entry.key] = read(entry.value, below)
        return found

    outline = read(response.outline, Place(path, response.outline_checksum))
    for entry in response.unreadable:
        _add_unreadable(outline, tuple(entry.key), entry.reason)
    return outline


def _add_unreadable(holder: object, keys: tuple[str, ...], reason: str) -> None:
    """Where the outline lacks a dict on the way, that stands for all that it holds."""
    if isinstance(holder, ServerDict) and keys:
        _add_unreadable(holder.entries.setdefault(keys[0], Unreadable(reason)), keys[1:], reason)


def files_of(tree: Tree) -> Message | None:
    """The Files that stand for all of a tree, if any do."""
    if isinstance(tree, Leaf):
        source, omitted = tree.tensor, []
        if type(source) is not ServerTensor:
            return None
    elif isinstance(source := tree.source, ServerDict) and _is_part_of(tree, source):
        omitted = list(_omitted(tree, source))
    else:
        return None
    path, checksum, keys, _ = source.place
    return _files(path, key=keys, outline_checksum=checksum, omitted_entries=omitted)


def _is_part_of(tree: Tree, source: object) -> bool:
    """Whether the tree is the source but for entries that it lacks."""
    if isinstance(tree, Leaf):
        return tree.tensor is source
    if tree.source is not source or not isinstance(source, ServerDict):
        return False
    sent = tree.sent()
    return (
        # A mask or weights are read without their batch size, which does them no harm.
        tree.batch in (Batch(), Batch(source.batch_size, source.names))
        and list(sent) == [key for key in source if key in sent]
        and all(_is_part_of(sent[key], each) for key, each in source.entries.items() if key in sent)
    )


def _omitted(node: Node, source: ServerDict) -> Iterator[int]:
    sent = node.sent()
    for key, entry in source.entries.items():
        if isinstance(entry, Unreadable):
            continue
        if key not in sent:
            yield entry.place.number
        elif isinstance(nested := sent[key], Node) and isinstance(entry, ServerDict):
            yield from _omitted(nested, entry)
