"""The engine's extension module, which the thin wheel lacks. _native.pyi describes it."""

import importlib
import os
import threading
from typing import Any

from ._errors import (
    DeadlineExceededError,
    EngineMissingError,
    Error,
    InvalidArgumentError,
    LimitExceededError,
    ServerError,
)

_ERRORS: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NOT_FOUND": InvalidArgumentError,
    "PERMISSION_DENIED": InvalidArgumentError,
    "DATA_LOSS": InvalidArgumentError,
    "RESOURCE_EXHAUSTED": LimitExceededError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
}

# Held around imports within a call. A child that is forked while another thread imports a module
# would wait for that module forever, so a fork waits for this lock.
importing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=importing.acquire,
        after_in_parent=importing.release,
        after_in_child=importing.release,
    )


def load_engine(purpose: str, alternative: str) -> Any:
    """The module. The arguments word the error if it is missing."""
    name = f"{__package__}._native"
    try:
        with importing:
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
    raise EngineMissingError(
        f"{purpose} needs the engine, which the thin wheel of tdreduce lacks. Install the full one "
        f"from the root of its repository (pip install --force-reinstall .), or {alternative}"
    )


def error_of(failure: Exception) -> Error:
    """What a Failure of the module means."""
    code, message = failure.args[0], failure.args[1].decode(errors="backslashreplace")
    return _ERRORS[code](message) if code in _ERRORS else ServerError(f"{code}: {message}")
