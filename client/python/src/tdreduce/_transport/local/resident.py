"""Calls on resident tensors, which the engine reduces on the GPU where they lie."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from ..._inputs.dlpack import GpuLibrary
from ..._inputs.dtypes import dtype_name
from ..._inputs.stacks import Stack
from ..._inputs.tree import Leaf, Tree, leaves
from . import values


class Site(NamedTuple):
    """The GPU of a call, and a leaf there whose library makes the results."""

    gpu: int
    library: GpuLibrary
    leaf: Leaf


def find_site(trees: Iterable[Tree]) -> Site | None:
    """The GPU that has the most bytes. None if no leaf lies on one."""
    sites = [
        Site(gpu, library, leaf)
        for tree in trees
        for leaf in leaves(tree)
        if (library := leaf.framework.on_gpu) and (gpu := library.gpu_of(leaf.example)) is not None
    ]
    if not sites:
        return None
    firsts = {site.gpu: site for site in reversed(sites)}
    if len(firsts) == 1:
        return sites[0]
    return firsts[max(firsts, key=lambda gpu: sum(x.leaf.nbytes for x in sites if x.gpu == gpu))]


class Exporter:
    """Hands the engine tensors on one GPU, and makes room for results there.

    Its methods must run on the caller's thread, since a library's current stream is the thread's.
    """

    def __init__(self, site: Site, stream: int) -> None:
        self._site, self._stream = site, stream
        self._exporting: set[GpuLibrary] = set()
        self.refusal: tuple[str, str] | None = None
        """The reason and the detail, if the library has failed to hand over a tensor."""

    def elements_of(self, leaf: Leaf) -> Any:
        """As `values.shared`. The engine may have what it gives only after `hand_over`."""
        library = leaf.framework.on_gpu
        if library is None or not self._holds(library, leaf.tensor):
            return values.shared(leaf)
        try:
            tensor = _joined(library, leaf.tensor)
            if dtype_name(tensor.dtype) != leaf.dtype:  # It is a mask.
                tensor = library.is_nonzero(tensor)
            capsule = self._export(library, tensor)
        except (BufferError, MemoryError, RuntimeError) as error:
            # torch and JAX say that they lack memory only in the message.
            detail = f"{type(error).__name__}: {error}".partition("\n")[0]
            self.refusal = "out_of_memory" if "memory" in detail.lower() else "device_fault", detail
            return leaf  # It may still be read box by box.
        return leaf if capsule is None else (capsule, leaf)

    def hand_over(self) -> None:
        while self._exporting:
            self._exporting.pop().hand_over(self._site.gpu, self._stream)

    def allocate(self, specs: list[tuple[str, tuple[int, ...]]]) -> list[tuple[Any, Leaf] | None]:
        """Makes results in the library's memory, so that its stream rules hold as it frees them."""
        _, library, leaf = self._site
        like = leaf.example
        results: list[tuple[Any, Leaf] | None] = []
        for dtype, shape in specs:
            tensor = library.empty(shape, dtype, like)
            capsule = None if tensor is None else self._export(library, tensor)
            results.append(capsule and (capsule, Leaf(leaf.framework, tensor, dtype, shape)))
        self.hand_over()  # The memory may still be in use by work that has not run.
        return results

    def _holds(self, library: GpuLibrary, tensor: Any) -> bool:
        if type(tensor) is Stack:
            return all(self._holds(library, member) for member in tensor.members)
        return library.gpu_of(tensor) == self._site.gpu

    def _export(self, library: GpuLibrary, tensor: Any) -> Any:
        self._exporting.add(library)
        return library.export(tensor, self._stream)


def _joined(library: GpuLibrary, tensor: Any) -> Any:
    if type(tensor) is not Stack:
        return tensor
    return library.stack([_joined(library, member) for member in tensor.members], tensor.dim)
