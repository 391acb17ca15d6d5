"""Stands in for CuPy, with arrays in the host harness's device memory. It is not a GPU.

Each write waits on a stream until something synchronises that, so a consumer that skips DLPack's
handshake reads poison, and its results are overwritten.
"""

import contextlib
import ctypes
import importlib.util
import os
import sys

import numpy as np

_PATH = os.environ["TDREDUCE_NATIVE_ON_HOST"]
_CUDA = 2  # As DLPack numbers it.

producer = ctypes.CDLL(_PATH)
producer.producer_allocate.restype = ctypes.c_void_p
producer.producer_violation.restype = ctypes.c_char_p
producer.producer_launches.restype = producer.producer_downloaded_bytes.restype = ctypes.c_int64
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
copied_to_host = []
"""The dtype and shape of each array whose `get` was called."""


def replace_the_extension():
    """Has tdreduce use the extension that is linked to the harness."""
    spec = importlib.util.spec_from_file_location("tdreduce._native", _PATH)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


class Device(contextlib.AbstractContextManager):
    current = 0

    def __init__(self, id):
        self.id = id

    def __enter__(self):
        self._before, Device.current = Device.current, self.id

    def __exit__(self, *error):
        Device.current = self._before


class ndarray:
    def __init__(self, view, gpu):
        self._view, self._gpu = view, gpu
        self.shape, self.dtype, self.strides = view.shape, view.dtype, view.strides

    @property
    def device(self):
        return Device(self._gpu)

    @property
    def T(self):
        return ndarray(self._view.T, self._gpu)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        return ndarray(self._view[(*index, ...)], self._gpu)

    def __setitem__(self, index, value):
        self._settled()[index] = value._settled()

    def __ne__(self, other):
        return asarray(self._settled() != other)

    def __dlpack__(self, *, stream):
        assert Device.current == self._gpu
        producer.producer_hand_over(ctypes.c_void_p(stream))
        capsule = self._view.__dlpack__()
        device = _capsule_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
        (ctypes.c_int32 * 2).from_address(device)[:] = _CUDA, self._gpu
        return capsule

    def get(self):
        copied_to_host.append((self.dtype.name, self.shape))
        return self._settled().copy()

    def _settled(self):
        producer.producer_synchronize()
        return self._view


def asarray(values):
    values = np.asarray(values, order="C")
    size = ctypes.c_size_t(values.nbytes)
    address = producer.producer_allocate(ctypes.c_size_t(max(values.nbytes, 1)))
    if not address:
        raise MemoryError
    producer.producer_write_later(
        ctypes.c_void_p(address), ctypes.c_void_p(values.ctypes.data), size
    )
    memory = (ctypes.c_char * values.nbytes).from_address(address)
    return ndarray(np.ndarray(values.shape, values.dtype, memory), Device.current)


def empty(shape, dtype):
    """As from a pool, whose last user's work on the memory is still under way."""
    return asarray(np.full(shape, 77, dtype))


def stack(arrays, axis):
    return asarray(np.stack([array._settled() for array in arrays], axis))
