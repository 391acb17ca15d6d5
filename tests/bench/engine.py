"""The CPU engine in this process, through bridge.cc."""

import ctypes
import itertools

import ml_dtypes  # noqa: F401  (gives NumPy the name "bfloat16")
import numpy as np

# The ops that have a function of their own in the bridge.
_CALLS = {"scatter": "ScatterMean", "mse": "SquaredError", "cross_entropy": "CrossEntropy"}


def _int64s(values):
    return (ctypes.c_int64 * len(values))(*values), len(values)


class Engine:
    def __init__(self, library, threads):
        self._library = ctypes.CDLL(library)
        self._library.Open.restype = self._library.Output.restype = ctypes.c_void_p
        self._library.WorkspaceBytes.restype = ctypes.c_int64
        self._session = ctypes.c_void_p(self._library.Open(threads))

    def load(self, case, leaves):
        """Sets up a case. `leaves` must stay alive while it runs."""
        self._library.Clear(self._session)
        for leaf in leaves:
            data = ctypes.c_void_p(leaf.ctypes.data)
            self._library.AddLeaf(
                self._session, leaf.dtype.name.encode(), *_int64s(leaf.shape), data
            )
        call = _CALLS.get(case.ops[0], "Reduce")
        self._run = getattr(self._library, call)
        for op in case.ops if call == "Reduce" else ():
            name = op.removeprefix("nan")
            self._library.AddReduction(
                self._session, name.encode(), *_int64s(case.dims), case.pooled, name != op
            )

    def run(self):
        self._run(self._session)

    def read(self):
        self._library.ReadLeaves(self._session)

    def workspace_bytes(self):
        """Of the last run."""
        return self._library.WorkspaceBytes(self._session)

    def outputs(self):
        """Flat copies of the last run's results."""
        size, dtype = ctypes.c_int64(), ctypes.c_char_p()
        for number in itertools.count():
            data = self._library.Output(
                self._session, number, ctypes.byref(size), ctypes.byref(dtype)
            )
            if data is None:
                return
            yield np.frombuffer(ctypes.string_at(data, size.value), dtype.value.decode())
