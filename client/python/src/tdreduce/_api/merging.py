"""Merges any number of partial results."""

from collections.abc import Iterable, Sequence
from typing import Any

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._requests.plain import MergeRequest, PartialBytes, Reply
from .._requests.reductions import filled_ops, read_fill_value
from .._transport.exchange import Exchange
from .call import Call
from .partial import Partial

# One request lists the size of each of its partials, and this many fit any server's messages.
_MOST_PARTIALS = 1 << 17
# What is held of an iterator's partials before they are merged into one.
_HELD_BYTES = 256 << 20


def merge_partials(
    call: Call, partials: Any, dim: int, fill_value: Any, *, partial: bool
) -> Exchange[Reply]:
    is_several = isinstance(partials, Iterable) and not isinstance(partials, str | bytes)
    held: list[PartialBytes] = []
    size, last = 0, None
    for last in partials if is_several else [partials]:
        if not isinstance(last, Partial):
            raise UnsupportedTypeError(f"merge takes Partials, not a {type(last).__name__}")
        is_full = size > _HELD_BYTES and len(held) > 1 and not isinstance(partials, Sequence)
        if is_full or len(held) == _MOST_PARTIALS:
            merged = (yield from call.compute(MergeRequest(held, dim, return_partial=True))).partial
            assert merged is not None
            held, size = [merged], 0
        held.append(bytes(last))
        size += len(held[-1])
    if last is None:
        raise InvalidArgumentError("there are no partials to merge")

    fill_values = {}
    if fill_value is not None:
        fill, ops = read_fill_value(fill_value), last._ops()
        takers = filled_ops(set(ops.values()))
        fill_values = {name: fill for name, op in ops.items() if op in takers}
    return (yield from call.compute(MergeRequest(held, dim, partial, fill_values)))
