"""What the options of `embedding` and `embedding_bag` do to the rows of a table.

`positions` are indices that have been checked, with -1 for an entry that is dropped. Nothing here
writes to an operator's result or takes a view of the table, since selective checkpointing keeps
both, and refuses one that has changed.
"""

from __future__ import annotations

import torch
from torch import Tensor

from torch_inplace import _torch_private
from torch_inplace._api.convert import home_of_float64
from torch_inplace._api.spelling import first_entries, uploaded
from torch_inplace._extension import ops


def _read(table: Tensor, positions: Tensor) -> Tensor:
    rows: Tensor = ops._embedding.default(table, positions, "drop")
    return rows


def _distinct(positions: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """The rows named, once each, and each entry's place among them.

        [7, 2, -1, 7]  ->  [7, 2, -1, -1], [0, 1, -1, 0]

    Their number would take a wait for a GPU, so they are padded to the most that there can be.
    """
    listed = positions.flatten()
    first = first_entries(listed, rows)
    ranks = (first == torch.arange(listed.shape[0], device=listed.device)).cumsum(0) - 1
    places = ops.gather_nd.default(ranks, first[:, None], mode="drop", fill_value=-1)
    least = min if torch.compiler.is_dynamo_compiling() else torch.sym_min
    padding = listed.new_full([least(listed.shape[0], rows)], -1)
    named = ops.inplace_update.default(padding, places, listed, mode="drop")
    return named, places.view(positions.shape)


def rows_in_use(table: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """A table of them, and the positions in that."""
    named, places = _distinct(positions, table.shape[0])
    return _read(table, named), places


def sparse_rows_in_use(table: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The same with a sparse gradient, whose rows are unique and sorted."""
    # Sorting in a -1 of our own puts the dropped entries at a known place.
    listed = torch.cat([positions.new_full([1], -1), positions.flatten()])
    is_compiled = torch.compiler.is_compiling()
    if is_compiled:
        # A compiler must know that some row is in use. If none is, row 0 gets a gradient of zeros.
        listed = torch.cat([listed, listed.max().clamp_min(0)[None]])
    rows, places = listed.unique(return_inverse=True)
    if is_compiled:
        _torch_private.promise(rows.shape[0] >= 2)
    used = torch.nn.functional.embedding(rows[1:].to(table.device), table, sparse=True)
    return used, (places[1 : 1 + positions.numel()] - 1).view(positions.shape)


def renormalize_(table: Tensor, positions: Tensor, max_norm: float, norm_type: float) -> None:
    """Scales down the rows named whose norm is over `max_norm`, and stores to no other."""
    with torch.no_grad():
        table = table.detach()
        named = _distinct(positions, table.shape[0])[0]
        rows = _read(table, named)
        # For PyTorch's bits, only the quotient is taken in float64.
        norms = torch.linalg.vector_norm(rows, norm_type, dim=1)
        wide = norms.to(device=home_of_float64(norms.device)).double()
        scales = (
            ((torch.zeros_like(wide) + max_norm) / (wide + 1e-7)).to(norms.dtype).to(norms.device)
        )
        too_long = torch.where((wide > max_norm).to(norms.device), uploaded(named, table), -1)
        ops.alias_inplace_update.default(table, too_long, rows * scales[:, None], mode="drop")


def scaled_by_frequency(table: Tensor, positions: Tensor) -> Tensor:
    """The same values, whose gradient is divided by the number of times that each row is named.

    16-bit ones are widened, so that their gradient is summed and divided before it is rounded.
    """
    if table.is_complex():
        return torch.view_as_complex(
            scaled_by_frequency(torch.view_as_real(table), positions).contiguous()
        )
    rows = table.float() if table.element_size() < 4 else table
    zeros = torch.zeros(rows.shape[0], dtype=torch.int64, device=rows.device)
    counts = ops.inplace_add.default(zeros, positions.flatten(), zeros.new_ones(()), mode="drop")
    divisors = counts.clamp_min(1)[(...,) + (None,) * (rows.dim() - 1)]
    # This takes +0 from a finite value, which keeps -0 too, and its opposite from an infinity.
    fixed = rows.detach()
    same: Tensor = fixed - (fixed.nan_to_num() - rows) / divisors
    return same


def with_row_detached(table: Tensor, row: int) -> Tensor:
    """A copy, through which that row gets no gradient."""
    fixed = ops.alias_inplace_read.int(table.detach(), row)
    copy: Tensor = ops.inplace_update.int(table, row, fixed)
    return copy


def with_padding(read: Tensor, is_padding: Tensor, table: Tensor, row: int) -> Tensor:
    """A copy of the rows read, with that row of the table, detached, for each padding entry."""
    places = torch.arange(is_padding.numel(), device=is_padding.device)
    padded = places.masked_fill(~is_padding.flatten(), -1)
    rows = read.reshape(places.shape[0], table.shape[1])
    fixed = ops.alias_inplace_read.int(table.detach(), row).expand_as(rows)
    filled: Tensor = ops.inplace_update.default(rows, padded, fixed, mode="drop")
    return filled if read.dim() == 2 else filled.view(read.shape)
