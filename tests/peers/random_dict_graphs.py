"""Seeded random expressions over TensorDicts. On torch's side a dict is a plain one of leaves."""

import math

import torch
from torch.utils import _pytree as pytree

import tdreduce
import torch_reference as reference
from random_graphs import Graph, Unfit, Value, draw_reduction
from random_inputs import of_rank, random_broadcastable, random_dims


class DictGraph(Graph):
    """Every dict has the same keys and feature dims, and the leaf "s" has only batch dims."""

    def __init__(self, seed):
        super().__init__(seed)
        self.features = [self.shape(1, 2)[:2], self.shape(0, 1)]
        self.pool.append(
            self.fresh_dict([self.choice([1, 2, 3]) for _ in range(self.choice([1, 2]))])
        )

    def noise(self, batch):
        a, b = (self.normal(batch + [min(size, 5) for size in shape]) for shape in self.features)
        return {"a": a, "s": self.normal(batch), "n": {"b": b}}

    def fresh_dict(self, batch):
        return self.input(self.noise(batch), exact=False)

    def pick_dict(self, least_rank=0):
        found = [
            x for x in self.pool if isinstance(x.torch, dict) and len(batch_of(x)) >= least_rank
        ]
        return self.choice(found[-3:])

    def untied_dict(self, x):
        noise = self.noise(batch_of(x))
        return self.by_leaf(lambda x, noise: x + noise, torch.add, x, noise)

    def by_leaf(self, ours, theirs, *operands, note=""):
        """A step for which torch's side takes a leaf of each dict, and other operands whole."""

        def on_leaves(*values):
            dicts = [value for value in values if isinstance(value, dict)]

            def one(*leaves):
                rest = iter(leaves)
                return theirs(*(next(rest) if isinstance(x, dict) else x for x in values))

            return pytree.tree_map(one, *dicts)

        return self.step(ours, *operands, theirs=on_leaves, note=note)


def batch_of(x):
    return list((x.torch if isinstance(x, Value) else x)["s"].shape)


def _on_batch(tensor, leaf, batch):
    """A tensor of batch dims, lined up with those of a leaf."""
    return None if tensor is None else tensor[(..., *[None] * (leaf.ndim - len(batch)))]


def unary(g):
    function = g.choice([lambda x: x.tanh(), lambda x: 1 - x * x, lambda x: (x / 2).exp()])
    return g.by_leaf(function, function, g.pick_dict())


def with_dict(g):
    x = g.pick_dict()
    batch = batch_of(x)
    found = [y for y in g.pool if isinstance(y.torch, dict) and batch_of(y) == batch]
    y = g.choice(found) if g.chance(0.7) else g.fresh_dict(batch)
    function = g.choice([lambda x, y: x * y, lambda x, y: x - y.sin(), lambda x, y: x / y.exp()])
    return g.by_leaf(function, function, x, y)


def with_batch_tensor(g):
    x = g.pick_dict()
    batch = batch_of(x)
    if g.chance(0.3):
        return g.step(
            lambda x: x * x["s"],
            x,
            theirs=lambda x: pytree.tree_map(lambda a: a * _on_batch(x["s"], a, batch), x),
        )
    y = g.fresh(random_broadcastable(g.rng, batch))
    return g.by_leaf(lambda x, y: y * x - y, lambda x, y: (x - 1) * _on_batch(y, x, batch), x, y)


def centered(g):
    """A dict beside its own reduction, as in normalisation."""
    x = g.pick_dict(1)
    rank = len(batch_of(x))
    dims = random_dims(g.rng, rank)
    positive = [dim % rank for dim in dims]
    ours, theirs = g.choice(
        [
            (lambda x: x - x.mean(dims, True), lambda x: x - x.mean(positive, True)),
            (lambda x: x.mean(0) * x, lambda x: x.mean(0) * x),
            (lambda x: x - x.sum("batch"), lambda x: x - x.sum(list(range(rank)))),
            (lambda x: x * x.sum(), lambda x: x * x.sum()),
            (
                lambda x: x - x.sum("feature"),
                lambda x: x - x[..., None].sum(list(range(rank, x.ndim + 1)), True)[..., 0],
            ),
            (lambda x: x.softmax(dims[0]), lambda x: x.softmax(positive[0])),
        ]
    )
    return g.by_leaf(ours, theirs, x, note=f"{dims}")


def _weighting(g, op, batch):
    mask = g.mask(random_broadcastable(g.rng, batch)) if g.chance(0.4) else None
    if op not in ("sum", "mean", "var", "std") or g.chance(0.4):
        return mask, None
    if g.chance(0.5):
        return mask, g.positive(g.fresh(of_rank(random_broadcastable(g.rng, batch), len(batch))))
    return mask, g.by_leaf(lambda w: w.exp(), torch.exp, g.fresh_dict(batch))


def _source(x, mask, weights, batch, dims):
    own = weights is not None and weights.ndim > len(batch)
    return x, _on_batch(mask, x, batch), weights if own else _on_batch(weights, x, batch), dims


def over_batch(g):
    op, options = draw_reduction(g)
    x = g.pick_dict(1)
    batch, keepdim = batch_of(x), g.chance(0.6)
    dims = random_dims(g.rng, len(batch))
    positive = [dim % len(batch) for dim in dims]
    options["fill_value"] = 0.25
    return g.by_leaf(
        lambda x, m, w: getattr(x, op)(dim=dims, keepdim=keepdim, where=m, weights=w, **options),
        lambda *leaf: reference.reduce(op, [_source(*leaf, batch, positive)], keepdim, **options),
        *(g.untied_dict(x), *_weighting(g, op, batch)),
        note=f"{op} {dims} {keepdim} {options}",
    )


def pooled(g):
    op, options = draw_reduction(g)
    x = g.pick_dict()
    batch = batch_of(x)
    dim = g.choice([(), "feature"])
    exclude = g.choice([None, None, "s", "n"])
    options["fill_value"] = 0.25

    def theirs(x, mask, weights):
        sources = []
        for key in [key for key in x if key != exclude]:
            own = weights[key] if isinstance(weights, dict) else weights
            leaf, own = (part["b"] if isinstance(part, dict) else part for part in (x[key], own))
            *parts, _ = _source(leaf, mask, own, batch, ())
            # A last dim of size 1 gives even a leaf without features some to reduce.
            dims = range(len(batch), leaf.ndim + 1) if dim else ()
            sources.append((*(p if p is None else p[..., None] for p in parts), dims))
        return reference.reduce(op, sources, False, **options)

    return g.step(
        lambda x, m, w: getattr(x, op)(
            dim=dim, reduce=True, exclude=exclude, where=m, weights=w, **options
        ),
        *(g.untied_dict(x), *_weighting(g, op, batch)),
        theirs=theirs,
        note=f"{op} {dim} {exclude} {options}",
    )


def regrouped(g):
    """Takes leaves out, and pools a new dict in which one of them stands twice."""
    return g.step(
        lambda x: (
            tdreduce.as_symbol({"p": x["a"], "q": {"r": x["n", "b"], "t": x["a"] * 2}, "u": x["a"]})
            .sin()
            .sum(reduce=True)
        ),
        g.pick_dict(),
        theirs=lambda x: sum(y.sin().sum() for y in (x["a"], x["n"]["b"], x["a"] * 2, x["a"])),
    )


def rows(g):
    x = g.pick_dict(1)
    index = g.index([g.choice([1, 2, 4])], batch_of(x)[0])
    return g.by_leaf(lambda x, i: x.gather(0, i), lambda x, i: x[i], x, index)


def segmented(g):
    op, options = draw_reduction(g)
    x = g.pick_dict(1)
    batch, count = batch_of(x), g.choice([1, 2, 3])
    if sum(math.prod(leaf.shape) for leaf in pytree.tree_leaves(x.torch)) > 100:
        raise Unfit
    dim = int(g.rng.integers(len(batch)))
    options["fill_value"] = 0.25
    return g.by_leaf(
        lambda i, x, m, w: x.segment_reduce(i, op, count, dim=dim, where=m, weights=w, **options),
        lambda i, *leaf: reference.segments(
            op, *_source(*leaf, batch, ())[:3], i, count, dim, **options
        ),
        *(g.index([batch[dim]], count), g.untied_dict(x), *_weighting(g, op, batch)),
        note=f"{op} {dim} {count} {options}",
    )


def scattered(g):
    op, include_self = g.choice(["sum", "prod", "mean", "amin", "amax"]), g.chance(0.5)
    x = g.pick_dict(1)
    batch, count = batch_of(x), g.choice([1, 3, 4])
    return g.by_leaf(
        lambda x, i, src: x.scatter_reduce(0, i, src, op, include_self),
        lambda x, i, src: reference.scatter(
            x, 0, reference.repeated(i, src), src, op, include_self
        ),
        *(g.untied_dict(x), g.index([count], batch[0]), g.fresh_dict([count, *batch[1:]])),
        note=f"{op} {include_self}",
    )


def dict_graph(seed, count):
    graph = DictGraph(seed)
    kinds = [unary, with_dict, with_batch_tensor, centered, over_batch, pooled, regrouped]
    graph.grow([*kinds, rows, segmented, scattered], count)
    return graph
