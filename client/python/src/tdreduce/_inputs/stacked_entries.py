"""The entries of stacked dicts: a list of them, or a lazy stack of TensorDicts."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from .._errors import InvalidArgumentError
from .classes import derives_from
from .entries import LazyEntries
from .stacks import lazy_stack


def stacked_entries(members: Sequence[Mapping[Hashable, Any]]) -> LazyEntries:
    """For every key of any member, the list of the members' values."""

    def load(key: Hashable) -> list[Any]:
        _refuse_partial_key(key, members)
        return [member[key] for member in members]

    return LazyEntries((key for member in members for key in member), load)


def tensordict_entries(source: Any) -> Mapping[Hashable, Any]:
    """A TensorDict's entries, including the keys that only some members of a lazy stack have.

    The stack itself hides those, so they would go missing without a word. Reading one raises.
    """
    if type(source) is sys.modules["tensordict"].TensorDict:
        return dict(source.items())  # It holds its entries, so none is loaded.
    stacked = _members(source)
    members = [tensordict_entries(member) for member in stacked]
    own = dict.fromkeys(source.keys())
    # Under vmap a lazy stack lacks the dim along which its members lie.
    is_plain_stack = _is_lazy_stack(source) and all(source.ndim > each.ndim for each in stacked)

    def load(key: Hashable) -> Any:
        _refuse_partial_key(key, members)
        if key not in own:
            for member in members:
                member[key]  # A stack within the stack lacks it, and says where.
        if is_plain_stack and (stack := lazy_stack([m[key] for m in members], source.stack_dim)):
            return stack
        value = source.get(key)
        if members and derives_from(type(value), "torch", "Tensor") and value.is_floating_point():
            for member in stacked:
                _refuse_rounding(member.get(key), value.dtype)
        return value

    return LazyEntries([*own, *(key for member in members for key in member)], load)


def _is_lazy_stack(source: Any) -> bool:
    return derives_from(type(source), "tensordict", "LazyStackedTensorDict")


def _members(source: Any) -> Sequence[Any]:
    """The members of a lazy stack, also behind a view of it. Empty for any other TensorDict."""
    if _is_lazy_stack(source):
        return list(source.tensordicts)
    viewed = getattr(source, "_source", None)
    return _members(viewed) if derives_from(type(viewed), "tensordict", "TensorDictBase") else ()


def _refuse_partial_key(key: Hashable, members: Sequence[Mapping[Hashable, Any]]) -> None:
    for number, member in enumerate(members):
        if key not in member:
            raise InvalidArgumentError(
                f"member {number} of the {len(members)} stacked dicts lacks it; "
                "exclude it, or give it to all"
            )


def _refuse_rounding(tensor: Any, dtype: Any) -> None:
    """Refuses integers that `torch.stack` would round to the floats of the other members."""
    if not tensor.is_floating_point() and not tensor.to(dtype).to(tensor.dtype).equal(tensor):
        raise InvalidArgumentError(
            f"the stack mixes {tensor.dtype} with {dtype}, which cannot hold its integers; "
            "give the members one dtype"
        )
