"""The kinds of dict: how each is read, and how a result of the same kind is made."""

import contextlib
import sys
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import InvalidArgumentError
from .classes import derives_from, is_unbatched, once_per_class, wraps_non_tensor
from .entries import LazyEntries
from .files import BatchedFileDict
from .frameworks import framework_of
from .jagged import Jagged
from .server_paths import BatchedServerDict
from .stacked_entries import stacked_entries, tensordict_entries
from .tables.kinds import is_table, open_table


class Batch(NamedTuple):
    """The leading dims that a dict's entries share. `names` is empty or as long as `size`."""

    size: tuple[int, ...] = ()
    names: tuple[str | None, ...] = ()


class Container:
    """Any Mapping. An OrderedDict, as state dicts are, stays one; the others become dicts."""

    is_plain = True
    """It has no batch size of its own."""
    is_stack = False
    """Each entry is a list, with an item for each of the stacked dicts."""

    def entries(self, source: Any) -> Mapping[Hashable, Any]:
        """The source as a mapping. Keys cost nothing, but a value may need loading and may fail."""
        return source if type(source) is dict else LazyEntries(source, source.__getitem__)

    def batch(self, source: Any, inherited: Batch, wanted: Iterable[Hashable]) -> Batch:
        """The source's batch dims. Only the `wanted` entries are read afterwards."""
        return inherited

    def carry_over(self, value: Any, batch: Batch) -> Any:
        """An entry that is not a tensor, made fit for a result with the given batch dims."""
        return value

    def build(self, entries: dict[Hashable, Any], batch: Batch, like: Any) -> Any:
        return OrderedDict(entries) if isinstance(like, OrderedDict) else entries


class _NamedTuple(Container):
    """A namedtuple, or one of torch's return types, such as that of `torch.max`."""

    def entries(self, source: Any) -> Mapping[Hashable, Any]:
        return dict(zip(source.__match_args__, source, strict=True))

    def build(self, entries: dict[Hashable, Any], batch: Batch, like: Any) -> Any:
        if tuple(entries) != like.__match_args__:
            return entries  # Fields were renamed or left out.
        return getattr(like, "_make", type(like))(list(entries.values()))


class _Fields(Container):
    """A list or a tuple of tensors that is not stacked, such as a DataLoader's batch of (x, y)."""

    def entries(self, source: Any) -> Mapping[Hashable, Any]:
        return dict(enumerate(source))

    def build(self, entries: dict[Hashable, Any], batch: Batch, like: Any) -> Any:
        is_renamed = not all(isinstance(key, int) for key in entries)
        kind = tuple if isinstance(like, tuple) else list
        return entries if is_renamed else kind(entries.values())


class _Table(Container):
    """A table, whose rows are its one batch dim. The result is a dict."""

    is_plain = False

    def entries(self, source: Any) -> Mapping[Hashable, Any]:
        table = open_table(source)
        return LazyEntries(table.keys, table.entry)

    def batch(self, source: Any, inherited: Batch, wanted: Iterable[Hashable]) -> Batch:
        return Batch((source.load(wanted),))


class _BatchedFiles(Container):
    """Files that name batch dims, here or on a server. The result is a dict."""

    is_plain = False

    def batch(self, source: Any, inherited: Batch, wanted: Iterable[Hashable]) -> Batch:
        return Batch(source.batch_size, source.names if any(source.names) else ())


class _ZarrGroup(Container):
    def entries(self, source: Any) -> Mapping[Hashable, Any]:
        return LazyEntries(sorted(source.keys()), source.__getitem__)  # It lists in no set order.


class _XArrayDataset(Container):
    def build(self, entries: dict[Hashable, Any], batch: Batch, like: Any) -> Any:
        xarray = sys.modules["xarray"]
        if all(isinstance(entry, xarray.DataArray) for entry in entries.values()):
            with contextlib.suppress(ValueError):  # What passed through has a dim's old size.
                return xarray.Dataset(entries)
        return entries


class _Stack:
    """Several plain dicts, read as one dict of lists."""

    def __init__(self, members: Sequence[Any]) -> None:
        self.first = members[0]
        self.entries = stacked_entries([_container(each).entries(each) for each in members])


class _Stacked(Container):
    """The container of a _Stack. The result is of the first member's kind."""

    is_stack = True

    def entries(self, source: Any) -> Mapping[Hashable, Any]:
        entries: Mapping[Hashable, Any] = source.entries
        return entries

    def build(self, entries: dict[Hashable, Any], batch: Batch, like: Any) -> Any:
        return _container(like.first).build(entries, batch, like.first)


def _is_ragged(value: Any) -> bool:
    """Whether a tensor's or a TensorDict's dim 1 has torch's symbol in the place of a size."""
    shape: Any = getattr(value, "shape", ())
    return len(shape) > 1 and type(shape[1]) is not int


class _TensorDict(Container):
    is_plain = False

    def entries(self, source: Any) -> Mapping[Hashable, Any]:
        return tensordict_entries(source)

    def batch(self, source: Any, inherited: Batch, wanted: Iterable[Hashable]) -> Batch:
        names, size = tuple(source.names), tuple(source.batch_size)
        if _is_ragged(source):
            nested = next(filter(_is_ragged, source.values(True, True)), None)
            size = (size[0], 1 if nested is None else Jagged(nested).shape[1], *size[2:])
        return Batch(size, names if any(names) else ())

    def carry_over(self, value: Any, batch: Batch) -> Any:
        if wraps_non_tensor(type(value)):
            return type(value)(value.data, batch_size=batch.size)
        return value

    def build(self, entries: dict[Hashable, Any], batch: Batch, like: Any) -> Any:
        for key in entries:
            if not isinstance(key, str):
                raise InvalidArgumentError(f"a TensorDict's keys must be strings, not {key!r}")
        size = batch.size
        if len(size) > 1 and _is_ragged(like) and any(map(_is_ragged, entries.values())):
            size = (size[0], like.batch_size[1], *size[2:])
        return sys.modules["tensordict"].TensorDict(
            entries, batch_size=size, names=list(batch.names) or None, device=like.device
        )


class _TensorClass(_TensorDict):
    def entries(self, source: Any) -> Mapping[Hashable, Any]:
        # The public to_tensordict() copies every leaf.
        return super().entries(source._tensordict)

    def batch(self, source: Any, inherited: Batch, wanted: Iterable[Hashable]) -> Batch:
        return super().batch(source._tensordict, inherited, wanted)

    def build(self, entries: dict[Hashable, Any], batch: Batch, like: Any) -> Any:
        result = super().build(entries, batch, like._tensordict)
        if not entries.keys() <= like.__expected_keys__:
            return result  # Renamed keys are no longer the class's fields.
        return type(like).from_tensordict(result)


MAPPING = Container()
FIELDS = _Fields()
TABLE = _Table()


@once_per_class
def container_of(cls: type) -> Container | None:
    """None if `cls` is not a kind of dict."""
    if wraps_non_tensor(cls) or is_unbatched(cls):
        return None
    if cls is _Stack:
        return _Stacked()
    if (tensordict := sys.modules.get("tensordict")) and tensordict.is_tensorclass(cls):
        return _TensorClass()
    if derives_from(cls, "tensordict", "TensorDictBase"):
        return _TensorDict()
    if is_table(cls) and not framework_of(cls):  # A DataArray has the interface too.
        return TABLE
    if cls in (BatchedFileDict, BatchedServerDict):
        return _BatchedFiles()
    if derives_from(cls, "xarray", "Dataset"):
        return _XArrayDataset()
    if derives_from(cls, "zarr", "Group"):
        return _ZarrGroup()
    if issubclass(cls, tuple) and (
        hasattr(cls, "_fields") or cls.__module__ == "torch.return_types"
    ):
        return _NamedTuple()
    return MAPPING if issubclass(cls, Mapping) else None


def _container(source: Any) -> Container:
    return container_of(type(source)) or MAPPING


def stack_dicts(members: Sequence[Any]) -> Any:
    """One dict for several, whose leaves gain a first dim. Nothing is loaded or copied yet."""
    are_tensordicts = {isinstance(_container(member), _TensorDict) for member in members}
    if True not in are_tensordicts:
        return _Stack(members)
    if False in are_tensordicts:
        raise InvalidArgumentError("the list mixes TensorDicts with plain dicts")
    if len(sizes := {tuple(member.batch_size) for member in members}) > 1:
        one, other = sorted(sizes)[:2]
        raise InvalidArgumentError(f"the list mixes the batch sizes {[*one]} and {[*other]}")
    try:
        return sys.modules["tensordict"].lazy_stack(list(members))
    except (RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the TensorDicts cannot be stacked: {error}") from None
