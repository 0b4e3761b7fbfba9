"""Turns arguments as users write them (numbers, lists, NumPy arrays) into what operators take.

torch.compile traces this module, so it keeps to Python that Dynamo can follow.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_inplace._api.casts import (
    INTEGERS,
    as_element,
    cast_in_graph,
    fits_int64,
    from_array,
    is_integral,
    kind_of,
    show,
)
from torch_inplace._extension import ops
from torch_inplace._torch_private import is_exporting


class _Array(Protocol):
    def __array__(self) -> Any: ...


Number: TypeAlias = bool | int | float | complex
Values: TypeAlias = Tensor | Number | Sequence[Any] | _Array
Indices: TypeAlias = Tensor | Sequence[Any] | _Array
Rows: TypeAlias = Indices | int | None
Mode: TypeAlias = Literal["raise", "assert", "drop", "wrap"]

_NUMBERS = (*INTEGERS, float, complex, torch.SymFloat, torch.SymBool)
_LISTS = (list, tuple, range)
_DEEPEST_LIST = 64
_MOST_LEAVES = 2**31
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)
_UNSIGNED = (torch.uint8, torch.uint16, torch.uint32, torch.uint64)


def as_destination(x: object, name: str) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} is written in place, so it must be a tensor, not {kind_of(x)}")
    return x


def as_values(
    value: Any, name: str, dtype: torch.dtype | None = None, device: torch.device | None = None
) -> Tensor:
    """A tensor stays as it is. Anything else takes `dtype`, or torch.as_tensor's choice."""
    if isinstance(value, Tensor):
        return value
    if dtype is not None and is_integral(dtype) and dtype not in (torch.bool, *_SIGNED, *_UNSIGNED):
        raise TypeError(f"expected a dense tensor of numbers beside {name}, not one of {dtype}")
    if isinstance(value, _NUMBERS):
        return _from_number(value, dtype or _natural_dtype([value]), device)
    if isinstance(value, _LISTS):
        shape, leaves = _flatten(value, name)
        if not all(isinstance(leaf, _NUMBERS) for leaf in leaves):
            return _stack(shape, leaves, name, dtype, device)
        dtype = dtype or _natural_dtype(leaves)
        numbers = [as_element(leaf, dtype) for leaf in leaves]
        if is_dynamo_compiling() and dtype.is_complex:
            return _from_parts(torch.tensor, numbers, dtype, device).reshape(shape)
        # A traced number that would round to infinity is refused, unless it is cast afterwards.
        if is_dynamo_compiling() and dtype.is_floating_point:
            wide = torch.tensor(numbers, dtype=torch.float64, device=home_of_float64(device))
            return wide.to(dtype).to(device=device).reshape(shape)
        return torch.tensor(numbers, dtype=dtype, device=device).reshape(shape)
    return from_array(value, name, dtype, device)


def as_indices(value: Any, name: str, indexed: Tensor) -> Tensor:
    """Indices that are no tensor stay on the host, where checking them needs no device."""
    indices = as_index_tensor(value, name)
    # The compiler may capture a CUDA graph, which would replay the first call's host indices.
    if is_dynamo_compiling() and indices.device.type == "cpu":
        return indices.to(indexed.device)
    return indices


def as_rows(i: Any, x: Tensor) -> Any:
    """None, an integer or a tensor."""
    if i is None:
        return None
    return _as_index(i, "i") if isinstance(i, _NUMBERS) else as_indices(i, "i", x)


def as_updates(value: Any, name: str, destination: Tensor, indices: Any) -> Tensor:
    # An empty list cannot spell a shape such as (0, 3).
    if is_empty_list(value) and has_no_entries(indices):
        value = 0
    return as_values(value, name, destination.dtype, destination.device)


def as_integer(value: Any, name: str, too_large: type[Exception] = ValueError) -> Any:
    if isinstance(value, bool) or not (isinstance(value, INTEGERS) or hasattr(value, "__index__")):
        raise TypeError(f"{name} must be an integer, not {kind_of(value)}")
    if not isinstance(value, INTEGERS):
        value = operator.index(_readable(value))
    # Dynamo passes off a size that depends on data as an int, but cannot compare it.
    if isinstance(value, int) and not is_dynamo_compiling() and not fits_int64(value):
        raise too_large(f"{name} is out of range: {show(value)} does not fit in int64")
    return value


def as_sizes(sizes: Any, name: str) -> list[Any]:
    if not isinstance(sizes, _NUMBERS + _LISTS) and hasattr(sizes, "tolist"):
        sizes = _readable(sizes).tolist()
    _check_size(sizes, name)
    return [as_integer(size, name) for size in (sizes if isinstance(sizes, _LISTS) else [sizes])]


def as_number(value: Any, name: str, dtype: torch.dtype | None = None) -> Any:
    if isinstance(value, Tensor) and value.requires_grad:
        raise TypeError(f"{name} gets no gradient, so it must be a number")
    if not isinstance(value, _NUMBERS):
        tensor = as_values(_readable(value), name, dtype, torch.device("cpu"))
        if tensor.dim() > 0:
            raise ValueError(f"{name} must be a number, but has shape {list(tensor.shape)}")
        value = tensor.item()
    return value if dtype is None else as_element(value, dtype)


def as_mode(mode: object) -> str:
    if not isinstance(mode, str):
        raise ValueError(f'mode must be "assert", "raise", "drop" or "wrap", not {kind_of(mode)}')
    return mode


def device_of(*values: object) -> torch.device | None:
    """The device for arguments that have none: that of a tensor beside them, the host last."""
    devices = [value.device for value in values if isinstance(value, Tensor)]
    elsewhere = [device for device in devices if device.type != "cpu"]
    return (elsewhere or devices)[0] if devices else None


def is_number(value: object) -> bool:
    return isinstance(value, _NUMBERS)


def is_empty_list(value: object) -> bool:
    return isinstance(value, _LISTS) and _length(value) == 0


def has_no_entries(indices: object) -> bool:
    if isinstance(indices, Tensor) and indices.is_nested:
        return False
    return is_empty_list(indices) or tuple(getattr(indices, "shape", ()))[:1] == (0,)


def _readable(value: Any) -> Any:
    """For a tensor that torch is about to read: torch would read past a storage that has shrunk."""
    return ops.deep_copy.default(value) if isinstance(value, Tensor) else value


def _as_index(number: Any, name: str) -> Any:
    return as_integer(number, f"an index in {name}", IndexError)


def as_index_tensor(value: Any, name: str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, _NUMBERS + _LISTS):
        shape, leaves = _flatten(value, name)
        leaves = [_as_index(leaf, name) if isinstance(leaf, _NUMBERS) else leaf for leaf in leaves]
        if all(isinstance(leaf, INTEGERS) for leaf in leaves):
            return torch.tensor(leaves, dtype=torch.int64, device="cpu").reshape(shape)
        parts = [_as_index_part(leaf, name) for leaf in leaves]
        return _stack(shape, parts, name, torch.int64, device_of(*leaves) or torch.device("cpu"))
    return from_array(value, name, None, torch.device("cpu"))


def _as_index_part(leaf: Any, name: str) -> Any:
    if isinstance(leaf, INTEGERS):
        return leaf
    _check_leaf(leaf, name)
    part = _readable(as_index_tensor(leaf, name))
    if part.dtype == torch.bool or not is_integral(part.dtype):
        raise TypeError(f"{name} must hold integers, not {part.dtype}")
    if part.dtype == torch.uint64:
        # As int64 the largest would turn negative, and count from the end.
        if is_dynamo_compiling():
            return cast_in_graph(part, torch.int64)
        _as_index(max(part.flatten().tolist(), default=0), name)
    return part.long()


def _natural_dtype(numbers: list[Any]) -> torch.dtype:
    # NumPy's float64 and complex128 are also Python numbers, but keep their precision.
    from_numpy = not is_dynamo_compiling() and any(hasattr(number, "dtype") for number in numbers)
    real = torch.float64 if from_numpy else torch.get_default_dtype()
    if any(isinstance(number, complex) for number in numbers):
        return torch.promote_types(real, torch.complex64)
    if numbers and all(isinstance(number, (bool, torch.SymBool)) for number in numbers):
        return torch.bool
    if numbers and all(isinstance(number, INTEGERS) for number in numbers):
        return torch.int64
    return real


def home_of_float64(device: torch.device | None) -> torch.device | None:
    """Where to take a step in that dtype, which MPS and some other devices lack."""
    return device if device is None or device.type in ("cuda", "meta") else torch.device("cpu")


def _from_number(number: Any, dtype: torch.dtype, device: torch.device | None) -> Tensor:
    number = as_element(number, dtype)
    # The ONNX translation of a fill passes its number through float32 or int64.
    if is_exporting() and not is_dynamo_compiling() and isinstance(number, (int, float)):
        return torch.tensor(number, dtype=dtype, device=device)
    if is_dynamo_compiling() and not is_integral(dtype):
        # Inductor would round it twice, by way of float64.
        if isinstance(number, int) and abs(number) > 2**53 and not is_exporting():
            return cast_in_graph(_from_number(number, torch.int64, device), dtype)
        if dtype.is_complex:
            return _from_parts(_fill, [number], dtype, device)
    # A fill, unlike a copy from the host, neither synchronises nor breaks a CUDA graph's capture.
    if is_integral(dtype) or (not dtype.is_complex and abs(number) <= torch.finfo(dtype).max):
        return torch.full((), number, dtype=dtype, device=device)
    # torch.full refuses a number that would round to infinity.
    wide = torch.complex128 if dtype.is_complex else torch.float64
    return (
        torch.full((), number, dtype=wide, device=home_of_float64(device))
        .to(dtype)
        .to(device=device)
    )


def _fill(numbers: list[Any], dtype: torch.dtype, device: Any) -> Tensor:
    return torch.full((), numbers[0], dtype=dtype, device=device)


def _from_parts(make: Any, numbers: list[Any], dtype: torch.dtype, device: Any) -> Tensor:
    """Inductor prints a complex number into its code, where a zero part loses its sign."""
    real = [number.real if isinstance(number, complex) else number for number in numbers]
    imaginary = [number.imag if isinstance(number, complex) else 0.0 for number in numbers]
    home = home_of_float64(device)
    parts = [make(part, dtype=torch.float64, device=home) for part in (real, imaginary)]
    return torch.complex(*parts).to(dtype).to(device=device)


def _flatten(value: Any, name: str) -> tuple[list[int], list[Any]]:
    """The shape of nested lists, and their leaves in row-major order."""
    _check_size(value, name)
    shape: list[int] = []
    level = [value]
    while level and all(isinstance(item, _LISTS) for item in level):
        size = len(level[0])
        for item in level:
            if _length(item) != size:
                raise ValueError(
                    f"{name} is ragged: axis {len(shape)} has lengths {size} and {_length(item)}"
                )
        shape.append(size)
        level = [leaf for item in level for leaf in item]
    return shape, level


def _length(items: Any) -> int:
    if isinstance(items, range):  # which can be too long for len
        return max(0, -((items.start - items.stop) // items.step))
    return len(items)


def _check_size(item: Any, name: str) -> None:
    """Follows the first items, since a few lists that hold each other can stand for any number."""
    depth, leaves = 0, 1
    while isinstance(item, _LISTS):
        depth, leaves = depth + 1, leaves * _length(item)
        if depth > _DEEPEST_LIST:
            raise ValueError(f"{name} is nested more than {_DEEPEST_LIST} lists deep")
        if leaves > _MOST_LEAVES:
            raise ValueError(f"{name} lists more than {_MOST_LEAVES} items; pass a tensor")
        item = item[0] if leaves > 0 else None


def _check_leaf(leaf: Any, name: str) -> None:
    """A list may stand beside tensors and arrays, but only one of numbers, which ends recursion."""
    if isinstance(leaf, _LISTS) and not all(
        isinstance(inner, _NUMBERS) for inner in _flatten(leaf, name)[1]
    ):
        raise ValueError(f"{name} is ragged: it mixes lists with other items at several depths")


def _stack(
    shape: list[int],
    leaves: list[Any],
    name: str,
    dtype: torch.dtype | None,
    device: torch.device | None,
) -> Tensor:
    """Joins leaves among which are tensors or arrays. Stacking keeps their gradients."""
    for leaf in leaves:
        _check_leaf(leaf, name)
    device = device or device_of(*leaves)
    leaves = [_readable(leaf) for leaf in leaves]
    if dtype is None:
        dtypes = [as_values(leaf, name).dtype for leaf in leaves]
        dtype = functools.reduce(torch.promote_types, dtypes)
        leaves = [leaf.to(dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    parts = [as_values(leaf, name, dtype, device) for leaf in leaves]
    for part in parts:
        if part.shape != parts[0].shape:
            raise ValueError(
                f"{name} is ragged: it holds shapes {list(parts[0].shape)} and {list(part.shape)}"
            )
        if part.dtype != dtype:
            raise TypeError(f"{name} holds a tensor of {part.dtype}, but {dtype} is needed")
    return torch.stack([part.to(device) for part in parts]).reshape([*shape, *parts[0].shape])
