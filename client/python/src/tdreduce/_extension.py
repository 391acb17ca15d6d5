"""The engine's extension module, which the thin wheel lacks. _native.pyi describes it."""

import functools
import importlib.util
from typing import Any

from ._errors import (
    DeadlineExceededError,
    EngineMissingError,
    Error,
    InvalidArgumentError,
    LimitExceededError,
    ServerError,
)

_NAME = f"{__package__}._native"
_ERRORS: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NOT_FOUND": InvalidArgumentError,
    "PERMISSION_DENIED": InvalidArgumentError,
    "DATA_LOSS": InvalidArgumentError,
    "RESOURCE_EXHAUSTED": LimitExceededError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
}


def require_engine(purpose: str, alternative: str) -> None:
    """It must come before an import of the module."""
    if not _has_engine():
        raise EngineMissingError(
            f"{purpose} needs the engine, and this is the thin build of tdreduce, which has only "
            "the client. Install the full one with `pip install --force-reinstall .` in the root "
            f"of its repository, or {alternative}"
        )


@functools.cache
def _has_engine() -> bool:
    return importlib.util.find_spec(_NAME) is not None


def error_of(failure: Any) -> Error:
    """What a Failure of the module means."""
    code, message = failure.args[0], failure.args[1].decode(errors="backslashreplace")
    return _ERRORS[code](message) if code in _ERRORS else ServerError(f"{code}: {message}")
