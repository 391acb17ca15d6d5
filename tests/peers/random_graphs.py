"""Seeded random expressions, each built twice: on torch's tape, and as a function to trace."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

import tdreduce
import torch_reference as reference
from random_inputs import of_rank, random_broadcastable, random_dims

MOST_ELEMENTS = 20_000
# Larger values would make the next function ill-conditioned.
LARGEST = 30


class Unfit(Exception):
    """The step that was drawn does not suit its operands."""


@dataclasses.dataclass(eq=False)
class Value:
    # The result on torch's tape: a tensor, or a dict of them.
    torch: Any
    # No rounding went into it, so both sides see the same ties.
    exact: bool = False
    # A later step takes it as an operand.
    used: bool = False

    @property
    def shape(self):
        return list(self.torch.shape)


class Graph:
    """An expression as it grows. Each step draws its operands from `pool`, and adds its result."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.inputs = []
        self.steps = []
        self.pool = []
        self.log = []

    def chance(self, probability):
        return self.rng.random() < probability

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def shape(self, low=0, high=3):
        rank = self.rng.integers(low, high + 1)
        odds = [0.02, 0.15, 0.3, 0.3, 0.2, 0.03]
        sizes = [int(size) for size in self.rng.choice([0, 1, 2, 3, 4, 67], rank, p=odds)]
        return sizes if math.prod(sizes) < MOST_ELEMENTS else sizes[1:]

    def normal(self, shape):
        """Numbers that float32 holds too."""
        return torch.tensor(self.rng.normal(size=shape)).float().double()

    def input(self, data, exact=True):
        for leaf in pytree.tree_leaves(data):
            leaf.requires_grad_(leaf.is_floating_point())
        self.inputs.append(Value(data, exact))
        return self.inputs[-1]

    def fresh(self, shape):
        """A new input: of halves, which tie, or of numbers that do not."""
        if self.chance(0.5):
            return self.input(torch.tensor(np.array(self.rng.integers(-3, 4, shape) / 2)))
        return self.input(self.normal(shape), exact=False)

    def pick(self, fits=lambda shape: True):
        found = [value for value in self.pool if fits(value.shape)]
        if not found:
            raise Unfit
        return self.choice(found[-3:] if self.chance(0.6) else found)

    def of_shape(self, shape):
        found = [x for x in self.pool if getattr(x.torch, "shape", None) == tuple(shape)]
        return self.choice(found) if found and self.chance(0.7) else self.fresh(shape)

    def beside(self, x):
        """A value that broadcasts with `x`."""
        if self.chance(0.7):
            return self.pick(lambda shape: _broadcast_size(shape, x.shape) <= MOST_ELEMENTS)
        return self.fresh(random_broadcastable(self.rng, x.shape))

    def untied(self, x):
        """`x`, moved away from ties that rounding might make or break."""
        return x if x.exact else self.step(lambda x, noise: x + noise, x, self.normal(x.shape))

    def positive(self, x):
        return self.step(lambda x: x.square() + 0.5, x)

    def mask(self, shape):
        """A constant, an input or a comparison."""
        if self.chance(0.3):
            return self.step(lambda x: x > -0.5, self.untied(self.of_shape(shape)))
        mask = torch.tensor(np.array(self.rng.random(shape) < 0.7))
        return self.input(mask) if self.chance(0.5) else mask

    def index(self, shape, bound):
        """A constant, an input or an argmax."""
        if bound == 0 and math.prod(shape):
            raise Unfit
        if 0 < bound * math.prod(shape) < MOST_ELEMENTS and self.chance(0.25):
            return self.step(lambda x: x.argmax(-1), self.input(self.normal([*shape, bound])))
        index = torch.tensor(self.rng.integers(0, max(bound, 1), shape))
        return self.input(index) if self.chance(0.5) else index

    def step(self, ours, *operands, theirs=None, exact=False, note=""):
        """Runs a step in torch, and records it for `replay`.

        `theirs` is needed where torch spells it otherwise. `exact` says that it does not round.
        """
        values = [operand for operand in operands if isinstance(operand, Value)]
        result = (theirs or ours)(*(x.torch if isinstance(x, Value) else x for x in operands))
        value = Value(result, exact and all(x.exact for x in values))
        self.steps.append((value, ours, operands))
        shapes = [pytree.tree_map(np.shape, x.torch) for x in values]
        self.log.append(f"line {ours.__code__.co_firstlineno} {note} on {shapes}")
        return value

    def grow(self, kinds, count):
        """Adds `count` values, each by one of `kinds`. An unfit draw is undone and made again."""
        while count:
            mark = len(self.steps)
            try:
                value = self.choice(kinds)(self)
                if not all((x.abs() <= LARGEST).all() for x in pytree.tree_leaves(value.torch)):
                    raise Unfit
            except Unfit:
                del self.steps[mark:], self.log[mark:]
                continue
            for _, _, operands in self.steps[mark:]:
                for operand in operands:
                    if isinstance(operand, Value):
                        operand.used = True
            self.pool.append(value)
            count -= 1

    def replay(self, symbols, send):
        """The symbol of each value. `send` prepares a constant."""
        known = dict(zip(self.inputs, symbols, strict=True))
        for value, ours, operands in self.steps:
            known[value] = ours(*(known[x] if isinstance(x, Value) else send(x) for x in operands))
        return known


def _broadcast_size(a, b):
    try:
        return math.prod(np.broadcast_shapes(a, b))
    except ValueError:
        return math.inf


def smooth(g):
    name = g.choice(["neg", "square", "exp", "sin", "cos", "tanh", "sigmoid", "sqrt", "log"])
    x = g.positive(g.pick()) if name in ("sqrt", "log") else g.pick()
    return g.step(lambda x: getattr(x, name)(), x, exact=name in ("neg", "square"), note=name)


def kinked(g):
    function, theirs = g.choice(
        [
            (lambda x: x.relu(), None),
            (lambda x: abs(x), None),
            (lambda x: x.clamp(-1, 0.5), lambda x: reference.clamp(x, -1, 0.5)),
            (lambda x: x.clamp(min=0), lambda x: reference.clamp(x, low=0)),
            (lambda x: x.clamp(max=1.0), lambda x: reference.clamp(x, high=1.0)),
            (lambda x: x.clamp(1, -1), None),
            (lambda x: x * (x > 0), None),
            (lambda x: x.detach() * x, None),
            (lambda x: x.masked_fill((x <= -1) | ~(x != 0.5), 2), None),
        ]
    )
    return g.step(function, g.untied(g.pick()), theirs=theirs, exact=True)


def with_scalar(g):
    function = g.choice(
        [
            lambda x: 1.5 - x,
            lambda x: x * -2 + 1,
            lambda x: x / 3,
            lambda x: 2 / (1 + x * x),
            lambda x: x**2,
            lambda x: x**3,
            lambda x: x**1 + x**0,
            lambda x: (x * x + 1) ** -0.5,
            lambda x: (x * x + 1) ** 0.5,
            lambda x: 1.5**x,
            lambda x: x * 0 + x * 1 - (0 - x),
        ]
    )
    return g.step(function, g.pick())


def binary(g):
    name = g.choice(["add", "sub", "mul", "mul", "div", "pow", "minimum", "maximum"])
    x = g.pick()
    y = g.beside(x)
    if name == "div":
        y = g.positive(y)
    elif name == "pow":
        x = g.positive(x)
    elif name in ("minimum", "maximum"):
        x, y = g.untied(x), g.untied(y)
    exact = name not in ("div", "pow")
    return g.step(lambda x, y: getattr(x, name)(y), x, y, exact=exact, note=name)


def choosing(g):
    x = g.pick()
    y = g.of_shape(random_broadcastable(g.rng, x.shape))
    mask = g.mask(random_broadcastable(g.rng, x.shape))
    ours, theirs = g.choice(
        [
            (lambda x, y, m: tdreduce.where(m, x, y), lambda x, y, m: torch.where(m, x, y)),
            (lambda x, y, m: y.where(m, x), None),
            (lambda x, y, m: x.where(m, math.nan).nans_to(y), lambda x, y, m: x.where(m, y)),
            (lambda x, y, m: x.value_mask(m * 2.0, 2), lambda x, y, m: x.masked_fill(m, 2)),
            (lambda x, y, m: x.clamp(y, y + 1), lambda x, y, m: reference.clamp(x, y, y + 1)),
        ]
    )
    return g.step(ours, g.untied(x), g.untied(y), mask, theirs=theirs, exact=True)


def reshaping(g):
    x = g.pick(lambda shape: len(shape) < 5 and math.prod(shape) < MOST_ELEMENTS // 2)
    dim = int(g.rng.integers(-len(x.shape) - 1, len(x.shape) + 1))
    shuffled = [int(size) for size in g.rng.permutation(x.shape)]
    wider = [2] + [3 if size == 1 and len(x.shape) < 3 else size for size in x.shape]
    function = g.choice(
        [
            lambda x: x.unsqueeze(dim),
            lambda x: x.reshape(shuffled),
            lambda x: x.flatten(),
            lambda x: x.squeeze(),
            lambda x: x.expand(wider),
            lambda x: x[..., None],
        ]
    )
    return g.step(function, x, exact=True, note=f"{dim} {shuffled}")


def product(g):
    x = g.pick(lambda shape: shape and math.prod(shape) < 1000)
    y = g.of_shape(g.choice([x.shape[-1:], [x.shape[-1], 2], [*x.shape[:-2], x.shape[-1], 3]]))
    return g.step(lambda x, y: x @ y, x, y, exact=True)


def constructed(g):
    x = g.pick()
    return g.step(
        lambda x: x * tdreduce.full(x.shape, 1.5) + tdreduce.ones_like(x) - tdreduce.zeros(()),
        x,
        theirs=lambda x: x * 1.5 + 1,
        exact=True,
    )


def draw_reduction(g):
    """An op that has a gradient, and its options."""
    op = g.choice(["sum", "mean", "var", "std", "norm", "prod", "amin", "amax", "logsumexp"])
    if op in ("var", "std"):
        return op, {"correction": g.choice([0, 0, 1, 0.5])}
    return op, {
        "p": g.choice([2, 2, 1, 3, 0, 0.5, -1, math.inf, -math.inf])
    } if op == "norm" else {}


def _differentiable(g, op, x, options):
    """`x`, moved off the points without a gradient: a std of 0, and zeros in a norm with p < 1."""
    x = g.untied(x)
    if op == "std" or options.get("p", 1) < 1:
        x = g.step(lambda x, noise: x + noise, x, g.normal(x.shape))
    return x


def _weighted_operands(g, op, x, options):
    """`x` with or without NaNs to skip, its mask and its weights."""
    x = _differentiable(g, op, x, options)
    mask = weights = None
    if g.chance(0.4):
        mask = g.mask(random_broadcastable(g.rng, x.shape))
    if op in ("sum", "mean", "var", "std") and g.chance(0.5):
        weights = g.positive(
            g.of_shape(of_rank(random_broadcastable(g.rng, x.shape), len(x.shape)))
        )
    if g.chance(0.25):
        options["skip_nan"] = True
        x = g.step(lambda x, m: x.where(m, math.nan), x, g.mask(x.shape), exact=True)
    elif mask is not None and g.chance(0.3):
        x = g.step(lambda x, m: x.where(m, math.nan), x, mask, exact=True)
    return x, mask, weights


def plain_reduction(g):
    op, options = draw_reduction(g)
    x = g.pick(lambda shape: shape and 0 not in shape)
    dims, keepdim = random_dims(g.rng, len(x.shape)), g.chance(0.5)
    if op == "prod":
        dims = dims[0]
    if op in ("var", "std") and math.prod(np.take(x.shape, dims)) < 2:
        raise Unfit
    x = _differentiable(g, op, x, options)
    return g.step(
        lambda x: getattr(x, op)(dim=dims, keepdim=keepdim, **options),
        x,
        exact=op in ("sum", "amin", "amax"),
        note=f"{op} {dims} {keepdim} {options}",
    )


def weighted_reduction(g):
    op, options = draw_reduction(g)
    x = g.pick(lambda shape: math.prod(shape) < 300)
    dims = random_dims(g.rng, len(x.shape)) if x.shape and g.chance(0.8) else ()
    keepdim = g.chance(0.5)
    options["fill_value"] = 0.25
    return g.step(
        lambda x, m, w: getattr(x, op)(dim=dims, keepdim=keepdim, where=m, weights=w, **options),
        *_weighted_operands(g, op, x, options),
        theirs=lambda x, m, w: reference.reduce(op, [(x, m, w, dims)], keepdim, **options),
        note=f"{op} {dims} {keepdim} {options}",
    )


def normalizing(g):
    op = g.choice(["softmax", "log_softmax"])
    x = g.pick(lambda shape: shape and 0 not in shape)
    dims = random_dims(g.rng, len(x.shape))
    if g.chance(0.5):
        return g.step(lambda x: getattr(x, op)(dims[0]), x, note=f"{op} {dims[0]}")

    def theirs(x, mask):
        total = x.exp().where(mask, 0).sum(dims, keepdim=True)
        logs = x - total.where(total > 0, 1).log()
        return (logs.exp() if op == "softmax" else logs).where(mask, 0)

    mask = g.mask(random_broadcastable(g.rng, x.shape))
    return g.step(
        lambda x, m: (
            x.softmax(dims, where=m)
            if op == "softmax"
            else x.log_softmax(dims, where=m).where(m, 0)
        ),
        *(x, mask),
        theirs=theirs,
        note=f"{op} {dims}",
    )


def _index_shape(g, shape, dim):
    sizes = [size if g.chance(0.7) else int(g.rng.integers(size + 1)) for size in shape]
    sizes[dim] = int(g.rng.integers(0, 7))
    return sizes


def gathering(g):
    x = g.pick(lambda shape: shape and math.prod(shape) < 2000)
    rank = int(g.rng.integers(1, len(x.shape) + 1)) if g.chance(0.3) else len(x.shape)
    dim = int(g.rng.integers(-rank, rank))
    index = g.index(_index_shape(g, x.shape[:rank], dim), x.shape[:rank][dim])
    return g.step(
        lambda x, index: x.gather(dim, index),
        *(x, index),
        # torch's gradient is wrong for an expanded index that is smaller than x.
        theirs=lambda x, index: x.gather(dim % rank, reference.repeated(index, x).contiguous()),
        exact=True,
        note=f"{dim}",
    )


def scattering(g):
    op, include_self = g.choice(["sum", "prod", "mean", "amin", "amax"]), g.chance(0.5)
    x = g.pick(lambda shape: shape and math.prod(shape) < 2000)
    dim = int(g.rng.integers(-len(x.shape), len(x.shape)))
    shape = _index_shape(g, x.shape, dim)
    if g.chance(0.3) and x.shape[dim]:
        short = [size if g.chance(0.5) else min(size, 1) for size in shape]
        index = torch.tensor(g.rng.integers(0, x.shape[dim], short)).expand(shape)
    else:
        index = g.index(shape, x.shape[dim])
    src = g.of_shape([size + g.chance(0.2) for size in shape])
    return g.step(
        lambda x, index, src: x.scatter_reduce(dim, index, src, op, include_self=include_self),
        *(g.untied(x), index, g.untied(src)),
        theirs=lambda x, index, src: reference.scatter(x, dim, index, src, op, include_self),
        exact=op != "mean",
        note=f"{op} {dim} {include_self} {shape}",
    )


def segmenting(g):
    op, options = draw_reduction(g)
    x = g.pick(lambda shape: shape and math.prod(shape) < 100)
    dim, count = int(g.rng.integers(-len(x.shape), len(x.shape))), int(g.rng.integers(1, 4))
    options["fill_value"] = 0.25
    return g.step(
        lambda i, x, m, w: x.segment_reduce(i, op, count, dim=dim, where=m, weights=w, **options),
        g.index([x.shape[dim]], count),
        *_weighted_operands(g, op, x, options),
        theirs=lambda i, x, m, w: reference.segments(op, x, m, w, i, count, dim, **options),
        note=f"{op} {dim} {count} {options}",
    )


ELEMENTWISE = [smooth, kinked, with_scalar, binary, binary, choosing]
EVERY_KIND = [
    *ELEMENTWISE,
    *(reshaping, product, constructed, plain_reduction, weighted_reduction, weighted_reduction),
    *(normalizing, gathering, scattering, segmenting),
]


def tensor_graph(seed, kinds, count):
    graph = Graph(seed)
    graph.pool += [graph.fresh(graph.shape(1)), graph.fresh(graph.shape())]
    graph.grow(kinds, count)
    return graph


def by_rows(g):
    """A gather, a segment reduction or a scatter of whole rows, of which there may be many."""
    op, include_self = g.choice(["sum", "mean", "amin", "amax"]), g.chance(0.5)
    x = g.untied(g.pick(lambda shape: shape and 0 not in shape))
    rows, count = x.shape[0], g.choice([1, 7, x.shape[0] // 3 + 1])
    index = torch.tensor(g.rng.integers(0, count, rows))
    index = index.sort().values if g.chance(0.3) else index
    repeated = reference.repeated(index, x.torch)
    target = g.fresh([count, *x.shape[1:]])
    ours, theirs = g.choice(
        [
            (lambda y, x: y.gather(0, index) * x, lambda y, x: y[index] * x),
            (
                lambda y, x: x.segment_reduce(index, op, count, fill_value=0) / rows,
                lambda y, x: reference.scatter(y * 0, 0, repeated, x, op, False) / rows,
            ),
            (
                lambda y, x: y.scatter_reduce(0, repeated, x, op, include_self) / rows,
                lambda y, x: reference.scatter(y, 0, repeated, x, op, include_self) / rows,
            ),
        ]
    )
    return g.step(ours, target, x, theirs=theirs, note=f"{op} {count} {include_self}")


def standardized(g):
    x = g.pick(lambda shape: shape and 0 not in shape)
    dims = random_dims(g.rng, len(x.shape))
    return g.step(
        lambda x: (x - x.mean(dims, True)) / (x.var(dims, correction=0, keepdim=True) + 1).sqrt(),
        x,
        note=f"{dims}",
    )


def large_graph(seed):
    graph = Graph(seed)
    shape = graph.choice([[70_001], [20_011, 3], [3, 20_011], [701, 130], [33, 65, 31]])
    graph.pool.append(graph.fresh(shape))
    kinds = [smooth, kinked, choosing, plain_reduction, normalizing, standardized, by_rows, by_rows]
    graph.grow(kinds, 1 + seed % 4)
    return graph
