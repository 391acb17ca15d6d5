"""Reduces tensors and nested dicts of tensors on a tdreduce server.

>>> client = tdreduce.Client("127.0.0.1:50051")
>>> client.mean({"x": [[1, 2], [3, 4]]}, dim=0)
{'x': [2.0, 3.0]}
"""

from importlib import metadata as _metadata

from ._api.client import AsyncClient, Client
from ._api.describe import Description
from ._api.partial import Partial
from ._errors import (
    AuthenticationError,
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    LimitExceededError,
    OverloadedError,
    ServerError,
    UnavailableError,
    UnsupportedTypeError,
)
from ._inputs.frameworks import TensorSpec
from ._inputs.opening import open
from ._requests.reductions import Extrema, Reduction
from ._requests.reports import Capabilities, DeviceInfo, Limits, Metrics
from ._tracing.constructors import (
    as_symbol,
    full,
    full_like,
    ones,
    ones_like,
    rand,
    rand_like,
    randn,
    randn_like,
    where,
    zeros,
    zeros_like,
)
from ._tracing.symbol import Symbol
from ._transport.credentials import Tls

__version__ = _metadata.version("tdreduce")

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "Capabilities",
    "Client",
    "DeadlineExceededError",
    "Description",
    "DeviceInfo",
    "Error",
    "Extrema",
    "InvalidArgumentError",
    "LimitExceededError",
    "Limits",
    "Metrics",
    "OverloadedError",
    "Partial",
    "Reduction",
    "ServerError",
    "Symbol",
    "TensorSpec",
    "Tls",
    "UnavailableError",
    "UnsupportedTypeError",
    "as_symbol",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "open",
    "rand",
    "rand_like",
    "randn",
    "randn_like",
    "where",
    "zeros",
    "zeros_like",
]

# Tracebacks and pickles then name a class as its users do, and not by a module that may move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
