"""Reduces tensors and nested dicts of tensors, in this process or on a tdreduce server.

>>> tdreduce.mean({"x": [[1, 2], [3, 4]]}, dim=0)
{'x': [2.0, 3.0]}
>>> client = tdreduce.Client("127.0.0.1:50051")
>>> client.mean({"x": [[1, 2], [3, 4]]}, dim=0)
{'x': [2.0, 3.0]}
"""

from importlib import metadata as _metadata

from ._api.accumulator import Accumulator, AsyncAccumulator
from ._api.client import AsyncClient, Client
from ._api.description import Description
from ._api.partial import Partial
from ._errors import (
    AuthenticationError,
    DeadlineExceededError,
    EngineMissingError,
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
from ._inputs.server_paths import ServerPath
from ._requests.reductions import Extrema, Groups, Histogram, Reduction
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
from ._transport.local.transport import LocalTransport as _LocalTransport

__version__ = _metadata.version("tdreduce")

__all__ = [
    "Accumulator",
    "AsyncAccumulator",
    "AsyncClient",
    "AuthenticationError",
    "Capabilities",
    "Client",
    "DeadlineExceededError",
    "Description",
    "DeviceInfo",
    "EngineMissingError",
    "Error",
    "Extrema",
    "Groups",
    "Histogram",
    "InvalidArgumentError",
    "LimitExceededError",
    "Limits",
    "Metrics",
    "OverloadedError",
    "Partial",
    "Reduction",
    "ServerError",
    "ServerPath",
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

# Each method of Client is a function, which computes in this process. They are not in `__all__`,
# where some would hide the builtins.
_local = Client._of(_LocalTransport())
accumulator = _local.accumulator
all = _local.all  # noqa: A001
amax = _local.amax
amin = _local.amin
any = _local.any  # noqa: A001
argmax = _local.argmax
argmin = _local.argmin
argtopk = _local.argtopk
capabilities = _local.capabilities
corrcoef = _local.corrcoef
count = _local.count
count_nonfinite = _local.count_nonfinite
count_nonzero = _local.count_nonzero
cov = _local.cov
cumargmax = _local.cumargmax
cumargmin = _local.cumargmin
cummax = _local.cummax
cummin = _local.cummin
cumprod = _local.cumprod
cumsum = _local.cumsum
describe = _local.describe
evaluate = _local.evaluate
first = _local.first
groupby = _local.groupby
histogram = _local.histogram
histogram_bin_edges = _local.histogram_bin_edges
kurtosis = _local.kurtosis
last = _local.last
log_softmax = _local.log_softmax
logsumexp = _local.logsumexp
max = _local.max  # noqa: A001
mean = _local.mean
median = _local.median
merge = _local.merge
min = _local.min  # noqa: A001
nanargmax = _local.nanargmax
nanargmin = _local.nanargmin
nanmax = _local.nanmax
nanmean = _local.nanmean
nanmedian = _local.nanmedian
nanmin = _local.nanmin
nanprod = _local.nanprod
nanquantile = _local.nanquantile
nanstd = _local.nanstd
nansum = _local.nansum
nanvar = _local.nanvar
norm = _local.norm
prod = _local.prod
quantile = _local.quantile
scatter_reduce = _local.scatter_reduce
segment_reduce = _local.segment_reduce
skew = _local.skew
softmax = _local.softmax
stats = _local.stats
std = _local.std
stream = _local.stream
sum = _local.sum  # noqa: A001
topk = _local.topk
value_and_grad = _local.value_and_grad
var = _local.var


def last_metrics() -> Metrics | None:
    """`Client.last_metrics` for the functions of this module."""
    return _local.last_metrics
