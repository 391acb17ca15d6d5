"""The CPU engine in this process, through bridge.cc."""

import ctypes

import numpy as np


def _int64s(values):
    return (ctypes.c_int64 * len(values))(*values), len(values)


class Engine:
    """A new engine, with an empty pool, set up for one case. A context manager."""

    def __init__(self, build, threads, case, leaves):
        self._bridge = bridge = ctypes.CDLL(build / "tests/bench/libtdreduce_bench.so")
        bridge.Open.restype = ctypes.c_void_p
        bridge.CopyResult.restype = bridge.ConsumeResults.restype = ctypes.c_int64
        self._session = session = ctypes.c_void_p(bridge.Open(threads))
        self._leaves = leaves  # The bridge only points to them.
        self._run = getattr(bridge, case.call)
        for leaf in leaves:
            data = ctypes.c_void_p(leaf.ctypes.data)
            bridge.AddLeaf(session, leaf.dtype.name.encode(), *_int64s(leaf.shape), data)
        if case.weighting:
            bridge.WeighByLastLeaf(session)
        for op in case.ops:
            dims = _int64s(case.dims)
            bridge.AddReduction(session, op.encode(), *dims, case.pooled, case.skip_nan)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._bridge.Close(self._session)

    def run(self):
        self._run(self._session)

    def read(self, in_streams):
        self._bridge.ReadLeaves(self._session, in_streams)

    def results(self):
        """Flat copies of the last run's results."""
        dtype = ctypes.c_char_p()
        for number in range(self._bridge.ResultCount(self._session)):
            size = self._bridge.CopyResult(self._session, number, None, ctypes.byref(dtype))
            result = np.empty(size, np.uint8)
            data = ctypes.c_void_p(result.ctypes.data)
            self._bridge.CopyResult(self._session, number, data, ctypes.byref(dtype))
            yield result.view(dtype.value.decode())

    def repeat_check(self):
        """A function that fails unless the latest results have the bits of the present ones."""
        expected = self._bridge.ConsumeResults(self._session)

        def check(_):
            if self._bridge.ConsumeResults(self._session) != expected:
                raise AssertionError("a timed run gave other bits than the run that was checked")

        return check
