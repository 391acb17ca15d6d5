"""Replaces a file so that it is always whole."""

import contextlib
import os
import stat
import uuid
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Whenever the process or the machine stops, `path` holds its old bytes or all of `data`.

    A symbolic link is followed, and an existing file keeps its permissions. A pipe or a device has
    nothing to lose, and is simply written to.
    """
    given = Path(path)
    if given.exists() and not given.is_file():
        given.write_bytes(data)
        return
    try:
        _replace(Path(os.path.realpath(given)), data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, data: bytes) -> None:
    old = None
    # Opening it refuses a read-only file, which a rename would not.
    with contextlib.suppress(FileNotFoundError), target.open("r+b") as file:
        old = os.fstat(file.fileno())
    temporary = target.with_name(f".tdreduce-{uuid.uuid4().hex}.tmp")
    mode = 0o600 if old else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old and os.name == "posix":
                _copy_permissions(old, file.fileno())
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    if os.name == "posix":
        _sync_folder(target.parent)


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    """Copies the owner, group and mode, as far as the user and the file system allow."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _sync_folder(folder: Path) -> None:
    """Makes a rename durable. Where a folder cannot be synced, the file is still whole."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
