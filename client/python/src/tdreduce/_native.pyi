"""The engine, as client/python/native builds it. `_extension` loads it.

A value is a tensor `(dtype, shape, elements)` or a dict `(batch_size, dim_names, [(key, value)])`.
Going in, elements are None, anything with DLPack or the buffer protocol, a FileTensor, or any other
object, whose boxes `read_box` gives. For a tensor on a GPU they are a pair: a DLPack capsule, and
such an object. Coming out, they are None, a row-major buffer, or what `allocate` gave.

Other messages are dicts or namedtuples with the field names of proto/, and an enum's value is its
name. Whatever takes long releases the GIL.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

_Shape: TypeAlias = tuple[int, ...]
_Value: TypeAlias = tuple[Any, Any, Any]
# The input, the mask, the weights and the reset.
_Samples: TypeAlias = tuple[_Value, _Value | None, _Value | None, _Value | None]
# The reductions, the input, whether it is weighted, the segments, and the states. Each of those is
# a reduction's name, a key path, the number of a StateKind and a list of named tensors.
_Partial: TypeAlias = tuple[Any, _Value, bool, Any, list[Any]]
# The metrics, the results, the gradients, the partial and the layouts.
_Answer: TypeAlias = tuple[Any, dict[str, _Value], dict[str, _Value], _Partial | None, list[Any]]
# It takes the elements, and the start and the shape of a box.
_ReadBox: TypeAlias = Callable[[Any, _Shape, _Shape], Any]
# For each dtype and shape it gives None, or a capsule on the call's GPU and the result that has it.
_Allocate: TypeAlias = Callable[[list[tuple[str, _Shape]]], list[tuple[Any, Any] | None]]

VERSION: str

class Failure(Exception):
    """Its arguments are a status's code, such as "INVALID_ARGUMENT", and its message as bytes."""

class Runtime:
    def __init__(self, threads: int, max_memory_bytes: int, device: str | None, /) -> None:
        """0 and None take the defaults."""

    def open_gpu(self, ordinal: int, /) -> int:
        """The CUDA stream that must wait for a tensor on that GPU before a call is given it."""

    def devices(self) -> list[dict[str, Any]]: ...
    def limits(self) -> dict[str, int]: ...

class Call:
    """One request, one stream or one merge. Any thread may cancel it."""

    def __init__(
        self,
        runtime: Runtime,
        device: str | None,
        validate_only: bool,
        return_layouts: bool,
        timeout: float,
        /,
    ) -> None: ...
    def cancel(self) -> None: ...
    def allocate_with(self, allocate: _Allocate, /) -> None:
        """Has the results stay on the GPU, if that computes them."""

    def reduce(
        self,
        samples: _Samples,
        reductions: Sequence[Any],
        return_partial: bool,
        index: _Value | None,
        segments: Mapping[str, Any] | None,
        out: list[_Value],
        read_box: _ReadBox,
        /,
    ) -> _Answer:
        """The results lie in `out` if it fits them exactly and overlaps no input."""

    def scatter_reduce(
        self,
        input: _Value,
        index: _Value,
        src: _Value,
        fields: Mapping[str, Any],
        read_box: _ReadBox,
        /,
    ) -> _Answer: ...
    def evaluate(
        self,
        inputs: list[tuple[str, _Value, bool]],
        nodes: Sequence[Any],
        outputs: Sequence[str],
        backward: Mapping[str, Any] | None,
        read_box: _ReadBox,
        /,
    ) -> _Answer:
        """The flag of each input says whether it may serve as an index or as weights."""

    def start_stream(self, reductions: Sequence[Any], return_partial: bool, /) -> None: ...
    def add_chunk(self, samples: _Samples, read_box: _ReadBox, /) -> None: ...
    def start_merge(self, dim: int, reductions: Sequence[Any], return_partial: bool, /) -> None: ...
    def add_partial(self, partial: _Partial, /) -> None: ...
    def finish(self) -> _Answer:
        """Ends a stream or a merge."""

class FileTensor:
    def read(self, start: _Shape, shape: _Shape, /) -> Any:
        """A row-major buffer."""

class Dataset:
    def value(self) -> _Value:
        """Its elements are FileTensors."""

    def skipped(self) -> list[tuple[tuple[str, ...], str]]:
        """The keys that hold no tensor, each with the reason."""

    def key_type(self) -> str:
        """What keys stand for: "text", NumPy's name for dates or durations, or nothing."""

class FileSet:
    """The files of one call. One thread at a time may use it, and what came from it."""

    def open(self, paths: list[bytes], options: dict[str, Any], /) -> Dataset: ...
    def check_unchanged(self) -> None: ...
    def verify(self) -> None:
        """`check_unchanged`, and the checksums of what was read in part."""
