"""What is timed, and how each peer would compute it."""

import dataclasses

import ml_dtypes
import numpy as np
import scipy.special
import torch
from tensordict import TensorDict

SEGMENTS = 65_536


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    ops: tuple
    dims: tuple = ()  # None at all means every dim.
    shape: tuple = (65_536, 1024)
    dtype: str = "float32"
    leaves: int = 1
    pooled: bool = False

    @property
    def scatters(self):
        return self.ops == ("scatter",)

    @property
    def data_key(self):
        return self.shape, self.dtype, self.leaves, self.scatters, self.ops == ("cross_entropy",)

    def make_data(self):
        rng = np.random.default_rng(0)
        if self.dtype == "uint8":
            return [rng.integers(0, 256, self.shape, np.uint8)]
        leaves = [
            (rng.standard_normal(self.shape, np.float32) + 1).astype(self.dtype, copy=False)
            for _ in range(self.leaves)
        ]
        if self.ops == ("cross_entropy",):
            return [*leaves, rng.integers(0, self.shape[1], (self.shape[0], 1))]
        if not self.scatters:
            return leaves
        rows, *columns = self.shape
        index = rng.integers(0, SEGMENTS, (rows, *[1] * len(columns)))
        return [np.zeros((SEGMENTS, *columns), self.dtype), index, *leaves]


FOUR = ("mean", "var", "amin", "amax")
CASES = [
    Case("sum, all", ("sum",)),
    Case("sum, dim 0", ("sum",), (0,)),
    Case("sum, dim 1", ("sum",), (1,)),
    Case("mean, all", ("mean",)),
    Case("mean, dim 0", ("mean",), (0,)),
    Case("mean, dim 1", ("mean",), (1,)),
    Case("var, all", ("var",)),
    Case("var, dim 0", ("var",), (0,)),
    Case("var, dim 1", ("var",), (1,)),
    Case("amax, dim 1", ("amax",), (1,)),
    Case("argmax, dim 1", ("argmax",), (1,)),
    Case("mean + var + amin + amax, dim 0", FOUR, (0,)),
    Case("mean + var + amin + amax, dim 1", FOUR, (1,)),
    Case("nansum, dim 1", ("nansum",), (1,)),
    Case("logsumexp, dim 1", ("logsumexp",), (1,)),
    Case("softmax, dim 1", ("softmax",), (1,)),
    Case("median, dim 1", ("median",), (1,)),
    Case("var, [16M, 4], dim 0", ("var",), (0,), (1 << 24, 4)),
    Case("mean, [16M, 4], dim 1", ("mean",), (1,), (1 << 24, 4)),
    Case("var, bfloat16, dim 0", ("var",), (0,), dtype="bfloat16"),
    Case("var, float64 [32768, 1024], dim 0", ("var",), (0,), (32_768, 1024), "float64"),
    Case(
        "var, uint8 [512, 224, 224, 3], dims 0-2", ("var",), (0, 1, 2), (512, 224, 224, 3), "uint8"
    ),
    Case("var, 1,000 leaves of [64, 16], dim 0", ("var",), (0,), (64, 16), leaves=1000),
    Case("var, 8 leaves, reduce=True", ("var",), (), (8192, 1024), leaves=8, pooled=True),
    Case("scatter mean, [1M, 64] into 65,536 rows", ("scatter",), (0,), (1 << 20, 64)),
    Case("scatter mean, 16M values into 65,536", ("scatter",), (0,), (1 << 24,)),
    Case("mean((x - y)^2)", ("mse",), leaves=2),
    Case("cross-entropy and gradient, [16K, 1024]", ("cross_entropy",), shape=(16_384, 1024)),
]


def _to_torch(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _squared_error(x, y):
    return [((x - y) ** 2).mean()]


def _cross_entropy(logits, labels):
    logits = logits.detach().requires_grad_()
    loss = torch.nn.functional.cross_entropy(logits, labels[:, 0])
    return [loss.detach(), *torch.autograd.grad(loss, logits)]


_EXPRESSIONS = {"mse": _squared_error, "cross_entropy": _cross_entropy}


def torch_peer(case, leaves):
    """A function that computes the case with torch, or with tensordict for several leaves."""
    tensors = [_to_torch(leaf) for leaf in leaves]
    if expression := _EXPRESSIONS.get(case.ops[0]):
        return lambda: expression(*tensors)
    if case.scatters:
        target, index, src = tensors
        return lambda: target.scatter_reduce(
            0, index.expand_as(src), src, "mean", include_self=False
        )
    options = {"dim": case.dims[0] if len(case.dims) == 1 else case.dims} if case.dims else {}
    if case.pooled:
        options["reduce"] = True
    x = tensors[0]
    if case.leaves > 1:
        x = TensorDict({str(i): leaf for i, leaf in enumerate(tensors)}, case.shape[:1])
    if case.dtype == "uint8":  # torch has no variance of integers.
        return lambda: x.float().var(**options)
    return lambda: [getattr(x, op)(**options) for op in case.ops]


def numpy_peer(case, leaves):
    """The same with NumPy and SciPy, returning a list of results; None if they have no such op."""
    if case.scatters or case.ops == ("cross_entropy",):
        return None
    if case.ops == ("mse",):
        return lambda: _squared_error(*leaves)

    def compute(op, x):
        function = getattr(scipy.special if op in ("logsumexp", "softmax") else np, op)
        axis = case.dims[0] if len(case.dims) == 1 else case.dims or None
        return function(x, axis=axis, **({"ddof": 1} if op == "var" else {}))

    return lambda: [
        compute(op, x)
        for op in case.ops
        for x in ([np.concatenate(leaves)] if case.pooled else leaves)
    ]


def float64_results(case, leaves):
    wide = [leaf if leaf.dtype == np.int64 else leaf.astype(np.float64) for leaf in leaves]
    if case.ops[0] in _EXPRESSIONS:
        return [result.numpy() for result in torch_peer(case, wide)()]
    return [torch_peer(case, wide)().numpy()] if case.scatters else numpy_peer(case, wide)()
