"""Small steps on ONNX values, in the forms that ONNX Runtime gets right."""

import functools
from typing import Any, TypeAlias

import onnxscript
from onnxscript import ir

OPSET = 18
op: Any = onnxscript.opset18

# A traced tensor. Its dtype and rank are known only if it is an operator's own argument.
Value: TypeAlias = Any
Type = ir.DataType


class Refusal(Exception):
    """The reason why ONNX cannot express a call."""


def check_dtype(x: Value) -> None:
    if x.dtype.is_floating_point() and x.dtype.bitwidth <= 8:
        raise Refusal(f"ONNX cannot index or join {x.dtype.name} tensors; use .half() first")


def integers(*numbers: int) -> Value:
    return op.Constant(value_ints=numbers)


def scalar(number: Any, dtype: Type) -> Value:
    if not isinstance(number, ir.Value):
        wide = Type.DOUBLE if isinstance(number, float) else Type.INT64
        wide = Type.UINT64 if wide == Type.INT64 and number >= 2**63 else wide
        number = op.Constant(value=ir.tensor(number, dtype=wide))
    return op.Cast(number, to=dtype)


def product_of_sizes(x: Value, start: int, end: int) -> Value:
    """The product of the sizes of those axes, as a vector of one."""
    sizes = [op.Shape(x, start=axis, end=axis + 1) for axis in range(start, end)]
    return functools.reduce(op.Mul, sizes) if sizes else integers(1)


def length_of(x: Value, axis: int) -> Value:
    return product_of_sizes(x, axis, axis + 1)


def up_to(count: Value) -> Value:
    return op.Range(0, op.Squeeze(count), 1)


def reshape(x: Value, *sizes: Value) -> Value:
    return op.Reshape(x, op.Concat(*sizes, axis=0), allowzero=1)


def tile(x: Value, *repeats: Value) -> Value:
    # Not Expand: ONNX Runtime 1.32 takes an Expand from size 1 to size 0 for a no-op.
    return op.Tile(x, op.Concat(*repeats, axis=0))


def expand(x: Value, dtype: Type, shape: Value) -> Value:
    # ONNX Runtime has no Expand for bfloat16.
    if dtype == Type.BFLOAT16:
        return op.Cast(op.Expand(op.Cast(x, to=Type.FLOAT), shape), to=dtype)
    return op.Expand(x, shape)


def take_or(folded: Value, keys: Value, number: Any, dtype: Type) -> Value:
    """The slices that `keys` name, where the key just past the end names a slice of `number`."""
    shape = op.Concat(length_of(folded, 0), integers(1), length_of(folded, 2), axis=0)
    spare = expand(scalar(number, dtype), dtype, shape)
    return op.Gather(op.Concat(folded, spare, axis=1), keys, axis=1)


def typed(value: Value, dtype: Type, rank: int) -> Value:
    """A computed value, which may then be passed on as if it were an operator's argument."""
    value = op.Cast(value, to=dtype)
    value.dtype, value.shape = dtype, ir.Shape([None] * rank)
    return value
