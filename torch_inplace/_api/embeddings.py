"""`embedding` and `embedding_bag`, with PyTorch's arguments."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.fx import has_side_effect

from torch_inplace._api import tables
from torch_inplace._api.convert import (
    Indices,
    Mode,
    Values,
    as_destination,
    as_indices,
    as_integer,
    as_values,
    device_of,
)
from torch_inplace._api.spelling import (
    SPELLINGS,
    as_flag,
    as_real,
    as_text,
    checked_positions,
    is_certain,
)
from torch_inplace._api.wrapper import wrapper
from torch_inplace._extension import C, ops

_embedding, _embedding_bag = SPELLINGS["_embedding"], SPELLINGS["_embedding_bag"]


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


def _renormalize(weight: Values, positions: Tensor, max_norm: Any, norm_type: Any) -> None:
    """Comes after every other check, so that a call that raises has written nothing."""
    table = as_destination(weight, "with max_norm, weight")
    if not (table.is_floating_point() or table.is_complex()):
        raise TypeError(f"with max_norm, weight must hold floating values, not {table.dtype}")
    tables.renormalize_(
        table, positions, as_real(max_norm, "max_norm"), as_real(norm_type, "norm_type")
    )


def _is_learning(table: Tensor) -> bool:
    return table.requires_grad and torch.is_grad_enabled()


def _may_be_differentiated(table: Tensor) -> bool:
    if _is_learning(table):
        return True
    if not (table.is_floating_point() or table.is_complex()):
        return False
    # vmap's wrapper hides that a tensor requires grad, and Dynamo cannot ask if there is one.
    if is_dynamo_compiling():
        if torch.is_grad_enabled():
            return True
    elif torch.func.debug_unwrap(table, recurse=False) is not table:
        return True
    return forward_ad.unpack_dual(table).tangent is not None


def _scales_gradient(scale_grad_by_freq: Any, table: Tensor) -> bool:
    is_asked = as_flag(scale_grad_by_freq, "scale_grad_by_freq") and _may_be_differentiated(table)
    return is_asked and not (torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export())


def _check_not_sharded(table: Tensor, index: Tensor, lists_rows: bool) -> None:
    if lists_rows and (hasattr(table, "placements") or hasattr(index, "placements")):
        raise NotImplementedError(
            "max_norm, scale_grad_by_freq and sparse do not take DTensors; pass to_local() or "
            "full_tensor()"
        )


def _rows_to_read(
    table: Tensor, positions: Tensor, is_sparse: bool, is_scaled: bool
) -> tuple[Tensor, Tensor]:
    """A table and positions that read the same values, and give the gradient that was asked for."""
    if is_sparse:
        table, positions = tables.sparse_rows_in_use(table, positions)
    elif is_scaled:
        table, positions = tables.rows_in_use(table, positions)
    return tables.scaled_by_frequency(table, positions) if is_scaled else table, positions


def _convert_embedding(
    input: Indices,
    weight: Values,
    padding_idx: Any,
    max_norm: Any,
    norm_type: Any,
    scale_grad_by_freq: Any,
    sparse: Any,
    bounds: Mode,
) -> Tensor:
    read = _embedding[is_dynamo_compiling()]
    table, index = _as_table(weight, input)
    padding: Any = None if padding_idx is None else _padding_row(padding_idx, table.shape[0])
    has_derivative = _may_be_differentiated(table)
    is_scaled = _scales_gradient(scale_grad_by_freq, table)
    is_sparse = as_flag(sparse, "sparse") and _is_learning(table)
    _check_not_sharded(table, index, is_scaled or is_sparse or max_norm is not None)
    is_padded = padding is not None and has_derivative
    if max_norm is not None:
        positions = checked_positions(index, table.shape[0], as_text(bounds, "bounds"))
        _renormalize(weight, positions, max_norm, norm_type)
        index, bounds = positions, "drop"
    if not (is_sparse or is_scaled or is_padded):
        return read(table, index, bounds)
    if not (is_sparse or is_scaled or is_dynamo_compiling()) and C.takes_padded_embedding(
        table, index
    ):
        padded: Tensor = C.padded_embedding(table, index, padding, as_text(bounds, "bounds"))
        return padded
    # Under a tracer or a transform, keeping the gradient from the padding takes a copy: of the
    # table or of the result, whichever is smaller.
    if not (is_sparse or is_scaled) and is_certain(table.shape[0] <= index.numel()):
        return read(tables.with_row_detached(table, padding), index, bounds)
    positions = checked_positions(index, table.shape[0], as_text(bounds, "bounds"))
    learning = positions.masked_fill(positions == padding, -1) if is_padded else positions
    result = read(*_rows_to_read(table, learning, is_sparse, is_scaled), "drop").to(table.dtype)
    return (
        tables.with_padding(result, positions == padding, table, padding) if is_padded else result
    )


_embedding_with_options = wrapper("functional.embedding", _convert_embedding)


@has_side_effect  # with `max_norm`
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

    `max_norm` first rescales the rows named, in `weight` itself. `scale_grad_by_freq` divides each
    row's sum by the number of times that `input` names it. A sparse gradient has unique, sorted
    rows.

    >>> embedding([[2], [0]], torch.tensor([[1, 2], [3, 4], [5, 6]]))
    tensor([[[5, 6]],
    <BLANKLINE>
            [[1, 2]]])
    """
    if padding_idx is None and max_norm is None and scale_grad_by_freq is False and sparse is False:
        return _embedding[is_dynamo_compiling()](weight, input, bounds)
    return _embedding_with_options[is_dynamo_compiling()](
        input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, bounds
    )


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


def _convert_embedding_bag(
    input: Indices,
    weight: Values,
    offsets: Any,
    max_norm: Any,
    norm_type: Any,
    scale_grad_by_freq: Any,
    mode: str,
    sparse: Any,
    factors: Any,
    *rest: Any,
) -> Tensor:
    include_last_offset, padding_idx, bounds = rest
    if as_text(mode, "mode") not in ("sum", "mean", "max"):
        raise ValueError(f'mode must be "sum", "mean" or "max", not "{mode}"')
    table, index = _as_table(weight, input)
    if factors is not None:
        factors = as_values(factors, "per_sample_weights", table.dtype, table.device)
    index, starts, factors, has_end = _as_bags(index, offsets, factors, include_last_offset)
    padding = None if padding_idx is None else _padding_row(padding_idx, table.shape[0])

    reduce_bags, dtype = _embedding_bag[is_dynamo_compiling()], table.dtype
    is_scaled = _scales_gradient(scale_grad_by_freq, table)
    is_sparse = as_flag(sparse, "sparse") and _is_learning(table)
    _check_not_sharded(table, index, is_scaled or is_sparse or max_norm is not None)
    # A max would share its gradient among ties, where PyTorch gives it all to the first.
    picks_first = mode == "max" and _may_be_differentiated(table)
    if padding is not None or max_norm is not None or is_scaled or is_sparse or picks_first:
        index, bounds = checked_positions(index, table.shape[0], as_text(bounds, "bounds")), "drop"
    if max_norm is not None:
        # A trial on a table of one element has the operator check the rest before the write.
        trial = torch.zeros(1, 1, dtype=dtype, device=table.device)
        with torch.no_grad():
            reduce_bags(trial, index, starts, factors, mode, has_end, bounds)
        _renormalize(weight, index, max_norm, norm_type)
    if padding is not None:
        index = index.masked_fill(index == padding, -1)
    table, index = _rows_to_read(table, index, is_sparse, is_scaled)
    if factors is not None and factors.dtype == dtype:
        factors = factors.to(table.dtype)
    reduce = "argmax" if picks_first else mode
    result = reduce_bags(table, index, starts, factors, reduce, has_end, bounds)
    if picks_first:
        # Counted from 1, so that an empty bag's 0 becomes -1.
        listed = (index.to(table.device) + 1)[:, None].expand(-1, table.shape[1])
        rows = ops._gather_elements.default(listed, 0, result, "drop") - 1
        result = ops._gather_elements.default(table, 0, rows, "drop")
    return result.to(dtype)


_bag_with_options = wrapper("functional.embedding_bag", _convert_embedding_bag)


@has_side_effect  # with `max_norm`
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

    `max_norm`, `scale_grad_by_freq` and `sparse` are as in `embedding`, in every mode.

    >>> embedding_bag([0, 2, 1], torch.tensor([[1.0], [2.0], [4.0]]), [0, 2])
    tensor([[2.5000],
            [2.0000]])
    """
    factors: Any = per_sample_weights
    is_plain = offsets is not None and padding_idx is None and sparse is False
    is_plain = is_plain and max_norm is None and scale_grad_by_freq is False
    if is_plain and type(mode) is str and mode in ("sum", "mean"):
        return _embedding_bag[is_dynamo_compiling()](
            weight, input, offsets, factors, mode, include_last_offset, bounds
        )
    options = max_norm, norm_type, scale_grad_by_freq, mode, sparse, factors
    return _bag_with_options[is_dynamo_compiling()](
        input, weight, offsets, *options, include_last_offset, padding_idx, bounds
    )
