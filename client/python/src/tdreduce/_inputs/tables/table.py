"""What the rest of the package knows of a table. It needs no pyarrow."""

import abc
import importlib
from collections.abc import Collection, Hashable, Iterable
from typing import Any

from ..._errors import UnsupportedTypeError


class Table(abc.ABC):
    """Columns of one length, by key."""

    keys: Collection[Hashable]

    @abc.abstractmethod
    def outline(self) -> Any:
        """A mapping from each key to None, or to such a mapping for a struct. It reads no row."""

    @abc.abstractmethod
    def load(self, keys: Iterable[Hashable]) -> int:
        """The number of rows. A stream is read now, and then has only the columns `keys`."""

    @abc.abstractmethod
    def entry(self, key: Hashable) -> Any:
        """A tensor for numbers, a Table for a struct, and otherwise the column as it is."""


class TableStream(Table):
    """A table whose rows come in batches. Unless told otherwise, `load` takes them all."""

    is_read_once = False

    @abc.abstractmethod
    def go_batch_by_batch(self) -> None:
        """From now on the table stands for one of its batches, the first at first."""

    @abc.abstractmethod
    def advance(self, passing: list[Any]) -> bool:
        """Moves to the next batch, if any, and keeps the columns of this one that pass through."""

    @abc.abstractmethod
    def passed(self) -> list[Any]:
        """The columns that `advance` has kept, each with the rows of all batches."""


def require(module: str, purpose: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedTypeError(
            f'reading {purpose} needs {module}: pip install "tdreduce[tables]"'
        ) from error
