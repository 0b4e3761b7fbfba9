"""The plain loop, one element at a time, for PyTorch's spellings."""

import numpy as np
import reference
import torch

_NAMES = {"sum": "add", "mean": "add", "prod": "mul", "amin": "min", "amax": "max"}


def _coordinates(index, dim):
    coordinates = np.indices(index.shape, np.uint64 if index.dtype == torch.uint64 else np.int64)
    coordinates[dim] = index.numpy()
    return torch.from_numpy(coordinates).flatten(1).T


def _mode(bounds):
    return "raise" if bounds == "assert" else bounds


def gather(x, dim, index, bounds="assert"):
    return reference.gather(x, _coordinates(index.cpu(), dim), mode=_mode(bounds)).view(index.shape)


def scatter(x, dim, index, src, reduce="update", include_self=True, bounds="assert"):
    x, index, src = x.detach().cpu(), index.cpu(), src.detach().cpu()
    coordinates, mode = _coordinates(index, dim), _mode(bounds)
    updates = src[tuple(map(slice, index.shape))].flatten()
    if not include_self:
        # A min or max may as well start from one of its members.
        start = {"sum": 0, "mean": 0, "prod": 1}.get(reduce)
        starts = updates if start is None else torch.full_like(updates, start)
        backwards = np.arange(len(updates))[::-1].copy()
        reversed_coordinates = torch.from_numpy(coordinates.numpy()[backwards])
        x = reference.scatter(x, reversed_coordinates, starts[backwards], "update", mode)
    if reduce != "mean":
        return reference.scatter(x, coordinates, updates, _NAMES.get(reduce, reduce), mode)
    wide = torch.float32 if x.dtype in (torch.half, torch.bfloat16) else x.dtype
    totals = reference.scatter(x.to(wide), coordinates, updates.to(wide), "add", mode).numpy()
    ones = torch.ones(len(updates), dtype=torch.int64)
    counts = reference.scatter(
        torch.full(x.shape, int(include_self)), coordinates, ones, "add", mode
    )
    counts = counts.clamp_min(1).numpy()
    if not (x.is_floating_point() or x.is_complex()):
        wide = np.uint64 if x.dtype == torch.uint64 else np.int64
        return torch.from_numpy((totals // counts.astype(wide)).astype(totals.dtype))
    with np.errstate(all="ignore"):
        for part in (totals.real, totals.imag) if x.is_complex() else (totals,):
            part /= counts.astype(part.dtype)
    return torch.from_numpy(totals).to(x.dtype)


def along(index, dim, like):
    """A vector as an index with an entry for each element."""
    return index.view(
        [-1 if axis == dim % like.dim() else 1 for axis in range(like.dim())]
    ).expand_as(like)


def write_rows(x, dim, index, source, reduce="update", **options):
    return scatter(x, dim, along(index, dim, source), source, reduce, **options)


def index_put(x, rows, columns, values, accumulate):
    rows, columns = torch.broadcast_tensors(rows.cpu() % x.shape[0], columns.cpu() % x.shape[-1])
    moved = x.detach().cpu().movedim(-1, 1)
    updates = values.detach().cpu().expand(*rows.shape, *moved.shape[2:]).flatten(0, rows.dim() - 1)
    coordinates = torch.stack([rows, columns], -1).view(-1, 2)
    return reference.scatter(
        moved, coordinates, updates, "add" if accumulate else "update"
    ).movedim(1, -1)
