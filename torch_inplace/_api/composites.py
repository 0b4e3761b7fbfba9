"""torch_scatter's functions that take several reductions. 16-bit ones compute in float32."""

from __future__ import annotations

import torch
from torch import Tensor

from torch_inplace._api.members import Members, store_where, widened


def std(members: Members, unbiased: bool) -> Tensor:
    src, out = members.src, members.out
    is_integral = not (src.is_floating_point() or src.is_complex())
    # A sum of narrow integers would wrap.
    wide = members.alone().of(src.long() if is_integral else widened(src))
    counts = members.counts()
    divisors = counts.clamp_min(1)
    means = wide.reduce("sum") / divisors
    if src.is_floating_point():
        # The mean of equal members may round to another number, or overflow.
        fixed = wide.of(wide.src.detach())
        largest = fixed.reduce("amax")
        means = torch.where(largest == fixed.reduce("amin"), largest, means)
    deviations = wide.src - members.spread(means)
    squares = wide.of(deviations * deviations)
    totals = squares.reduce("sum") if out is None else squares.added_to(widened(out))
    if unbiased:
        divisors = (divisors - 1).clamp_min(1)
    # The small term is torch_scatter's, and keeps its values.
    variances = totals / (divisors.to(torch.promote_types(totals.dtype, torch.float32)) + 1e-6)
    # The root's slope at zero is infinite, and would make the gradient NaN.
    is_zero = variances == 0
    roots = variances.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
    if out is not None:
        store_where(counts > 0, totals, out)
    return roots.to(deviations.dtype if is_integral else src.dtype)


def log_softmax(members: Members, eps: float) -> Tensor:
    wide = members.of(widened(members.src))
    shifted = wide.src - wide.spread(wide.shifts())
    logs = _log_of_totals(wide.of(shifted.exp()).reduce("sum"), eps)
    return (shifted - wide.spread(logs)).to(members.src.dtype)


def logsumexp(members: Members, eps: float) -> Tensor:
    if members.out is not None:
        return members.update(lambda named, old: _logsumexp(named, old, eps))
    return _logsumexp(members, None, eps).to(members.src.dtype)


def _logsumexp(members: Members, old: Tensor | None, eps: float) -> Tensor:
    is_empty = members.counts() == 0
    if old is not None:
        # Such a group is not stored, but an infinity or NaN there would spoil its gradient.
        old = widened(old).masked_fill(is_empty, 0)
    wide = members._replace(src=widened(members.src), out=old)
    shifts = wide.shifts()
    totals = wide.alone().of((wide.src - wide.spread(shifts)).exp()).reduce("sum")
    if old is not None:
        totals = totals + (old - shifts).exp()
    logs = _log_of_totals(totals, eps) + shifts
    return logs.masked_fill(totals == 0, -torch.inf).masked_fill(is_empty, 0)


def _log_of_totals(totals: Tensor, eps: float) -> Tensor:
    """A group with no finite member has a total of 0, whose log would make the gradient NaN."""
    return (totals.masked_fill(totals == 0, 1) + eps).log()
