"""The rows of the readers: opening a cached file and reading all of it, beside pread alone."""

import ctypes
import functools
import re
import tempfile
from pathlib import Path

import measure
import numpy as np
import torch
from safetensors.numpy import save_file
from tensordict import TensorDict

_BLOCK_BYTES = 2 << 20  # As the core's boxes.


def _dict(array):
    return TensorDict({"x": torch.from_numpy(array)}, array.shape[:1])


_WRITERS = {
    "x.npy": np.save,
    "x.safetensors": lambda path, array: save_file({"x": array}, path),
    "memmap": lambda path, array: _dict(array).memmap(path),
    "x.tdz": lambda path, array: _dict(array).memmap(path),
    "x.td": lambda path, array: _dict(array).consolidate(path),
    "x.npz": np.savez,
}


def _read_plainly(path, block):
    with (path / "x.memmap" if path.is_dir() else path).open("rb", buffering=0) as file:
        while file.readinto(block):
            pass


def _measure(args, row, path, array):
    read_path = ctypes.CDLL(str(args.build / "tests/bench/libtdreduce_bench.so")).ReadPath
    read_path.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64]
    read_path.restype = ctypes.c_int64
    block = np.empty(_BLOCK_BYTES // array.itemsize, array.dtype)

    def check(size):
        if size != array.nbytes or not np.array_equal(block, array.ravel()[-block.size :]):
            raise SystemExit(f"{row.name}: the wrong bytes were read")

    ours = functools.partial(read_path, bytes(path), block.ctypes.data, block.nbytes)
    contenders = {
        "ours": functools.partial(measure.seconds, ours, check),
        "read": functools.partial(measure.seconds, functools.partial(_read_plainly, path, block)),
    }
    measure.take_turns(contenders, 1)  # Fills the page cache.
    row.seconds = measure.take_turns(contenders, args.rounds)
    return row


def run(args):
    for name, write in _WRITERS.items():
        # The checksum of a .npz takes several times as long as its reading.
        targets = {} if name == "x.npz" else {"read": 0.9}
        row = measure.Row(f"reading 256 MiB from the page cache, {name}", targets)
        if re.search(args.only, row.name):
            array = np.arange(1 << 26, dtype=np.int32).reshape(-1, 1024)
            with tempfile.TemporaryDirectory(dir=args.build) as folder:
                write(Path(folder, name), array)
                yield _measure(args, row, Path(folder, name), array)
