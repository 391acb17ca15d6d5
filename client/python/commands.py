"""The full wheel's commands. It is outside the package, so that they start without NumPy."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(name: str) -> NoReturn:
    """Replaces this process with the wheel's binary of that name."""
    # Python ignores these two signals, and the binary would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "tdreduce" / "_bin" / name, [name, *sys.argv[1:]])


def cli() -> NoReturn:
    _become("tdreduce")


def server() -> NoReturn:
    _become("tdreduce-server")
