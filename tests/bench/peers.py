"""How torch, tensordict and NumPy compute a case, and the reference that results are held to.

A peer is a function that returns one result for each op, or None if the library has no such op.
"""

import ml_dtypes
import numpy as np
import scipy.special
import torch
from tensordict import TensorDict

_TORCH_NAMES = {"norm": torch.linalg.vector_norm}
_NUMPY_NAMES = {
    "logsumexp": scipy.special.logsumexp,
    "softmax": scipy.special.softmax,
    "norm": np.linalg.vector_norm,
}


def to_torch(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def flatten(result):
    """One array with the elements of a tensor, an array, a TensorDict or a list of them."""
    if isinstance(result, TensorDict):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return np.concatenate([flatten(leaf) for leaf in result])
    if isinstance(result, torch.Tensor) and result.dtype == torch.bfloat16:
        return result.view(torch.int16).numpy().view(ml_dtypes.bfloat16).ravel()
    return np.asarray(result).ravel()


def _squared_error(x, y):
    return [((x - y) ** 2).mean()]


def _cross_entropy(logits, labels):
    logits = logits.detach().requires_grad_()
    loss = torch.nn.functional.cross_entropy(logits, labels[:, 0])
    return [loss.detach(), *torch.autograd.grad(loss, logits)]


def _axis(case):
    return case.dims[0] if len(case.dims) == 1 else case.dims or None


def _torch_weighted(op, x, weights, dim):
    if weights.shape != x.shape and dim == 0:
        return getattr(x[weights[:, 0]], op)(dim)
    if op == "amax":
        return x.where(weights, -torch.inf).amax(dim)
    total = (x * weights).sum(dim, keepdim=True)
    if op == "sum":
        return total
    count = weights.expand_as(x).sum(dim, keepdim=True)
    if op == "mean":
        return total / count
    return ((x - total / count).square() * weights).sum(dim, keepdim=True) / (count - 1)


def _torch_op(case, op, x):
    options = {"dim": _axis(case)} if case.dims else {}
    if case.leaves > 1:
        return getattr(x, op)(**options, **({"reduce": True} if case.pooled else {}))
    if op in ("mean", "var", "norm") and not x.is_floating_point():
        x = x.float()  # torch has none of these for integers.
    result = (_TORCH_NAMES.get(op) or getattr(torch, "nan" * case.skip_nan + op))(x, **options)
    return result.values if isinstance(result, tuple) else result


def torch_peer(case, leaves):
    """torch, or tensordict for several leaves."""
    if case.skip_nan and not hasattr(torch, "nan" + case.ops[0]):
        return None
    tensors = [to_torch(leaf) for leaf in leaves]
    if case.call == "SquaredError":
        return lambda: _squared_error(*tensors)
    if case.call == "CrossEntropy":
        return lambda: _cross_entropy(*tensors)
    if case.groups:
        target, index, src = tensors
        index = index.expand_as(src)
        return lambda: [target.scatter_reduce(0, index, src, case.ops[0], include_self=False)]
    if case.weighting:
        return lambda: [_torch_weighted(op, *tensors, _axis(case)) for op in case.ops]
    x = tensors[0]
    if case.leaves > 1:
        x = TensorDict({str(i): leaf for i, leaf in enumerate(tensors)}, case.shape[:1])
    return lambda: [_torch_op(case, op, x) for op in case.ops]


def _numpy_groups(op, target, index, src):
    total = np.bincount(index, src, len(target))
    if op == "mean":
        total /= np.maximum(np.bincount(index, minlength=len(target)), 1)
    return [total.astype(src.dtype)]


def _numpy_op(case, op, x, weights=None):
    options = {"axis": _axis(case), **({"ddof": 1} if op == "var" else {})}
    if case.weighting == "weights":
        return np.average(x, weights=weights, **options)
    if case.weighting:
        options |= {"where": weights, **({"initial": -np.inf} if op == "amax" else {})}
    name = "nan" + op.replace("amax", "max") if case.skip_nan else op
    return (_NUMPY_NAMES.get(name) or getattr(np, name))(x, **options)


def numpy_peer(case, leaves):
    """NumPy, with SciPy for softmax and logsumexp."""
    if case.call == "SquaredError":
        return lambda: _squared_error(*leaves)
    if case.groups and len(case.shape) == 1 and case.ops[0] in ("sum", "mean"):
        return lambda: _numpy_groups(case.ops[0], *leaves)
    if case.call != "Reduce":
        return None
    if case.pooled:
        return lambda: [_numpy_op(case, op, np.concatenate(leaves)) for op in case.ops]
    if case.leaves > 1:
        return lambda: [[_numpy_op(case, op, leaf) for leaf in leaves] for op in case.ops]
    return lambda: [_numpy_op(case, op, *leaves) for op in case.ops]


def _integer_variance(case, x):
    """Along contiguous rows, which NumPy sums pairwise; down long columns it is off by 1e-10."""
    last = range(-len(case.dims), 0)
    rows = np.ascontiguousarray(np.moveaxis(x, case.dims, last))
    return rows.var(tuple(last), np.longdouble, ddof=1).ravel()


def is_comparable(peer, case):
    """Whether it aims at the reference's results. torch's median takes the lower of two."""
    return (peer, case.ops) != ("torch", ("median",))


def reference(case, leaves):
    """The flat results of a computation in float64, or in long double if they are float64."""
    if case.ops == ("var",) and leaves[0].dtype.kind in "biu":
        return [_integer_variance(case, *leaves)]
    wide = np.longdouble if case.dtype == "float64" else np.float64
    leaves = [leaf if leaf.dtype.kind in "biu" else leaf.astype(wide) for leaf in leaves]
    peer = numpy_peer(case, leaves) or torch_peer(case, leaves)
    return [flatten(result) for result in peer()]
