"""Decides which values are read as dicts, and opens those that can be opened only once."""

import enum
from collections.abc import Hashable
from typing import Any

import numpy as np

from .containers import FIELDS, MAPPING, TABLE, Container, container_of
from .files import Files
from .frameworks import framework_of
from .lists import Content, content_of, gather_tensors, holds_unlike, is_gathered, stacked_dicts
from .selection import KeyPath, Outline
from .tables.kinds import open_table
from .tables.table import Table


class Lists(enum.Enum):
    """What a list of tensors is read as."""

    STACK = enum.auto()
    """One tensor, as where it holds one key of stacked dicts."""
    STACK_IF_ALIKE = enum.auto()
    FIELDS = enum.auto()
    """A dict by position, as a DataLoader's (x, y) is."""

    def within(self, container: Container) -> "Lists":
        return Lists.STACK if container.is_stack else self


def find_container(value: Any, lists: Lists) -> Container | None:
    if lists is Lists.FIELDS and type(value) in (list, tuple):
        for cls in set(map(type, value)):
            if container_of(cls) or (framework_of(cls) and not issubclass(cls, np.generic)):
                return FIELDS
    return container_of(type(value))


class Opener:
    """Serves one reading of one input, in which a table, files or an iterator is opened once."""

    def __init__(self) -> None:
        # By id. The value is held so that no other takes its id.
        self._opened: dict[int, tuple[Any, Container | None, Any]] = {}

    def open(self, value: Any, lists: Lists) -> tuple[Container | None, Any]:
        """The kind of dict that `value` is read as, if any, and that dict."""
        if framework_of(type(value)):
            return None, value
        container = find_container(value, lists)
        opens_once = container is None and (is_gathered(type(value)) or type(value) is Files)
        if container is TABLE or opens_once:
            if id(value) not in self._opened:
                self._opened[id(value)] = value, *_open_once(value, container)
            return self._opened[id(value)][1:]
        may_stack = container is None or _holds_rows(value)
        if may_stack and (stack := stacked_dicts(value)) is not None:
            return container_of(type(stack)), stack
        if container is None and lists is not Lists.STACK and holds_unlike(value):
            return FIELDS, value
        return container, value

    def outline(self, container: Container, source: Any, lists: Lists, identity: int) -> Outline:
        if isinstance(source, Table):
            return Outline.of(source.outline())
        entries, lists = container.entries(source), lists.within(container)

        def below(key: Hashable) -> Outline | None:
            value = entries[key]
            nested, inner = self.open(value, lists)
            return self.outline(nested, inner, lists, id(value)) if nested else None

        return Outline(entries, below, identity)

    def fetch(self, value: Any, path: KeyPath, lists: Lists) -> Any:
        """The entry that a path of an outline leads to."""
        for key in path:
            container, source = self.open(value, lists)
            assert container is not None
            value, lists = container.entries(source)[key], lists.within(container)
        return value


def _open_once(value: Any, container: Container | None) -> tuple[Container | None, Any]:
    if container is TABLE:
        return TABLE, open_table(value)
    if type(value) is Files:
        contents = value.read()
        return container_of(type(contents)), contents
    if (tensors := gather_tensors(value)) is None:
        return None, value
    return MAPPING if isinstance(tensors, dict) else FIELDS, tensors


def _holds_rows(value: Any) -> bool:
    """No DataLoader gives Python's numbers, so a list of dicts of them is not a list of fields."""
    return type(value) is list and content_of(value) is Content.SETTINGS
