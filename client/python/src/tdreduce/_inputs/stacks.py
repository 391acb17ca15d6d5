"""Tensors of one shape and dtype that are read as one, without being copied into one."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .classes import is_unbatched
from .frameworks import Framework, framework_of
from .lazy import Box

# A smaller member takes more memory as a Python object than its copy does, and is slow to read.
_MIN_MEMBER_ELEMENTS = 64


@dataclasses.dataclass(frozen=True)
class Stack:
    """Adopted tensors of one library, shape and dtype, or Stacks of them, along a new `dim`."""

    framework: Framework
    members: Sequence[Any]
    dim: int

    @property
    def dtype(self) -> Any:
        return self.members[0].dtype

    @property
    def shape(self) -> tuple[int, ...]:
        own = tuple(self.members[0].shape)
        return (*own[: self.dim], len(self.members), *own[self.dim :])

    def read(self, box: Box | None) -> NDArray[Any]:
        members = self.members if box is None else self.members[box[self.dim]]
        own = box and box[: self.dim] + box[self.dim + 1 :]
        parts = [read(self.framework, member, own) for member in members]
        return np.stack(parts, self.dim) if len(parts) > 1 else np.expand_dims(parts[0], self.dim)


def read(framework: Framework, tensor: Any, box: Box | None) -> NDArray[Any]:
    """The elements in a box of a tensor or a Stack, or with None all of them."""
    if isinstance(tensor, Stack):
        return tensor.read(box)
    return framework.to_numpy(tensor) if box is None else framework.read(tensor, box)


def lazy_stack(values: Sequence[Any], dim: int = 0) -> Stack | None:
    """None unless the values are tensors or Stacks that are alike, and worth leaving in place."""
    members, kinds = [], set()
    for value in values:
        if isinstance(value, Stack):
            framework, member = value.framework, value
        elif (found := framework_of(type(value))) and found.has_elements:
            framework, member = found, found.adopt(value)
        else:
            return None
        if is_unbatched(type(value)) or math.prod(member.shape) < _MIN_MEMBER_ELEMENTS:
            return None
        members.append(member)
        kinds.add((framework, member.dtype, tuple(member.shape)))
    return Stack(framework, members, dim) if len(kinds) == 1 else None
