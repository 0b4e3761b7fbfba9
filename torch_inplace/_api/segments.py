"""Functions of the groups into which an index divides some values."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_inplace._api.convert import (
    Indices,
    Mode,
    Values,
    as_indices,
    as_integer,
    as_mode,
    as_values,
    device_of,
)
from torch_inplace._api.groups import Groups, unpack, with_groups
from torch_inplace._api.help import mode_argument, with_arguments
from torch_inplace._api.wrapper import Forms, following, is_jit_tracing, wrapper
from torch_inplace._extension import C, ops

_Reduce: TypeAlias = Literal["sum", "mean", "prod", "amin", "amax", "min", "max"]

_VALUES = "values: The members of the groups, one for each position along axis `dim`."
_INDEX = "index: Each member's group: a vector of integers, or a Groups."
_SIZE = """
    size: The number of groups. By default that of a Groups, or else the largest index plus one,
        which waits for a GPU.
    """
_DIM = "dim: The axis that lists the members, and the groups; the formula shows axis 0."
_MODE = mode_argument("[0, n)")
_of_members = with_arguments(_VALUES, _INDEX, _SIZE, _DIM, _MODE)


def _size_of(index: Any, size: int | None) -> int | None:
    return index.size if size is None and isinstance(index, Groups) else size


def as_size(size: Any, index: Tensor, name: str = "size") -> Any:
    """It stays a tensor while `torch.jit.trace` runs, for `following`."""
    is_traced = not is_dynamo_compiling() and is_jit_tracing()
    if size is not None:
        number = as_integer(size, name)
        return size if is_traced and isinstance(size, Tensor) else number
    if not is_dynamo_compiling():
        C.check_index_vector(index, "index")
    # The padding serves an index that is empty, which a compiler cannot always tell.
    largest = torch.nn.functional.pad(index.long(), (1, 0), value=-1).max()
    largest = largest.clamp_max(2**63 - 2)
    return (largest if is_traced else largest.item()) + 1


def _reduce_directly(
    values: Any, index: Any, size: Any, reduce: Any, dim: Any, source: Any, weights: Any, mode: Any
) -> Any:
    if is_dynamo_compiling():
        return None
    rows, offsets, order = unpack(index)
    sources, source_offsets, source_order = unpack(source)
    kept = offsets, order, source_offsets, source_order
    return C.segment_reduce(values, rows, size, reduce, dim, sources, weights, mode, *kept)


def _call(
    operator: Any, values: Tensor, index: Any, size: Any, dim: int, mode: Mode, **rest: Any
) -> Tensor:
    rows, rest["offsets"], rest["order"] = unpack(index)
    rows = as_indices(rows, "index", values)
    size, dim = as_size(size, rows), as_integer(dim, "dim", IndexError)
    result: Tensor = following(operator, size)(
        values, rows, size, dim=dim, mode=as_mode(mode), **rest
    )
    return result


def _convert_segment_reduce(
    values: Any, index: Any, size: Any, reduce: str, dim: int, source: Any, weights: Any, mode: Mode
) -> Tensor:
    if not isinstance(reduce, str):
        raise ValueError(f'reduce must be a name such as "sum", not {type(reduce).__name__}')
    sources, offsets, order = unpack(source)
    values = as_values(values, "values", device=device_of(unpack(index)[0], sources, weights))
    if weights is not None:
        is_16_bit = values.dtype in (torch.float16, torch.bfloat16)
        weights = as_values(
            weights, "weights", torch.float32 if is_16_bit else values.dtype, values.device
        )
    if sources is not None:
        sources = as_indices(sources, "source", values)
    rest = {"reduce": reduce, "weights": weights, "source": sources}
    rest |= {"source_offsets": offsets, "source_order": order}
    return _call(ops.segment_reduce.default, values, index, size, dim, mode, **rest)


_segment_reduce = wrapper("segment_reduce", _convert_segment_reduce, _reduce_directly)


@with_arguments(
    "values: The members, along axis `dim`; or, with `source`, the rows to take them from.",
    _INDEX,
    _SIZE,
    """
    reduce: "sum", "mean", "prod", "amin" (or "min") or "amax" (or "max"). An empty group gives 0,
        or 1 for a product. A mean of integers rounds down.
    """,
    _DIM,
    """
    source: Each member's row of `values`: a vector as long as `index`, or a Groups. The rows are
        never gathered into a tensor, forward or backward.
    """,
    """
    weights: A factor for each member of a sum or a mean, with `dim=0`. Further axes match the
        leading ones of a row, so that `[E, H]` weighs `[N, H, D]` by head.
    """,
    _MODE,
)
def segment_reduce(
    values: Values,
    index: Indices | Groups,
    size: int | None = None,
    reduce: _Reduce = "sum",
    *,
    dim: int = 0,
    source: Indices | Groups | None = None,
    weights: Values | None = None,
    mode: Mode = "raise",
) -> Tensor:
    """Reduces each group of values to one row.

        for k in order:  out[index[k]] = combine(out[index[k]], weights[k] * values[source[k]])

    >>> segment_reduce([1, 2, 3], [2, 0, 2])
    tensor([2, 0, 4])
    >>> segment_reduce([10.0, 20.0], [0, 0, 1], source=[0, 1, 1], weights=[1, 0.5, 2])
    tensor([20., 40.])
    """
    return _segment_reduce[is_dynamo_compiling()](
        values, index, _size_of(index, size), reduce, dim, source, weights, mode
    )


def _on_segments(name: str) -> Forms[Tensor]:
    direct, operator = C.direct_segments(name, ""), getattr(ops, name).default

    def call(values: Values, index: Any, size: int | None, dim: int, mode: Mode) -> Tensor:
        values = as_values(values, "values", device=device_of(unpack(index)[0]))
        return _call(operator, values, index, size, dim, mode)

    return wrapper(name, call, direct, with_groups(direct))


_argmax, _argmin = _on_segments("segment_argmax"), _on_segments("segment_argmin")
_softmax, _logsumexp = _on_segments("segment_softmax"), _on_segments("segment_logsumexp")


@_of_members
def segment_argmax(
    values: Values,
    index: Indices | Groups,
    size: int | None = None,
    *,
    dim: int = 0,
    mode: Mode = "raise",
) -> Tensor:
    """Returns the int64 position of each group's largest member, or -1 for an empty group.

        out[g] = the first k with index[k] == g and the largest values[k]

    A NaN beats any number.

    >>> segment_argmax([5, 7, 7, 1], [0, 0, 0, 2])
    tensor([ 1, -1,  3])
    """
    return _argmax[is_dynamo_compiling()](values, index, _size_of(index, size), dim, mode)


@_of_members
def segment_argmin(
    values: Values,
    index: Indices | Groups,
    size: int | None = None,
    *,
    dim: int = 0,
    mode: Mode = "raise",
) -> Tensor:
    """Returns the int64 position of each group's smallest member, or -1 for an empty group.

        out[g] = the first k with index[k] == g and the smallest values[k]

    A NaN beats any number.

    >>> segment_argmin([5, 7, 5, 1], [0, 0, 0, 2])
    tensor([ 0, -1,  3])
    """
    return _argmin[is_dynamo_compiling()](values, index, _size_of(index, size), dim, mode)


@_of_members
def segment_softmax(
    values: Values,
    index: Indices | Groups,
    size: int | None = None,
    *,
    dim: int = 0,
    mode: Mode = "raise",
) -> Tensor:
    """Returns the softmax of each group, shaped like `values`.

        out[k] = exp(values[k]) / sum(exp(values[j]) for j with index[j] == index[k])

    A dropped member gives 0, and so does a group of only -inf.

    >>> segment_softmax([3.0, 9.0, 3.0], [0, 1, 0])
    tensor([0.5000, 1.0000, 0.5000])
    """
    return _softmax[is_dynamo_compiling()](values, index, _size_of(index, size), dim, mode)


@_of_members
def segment_logsumexp(
    values: Values,
    index: Indices | Groups,
    size: int | None = None,
    *,
    dim: int = 0,
    mode: Mode = "raise",
) -> Tensor:
    """Returns the logarithm of each group's sum of exponentials, or -inf for an empty group.

        out[g] = log(sum(exp(values[k]) for k with index[k] == g))

    >>> segment_logsumexp([0.0, 1000.0, 0.0], [0, 2, 0])
    tensor([6.9315e-01,       -inf, 1.0000e+03])
    """
    return _logsumexp[is_dynamo_compiling()](values, index, _size_of(index, size), dim, mode)
