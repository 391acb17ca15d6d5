"""Encodes the chunks of a stream, and keeps what a retry needs."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from ..._inputs.tree import Leaf
from ..exchange import Exchange
from ..interface import Chunks
from .encode import Outgoing, encode_chunk

# The start of an iterator's stream is kept, since that is where a busy server refuses it.
_REPLAY_BYTES = 16 << 20
# An idle stream holds memory on the server for the messages that it has declared.
_LEAST_DECLARED_BYTES = 64 << 10


class ChunkMessage(NamedTuple):
    encoded: bytes
    tensors: Sequence[Leaf] | None
    """The tensors that it only outlines, for the server to ask for. None if it lacks nothing."""


class ChunkMessages:
    """A stream's messages, which a retry can send again from the first.

    A list is simply read again. Anything else may give other batches the second time, or only the
    rest of them, so its messages are kept, up to _REPLAY_BYTES.
    """

    def __init__(self, chunks: Chunks, most_bytes: int, *, with_elements: bool) -> None:
        self.declared_bytes = 0
        """The most for a message that has its elements. The first chunk decides it."""
        self._chunks = chunks
        self._most_bytes = most_bytes
        self._with_elements = with_elements
        self._kept: list[ChunkMessage] | None = []
        self._kept_bytes = 0
        self._given = 0
        self._has_ended = False

    def obstacle(self) -> str | None:
        """Why it cannot start over, once that is so."""
        if self._kept is None and not self._chunks.can_rewind:
            return "the stream is not repeated, since its batches cannot be read again"
        return None

    def start_over(self) -> None:
        if self._kept is None:
            self._chunks.rewind()
            self._kept, self._has_ended = [], False
        self._given = 0

    def next(self) -> Exchange[ChunkMessage | None]:
        if self._kept is not None and self._given < len(self._kept):
            self._given += 1
            return self._kept[self._given - 1]
        if self._has_ended:
            return None
        self._leave_last()
        if (chunk := (yield from self._chunks.next())) is None:
            self._has_ended = True
            return None
        message = self._message(encode_chunk(chunk))
        if self._kept is not None:
            self._kept.append(message)
            self._given += 1
        return message

    def _message(self, chunk: Outgoing) -> ChunkMessage:
        if not self.declared_bytes:
            ample = max(2 * chunk.tensor_bytes + chunk.outline().size, _LEAST_DECLARED_BYTES)
            self.declared_bytes = min(ample, self._most_bytes)
        if self._with_elements and (draft := chunk.whole(self.declared_bytes)):
            return ChunkMessage(draft.encode(chunk.field), None)
        tensors = chunk.tensors if chunk.tensor_bytes else None  # Else nothing is lacking.
        return ChunkMessage(chunk.outline().encode(chunk.field), tensors)

    def _leave_last(self) -> None:
        """The next chunk may overwrite the elements of the last, so those are copied or let go."""
        if not self._kept:
            return
        encoded, tensors = self._kept[-1]
        outlined = tensors if tensors and self._with_elements else ()
        self._kept_bytes += len(encoded) + sum(leaf.nbytes for leaf in outlined)
        if self._chunks.can_rewind or self._kept_bytes > _REPLAY_BYTES:
            self._kept = None
        elif outlined:
            self._kept[-1] = ChunkMessage(encoded, [_copy(leaf) for leaf in outlined])


def _copy(leaf: Leaf) -> Leaf:
    return dataclasses.replace(Leaf.of(leaf.read().copy()), dtype=leaf.dtype)
