"""Writes and reads of whole rows."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import has_side_effect

from torch_inplace._api.convert import (
    Mode,
    Rows,
    Values,
    as_destination,
    as_integer,
    as_mode,
    as_rows,
    as_updates,
    as_values,
    device_of,
)
from torch_inplace._api.groups import Groups, unpack, with_groups
from torch_inplace._api.help import mode_argument, with_arguments
from torch_inplace._api.wrapper import Forms, wrapper
from torch_inplace._extension import C, ops

_I = "i: The rows: a vector of integers or a Groups, one integer, or None for all of `x`."
_V = """
    v: A number, or values shaped like `x` but for axis `dim`, which has length `len(i)`, or is
        absent if `i` is an integer.
    """
_DIM = "dim: The axis that `i` points into; the formula shows axis 0."
_MODE = mode_argument("[-n, n)")
_in_place = with_arguments("x: The tensor to write.", _I, _V, _DIM, _MODE)
_on_a_copy = with_arguments(
    "x: The values to start from, which do not change.", _I, _V, _DIM, _MODE
)


def _prepare(
    operator: Any, x: Tensor, i: Rows | Groups, dim: int, mode: Mode
) -> tuple[Any, Any, dict[str, Any]]:
    """The overload that suits `i`, the rows as it takes them, and its keyword arguments."""
    rows, offsets, order = unpack(i)
    options = {"dim": as_integer(dim, "dim", IndexError), "mode": as_mode(mode)}
    if offsets is not None:
        return operator.default, rows, {**options, "offsets": offsets, "order": order}
    rows = as_rows(rows, x)
    return (
        operator.default if rows is None or isinstance(rows, Tensor) else operator.int,
        rows,
        options,
    )


def _row_write(name: str) -> Forms[Tensor]:
    in_place = name.startswith("alias_")
    direct_row, direct_rows = C.direct_row(name, "int", in_place), C.direct_rows(name, "", in_place)
    operator = getattr(ops, name)

    def write(x: Any, i: Rows | Groups, v: Values, dim: int, mode: Mode) -> Tensor:
        beside = device_of(unpack(i)[0], v)
        x = as_destination(x, "x") if in_place else as_values(x, "x", device=beside)
        overload, rows, options = _prepare(operator, x, i, dim, mode)
        written: Tensor = overload(x, rows, as_updates(v, "v", x, rows), **options)
        return x if in_place else written

    return wrapper(name, write, direct_rows, direct_row, with_groups(direct_rows))


def _convert_read(x: Values, i: Rows | Groups, dim: int, mode: Mode) -> Tensor:
    x = as_values(x, "x", device=device_of(unpack(i)[0]))
    overload, rows, options = _prepare(ops.alias_inplace_read, x, i, dim, mode)
    read: Tensor = overload(x, rows, **options)
    return read


_read = wrapper(
    "alias_inplace_read", _convert_read, C.read_row, C.read_rows, with_groups(C.read_rows)
)
_update_ = _row_write("alias_inplace_update")
_add_ = _row_write("alias_inplace_add")
_sub_ = _row_write("alias_inplace_sub")
_update = _row_write("inplace_update")
_add = _row_write("inplace_add")
_sub = _row_write("inplace_sub")


@has_side_effect
@_in_place
def alias_inplace_update(
    x: Tensor, i: Rows | Groups, v: Values, *, dim: int = 0, mode: Mode = "raise"
) -> Tensor:
    """Sets rows of `x`, and returns `x` itself.

        for k in order:  x[i[k]] = v[k]

    >>> x = torch.zeros(3, 2)
    >>> alias_inplace_update(x, [2, 2], [[1, 1], [5, 6]])
    tensor([[0., 0.],
            [0., 0.],
            [5., 6.]])
    """
    return _update_[is_dynamo_compiling()](x, i, v, dim, mode)


@has_side_effect
@_in_place
def alias_inplace_add(
    x: Tensor, i: Rows | Groups, v: Values, *, dim: int = 0, mode: Mode = "raise"
) -> Tensor:
    """Adds to rows of `x`, and returns `x` itself.

        for k in order:  x[i[k]] += v[k]

    >>> alias_inplace_add(torch.zeros(3), [0, 2, 2], [1, 2, 3])
    tensor([1., 0., 5.])
    """
    return _add_[is_dynamo_compiling()](x, i, v, dim, mode)


@has_side_effect
@_in_place
def alias_inplace_sub(
    x: Tensor, i: Rows | Groups, v: Values, *, dim: int = 0, mode: Mode = "raise"
) -> Tensor:
    """Subtracts from rows of `x`, and returns `x` itself.

        for k in order:  x[i[k]] -= v[k]

    >>> alias_inplace_sub(torch.zeros(3), [0, 2, 2], [1, 2, 3])
    tensor([-1.,  0., -5.])
    """
    return _sub_[is_dynamo_compiling()](x, i, v, dim, mode)


@_on_a_copy
def inplace_update(
    x: Values, i: Rows | Groups, v: Values, *, dim: int = 0, mode: Mode = "raise"
) -> Tensor:
    """Sets rows of a copy of `x`, and returns the copy. The name is TensorFlow's.

        for k in order:  copy[i[k]] = v[k]

    >>> inplace_update([1, 2, 3], -1, 9)
    tensor([1, 2, 9])
    """
    return _update[is_dynamo_compiling()](x, i, v, dim, mode)


@_on_a_copy
def inplace_add(
    x: Values, i: Rows | Groups, v: Values, *, dim: int = 0, mode: Mode = "raise"
) -> Tensor:
    """Adds to rows of a copy of `x`, and returns the copy. The name is TensorFlow's.

        for k in order:  copy[i[k]] += v[k]

    >>> inplace_add([1, 2, 3], [0, -1], 10, mode="drop")
    tensor([11,  2,  3])
    """
    return _add[is_dynamo_compiling()](x, i, v, dim, mode)


@_on_a_copy
def inplace_sub(
    x: Values, i: Rows | Groups, v: Values, *, dim: int = 0, mode: Mode = "raise"
) -> Tensor:
    """Subtracts from rows of a copy of `x`, and returns the copy. The name is TensorFlow's.

        for k in order:  copy[i[k]] -= v[k]

    >>> inplace_sub([1, 2, 3], 4, 1, mode="wrap")
    tensor([1, 1, 3])
    """
    return _sub[is_dynamo_compiling()](x, i, v, dim, mode)


@with_arguments("x: The values to read.", _I, _DIM, _MODE)
def alias_inplace_read(
    x: Values, i: Rows | Groups, *, dim: int = 0, mode: Mode = "raise"
) -> Tensor:
    """Returns a copy of rows of `x`. A dropped row reads as zeros.

        result[k] = x[i[k]]

    It changes nothing about `x`, and its backward step costs only the rows that it read. So a loop
    that reads and writes one buffer has a backward pass linear in its length.

    >>> alias_inplace_read(torch.tensor([5, 6, 7]), [2, -1, 0], mode="drop")
    tensor([7, 0, 5])
    """
    return _read[is_dynamo_compiling()](x, i, dim, mode)
