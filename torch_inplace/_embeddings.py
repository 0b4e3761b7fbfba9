"""`embedding` and `embedding_bag`, with PyTorch's arguments."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from torch_inplace import _torch_private
from torch_inplace._convert import (
    Indices,
    Mode,
    Values,
    as_indices,
    as_integer,
    as_values,
    device_of,
)
from torch_inplace._extension import C, ops
from torch_inplace._spelling import SPELLINGS, as_flag, as_text, checked_positions
from torch_inplace._tracing import record_call

_embedding, _embedding_bag = SPELLINGS["_embedding"], SPELLINGS["_embedding_bag"]


def _refuse_unserved(max_norm: float | None, scale_grad_by_freq: bool) -> None:
    if max_norm is not None or as_flag(scale_grad_by_freq, "scale_grad_by_freq"):
        name = "scale_grad_by_freq" if max_norm is None else "max_norm"
        raise NotImplementedError(
            f"torch_inplace.functional does not take {name}; call PyTorch's own function, "
            "under torch_inplace.enable() for an ordered gradient"
        )


def _as_table(weight: Values, input: Indices) -> tuple[Tensor, Tensor]:
    table = as_values(weight, "weight", device=device_of(input))
    if not is_dynamo_compiling():
        C.check_operand(table, "weight")
    if table.dim() != 2:
        raise ValueError(f"weight must be a matrix, but has shape {list(table.shape)}")
    return table, as_indices(input, "input", table)


def _padding_row(padding_idx: Any, rows: int) -> Any:
    row = as_integer(padding_idx, "padding_idx", IndexError)
    if not -rows <= row < rows:
        raise IndexError(f"padding_idx {row} is out of range for weight, which has {rows} rows")
    return row + rows if row < 0 else row


def _rows_in_use(weight: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """A table of them, with a sparse gradient, and the positions in that. -1 stays as it is."""
    # Sorting in a -1 of our own puts the dropped entries at a known place.
    listed = torch.cat([positions.new_full([1], -1), positions.flatten()])
    is_compiled = torch.compiler.is_compiling()
    if is_compiled:
        # A compiler must know that some row is in use. If none is, row 0 gets a gradient of zeros.
        listed = torch.cat([listed, listed.max().clamp_min(0)[None]])
    rows, places = listed.unique(return_inverse=True)
    if is_compiled:
        _torch_private.promise(rows.shape[0] >= 2)
    table = torch.nn.functional.embedding(rows[1:].to(weight.device), weight, sparse=True)
    return table, (places[1 : 1 + positions.numel()] - 1).view(positions.shape)


def _is_learning(weight: Tensor) -> bool:
    return weight.requires_grad and torch.is_grad_enabled()


def embedding(
    input: Indices,
    weight: Values,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    bounds: Mode = "assert",
) -> Tensor:
    """`torch.nn.functional.embedding`. Its gradient is an ordered sum.

        result[k] = weight[input[k]]

    A sparse gradient has unique, sorted rows. `max_norm` and `scale_grad_by_freq` are refused.

    >>> embedding([[2], [0]], torch.tensor([[1, 2], [3, 4], [5, 6]]))
    tensor([[[5, 6]],
    <BLANKLINE>
            [[1, 2]]])
    """
    if max_norm is not None or scale_grad_by_freq is not False:
        _refuse_unserved(max_norm, scale_grad_by_freq)
    if padding_idx is None and sparse is False:
        return _embedding[is_dynamo_compiling()](weight, input, bounds)
    if not is_dynamo_compiling():
        recorded: Tensor | None = record_call(
            embedding, input, weight, padding_idx, sparse=sparse, bounds=bounds
        )
        if recorded is not None:
            return recorded
    table, index = _as_table(weight, input)
    padding = None if padding_idx is None else _padding_row(padding_idx, table.shape[0])
    if not (_is_learning(table) and (as_flag(sparse, "sparse") or padding is not None)):
        return _embedding[is_dynamo_compiling()](table, index, bounds)
    positions = checked_positions(index, table.shape[0], as_text(bounds, "bounds"))
    learning = positions if padding is None else positions.masked_fill(positions == padding, -1)
    result = _embedding[is_dynamo_compiling()](
        *(_rows_in_use(table, learning) if sparse else (table, learning)), "drop"
    )
    if padding is not None:
        # Filled in behind autograd's back, the padding costs the backward pass nothing.
        rows = result.detach().view(positions.numel(), table.shape[1])
        places = torch.arange(rows.shape[0], device=positions.device)
        padded = places.masked_fill(positions.flatten() != padding, -1)
        ops.alias_inplace_update.default(
            rows, padded, table.detach()[padding].expand_as(rows), mode="drop"
        )
    return result


def _as_bags(
    index: Tensor, offsets: Any, factors: Any, has_end: bool
) -> tuple[Tensor, Any, Any, bool]:
    """The same four, with a vector for an index."""
    if index.dim() != 2:
        if offsets is None:
            raise ValueError(
                f"input, of shape {list(index.shape)}, needs two axes, or else offsets"
            )
        return index, offsets, factors, has_end
    if offsets is not None:
        raise ValueError("offsets must be None beside a 2-d input, whose rows are the bags")
    if index.layout == torch.jagged:
        jagged: Any = index
        return (
            jagged.values(),
            jagged.offsets(),
            None if factors is None else factors.values(),
            True,
        )
    if factors is not None and factors.shape != index.shape:
        raise ValueError(
            f"per_sample_weights must have the shape of input, {list(index.shape)}, "
            f"not {list(factors.shape)}"
        )
    starts = torch.arange(index.shape[0], device=index.device) * index.shape[1]
    return index.flatten(), starts, None if factors is None else factors.flatten(), False


def embedding_bag(
    input: Indices,
    weight: Values,
    offsets: Indices | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Values | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    *,
    bounds: Mode = "assert",
) -> Tensor:
    """`torch.nn.functional.embedding_bag`, with each bag reduced in order.

        for k in bag b:  result[b] = combine(result[b], per_sample_weights[k] * weight[input[k]])

    A sparse gradient has unique, sorted rows. `max_norm` and `scale_grad_by_freq` are refused.

    >>> embedding_bag([0, 2, 1], torch.tensor([[1.0], [2.0], [4.0]]), [0, 2])
    tensor([[2.5000],
            [2.0000]])
    """
    if max_norm is not None or scale_grad_by_freq is not False:
        _refuse_unserved(max_norm, scale_grad_by_freq)
    factors: Any = per_sample_weights
    is_plain = offsets is not None and padding_idx is None and sparse is False
    if is_plain and type(mode) is str and mode in ("sum", "mean"):
        return _embedding_bag[is_dynamo_compiling()](
            weight, input, offsets, factors, mode, include_last_offset, bounds
        )
    if not is_dynamo_compiling():
        options = None, 2, False, mode, sparse, factors, include_last_offset, padding_idx
        recorded: Tensor | None = record_call(
            embedding_bag, input, weight, offsets, *options, bounds=bounds
        )
        if recorded is not None:
            return recorded
    if as_text(mode, "mode") not in ("sum", "mean", "max"):
        raise ValueError(f'mode must be "sum", "mean" or "max", not "{mode}"')
    table, index = _as_table(weight, input)
    if factors is not None:
        factors = as_values(factors, "per_sample_weights", table.dtype, table.device)
    index, starts, factors, has_end = _as_bags(index, offsets, factors, include_last_offset)

    is_sparse = as_flag(sparse, "sparse") and _is_learning(table)
    # A max would share its gradient among ties, where PyTorch gives it all to the first.
    picks_first = mode == "max" and (
        _is_learning(table) or forward_ad.unpack_dual(table).tangent is not None
    )
    if padding_idx is not None or is_sparse or picks_first:
        index, bounds = checked_positions(index, table.shape[0], as_text(bounds, "bounds")), "drop"
    if padding_idx is not None:
        index = index.masked_fill(index == _padding_row(padding_idx, table.shape[0]), -1)
    if is_sparse:
        table, index = _rows_in_use(table, index)
    reduce = "argmax" if picks_first else mode
    result = _embedding_bag[is_dynamo_compiling()](
        table, index, starts, factors, reduce, has_end, bounds
    )
    if picks_first:
        rows = ops.gather_nd.default(
            index.to(table.device), result[..., None], mode="drop", fill_value=-1
        )
        result = ops._gather_elements.default(table, 0, rows, "drop")
    return result
