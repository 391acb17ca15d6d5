"""Tensors that the engine reads and writes on their own GPU, through DLPack.

The engine has one CUDA stream for each GPU, and touches no tensor before that stream is idle. So
all that a library must do is make that stream wait for the work that it has under way.
"""

import sys
from typing import Any

from .._errors import InvalidArgumentError
from .dtypes import DTYPES, ML_DTYPES


class GpuLibrary:
    """What one library does for tensors on a GPU."""

    def gpu_of(self, tensor: Any) -> int | None:
        """The ordinal of the GPU that has all of the tensor, if one does."""
        raise NotImplementedError

    def export(self, tensor: Any, stream: int) -> Any:
        """A capsule that is safe to use on `stream` after `hand_over`, or None if there is none."""
        return tensor.__dlpack__(stream=stream)

    def hand_over(self, gpu: int, stream: int) -> None:
        """Follows a group of exports, and makes `stream` wait if `export` has not done so."""

    def stack(self, tensors: list[Any], dim: int) -> Any:
        raise NotImplementedError

    def is_nonzero(self, tensor: Any) -> Any:
        return tensor != 0

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        """A new row-major tensor on the GPU of `like`. None if the library lacks the dtype."""
        raise NotImplementedError


def torch_capsule(tensor: Any) -> Any:
    """A DLPack capsule, or None if the tensor's memory does not simply hold its elements."""
    torch = sys.modules["torch"]
    cls, plain = type(tensor), torch.Tensor
    if (cls is plain or cls.__torch_dispatch__ is plain.__torch_dispatch__) and not tensor.is_neg():
        try:
            if tensor.storage_offset() and not tensor.untyped_storage().data_ptr():
                raise InvalidArgumentError("the tensor has no memory; its storage was freed")
            return torch.utils.dlpack.to_dlpack(tensor)
        except RuntimeError:  # It has no storage, as within vmap, and `to_numpy` will say so.
            pass
    return None


class TorchOnGpu(GpuLibrary):
    """`Tensor.__dlpack__` waits for the current stream, which here is done once for all tensors."""

    def gpu_of(self, tensor: Any) -> int | None:
        return tensor.get_device() if tensor.is_cuda else None

    def export(self, tensor: Any, stream: int) -> Any:
        return torch_capsule(tensor)

    def hand_over(self, gpu: int, stream: int) -> None:
        cuda = sys.modules["torch"].cuda
        cuda.ExternalStream(stream, device=gpu).wait_stream(cuda.current_stream(gpu))

    def stack(self, tensors: list[Any], dim: int) -> Any:
        return sys.modules["torch"].stack([tensor.detach() for tensor in tensors], dim)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype), device=like.device)


class JaxOnGpu(GpuLibrary):
    def gpu_of(self, tensor: Any) -> int | None:
        device = self.device_of(tensor)
        return None if device is None else device.local_hardware_id

    def device_of(self, tensor: Any) -> Any:
        """The GPU as JAX knows it, or None."""
        if isinstance(tensor, sys.modules["jax"].core.Tracer):
            return None
        device, *others = tensor.sharding.device_set
        return device if device.platform == "gpu" and not others else None

    def stack(self, tensors: list[Any], dim: int) -> Any:
        return sys.modules["jax"].numpy.stack(tensors, dim)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        """A copy has a buffer that nothing else has seen, so it can be filled before it is read."""
        jax = sys.modules["jax"]
        if jax.dtypes.canonicalize_dtype(DTYPES[dtype]) != DTYPES[dtype]:
            return None
        with jax.ensure_compile_time_eval():
            return jax.numpy.zeros(shape, DTYPES[dtype], device=self.device_of(like)).copy()


class CuPyOnGpu(GpuLibrary):
    """CuPy works on the current device and its stream, so each method selects the tensor's."""

    def gpu_of(self, tensor: Any) -> int | None:
        return int(tensor.device.id)

    def export(self, tensor: Any, stream: int) -> Any:
        with tensor.device:
            return super().export(tensor, stream)

    def stack(self, tensors: list[Any], dim: int) -> Any:
        with tensors[0].device:
            return sys.modules["cupy"].stack(tensors, dim)

    def is_nonzero(self, tensor: Any) -> Any:
        with tensor.device:
            return super().is_nonzero(tensor)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        with like.device:
            return None if dtype in ML_DTYPES else sys.modules["cupy"].empty(shape, dtype)
