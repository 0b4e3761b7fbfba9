"""How a function with PyTorch's arguments reaches its operator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from torch_inplace import _torch_private
from torch_inplace._api.convert import (
    as_destination,
    as_indices,
    as_integer,
    as_number,
    as_values,
    device_of,
    is_number,
)
from torch_inplace._api.keywords import check_given
from torch_inplace._api.wrapper import Forms, wrapper
from torch_inplace._extension import C, ops


def as_text(value: Any, name: str, _: object = None) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string, not {type(value).__name__}")
    return value


def as_flag(value: Any, name: str, _: object = None) -> bool:
    if not (is_number(value) or hasattr(value, "dtype")) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def as_real(value: Any, name: str) -> Any:
    if not is_number(value) and hasattr(value, "__float__") and getattr(value, "ndim", 0) == 0:
        value = float(value)
    if not is_number(value) or isinstance(value, complex):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return value


def _as_dim(value: Any, name: str, _: Tensor) -> Any:
    return as_integer(value, name, IndexError)


def _as_source(value: Any, name: str, x: Tensor) -> Tensor:
    return as_values(value, name, x.dtype, x.device)


def _as_item(item: Any, name: str, x: Tensor) -> Tensor | None:
    first = item
    for _ in range(x.dim()):
        first = first[0] if isinstance(first, (list, tuple)) and first else first
    if isinstance(first, bool):
        return as_values(item, name, device=x.device)
    return None if item is None else as_indices(item, name, x)


def _as_tuple(value: Any, name: str, x: Tensor) -> list[Tensor | None]:
    if not isinstance(value, (list, tuple)):
        raise TypeError(
            f"{name} must be a tuple with an item for each axis, not {type(value).__name__}"
        )
    return [_as_item(item, name, x) for item in value]


def _without_masks(x: Tensor, indices: list[Any], values: Tensor, accumulate: bool) -> list[Any]:
    """A compiler must see each size that depends on data come out of an operator."""
    first = indices[0] if len(indices) == 1 else None
    if first is not None and first.dtype == torch.bool and values.dim() == 0 and not accumulate:
        return indices  # which is a select
    columns: list[Any] = []
    for item in indices:
        if item is None or item.dtype not in (torch.bool, torch.uint8):
            columns.append(item)
        elif item.dim() > 0 and item.shape == x.shape[len(columns) : len(columns) + item.dim()]:
            columns += item.nonzero().unbind(1)
        else:
            return indices  # for the operator to judge
    return columns


def _or_none(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, name, x: None if value is None else convert(value, name, x)


# By the type in the operator's schema, but for a tensor, which may be an index or hold values.
_CONVERTERS: dict[str, Callable[..., Any]] = {
    "int": _as_dim,
    "Optional[int]": _or_none(_as_dim),
    "str": as_text,
    "Optional[str]": _or_none(as_text),
    "bool": as_flag,
    "number": lambda value, name, _: as_number(value, name),
    "List[Optional[Tensor]]": _as_tuple,
    "Tensor": _as_source,
    "Optional[Tensor]": _or_none(_as_source),
}


@torch.fx.has_side_effect
def spelled(name: str, *args: Any) -> Tensor:
    """What `torch.fx` records."""
    return SPELLINGS[name][is_dynamo_compiling()](*args)


def _caller(name: str) -> Forms[Tensor]:
    """A function of the operator's own arguments, which takes them as users write them."""
    direct, operator = getattr(C.spellings, name), getattr(ops, name).default
    in_place = name.endswith("_")
    (first, _), *rest = _torch_private.parameters(operator)
    names = [first, *(each for each, _ in rest)]
    converters = [
        (
            each,
            as_indices
            if each in ("index", "indices", "input", "offsets") and kind == "Tensor"
            else _CONVERTERS[kind],
        )
        for each, kind in rest
    ]

    def call(*args: Any) -> Tensor:
        try:
            x = (
                as_destination(args[0], first)
                if in_place
                else as_values(args[0], first, device=device_of(*args))
            )
            converted: list[Any] = [
                convert(args[at + 1], each, x) for at, (each, convert) in enumerate(converters)
            ]
        except (TypeError, ValueError):
            check_given(names, args)
            raise
        if name.startswith("_index_put") and torch.compiler.is_compiling():
            converted[0] = _without_masks(x, *converted[:3])
        written: Tensor = operator(x, *converted)
        return x if in_place else written

    return wrapper("_api.spelling.spelled", call, direct, leading=(name,))


SPELLINGS = {name: _caller(name) for name in vars(C.spellings) if not name.startswith("__")}


def store(result: Tensor, out: Tensor) -> Tensor:
    """What PyTorch's `out=` does: it is resized, and takes no part in autograd."""
    out = as_destination(out, "out")
    if out.dtype != result.dtype:
        raise TypeError(f"out must have the result's dtype, {result.dtype}, not {out.dtype}")
    if out.device != result.device:
        raise RuntimeError(f"out must be on the result's device, {result.device}, not {out.device}")
    if (
        result.requires_grad
        or (out.requires_grad and torch.is_grad_enabled())
        or forward_ad.unpack_dual(result).tangent is not None
    ):
        raise RuntimeError(
            "out=... does not support automatic differentiation, but an argument needs it"
        )
    always = torch.ones((), dtype=torch.bool, device=out.device)
    ops.select.out(always, result, result, out=out)
    return out


def is_certain(condition: bool) -> bool:
    """For a choice that only saves time, which must not tie a compiled graph to some sizes."""
    if not torch.compiler.is_compiling():
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def checked_positions(index: Tensor, size: int, bounds: str) -> Tensor:
    """Where an index points on an axis of that size, with -1 if it is dropped."""
    stand_in = torch.ones((), dtype=torch.bool, device=index.device).expand(size, 1)
    kept: Tensor = ops._embedding.default(stand_in, index, bounds)[..., 0]
    positions = index.long()
    # The result depends on the check, so that no compiler removes that.
    return torch.where(kept, positions % size if bounds == "wrap" else positions, -1)


def uploaded(index: Tensor, beside: Tensor) -> Tensor:
    """On the other tensor's device, with no wait, also while a CUDA graph is captured."""
    moved: Tensor = index if index.device == beside.device else ops._upload.default(index, beside)
    return moved


def first_entries(positions: Tensor, size: Any) -> Tensor:
    """For each of a vector of checked positions, the first entry with its value, or -1.

    [7, 2, -1, 7]  ->  [0, 1, -1, 0]
    """
    stand_in = torch.ones((), dtype=torch.bool, device=positions.device).expand(size)
    first: Tensor = ops._repeats.default(stand_in, positions, None, 0, 0, False, "drop")[1]
    return first[0].long()
