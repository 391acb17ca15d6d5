"""Tensors of each library, to and from NumPy.

A library is looked up in `sys.modules` and never imported: whoever holds one of its tensors has
imported it already.
"""

import dataclasses
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .classes import derives_from, once_per_class
from .dlpack import CuPyOnGpu, GpuLibrary, JaxOnGpu, TorchOnGpu, torch_capsule
from .dtypes import ML_DTYPES, dtype_name
from .lazy import Box, LazyTensor, StoredArray
from .named import NamedArray
from .options import integers
from .server_paths import ServerPath, ServerTensor
from .tables.kinds import holds_numbers, is_column, open_column

# Where the subclasses of NumPy, astropy, unyt and others keep what their elements alone do not say.
_QUALIFIERS = {"mask": "mask", "_mask": "mask", "unit": "unit", "_unit": "unit", "units": "unit"}
# A smaller result is simply copied into TensorFlow.
_LARGE_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    """A tensor without elements: what a `validate_only` call returns, and may be given.

    `dtype` may be given in any library's spelling, and is kept as a name such as "float32".
    """

    shape: tuple[int, ...]
    dtype: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", integers("shape", self.shape))
        object.__setattr__(self, "dtype", dtype_name(self.dtype))


class Framework:
    """How one library's tensors are read and made."""

    has_elements = True
    """False if its tensors only stand for elements, which cannot be read."""
    is_lazy = False
    """Whether it adopts values as LazyTensors."""
    on_gpu: GpuLibrary | None = None
    """Set if the local engine can use its tensors where they lie on a GPU."""

    def holds_data(self, value: Any) -> bool:
        """False for a value of the right type that is not meant for reducing, such as text."""
        return True

    def adopt(self, value: Any) -> Any:
        """The value as a dense tensor that has `dtype` and `shape`."""
        return value

    def adopt_with_nulls(self, value: Any) -> Any:
        """`adopt` for a caller that looks at a LazyTensor's `validity`."""
        return self.adopt(value)

    def stack(self, tensors: list[Any]) -> Any:
        """Joins adopted tensors of one shape and dtype along a new first dim."""
        raise UnsupportedTypeError(f"a list of {type(tensors[0]).__name__}s is not supported")

    def strides(self, tensor: Any) -> tuple[int, ...]:
        """Strides in any unit, since only their zeros matter. Empty if the library has no views."""
        return ()

    def to_numpy(self, tensor: Any) -> NDArray[Any]:
        """The elements of an adopted tensor, in any layout, and without a copy if possible."""
        try:
            return np.asarray(tensor)
        except (RuntimeError, TypeError) as error:
            raise _unreadable(tensor, error) from error

    def read(self, tensor: Any, box: Box) -> NDArray[Any]:
        """`to_numpy` of a part. The rest is not touched, be it on a disk or a GPU."""
        return self.to_numpy(tensor[box] if self.has_elements else tensor)

    def share(self, tensor: Any) -> Any:
        """The elements without a copy, as the local engine takes them; None if not on the host."""
        return None

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        """Takes over `array` as a result for the adopted tensor `like`."""
        raise NotImplementedError

    def is_writable(self, tensor: Any) -> bool:
        return False

    def write(self, array: NDArray[Any], tensor: Any) -> None:
        """Overwrites a writable tensor of the array's shape. The two may share all their memory."""
        raise NotImplementedError


def _unreadable(tensor: Any, error: Exception) -> UnsupportedTypeError:
    cause = str(error).partition("\n")[0]
    return UnsupportedTypeError(f"cannot read the elements of a {type(tensor).__name__}: {cause}")


def _refuse_qualified(value: Any) -> None:
    """Refuses a value with a mask or a unit, which a plain tensor would silently lose."""
    for attribute, what in _QUALIFIERS.items():
        if getattr(value, attribute, None) is not None:
            advice = ", and mask= true where they count" if what == "mask" else " in one unit"
            raise UnsupportedTypeError(
                f"a {type(value).__name__} has a {what}, which would be lost; "
                f"pass its plain elements{advice}"
            )


class _NumPy(Framework):
    def holds_data(self, value: Any) -> bool:
        return value.dtype.kind not in "SUT"

    def adopt(self, value: Any) -> Any:
        cls = type(value)
        if cls is np.ndarray or not issubclass(cls, np.ndarray):
            return value
        _refuse_qualified(value)
        for protocol in ("__array_ufunc__", "__array_function__"):
            if getattr(cls, protocol) is not getattr(np.ndarray, protocol):
                raise UnsupportedTypeError(
                    f"a {cls.__name__} has arithmetic of its own; np.asarray gives its elements"
                )
        return np.asarray(value)

    def strides(self, tensor: Any) -> tuple[int, ...]:
        return tuple(tensor.strides)

    def share(self, tensor: Any) -> Any:
        return np.asarray(tensor)

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        return array if array.ndim else array[()]

    def is_writable(self, tensor: Any) -> bool:
        return isinstance(tensor, np.ndarray) and tensor.flags.writeable

    def write(self, array: NDArray[Any], tensor: Any) -> None:
        tensor[...] = array


class _Torch(Framework):
    """torch has no bridge to ml_dtypes, so bfloat16 and float8 cross as integers."""

    on_gpu = TorchOnGpu()

    def adopt(self, value: Any) -> Any:
        torch = sys.modules["torch"]
        is_subclass = type(value) is not torch.Tensor
        if is_subclass and isinstance(value, torch.nn.parameter.UninitializedTensorMixin):
            raise InvalidArgumentError(
                "a lazy module's tensor has no shape yet; run the module once"
            )
        if value.is_nested or value.layout is not torch.strided:
            kind = "nested" if value.is_nested else value.layout
            raise UnsupportedTypeError(f"a {kind} tensor is not supported; make it dense")
        if is_subclass:
            if isinstance(value, torch.masked.MaskedTensor):
                raise UnsupportedTypeError(
                    "a MaskedTensor is not supported; pass its get_data(), and mask= its get_mask()"
                )
            _refuse_qualified(value)
        return value

    def stack(self, tensors: list[Any]) -> Any:
        return sys.modules["torch"].stack([tensor.detach() for tensor in tensors])

    def strides(self, tensor: Any) -> tuple[int, ...]:
        return tuple(tensor.stride())

    def share(self, tensor: Any) -> Any:
        """Unlike `numpy()`, DLPack leaves the tensor's storage resizable."""
        return torch_capsule(tensor) if tensor.is_cpu else None

    def to_numpy(self, tensor: Any) -> NDArray[Any]:
        torch = sys.modules["torch"]
        if tensor.is_meta:
            raise InvalidArgumentError("a meta tensor has no elements; it needs validate_only=True")
        name = dtype_name(tensor.dtype)
        try:
            plain = tensor
            if name in ML_DTYPES:
                bits = torch.int16 if tensor.element_size() == 2 else torch.int8
                plain = tensor.detach().resolve_neg().view(bits)
            array: NDArray[Any] = plain.numpy(force=True)
        except (RuntimeError, TypeError) as error:  # A DTensor, for one, or a tensor within vmap.
            raise _unreadable(tensor, error) from error
        return array.view(name) if name in ML_DTYPES else array

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        torch = sys.modules["torch"]
        if array.dtype.isbuiltin == 2:  # It is one of ml_dtypes.
            bits = self.from_numpy(array.view(f"i{array.itemsize}"), like)
            return bits.view(getattr(torch, dtype_name(array.dtype)))
        result = torch.from_numpy(array)
        return result if like.is_cpu else result.to(like.device)

    def is_writable(self, tensor: Any) -> bool:
        torch = sys.modules["torch"]
        return isinstance(tensor, torch.Tensor) and not (
            tensor.requires_grad and torch.is_grad_enabled()
        )

    def write(self, array: NDArray[Any], tensor: Any) -> None:
        tensor.copy_(self.from_numpy(array, tensor))


class _TensorFlow(Framework):
    def holds_data(self, value: Any) -> bool:
        return bool(value.dtype.name != "string")

    def adopt(self, value: Any) -> Any:
        if not hasattr(value, "numpy"):
            raise UnsupportedTypeError(f"a {type(value).__name__} has no elements; run eagerly")
        return value

    def stack(self, tensors: list[Any]) -> Any:
        return sys.modules["tensorflow"].stack(tensors)

    def share(self, tensor: Any) -> Any:
        tensorflow = sys.modules["tensorflow"]
        if "CPU:" not in tensor.device:
            return None
        return tensorflow.experimental.dlpack.to_dlpack(tensorflow.convert_to_tensor(tensor))

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        tensorflow = sys.modules["tensorflow"]
        is_number = array.dtype.isbuiltin == 1 and array.dtype.kind != "b"
        # TensorFlow's kernels abort on memory that is not aligned to 64 bytes.
        if is_number and array.nbytes >= _LARGE_BYTES and array.ctypes.data % 64 == 0:
            return tensorflow.experimental.dlpack.from_dlpack(array.__dlpack__())
        return tensorflow.convert_to_tensor(array)


class _Jax(Framework):
    on_gpu: JaxOnGpu = JaxOnGpu()

    def stack(self, tensors: list[Any]) -> Any:
        return sys.modules["jax"].numpy.stack(tensors)

    def share(self, tensor: Any) -> Any:
        if isinstance(tensor, sys.modules["jax"].core.Tracer):
            return None
        is_on_host = [device.platform for device in tensor.devices()] == ["cpu"]
        return self.to_numpy(tensor) if is_on_host else None

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        # Unlike asarray, device_put need not copy. Without x64 it narrows 64-bit dtypes silently.
        result = sys.modules["jax"].device_put(array, self.on_gpu.device_of(like))
        if array.dtype.kind in "iu" and not np.array_equal(array, result):
            raise InvalidArgumentError("the result needs 64-bit integers; set jax_enable_x64")
        if array.dtype == np.float64 and not np.array_equal(np.isinf(array), np.isinf(result)):
            raise InvalidArgumentError("the result is past float32's range; set jax_enable_x64")
        return result


class _CuPy(Framework):
    on_gpu = CuPyOnGpu()

    def stack(self, tensors: list[Any]) -> Any:
        return self.on_gpu.stack(tensors, 0)

    def strides(self, tensor: Any) -> tuple[int, ...]:
        return tuple(tensor.strides)

    def to_numpy(self, tensor: Any) -> NDArray[Any]:
        with tensor.device:
            array: NDArray[Any] = tensor.get()
        return array

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        with like.device:
            return sys.modules["cupy"].asarray(array)

    def is_writable(self, tensor: Any) -> bool:
        return True

    def write(self, array: NDArray[Any], tensor: Any) -> None:
        with tensor.device:
            tensor[...] = self.from_numpy(array, tensor)


class _Dask(Framework):
    has_elements = False

    def adopt(self, value: Any) -> Any:
        if hasattr(type(value), "expr"):
            raise UnsupportedTypeError(
                "Dask's experimental array.query-planning is not supported; turn it off, or call "
                "the array's compute() first"
            )
        NUMPY.adopt(value._meta)  # An empty array of its blocks' class.
        if not all(isinstance(size, int) for size in value.shape):
            raise InvalidArgumentError(
                "the Dask array has chunks of unknown size; call its compute_chunk_sizes()"
            )
        return value

    def stack(self, tensors: list[Any]) -> Any:
        return sys.modules["dask.array"].stack(tensors)

    def to_numpy(self, tensor: Any) -> NDArray[Any]:
        raise UnsupportedTypeError("a Dask array cannot be used here; call its compute() first")

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        return NUMPY.from_numpy(array, None)


class _Lazy(Framework):
    """Adopts values as LazyTensors. Their results are NumPy's."""

    is_lazy = True

    def adopt(self, value: Any) -> Any:
        tensor = self.adopt_with_nulls(value)
        if tensor.validity() is not None:
            raise InvalidArgumentError(
                "the column has nulls, which only a reduction can leave out of its input; "
                "fill or drop them"
            )
        return tensor

    def adopt_with_nulls(self, value: Any) -> Any:
        return value

    def share(self, tensor: Any) -> Any:
        return tensor.share()

    def stack(self, tensors: list[Any]) -> Any:
        return StoredArray(np.stack([self.to_numpy(tensor) for tensor in tensors]))

    def to_numpy(self, tensor: Any) -> NDArray[Any]:
        is_empty = 0 in tensor.shape
        return (
            np.empty(tensor.shape, tensor.dtype) if is_empty else self.read(tensor, tensor.whole())
        )

    def read(self, tensor: Any, box: Box) -> NDArray[Any]:
        ranges = (each.indices(size)[:2] for each, size in zip(box, tensor.shape, strict=True))
        elements: NDArray[Any] = tensor.read(tuple(slice(*each) for each in ranges))
        return elements

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        return NUMPY.from_numpy(array, None)


class _Stored(_Lazy):
    """h5py's datasets and zarr's arrays."""

    def holds_data(self, value: Any) -> bool:
        # h5py gives text of any length the dtype object, with a note.
        note = value.dtype.metadata or {}
        return value.dtype.kind not in "SUT" and note.get("vlen") not in (str, bytes)

    def adopt_with_nulls(self, value: Any) -> Any:
        return StoredArray(value)


class _XArray(_Lazy):
    def holds_data(self, value: Any) -> bool:
        if value.dtype.kind == "O" and value.size:  # As text from netCDF and pandas is.
            return not isinstance(value.variable[(0,) * value.ndim].item(), str | bytes)
        return value.dtype.kind not in "SUTM"

    def adopt_with_nulls(self, value: Any) -> Any:
        _refuse_qualified(value.variable._data)  # `data` would load a file's array whole.
        return NamedArray(value)


class _Columns(_Lazy):
    """Single columns of pyarrow, pandas and polars."""

    def holds_data(self, value: Any) -> bool:
        return holds_numbers(value)

    def adopt_with_nulls(self, value: Any) -> Any:
        return open_column(value)


class _Specs(Framework):
    has_elements = False

    def to_numpy(self, tensor: Any) -> NDArray[Any]:
        raise InvalidArgumentError("a TensorSpec has no elements; it needs validate_only=True")


class _Server(Framework):
    has_elements = False

    def adopt(self, value: Any) -> Any:
        if isinstance(value, ServerPath):
            raise UnsupportedTypeError(
                f"{value!r} must be an argument of the method, or a value of a plain dict that is"
            )
        return value

    def to_numpy(self, tensor: Any) -> NDArray[Any]:
        raise UnsupportedTypeError("this needs elements that a ServerPath leaves on the server")

    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        return NUMPY.from_numpy(array, None)


NUMPY = _NumPy()
TORCH = _Torch()
SERVER = _Server()
DASK = _Dask()
LAZY = _Lazy()
_COLUMNS = _Columns()
_OPTIONAL = (
    ("torch", "Tensor", TORCH),
    ("tensorflow", "Tensor", _TensorFlow()),
    ("tensorflow", "Variable", _TensorFlow()),
    ("jax", "Array", _Jax()),
    ("cupy", "ndarray", _CuPy()),
    ("dask.array", "Array", DASK),
    ("h5py", "Dataset", _Stored()),
    ("zarr", "Array", _Stored()),
    ("xarray", "DataArray", _XArray()),
)


@once_per_class
def framework_of(cls: type) -> Framework | None:
    """None if `cls` is not a tensor type that can be reduced."""
    if issubclass(cls, (np.ndarray, np.generic)):
        return NUMPY
    if cls in (ServerTensor, ServerPath):
        return SERVER
    if cls is TensorSpec:
        return _Specs()
    if issubclass(cls, LazyTensor):
        return LAZY
    if is_column(cls):
        return _COLUMNS
    for module, name, framework in _OPTIONAL:
        if derives_from(cls, module, name):
            return framework
    return None
