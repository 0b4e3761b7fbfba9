"""The private operators as standard ONNX operators.

An indexed tensor is folded to [outer, slices, inner], and an index becomes a vector of keys into
axis 1. ONNX leaves repeated indices of a plain scatter undefined, so a write instead finds each
slice's last entry and gathers. Data moves by Gather alone: unlike ONNX Runtime's Where (1.32), it
takes every dtype and keeps the sign of a zero.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import onnx.parser
import onnxscript
from onnxscript import ir

from torch_inplace._extension import ops

OPSET = 18
op: Any = onnxscript.opset18

# A traced tensor. Its dtype and rank are known only if it is an operator's own argument.
Value: TypeAlias = Any
Type = ir.DataType


class Refusal(Exception):
    """The reason why ONNX cannot express a call."""


def _check_dtype(x: Value) -> None:
    if x.dtype.is_floating_point() and x.dtype.bitwidth <= 8:
        raise Refusal(f"ONNX cannot index or join {x.dtype.name} tensors; use .half() first")


def _integers(*numbers: int) -> Value:
    return op.Constant(value_ints=numbers)


def _number(number: Any, dtype: Type) -> Value:
    if not isinstance(number, ir.Value):
        wide = Type.DOUBLE if isinstance(number, float) else Type.INT64
        wide = Type.UINT64 if wide == Type.INT64 and number >= 2**63 else wide
        number = op.Constant(value=ir.tensor(number, dtype=wide))
    return op.Cast(number, to=dtype)


def _count(x: Value, start: int, end: int) -> Value:
    """The product of the sizes of those axes, as a vector of one."""
    sizes = [op.Shape(x, start=axis, end=axis + 1) for axis in range(start, end)]
    return functools.reduce(op.Mul, sizes) if sizes else _integers(1)


def _length(x: Value, axis: int) -> Value:
    return _count(x, axis, axis + 1)


def _range(count: Value) -> Value:
    return op.Range(0, op.Squeeze(count), 1)


def _reshape(x: Value, *sizes: Value) -> Value:
    return op.Reshape(x, op.Concat(*sizes, axis=0), allowzero=1)


def _tile(x: Value, *repeats: Value) -> Value:
    # Not Expand: ONNX Runtime 1.32 takes an Expand from size 1 to size 0 for a no-op.
    return op.Tile(x, op.Concat(*repeats, axis=0))


def _expand(x: Value, dtype: Type, shape: Value) -> Value:
    # ONNX Runtime has no Expand for bfloat16.
    if dtype == Type.BFLOAT16:
        return op.Cast(op.Expand(op.Cast(x, to=Type.FLOAT), shape), to=dtype)
    return op.Expand(x, shape)


def _take_or(folded: Value, keys: Value, number: Any, dtype: Type) -> Value:
    """The slices that `keys` name, where the key just past the end names a slice of `number`."""
    shape = op.Concat(_length(folded, 0), _integers(1), _length(folded, 2), axis=0)
    spare = _expand(_number(number, dtype), dtype, shape)
    return op.Gather(op.Concat(folded, spare, axis=1), keys, axis=1)


class _Address:
    """csrc/ops/base/operators.h's Address, resolved to keys.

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
        _check_dtype(x)
        rank = len(x.shape)
        from_end = not (coords or along) if from_end is None else from_end
        if along:
            index, index_dtype = _coordinates_along(index, dim % rank, rank), Type.INT64
            dim, coords, entry_rank, depth = 0, True, rank, rank
        elif index is None:
            index_dtype, entry_rank, depth = Type.INT64, 0, int(row is not None)
            index = _number(0 if row is None else row, Type.INT64)
        else:
            index_dtype, entry_rank = index.dtype, len(index.shape) - coords
            depth = index.shape[-1] if coords else 1
        dim += rank if dim < 0 else 0

        self.dtype, self.mode, self.batch_dims = x.dtype, mode, batch_dims
        self.batches = _count(x, 0, batch_dims)
        self.outer = _count(x, batch_dims, dim)
        self.inner = _count(x, dim + depth, rank)
        self.per_batch = _count(x, dim, dim + depth)
        self.count = op.Mul(self.batches, self.per_batch)
        self.entries_per_batch = _count(index, batch_dims, entry_rank)
        self.slices_shape = op.Concat(
            op.Shape(x, end=dim),
            op.Shape(index, start=batch_dims, end=entry_rank),
            op.Shape(x, start=dim + depth),
            axis=0,
        )

        keys = _tile(op.Unsqueeze(_range(self.batches), [1]), _integers(1), self.entries_per_batch)
        valid = op.Constant(value=ir.tensor(True))
        for at in range(depth):
            size = _length(x, dim + at)
            column = op.Gather(index, at, axis=-1) if coords else index
            column = _reshape(column, self.batches, self.entries_per_batch)
            position = _position(column, index_dtype, size, mode, from_end)
            valid = op.And(valid, op.And(op.GreaterOrEqual(position, 0), op.Less(position, size)))
            keys = op.Add(op.Mul(keys, size), position)
        keys = op.Where(valid, keys, op.Add(self.count, int(mode != "drop")))
        if mode in ("raise", "assert") and depth > 0:
            keys = op.Add(keys, _zero_or_failure(valid))
        self.keys = op.Reshape(keys, [-1])

    def fold(self, tensor: Value, per_batch: Value) -> Value:
        if self.batch_dims:
            tensor = _reshape(tensor, self.batches, self.outer, per_batch, self.inner)
            tensor = op.Transpose(tensor, perm=[1, 0, 2, 3])
        return _reshape(tensor, self.outer, op.Mul(self.batches, per_batch), self.inner)

    def unfold(self, folded: Value, per_batch: Value, shape: Value) -> Value:
        if self.batch_dims:
            folded = _reshape(folded, self.outer, self.batches, per_batch, self.inner)
            folded = op.Transpose(folded, perm=[1, 0, 2, 3])
        return _reshape(folded, shape)

    def read(self, folded: Value, fill: Any) -> Value:
        if self.mode == "drop":
            return _take_or(folded, self.keys, fill, self.dtype)
        return op.Gather(folded, self.keys, axis=1)


def _coordinates_along(index: Value, dim: int, rank: int) -> Value:
    """The full coordinates of an index with an entry for each element."""
    columns = [
        op.Cast(index, to=Type.INT64)
        if axis == dim
        else _tile(
            op.Unsqueeze(_range(_length(index, axis)), [a for a in range(rank) if a != axis]),
            *(_integers(1) if a == axis else _length(index, a) for a in range(rank)),
        )
        for axis in range(rank)
    ]
    return op.Concat(*(op.Unsqueeze(column, [rank]) for column in columns), axis=rank)


def _zero_or_failure(valid: Value) -> Value:
    """Fails the run unless all are valid.

    GPU runtimes let a Gather read out of range, but work out shapes on the host, and so refuse a
    Reshape to another size. The Gather ahead of it gives the CPU its clearer message.
    """
    bad = op.ReduceSum(op.Cast(op.Not(valid), to=Type.INT64), keepdims=0)
    zero = op.Gather(_integers(0), op.Unsqueeze(bad, [0]))
    # Two axes, since optimizers put -1 for a lone unknown size. The sum has a known shape again.
    shape = op.Add(op.Add(zero, bad), _integers(1, 1))
    return op.ReduceSum(op.Reshape(zero, shape), keepdims=0)


def _position(index: Value, dtype: Type, size: Value, mode: str, from_end: bool) -> Value:
    """The index rules of csrc/core/indices.h. The result is outside [0, size) if they fail."""
    if mode == "wrap":
        wide = Type.UINT64 if dtype == Type.UINT64 else Type.INT64
        modulus = op.Cast(op.Max(size, _integers(1)), to=wide)
        return op.Cast(op.Mod(op.Cast(index, to=wide), modulus), to=Type.INT64)
    index = op.Cast(index, to=Type.INT64)
    if mode != "drop" and from_end and dtype != Type.UINT64:
        return op.Where(op.Less(index, 0), op.Add(index, size), index)
    return index


# Reductions work on tensors of the updates' size. `old` holds each entry's slice of the
# destination, and `last` each entry's last repeat, at whose place the result is left.


def _scatter_elements(old: Value, last: Value, updates: Value, reduction: str) -> Value:
    # ONNX Runtime's ScatterND loses updates to repeated indices when it runs on several threads.
    index = _tile(op.Unsqueeze(last, [0, 2]), _length(old, 0), _integers(1), _length(old, 2))
    return op.ScatterElements(old, index, updates, axis=1, reduction=reduction)


def _float_extreme(old: Value, last: Value, updates: Value, reduction: str) -> Value:
    """ONNX leaves NaN and ties open, so this picks the first NaN, or else the first best value."""
    entries = _length(updates, 1)
    # The destination comes first, since it wins a tie.
    candidates, groups = op.Concat(old, updates, axis=1), op.Concat(last, last, axis=0)
    best = op.Gather(_scatter_elements(old, last, updates, reduction), groups, axis=1)
    grade = op.Where(op.Equal(candidates, best), _integers(1), _integers(2))
    grade = op.Where(op.IsNaN(candidates), _integers(0), grade)
    total = op.Add(entries, entries)
    rank = op.Add(op.Mul(grade, total), op.Unsqueeze(_range(total), [1]))
    first = _scatter_elements(op.Expand(op.Mul(total, 3), op.Shape(old)), groups, rank, "min")
    return op.GatherElements(candidates, op.Mod(first, op.Max(total, _integers(1))), axis=1)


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
    groups = op.Concat(last, _integers(-1), axis=0)
    count = _length(groups, 0)
    _, steps = op.TopK(op.Add(op.Mul(groups, count), _range(count)), count, largest=0)
    groups = op.Gather(groups, steps)
    continues = op.Equal(groups, op.Concat(_integers(-2), op.Slice(groups, [0], [-1]), axis=0))
    start, divisor = (
        op.Unsqueeze(op.Transpose(_take_or(x, steps, 1, dtype), perm=[1, 0, 2]), [1])
        for x in (old, updates)
    )
    # INT_MIN / -1 traps in hardware, where a product with -1 wraps.
    sign = op.Expand(_number(1, dtype), op.Shape(divisor))
    if dtype in (Type.INT8, Type.INT16, Type.INT32, Type.INT64):
        is_minus_one = op.Cast(op.Equal(divisor, _number(-1, dtype)), to=dtype)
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
    step_of_entry = op.Slice(op.ScatterElements(steps, steps, _range(count)), [0], [-1])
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


def _scatter(x: Value, updates: Value, reduction: str, *fields: Any) -> Value:
    if reduction.startswith("fresh_"):
        raise Refusal("include_self=False cannot be exported to ONNX")
    address = _Address(x, *fields)
    keys, count = address.keys, address.count
    if len(updates.shape) == 0:
        updates = _expand(updates, x.dtype, address.slices_shape)
    folded = address.fold(x, address.per_batch)
    updates = address.fold(updates, address.entries_per_batch)

    # Where each slice of the result comes from, in `folded` followed by `updates`.
    entries = _length(keys, 0)
    positions = _range(entries)
    sources = op.ScatterElements(
        _range(op.Add(count, 1)), keys, op.Add(positions, count), reduction="max"
    )
    if reduction == "div" and address.mode == "drop":
        # A dropped entry may hold a zero divisor.
        updates = _take_or(updates, op.Where(op.Equal(keys, count), entries, positions), 1, x.dtype)
    if reduction != "update":
        last = op.Sub(op.Gather(sources, keys), count)
        updates = _reduce(address.read(folded, 0), last, updates, reduction, x.dtype)
    result = op.Gather(op.Concat(folded, updates, axis=1), op.Slice(sources, [0], [-1]), axis=1)
    return address.unfold(result, address.per_batch, op.Shape(x))


def _gather(x: Value, fill: Any, *fields: Any) -> Value:
    address = _Address(x, *fields)
    slices = address.read(address.fold(x, address.per_batch), fill)
    return address.unfold(slices, address.entries_per_batch, address.slices_shape)


def _select(cond: Value, t: Value, e: Value) -> Value:
    _check_dtype(t)
    shaped = t if len(t.shape) > 0 else e
    rows = _count(shaped, 0, len(cond.shape))
    inner = _count(shaped, len(cond.shape), len(shaped.shape))
    sides = [
        _reshape(side, rows, inner)
        if len(side.shape) > 0
        else _expand(side, t.dtype, op.Concat(rows, inner, axis=0))
        for side in (e, t)
    ]
    chosen = op.Add(op.Mul(op.Cast(_reshape(cond, rows), to=Type.INT64), rows), _range(rows))
    return _reshape(op.Gather(op.Concat(*sides, axis=0), chosen), op.Shape(shaped))


def _copy(x: Value) -> Value:
    return op.Identity(x)


def _concat(tensors: list[Value]) -> Value:
    _check_dtype(tensors[0])
    return op.Concat(*tensors, axis=0)


def _refusal(functions: str) -> Callable[..., Value]:
    def refuse(*_: Any) -> Value:
        raise Refusal(
            f"{functions} cannot be exported to ONNX; alias_inplace_add and the tensor_scatter "
            "functions can"
        )

    return refuse


# Only derivatives and embeddings' rare options call `_repeats` and `_scan`. Writes become copies.
TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    getattr(ops, function.__name__).default: function
    for function in (_scatter, _gather, _select, _copy, _concat)
} | {
    ops._group.default: _refusal("making a Groups"),
    ops._group_offsets.default: _refusal("embedding_bag and the _csr functions"),
    ops._segment_reduce.default: _refusal("segment_reduce, segment_argmax and segment_argmin"),
    ops._segment_softmax.default: _refusal("segment_softmax and segment_logsumexp"),
}
