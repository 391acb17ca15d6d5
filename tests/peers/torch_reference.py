"""What torch lacks, such as masks, weights and segments, from its plainest differentiable ops."""

import math

import torch


def reduce(op, sources, keepdim, skip_nan=False, fill_value=math.nan, **options):
    """Reduces tensors together. Each source is (x, mask, weights, dims), and no dims means all."""
    samples, kept, weights = [], [], []
    for x, mask, weight, dims in sources:
        dims = sorted(dim % x.ndim for dim in dims) or list(range(x.ndim))
        shape = [size for dim, size in enumerate(x.shape) if dim not in dims]
        flat = math.prod(shape), math.prod(x.shape[dim] for dim in dims)
        if keepdim:
            shape = [1 if dim in dims else size for dim, size in enumerate(x.shape)]
        keep = (True if mask is None else mask) & ~(x.isnan() & skip_nan)
        for rows, part in (samples, x), (kept, keep), (weights, weight):
            if part is not None:
                rows.append(
                    part.expand(x.shape).movedim(dims, list(range(-len(dims), 0))).reshape(flat)
                )

    samples, kept = torch.cat(samples, 1), torch.cat(kept, 1)
    weights = torch.cat(weights, 1) if weights else None
    cells = [
        _cell(op, samples[row][keep], None if weights is None else weights[row][keep], **options)
        if keep.any()
        else samples.new_tensor(fill_value)
        for row, keep in enumerate(kept)
    ]
    return torch.stack(cells).reshape(shape) if cells else samples.new_zeros(shape)


def _cell(op, x, weights, **options):
    if weights is None and op not in ("var", "std"):
        return getattr(x, op)(dim=0, **options)
    weights = torch.ones_like(x) if weights is None else weights
    total = (weights * x).sum()
    if op in ("sum", "mean"):
        return total if op == "sum" else total / weights.sum()
    spread = (weights * (x - total / weights.sum()).square()).sum() if len(x) > 1 else x.sum() * 0
    variance = spread / (weights.sum() - options["correction"]).clamp(min=0)
    return variance.sqrt() if op == "std" and len(x) > 1 else variance


def segments(op, x, mask, weights, index, count, dim, **options):
    along = index.reshape([-1] + [1] * (x.ndim - 1 - dim % x.ndim))
    masks = [(along == segment) & (True if mask is None else mask) for segment in range(count)]
    return torch.cat([reduce(op, [(x, m, weights, [dim])], True, **options) for m in masks], dim)


def repeated(index, x):
    """`index` repeated along the further dims of `x`."""
    further = x.shape[index.ndim :]
    return index.reshape(*index.shape, *[1] * len(further)).expand(*index.shape, *further)


def scatter(x, dim, index, src, op, include_self):
    """torch's `scatter_reduce`, with a way around each of the two defects of its gradient."""
    src = src[tuple(map(slice, index.shape))]  # It refuses a src that is larger than the index.
    if op in ("amin", "amax") and not include_self:  # It counts an excluded value as a tie.
        touched = torch.zeros_like(x, dtype=torch.bool).scatter(dim, index, True)
        x = x.masked_fill(touched, math.inf if op == "amin" else -math.inf)
    return x.scatter_reduce(dim, index.contiguous(), src, op, include_self=include_self)


def clamp(x, low=-math.inf, high=math.inf):
    """An element that equals a bound gets the whole gradient, where torch gives it none or half."""
    raised = torch.where(x < low, low, x)
    return torch.where(raised > high, high, raised)
