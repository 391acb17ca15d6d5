"""How tdreduce and its peers compute a case, and the reference that results are held to.

A contender is a function that returns one result for each op, or None if there is no such op.
"""

import functools

import jax
import ml_dtypes
import numpy as np
import scipy.special
import scipy.stats
import torch
from tensordict import TensorDict

_K, _Q, _BINS, _RANGE = 10, 0.9, 256, (-4, 4)
_OUR_OPTIONS = {
    "topk": {"k": _K},
    "quantile": {"q": _Q},
    "histogram": {"bins": _BINS, "range": _RANGE},
}
_TORCH_NAMES = {
    "norm": torch.linalg.vector_norm,
    "topk": functools.partial(torch.topk, k=_K),
    "quantile": functools.partial(torch.quantile, q=_Q),
    "histogram": lambda x: torch.histc(x, _BINS, *_RANGE),
    "cov": lambda x, dim: torch.cov(x.T),
}
_NUMPY_NAMES = {
    "logsumexp": scipy.special.logsumexp,
    "softmax": scipy.special.softmax,
    "norm": np.linalg.vector_norm,
    "skew": scipy.stats.skew,
    "kurtosis": scipy.stats.kurtosis,
    "topk": lambda x, axis: np.sort(x, axis).take(range(-1, -1 - _K, -1), axis),
    "quantile": functools.partial(np.quantile, q=_Q),
    "histogram": lambda x, axis: np.histogram(x, _BINS, _RANGE)[0],
    "cov": lambda x, axis: np.cov(x.T),
}
_JAX_NAMES = {
    "var": functools.partial(jax.numpy.var, ddof=1),
    "logsumexp": jax.nn.logsumexp,
    "softmax": jax.nn.softmax,
}


def to_torch(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def flatten(result):
    """One array with the elements of a tensor, an array, a dict or a list of them."""
    if isinstance(result, TensorDict | dict):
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


def _traced_cross_entropy(logits, labels):
    return -logits.log_softmax(1).gather(1, labels).mean()


def _as_tensordict(case, tensors):
    return TensorDict({str(i): leaf for i, leaf in enumerate(tensors)}, case.shape[:1])


def ours(client, case, leaves):
    """A whole call of the client. Several leaves come as a TensorDict."""
    if case.call == "SquaredError":
        return lambda: client.evaluate(_squared_error, *leaves)
    if case.call == "CrossEntropy":
        return lambda: client.value_and_grad(_traced_cross_entropy, *leaves, argnums=0)
    op = case.ops[0]
    if case.groups:
        target, index, src = leaves
        if case.call == "SegmentReduce":
            return lambda: [client.segment_reduce(src, index.ravel(), op, len(target))]
        index = np.broadcast_to(index, src.shape)
        return lambda: [client.scatter_reduce(target, 0, index, src, op, include_self=False)]
    data = _as_tensordict(case, map(to_torch, leaves)) if case.leaves > 1 else leaves[0]
    options = {"dim": case.axis, **_OUR_OPTIONS.get(op, {})}
    options |= {"skip_nan": True} if case.skip_nan else {}
    options |= {"reduce": True} if case.pooled else {}
    options |= {case.weighting.removeprefix("row "): leaves[1]} if case.weighting else {}
    if len(case.ops) > 1:
        return lambda: list(client.stats(data, case.ops, **options).values())
    method = functools.partial(getattr(client, op), data, **options)
    return (lambda: method()[:1]) if op in ("topk", "histogram") else lambda: [method()]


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
    options = {"dim": case.axis} if case.dims else {}
    if case.leaves > 1:
        return getattr(x, op)(**options, **({"reduce": True} if case.pooled else {}))
    if op in ("mean", "var", "norm") and not x.is_floating_point():
        x = x.float()  # torch has none of these for integers.
    result = (_TORCH_NAMES.get(op) or getattr(torch, "nan" * case.skip_nan + op))(x, **options)
    return result.values if isinstance(result, tuple) else result


def torch_peer(case, leaves):
    """torch, or tensordict for several leaves."""
    names = {"nan" * case.skip_nan + op for op in case.ops}
    if not all(name in _TORCH_NAMES or hasattr(torch, name) for name in names):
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
        return lambda: [_torch_weighted(op, *tensors, case.axis) for op in case.ops]
    x = _as_tensordict(case, tensors) if case.leaves > 1 else tensors[0]
    return lambda: [_torch_op(case, op, x) for op in case.ops]


def compiled_peer(case, leaves):
    """`torch.compile`, which compiles at its first call."""
    if case.leaves > 8 or not (eager := torch_peer(case, leaves)):
        return None
    torch.compiler.reset()  # After a few cases it would run the same code without compiling it.
    return torch.compile(eager, dynamic=False)


def _jax_cross_entropy(logits, labels):
    return -jax.numpy.take_along_axis(jax.nn.log_softmax(logits), labels, 1).mean()


def _jax_group_means(target, index, src):
    total = functools.partial(
        jax.ops.segment_sum, segment_ids=index.ravel(), num_segments=len(target)
    )
    return [total(src) / total(jax.numpy.ones(index.shape, src.dtype)).clip(1)]


def jax_peer(case, leaves):
    """`jax.jit`, on dense arrays that JAX already holds."""
    if case.call == "SquaredError":
        function = _squared_error
    elif case.call == "CrossEntropy":
        function = jax.value_and_grad(_jax_cross_entropy)
    elif case.groups:
        function = _jax_group_means if case.ops == ("mean",) else None
    elif case.leaves == 1:
        names = ["nan" * case.skip_nan + op for op in case.ops]
        ops = [_JAX_NAMES.get(name) or getattr(jax.numpy, name) for name in names]
        function = lambda x: [op(x, axis=case.axis) for op in ops]  # noqa: E731
    else:
        function = None
    if function is None:
        return None
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    compiled, held = jax.jit(function), [jax.numpy.asarray(leaf) for leaf in leaves]
    return lambda: jax.block_until_ready(compiled(*held))


def _numpy_groups(op, target, index, src):
    total = np.bincount(index, src, len(target))
    if op == "mean":
        total /= np.maximum(np.bincount(index, minlength=len(target)), 1)
    return [total.astype(src.dtype)]


def _numpy_op(case, op, x, weights=None):
    options = {"axis": case.axis, **({"ddof": 1} if op == "var" else {})}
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


def eager_peers(case, leaves):
    """By their names in the tables."""
    is_dict = case.leaves > 1 and case.call == "Reduce"
    found = {"tensordict" if is_dict else "torch": torch_peer(case, leaves)}
    found["numpy"] = numpy_peer(case, leaves)
    return {name: peer for name, peer in found.items() if peer}


def all_peers(case, leaves):
    """Each has run once, and so is compiled."""
    found = {"jax": jax_peer(case, leaves), "compiled": compiled_peer(case, leaves)}
    compiled = {name: peer for name, peer in found.items() if peer}
    for peer in compiled.values():
        peer()
    return compiled | eager_peers(case, leaves)


def _integer_variance(case, x):
    """Along contiguous rows, which NumPy sums pairwise; down long columns it is off by 1e-10."""
    last = range(-len(case.dims), 0)
    rows = np.ascontiguousarray(np.moveaxis(x, case.dims, last))
    return rows.var(tuple(last), np.longdouble, ddof=1).ravel()


def is_comparable(peer, case):
    """Whether it aims at the reference's results. torch's median and histogram differ."""
    return not (peer in ("torch", "compiled") and case.ops in (("median",), ("histogram",)))


def reference(case, leaves):
    """The flat results of a computation in float64, or in long double if they are float64."""
    if case.ops == ("var",) and leaves[0].dtype.kind in "biu":
        return [_integer_variance(case, *leaves)]
    wide = np.longdouble if case.dtype == "float64" else np.float64
    leaves = [leaf if leaf.dtype.kind in "biu" else leaf.astype(wide) for leaf in leaves]
    peer = numpy_peer(case, leaves) or torch_peer(case, leaves)
    return [flatten(result) for result in peer()]
