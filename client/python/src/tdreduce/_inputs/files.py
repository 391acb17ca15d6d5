"""Files that the engine's readers open: safetensors, NumPy's, JSON and saved TensorDicts."""

from __future__ import annotations

import dataclasses
import os
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError
from .._extension import error_of, load_engine
from .dtypes import DTYPES, dtype_name
from .lazy import Box, LazyTensor
from .options import integer
from .selection import given_keys, key_text

if TYPE_CHECKING:
    from .._native import Dataset, FileSet, FileTensor

_T = TypeVar("_T")
_CHOICES = {"join": ("stack", "concat"), "orient": ("columns", "index", "keys")}
# What the readers call each operand that they treat in its own way.
_ROLES = {"mask": "mask", "index": "index", "src": "src", "by": "keys"}


@dataclasses.dataclass(frozen=True)
class Files:
    """Paths and globs, which each call opens anew. `tdreduce.open` explains the fields."""

    paths: tuple[str, ...]
    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    key: str | None = None
    join: str | None = None
    orient: str | None = None
    batch_dims: int | None = None
    skips_unreadable: bool = False

    def __repr__(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"<files {self.paths[0]!r}{more}>"

    def narrowed(self, options: Any) -> Files:
        """A copy in which the options' `select` replaces its own, and their `exclude` is added."""
        select, exclude = (given_keys(option, options) for option in ("select", "exclude"))
        if select == []:
            raise InvalidArgumentError("select is empty; None selects everything")
        return dataclasses.replace(
            self,
            select=tuple(map(dotted, select or self.select)),
            exclude=(*self.exclude, *map(dotted, exclude or ())),
        )

    def read(
        self,
        role: str = "numbers",
        operand_keys: Iterable[Hashable] = (),
        beside: Any = None,
    ) -> FileArray | FileDict:
        """Reads their headers. An operand has a `role`, such as "mask", `beside` an input."""
        like = beside.origin if isinstance(beside, FileArray | FileDict) else None
        files = like.files if like else _OpenFiles()
        options = vars(self) | {
            "operand_keys": [dotted(key) for key in operand_keys],
            "join": self.join or "auto",
            "orient": self.orient or "auto",
            "role": _ROLES.get(role, "numbers"),
            "applies_to": like and like.dataset,
        }
        dataset = files.run(files.native.open, list(map(os.fsencode, self.paths)), options)
        return _from_value(dataset.value(), _Origin(files, dataset))


def open_files(paths: Sequence[str], **options: Any) -> Files:
    _engine()
    for name, value in options.items():
        if name not in ("select", "exclude", "key", "batch_dims", *_CHOICES):
            raise InvalidArgumentError(
                f"only CSV has the option {name!r}, and {paths[0]!r} names no CSV file"
            )
        if name in _CHOICES and value not in (None, *_CHOICES[name]):
            raise InvalidArgumentError(f"{name} must be one of {_CHOICES[name]}, not {value!r}")
    if any("\0" in path for path in paths):
        raise InvalidArgumentError("a path holds a null character")
    key, batch_dims = options.get("key"), options.get("batch_dims")
    if (
        batch_dims is not None
        and not 0 <= (batch_dims := integer("batch_dims", batch_dims)) < 2**31
    ):
        raise InvalidArgumentError(f"batch_dims must be a number of dims, not {batch_dims}")
    chosen: dict[str, Any] = {name: options.get(name) for name in _CHOICES}
    key = None if key is None else dotted(key)
    return Files(tuple(paths), key=key, batch_dims=batch_dims, **chosen).narrowed(options)


def dotted(key: Hashable) -> str:
    return ".".join(map(key_text, key if isinstance(key, tuple) else (key,)))


def _engine() -> Any:
    return load_engine("reading these files", "name files on the server with tdreduce.ServerPath")


class _OpenFiles:
    """The files of an input and its operands, as they were when they were opened."""

    instances: weakref.WeakSet[_OpenFiles] = weakref.WeakSet()  # noqa: RUF012

    def __init__(self) -> None:
        self._engine = _engine()
        self.native: FileSet = self._engine.FileSet()
        self.instances.add(self)

    def run(self, method: Callable[..., _T], *arguments: Any) -> _T:
        try:
            return method(*arguments)
        except self._engine.Failure as failure:
            raise error_of(failure) from None


def are_any_open() -> bool:
    """Whether any call holds files. If none does, no input needs searching for FileArrays."""
    return bool(_OpenFiles.instances)


def verify(arrays: Iterable[FileArray], *, with_checksums: bool) -> None:
    """Comes after the last read. It raises if a file has changed, or fails its checksum."""
    for files in {array.origin.files: None for array in arrays}:
        files.run(files.native.verify if with_checksums else files.native.check_unchanged)


@dataclasses.dataclass(frozen=True)
class _Origin:
    files: _OpenFiles
    dataset: Dataset


class FileArray(LazyTensor):
    def __init__(
        self, dtype: str, shape: tuple[int, ...], elements: FileTensor, origin: _Origin
    ) -> None:
        self.dtype, self.shape, self.origin = DTYPES[dtype_name(dtype)], shape, origin
        self._elements = elements

    def read(self, box: Box) -> NDArray[Any]:
        start = tuple(each.start for each in box)
        shape = tuple(each.stop - each.start for each in box)
        return np.ndarray(
            shape, self.dtype, self.origin.files.run(self._elements.read, start, shape)
        )

    def share(self) -> Any:
        return self._elements


class FileDict(dict[str, "FileArray | FileDict"]):
    """The contents of files that have keys. It has only the keys that were selected."""

    origin: _Origin

    def skipped(self) -> dict[str, str]:
        """By dotted name, why an entry is no tensor."""
        return {".".join(path): reason for path, reason in self.origin.dataset.skipped()}


class BatchedFileDict(FileDict):
    """A FileDict with batch dims, which `dim` then refers to, as in a TensorDict."""

    batch_size: tuple[int, ...]
    names: tuple[str | None, ...]


def _from_value(value: Any, origin: _Origin) -> FileArray | FileDict:
    if isinstance(value[0], str):
        return FileArray(value[0], value[1], value[2], origin)
    batch_size, names, entries = value
    result = BatchedFileDict() if batch_size else FileDict()
    if isinstance(result, BatchedFileDict):
        result.batch_size, result.names = batch_size, tuple(name or None for name in names)
    result.update((key, _from_value(entry, origin)) for key, entry in entries)
    result.origin = origin
    return result
