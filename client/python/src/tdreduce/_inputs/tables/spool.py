"""Keeps the batches of a stream, so that they can be read again in any order."""

import mmap
import tempfile
import weakref
from collections.abc import Callable

import pyarrow as pa

_MAX_HELD_BYTES = 32 << 20


class Spool:
    """A long stream goes to a temporary file, which has no name and ends with its last reader."""

    def __init__(self) -> None:
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._writer: pa.RecordBatchStreamWriter | None = None

    def add(self, batch: pa.Table) -> None:
        self._held.append(batch)
        self._held_bytes += batch.nbytes
        if self._held_bytes > _MAX_HELD_BYTES:
            if self._writer is None:
                self._file = tempfile.TemporaryFile(prefix="tdreduce-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                self._writer = pa.ipc.new_stream(self._file, batch.schema)
            while self._held:
                self._writer.write_table(self._held.pop(0))

    def finish(self) -> tuple[pa.Table, Callable[[], object]]:
        """All that was added, and a function that gives back the memory of what has been read."""
        if self._writer is None:
            return pa.concat_tables(self._held), lambda: None
        self._writer.close()
        self._file.flush()
        mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

        def release() -> None:
            if hasattr(mmap, "MADV_DONTNEED"):
                mapping.madvise(mmap.MADV_DONTNEED)

        reader, batches = pa.ipc.open_stream(pa.py_buffer(mapping)), []
        for batch in reader:
            batches.append(batch)
            release()
        return pa.Table.from_batches(batches, reader.schema), release
