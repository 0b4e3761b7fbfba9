"""The private operators as standard ONNX operators.

An indexed tensor is folded to [outer, slices, inner], and an index becomes a vector of keys into
axis 1. ONNX leaves repeated indices of a plain scatter undefined, so a write instead finds each
slice's last entry and gathers. Data moves by Gather alone: unlike ONNX Runtime's Where (1.32), it
takes every dtype and keeps the sign of a zero.
"""

import math
from typing import Any

import onnx.parser
from onnxscript import ir

from torch_inplace._onnx.values import (
    Refusal,
    Type,
    Value,
    check_dtype,
    expand,
    integers,
    length_of,
    op,
    product_of_sizes,
    reshape,
    scalar,
    take_or,
    tile,
    up_to,
)


class Address:
    """csrc/ops/base/address.h's Address, resolved to keys.

    With `count` slices, a dropped entry has the key `count`. A bad one has `count + 1`, which no
    Gather or scatter accepts on the CPU, so that the run fails.
    """

    def __init__(
        self,
        x: Value,
        index: Value,
        row: Value,
        dim: int,
        batch_dims: int,
        coords: bool,
        mode: str,
        _offsets: Value = None,
        _order: Value = None,
        along: bool = False,
        from_end: bool | None = None,
    ) -> None:
        check_dtype(x)
        rank = len(x.shape)
        from_end = not (coords or along) if from_end is None else from_end
        if along:
            index, index_dtype = _coordinates_along(index, dim % rank, rank), Type.INT64
            dim, coords, entry_rank, depth = 0, True, rank, rank
        elif index is None:
            index_dtype, entry_rank, depth = Type.INT64, 0, int(row is not None)
            index = scalar(0 if row is None else row, Type.INT64)
        else:
            index_dtype, entry_rank = index.dtype, len(index.shape) - coords
            depth = index.shape[-1] if coords else 1
        dim += rank if dim < 0 else 0

        self.dtype, self.mode, self.batch_dims = x.dtype, mode, batch_dims
        self.batches = product_of_sizes(x, 0, batch_dims)
        self.outer = product_of_sizes(x, batch_dims, dim)
        self.inner = product_of_sizes(x, dim + depth, rank)
        self.per_batch = product_of_sizes(x, dim, dim + depth)
        self.count = op.Mul(self.batches, self.per_batch)
        self.entries_per_batch = product_of_sizes(index, batch_dims, entry_rank)
        self.slices_shape = op.Concat(
            op.Shape(x, end=dim),
            op.Shape(index, start=batch_dims, end=entry_rank),
            op.Shape(x, start=dim + depth),
            axis=0,
        )

        keys = tile(op.Unsqueeze(up_to(self.batches), [1]), integers(1), self.entries_per_batch)
        valid = op.Constant(value=ir.tensor(True))
        for at in range(depth):
            size = length_of(x, dim + at)
            column = op.Gather(index, at, axis=-1) if coords else index
            column = reshape(column, self.batches, self.entries_per_batch)
            position = _position(column, index_dtype, size, mode, from_end)
            valid = op.And(valid, op.And(op.GreaterOrEqual(position, 0), op.Less(position, size)))
            keys = op.Add(op.Mul(keys, size), position)
        keys = op.Where(valid, keys, op.Add(self.count, int(mode != "drop")))
        if mode in ("raise", "assert") and depth > 0:
            keys = op.Add(keys, zero_or_failure(valid))
        self.keys = op.Reshape(keys, [-1])

    def fold(self, tensor: Value, per_batch: Value) -> Value:
        if self.batch_dims:
            tensor = reshape(tensor, self.batches, self.outer, per_batch, self.inner)
            tensor = op.Transpose(tensor, perm=[1, 0, 2, 3])
        return reshape(tensor, self.outer, op.Mul(self.batches, per_batch), self.inner)

    def unfold(self, folded: Value, per_batch: Value, shape: Value) -> Value:
        if self.batch_dims:
            folded = reshape(folded, self.outer, self.batches, per_batch, self.inner)
            folded = op.Transpose(folded, perm=[1, 0, 2, 3])
        return reshape(folded, shape)

    def read(self, folded: Value, fill: Any) -> Value:
        if self.mode == "drop":
            return take_or(folded, self.keys, fill, self.dtype)
        return op.Gather(folded, self.keys, axis=1)


def _coordinates_along(index: Value, dim: int, rank: int) -> Value:
    """The full coordinates of an index with an entry for each element."""
    columns = [
        op.Cast(index, to=Type.INT64)
        if axis == dim
        else tile(
            op.Unsqueeze(up_to(length_of(index, axis)), [a for a in range(rank) if a != axis]),
            *(integers(1) if a == axis else length_of(index, a) for a in range(rank)),
        )
        for axis in range(rank)
    ]
    return op.Concat(*(op.Unsqueeze(column, [rank]) for column in columns), axis=rank)


def zero_or_failure(valid: Value) -> Value:
    """Fails the run unless all are valid.

    GPU runtimes let a Gather read out of range, but work out shapes on the host, and so refuse a
    Reshape to another size. The Gather ahead of it gives the CPU its clearer message.
    """
    bad = op.ReduceSum(op.Cast(op.Not(valid), to=Type.INT64), keepdims=0)
    zero = op.Gather(integers(0), op.Unsqueeze(bad, [0]))
    # Two axes, since optimizers put -1 for a lone unknown size. The sum has a known shape again.
    shape = op.Add(op.Add(zero, bad), integers(1, 1))
    return op.ReduceSum(op.Reshape(zero, shape), keepdims=0)


def _position(index: Value, dtype: Type, size: Value, mode: str, from_end: bool) -> Value:
    """The index rules of csrc/core/indices.h. The result is outside [0, size) if they fail."""
    if mode == "wrap":
        wide = Type.UINT64 if dtype == Type.UINT64 else Type.INT64
        modulus = op.Cast(op.Max(size, integers(1)), to=wide)
        return op.Cast(op.Mod(op.Cast(index, to=wide), modulus), to=Type.INT64)
    index = op.Cast(index, to=Type.INT64)
    if mode != "drop" and from_end and dtype != Type.UINT64:
        return op.Where(op.Less(index, 0), op.Add(index, size), index)
    return index


# Reductions work on tensors of the updates' size. `old` holds each entry's slice of the
# destination, and `last` each entry's last repeat, at whose place the result is left.


def _scatter_elements(old: Value, last: Value, updates: Value, reduction: str) -> Value:
    # ONNX Runtime's ScatterND loses updates to repeated indices when it runs on several threads.
    index = tile(op.Unsqueeze(last, [0, 2]), length_of(old, 0), integers(1), length_of(old, 2))
    return op.ScatterElements(old, index, updates, axis=1, reduction=reduction)


def _float_extreme(old: Value, last: Value, updates: Value, reduction: str) -> Value:
    """ONNX leaves NaN and ties open, so this picks the first NaN, or else the first best value."""
    entries = length_of(updates, 1)
    # The destination comes first, since it wins a tie.
    candidates, groups = op.Concat(old, updates, axis=1), op.Concat(last, last, axis=0)
    best = op.Gather(_scatter_elements(old, last, updates, reduction), groups, axis=1)
    grade = op.Where(op.Equal(candidates, best), integers(1), integers(2))
    grade = op.Where(op.IsNaN(candidates), integers(0), grade)
    total = op.Add(entries, entries)
    rank = op.Add(op.Mul(grade, total), op.Unsqueeze(up_to(total), [1]))
    first = _scatter_elements(op.Expand(op.Mul(total, 3), op.Shape(old)), groups, rank, "min")
    return op.GatherElements(candidates, op.Mod(first, op.Max(total, integers(1))), axis=1)


_DIVISION_STEP = """
step (carried, start, divisor, sign, continues) => (quotient, output) {
    both = Concat <axis = 0> (start, carried)
    dividend = Gather <axis = 0> (both, continues)
    plain = Div (dividend, divisor)
    quotient = Mul (plain, sign)
    output = Identity (quotient)
}
"""


def _divide(old: Value, last: Value, updates: Value, dtype: Type) -> Value:
    """No ONNX scatter divides, so this sorts the entries by slice and walks them with a Scan."""
    # TopK and Scan need a step even if there are no entries, so a spare one sorts first.
    groups = op.Concat(last, integers(-1), axis=0)
    count = length_of(groups, 0)
    _, steps = op.TopK(op.Add(op.Mul(groups, count), up_to(count)), count, largest=0)
    groups = op.Gather(groups, steps)
    continues = op.Equal(groups, op.Concat(integers(-2), op.Slice(groups, [0], [-1]), axis=0))
    start, divisor = (
        op.Unsqueeze(op.Transpose(take_or(x, steps, 1, dtype), perm=[1, 0, 2]), [1])
        for x in (old, updates)
    )
    # INT_MIN / -1 traps in hardware, where a product with -1 wraps.
    sign = op.Expand(scalar(1, dtype), op.Shape(divisor))
    if dtype in (Type.INT8, Type.INT16, Type.INT32, Type.INT64):
        is_minus_one = op.Cast(op.Equal(divisor, scalar(-1, dtype)), to=dtype)
        sign = op.Sub(sign, op.Add(is_minus_one, is_minus_one))
        divisor = op.Mul(divisor, sign)
    scan = op.Scan(
        op.Gather(start, 0),
        start,
        divisor,
        sign,
        op.Cast(op.Unsqueeze(continues, [1]), to=Type.INT64),
        body=ir.from_proto(onnx.parser.parse_graph(_DIVISION_STEP)),
        num_scan_inputs=4,
    ).producer()
    # The exporter gives a node with variadic outputs only one.
    scan.resize_outputs(2)
    step_of_entry = op.Slice(op.ScatterElements(steps, steps, up_to(count)), [0], [-1])
    quotients = op.Squeeze(op.Gather(scan.outputs[1], step_of_entry), [1])
    return op.Transpose(quotients, perm=[1, 0, 2])


def _reduce(old: Value, last: Value, updates: Value, reduction: str, dtype: Type) -> Value:
    if dtype in (Type.FLOAT16, Type.BFLOAT16, Type.BOOL):
        if dtype == Type.BOOL:
            reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
        wide = Type.UINT8 if dtype == Type.BOOL else Type.FLOAT
        result = _reduce(op.Cast(old, to=wide), last, op.Cast(updates, to=wide), reduction, wide)
        return op.Cast(result, to=dtype)
    is_float = dtype in (Type.FLOAT, Type.DOUBLE)
    if reduction == "div":
        return _divide(old, last, updates, dtype)
    if reduction == "sub":
        negated = op.Neg(updates if is_float else op.Cast(updates, to=Type.INT64))
        return _scatter_elements(old, last, op.Cast(negated, to=dtype), "add")
    if reduction in ("min", "max") and is_float:
        return _float_extreme(old, last, updates, reduction)
    return _scatter_elements(old, last, updates, reduction)


def _start(reduction: str, dtype: Type) -> Any:
    """The number that changes no result."""
    if reduction in ("add", "mul") or dtype == Type.BOOL:
        return int(reduction in ("mul", "min"))
    lowest, highest = (-math.inf, math.inf) if dtype.is_floating_point() else (dtype.min, dtype.max)
    return highest if reduction == "min" else lowest


def scatter(x: Value, updates: Value, reduction: str, *fields: Any) -> Value:
    includes_self, reduction = not reduction.startswith("fresh_"), reduction.removeprefix("fresh_")
    address = Address(x, *fields)
    keys, count = address.keys, address.count
    if len(updates.shape) == 0:
        updates = expand(updates, x.dtype, address.slices_shape)
    folded = address.fold(x, address.per_batch)
    updates = address.fold(updates, address.entries_per_batch)

    # Where each slice of the result comes from, in `folded` followed by `updates`.
    entries = length_of(keys, 0)
    positions = up_to(entries)
    sources = op.ScatterElements(
        up_to(op.Add(count, 1)), keys, op.Add(positions, count), reduction="max"
    )
    if reduction == "div" and address.mode == "drop":
        # A dropped entry may hold a zero divisor.
        updates = take_or(updates, op.Where(op.Equal(keys, count), entries, positions), 1, x.dtype)
    if reduction != "update":
        last = op.Sub(op.Gather(sources, keys), count)
        old = address.read(folded, 0)
        if not includes_self:
            old = expand(scalar(_start(reduction, x.dtype), x.dtype), x.dtype, op.Shape(old))
        updates = _reduce(old, last, updates, reduction, x.dtype)
    result = op.Gather(op.Concat(folded, updates, axis=1), op.Slice(sources, [0], [-1]), axis=1)
    return address.unfold(result, address.per_batch, op.Shape(x))


def gather(x: Value, fill: Any, *fields: Any) -> Value:
    address = Address(x, *fields)
    slices = address.read(address.fold(x, address.per_batch), fill)
    return address.unfold(slices, address.entries_per_batch, address.slices_shape)


def select(cond: Value, t: Value, e: Value) -> Value:
    check_dtype(t)
    shaped = t if len(t.shape) > 0 else e
    rows = product_of_sizes(shaped, 0, len(cond.shape))
    inner = product_of_sizes(shaped, len(cond.shape), len(shaped.shape))
    sides = [
        reshape(side, rows, inner)
        if len(side.shape) > 0
        else expand(side, t.dtype, op.Concat(rows, inner, axis=0))
        for side in (e, t)
    ]
    chosen = op.Add(op.Mul(op.Cast(reshape(cond, rows), to=Type.INT64), rows), up_to(rows))
    return reshape(op.Gather(op.Concat(*sides, axis=0), chosen), op.Shape(shaped))


def copy(x: Value) -> Value:
    return op.Identity(x)


def concat(tensors: list[Value]) -> Value:
    check_dtype(tensors[0])
    return op.Concat(*tensors, axis=0)


def refuse_repeats(*_: Any) -> Value:
    raise Refusal("max_norm cannot be exported to ONNX; renormalise the table once, beforehand")
