"""Seeded random tensors, dicts and options."""

import numpy as np
from tensordict import TensorDict

import oracle
from torch_bridge import to_torch


def random_shape(rng, low, high):
    return [int(rng.choice([1, 2, 3, 5, 9])) for _ in range(rng.integers(low, high + 1))]


def random_leaf(rng, shape, dtypes, specials):
    dtype = str(rng.choice(dtypes))
    if dtype == "bool":
        return rng.random(shape) < rng.choice([0.05, 0.95])
    if dtype in oracle.INTEGERS:
        info = np.iinfo(dtype)
        low, high = (info.min, info.max) if rng.random() < 0.3 else (max(info.min, -3), 3)
        return rng.integers(low, high, shape, dtype, endpoint=True)
    # Magnitudes of about 1 keep long products in range.
    x = np.exp(rng.normal(0, 0.3, shape)) * rng.choice([-1, 1], shape)
    if specials and rng.random() < 0.4:
        x = np.where(rng.random(shape) < 0.1, rng.choice([np.nan, np.inf, -np.inf, 0], shape), x)
    return np.asarray(x).astype(dtype)


def random_dict(rng, dtypes, specials=False):
    def node(batch, depth):
        entries = {}
        for key in rng.permutation(["obs", "a.b", "", "é", "z"])[: rng.integers(1, 5)]:
            if depth < 2 and rng.random() < 0.3:
                entries[str(key)] = node(batch + random_shape(rng, 0, 1), depth + 1)
            else:
                leaf = random_leaf(rng, batch + random_shape(rng, 0, 2), dtypes, specials)
                entries[str(key)] = to_torch(np.asarray(leaf))
        return TensorDict(entries, batch)

    td = node(random_shape(rng, 1, 3), 0)
    if rng.random() < 0.5:
        td.names = list("xyz"[: td.ndim])
    return td


def random_dims(rng, rank):
    dims = rng.permutation(rank)[: rng.integers(1, rank + 1)]
    return tuple(int(dim - rank * rng.integers(2)) for dim in dims)


def random_options(rng, op):
    if op in ("var", "std"):
        return {"correction": float(rng.choice([0, 1, 1.5, -1]))}
    if op == "norm":
        return {"p": float(rng.choice([0, 0.5, 1, 2, 2, 3, -2, np.inf, -np.inf]))}
    return {}


def of_rank(shape, rank):
    """`shape` with leading 1s up to `rank`, since weights of full rank are never ambiguous."""
    return [1] * (rank - len(shape)) + list(shape)


def random_broadcastable(rng, shape):
    """A shape that NumPy's rules broadcast to `shape`."""
    return [
        size if rng.random() < 0.7 else 1 for size in shape[rng.integers(len(shape) + 1) // 2 :]
    ]
