"""The plain loops that define the segment functions. They share no code with the kernels."""

import math

import numpy as np
import torch
from reference import COMBINE, locate, numbers

STEPS = {"sum": "add", "mean": "add", "prod": "mul", "amin": "min", "amax": "max"}


def resolved(index, size, mode):
    """Each entry's row, or None if it is dropped."""
    places = [locate([row], [size], mode) for row in numbers(index).tolist()]
    return [place and place[0] for place in places]


def members(index, size, mode):
    """The entries of each group, in order."""
    if size is None:
        size = max([-1, *numbers(index).tolist()]) + 1
    groups = [[] for _ in range(size)]
    for k, group in enumerate(resolved(index, size, mode)):
        if group is not None:
            groups[group].append(k)
    return groups


def rows_of(values, dim):
    """A matrix, with a row for each position along `dim`."""
    moved = numbers(values.movedim(dim, 0))
    return moved.reshape(len(moved), math.prod(moved.shape[1:]))


def like(values, dim, rows, dtype=None):
    shape = (len(rows), *values.movedim(dim, 0).shape[1:])
    return torch.from_numpy(rows).reshape(shape).movedim(0, dim).to(dtype or values.dtype)


def divided(total, count):
    if total.dtype.kind in "iu":
        return np.array([int(each) // count for each in total], total.dtype)
    parts = total.view(total.real.dtype)
    return (parts / parts.dtype.type(count)).view(total.dtype)


def reduce(values, index, size, source=None, weights=None, *, reduce, dim=0, mode="raise"):
    rows, groups = rows_of(values, dim), members(index, size, mode)
    sources = range(len(rows)) if source is None else resolved(source, len(rows), mode)
    if weights is not None:
        by_element = weights.reshape(*weights.shape, *[1] * (values.dim() - weights.dim()))
        weights = rows_of(by_element.expand(len(index), *values.shape[1:]), 0)
    result = np.full((len(groups), rows.shape[1]), reduce == "prod", rows.dtype)
    with np.errstate(all="ignore"):
        for group, entries in enumerate(groups):
            entries = [k for k in entries if sources[k] is not None]
            for k in entries:
                row = rows[sources[k]]
                row = row if weights is None else COMBINE["mul"](weights[k], row)
                starts = reduce in ("amin", "amax") and k == entries[0]
                result[group] = row if starts else COMBINE[STEPS[reduce]](result[group], row)
            if reduce == "mean" and entries:
                result[group] = divided(result[group], len(entries))
    return like(values, dim, result)


def positions(values, index, size, *, best, dim=0, mode="raise"):
    """`best` is NumPy's argmax or argmin, each of which takes the first NaN or the first best."""
    rows, groups = rows_of(values, dim), members(index, size, mode)
    result = np.full((len(groups), rows.shape[1]), -1)
    for group, entries in enumerate(groups):
        if entries:
            result[group] = np.array(entries)[best(rows[entries], axis=0)]
    return like(values, dim, result, torch.int64)


def logsumexp(values, index, size, *, dim=0, mode="raise"):
    rows, groups = torch.from_numpy(rows_of(values, dim)).double(), members(index, size, mode)
    result = rows.new_empty(len(groups), rows.shape[1])
    for group, entries in enumerate(groups):
        result[group] = rows[entries].logsumexp(0)
    return like(values, dim, result.numpy())


def softmax(values, index, size, *, dim=0, mode="raise"):
    rows = torch.from_numpy(rows_of(values, dim)).double()
    result = torch.zeros_like(rows)
    for entries in members(index, size, mode):
        masked = (rows[entries] == -math.inf).all(0)
        result[entries] = rows[entries].softmax(0).masked_fill(masked, 0)
    return like(values, dim, result.numpy())


def dot(a, b):
    """Sums the products along the last axis in the order that docs/segments.md states."""
    products = numbers(a) * numbers(b)
    lanes = np.zeros((8, *products.shape[:-1]), products.dtype)
    for at in range(products.shape[-1]):
        lanes[at % 8] += products[..., at]
    while len(lanes) > 1:
        lanes = lanes[: len(lanes) // 2] + lanes[len(lanes) // 2 :]
    return torch.from_numpy(lanes[0])
