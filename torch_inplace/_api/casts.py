"""Gives numbers and NumPy arrays a dtype, and refuses the values that it cannot hold.

torch.compile traces this module, so it keeps to Python that Dynamo can follow.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_inplace._torch_private import is_exporting

INTEGERS = (int, torch.SymInt)


def kind_of(value: object) -> str:
    return type(value).__name__


def show(number: Any) -> str:
    if is_dynamo_compiling() and not isinstance(number, complex):
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        # Dynamo cannot print a symbol.
        number = guard_scalar(number)
    # Python refuses to print very long integers.
    is_huge = isinstance(number, int) and number.bit_length() > 256
    return f"an integer of {number.bit_length()} bits" if is_huge else f"{number}"


def fits_int64(integer: int) -> bool:
    return -(2**63) <= integer < 2**63


def is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def as_element(number: Any, dtype: torch.dtype) -> Any:
    """The number as torch accepts it for `dtype`. Floats may round; integers must be exact."""
    if isinstance(number, (bool, torch.SymBool)):
        return number
    if isinstance(number, complex) and not dtype.is_complex:
        if number.imag != 0:
            raise ValueError(f"{dtype} cannot hold {number}")
        number = number.real
    if not is_integral(dtype):
        if isinstance(number, int) and not fits_int64(number):
            too_large = abs(number) >= 2**1024 - 2**970
            return (math.inf if number > 0 else -math.inf) if too_large else float(number)
        return number
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    # Of a traced float, torch 2.13 takes `number % 1` to be zero.
    if not (low <= number <= high and (isinstance(number, INTEGERS) or int(number) == number)):
        raise ValueError(f"{dtype} cannot hold {show(number)}")
    return number if isinstance(number, INTEGERS) else int(number)


def from_array(
    value: Any, name: str, dtype: torch.dtype | None, device: torch.device | None
) -> Tensor:
    # Inside a compiled graph an array is already a tensor, whose values cannot be looked at.
    if is_dynamo_compiling():
        tensor = torch.as_tensor(value)
        return cast_in_graph(tensor, dtype or tensor.dtype).to(device=device)
    array = value.__array__() if hasattr(value, "__array__") else None
    if array is None or array.dtype.kind not in "biufc":
        kind = kind_of(value) if array is None else f"an array of {array.dtype}"
        raise TypeError(f"{name} must be a tensor, a number, a list or an array, not {kind}")
    array = _wrappable(array)
    if dtype is not None and array.size > 0:
        if array.dtype.kind == "c" and not dtype.is_complex:
            as_element(array.flat[abs(array.imag).argmax()].item(), dtype)
            array = array.real
        if is_integral(dtype):
            as_element(array.min().item(), dtype)
            as_element(array.max().item(), dtype)
            if array.dtype.kind == "f":
                as_element(array.flat[(array % 1).argmax()].item(), dtype)
    return torch.as_tensor(array, dtype=dtype, device=device)


def _wrappable(array: Any) -> Any:
    """The array, or a copy where torch would refuse its strides, byte order or memory."""
    native = f"={array.dtype.kind}{array.itemsize}"
    # NumPy calls an array contiguous whatever the stride of an axis of size 1.
    odd_strides = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    copy = odd_strides or array.size == 0 or not (array.flags.writeable and array.flags.aligned)
    # The view picks one of NumPy's two names for uint64; torch knows only that one.
    return array.astype(native, order="C", copy=copy).view(native)


def cast_in_graph(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Refuses, when the graph runs, what `from_array` refuses."""
    if tensor.dtype == dtype:
        return tensor
    if not is_exporting():
        cast: Tensor = _CAST(tensor, dtype)
        return cast
    # A saved program must run without Python. Dynamo records an `assert` with a literal message.
    if tensor.is_complex() and not dtype.is_complex:
        assert (tensor.imag == 0).all(), "a real dtype cannot hold a value of the array"
        tensor = tensor.real
    cast = tensor.to(dtype)
    if is_integral(dtype):
        assert (cast.double() == tensor.double()).all(), (
            "the dtype cannot hold a value of the array"
        )
    return cast


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    cast = from_array(tensor.numpy(force=True), "an array", dtype, tensor.device)
    # The real part of a complex array is a view of it.
    return cast.clone(memory_format=torch.contiguous_format)


# The write waits for this operator's result. An assertion could be moved after the write, or into
# a parallel loop, where it would abort the process. No saved program names this namespace.
_LIBRARY = torch.library.Library("torch_inplace_compiled", "DEF")
_LIBRARY.define("cast(Tensor x, ScalarType dtype) -> Tensor", tags=[torch.Tag.cudagraph_unsafe])
_LIBRARY.impl("cast", _cast, "CompositeExplicitAutograd")
_CAST = torch.ops.torch_inplace_compiled.cast.default
torch.library.register_fake(_CAST, lambda x, dtype: x.new_empty(x.shape, dtype=dtype), lib=_LIBRARY)
torch.fx.has_side_effect(_CAST)
