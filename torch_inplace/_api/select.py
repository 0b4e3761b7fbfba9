"""Choosing between two tensors."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import has_side_effect

from torch_inplace._api.convert import Values, as_destination, as_values, device_of, is_empty_list
from torch_inplace._api.wrapper import wrapper
from torch_inplace._extension import C, ops


def _convert_select(cond: Values, t: Values, e: Values, out: Tensor | None) -> Tensor:
    if out is not None:
        as_destination(out, "out")
    device = device_of(cond, t, e, out)
    mask = as_values(cond, "cond", torch.bool if is_empty_list(cond) else None, device)
    dtype = _common_dtype(t, e, out)
    if_true, if_false = as_values(t, "t", dtype, device), as_values(e, "e", dtype, device)
    if out is None:
        chosen: Tensor = ops.select.default(mask, if_true, if_false)
        return chosen
    if out is t or out is e:
        ops._select_in_place.default(out, mask, if_false if out is t else if_true, out is t)
    else:
        ops.select.out(mask, if_true, if_false, out=out)
    return out


_select = wrapper("select", _convert_select, C.select)


@has_side_effect  # with `out`; fx asks about the function, not the call
def select(cond: Values, t: Values, e: Values, *, out: Tensor | None = None) -> Tensor:
    """Returns `t` where `cond` holds, and `e` elsewhere.

        result[k] = t[k] if cond[k] else e[k]

    Args:
        cond: Booleans: one in all, one for each element, or a vector with one for each row. That
            is axis 0, unlike `torch.where`.
        t: The values where `cond` is true, or a number.
        e: The values where it is false, of the same shape and dtype, or a number. Two numbers
            give a result of `cond`'s shape.
        out: A tensor to write and return. `out=t` or `out=e` is a differentiable in-place
            operation; any other is resized if need be and refuses autograd, as in PyTorch.

    >>> select([True, False], [[1, 2], [3, 4]], 0)
    tensor([[1, 2],
            [0, 0]])
    """
    return _select[is_dynamo_compiling()](cond, t, e, out)


def _common_dtype(t: Values, e: Values, out: Tensor | None) -> torch.dtype:
    for value in (t, e, out):
        if isinstance(value, Tensor):
            return value.dtype
    # This is torch.result_type, which Dynamo cannot trace.
    first, second = (
        side.new_empty([0] if side.dim() else []) for side in (as_values(t, "t"), as_values(e, "e"))
    )
    return (first * second).dtype
